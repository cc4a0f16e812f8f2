/*
 * Pagila is split, and merged again, under writers, while the source or the target fails over to a
 * lagging standby before one of the steps. Every write that a surviving server acknowledged must
 * then be served, or be in a table that `verify` names. $SOAK asks for every trial.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "migrations/base/arena.h"
#include "tests/support/cluster/mover.h"
#include "tests/support/stages/pagila_stage.h"

enum { CLERKS = 2, BUSY_CUSTOMERS = 10, MOST_WRITES = 50000, REST_MICROSECONDS = 10000 };
enum { FIRST_NUMBER = 1000000, END_OF_NUMBERS = FIRST_NUMBER + CLERKS * MOST_WRITES };

static const char *const steps[] = {"schema", "reference", "mark",   "copy",  "catch-up", "verify",
                                    "arm",    "cut-over",  "settle", "purge", "close"};
enum { SCHEMA, REFERENCE, MARK, CUT_OVER = 7, SETTLE, PURGE, CLOSE, STEPS };

struct trial {
    bool merge; /* `remove a`, rather than `add b` */
    bool target_fails, killed;
    int standby_from, before; /* the steps before which the standby falls behind, and takes over */
};

/* A rental with its payment, and the customer's email, all marked with the write's number. */
static const char rent[] =
    "WITH r AS (INSERT INTO rental (rental_id, rental_date, inventory_id, customer_id, staff_id)"
    "           VALUES ($2, clock_timestamp(), 1, $1, 1) RETURNING *),"
    "     p AS (INSERT INTO payment (payment_id, customer_id, staff_id, rental_id, amount,"
    "                                payment_date)"
    "           SELECT $2, $1, 1, rental_id, 2.99, '2022-03-15' FROM r) "
    "UPDATE customer SET email = $2::int::text WHERE customer_id = $1 RETURNING inet_server_port()";

/* What may have become of a write that the failing server acknowledged. */
enum phase { ON_THE_STANDBY, MAY_BE_LOST, ON_THE_NEW_PRIMARY };

struct write {
    int customer, number, port;
    enum phase began, ended;
};

struct clerk {
    shardring *router;
    const _Atomic enum phase *phase;
    int index;
    pthread_t thread;
    atomic_bool stopping;
    atomic_int tries;
    struct write *writes; /* the acknowledged ones */
    int count;
};

static void *serve(void *argument)
{
    struct clerk *clerk = argument;

    for (; !clerk->stopping && clerk->tries < MOST_WRITES; clerk->tries++) {
        struct write write = {.customer =
                                  1 + clerk->index + CLERKS * (clerk->tries % BUSY_CUSTOMERS),
                              .number = FIRST_NUMBER + clerk->index + CLERKS * clerk->tries,
                              .began = *clerk->phase};
        char customer[16], number[16];

        snprintf(customer, sizeof customer, "%d", write.customer);
        snprintf(number, sizeof number, "%d", write.number);
        PGresult *result = shardring_exec(clerk->router, shardring_key_int(write.customer), rent, 2,
                                          LIST(customer, number), NULL);
        if (PQntuples(result) == 1) {
            write.port = (int)strtol(PQgetvalue(result, 0, 0), NULL, 10);
            write.ended = *clerk->phase;
            clerk->writes[clerk->count++] = write;
        }
        PQclear(result);
        usleep(REST_MICROSECONDS);
    }
    return NULL;
}

static void dismiss(void *thing)
{
    struct clerk *clerk = thing;

    clerk->stopping = true;
    pthread_join(clerk->thread, NULL);
    shardring_close(clerk->router);
}

static void hire(struct clerk *clerk, struct testbed *bed)
{
    clerk->writes = test_memory(MOST_WRITES * sizeof *clerk->writes);
    clerk->router = shardring_open(
        testbed_copy_catalog(bed),
        LIST("user", APPLICATION_USER, "password", APPLICATION_PASSWORD, "wait_timeout", "20ms"),
        NULL);
    assert_non_null(clerk->router);
    assert_int_equal(pthread_create(&clerk->thread, NULL, serve, clerk), 0);
    test_defer(dismiss, clerk);
}

static void await_custom(const struct clerk *clerks)
{
    for (int i = 0; i < CLERKS; i++) {
        const int goal = clerks[i].tries + BUSY_CUSTOMERS;

        for (int64_t deadline = test_deadline(); clerks[i].tries < goal;)
            test_wait(deadline, "the clerks");
    }
}

/* An array of a column's values, in the table or in the rows that were kept of it, on all shards.
 */
static const char *values_of(struct testbed *bed, const char *table, const char *value, bool kept,
                             const char *report)
{
    const char *all = "'{}'::text[]";

    for (size_t i = 0; i < bed->count; i++) {
        PGconn *shard = as_operator(bed->databases[i]);
        const PGresult *names = query_rows(
            shard,
            "SELECT oid::regclass FROM pg_class WHERE CASE WHEN %s THEN relname ~ '^salvage_'"
            "   AND obj_description(oid, 'pg_class') ~ ' of public.%s ' ELSE relname = '%s' END",
            kept ? "true" : "false", table, table);

        for (int row = 0; row < PQntuples(names); row++) {
            if (kept)
                assert_contains(report, PQgetvalue(names, row, 0));
            all =
                text_of("%s || '%s'::text[]", all,
                        query_text(shard, "SELECT ARRAY(SELECT %s FROM %s WHERE customer_id <= %d)",
                                   value, PQgetvalue(names, row, 0), CLERKS * BUSY_CUSTOMERS));
        }
    }
    return all;
}

struct tally {
    int trials, required, kept;
};

static void check_writes(struct testbed *bed, const struct clerk *clerks, int failed_port,
                         const char *report, struct tally *tally)
{
    PGconn *judge = database_connect(testbed_shard(bed, "b"), AS_OPERATOR);
    struct arena arena = {0};
    struct lines required = {.separator = ","};

    for (int i = 0; i < CLERKS; i++)
        for (const struct write *w = clerks[i].writes; w < clerks[i].writes + clerks[i].count; w++)
            if (w->port != failed_port || w->ended == ON_THE_STANDBY ||
                w->began == ON_THE_NEW_PRIMARY)
                lines_add(&required, "(%d, %d)", w->customer, w->number);
    run_sql(judge, "CREATE TEMP TABLE required(customer, number) AS VALUES %s",
            lines_finish(&required, &arena));
    arena_free(&arena);
    tally->required += (int)query_integer(judge, "SELECT count(*) FROM required");

    for (const char *const *table = LIST("rental", "payment"); *table; table++) {
        const char *unserved = text_of("SELECT number::text FROM required EXCEPT SELECT unnest(%s)",
                                       values_of(bed, *table, "rental_id", false, report));

        assert_string_equal(query_text(judge, "%s EXCEPT SELECT unnest(%s)", unserved,
                                       values_of(bed, *table, "rental_id", true, report)),
                            "");
        if (strcmp(*table, "rental") == 0)
            tally->kept += (int)query_integer(judge, "SELECT count(*) FROM (%s) AS u", unserved);
    }

    /* A customer's later write replaces the earlier ones. */
    static const char email[] = "customer_id || ' ' || email";
    assert_string_equal(
        query_text(judge,
                   "SELECT customer FROM required WHERE NOT EXISTS ("
                   "    SELECT FROM unnest(%s || %s) AS found, string_to_array(found, ' ') AS part"
                   "     WHERE part[1] = customer::text AND part[2] ~ '^[0-9]+$'"
                   "       AND part[2] >= number::text)",
                   values_of(bed, "customer", email, false, report),
                   values_of(bed, "customer", email, true, report)),
        "");
    test_release(judge);
}

/*
 * A failover that parted the two shards stops the change once, to report it. A leaving shard that
 * has kept rows stops it again, until the operator agrees to leave them there.
 */
static const char *finish(struct testbed *bed, struct mover *mover, bool killed)
{
    const char *said = "";

    if (!killed) {
        mover_release(mover, NULL);
        said = process_wait(mover->process)->err;
    }
    for (int stops = killed ? 0 : mover->process->status != 0;; stops++) {
        struct process *resume = strstr(said, "cannot leave: salvage table")
                                     ? shardctl_run(bed, "resume", "--leave-unregistered")
                                     : shardctl_run(bed, "resume");

        said = text_of("%s%s%s", said, resume->out, resume->err);
        if (resume->status == 0)
            return said;
        if (stops == 3)
            test_fail("the change does not finish:\n%s", said);
    }
}

/* The cluster as it is before a trial. */
struct start {
    const char *a, *b, *catalog, *passwords;
};

static struct start save(struct testbed *bed)
{
    return (struct start){server_lagging_standby(testbed_shard(bed, "a")->server),
                          server_lagging_standby(testbed_shard(bed, "b")->server),
                          testbed_copy_catalog(bed),
                          file_read(text_of("%s.passwords", bed->catalog), NULL)};
}

static void run_trial(struct testbed *bed, const struct start *start, struct trial trial,
                      struct tally *tally)
{
    struct server *a = testbed_shard(bed, "a")->server, *b = testbed_shard(bed, "b")->server;
    struct server *failing = trial.target_fails ? b : a;
    _Atomic enum phase *phase = test_memory(sizeof *phase);
    struct clerk *clerks = test_memory(CLERKS * sizeof *clerks);

    print_message("%s: the %s fails over before %s, to its state before %s; the mover %s\n",
                  trial.merge ? "remove" : "add", trial.target_fails ? "target" : "source",
                  steps[trial.before], steps[trial.standby_from],
                  trial.killed ? "is killed" : "goes on");
    server_fail_over(a, start->a);
    server_fail_over(b, start->b);
    file_copy(start->catalog, bed->catalog);
    file_write(text_of("%s.passwords", bed->catalog), start->passwords);
    for (int i = 0; i < CLERKS; i++) {
        clerks[i] = (struct clerk){.phase = phase, .index = i};
        hire(&clerks[i], bed);
    }

    struct mover *mover = trial.merge
                              ? mover_start(bed, LIST("remove", "a"), steps[trial.standby_from])
                              : mover_add(bed, "b", steps[trial.standby_from]);
    await_custom(clerks);
    *phase = MAY_BE_LOST;
    const char *standby = server_lagging_standby(failing);
    await_custom(clerks);
    if (trial.before > trial.standby_from)
        mover_run_to(mover, steps[trial.before]);
    await_custom(clerks);
    if (trial.killed)
        mover_kill(mover);
    server_fail_over(failing, standby);
    *phase = ON_THE_NEW_PRIMARY;
    await_custom(clerks);

    const char *report = finish(bed, mover, trial.killed);
    await_custom(clerks);
    for (int i = 0; i < CLERKS; i++)
        test_release(&clerks[i]);
    assert_at_rest(bed);
    report = text_of("%s%s", report, shardctl_ok(bed, "verify")->out);
    check_writes(bed, clerks, failing->port, report, tally);
    tally->trials++;
    test_release((void *)standby);
}

/*
 * The purge waits for the standbys that it can know of, so none of those is further behind at the
 * close. A new shard that the ring names must have its schema, or it would not be that shard.
 */
static int furthest_back(struct trial trial)
{
    if (trial.before == CLOSE)
        return PURGE;
    return trial.merge ? MARK : trial.target_fails && trial.before >= SETTLE ? REFERENCE : SCHEMA;
}

static void run_all(struct testbed *bed, bool merge, struct tally *tally)
{
    const struct start start = save(bed);
    const int first = merge ? MARK : SCHEMA;

    for (int n = 2 * first; n < 2 * STEPS; n++) {
        struct trial trial = {.merge = merge, .target_fails = n % 2, .before = n / 2};
        const int previous = trial.before > first ? trial.before - 1 : first;

        for (int killed = 0; killed < 2; killed++) {
            trial.killed = killed;
            trial.standby_from = previous;
            run_trial(bed, &start, trial, tally);
            trial.standby_from = furthest_back(trial);
            if (trial.standby_from < previous)
                run_trial(bed, &start, trial, tally);
        }
    }
}

static struct testbed *pagila_on_two_servers(void)
{
    struct testbed *bed = pagila_on_one_shard(server_new(NULL, NULL));

    testbed_use(bed, "b", database_new(server_new(NULL, NULL)));
    run_sql(as_application(testbed_shard(bed, "a")), "%s", mend_payments);

    /* The clerks choose their own ids, which the sequences must never give. */
    run_sql(as_operator(testbed_shard(bed, "a")),
            "SELECT setval('rental_rental_id_seq', %d), setval('payment_payment_id_seq', %d)",
            END_OF_NUMBERS, END_OF_NUMBERS);
    return bed;
}

static void print_tally(const struct tally *tally)
{
    print_message(
        "%d failovers; of %d writes that had to survive, %d were kept and the rest served\n",
        tally->trials, tally->required, tally->kept);
}

static void failovers_at_the_cutover_lose_no_write(void **state)
{
    (void)state;
    static const struct trial trials[] = {
        {.target_fails = true, .standby_from = CUT_OVER, .before = SETTLE},
        {.killed = true, .standby_from = CUT_OVER, .before = SETTLE},
    };
    struct testbed *bed = pagila_on_two_servers();
    const struct start start = save(bed);
    struct tally tally = {0};

    for (size_t i = 0; i < sizeof trials / sizeof *trials; i++)
        run_trial(bed, &start, trials[i], &tally);
    print_tally(&tally);
}

static void failovers_at_every_step_lose_no_write(void **state)
{
    const bool merge = strcmp(*state, "remove") == 0;
    struct tally tally = {0};

    if (!getenv("SOAK"))
        test_skip("it is part of make soak");

    struct testbed *bed = pagila_on_two_servers();
    if (merge)
        testbed_add(bed, "b");
    run_all(bed, merge, &tally);
    print_tally(&tally);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(failovers_at_the_cutover_lose_no_write),
        TEST_CASE("failovers_in_an_add", failovers_at_every_step_lose_no_write, "add"),
        TEST_CASE("failovers_in_a_remove", failovers_at_every_step_lose_no_write, "remove"),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
