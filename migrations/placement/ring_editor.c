/* Choosing which tokens change hands, so that the ring keeps few ranges. */
#include "migrations/placement/ring_editor.h"

#include <assert.h>
#include <stdlib.h>

#include "migrations/base/arena.h"

/* Neighbours with one holder are left apart here; building the ring joins them. */
struct piece {
    struct range range;
    uint32_t holder;
    struct piece *below, *above; /* in token order; NULL at the ends */
    struct piece *next;          /* of the same holder */
};

struct holder {
    struct piece *pieces;
    int64_t width;
};

struct holdings {
    struct arena arena;
    struct holder *holders;
    struct piece *lowest;
    size_t piece_count;
};

static int64_t width_of(const struct piece *piece)
{
    return (int64_t)range_width(piece->range);
}

static void attach(struct holdings *holdings, struct piece *piece, uint32_t to)
{
    struct holder *holder = &holdings->holders[to];

    piece->holder = to;
    piece->next = holder->pieces;
    holder->pieces = piece;
    holder->width += width_of(piece);
}

static struct piece *detach(struct holdings *holdings, struct piece **link)
{
    struct piece *piece = *link;

    assert(piece);
    *link = piece->next;
    holdings->holders[piece->holder].width -= width_of(piece);
    return piece;
}

struct holdings *holdings_new(const struct ring *ring, size_t shard_count)
{
    struct holdings *holdings = must(calloc(1, sizeof *holdings));
    const size_t count = ring ? ring->count : 1;
    struct piece *pieces = arena_array(&holdings->arena, count, sizeof *pieces);

    holdings->holders = arena_array(&holdings->arena, shard_count + 1, sizeof *holdings->holders);
    holdings->lowest = pieces;
    holdings->piece_count = count;
    for (size_t i = count; i-- > 0;) {
        pieces[i].range = ring ? ring_range(ring, i) : (struct range){0, UINT32_MAX};
        pieces[i].below = i > 0 ? &pieces[i - 1] : NULL;
        pieces[i].above = i + 1 < count ? &pieces[i + 1] : NULL;
        attach(holdings, &pieces[i], ring ? ring->vnodes[i].shard : (uint32_t)shard_count);
    }
    return holdings;
}

void holdings_free(struct holdings *holdings)
{
    if (!holdings)
        return;
    arena_free(&holdings->arena);
    free(holdings);
}

struct ring *holdings_ring(const struct holdings *holdings)
{
    struct vnode *vnodes = must(calloc(holdings->piece_count, sizeof *vnodes));
    size_t count = 0;

    for (const struct piece *piece = holdings->lowest; piece; piece = piece->above)
        vnodes[count++] = (struct vnode){piece->range.last, piece->holder};

    struct ring *ring = must(ring_build(vnodes, count));
    free(vnodes);
    return ring;
}

int64_t holdings_width(const struct holdings *holdings, uint32_t holder)
{
    return holdings->holders[holder].width;
}

static bool held_by(const struct piece *piece, uint32_t holder)
{
    return piece && piece->holder == holder;
}

static bool touches(const struct piece *piece, uint32_t holder)
{
    return held_by(piece->below, holder) || held_by(piece->above, holder);
}

static int64_t give_fitting(struct holdings *holdings, uint32_t from, uint32_t to, int64_t limit,
                            bool only_touching)
{
    struct piece **link = &holdings->holders[from].pieces;
    int64_t given = 0;

    while (*link && given < limit) {
        if (width_of(*link) <= limit - given && (!only_touching || touches(*link, to))) {
            given += width_of(*link);
            attach(holdings, detach(holdings, link), to);
        } else {
            link = &(*link)->next;
        }
    }
    return given;
}

int64_t holdings_give_whole(struct holdings *holdings, uint32_t from, uint32_t to, int64_t limit)
{
    const int64_t given = give_fitting(holdings, from, to, limit, true);

    return given + give_fitting(holdings, from, to, limit - given, false);
}

/*
 * Cutting a piece that touches the receiver only shifts a boundary. Failing that, cutting the
 * narrowest leaves a remnant that a later trade can take whole.
 */
static struct piece **choose_cut(struct holdings *holdings, uint32_t from, uint32_t to)
{
    struct piece **best = &holdings->holders[from].pieces;

    for (struct piece **link = best; *link; link = &(*link)->next) {
        if (touches(*link, to))
            return link;
        if (width_of(*link) < width_of(*best))
            best = link;
    }
    return best;
}

/* Leaves the first `width` tokens in a detached piece, and returns the rest as another. */
static struct piece *split(struct holdings *holdings, struct piece *lower, int64_t width)
{
    struct piece *upper = arena_array(&holdings->arena, 1, sizeof *upper);

    upper->range = (struct range){lower->range.first + (uint32_t)width, lower->range.last};
    upper->below = lower;
    upper->above = lower->above;
    if (upper->above)
        upper->above->below = upper;
    lower->range.last = upper->range.first - 1;
    lower->above = upper;
    holdings->piece_count++;
    return upper;
}

void holdings_give(struct holdings *holdings, uint32_t from, uint32_t to, int64_t width)
{
    assert(width <= holdings_width(holdings, from));

    /* After this, every piece that is left is wider than what is still owed. */
    width -= holdings_give_whole(holdings, from, to, width);
    if (width == 0)
        return;

    struct piece *lower = detach(holdings, choose_cut(holdings, from, to));
    const bool upward = held_by(lower->above, to);
    struct piece *upper = split(holdings, lower, upward ? width_of(lower) - width : width);

    attach(holdings, lower, upward ? from : to);
    attach(holdings, upper, upward ? to : from);
}
