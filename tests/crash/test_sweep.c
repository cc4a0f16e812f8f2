/*
 * The sweep: under writers, kills the mover or one of its servers at each step and at seeded
 * instants, ends the change one way or the other, and checks every acknowledged write.
 * $SOAK asks for all of it, with $COUNT instants for each victim, drawn from $SEED.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/cluster/mover.h"
#include "tests/support/cluster/workload.h"

enum victim { MOVER, SOURCE, TARGET };
/* Only a mover whose server crashed can carry on. */
enum ending { RESUME, ABORT, CARRY_ON };

static const char *const ending_names[] = {"resume", "abort", "carry on"};

/* Being held before one step is being held after the step before it. */
static const char *const steps[] = {"schema", "reference", "mark",   "copy",  "catch-up", "verify",
                                    "arm",    "cut-over",  "settle", "purge", "close"};
enum { FIRST_OF_MOVE = 2, CUT_OVER = 7, SETTLE = 8, CLOSE = 10, STEPS = 11 };

/* Every new shard halves a range of ids, so one cluster cannot take newcomers for ever. */
enum { TRIALS_PER_CLUSTER = 20, LONGEST_DELAY_BITS = 18 };

struct trial {
    int step;
    bool second_move;
    int microseconds; /* from the start of the step; 0 for just before it */
    enum ending ending;
};

/* Shards a and b share a server. Shard c has another, and comes and goes, by two moves. */
struct sweep {
    enum victim victim;
    unsigned seed, random;
    int trials;
    struct testbed *bed;
    struct workload *workload;
    bool has_c, aborted;
};

static int setting(const char *name, int otherwise)
{
    const char *value = getenv(name);

    return value && *value ? (int)strtol(value, NULL, 10) : otherwise;
}

static int draw(struct sweep *sweep, int count)
{
    return (rand_r(&sweep->random) >> 4) % count;
}

static void build_cluster(struct sweep *sweep)
{
    test_teardown(NULL);

    struct testbed *bed = sweep->bed = testbed_new();
    struct server *first = sweep->victim == MOVER ? NULL : server_new(NULL, NULL);

    testbed_use(bed, "a", database_new(first));
    testbed_use(bed, "b", database_new(first));
    testbed_use(bed, "c", database_new(first ? server_new(NULL, NULL) : NULL));
    workload_found(bed);
    testbed_add(bed, "b");
    sweep->has_c = sweep->aborted = false;
    sweep->workload = workload_start(
        bed, (struct workload_options){
                 .entries = 40, .seed = sweep->seed, .stale = true, .outages = first != NULL});
}

static struct mover *bring_to_instant(struct sweep *sweep, struct trial trial)
{
    const char *step = steps[trial.step];

    /* An abort may have left c with the ranges of one move only. */
    if (sweep->has_c && (trial.step < FIRST_OF_MOVE || (sweep->aborted && trial.second_move))) {
        shardctl_ok(sweep->bed, "remove", "c");
        sweep->has_c = sweep->aborted = false;
    }

    struct mover *mover = sweep->has_c ? mover_start(sweep->bed, LIST("remove", "c"), step)
                                       : mover_add(sweep->bed, "c", step);
    if (trial.second_move && trial.step >= FIRST_OF_MOVE && trial.step < CLOSE)
        mover_run_to(mover, step);
    workload_await(sweep->workload, 3);
    if (trial.microseconds > 0) {
        mover_release(mover, NULL);
        usleep((useconds_t)trial.microseconds);
    }
    return mover;
}

static void run_trial(struct sweep *sweep, struct trial trial)
{
    if (sweep->trials++ % TRIALS_PER_CLUSTER == 0)
        build_cluster(sweep);
    if (setting("SOAK", 0))
        print_message("seed %u, trial %d: %d us into %s of move %d, then %s\n", sweep->seed,
                      sweep->trials, trial.microseconds, steps[trial.step], 1 + trial.second_move,
                      ending_names[trial.ending]);

    struct testbed *bed = sweep->bed;
    struct mover *mover = bring_to_instant(sweep, trial);
    const char *shard = (sweep->victim == SOURCE) == sweep->has_c ? "c" : "a";
    struct server *server = sweep->victim == MOVER ? NULL : testbed_shard(bed, shard)->server;

    if (server)
        server_crash(server);
    if (trial.ending == CARRY_ON)
        mover_release(mover, NULL);
    else
        mover_kill(mover);
    if (server)
        server_start(server);

    if (trial.ending == CARRY_ON) {
        mover_finish(mover);
    } else {
        /* With no mover at all, every key is served. */
        workload_await(sweep->workload, 5);
        workload_check_routed(sweep->workload);
        workload_continue(sweep->workload);
        shardctl_ok(bed, ending_names[trial.ending]);
    }
    workload_await(sweep->workload, 5);
    workload_check(sweep->workload);
    assert_at_rest(bed);

    const bool had_c = sweep->has_c;
    sweep->has_c = json_array_size(json_at(shardctl_json(bed, "status"), "shards")) == 3;
    assert_true(trial.ending == ABORT || sweep->has_c != had_c);
    sweep->aborted = sweep->has_c && (sweep->aborted || trial.ending == ABORT);
    workload_continue(sweep->workload);
}

static void no_write_is_lost(void **state)
{
    const enum victim *victim = *state;
    const unsigned seed = (unsigned)setting("SEED", 1);
    struct sweep sweep = {.victim = *victim, .seed = seed, .random = seed * 3 + *victim};
    const int endings = *victim == MOVER ? 2 : 3;
    const bool soak = setting("SOAK", 0);

    for (int step = 0; soak && step < STEPS; step++)
        for (int ending = 0; ending < endings; ending++)
            run_trial(&sweep, (struct trial){step, draw(&sweep, 2), 0, (enum ending)ending});

    /* The quick part keeps to the two sides of the commit point. */
    if (!soak && *victim == TARGET)
        run_trial(&sweep, (struct trial){CUT_OVER, false, 0, CARRY_ON});
    else if (!soak)
        run_trial(&sweep, (struct trial){SETTLE, false, 0, *victim == MOVER ? ABORT : RESUME});

    for (int left = soak ? setting("COUNT", 100) : *victim == MOVER; left > 0; left--) {
        struct trial trial = {.step = draw(&sweep, STEPS)};

        trial.second_move = draw(&sweep, 2);
        /* Steps take from a millisecond to a good part of a second, so the scale is drawn too. */
        trial.microseconds = 1 + draw(&sweep, 1 << (LONGEST_DELAY_BITS - draw(&sweep, 7)));
        trial.ending = (enum ending)draw(&sweep, endings);
        run_trial(&sweep, trial);
    }
}

int main(void)
{
    static const enum victim mover = MOVER, source = SOURCE, target = TARGET;
    const struct CMUnitTest tests[] = {
        TEST_CASE("killed_mover_loses_no_write", no_write_is_lost, &mover),
        TEST_CASE("crashed_source_loses_no_write", no_write_is_lost, &source),
        TEST_CASE("crashed_target_loses_no_write", no_write_is_lost, &target),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
