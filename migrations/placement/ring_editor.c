/* Choosing which tokens change owner, so that the ring keeps few ranges. */
#include "migrations/placement/ring_editor.h"

#include <assert.h>

/* A range. Neighbours with the same owner stay apart until the ring is built. */
struct piece {
    struct range range;
    uint32_t owner;
    struct piece *below, *above; /* in token order; NULL at the ends */
    struct piece *next;          /* of the same owner */
};

struct owner {
    struct piece *pieces;
    int64_t width;
};

struct ring_editor {
    struct arena *arena;
    struct owner *owners;
    struct piece *lowest;
    size_t piece_count;
};

static int64_t width_of(const struct piece *piece)
{
    return (int64_t)range_width(piece->range);
}

static void attach(struct ring_editor *editor, struct piece *piece, uint32_t to)
{
    struct owner *owner = &editor->owners[to];

    piece->owner = to;
    piece->next = owner->pieces;
    owner->pieces = piece;
    owner->width += width_of(piece);
}

static struct piece *detach(struct ring_editor *editor, struct piece **link)
{
    struct piece *piece = *link;

    assert(piece);
    *link = piece->next;
    editor->owners[piece->owner].width -= width_of(piece);
    return piece;
}

struct ring_editor *ring_editor_new(struct arena *arena, const struct ring *ring,
                                    size_t shard_count)
{
    struct ring_editor *editor = arena_array(arena, 1, sizeof *editor);
    const size_t count = ring ? ring->count : 1;
    struct piece *pieces = arena_array(arena, count, sizeof *pieces);

    *editor = (struct ring_editor){.arena = arena, .lowest = pieces, .piece_count = count};
    editor->owners = arena_array(arena, shard_count + 1, sizeof *editor->owners);
    for (size_t i = count; i-- > 0;) {
        pieces[i].range = ring ? ring_range(ring, i) : (struct range){0, UINT32_MAX};
        pieces[i].below = i > 0 ? &pieces[i - 1] : NULL;
        pieces[i].above = i + 1 < count ? &pieces[i + 1] : NULL;
        attach(editor, &pieces[i], ring ? ring->vnodes[i].shard : (uint32_t)shard_count);
    }
    return editor;
}

struct ring *ring_editor_build(const struct ring_editor *editor)
{
    struct vnode *vnodes = arena_array(editor->arena, editor->piece_count, sizeof *vnodes);
    size_t count = 0;

    for (const struct piece *piece = editor->lowest; piece; piece = piece->above)
        vnodes[count++] = (struct vnode){piece->range.last, piece->owner};
    return must(ring_build(vnodes, count));
}

int64_t ring_editor_width(const struct ring_editor *editor, uint32_t owner)
{
    return editor->owners[owner].width;
}

static bool is_owned_by(const struct piece *piece, uint32_t owner)
{
    return piece && piece->owner == owner;
}

static bool touches(const struct piece *piece, uint32_t owner)
{
    return is_owned_by(piece->below, owner) || is_owned_by(piece->above, owner);
}

static int64_t give_fitting(struct ring_editor *editor, uint32_t from, uint32_t to, int64_t limit,
                            bool only_touching)
{
    struct piece **link = &editor->owners[from].pieces;
    int64_t given = 0;

    while (*link && given < limit) {
        if (width_of(*link) <= limit - given && (!only_touching || touches(*link, to))) {
            given += width_of(*link);
            attach(editor, detach(editor, link), to);
        } else {
            link = &(*link)->next;
        }
    }
    return given;
}

int64_t ring_editor_give_whole(struct ring_editor *editor, uint32_t from, uint32_t to,
                               int64_t limit)
{
    const int64_t given = give_fitting(editor, from, to, limit, true);

    return given + give_fitting(editor, from, to, limit - given, false);
}

/*
 * Cutting a piece that is next to one of `to` adds no range. If there is none, cut the narrowest:
 * what is left of it is small enough for a later trade to take whole.
 */
static struct piece **choose_cut(struct ring_editor *editor, uint32_t from, uint32_t to)
{
    struct piece **best = &editor->owners[from].pieces;

    for (struct piece **link = best; *link; link = &(*link)->next) {
        if (touches(*link, to))
            return link;
        if (width_of(*link) < width_of(*best))
            best = link;
    }
    return best;
}

/* Leaves the first `width` tokens in a detached piece, and returns the rest as another. */
static struct piece *split(struct ring_editor *editor, struct piece *lower, int64_t width)
{
    struct piece *upper = arena_array(editor->arena, 1, sizeof *upper);

    upper->range = (struct range){lower->range.first + (uint32_t)width, lower->range.last};
    upper->below = lower;
    upper->above = lower->above;
    if (upper->above)
        upper->above->below = upper;
    lower->range.last = upper->range.first - 1;
    lower->above = upper;
    editor->piece_count++;
    return upper;
}

void ring_editor_give(struct ring_editor *editor, uint32_t from, uint32_t to, int64_t width)
{
    assert(width <= ring_editor_width(editor, from));

    /* After this, every piece that is left is wider than what is still to give. */
    width -= ring_editor_give_whole(editor, from, to, width);
    if (width == 0)
        return;

    struct piece *lower = detach(editor, choose_cut(editor, from, to));
    const bool upward = is_owned_by(lower->above, to);
    struct piece *upper = split(editor, lower, upward ? width_of(lower) - width : width);

    attach(editor, lower, upward ? from : to);
    attach(editor, upper, upward ? to : from);
}
