/* The workload's writers. Their threads never call cmocka: they leave a complaint, and stop. */
#include "tests/support/cluster/workload.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/cluster/ledger.h"

enum { REST_MICROSECONDS = 3000, WARM_UP_OPERATIONS = 5 };

/* Nothing makes (account_id, number) unique, so that a doubled write shows as two rows. */
const char workload_schema[] =
    "CREATE TABLE accounts (account_id int8 PRIMARY KEY, balance int8 NOT NULL DEFAULT 0);"
    "CREATE TABLE entries (id bigserial PRIMARY KEY, account_id int8 NOT NULL REFERENCES accounts,"
    "                      number int NOT NULL, version int NOT NULL DEFAULT 0);"
    "CREATE INDEX ON entries (account_id, number);";

static const char open_account[] =
    "WITH account AS (INSERT INTO accounts VALUES ($1) RETURNING account_id) "
    "INSERT INTO entries (account_id, number) "
    "SELECT account_id, generate_series(0, $2::int - 1) FROM account RETURNING id";

/* An operation's statement takes an account and an entry's number, and returns that entry. */
#define THE_ENTRY " WHERE account_id = $1 AND number = $2"
#define INSERT_ENTRY \
    "INSERT INTO entries (account_id, number) VALUES ($1, $2) RETURNING id, version"

enum effect { READS, INSERTS, UPDATES, DELETES };

static const struct operation {
    enum effect effect;
    bool counted; /* raises the balance in the same transaction */
    const char *sql;
} operations[] = {
    {INSERTS, false, INSERT_ENTRY},
    {INSERTS, true, INSERT_ENTRY},
    {UPDATES, false, "UPDATE entries SET version = version + 1" THE_ENTRY " RETURNING id, version"},
    {DELETES, false, "DELETE FROM entries" THE_ENTRY " RETURNING id, version"},
    {READS, false, "SELECT id, version FROM entries" THE_ENTRY},
};

struct writer {
    struct workload *workload;
    pthread_t thread;
    int index; /* it has the accounts at index, index + writers, ... */
    unsigned random;
    atomic_int acknowledged;
    _Atomic(char *) complaint;
};

struct workload {
    struct testbed *bed;
    struct workload_options options;
    shardring *router;
    struct ledger ledger;
    struct writer *writers;
    size_t databases; /* the testbed's first so many are older than this, and so outlive it */
    int running;      /* threads */
    atomic_bool stopping;
};

/* One try at an operation. */
struct attempt {
    const struct operation *operation;
    shardring_key key;
    char account[24], number[12];

    PGresult *result; /* the entry, or the server's refusal */
    shardring_error *error;
};

static FORMAT_AT(2) void complain(struct writer *writer, const char *pattern, ...)
{
    va_list arguments;
    char *complaint = NULL;

    va_start(arguments, pattern);
    if (vasprintf(&complaint, pattern, arguments) < 0)
        abort();
    va_end(arguments);
    writer->complaint = complaint;
}

static int pick(struct writer *writer, int count)
{
    return rand_r(&writer->random) % count;
}

static bool run_alone(const struct workload *workload, struct attempt *attempt)
{
    attempt->result = shardring_exec(workload->router, attempt->key, attempt->operation->sql, 2,
                                     LIST(attempt->account, attempt->number), &attempt->error);
    return attempt->result != NULL;
}

static bool run_statement(PGconn *connection, const char *sql, int count, struct attempt *attempt)
{
    PQclear(attempt->result);
    attempt->result = PQexecParams(connection, sql, count, NULL,
                                   LIST(attempt->account, attempt->number), NULL, NULL, 0);
    return PQresultStatus(attempt->result) == PGRES_TUPLES_OK;
}

static bool run_in_transaction(const struct workload *workload, struct attempt *attempt)
{
    static const char raise_balance[] =
        "UPDATE accounts SET balance = balance + 1 WHERE account_id = $1 RETURNING balance";
    PGconn *connection = shardring_begin(workload->router, attempt->key,
                                         workload->options.isolation, &attempt->error);

    if (!connection)
        return false;
    if ((!attempt->operation->counted || run_statement(connection, raise_balance, 1, attempt)) &&
        run_statement(connection, attempt->operation->sql, 2, attempt))
        return shardring_commit(workload->router, connection, &attempt->error);
    shardring_rollback(workload->router, connection);
    return false;
}

static const char *sqlstate_of(const struct attempt *attempt)
{
    const char *sqlstate = attempt->error ? shardring_error_sqlstate(attempt->error)
                                          : PQresultErrorField(attempt->result, PG_DIAG_SQLSTATE);
    return sqlstate ? sqlstate : "";
}

/* Whether the test has said to expect this failure. A move alone excuses none. */
static bool is_excused(const struct workload_options *options, const struct attempt *attempt)
{
    const char *sqlstate = sqlstate_of(attempt);

    /* Predicate locks cover whole pages, so even writers of different rows can conflict. */
    if (strcmp(sqlstate, "40001") == 0)
        return options->isolation == SHARDRING_SERIALIZABLE;
    if (!options->outages)
        return false;
    if (!attempt->error) /* the connection broke, or the server said that it was going */
        return !*sqlstate || strncmp(sqlstate, "57P", 3) == 0;

    shardring_code code = shardring_error_code(attempt->error);
    return code == SHARDRING_UNAVAILABLE || code == SHARDRING_TIMEOUT || code == SHARDRING_IN_DOUBT;
}

static int version_after(enum effect effect, int version)
{
    if (effect == DELETES)
        return ABSENT;
    return effect == READS ? version : version + 1;
}

static void record_success(struct writer *writer, const struct attempt *attempt,
                           struct entry *entry)
{
    enum effect effect = attempt->operation->effect;
    int after = version_after(effect, entry->version);
    int expected = effect == DELETES ? entry->version : after;
    int rows = PQntuples(attempt->result);
    const char *version = rows > 0 ? PQgetvalue(attempt->result, 0, 1) : "";

    if (rows != 1 || strtol(version, NULL, 10) != expected) {
        complain(writer, "%s (%s, %s)\nfound %d rows, of version \"%s\", not one of version %d",
                 attempt->operation->sql, attempt->account, attempt->number, rows, version,
                 expected);
        return;
    }
    if (effect == INSERTS)
        entry->id = strtoll(PQgetvalue(attempt->result, 0, 0), NULL, 10);
    entry->version = entry->alternative = after;
    writer->acknowledged++;
}

static void record_failure(struct writer *writer, const struct attempt *attempt,
                           struct entry *entry)
{
    const shardring_error *error = attempt->error;

    if (!is_excused(&writer->workload->options, attempt))
        complain(writer, "%s (%s, %s)\nfailed: %s %s\n%s", attempt->operation->sql,
                 attempt->account, attempt->number, sqlstate_of(attempt),
                 error ? shardring_error_message(error) : PQresultErrorMessage(attempt->result),
                 error ? shardring_error_detail(error) : "");
    else if (error && shardring_error_code(error) == SHARDRING_IN_DOUBT)
        entry->alternative = version_after(attempt->operation->effect, entry->version);
}

static bool is_eligible(const struct entry *entry, enum effect effect)
{
    return entry->version != ABSENT && entry->version == entry->alternative &&
           !(effect == DELETES && entry->counted);
}

static void operate(struct writer *writer, struct account *account)
{
    const struct operation *operation =
        &operations[pick(writer, sizeof operations / sizeof *operations)];
    struct entry *entry = &account->entries[pick(writer, account->count)];

    if (!is_eligible(entry, operation->effect) && operation->effect != INSERTS)
        operation = &operations[0];
    if (operation->effect == INSERTS) {
        entry = account_append(account);
        entry->counted = operation->counted;
    }

    struct attempt attempt = {.operation = operation, .key = shardring_key_int(account->key)};
    snprintf(attempt.account, sizeof attempt.account, "%" PRId64, account->key);
    snprintf(attempt.number, sizeof attempt.number, "%d", (int)(entry - account->entries));

    bool alone = !operation->counted && pick(writer, 2) == 0;
    if ((alone ? run_alone : run_in_transaction)(writer->workload, &attempt))
        record_success(writer, &attempt, entry);
    else
        record_failure(writer, &attempt, entry);
    PQclear(attempt.result);
    shardring_error_free(attempt.error);
}

static void *write_until_stopped(void *argument)
{
    struct writer *writer = argument;
    struct workload *workload = writer->workload;
    int writers = workload->options.writers;
    int own_accounts = (workload->ledger.count - writer->index + writers - 1) / writers;

    while (!workload->stopping && !writer->complaint) {
        operate(writer,
                &workload->ledger.accounts[writer->index + writers * pick(writer, own_accounts)]);
        if (!workload->options.flat_out)
            usleep(REST_MICROSECONDS);
    }
    return NULL;
}

void workload_found(struct testbed *bed)
{
    testbed_found(bed, workload_schema);
    shardctl_ok(bed, "table", "add", "accounts", "entries", "--key", "account_id");
}

static void open_accounts(struct workload *workload)
{
    const char *entries = text_of("%d", workload->options.entries);

    for (int i = 0; i < workload->ledger.count; i++) {
        struct account *account = &workload->ledger.accounts[i];
        shardring_error *error = NULL;

        account->key = ++workload->bed->last_account;
        PGresult *ids =
            shardring_exec(workload->router, shardring_key_int(account->key), open_account, 2,
                           LIST(text_of("%" PRId64, account->key), entries), &error);
        if (!ids)
            test_fail("cannot open an account: %s", shardring_error_message(error));
        for (int row = 0; row < PQntuples(ids); row++)
            *account_append(account) =
                (struct entry){.id = strtoll(PQgetvalue(ids, row, 0), NULL, 10)};
        PQclear(ids);
    }
}

static void join_writers(struct workload *workload)
{
    workload->stopping = true;
    while (workload->running > 0)
        pthread_join(workload->writers[--workload->running].thread, NULL);
}

static void destroy_workload(void *thing)
{
    struct workload *workload = thing;

    /* A failed test may have left the writers waiting for a lock. */
    workload->stopping = true;
    for (size_t i = 0; workload->running > 0 && i < workload->databases; i++) {
        const struct server *server = workload->bed->databases[i]->server;
        if (server->pid != 0)
            run_sql(server_connect(server), "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                                            " WHERE usename <> current_user");
    }
    join_writers(workload);
    for (int i = 0; i < workload->options.writers; i++)
        free(workload->writers[i].complaint);
    for (int i = 0; i < workload->ledger.count; i++)
        free(workload->ledger.accounts[i].entries);
}

struct workload *workload_start(struct testbed *bed, struct workload_options options)
{
    struct workload *workload = test_memory(sizeof *workload);

    options.writers = options.writers ? options.writers : 2;
    options.accounts = options.accounts ? options.accounts : 64;
    options.entries = options.entries ? options.entries : 8;
    assert_in_range(options.writers, 1, options.accounts);

    workload->bed = bed;
    workload->databases = bed->count;
    workload->options = options;
    workload->router = testbed_router(bed, options.stale ? testbed_copy_catalog(bed) : NULL);
    workload->ledger.count = options.accounts;
    workload->ledger.accounts = test_memory((size_t)options.accounts * sizeof(struct account));
    workload->writers = test_memory((size_t)options.writers * sizeof(struct writer));
    for (int i = 0; i < options.writers; i++) {
        workload->writers[i].workload = workload;
        workload->writers[i].index = i;
        workload->writers[i].random = options.seed * 1000 + (unsigned)i;
    }
    test_defer(destroy_workload, workload);

    open_accounts(workload);
    workload_continue(workload);
    return workload;
}

void workload_continue(struct workload *workload)
{
    workload->stopping = false;
    for (; workload->running < workload->options.writers; workload->running++) {
        struct writer *writer = &workload->writers[workload->running];
        assert_int_equal(pthread_create(&writer->thread, NULL, write_until_stopped, writer), 0);
    }
    workload_await(workload, WARM_UP_OPERATIONS);
}

static void assert_no_complaint(const struct workload *workload)
{
    for (int i = 0; i < workload->options.writers; i++)
        if (workload->writers[i].complaint)
            test_fail("a writer complains: %s", (const char *)workload->writers[i].complaint);
}

void workload_await(struct workload *workload, int count)
{
    int *goals = test_memory((size_t)workload->running * sizeof *goals);
    int64_t deadline = test_deadline();

    assert_int_not_equal(workload->running, 0);
    for (int i = 0; i < workload->running; i++)
        goals[i] = workload->writers[i].acknowledged + count;
    for (int i = 0; i < workload->running; i++) {
        while (workload->writers[i].acknowledged < goals[i]) {
            assert_no_complaint(workload);
            test_wait(deadline, "the writers to get on");
        }
    }
}

void workload_stop(struct workload *workload)
{
    join_writers(workload);
    assert_no_complaint(workload);
}

void workload_check(struct workload *workload)
{
    workload_stop(workload);
    ledger_check_shards(&workload->ledger, workload->bed);
}

void workload_check_routed(struct workload *workload)
{
    workload_stop(workload);

    shardring *router = testbed_router(workload->bed, testbed_copy_catalog(workload->bed));
    ledger_check_routed(&workload->ledger, router);
    test_release(router);
}
