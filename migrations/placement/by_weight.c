/*
 * Deciding how many tokens each shard gives or takes under balanced placement.
 *
 * A changed shard goes exactly to its ideal. The changed shards cover each other's needs first, and
 * their partners make up the rest, so no shard both gives and takes and nothing less could move.
 * A partner may end anywhere in a band round its ideal. That lets most partners sit a change out;
 * if all had to be exact, every change would cut a range of every shard.
 */
#include "migrations/placement/by_weight.h"

#include <math.h>
#include <stdlib.h>

#include "migrations/base/arena.h"
#include "migrations/placement/ring_editor.h"

/* Fractions of a shard's ideal: where trades keep it, and how far it may drift unmended. */
#define BAND 0.009
#define TOLERANCE 0.0099

enum role { BYSTANDER, PARTNER, CHANGED };
enum direction { TAKE = -1, GIVE = 1 };

struct balance {
    struct arena arena;
    struct holdings *holdings;
    uint32_t shard_count; /* also the pool's number */
    enum role *roles;
    int64_t *ideals; /* in tokens */
};

/* One shard's part in a trade, in tokens. */
struct window {
    uint32_t shard;
    double urgency;
    int64_t least; /* to come within its band */
    int64_t aim;   /* to reach its ideal */
    int64_t most;  /* without leaving its band on the other side */
    int64_t traded;
};

static int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/*
 * Shares out all that the traders hold, to the last token. False if none of them has weight, or
 * there is too little for each that has to get a token.
 */
static bool set_ideals(struct balance *balance, const double *weights)
{
    int64_t tokens = holdings_width(balance->holdings, balance->shard_count);
    double total_weight = 0, weight_so_far = 0;

    for (uint32_t shard = 0; shard < balance->shard_count; shard++) {
        if (balance->roles[shard] != BYSTANDER) {
            tokens += holdings_width(balance->holdings, shard);
            total_weight += weights[shard];
        }
    }
    if (total_weight <= 0)
        return tokens == 0;

    int64_t shared = 0, borrowed = 0, *largest = NULL;
    for (uint32_t shard = 0; shard < balance->shard_count; shard++) {
        int64_t *ideal = &balance->ideals[shard];

        *ideal = 0;
        if (balance->roles[shard] == BYSTANDER || weights[shard] <= 0)
            continue;
        /* Rounding the running total keeps the errors from adding up. */
        weight_so_far += weights[shard];
        *ideal = llround((double)tokens * (weight_so_far / total_weight)) - shared;
        shared += *ideal;
        if (*ideal == 0) {
            *ideal = 1;
            borrowed++;
        }
        if (!largest || *ideal > *largest)
            largest = ideal;
    }
    if (!largest || *largest <= borrowed)
        return false;
    *largest -= borrowed;
    return true;
}

/* What a shard would have to give, or take, to be no more than `slack` short of its ideal. */
static int64_t need(const struct balance *balance, uint32_t shard, enum direction direction,
                    double slack)
{
    const int64_t ideal = balance->ideals[shard];
    const int64_t distance = direction * (holdings_width(balance->holdings, shard) - ideal);
    const double allowed = fmin(slack * (double)ideal, (double)TOKEN_COUNT);

    return larger(0, distance - (int64_t)allowed);
}

static int64_t total_need(const struct balance *balance, enum role role, enum direction direction,
                          double slack)
{
    int64_t total = 0;

    for (uint32_t shard = 0; shard < balance->shard_count; shard++)
        if (balance->roles[shard] == role)
            total += need(balance, shard, direction, slack);
    return total;
}

/*
 * The band, unless the ring is so uneven that trading `width` tokens cannot bring every partner
 * within it. Then the narrowest slack that can be reached, which levels the worst ones.
 */
static double reachable_slack(const struct balance *balance, enum direction direction,
                              int64_t width)
{
    double low = BAND, high = (double)TOKEN_COUNT;

    if (total_need(balance, PARTNER, direction, BAND) <= width)
        return BAND;
    for (int step = 0; step < 64; step++) {
        const double middle = sqrt(low * high);

        if (total_need(balance, PARTNER, direction, middle) <= width)
            high = middle;
        else
            low = middle;
    }
    return high;
}

static int compare_windows(const void *left, const void *right)
{
    const struct window *a = left, *b = right;

    if (a->urgency != b->urgency)
        return a->urgency > b->urgency ? -1 : 1;
    return (a->shard > b->shard) - (a->shard < b->shard);
}

/* The partners that can trade, fullest first if they give and emptiest first if they take. */
static size_t open_windows(const struct balance *balance, enum direction direction, int64_t width,
                           struct window *windows)
{
    const double slack = reachable_slack(balance, direction, width);
    size_t count = 0;

    for (uint32_t shard = 0; shard < balance->shard_count; shard++) {
        const int64_t held = holdings_width(balance->holdings, shard);

        if (balance->roles[shard] != PARTNER || need(balance, shard, direction, -BAND) == 0)
            continue;
        windows[count++] = (struct window){
            .shard = shard,
            .urgency = (double)(direction * held) / (double)balance->ideals[shard],
            .least = need(balance, shard, direction, slack),
            .aim = need(balance, shard, direction, 0),
            .most = need(balance, shard, direction, -BAND),
        };
    }
    qsort(windows, count, sizeof *windows, compare_windows);
    return count;
}

/* The partners give exactly `width` tokens to `hub`, or take them from it. */
static void trade_with_partners(struct balance *balance, uint32_t hub, enum direction direction,
                                int64_t width)
{
    struct window *windows = arena_array(&balance->arena, balance->shard_count, sizeof *windows);
    const struct window *end = windows + open_windows(balance, direction, width, windows);
    int64_t reserved = 0;
    bool all_must = true;

    for (const struct window *window = windows; window < end; window++) {
        reserved += window->least;
        all_must = all_must && window->least > 0;
    }

    /*
     * Whole ranges, and a cut only for a partner that they leave outside its band. A deep cut lets
     * it sit out later changes; but while every change involves everyone, it may as well be exact.
     */
    for (struct window *window = windows; window < end; window++) {
        const uint32_t from = direction == GIVE ? window->shard : hub;
        const uint32_t to = direction == GIVE ? hub : window->shard;

        reserved -= window->least;
        const int64_t limit = smaller(window->most, width - reserved);

        window->traded = holdings_give_whole(balance->holdings, from, to, limit);
        if (window->traded < window->least) {
            const int64_t goal = all_must ? smaller(window->aim, limit) : limit;

            holdings_give(balance->holdings, from, to, goal - window->traded);
            window->traded = goal;
        }
        width -= window->traded;
    }

    /* The rest, in as few cuts as the bands allow. */
    for (const struct window *window = windows; window < end && width > 0; window++) {
        const uint32_t from = direction == GIVE ? window->shard : hub;
        const uint32_t to = direction == GIVE ? hub : window->shard;
        const int64_t part = smaller(window->most - window->traded, width);

        holdings_give(balance->holdings, from, to, part);
        width -= part;
    }
}

/* Who trades with the partners: the changed shard if there is just one, and otherwise the pool. */
static uint32_t choose_hub(const struct balance *balance)
{
    const uint32_t pool = balance->shard_count;
    uint32_t hub = pool, changed = 0;

    for (uint32_t shard = 0; shard < balance->shard_count; shard++) {
        if (balance->roles[shard] == CHANGED) {
            hub = shard;
            changed++;
        }
    }
    return changed == 1 && holdings_width(balance->holdings, pool) == 0 ? hub : pool;
}

/* Brings every changed shard to its ideal. All giving comes first, so the hub never runs dry. */
static void trade(struct balance *balance)
{
    const uint32_t hub = choose_hub(balance);
    const int64_t surplus = holdings_width(balance->holdings, balance->shard_count) +
                            total_need(balance, CHANGED, GIVE, 0) -
                            total_need(balance, CHANGED, TAKE, 0);

    for (uint32_t shard = 0; shard < balance->shard_count; shard++)
        if (balance->roles[shard] == CHANGED && shard != hub)
            holdings_give(balance->holdings, shard, hub, need(balance, shard, GIVE, 0));
    if (surplus != 0)
        trade_with_partners(balance, hub, surplus < 0 ? GIVE : TAKE, llabs(surplus));
    for (uint32_t shard = 0; shard < balance->shard_count; shard++)
        if (balance->roles[shard] == CHANGED && shard != hub)
            holdings_give(balance->holdings, hub, shard, need(balance, shard, TAKE, 0));
}

/* One token is forgiven, since ideals are rounded. */
static bool has_drifted(const struct balance *balance, uint32_t shard)
{
    if (balance->roles[shard] == BYSTANDER)
        return false;
    if (holdings_width(balance->holdings, shard) == 0)
        return balance->ideals[shard] > 0;
    return need(balance, shard, GIVE, TOLERANCE) > 1 || need(balance, shard, TAKE, TOLERANCE) > 1;
}

static bool is_even(const struct balance *balance)
{
    for (uint32_t shard = 0; shard < balance->shard_count; shard++)
        if (has_drifted(balance, shard))
            return false;
    return true;
}

/* Brings the shards that have drifted back to their ideals. */
static void mend(struct balance *balance)
{
    for (uint32_t shard = 0; shard < balance->shard_count; shard++) {
        if (has_drifted(balance, shard))
            balance->roles[shard] = CHANGED;
        else
            balance->roles[shard] = balance->ideals[shard] > 0 ? PARTNER : BYSTANDER;
    }
    trade(balance);
}

/* Returns whether any shard changes. One with no weight is drained, whatever the map says. */
static bool set_roles(struct balance *balance, const double *before, const double *after,
                      const bool *partners)
{
    const bool first = holdings_width(balance->holdings, balance->shard_count) > 0;
    bool changing = false;

    for (uint32_t shard = 0; shard < balance->shard_count; shard++) {
        const bool stranded = after[shard] <= 0 && holdings_width(balance->holdings, shard) > 0;

        if (first || stranded || before[shard] != after[shard]) {
            balance->roles[shard] = CHANGED;
            changing = true;
        } else if (after[shard] > 0 && (!partners || partners[shard])) {
            balance->roles[shard] = PARTNER;
        }
    }
    return changing;
}

struct ring *balance_place(const struct map *map, const struct ring *ring, const double *weights,
                           const bool *partners, shardring_error **error)
{
    struct balance balance = {.holdings = holdings_new(ring, map->shard_count),
                              .shard_count = (uint32_t)map->shard_count};
    double *before = arena_array(&balance.arena, map->shard_count, sizeof *before);
    struct ring *result = NULL;

    balance.roles = arena_array(&balance.arena, map->shard_count, sizeof *balance.roles);
    balance.ideals = arena_array(&balance.arena, map->shard_count, sizeof *balance.ideals);
    for (size_t i = 0; i < map->shard_count; i++)
        before[i] = map->shards[i].weight;

    const bool changing = set_roles(&balance, before, weights, partners);
    const bool was_even = !partners && set_ideals(&balance, before) && is_even(&balance);

    if (set_ideals(&balance, weights)) {
        trade(&balance);
        /*
         * A small change of weight shifts every ideal, yet may trade too little, or the wrong way,
         * for a partner at the edge of its band. A ring that was uneven already may be so on
         * purpose, and is mended only when nothing else is asked for.
         */
        if (was_even || !changing)
            mend(&balance);
        result = holdings_ring(balance.holdings);
    } else {
        fail(error, SHARDRING_MISUSE, "cannot trade with only the shards named");
        error_detail(error, "None of them stays in the cluster, or they own too few tokens.");
        error_hint(error, "Name other shards, or none.");
    }
    holdings_free(balance.holdings);
    arena_free(&balance.arena);
    return result;
}
