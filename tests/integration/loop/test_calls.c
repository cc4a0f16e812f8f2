/*
 * A set of calls does what shardring_run does, and never waits. Where a call is held here, only
 * this thread can free it, so a wait inside the library would fail the call or hang the test.
 */
#include <arpa/inet.h>
#include <locale.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "router/base/clock.h"
#include "router/host/catalog.h"
#include "router/route/router.h"
#include "tests/support/stages/across_stage.h"

struct answer {
    bool has_come;
    const char *value;
    shardring_error *error;
};

static void free_calls(void *calls)
{
    shardring_calls_free(calls);
}

static void free_error(void *error)
{
    shardring_error_free(error);
}

static shardring_calls *calls_of(shardring *router)
{
    shardring_calls *calls = shardring_calls_new(router, NULL);

    assert_non_null(calls);
    return test_defer(free_calls, calls);
}

static struct answer *start_statement(shardring_calls *calls, shardring_statement statement)
{
    struct answer *answer = test_memory(sizeof *answer);

    assert_true(shardring_calls_start(calls, &statement, answer, NULL));
    return answer;
}

static struct answer *start(shardring_calls *calls, shardring_key key, const char *sql)
{
    return start_statement(calls, (shardring_statement){.key = key, .sql = sql});
}

static bool is_readable(shardring_calls *calls, int timeout)
{
    return poll(&(struct pollfd){.fd = shardring_calls_fd(calls), .events = POLLIN}, 1, timeout) >
           0;
}

/* It advances only when the descriptor says so. */
static void turn(shardring_calls *calls)
{
    void *context = NULL;
    PGresult *result = NULL;
    shardring_error *error = NULL;

    if (is_readable(calls, 60 * 1000))
        shardring_calls_advance(calls);
    else
        test_fail("the descriptor stays silent");
    assert_ptr_equal(uselocale((locale_t)0), LC_GLOBAL_LOCALE); /* a login changes it */
    while (shardring_calls_collect(calls, &context, &result, &error)) {
        struct answer *answer = context;

        assert_false(answer->has_come);
        assert_true(!result != !error);
        *answer =
            (struct answer){true, text_of("%s", PQntuples(result) ? PQgetvalue(result, 0, 0) : ""),
                            error ? test_defer(free_error, error) : NULL};
        PQclear(result);
    }
}

/* The deadline of a call that has finished may still wake the loop once. */
static void assert_quiet(shardring_calls *calls)
{
    if (is_readable(calls, 0)) {
        turn(calls);
        assert_false(is_readable(calls, 0));
    }
}

static const shardring_error *ends_with(shardring_calls *calls, const struct answer *answer,
                                        shardring_code code)
{
    while (!answer->has_come)
        turn(calls);
    if (shardring_error_code(answer->error) != code)
        test_fail("expected code %d, got %d: %s", code, shardring_error_code(answer->error),
                  shardring_error_message(answer->error));
    return answer->error;
}

static const char *value_of(shardring_calls *calls, const struct answer *answer)
{
    ends_with(calls, answer, SHARDRING_OK);
    return answer->value;
}

static void assert_cancelled(shardring_calls *calls, struct answer *answer)
{
    shardring_calls_cancel(calls, answer);
    assert_string_equal(shardring_error_sqlstate(ends_with(calls, answer, SHARDRING_TIMEOUT)),
                        "57014");
}

/* Shard b serves, while `held` does not finish. */
static void others_go_on(shardring_calls *calls, const struct answer *held)
{
    for (int i = 0; i < 3; i++)
        assert_string_equal(value_of(calls, start(calls, HIGH, "SELECT 7")), "7");
    assert_false(held->has_come);
}

static void await_lock_waiters(shardring_calls *calls, struct database *shard, int count)
{
    while (query_integer(as_superuser(shard), "SELECT count(*) FROM pg_locks WHERE NOT granted") <
           count)
        if (is_readable(calls, 5))
            turn(calls);
}

/* Until the shard has answered all that the router has sent. */
static void await_answers(struct database *shard)
{
    await_true(as_superuser(shard),
               "SELECT count(*) = 0 FROM pg_stat_activity WHERE datname = current_database()"
               " AND application_name = 'shardring+resolver' AND wait_event IS DISTINCT FROM "
               "'ClientRead'");
}

static void set_address_in_catalog(struct stage *stage, const char *name, const char *dsn)
{
    char **address = &map_shard(stage->map, name)->address;

    free(*address);
    *address = strdup(dsn);
    stage->catalog = text_of("%s/linked.db", scratch_directory());
    assert_true(catalog_create(stage->catalog, stage->map, NULL));
}

static struct link *behind_link(struct stage *stage, const char *name, struct database *shard)
{
    struct link *link = link_new(shard->server, 0);

    set_address_in_catalog(stage, name, link_dsn(link, shard->dsn));
    return link;
}

static void statements_are_copied_checked_and_answered(void **state)
{
    (void)state;
    shardring_calls *calls = calls_of(stage_router(stage_new(NULL, NULL), LIST("pool_size", "2")));
    struct answer *answers[300];
    shardring_error *error = NULL;

    for (int i = 0; i < (int)LENGTH(answers); i++) {
        struct {
            char sql[80], number[12], bytes[3], setting[4];
            const char *values[3], *settings[3];
            int lengths[3], formats[3];
            Oid types[3];
        } own = {"SELECT concat($1 + 1, $2, $3 IS NULL, current_setting('app.x'))",
                 "",
                 {1, 0, 2},
                 "set",
                 {own.number, own.bytes},
                 {"app.x", own.setting},
                 {0, 3},
                 {0, 1},
                 {23, 17, 25}};

        snprintf(own.number, sizeof own.number, "%d", i);
        answers[i] = start_statement(
            calls, (shardring_statement){shardring_key_int(i), own.sql, 3, own.types, own.values,
                                         own.lengths, own.formats, .settings = own.settings});
        explicit_bzero(&own, sizeof own);
    }
    for (int i = 0; i < (int)LENGTH(answers); i++)
        assert_string_equal(value_of(calls, answers[i]), text_of("%d\\x010002tset", i + 1));
    assert_quiet(calls);

    assert_string_equal(shardring_error_sqlstate(
                            ends_with(calls, start(calls, LOW, "SELECT 1 / 0"), SHARDRING_SQL)),
                        "22012");
    assert_false(
        shardring_calls_start(calls, &(shardring_statement){.sql = "SELECT"}, NULL, &error));
    assert_contains(shardring_error_message(error), "no known kind");
    assert_false(shardring_calls_start(calls, NULL, NULL, &error));
    assert_false(shardring_calls_start(NULL, NULL, NULL, &error));
    assert_null(shardring_calls_new(NULL, &error));
    assert_int_equal(shardring_error_code(test_defer(free_error, error)), SHARDRING_MISUSE);
    assert_quiet(calls);

    /* Neither fits in a socket's buffer. */
    char *large = memset(test_memory((8 << 20) + 1), 'x', 8 << 20);
    const shardring_statement echo = {LOW, "SELECT $1::text", 1, .values = LIST(large)};
    assert_true(strcmp(value_of(calls, start_statement(calls, echo)), large) == 0);
}

static void *roll_back(void *loan)
{
    shardring_rollback(((void **)loan)[0], ((void **)loan)[1]);
    return NULL;
}

static void full_pool_is_shared_with_threads(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, LIST("pool_size", "1", "wait_timeout", "0"));
    shardring_calls *calls = calls_of(router);
    void *loan[] = {router, begin_ok(router, LOW, 0)};
    struct answer *first = start(calls, LOW, "INSERT INTO items VALUES (2, 1)");
    struct answer *second = start(calls, LOW, "SELECT count(*) FROM items");
    pthread_t thread;

    others_go_on(calls, first);
    assert_cancelled(calls, first);
    assert_int_equal(pthread_create(&thread, NULL, roll_back, loan), 0);
    assert_string_equal(value_of(calls, second), "0");
    pthread_join(thread, NULL);

    /* This one has been given the connection, and has not used it yet. */
    loan[1] = begin_ok(router, LOW, 0);
    first = start(calls, LOW, "INSERT INTO items VALUES (2, 1)");
    others_go_on(calls, first);
    roll_back(loan);
    assert_cancelled(calls, first);
    assert_string_equal(exec_ok(router, LOW, "SELECT count(*) FROM items"), "0");

    router = stage_router(stage, LIST("pool_size", "1", "wait_timeout", "20ms"));
    calls = calls_of(router);
    begin_ok(router, LOW, 0);
    assert_contains(
        shardring_error_message(ends_with(calls, start(calls, LOW, "SELECT"), SHARDRING_TIMEOUT)),
        "came free");
}

static void frozen_login_holds_only_its_call(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    struct link *link = behind_link(stage, "a", stage->a);
    shardring *router = stage_router(stage, LIST("connect_timeout", "0"));
    shardring_calls *calls = calls_of(router);
    sigset_t signals;

    link_freeze(link);
    struct answer *held = start(calls, LOW, "SELECT 1"), *dropped = start(calls, LOW, "SELECT 2");
    others_go_on(calls, held);

    /* A slow login that fails would count as an outage. */
    value_of(calls, start(calls, HIGH, "SELECT pg_sleep(0.11)"));
    assert_cancelled(calls, dropped);
    assert_false(pool_has_outage(router->view->pools[0]));

    /* A signal that is blocked after a call has begun stays blocked within it. */
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    raise(SIGUSR1);
    link_thaw(link);
    assert_string_equal(value_of(calls, held), "1");
    assert_int_equal(sigwaitinfo(&signals, NULL), SIGUSR1);
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
}

/* Shard a's address leads to this socket, which never answers. */
static int silent_listener(struct stage *stage)
{
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    assert_int_equal(bind(listener, (struct sockaddr *)&address, size), 0);
    assert_int_equal(listen(listener, 100), 0);
    assert_int_equal(getsockname(listener, (struct sockaddr *)&address, &size), 0);
    set_address_in_catalog(stage, "a", text_of("host=127.0.0.1 port=%d", ntohs(address.sin_port)));
    return listener;
}

static void cancelled_queue_starts_no_logins(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    const int listener = silent_listener(stage);
    shardring_calls *calls = calls_of(
        stage_router(stage, LIST("pool_size", "1", "connect_timeout", "0", "wait_timeout", "0")));
    struct answer *last = NULL;
    int logins = 0;

    for (int i = 0; i < 50; i++)
        last = start(calls, LOW, "SELECT");
    others_go_on(calls, last);
    test_release(calls);
    for (int client; (client = accept(listener, NULL, NULL)) >= 0; logins++)
        close(client);
    close(listener);
    assert_int_equal(logins, 1);
}

static void cancelled_login_leaves_an_outage(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    const int listener = silent_listener(stage);
    shardring *router = stage_router(stage, LIST("connect_timeout", "110ms"));
    shardring_calls *calls = calls_of(router);
    struct pool *pool = router->view->pools[0];

    ends_with(calls, start(calls, LOW, "SELECT"), SHARDRING_UNAVAILABLE);
    router->connector.config->connect_timeout = 0;
    pool->next_retry = 0;
    for (int i = 0; i < 2; i++) { /* the second may try as well */
        struct answer *held = start(calls, LOW, "SELECT");

        others_go_on(calls, held);
        assert_cancelled(calls, held);
        assert_true(pool_has_outage(pool));
    }
    close(listener);
}

static void cancelled_survey_delays_no_other(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    const int listener = silent_listener(stage);
    shardring *router = stage_router(stage, LIST("connect_timeout", "0"));
    shardring_calls *calls = calls_of(router);

    /* No table has such keys, so it asks the shards for a newer map. */
    struct answer *held = start(calls, shardring_key_uuid((unsigned char[16]){0}), "SELECT");
    value_of(calls, start(calls, HIGH, "SELECT pg_sleep(0.01)"));
    assert_cancelled(calls, held);
    assert_true(router->next_survey <= clock_now());
    close(listener);
}

static void silent_server_is_probed_and_leaves_a_write_in_doubt(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    struct link *link = behind_link(stage, "a", stage->a);
    shardring *router = stage_router(stage, NULL);
    shardring_calls *calls = calls_of(router);
    struct config *config = router->connector.config;

    exec_ok(router, LOW, "SELECT");
    link_freeze(link);

    /* The probe starts soon, and then waits for as long as the link is frozen. */
    config->connect_timeout = 50;
    struct answer *write = start(calls, LOW, "INSERT INTO items VALUES (2, 1)");
    turn(calls);
    config->connect_timeout = 3600000;
    value_of(calls, start(calls, HIGH, "SELECT pg_sleep(0.06)"));
    others_go_on(calls, write);
    link_thaw(link);
    value_of(calls, write);

    link_freeze(link);
    config->connect_timeout = 20;
    ends_with(calls, start(calls, LOW, "INSERT INTO items VALUES (2, 2)"), SHARDRING_IN_DOUBT);
    ends_with(calls, start(calls, LOW, "SELECT"), SHARDRING_UNAVAILABLE);
}

static void note_frame(void *frame, shardring_log_level level, const char *shard,
                       const char *message)
{
    (void)level, (void)shard, (void)message;
    *(uintptr_t *)frame = (uintptr_t)__builtin_frame_address(0);
}

static void redirect_waits_for_a_map_and_for_a_survey(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    struct database *c = stage_add(stage, "c", NULL);
    struct link *link = behind_link(stage, "c", c);
    shardring *router = stage_router(stage, LIST("connect_timeout", "0", "wait_timeout", "0"));
    shardring_calls *calls = calls_of(router);
    uintptr_t frame = 0;

    /* Shard a refuses the key and has no newer map, so a survey comes to the frozen shard. */
    shardring_set_log(router, note_frame, &frame);
    link_freeze(link);
    run_sql(as_operator(stage->a), "CALL shardring.define('settled', '{}'::int8multirange)");
    struct answer *one = start(calls, LOW, "INSERT INTO items VALUES (2, 1)");
    struct answer *other = start(calls, LOW, "INSERT INTO items VALUES (2, 2)");
    struct answer *dropped = start(calls, LOW, "INSERT INTO items VALUES (2, 4)");
    while (shardring_count(router, "a", SHARDRING_REDIRECTS) < 3)
        turn(calls);
    others_go_on(calls, one);
    assert_cancelled(calls, dropped);
    assert_in_range((uintptr_t)__builtin_frame_address(0) - frame, 1, 64 << 10);

    link_thaw(link);
    stage_assign(stage, LOW, "b");
    stage_tell(stage, stage->b);
    value_of(calls, one);
    value_of(calls, other);
    assert_int_equal(query_integer(as_operator(stage->b), "SELECT sum(value) FROM items"), 3);
    assert_string_equal(shardring_locate(stage_router(stage, NULL), LOW), "b");
}

static void claims_admit_a_value_once(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);

    stage_table(
        stage, "users",
        "CREATE TABLE users (key int8, email text); CREATE UNIQUE INDEX by_email ON users (email)");
    stage_index(stage, "by_email");

    shardring *router = stage_router(stage, LIST("lock_timeout", "30s"));
    shardring_calls *calls = calls_of(router);
    PGconn *holder = database_connect(stage->a, AS_SUPERUSER),
           *second = database_connect(stage->b, AS_SUPERUSER);

    run_sql(holder, "BEGIN; LOCK shardring.claims");
    run_sql(second, "BEGIN; LOCK shardring.claims");
    struct answer *ann = start(calls, LOW, "INSERT INTO users VALUES (2, 'ann')");
    struct answer *bob = start(calls, LOW, "INSERT INTO users VALUES (2, 'bob')");
    await_lock_waiters(calls, stage->a, 2);
    others_go_on(calls, ann);
    assert_cancelled(calls, bob);
    run_sql(holder, "COMMIT");
    run_sql(second, "COMMIT");

    value_of(calls, ann);
    assert_duplicate(
        ends_with(calls, start(calls, HIGH, "INSERT INTO users VALUES (1, 'ann')"), SHARDRING_SQL));
    value_of(calls, start(calls, HIGH, "INSERT INTO users VALUES (1, 'bob')"));

    /* This one's claim has been made, and its COMMIT has not been sent. */
    run_sql(holder, "BEGIN; LOCK shardring.claims");
    run_sql(second, "BEGIN; LOCK shardring.claims");
    struct answer *eve = start(calls, LOW, "INSERT INTO users VALUES (2, 'eve')");
    await_lock_waiters(calls, stage->a, 1);
    run_sql(holder, "COMMIT");
    run_sql(second, "COMMIT");
    await_answers(stage->a);
    await_answers(stage->b);
    assert_cancelled(calls, eve);
    assert_string_equal(
        query_text(as_operator(stage->a), "SELECT string_agg(email, ',') FROM users"), "ann");
}

static void orphan_in_the_way_is_resolved(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring_calls *calls = calls_of(stage_router(stage, NULL));
    PGconn *dead = as_application(stage->a);

    value_of(calls, start(calls, LOW, "INSERT INTO items VALUES (2, 1)"));
    run_sql(dead, "BEGIN; UPDATE items SET value = 100; PREPARE TRANSACTION 'shardring:%s:a'",
            query_text(as_operator(stage->a), "SELECT '1:' || shardring.id_before('0')"));
    assert_string_equal(
        value_of(calls, start(calls, LOW, "UPDATE items SET value = value + 1 RETURNING value")),
        "2");
}

static void frozen_replica_holds_only_its_call(void **state)
{
    (void)state;
    struct stage *stage = stage_new(server_new(NULL, NULL), NULL);
    struct database *replica = database_on(stage->a, server_standby(stage->a->server));
    const shardring_statement read = {LOW, "SELECT pg_is_in_recovery()",
                                      .flags = SHARDRING_REPLICA};

    assert_true(
        map_add_replica(map_shard(stage->map, "a"), text_of("host=127.0.0.1 port=%d dbname=%s",
                                                            replica->server->port, replica->name)));
    stage->map->revision++;
    stage_tell(stage, stage->a);

    shardring_calls *calls = calls_of(stage_router(stage, LIST("connect_timeout", "0")));
    for (int64_t deadline = test_deadline(); *value_of(calls, start_statement(calls, read)) != 't';)
        test_wait(deadline, "the replica to serve");
    server_freeze(replica->server);
    struct answer *held = start_statement(calls, read);
    others_go_on(calls, held);
    server_thaw(replica->server);
    value_of(calls, held);
}

static void cancel_free_and_fork_say_what_may_have_committed(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, LIST("pool_size", "3"));
    shardring_calls *calls = calls_of(router);
    PGconn *holder = database_connect(stage->a, AS_SUPERUSER);
    int status = 0;

    assert_cancelled(calls, start(calls, LOW, "INSERT INTO items VALUES (2, 0)"));
    assert_int_equal(shardring_count(router, "a", SHARDRING_STATEMENTS), 0);

    run_sql(holder, "BEGIN; LOCK items");
    struct answer *write = start(calls, LOW, "INSERT INTO items VALUES (2, 1)");
    struct answer *read = start_statement(
        calls, (shardring_statement){LOW, "TABLE items", .flags = SHARDRING_READ_ONLY});
    struct answer *kept = start(calls, LOW, "INSERT INTO items VALUES (2, 2) RETURNING value");
    struct answer *queued = start(calls, LOW, "SELECT 4");
    await_lock_waiters(calls, stage->a, 3);

    const pid_t child = fork();
    if (child == 0) {
        const bool refused = shardring_calls_fd(calls) < 0 &&
                             !shardring_calls_start(
                                 calls, &(shardring_statement){HIGH, .sql = "SELECT"}, NULL, NULL);

        shardring_calls_advance(calls);
        shardring_calls_free(calls);
        calls = shardring_calls_new(router, NULL);
        _exit(!refused || strcmp(value_of(calls, start(calls, LOW, "SELECT 5")), "5") != 0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);

    assert_cancelled(calls, read);
    shardring_calls_cancel(calls, write);
    assert_contains(shardring_error_message(ends_with(calls, write, SHARDRING_IN_DOUBT)),
                    "cancelled");
    assert_string_equal(value_of(calls, queued), "4");
    run_sql(holder, "COMMIT");
    await_answers(stage->a);
    shardring_calls_cancel(calls, kept); /* too late */
    assert_string_equal(value_of(calls, kept), "2");

    /* Freeing gives back every place in the pool. */
    run_sql(holder, "BEGIN; LOCK items");
    for (int i = 0; i < 5; i++)
        start(calls, LOW, "TABLE items");
    await_lock_waiters(calls, stage->a, 3);
    test_release(calls);
    for (int i = 0; i < 3; i++)
        begin_ok(router, LOW, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(statements_are_copied_checked_and_answered),
        TEST(full_pool_is_shared_with_threads),
        TEST(frozen_login_holds_only_its_call),
        TEST(cancelled_queue_starts_no_logins),
        TEST(cancelled_login_leaves_an_outage),
        TEST(cancelled_survey_delays_no_other),
        TEST(silent_server_is_probed_and_leaves_a_write_in_doubt),
        TEST(redirect_waits_for_a_map_and_for_a_survey),
        TEST(claims_admit_a_value_once),
        TEST(orphan_in_the_way_is_resolved),
        TEST(frozen_replica_holds_only_its_call),
        TEST(cancel_free_and_fork_say_what_may_have_committed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
