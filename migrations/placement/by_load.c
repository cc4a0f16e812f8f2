/*
 * Choosing the slices that change shard, so that each shard has about its fair load.
 *
 * A pass places the big slices first, since they are too coarse for small corrections. It then
 * gives runs of neighbouring slices from shards with too much to shards with too little, and last
 * adjusts single pairs of shards. A pass is kept only if it leaves the shards clearly more even, so
 * the passes come to an end.
 */
#include "migrations/placement/by_load.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "migrations/base/arena.h"

enum { MAX_PASSES = 16, BISECTIONS = 40 };
/* A smaller fraction of a fair load is not worth another range in the ring. */
static const double negligible = 0.0025;

/* One shard. */
struct owner {
    double weight, load;
    double load_before; /* when the pass began */
    double fixed;       /* the load of its pins and big slices */
    double quota;       /* the load that it has still to give; or to take, if negative */
    struct slice **own; /* its slices once the big ones were placed, in the ring's order */
    size_t own_count;
};

struct work {
    struct slice *slices, **by_load, **by_shard;
    size_t count;
    struct owner *owners, *end;
    struct tolerance tolerance;
    double total;
    double unit_load; /* the fair load for a weight of 1 */
};

static double fair_load(const struct work *work, const struct owner *owner)
{
    return owner->weight * work->unit_load;
}

/* How far `load` is above the best that the shard can have, as a fraction of its fair load. */
static double excess(const struct work *work, const struct owner *owner, double load)
{
    const double fair = fair_load(work, owner);

    return (load - fmax(fair, owner->fixed)) / fair;
}

/*
 * A shard whose fixed load is more than fair leaves less for the others, so their fair load falls.
 * That may put more shards over theirs, so repeat.
 */
static void lower_fair_loads(struct work *work)
{
    for (;;) {
        double load = work->total, weight = 0;

        for (const struct owner *o = work->owners; o < work->end; o++)
            if (o->fixed > fair_load(work, o))
                load -= o->fixed;
            else
                weight += o->weight;

        /* Never 0, though there may be fewer keys than shards. */
        const double unit_load = weight > 0 ? fmax(load, work->total * 1e-9) / weight : INFINITY;
        if (unit_load >= work->unit_load)
            return;
        work->unit_load = unit_load;
    }
}

static void give_slice(struct work *work, struct slice *slice, struct owner *taker)
{
    struct owner *giver = &work->owners[slice->shard];

    giver->load -= slice->load;
    giver->quota -= slice->load;
    taker->load += slice->load;
    taker->quota += slice->load;
    slice->shard = (uint32_t)(taker - work->owners);
}

/* Its own shard if it fits; else the emptiest where it does; else where the overload is least. */
static struct owner *choose_owner(const struct work *work, const struct slice *slice)
{
    struct owner *own = &work->owners[slice->shard], *emptiest = NULL, *lowest = own;
    const double limit = work->unit_load * (1 + work->tolerance.aim);
    double least = (own->fixed + slice->load) / own->weight;

    if (least <= limit)
        return own;
    /* If it fits nowhere, it moves only for a clear gain. */
    least /= 1 + work->tolerance.trigger;
    for (struct owner *o = work->owners; o < work->end; o++) {
        const double per_weight = (o->fixed + slice->load) / o->weight;

        if (per_weight <= limit && (!emptiest || fair_load(work, o) - o->load >
                                                     fair_load(work, emptiest) - emptiest->load))
            emptiest = o;
        if (per_weight < least ||
            (per_weight == least && lowest != own && o->load < lowest->load)) {
            least = per_weight;
            lowest = o;
        }
    }
    return emptiest ? emptiest : lowest;
}

/* The heaviest first, so that it is the lighter ones that have to move. */
static void place_big_slices(struct work *work)
{
    lower_fair_loads(work);
    for (size_t i = 0; i < work->count; i++) {
        struct slice *slice = work->by_load[i];

        if (slice->pinned ||
            slice->load <= work->tolerance.trigger * fair_load(work, &work->owners[slice->shard]))
            continue;

        struct owner *owner = choose_owner(work, slice);
        give_slice(work, slice, owner);
        owner->fixed += slice->load;
        if (owner->fixed > fair_load(work, owner))
            lower_fair_loads(work);
    }
}

static void list_own_slices(struct work *work)
{
    struct slice **next = work->by_shard;

    for (size_t i = 0; i < work->count; i++)
        work->owners[work->slices[i].shard].own_count++;
    for (struct owner *o = work->owners; o < work->end; o++) {
        o->own = next;
        next += o->own_count;
        o->own_count = 0;
    }
    for (size_t i = 0; i < work->count; i++) {
        struct owner *owner = &work->owners[work->slices[i].shard];

        owner->own[owner->own_count++] = &work->slices[i];
    }
}

/* Sets the quotas that bring every excess between the bounds. Returns the sum of the quotas. */
static double set_quotas(struct work *work, double low, double high)
{
    double surplus = 0;

    for (struct owner *o = work->owners; o < work->end; o++) {
        const double now = excess(work, o, o->load);

        o->quota = (now - fmin(fmax(now, low), high)) * fair_load(work, o);
        surplus += o->quota;
    }
    return surplus;
}

/* Starts with the aim as both bounds, and tightens one until as much is taken as is given. */
static void match_quotas(struct work *work)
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

static bool can_give(const struct work *work, const struct owner *giver, const struct slice *slice)
{
    return &work->owners[slice->shard] == giver && !slice->pinned && slice->load > 0;
}

/*
 * Gives a run of slices. It starts next to a slice of the taker if possible, which adds no range.
 * Runs are chosen by position and not by load, because a sample overestimates its heaviest slices.
 */
static void give_run(struct work *work, struct owner *giver, struct owner *taker)
{
    const double enough = negligible * fmin(fair_load(work, giver), fair_load(work, taker));
    const uint32_t shard = (uint32_t)(taker - work->owners);
    size_t at = 0, step = 1;

    for (size_t i = 0; i < giver->own_count; i++) {
        const struct slice *slice = giver->own[i];
        const bool follows = slice > work->slices && slice[-1].shard == shard;
        const bool leads = slice->last < UINT32_MAX && slice[1].shard == shard;

        if ((follows || leads) && can_give(work, giver, slice)) {
            at = i;
            step = follows ? 1 : giver->own_count - 1; /* forwards or backwards */
            break;
        }
    }
    for (size_t i = 0; i < giver->own_count; i++, at = (at + step) % giver->own_count) {
        const double wanted = fmin(giver->quota, -taker->quota);

        if (wanted <= enough)
            return;
        if (can_give(work, giver, giver->own[at]) && giver->own[at]->load <= wanted + enough)
            give_slice(work, giver->own[at], taker);
    }
}

static void give_runs(struct work *work)
{
    match_quotas(work);
    for (struct owner *giver = work->owners; giver < work->end; giver++)
        for (struct owner *taker = work->owners;
             taker < work->end && giver->quota > negligible * fair_load(work, giver); taker++)
            if (-taker->quota > negligible * fair_load(work, taker))
                give_run(work, giver, taker);
}

/* Gives the slice that best improves the worse of the two shards, if any improves it enough. */
static bool give_best_slice(struct work *work, struct owner *giver, struct owner *taker)
{
    double least =
        fmax(excess(work, giver, giver->load), -excess(work, taker, taker->load)) - negligible;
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
        give_slice(work, best, taker);
    return best != NULL;
}

/* Gives a run that takes neither shard past the aim, or else one slice. False if none helps. */
static bool adjust_pair(struct work *work, struct owner *giver, struct owner *taker)
{
    const double aim = work->tolerance.aim, before = giver->load;
    const double over = excess(work, giver, giver->load), under = -excess(work, taker, taker->load);

    giver->quota = (over > aim ? over - aim : over + aim) * fair_load(work, giver);
    taker->quota = -(under > aim ? under - aim : under + aim) * fair_load(work, taker);
    give_run(work, giver, taker);
    return giver->load < before || give_best_slice(work, giver, taker);
}

/* The fullest shard for a `sign` of 1, and the emptiest for -1. */
static struct owner *furthest_off(const struct work *work, double sign)
{
    struct owner *found = work->owners;
    double most = -INFINITY;

    for (struct owner *o = work->owners; o < work->end; o++) {
        const double off = sign * excess(work, o, o->load);

        if (off > most) {
            most = off;
            found = o;
        }
    }
    return found;
}

/* For shards whose slices were too coarse, or whose partners' quotas were all negligible. */
static void adjust_pairs(struct work *work)
{
    const double limit = (work->tolerance.aim + work->tolerance.trigger) / 2;

    for (struct owner *o = work->owners; o < work->end; o++) {
        while (excess(work, o, o->load) > limit && adjust_pair(work, o, furthest_off(work, -1)))
            continue;
        while (excess(work, o, o->load) < -limit && adjust_pair(work, furthest_off(work, 1), o))
            continue;
    }
}

static void begin_pass(struct work *work, const struct map *map)
{
    double weight = 0;

    for (size_t i = 0; i < map->shard_count; i++) {
        work->owners[i] = (struct owner){.weight = map->shards[i].weight};
        weight += map->shards[i].weight;
    }
    for (const struct slice *slice = work->slices; slice < work->slices + work->count; slice++) {
        struct owner *owner = &work->owners[slice->shard];

        owner->load_before = owner->load += slice->load;
        owner->fixed += slice->pinned ? slice->load : 0;
    }
    work->unit_load = work->total / weight;
}

static bool was_uneven(const struct work *work)
{
    for (const struct owner *o = work->owners; o < work->end; o++)
        if (fabs(excess(work, o, o->load_before)) > work->tolerance.trigger)
            return true;
    return false;
}

/* The sum of squared loads must fall, by half as much as when one shard comes within the aim. */
static bool is_more_even(const struct work *work)
{
    const double least_gain = (pow(work->tolerance.trigger, 2) - pow(work->tolerance.aim, 2)) / 2;
    double gain = 0, lightest = INFINITY;

    for (const struct owner *o = work->owners; o < work->end; o++)
        if (o->load != o->load_before) {
            gain += (o->load_before - o->load) * (o->load_before + o->load) / o->weight;
            lightest = fmin(lightest, o->weight);
        }
    return gain > least_gain * lightest * work->unit_load * work->unit_load;
}

/* False if the pass is not worth its moves. */
static bool run_pass(struct work *work, const struct map *map)
{
    begin_pass(work, map);
    if (!was_uneven(work))
        return false;
    /* Ask again: the big slices may show that the shards cannot be more even than they were. */
    place_big_slices(work);
    if (!was_uneven(work))
        return false;
    list_own_slices(work);
    give_runs(work);
    adjust_pairs(work);
    return is_more_even(work);
}

static int heaviest_first(const void *left, const void *right)
{
    const struct slice *a = *(struct slice *const *)left, *b = *(struct slice *const *)right;

    return a->load != b->load ? (a->load < b->load) - (a->load > b->load) : (a > b) - (a < b);
}

struct ring *by_load_place(const struct map *map, struct slice *slices, size_t count,
                           struct tolerance tolerance)
{
    SCOPED_ARENA arena = {0};
    struct vnode *vnodes = arena_array(&arena, count, sizeof *vnodes);
    struct work work = {
        .slices =
            memcpy(arena_array(&arena, count, sizeof *slices), slices, count * sizeof *slices),
        .by_load = arena_array(&arena, count, sizeof(struct slice *)),
        .by_shard = arena_array(&arena, count, sizeof(struct slice *)),
        .count = count,
        .owners = arena_array(&arena, map->shard_count, sizeof(struct owner)),
        .tolerance = tolerance,
    };

    work.end = work.owners + map->shard_count;
    for (size_t i = 0; i < count; i++) {
        work.by_load[i] = &work.slices[i];
        work.total += slices[i].load;
    }
    qsort(work.by_load, count, sizeof(struct slice *), heaviest_first);
    for (int i = 0; i < MAX_PASSES && work.total > 0 && run_pass(&work, map); i++)
        memcpy(slices, work.slices, count * sizeof *slices);
    for (size_t i = 0; i < count; i++)
        vnodes[i] = (struct vnode){slices[i].last, slices[i].shard};

    struct ring *ring = must(ring_build(vnodes, count));
    return ring;
}
