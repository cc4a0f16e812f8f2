/*
 * Deciding how many tokens each shard gives or takes under balanced placement.
 *
 * A shard's ideal is the number of tokens that its weight calls for. A shard whose weight changes
 * goes exactly to its ideal. Such shards trade with each other first, and their partners give or
 * take the rest. So no shard both gives and takes, and no fewer tokens could move.
 *
 * A partner may end anywhere within a margin of its ideal, so that most partners need not trade at
 * all. If each had to be exact, every change would cut a range of every shard.
 */
#include "migrations/placement/by_weight.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "migrations/placement/ring_editor.h"

/* Both are fractions of a shard's ideal. */
#define MARGIN 0.009     /* a trade leaves a partner no further off than this */
#define TOLERANCE 0.0099 /* a shard that is further off than this is corrected */

enum role { UNINVOLVED, PARTNER, CHANGED };
enum direction { TAKE = -1, GIVE = 1 };

struct trade {
    struct arena arena;
    struct ring_editor *editor;
    uint32_t shard_count, nobody; /* the same number: see ring_editor.h */
    enum role *roles;
    int64_t *ideals;
};

/* How many tokens one partner can give, or take. */
struct offer {
    uint32_t shard, from, to;
    double priority;
    int64_t least; /* to come within the margin */
    int64_t exact; /* to reach its ideal */
    int64_t most;  /* to stay within the margin on the other side */
    int64_t traded;
};

static int64_t tokens_of(const struct trade *trade, uint32_t owner)
{
    return ring_editor_width(trade->editor, owner);
}

/*
 * Divides the tokens of the involved shards among them by weight, to the last token. False if none
 * of them has a weight, or if there are too few tokens to give one to each that has.
 */
static bool set_ideals(struct trade *trade, const double *weights)
{
    int64_t tokens = tokens_of(trade, trade->nobody);
    double total_weight = 0, weight_so_far = 0;

    for (uint32_t shard = 0; shard < trade->shard_count; shard++) {
        if (trade->roles[shard] != UNINVOLVED) {
            tokens += tokens_of(trade, shard);
            total_weight += weights[shard];
        }
    }
    if (total_weight <= 0)
        return tokens == 0;

    int64_t assigned = 0, extra = 0, *largest = NULL;
    for (uint32_t shard = 0; shard < trade->shard_count; shard++) {
        int64_t *ideal = &trade->ideals[shard];

        *ideal = 0;
        if (trade->roles[shard] == UNINVOLVED || weights[shard] <= 0)
            continue;
        /* Rounding the running total keeps the rounding errors from adding up. */
        weight_so_far += weights[shard];
        *ideal = llround((double)tokens * (weight_so_far / total_weight)) - assigned;
        assigned += *ideal;
        /* A shard with a weight gets at least one token, which the largest gives up. */
        if (*ideal == 0) {
            *ideal = 1;
            extra++;
        }
        if (!largest || *ideal > *largest)
            largest = ideal;
    }
    if (!largest || *largest <= extra)
        return false;
    *largest -= extra;
    return true;
}

/*
 * How many tokens a shard must give, or take, to come within `margin` of its ideal. With a negative
 * margin, it passes its ideal by that much.
 */
static int64_t need(const struct trade *trade, uint32_t shard, enum direction direction,
                    double margin)
{
    const int64_t ideal = trade->ideals[shard];
    const int64_t distance = direction * (tokens_of(trade, shard) - ideal);
    const int64_t allowed = (int64_t)fmin(margin * (double)ideal, (double)TOKEN_COUNT);

    return distance > allowed ? distance - allowed : 0;
}

static int64_t total_need(const struct trade *trade, enum role role, enum direction direction,
                          double margin)
{
    int64_t total = 0;

    for (uint32_t shard = 0; shard < trade->shard_count; shard++)
        if (trade->roles[shard] == role)
            total += need(trade, shard, direction, margin);
    return total;
}

/*
 * MARGIN, unless the ring is so uneven that `width` tokens cannot bring every partner within it.
 * Then the smallest margin that they can reach, so that the partners furthest off trade first.
 */
static double reachable_margin(const struct trade *trade, enum direction direction, int64_t width)
{
    double low = MARGIN, high = (double)TOKEN_COUNT;

    if (total_need(trade, PARTNER, direction, MARGIN) <= width)
        return MARGIN;
    for (int step = 0; step < 64; step++) {
        const double middle = sqrt(low * high);

        if (total_need(trade, PARTNER, direction, middle) <= width)
            high = middle;
        else
            low = middle;
    }
    return high;
}

static int compare_offers(const void *left, const void *right)
{
    const struct offer *a = left, *b = right;

    if (a->priority != b->priority)
        return a->priority > b->priority ? -1 : 1;
    return (a->shard > b->shard) - (a->shard < b->shard);
}

/* The offers of the partners, fullest first if they give and emptiest first if they take. */
static size_t list_offers(const struct trade *trade, uint32_t counterpart, enum direction direction,
                          int64_t width, struct offer *offers)
{
    const double margin = reachable_margin(trade, direction, width);
    size_t count = 0;

    for (uint32_t shard = 0; shard < trade->shard_count; shard++) {
        if (trade->roles[shard] != PARTNER || need(trade, shard, direction, -MARGIN) == 0)
            continue;
        offers[count++] = (struct offer){
            .shard = shard,
            .from = direction == GIVE ? shard : counterpart,
            .to = direction == GIVE ? counterpart : shard,
            .priority =
                (double)(direction * tokens_of(trade, shard)) / (double)trade->ideals[shard],
            .least = need(trade, shard, direction, margin),
            .exact = need(trade, shard, direction, 0),
            .most = need(trade, shard, direction, -MARGIN),
        };
    }
    qsort(offers, count, sizeof *offers, compare_offers);
    return count;
}

/* The partners give exactly `width` tokens to `counterpart`, or take them from it. */
static void trade_with_partners(struct trade *trade, uint32_t counterpart, enum direction direction,
                                int64_t width)
{
    struct offer *offers = arena_array(&trade->arena, trade->shard_count, sizeof *offers);
    const struct offer *end = offers + list_offers(trade, counterpart, direction, width, offers);
    int64_t reserved = 0; /* for the partners whose turn is still to come */
    bool all_must_trade = true;

    for (const struct offer *offer = offers; offer < end; offer++) {
        reserved += offer->least;
        all_must_trade = all_must_trade && offer->least > 0;
    }

    /*
     * Trade whole ranges, and cut one only if the partner is still outside the margin. Then trade
     * as much as possible, so that it need not trade in the next changes. While there are so few
     * shards that all must trade in every change, that gains nothing, so trade to the ideal.
     */
    for (struct offer *offer = offers; offer < end; offer++) {
        reserved -= offer->least;
        const int64_t limit = MIN(offer->most, width - reserved);

        offer->traded = ring_editor_give_whole(trade->editor, offer->from, offer->to, limit);
        if (offer->traded < offer->least) {
            const int64_t goal = all_must_trade ? MIN(offer->exact, limit) : limit;

            ring_editor_give(trade->editor, offer->from, offer->to, goal - offer->traded);
            offer->traded = goal;
        }
        width -= offer->traded;
    }

    /* Trade the rest, in as few cuts as the margin allows. */
    for (const struct offer *offer = offers; offer < end && width > 0; offer++) {
        const int64_t more = MIN(offer->most - offer->traded, width);

        ring_editor_give(trade->editor, offer->from, offer->to, more);
        width -= more;
    }
}

/* The one owner that the partners trade with: the changed shard if there is one only, or nobody. */
static uint32_t choose_counterpart(const struct trade *trade)
{
    uint32_t counterpart = trade->nobody, changed = 0;

    for (uint32_t shard = 0; shard < trade->shard_count; shard++) {
        if (trade->roles[shard] == CHANGED) {
            counterpart = shard;
            changed++;
        }
    }
    return changed == 1 && tokens_of(trade, trade->nobody) == 0 ? counterpart : trade->nobody;
}

/*
 * Brings every changed shard to its ideal. All tokens pass through the counterpart, and it receives
 * before it gives, so it always has enough.
 */
static void reach_ideals(struct trade *trade)
{
    const uint32_t counterpart = choose_counterpart(trade);
    const int64_t surplus = tokens_of(trade, trade->nobody) + total_need(trade, CHANGED, GIVE, 0) -
                            total_need(trade, CHANGED, TAKE, 0);

    for (uint32_t shard = 0; shard < trade->shard_count; shard++)
        if (trade->roles[shard] == CHANGED && shard != counterpart)
            ring_editor_give(trade->editor, shard, counterpart, need(trade, shard, GIVE, 0));
    if (surplus != 0)
        trade_with_partners(trade, counterpart, surplus < 0 ? GIVE : TAKE, llabs(surplus));
    for (uint32_t shard = 0; shard < trade->shard_count; shard++)
        if (trade->roles[shard] == CHANGED && shard != counterpart)
            ring_editor_give(trade->editor, counterpart, shard, need(trade, shard, TAKE, 0));
}

/* One more token is allowed, since ideals are rounded. */
static bool is_too_far_off(const struct trade *trade, uint32_t shard)
{
    if (trade->roles[shard] == UNINVOLVED)
        return false;
    if (tokens_of(trade, shard) == 0)
        return trade->ideals[shard] > 0;
    return need(trade, shard, GIVE, TOLERANCE) > 1 || need(trade, shard, TAKE, TOLERANCE) > 1;
}

static bool is_even(const struct trade *trade)
{
    for (uint32_t shard = 0; shard < trade->shard_count; shard++)
        if (is_too_far_off(trade, shard))
            return false;
    return true;
}

/* Brings the shards that are too far off to their ideals. */
static void correct_shares(struct trade *trade)
{
    for (uint32_t shard = 0; shard < trade->shard_count; shard++) {
        if (is_too_far_off(trade, shard))
            trade->roles[shard] = CHANGED;
        else
            trade->roles[shard] = trade->ideals[shard] > 0 ? PARTNER : UNINVOLVED;
    }
    reach_ideals(trade);
}

/* Returns whether any shard changes. One with tokens and no weight always does. */
static bool set_roles(struct trade *trade, const double *before, const double *after,
                      const bool *partners)
{
    const bool first = tokens_of(trade, trade->nobody) > 0;
    bool changing = false;

    for (uint32_t shard = 0; shard < trade->shard_count; shard++) {
        const bool must_empty = after[shard] <= 0 && tokens_of(trade, shard) > 0;

        if (first || must_empty || before[shard] != after[shard]) {
            trade->roles[shard] = CHANGED;
            changing = true;
        } else if (after[shard] > 0 && (!partners || partners[shard])) {
            trade->roles[shard] = PARTNER;
        }
    }
    return changing;
}

struct ring *by_weight_place(const struct map *map, const struct ring *ring, const double *weights,
                             const bool *partners, shardring_error **error)
{
    struct trade trade = {.shard_count = (uint32_t)map->shard_count,
                          .nobody = (uint32_t)map->shard_count};
    double *before = arena_array(&trade.arena, map->shard_count, sizeof *before);
    struct ring *result = NULL;

    trade.editor = ring_editor_new(&trade.arena, ring, map->shard_count);
    trade.roles = arena_array(&trade.arena, map->shard_count, sizeof *trade.roles);
    trade.ideals = arena_array(&trade.arena, map->shard_count, sizeof *trade.ideals);
    for (size_t i = 0; i < map->shard_count; i++)
        before[i] = map->shards[i].weight;

    const bool changing = set_roles(&trade, before, weights, partners);
    const bool was_even = !partners && set_ideals(&trade, before) && is_even(&trade);

    if (set_ideals(&trade, weights)) {
        reach_ideals(&trade);
        /*
         * A small change of weight shifts every ideal, but may trade too little, or the wrong way,
         * for a partner at the edge of the margin. A ring that was uneven already may be so on
         * purpose, and is corrected only when nothing else is asked for.
         */
        if (was_even || !changing)
            correct_shares(&trade);
        result = ring_editor_build(trade.editor);
    } else {
        fail(error, SHARDRING_MISUSE, "cannot trade with only the shards named");
        error_detail(error, "None of them stays in the cluster, or they own too few tokens.");
        error_hint(error, "Name other shards, or none.");
    }
    arena_free(&trade.arena);
    return result;
}
