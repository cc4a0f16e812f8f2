/*
 * The sweep: under writers, kills the mover or one of its servers exactly between two steps, ends
 * the change one way or the other, and checks every acknowledged write. $SOAK asks for every step.
 */
#include <stdlib.h>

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
enum { TRIALS_PER_CLUSTER = 20 };

struct trial {
    int step;
    bool second_move;
    enum ending ending;
};

/* Shards a and b share a server. Shard c has another, and comes and goes, by two moves. */
struct sweep {
    enum victim victim;
    int trials;
    struct testbed *bed;
    struct workload *workload;
    bool has_c, aborted;
};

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
        bed, (struct workload_options){.entries = 40, .stale = true, .outages = first != NULL});
}

static struct mover *bring_to_step(struct sweep *sweep, struct trial trial)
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
    return mover;
}

static void run_trial(struct sweep *sweep, struct trial trial)
{
    if (sweep->trials++ % TRIALS_PER_CLUSTER == 0)
        build_cluster(sweep);
    print_message("before %s of move %d, then %s\n", steps[trial.step], 1 + trial.second_move,
                  ending_names[trial.ending]);

    struct testbed *bed = sweep->bed;
    struct mover *mover = bring_to_step(sweep, trial);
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

static void run_every_trial(enum victim victim)
{
    struct sweep sweep = {.victim = victim};
    const int endings = victim == MOVER ? 2 : 3;

    for (int n = 0; n < STEPS * endings; n++)
        run_trial(&sweep, (struct trial){n / endings, (n / endings + n % endings) % 2,
                                         (enum ending)(n % endings)});
}

/* The quick parts keep to the two sides of the commit point. */

static void killed_mover_loses_no_write(void **state)
{
    (void)state;
    if (getenv("SOAK"))
        run_every_trial(MOVER);
    else
        run_trial(&(struct sweep){.victim = MOVER}, (struct trial){SETTLE, false, ABORT});
}

static void crashed_server_loses_no_write(void **state)
{
    (void)state;
    struct sweep sweep = {.victim = TARGET};

    if (getenv("SOAK")) {
        run_every_trial(SOURCE);
        run_every_trial(TARGET);
        return;
    }
    run_trial(&sweep, (struct trial){CUT_OVER, false, CARRY_ON});
    sweep.victim = SOURCE;
    run_trial(&sweep, (struct trial){SETTLE, false, RESUME});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(killed_mover_loses_no_write),
        TEST(crashed_server_loses_no_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
