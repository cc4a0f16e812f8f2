/*
 * One database's answer, or an error. Generated statements run on a cluster and on one plain
 * database, at rest and in mid-move. Their rows and counts must be equal, and so must the tables
 * afterwards. A statement that the cluster refuses is rolled back on the plain database.
 *
 * $SEED decides the rows, the statements and the gateway's shape. Under $SOAK, $COUNT clusters
 * follow each other.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/integration/differential/routes.h"
#include "tests/support/cluster/mover.h"
#include "tests/support/stages/gateway_stage.h"

enum { DEFAULT_SEED = 1, SOAK_CLUSTERS = 100 };

enum stage { ONE_SHARD, AFTER_CUTOVER, AT_REST, BEFORE_CUTOVER, STAGES };
static const char *const stage_names[] = {"one shard", "after cutover", "at rest",
                                          "before cutover"};

struct counts {
    int equal, refused;
    int failed; /* on the plain database too */
    int empty;  /* of the equal ones, those that gave no row and wrote none */
};

struct trial {
    unsigned seed, random;
    struct target target;
    PGconn *plain;
    enum stage stage;
    const char *doing; /* for a failure's message */
    struct counts (*counts)[STAGES];
};

static _Noreturn void fail_trial(const struct trial *trial, const char *what)
{
    test_fail("SEED=%u, %s, %s\n%s", trial->seed, stage_names[trial->stage], trial->doing, what);
}

static void assert_same_answer(const struct trial *trial, const char *what, struct answer *got,
                               struct answer *wanted, bool in_order)
{
    const char *cluster = answer_text(got, in_order), *plain = answer_text(wanted, in_order);

    if (strcmp(cluster, plain) != 0)
        fail_trial(trial,
                   text_of("%s differ. The cluster:\n%sOne database:\n%s", what, cluster, plain));
}

static bool is_moving(const struct trial *trial)
{
    return trial->stage == AFTER_CUTOVER || trial->stage == BEFORE_CUTOVER;
}

/* In mid-move, a shard also has copies of rows that the other one serves. */
static PGresult *sharded_rows(PGconn *connection, bool has_copies)
{
    return query_rows(connection,
                      "SELECT name, line FROM ("
                      "SELECT 'customers', t::text, shardring.owns(k) FROM customers t UNION ALL "
                      "SELECT 'orders', t::text, shardring.owns(k) FROM orders t UNION ALL "
                      "SELECT 'events', t::text, shardring.owns(k) FROM events t UNION ALL "
                      "SELECT 'tickets', t::text, shardring.owns(k) FROM tickets t UNION ALL "
                      "SELECT 'users', t::text, shardring.owns(s) FROM users t"
                      ") AS x(name, line, is_served) WHERE is_served OR %s",
                      has_copies ? "false" : "true");
}

static void assert_same_tables(const struct trial *trial)
{
    struct answer got = {0}, wanted = {0}, products = {0};
    const char *name;

    answer_add_result(&wanted, sharded_rows(trial->plain, false));
    answer_add_result(&products, query_rows(trial->plain, "TABLE products"));
    for (size_t i = 0; (name = shardring_shard(trial->target.router, i)); i++) {
        PGconn *shard = as_operator(testbed_shard(trial->target.bed, name));
        struct answer copy = {0};

        answer_add_result(&got, sharded_rows(shard, is_moving(trial)));
        answer_add_result(&copy, query_rows(shard, "TABLE products"));
        assert_same_answer(trial, "The reference tables", &copy, &products, false);
    }
    assert_same_answer(trial, "The tables", &got, &wanted, false);
}

static struct answer run_on_plain(const struct trial *trial, const char *sql, bool commits)
{
    struct answer answer = {0};

    run_sql(trial->plain, "BEGIN");

    PGresult *result = PQexec(trial->plain, sql);
    const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const bool is_malformed = sqlstate && strncmp(sqlstate, "42", 2) == 0;

    answer_add_result(&answer, result);
    PQclear(result);
    if (is_malformed)
        fail_trial(trial, text_of("The grammar is wrong: %s", answer.error));
    run_sql(trial->plain, commits ? "COMMIT" : "ROLLBACK");
    return answer;
}

/* Whether the outermost query has an ORDER BY. */
static bool asks_for_order(const char *sql)
{
    const char *last = strrchr(sql, ')');

    return strstr(last ? last : sql, "ORDER BY") != NULL;
}

static bool may_refuse(const struct trial *trial, const struct route *route,
                       const struct statement *statement, const char *error)
{
    if (route->only_refusal)
        return strstr(error, route->only_refusal) != NULL;
    return statement->duty != DUTY_ANSWER || (route->is_change && is_moving(trial));
}

static void compare(struct trial *trial, const struct route *route,
                    const struct statement *statement, struct answer *got)
{
    struct counts *counts = &trial->counts[route - routes][trial->stage];
    struct answer wanted = run_on_plain(trial, statement->sql, !got->error);

    if (wanted.error && !got->error)
        fail_trial(trial, text_of("Only one database fails: %s", wanted.error));
    if (wanted.error) {
        counts->failed++;
    } else if (got->error) {
        if (!may_refuse(trial, route, statement, got->error))
            fail_trial(trial, text_of("It is safe, and was refused: %s", got->error));
        counts->refused++;
    } else {
        if (!route->gives_no_rows)
            assert_same_answer(trial, "The rows", got, &wanted, asks_for_order(statement->sql));
        if (!route->gives_no_rows && got->has_tally && got->tally != wanted.tally)
            fail_trial(trial, text_of("It counts %ld rows, for %ld.", got->tally, wanted.tally));
        if (statement->duty == DUTY_REFUSE && wanted.tally > 0)
            fail_trial(trial, "It wrote another key's row.");
        counts->equal++;
        counts->empty += wanted.has_tally && wanted.tally == 0;
    }
}

static const char *owner_of(const struct trial *trial, int key)
{
    return shardring_locate(trial->target.router, shardring_key_int(key));
}

static struct statement draw_statement(struct trial *trial, const char *pattern)
{
    struct statement statement = {.key = 1 + grammar_draw(&trial->random, KEYS)};

    statement.neighbour = statement.key;
    do
        statement.neighbour = 1 + statement.neighbour % KEYS;
    while (strcmp(owner_of(trial, statement.neighbour), owner_of(trial, statement.key)) != 0);
    assert_int_not_equal(statement.neighbour, statement.key);
    grammar_generate(&trial->random, pattern, &statement);
    return statement;
}

static void try_route(struct trial *trial, const struct route *route)
{
    const int count = route->is_batch ? BATCH_SIZE : 1;
    struct statement statements[BATCH_SIZE];
    struct answer answers[BATCH_SIZE] = {0};

    trial->doing = route->name;
    for (int i = 0; i < count; i++) {
        statements[i] = draw_statement(trial, route->pattern);
        trial->doing =
            text_of("%s\nkey %d: %s", trial->doing, statements[i].key, statements[i].sql);
    }
    route->run(&trial->target, statements, answers);
    for (int i = 0; i < count; i++)
        compare(trial, route, &statements[i], &answers[i]);
    if (!route->only_reads)
        assert_same_tables(trial);
}

/* A change has little to show unless the cluster is split and at rest. */
static int calls_in_stage(const struct route *route, enum stage stage)
{
    if (route->is_change && stage != AT_REST)
        return 1;
    return stage == ONE_SHARD ? (route->calls + 1) / 2 : route->calls;
}

static void enter_stage(struct trial *trial, enum stage stage)
{
    trial->stage = stage;
    trial->doing = "before its first statement";
    trial->target.router = testbed_router(trial->target.bed, NULL);
    assert_same_tables(trial);
}

/* The routes take turns, so that each meets what the others wrote. */
static void run_stage(struct trial *trial, enum stage stage)
{
    bool has_run = true;

    enter_stage(trial, stage);
    for (int turn = 0; has_run; turn++) {
        has_run = false;
        for (const struct route *route = routes; route < routes + ROUTES; route++)
            if (turn < calls_in_stage(route, stage)) {
                try_route(trial, route);
                has_run = true;
            }
    }
    test_release(trial->target.router);
}

static void run_cluster(unsigned seed, struct counts counts[ROUTES][STAGES])
{
    struct testbed *bed = testbed_new();
    struct trial trial = {
        seed, seed, {.bed = bed}, as_operator(database_new(NULL)), .counts = counts};

    run_sql(trial.plain,
            "CREATE SCHEMA shardring;"
            "CREATE FUNCTION shardring.owns(int8) RETURNS bool RETURN true;"
            "CREATE FUNCTION shardring.owns(text) RETURNS bool RETURN true; %s",
            grammar_schema(seed));
    testbed_found(bed, grammar_schema(seed));
    shardctl_ok(bed, "table", "add", "products", "--reference");
    shardctl_ok(bed, "table", "add", "customers", "orders", "events", "tickets", "--key", "k");
    shardctl_ok(bed, "table", "add", "users", "--key", "s");
    trial.target.gateway = as_application(
        gateway_new(bed, NULL, seed % 2 ? WITH_OPERATOR_CLASSES : WITHOUT_OPERATOR_CLASSES));
    run_stage(&trial, ONE_SHARD);

    /* The source still has the rows that it gave, and they grow stale. */
    struct mover *mover = mover_add(bed, "b", "purge");
    run_stage(&trial, AFTER_CUTOVER);
    mover_finish(mover);
    run_stage(&trial, AT_REST);

    /* The target has copies beside its own rows. */
    mover = mover_start(bed, LIST("remove", "b"), "cut-over");
    run_stage(&trial, BEFORE_CUTOVER);
    mover_finish(mover);
    enter_stage(&trial, ONE_SHARD);
}

static void add_counts(struct counts *sum, struct counts more)
{
    *sum = (struct counts){sum->equal + more.equal, sum->refused + more.refused,
                           sum->failed + more.failed, sum->empty + more.empty};
}

static void print_counts(const char *title, const struct counts stages[STAGES])
{
    print_message("%-17s", title);
    for (int stage = 0; stage < STAGES; stage++) {
        const struct counts counts = stages[stage];
        const int valid = counts.equal + counts.refused;

        print_message(" %6d %5d %3d%%", counts.equal, counts.refused,
                      valid ? 100 * counts.refused / valid : 0);
    }
    print_message("\n");
}

static void print_table(struct counts counts[ROUTES][STAGES])
{
    struct counts stages[STAGES] = {0}, all = {0};

    print_message("equal, refused, share refused\n%17s", "");
    for (int stage = 0; stage < STAGES; stage++)
        print_message(" %17s", stage_names[stage]);
    print_message("\n");
    for (int route = 0; route < ROUTES; route++) {
        print_counts(routes[route].name, counts[route]);
        for (int stage = 0; stage < STAGES; stage++) {
            add_counts(&stages[stage], counts[route][stage]);
            add_counts(&all, counts[route][stage]);
        }
    }
    print_counts("all", stages);
    print_message("%d equal (%d with no rows), %d refused, and %d that one database fails too\n",
                  all.equal, all.empty, all.refused, all.failed);
}

static unsigned setting(const char *name, unsigned otherwise)
{
    const char *value = getenv(name);

    return value && *value ? (unsigned)strtoul(value, NULL, 10) : otherwise;
}

static void cluster_gives_one_databases_answer_or_an_error(void **state)
{
    const unsigned first = setting("SEED", DEFAULT_SEED);
    const unsigned clusters = getenv("SOAK") ? setting("COUNT", SOAK_CLUSTERS) : 1;
    struct counts counts[ROUTES][STAGES] = {0};

    for (unsigned i = 0; i < clusters; i++) {
        run_cluster(first + i, counts);
        test_teardown(state);
    }
    print_table(counts);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(cluster_gives_one_databases_answer_or_an_error)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
