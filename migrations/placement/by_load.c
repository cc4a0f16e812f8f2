/*
 * Choosing the slices that change shard. A round seats the lumps, which are too big to even out
 * with; pours runs of slices from full shards into empty ones; and mends what is left, pair by
 * pair. It counts only if it leaves the shards clearly more even, so rounds come to an end.
 */
#include "migrations/placement/by_load.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "migrations/base/arena.h"

enum { MAX_ROUNDS = 16, BISECTIONS = 40 };
/* Less than this, of a fair load, is not worth another range. */
static const double crumb = 0.0025;

struct holder {
    double weight, load;
    double load_before; /* the round */
    double seated;      /* its pins and lumps */
    double quota;       /* still to give; or to take, if negative */
    struct slice **own; /* as the pouring began, in the ring's order */
    size_t own_count;
};

struct levelling {
    struct slice *slices, **by_load, **by_shard;
    size_t count;
    struct holder *holders;
    size_t shard_count;
    struct tolerance tolerance;
    double total;
    double level; /* the load for each unit of weight, on shards that their lumps do not fill */
};

static double fair_load(const struct levelling *work, const struct holder *holder)
{
    return holder->weight * work->level;
}

/* How far `load` is above the best that the shard can have, as a fraction of its fair load. */
static double excess(const struct levelling *work, const struct holder *holder, double load)
{
    const double fair = fair_load(work, holder);

    return (load - fmax(fair, holder->seated)) / fair;
}

/* Shares what the overfull shards do not hold among the others, which may overfill more. */
static void lower_level(struct levelling *work)
{
    for (;;) {
        double load = work->total, weight = 0;

        for (const struct holder *h = work->holders; h < work->holders + work->shard_count; h++)
            if (h->seated > fair_load(work, h))
                load -= h->seated;
            else
                weight += h->weight;

        /* Never 0, though there may be fewer keys than shards. */
        const double level = weight > 0 ? fmax(load, work->total * 1e-9) / weight : INFINITY;
        if (level >= work->level)
            return;
        work->level = level;
    }
}

static void hand_over(struct levelling *work, struct slice *slice, struct holder *taker)
{
    struct holder *giver = &work->holders[slice->shard];

    giver->load -= slice->load;
    giver->quota -= slice->load;
    taker->load += slice->load;
    taker->quota += slice->load;
    slice->shard = (uint32_t)(taker - work->holders);
}

/* Its own shard if it fits; else the emptiest where it does; else where it sticks out least. */
static struct holder *choose_seat(const struct levelling *work, const struct slice *lump)
{
    struct holder *own = &work->holders[lump->shard], *emptiest = NULL, *lowest = own;
    const double limit = work->level * (1 + work->tolerance.aim);
    double least = (own->seated + lump->load) / own->weight;

    if (least <= limit)
        return own;
    least /= 1 + work->tolerance.trigger;
    for (struct holder *h = work->holders; h < work->holders + work->shard_count; h++) {
        const double height = (h->seated + lump->load) / h->weight;

        if (height <= limit && (!emptiest || fair_load(work, h) - h->load >
                                                 fair_load(work, emptiest) - emptiest->load))
            emptiest = h;
        if (height < least || (height == least && lowest != own && h->load < lowest->load)) {
            least = height;
            lowest = h;
        }
    }
    return emptiest ? emptiest : lowest;
}

/* The heaviest first, so that it is the lighter ones that have to move. */
static void seat_lumps(struct levelling *work)
{
    lower_level(work);
    for (size_t i = 0; i < work->count; i++) {
        struct slice *slice = work->by_load[i];

        if (slice->pinned ||
            slice->load <= work->tolerance.trigger * fair_load(work, &work->holders[slice->shard]))
            continue;

        struct holder *seat = choose_seat(work, slice);
        hand_over(work, slice, seat);
        seat->seated += slice->load;
        if (seat->seated > fair_load(work, seat))
            lower_level(work);
    }
}

static void list_own_slices(struct levelling *work)
{
    struct slice **next = work->by_shard;

    for (size_t i = 0; i < work->count; i++)
        work->holders[work->slices[i].shard].own_count++;
    for (struct holder *h = work->holders; h < work->holders + work->shard_count; h++) {
        h->own = next;
        next += h->own_count;
        h->own_count = 0;
    }
    for (size_t i = 0; i < work->count; i++) {
        struct holder *holder = &work->holders[work->slices[i].shard];

        holder->own[holder->own_count++] = &work->slices[i];
    }
}

/* Sets the quotas that bring every excess between the bounds. Returns what nobody would take. */
static double set_quotas(struct levelling *work, double low, double high)
{
    double surplus = 0;

    for (struct holder *h = work->holders; h < work->holders + work->shard_count; h++) {
        const double now = excess(work, h, h->load);

        h->quota = (now - fmin(fmax(now, low), high)) * fair_load(work, h);
        surplus += h->quota;
    }
    return surplus;
}

/* Narrows the band on one side, until as much is taken as is given. */
static void match_quotas(struct levelling *work)
{
    const double aim = work->tolerance.aim;
    const bool too_much = set_quotas(work, -aim, aim) > 0;
    double narrow = 0, wide = aim;

    for (int i = 0; i < BISECTIONS; i++) {
        const double middle = (narrow + wide) / 2;
        const bool unmatched =
            too_much ? set_quotas(work, -middle, aim) > 0 : set_quotas(work, -aim, middle) < 0;

        *(unmatched ? &wide : &narrow) = middle;
    }
}

static bool can_give(const struct levelling *work, const struct holder *giver,
                     const struct slice *slice)
{
    return &work->holders[slice->shard] == giver && !slice->pinned && slice->load > 0;
}

/*
 * Hands over a run of slices, from a border with the taker if there is one, which adds no range.
 * Runs are chosen by place and not by load: what looks heaviest in a sample is overrated.
 */
static void pour_run(struct levelling *work, struct holder *giver, struct holder *taker)
{
    const double enough = crumb * fmin(fair_load(work, giver), fair_load(work, taker));
    const uint32_t shard = (uint32_t)(taker - work->holders);
    size_t at = 0, step = 1;

    for (size_t i = 0; i < giver->own_count; i++) {
        const struct slice *slice = giver->own[i];
        const bool follows = slice > work->slices && slice[-1].shard == shard;
        const bool leads = slice->last < UINT32_MAX && slice[1].shard == shard;

        if ((follows || leads) && can_give(work, giver, slice)) {
            at = i;
            step = follows ? 1 : giver->own_count - 1;
            break;
        }
    }
    for (size_t i = 0; i < giver->own_count; i++, at = (at + step) % giver->own_count) {
        const double wanted = fmin(giver->quota, -taker->quota);

        if (wanted <= enough)
            return;
        if (can_give(work, giver, giver->own[at]) && giver->own[at]->load <= wanted + enough)
            hand_over(work, giver->own[at], taker);
    }
}

static void pour(struct levelling *work)
{
    struct holder *const end = work->holders + work->shard_count;

    match_quotas(work);
    for (struct holder *giver = work->holders; giver < end; giver++)
        for (struct holder *taker = work->holders;
             taker < end && giver->quota > crumb * fair_load(work, giver); taker++)
            if (-taker->quota > crumb * fair_load(work, taker))
                pour_run(work, giver, taker);
}

/* Hands over the slice that does most for the worse of the two, if any does enough. */
static bool give_one(struct levelling *work, struct holder *giver, struct holder *taker)
{
    double least =
        fmax(excess(work, giver, giver->load), -excess(work, taker, taker->load)) - crumb;
    struct slice *best = NULL;

    for (size_t i = 0; i < giver->own_count; i++) {
        struct slice *slice = giver->own[i];
        const double worse = fmax(fabs(excess(work, giver, giver->load - slice->load)),
                                  fabs(excess(work, taker, taker->load + slice->load)));

        if (worse < least && can_give(work, giver, slice)) {
            least = worse;
            best = slice;
        }
    }
    if (best)
        hand_over(work, best, taker);
    return best != NULL;
}

/* A run that takes neither of the two out of the band, or else one slice. False if none helps. */
static bool mend_pair(struct levelling *work, struct holder *giver, struct holder *taker)
{
    const double aim = work->tolerance.aim, before = giver->load;
    const double over = excess(work, giver, giver->load), under = -excess(work, taker, taker->load);

    giver->quota = (over > aim ? over - aim : over + aim) * fair_load(work, giver);
    taker->quota = -(under > aim ? under - aim : under + aim) * fair_load(work, taker);
    pour_run(work, giver, taker);
    return giver->load < before || give_one(work, giver, taker);
}

/* The fullest shard for a `sign` of 1, and the emptiest for -1. */
static struct holder *extreme(const struct levelling *work, double sign)
{
    struct holder *found = work->holders;
    double most = -INFINITY;

    for (struct holder *h = work->holders; h < work->holders + work->shard_count; h++) {
        const double off = sign * excess(work, h, h->load);

        if (off > most) {
            most = off;
            found = h;
        }
    }
    return found;
}

/* For shards whose slices were too coarse, or whose partners' quotas were mere crumbs. */
static void mend(struct levelling *work)
{
    const double limit = (work->tolerance.aim + work->tolerance.trigger) / 2;

    for (struct holder *h = work->holders; h < work->holders + work->shard_count; h++) {
        while (excess(work, h, h->load) > limit && mend_pair(work, h, extreme(work, -1)))
            continue;
        while (excess(work, h, h->load) < -limit && mend_pair(work, extreme(work, 1), h))
            continue;
    }
}

static void begin_round(struct levelling *work, const struct map *map)
{
    double weight = 0;

    for (size_t i = 0; i < work->shard_count; i++) {
        work->holders[i] = (struct holder){.weight = map->shards[i].weight};
        weight += map->shards[i].weight;
    }
    for (const struct slice *slice = work->slices; slice < work->slices + work->count; slice++) {
        struct holder *holder = &work->holders[slice->shard];

        holder->load_before = holder->load += slice->load;
        holder->seated += slice->pinned ? slice->load : 0;
    }
    work->level = work->total / weight;
}

static bool was_uneven(const struct levelling *work)
{
    for (const struct holder *h = work->holders; h < work->holders + work->shard_count; h++)
        if (fabs(excess(work, h, h->load_before)) > work->tolerance.trigger)
            return true;
    return false;
}

/* The sum of squared loads must fall, by half of what bringing one shard into the band is worth. */
static bool is_more_even(const struct levelling *work)
{
    const double worth = (pow(work->tolerance.trigger, 2) - pow(work->tolerance.aim, 2)) / 2;
    double fall = 0, lightest = INFINITY;

    for (const struct holder *h = work->holders; h < work->holders + work->shard_count; h++)
        if (h->load != h->load_before) {
            fall += (h->load_before - h->load) * (h->load_before + h->load) / h->weight;
            lightest = fmin(lightest, h->weight);
        }
    return fall > worth * lightest * work->level * work->level;
}

/* False if the round is not worth its moves. */
static bool run_round(struct levelling *work, const struct map *map)
{
    begin_round(work, map);
    if (!was_uneven(work))
        return false;
    /* Asked again, since the lumps may show that nothing better can be had. */
    seat_lumps(work);
    if (!was_uneven(work))
        return false;
    list_own_slices(work);
    pour(work);
    mend(work);
    return is_more_even(work);
}

static int heaviest_first(const void *left, const void *right)
{
    const struct slice *a = *(struct slice *const *)left, *b = *(struct slice *const *)right;

    return a->load != b->load ? (a->load < b->load) - (a->load > b->load) : (a > b) - (a < b);
}

struct ring *level_slices(const struct map *map, struct slice *slices, size_t count,
                          struct tolerance tolerance)
{
    struct arena arena = {0};
    struct vnode *vnodes = arena_array(&arena, count, sizeof *vnodes);
    struct levelling work = {
        .slices =
            memcpy(arena_array(&arena, count, sizeof *slices), slices, count * sizeof *slices),
        .by_load = arena_array(&arena, count, sizeof(struct slice *)),
        .by_shard = arena_array(&arena, count, sizeof(struct slice *)),
        .count = count,
        .holders = arena_array(&arena, map->shard_count, sizeof(struct holder)),
        .shard_count = map->shard_count,
        .tolerance = tolerance,
    };

    for (size_t i = 0; i < count; i++) {
        work.by_load[i] = &work.slices[i];
        work.total += slices[i].load;
    }
    qsort(work.by_load, count, sizeof(struct slice *), heaviest_first);
    for (int i = 0; i < MAX_ROUNDS && work.total > 0 && run_round(&work, map); i++)
        memcpy(slices, work.slices, count * sizeof *slices);
    for (size_t i = 0; i < count; i++)
        vnodes[i] = (struct vnode){slices[i].last, slices[i].shard};

    struct ring *ring = must(ring_build(vnodes, count));
    arena_free(&arena);
    return ring;
}
