/*
 * Threads and forked children share one router, and use all of it while shards come and go. Its
 * worth is in running under ThreadSanitizer and LeakSanitizer, whose reports fail a child too.
 */
#include <pthread.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/cluster/ledger.h"
#include "tests/support/cluster/workload.h"
#include "tests/support/pooler.h"
#include "tests/support/stages/router_stage.h"

enum {
    THREADS = 32,
    CHILDREN = 2,
    THREADS_IN_CHILD = 3,
    BRIEF_CHILDREN = 10,
    WRITERS = THREADS + CHILDREN * THREADS_IN_CHILD,
    ACCOUNTS_EACH = 4,
    ACCOUNTS = WRITERS * ACCOUNTS_EACH,
    MAX_ENTRIES = 1024,
};

/* Its thread never calls cmocka: it leaves a complaint, and stops. */
struct writer {
    struct crowd *crowd;
    pthread_t thread;
    struct account *accounts; /* its own; entry 0 of each is always there */
    char keys[ACCOUNTS_EACH][24];
    atomic_int turns;
    atomic_bool failed;
    char complaint[1024];
};

/* In memory that the children share, so that the parent can check their writes. */
struct crowd {
    shardring *router;
    atomic_bool stopping;
    atomic_int log_lines;
    int running; /* the parent's threads */
    pid_t children[CHILDREN];
    struct writer writers[WRITERS];
    struct account accounts[ACCOUNTS];
    struct entry entries[ACCOUNTS][MAX_ENTRIES];
};

/* Keeps the first complaint, and frees the error. */
static void complain(struct writer *writer, const char *what, shardring_error *error)
{
    if (!writer->failed)
        snprintf(writer->complaint, sizeof writer->complaint, "%s: %s\n%s", what,
                 error ? shardring_error_message(error) : "wrong answer",
                 error ? shardring_error_detail(error) : "");
    writer->failed = true;
    shardring_error_free(error);
}

static int64_t first_value(const PGresult *result)
{
    return PQntuples(result) == 1 ? strtoll(PQgetvalue(result, 0, 0), NULL, 10) : -1;
}

static const char insert[] =
    "INSERT INTO entries (account_id, number) VALUES ($1, $2) RETURNING id";

static void insert_entry(struct writer *writer, int which, bool in_transaction)
{
    static const char raise[] = "UPDATE accounts SET balance = balance + 1 WHERE account_id = $1";
    shardring *router = writer->crowd->router;
    struct account *account = &writer->accounts[which];
    const shardring_key key = shardring_key_int(account->key);
    shardring_error *error = NULL;
    PGresult *result = NULL;
    PGconn *connection = NULL;
    char number[12];
    const char *const values[] = {writer->keys[which], number};

    if (account->count == MAX_ENTRIES)
        return;
    snprintf(number, sizeof number, "%d", account->count);
    if (!in_transaction) {
        result = shardring_exec(router, key, insert, 2, values, &error);
    } else if ((connection = shardring_begin(router, key, 0, &error))) {
        PQclear(PQexecParams(connection, raise, 1, NULL, values, NULL, NULL, 0));
        result = PQexecParams(connection, insert, 2, NULL, values, NULL, NULL, 0);
        shardring_commit(router, connection, &error);
    }
    if (error || first_value(result) < 0)
        complain(writer, in_transaction ? "a transaction" : "a statement", error);
    else
        *account_append(account) =
            (struct entry){.counted = in_transaction, .id = first_value(result)};
    PQclear(result);
}

/* Two of its accounts each get an entry, wherever they are. */
static void insert_in_two(struct writer *writer, int which)
{
    shardring *router = writer->crowd->router;
    struct account *accounts = &writer->accounts[which];
    const shardring_key keys[] = {shardring_key_int(accounts[0].key),
                                  shardring_key_int(accounts[1].key)};
    shardring_error *error = NULL;
    int64_t ids[2];

    if (accounts[0].count == MAX_ENTRIES || accounts[1].count == MAX_ENTRIES)
        return;

    shardring_transaction *transaction = shardring_begin_many(router, keys, 2, 0, &error);
    for (int i = 0; transaction && i < 2; i++) {
        char number[12];

        snprintf(number, sizeof number, "%d", accounts[i].count);
        PGresult *result = PQexecParams(shardring_connection(transaction, keys[i]), insert, 2, NULL,
                                        LIST(writer->keys[which + i], number), NULL, NULL, 0);
        ids[i] = first_value(result);
        PQclear(result);
    }
    if (!transaction || !shardring_commit_many(router, transaction, &error)) {
        complain(writer, "a transaction on two keys", error);
        return;
    }
    for (int i = 0; i < 2; i++)
        *account_append(&accounts[i]) = (struct entry){.id = ids[i]};
}

static void claim_and_find(struct writer *writer)
{
    shardring *router = writer->crowd->router;
    const shardring_key key = shardring_key_int(writer->accounts[0].key);
    shardring_key owner = {0};
    shardring_error *error = NULL;
    bool found = false;
    char name[48];

    snprintf(name, sizeof name, "%s-%d", writer->keys[0], writer->turns);
    PQclear(shardring_exec(router, key, "INSERT INTO names VALUES ($1, $2)", 2,
                           LIST(writer->keys[0], name), &error));
    if (error || !shardring_find(router, "names_name_key", 1, LIST(name), &owner, &found, &error) ||
        !found || owner.token != key.token)
        complain(writer, "a claim or a find", error);
}

static void update_in_batch(struct writer *writer)
{
    shardring_statement statements[ACCOUNTS_EACH];
    const char *values[ACCOUNTS_EACH];
    PGresult *results[ACCOUNTS_EACH] = {0};
    shardring_error *errors[ACCOUNTS_EACH] = {0};

    for (int i = 0; i < ACCOUNTS_EACH; i++) {
        values[i] = writer->keys[i];
        statements[i] = (shardring_statement){
            .key = shardring_key_int(writer->accounts[i].key),
            .sql = "UPDATE entries SET version = version + 1"
                   " WHERE account_id = $1 AND number = 0 RETURNING version",
            .count = 1,
            .values = &values[i],
        };
    }
    shardring_batch(writer->crowd->router, statements, ACCOUNTS_EACH, results, errors);
    for (int i = 0; i < ACCOUNTS_EACH; i++) {
        struct entry *entry = &writer->accounts[i].entries[0];

        entry->alternative = ++entry->version;
        if (first_value(results[i]) != entry->version)
            complain(writer, "a batch", errors[i]);
        PQclear(results[i]);
    }
}

static bool add_up(void *total, const char *shard, const PGresult *row)
{
    (void)shard;
    *(int64_t *)total += first_value(row);
    return true;
}

/* Nobody else writes these accounts, so a missed, doubled or outdated row shows in the sum. */
static void read_by_fanout(struct writer *writer)
{
    const shardring_statement statement = {
        .sql = "SELECT sum(1 + version) FROM entries WHERE account_id BETWEEN $1 AND $2"
               " GROUP BY account_id",
        .count = 2,
        .values = LIST(writer->keys[0], writer->keys[ACCOUNTS_EACH - 1]),
    };
    shardring_error *error = NULL;
    int64_t total = 0, expected = 0;

    for (int i = 0; i < ACCOUNTS_EACH; i++)
        expected += writer->accounts[i].count + writer->accounts[i].entries[0].version;
    if (!shardring_fanout(writer->crowd->router, &statement, add_up, &total, &error) ||
        total != expected)
        complain(writer, "a fan-out", error);
}

static void look_around(struct writer *writer)
{
    static const shardring_statement read = {.sql = "SELECT answer FROM constants"};
    shardring *router = writer->crowd->router;
    shardring_error *error = NULL;
    PGresult *result = shardring_read_reference(router, &read, &error);
    const char *shard = shardring_locate(router, shardring_key_int(writer->accounts[0].key));

    if (first_value(result) != 42)
        complain(writer, "a reference read", error);
    PQclear(result);

    const uint64_t some = shardring_count(router, shard, SHARDRING_STATEMENTS);
    if (some > shardring_count(router, NULL, SHARDRING_STATEMENTS) || !shardring_shard(router, 0))
        complain(writer, "the counters", NULL);
}

enum { STATEMENT, TRANSACTION, TWO_KEYS, CLAIM, BATCH, FANOUT, LOOK, KINDS_OF_TURN };

/* Under a sanitizer or `make soak`, the writers rest less, and there is a third shard. */
static bool is_thorough(void)
{
    return getenv("SOAK") || strstr(BUILD_COMPILER, "-fsanitize");
}

static void *take_turns(void *argument)
{
    struct writer *writer = argument;

    for (; !writer->crowd->stopping && !writer->failed; writer->turns++) {
        const int turn = writer->turns + (int)(writer - writer->crowd->writers);
        const int kind = turn % KINDS_OF_TURN;

        if (kind == BATCH)
            update_in_batch(writer);
        else if (kind == FANOUT)
            read_by_fanout(writer);
        else if (kind == TWO_KEYS)
            insert_in_two(writer, turn % (ACCOUNTS_EACH - 1));
        else if (kind == CLAIM)
            claim_and_find(writer);
        else if (kind == LOOK)
            look_around(writer);
        else
            insert_entry(writer, turn % ACCOUNTS_EACH, kind == TRANSACTION);
        usleep(is_thorough() ? 40000 : 160000);
    }
    return NULL;
}

static void start_threads(struct crowd *crowd)
{
    crowd->stopping = false;
    for (; crowd->running < THREADS; crowd->running++) {
        struct writer *writer = &crowd->writers[crowd->running];
        assert_int_equal(pthread_create(&writer->thread, NULL, take_turns, writer), 0);
    }
}

static void stop_threads(struct crowd *crowd)
{
    crowd->stopping = true;
    while (crowd->running > 0)
        pthread_join(crowd->writers[--crowd->running].thread, NULL);
}

static pid_t fork_child(void)
{
    fflush(NULL);

    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        signal(SIGSEGV, SIG_DFL); /* cmocka's handler would go on to the next test */
    }
    return child;
}

/* Its threads race to be the first to use the inherited router. */
static _Noreturn void live_as_child(struct crowd *crowd, struct writer *writers)
{
    for (int i = 0; i < THREADS_IN_CHILD; i++)
        if (pthread_create(&writers[i].thread, NULL, take_turns, &writers[i]) != 0)
            abort();
    for (int i = 0; i < THREADS_IN_CHILD; i++)
        pthread_join(writers[i].thread, NULL);
    shardring_close(crowd->router);
    exit(0); /* not _exit, which would skip the search for leaks */
}

/* The sanitizers cannot follow a child that was forked while other threads ran. */
static void fork_children(struct crowd *crowd)
{
    stop_threads(crowd);
    crowd->stopping = false;
    for (size_t i = 0; i < CHILDREN; i++) {
        const pid_t child = fork_child();

        if (child == 0)
            live_as_child(crowd, &crowd->writers[THREADS + i * THREADS_IN_CHILD]);
        crowd->children[i] = child;
    }
    start_threads(crowd);
}

/* These inherit locks that are held and connections that are in use, as the moment has it. */
static void fork_amid_the_threads(const struct crowd *crowd)
{
    for (int i = 0; i < BRIEF_CHILDREN; i++) {
        const pid_t child = fork_child();
        int status = 0;

        if (child == 0) {
            _exit(first_value(shardring_exec(crowd->router, shardring_key_int(i), "SELECT 7", 0,
                                             NULL, NULL)) != 7);
        }
        for (int64_t deadline = test_deadline(); waitpid(child, &status, WNOHANG) == 0;)
            test_wait(deadline, "a child to end");
        assert_int_equal(status, 0);
    }
}

/* Returns how many of them failed. */
static int reap_children(struct crowd *crowd)
{
    int failures = 0;

    for (size_t i = 0; i < CHILDREN; i++) {
        int status = 0;

        if (crowd->children[i] && (waitpid(crowd->children[i], &status, 0) < 0 || status != 0))
            failures++;
        crowd->children[i] = 0;
    }
    return failures;
}

static void assert_no_complaint(const struct crowd *crowd)
{
    for (int i = 0; i < WRITERS; i++)
        if (crowd->writers[i].failed)
            test_fail("writer %d complains of %s", i, crowd->writers[i].complaint);
}

/* Waits until each of the first `count` writers has taken one more turn of every kind. */
static void await_round(const struct crowd *crowd, int count)
{
    const int64_t deadline = test_deadline();
    int goals[WRITERS];

    for (int i = 0; i < count; i++)
        goals[i] = crowd->writers[i].turns + KINDS_OF_TURN;
    for (int i = 0; i < count; i++) {
        while (crowd->writers[i].turns < goals[i]) {
            assert_no_complaint(crowd);
            test_wait(deadline, "the writers to get on");
        }
    }
}

static void disperse(void *crowd)
{
    stop_threads(crowd);
    reap_children(crowd);
    munmap(crowd, sizeof(struct crowd));
}

/* Relaxed, or the log would order the threads and hide their races. */
static void count_line(void *lines, shardring_log_level level, const char *shard,
                       const char *message)
{
    (void)level, (void)shard;
    atomic_fetch_add_explicit((atomic_int *)lines, strlen(message) > 0, memory_order_relaxed);
}

static struct crowd *gather(struct testbed *bed, shardring *router)
{
    struct crowd *crowd =
        mmap(NULL, sizeof *crowd, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    assert_ptr_not_equal(crowd, MAP_FAILED);
    test_defer(disperse, crowd);
    crowd->router = router;
    shardring_set_log(router, count_line, &crowd->log_lines);

    run_sql(as_operator(testbed_shard(bed, "a")),
            "INSERT INTO accounts SELECT generate_series(0, %d);"
            "INSERT INTO entries (account_id, number) SELECT account_id, 0 FROM accounts",
            ACCOUNTS - 1);
    for (int i = 0; i < ACCOUNTS; i++) {
        struct writer *writer = &crowd->writers[i / ACCOUNTS_EACH];

        crowd->accounts[i] = (struct account){i, crowd->entries[i], 1, MAX_ENTRIES};
        writer->crowd = crowd;
        writer->accounts = &crowd->accounts[i - i % ACCOUNTS_EACH];
        snprintf(writer->keys[i % ACCOUNTS_EACH], sizeof *writer->keys, "%d", i);
    }
    return crowd;
}

/* Nobody updates its catalog, and its pools are too small for its threads. */
static shardring *open_shared_router(struct testbed *bed, bool pooled)
{
    const char *config = pooled ? pooler_config(bed->count, bed->names, bed->databases) : NULL;

    return open_router(testbed_copy_catalog(bed),
                       LIST("user", APPLICATION_USER, "password", APPLICATION_PASSWORD, "pool_size",
                            "6", "wait_timeout", "1min", "connect_timeout", "1min",
                            config ? "config" : NULL, config, "second_pool_suffix",
                            SECOND_POOL_SUFFIX));
}

static void threads_and_children_work_through_adds_and_removes(void **state)
{
    const bool *pooled = *state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, text_of("%s CREATE TABLE constants (answer int PRIMARY KEY);"
                               "INSERT INTO constants VALUES (42);"
                               "CREATE TABLE names (account_id int8 NOT NULL, name text UNIQUE)",
                               workload_schema));
    shardctl_ok(bed, "table", "add", "accounts", "entries", "names", "--key", "account_id");
    shardctl_ok(bed, "index", "add", "names_name_key");
    shardctl_ok(bed, "table", "add", "constants", "--reference");
    testbed_shard(bed, "b");
    testbed_shard(bed, "c");

    struct crowd *crowd = gather(bed, open_shared_router(bed, *pooled));
    PGconn *connection = begin_ok(crowd->router, LOW, 0);
    assert_int_equal(strtol(PQport(connection), NULL, 10) != server_shared()->port, *pooled);
    shardring_rollback(crowd->router, connection);

    start_threads(crowd);
    await_round(crowd, THREADS);
    fork_children(crowd);

    const char *third = is_thorough() ? "c" : NULL;
    for (const char *const *name = LIST("b", third); *name; name++) {
        /* A session that the pooler has wiped has no name, and so does not seem to route. */
        shardctl_ok(bed, "add", *name, testbed_dsn(bed, *name), *pooled ? "--accept" : NULL,
                    "unrouted");
        await_round(crowd, WRITERS);
    }
    if (!strstr(BUILD_COMPILER, "-fsanitize"))
        fork_amid_the_threads(crowd);
    for (const char *const *name = LIST("a", third); *name; name++) {
        shardctl_ok(bed, "remove", *name);
        await_round(crowd, WRITERS);
    }

    stop_threads(crowd);
    assert_int_equal(reap_children(crowd), 0);
    assert_no_complaint(crowd);
    ledger_check_shards(&(struct ledger){crowd->accounts, ACCOUNTS}, bed);
    assert_int_not_equal(crowd->log_lines, 0);
}

/* A merge is a fan-out too. The new map would be saved to the catalog. */
static void child_never_waits_for_a_lock_of_sqlite(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, NULL);
    sqlite3_mutex *memory = sqlite3_mutex_alloc(SQLITE_MUTEX_STATIC_MEM);
    int status = 0;

    stage_assign(stage, LOW, "b");
    stage_tell(stage, stage->a);
    stage_tell(stage, stage->b);
    sqlite3_mutex_enter(memory);

    const pid_t child = fork_child();
    if (child == 0)
        _exit(!shardring_merge(router, &(shardring_statement){.sql = "SELECT 1"}, "TABLE shards",
                               NULL));
    sqlite3_mutex_leave(memory);
    for (int64_t deadline = test_deadline(); waitpid(child, &status, WNOHANG) == 0;)
        test_wait(deadline, "the child to end");
    assert_int_equal(status, 0);
}

int main(void)
{
    static const bool direct = false, pooled = true;
    const struct CMUnitTest tests[] = {
        TEST(child_never_waits_for_a_lock_of_sqlite),
        TEST_CASE("threads_and_children_work_through_adds_and_removes",
                  threads_and_children_work_through_adds_and_removes, &direct),
        TEST_CASE("threads_and_children_work_through_adds_and_removes_through_pgbouncer",
                  threads_and_children_work_through_adds_and_removes, &pooled),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
