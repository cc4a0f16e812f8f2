/*
 * Fails each allocation of a library call in turn: the library's own, SQLite's, and libpq's for
 * connections and their options. The call must succeed, or say that memory ran out and have
 * committed nothing. Either way the router must work afterwards. The sanitizers look for leaks.
 */
#include <errno.h>
#include <locale.h>
#include <poll.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "router/base/error.h"
#include "tests/support/stages/requests.h"
#include "tests/support/stages/shop_stage.h"

/* How many allocations may still succeed; negative once one has failed, or while none is to. */
static long allowance = -1;
static bool lasting;   /* whether all that come after a failed one are to fail too */
static bool exhausted; /* and now they do */

static bool refuse(void)
{
    if (!exhausted && (allowance < 0 || allowance-- > 0))
        return false;
    exhausted = lasting;
    errno = ENOMEM;
    return true;
}

/* The linker sends every call of these here; see ALLOCATORS in tests.mk. */
#define FALLIBLE(type, name, parameters, arguments, failure)  \
    type real_##name parameters __asm__("__real_" #name);     \
    type fallible_##name parameters __asm__("__wrap_" #name); \
    type fallible_##name parameters                           \
    {                                                         \
        return refuse() ? (failure) : real_##name arguments;  \
    }

/* clang-format off */
FALLIBLE(void *, malloc, (size_t size), (size), NULL)
FALLIBLE(void *, calloc, (size_t count, size_t size), (count, size), NULL)
FALLIBLE(void *, reallocarray, (void *old, size_t count, size_t size), (old, count, size), NULL)
FALLIBLE(char *, strdup, (const char *text), (text), NULL)
FALLIBLE(int, vasprintf, (char **to, const char *form, va_list list), (to, form, list), -1)
FALLIBLE(char *, getcwd, (char *to, size_t size), (to, size), NULL)
FALLIBLE(ssize_t, getline, (char **to, size_t *size, FILE *file), (to, size, file), -1)
FALLIBLE(ssize_t, __getdelim, (char **to, size_t *size, int end, FILE *file), (to, size, end, file), -1)
FALLIBLE(locale_t, newlocale, (int mask, const char *name, locale_t base), (mask, name, base), NULL)
FALLIBLE(PGconn *, PQconnectStart, (const char *dsn), (dsn), NULL)
FALLIBLE(PQconninfoOption *, PQconninfo, (PGconn *connection), (connection), NULL)
FALLIBLE(PQconninfoOption *, PQconninfoParse, (const char *dsn, char **why), (dsn, why), NULL)
FALLIBLE(int, mprotect, (void *start, size_t size, int access), (start, size, access), -1)
/* clang-format on */

static sqlite3_mem_methods sqlite_memory;

/* SQLite allocates a thousand times to open a catalog. Only `make soak` fails each of those. */
static unsigned sqlite_stride, sqlite_calls;

static bool refuse_sqlite(void)
{
    return (exhausted || ++sqlite_calls % sqlite_stride == 0) && refuse();
}

static void *sqlite_allocate(int size)
{
    return refuse_sqlite() ? NULL : sqlite_memory.xMalloc(size);
}

static void *sqlite_reallocate(void *old, int size)
{
    return refuse_sqlite() ? NULL : sqlite_memory.xRealloc(old, size);
}

/* Each call below adds 1 to the sum of credits and prices if it says so, and nothing if not. */
#define GIVE_CREDIT "UPDATE customers SET credit = credit + 1 WHERE customer_id = $1"

/* Customer 2 has moved to shard b, and customer 1 has stayed on a. */
static const char *const moved[] = {"2"}, *const stayed[] = {"1"};

static int64_t total(struct testbed *bed)
{
    static const char credits[] =
        "(SELECT sum(credit) FROM customers) + (SELECT count(*) FROM vouchers)";

    return query_integer(as_operator(testbed_shard(bed, "a")),
                         "SELECT %s + sum(cents) FROM products", credits) +
           query_integer(as_operator(testbed_shard(bed, "b")), "SELECT %s", credits);
}

static int written(PGresult *result)
{
    const int count = result != NULL;

    PQclear(result);
    return count;
}

static int exec(shardring *router, shardring_error **error)
{
    return written(shardring_exec(router, shardring_key_int(2), GIVE_CREDIT, 1, moved, error));
}

static int refused_exec(shardring *router, shardring_error **error)
{
    assert_null(shardring_exec(router, shardring_key_int(1), "SELECT nonesuch", 0, NULL, error));
    if (shardring_error_code(*error) == SHARDRING_SQL) {
        shardring_error_free(*error);
        *error = NULL;
    }
    return 0;
}

static int transaction(shardring *router, shardring_error **error)
{
    PGconn *connection = shardring_begin(router, shardring_key_int(2), 0, error);

    if (!connection)
        return 0;
    PQclear(PQexecParams(connection, GIVE_CREDIT, 1, NULL, moved, NULL, NULL, 0));
    return shardring_commit(router, connection, error);
}

static shardring_transaction *credit_both(shardring *router, shardring_error **error)
{
    const shardring_key keys[] = {shardring_key_int(2), shardring_key_int(1)};
    shardring_transaction *both = shardring_begin_many(router, keys, 2, SHARDRING_LOCK_KEYS, error);

    for (size_t i = 0; both && i < 2; i++)
        PQclear(PQexecParams(shardring_connection(both, keys[i]), GIVE_CREDIT, 1, NULL,
                             i == 0 ? moved : stayed, NULL, NULL, 0));
    return both;
}

static int several_keys(shardring *router, shardring_error **error)
{
    shardring_transaction *both = credit_both(router, error);

    return both && shardring_commit_many(router, both, error) ? 2 : 0;
}

static void resolve_with_memory(shardring *router)
{
    const long left = allowance;

    allowance = -1;
    exhausted = false;
    resolve_ok(router);
    allowance = left;
}

/* The decider has committed, so the call must not say that nothing was. */
static int lost_answer(shardring *router, shardring_error **error)
{
    shardring_transaction *both = credit_both(router, error);
    shardring_error *doubt = NULL;

    if (!both)
        return 0;
    requests_interrupt((struct moment){3, true}, requests_lose_connection, NULL);
    if (!shardring_commit_many(router, both, &doubt))
        assert_int_equal(shardring_error_code(doubt), SHARDRING_IN_DOUBT);
    assert_true(requests_were_interrupted());
    shardring_error_free(doubt);
    resolve_with_memory(router);
    return 2;
}

/* A transaction that was never decided, and its part on shard a. */
static const char *orphan_id, *orphan_sql;
static PGconn *orphan_maker;

static int outcome_and_resolve(shardring *router, shardring_error **error)
{
    bool committed = false;

    PQclear(PQexec(orphan_maker, orphan_sql));
    if (shardring_outcome(router, orphan_id, &committed, error))
        shardring_resolve(router, NULL, error);
    assert_false(committed);
    resolve_with_memory(router);
    return 0;
}

/* Each voucher counts as 1. Its code is new, and then it is refused to another customer. */
static int claim_and_find(shardring *router, shardring_error **error)
{
    static const char insert[] = "INSERT INTO vouchers VALUES ($1, $2)";
    static int vouchers;
    char code[12];
    shardring_key key = {0};
    bool found = false;

    snprintf(code, sizeof code, "%d", ++vouchers);
    if (!written(shardring_exec(router, shardring_key_int(2), insert, 2, LIST("2", code), error)))
        return 0;
    if (!shardring_find(router, "vouchers_code_key", 1, LIST(code), &key, &found, error))
        return 1;
    assert_true(found && key.token == shardring_key_int(2).token);
    assert_null(shardring_exec(router, shardring_key_int(1), insert, 2, LIST("1", code), error));
    if (shardring_error_code(*error) == SHARDRING_SQL)
        error_clear(error);
    return 1;
}

static int batch(shardring *router, shardring_error **error)
{
    const shardring_statement statements[] = {
        {.key = shardring_key_int(2), .sql = GIVE_CREDIT, .count = 1, .values = moved},
        {.key = shardring_key_int(1), .sql = GIVE_CREDIT, .count = 1, .values = stayed},
    };
    PGresult *results[2];
    shardring_error *errors[2] = {NULL, NULL};

    shardring_batch(router, statements, 2, results, errors);
    *error = errors[0] ? errors[0] : errors[1];
    if (errors[0])
        shardring_error_free(errors[1]);
    return written(results[0]) + written(results[1]);
}

static int from_a_loop(shardring *router, shardring_error **error)
{
    const shardring_statement statement = {
        .key = shardring_key_int(2), .sql = GIVE_CREDIT, .count = 1, .values = moved};
    shardring_calls *calls = shardring_calls_new(router, error);
    PGresult *result = NULL;

    if (calls && shardring_calls_start(calls, &statement, NULL, error)) {
        while (!shardring_calls_collect(calls, NULL, &result, error)) {
            poll(&(struct pollfd){.fd = shardring_calls_fd(calls), .events = POLLIN}, 1, -1);
            shardring_calls_advance(calls);
        }
    }
    shardring_calls_free(calls);
    return written(result);
}

static bool count_row(void *rows, const char *shard, const PGresult *row)
{
    (void)shard, (void)row;
    return ++*(int *)rows;
}

static int fanout(shardring *router, shardring_error **error)
{
    int rows = 0;

    if (shardring_fanout(router, &(shardring_statement){.sql = "TABLE orders"}, count_row, &rows,
                         error))
        assert_int_equal(rows, SHOP_CUSTOMERS);
    return 0;
}

static int merge(shardring *router, shardring_error **error)
{
    const shardring_statement all = {
        .sql = "SELECT repeat('x', 9), 1 AS n FROM orders", .count = 1, .values = moved};
    PGresult *sum = shardring_merge(router, &all, "SELECT sum(n) * $1 FROM shards", error);

    if (sum)
        assert_int_equal(strtol(PQgetvalue(sum, 0, 0), NULL, 10), 2 * SHOP_CUSTOMERS);
    PQclear(sum);
    return 0;
}

static int write_reference(shardring *router, shardring_error **error)
{
    const shardring_statement raise = {
        .sql = "UPDATE products SET cents = cents + 1 WHERE sku = 'tea'"};

    return written(shardring_write_reference(router, &raise, error));
}

static int reads(shardring *router, shardring_error **error)
{
    shardring_key key;
    int64_t id;

    if (shardring_key_parse(router, "orders", "1", &key, error) &&
        shardring_next_id(router, "customers", &id, error))
        PQclear(shardring_read_reference(router, &(shardring_statement){.sql = "TABLE products"},
                                         error));
    return 0;
}

struct trial {
    const char *name;
    int (*call)(shardring *router, shardring_error **error); /* returns how many writes it made */
    bool opening;                                            /* shardring_open is under trial too */
    bool stale;  /* the router has not heard of shard b, and saves the news in its catalog */
    bool second; /* it uses the second pools */
};

static void log_in_to_both(shardring *router)
{
    for (const char *const *shard = LIST("a", "b"); *shard; shard++)
        shardring_rollback(router, shardring_begin_on(router, *shard, 0, NULL));
}

/* Says whether the call needed more than `allowed` allocations. `kept` is a router, or NULL. */
static bool runs_short(struct testbed *bed, const struct trial *trial, const char *catalog,
                       shardring *kept, bool logged_in, long allowed)
{
    const char *const *options = LIST("config", text_of("%s/host.ini", bed->directory));
    const int64_t before = total(bed);
    shardring_error *error = NULL;

    sqlite_calls = 0;
    allowance = trial->opening ? allowed : -1;
    shardring *router = kept ? kept : shardring_open(catalog, options, &error);
    if (logged_in)
        log_in_to_both(router);
    if (!trial->opening)
        allowance = allowed;

    const int writes = router ? trial->call(router, &error) : 0;
    const bool short_of_memory = allowance < 0;
    allowance = -1;
    exhausted = false;

    if (error && (!short_of_memory || shardring_error_code(error) != SHARDRING_NO_MEMORY))
        test_fail("%s, after %ld allocations: %s", trial->name, allowed,
                  shardring_error_message(error));
    assert_int_equal(total(bed), before + writes);
    shardring_error_free(error);
    error = NULL;
    if (router && (trial->call(router, &error), error))
        test_fail("%s, after failing allocation %ld: %s", trial->name, allowed,
                  shardring_error_message(error));
    if (!kept)
        shardring_close(router);
    return short_of_memory;
}

static void fail_in_turn(struct testbed *bed, const struct trial *trial, const char *original,
                         bool logged_in, long stride)
{
    const char *catalog = text_of("%s/router.db", bed->directory);
    long allowed = 0;

    file_copy(text_of("%s.passwords", bed->catalog), text_of("%s.passwords", catalog));
    file_copy(original, catalog);

    /* With the second pools there are twice as many logins, so one router serves all turns. */
    shardring *kept =
        logged_in && trial->second
            ? open_router(catalog, LIST("config", text_of("%s/host.ini", bed->directory)))
            : NULL;
    if (kept)
        trial->call(kept, &(shardring_error *){NULL});
    for (bool more = true; more; allowed += stride) {
        for (int mode = 0; mode < 2; mode++) {
            /* Logins are slow, so with them only `make soak` fails each allocation both ways. */
            if (!logged_in && !getenv("SOAK") && mode != allowed / stride % 2)
                continue;
            lasting = mode;
            file_copy(original, catalog);
            more = runs_short(bed, trial, catalog, kept, logged_in, allowed);
        }
    }
    if (kept)
        test_release(kept);
    assert_true(allowed > stride || logged_in); /* then a loan needs no memory */
    print_message("%s: %ld allocations\n", trial->name, allowed - stride);
}

static void run_trial(struct testbed *bed, const struct trial *trial, const char *stale)
{
    const bool soak = getenv("SOAK"), uses_catalog = trial->opening || trial->stale;

    sqlite_stride = soak ? 1 : uses_catalog ? 50 : trial->second ? 1000 : 1;

    /*
     * With one connection to each shard, a place in the pool that is not given back is missed. A
     * router with no memory for a newer map goes on trying for as long as wait_timeout.
     */
    file_write(text_of("%s/host.ini", bed->directory),
               text_of("[router]\npool_size = 1\nwait_timeout = %s\n[shard a]\npassword = %s\n",
                       trial->stale ? "10ms" : "10s", OPERATOR_PASSWORD));

    /* Most allocations are the logins', which are the same in every call. */
    if (soak || uses_catalog) {
        fail_in_turn(bed, trial, trial->stale ? stale : bed->catalog, false,
                     trial->stale && !soak ? 3 : 1);
    } else {
        fail_in_turn(bed, trial, bed->catalog, false, trial->second ? 60 : 20);
        fail_in_turn(bed, trial, bed->catalog, true, 1);
    }
}

static void calls_survive_each_failed_allocation(void **state)
{
    (void)state;
    static const struct trial trials[] = {
        {"open and exec", exec, .opening = true},
        {"a redirect", exec, .stale = true},
        {"an SQL error", .call = refused_exec},
        {"a transaction", .call = transaction},
        {"several keys", .call = several_keys},
        {"a lost answer to their commit", lost_answer, .second = true},
        {"an outcome", outcome_and_resolve, .second = true},
        {"claims and a find", claim_and_find, .second = true},
        {"a batch", .call = batch},
        {"a set of calls", .call = from_a_loop},
        {"a fan-out", .call = fanout},
        {"a merge", .call = merge},
        {"a reference write", .call = write_reference},
        {"keys, ids and reference reads", .call = reads},
    };
    struct testbed *bed = testbed_new();

    shop_found(bed);
    run_sql(as_operator(testbed_shard(bed, "a")),
            "CREATE TABLE vouchers (customer_id int8 NOT NULL, code text UNIQUE)");
    shardctl_ok(bed, "table", "add", "vouchers", "--key", "customer_id");
    shardctl_ok(bed, "index", "add", "vouchers_code_key");
    const char *stale = testbed_copy_catalog(bed);
    testbed_add(bed, "b");
    orphan_maker = database_connect(testbed_shard(bed, "a"), AS_OPERATOR);
    orphan_id = query_text(orphan_maker, "SELECT '1:' || shardring.id_before('0')");
    orphan_sql = text_of(
        "BEGIN; UPDATE customers SET credit = 0; PREPARE TRANSACTION 'shardring:%s:a'", orphan_id);
    assert_string_equal(query_text(as_operator(testbed_shard(bed, "b")),
                                   "SELECT customer_id FROM customers WHERE customer_id <= 2"),
                        moved[0]);
    for (size_t i = 0; i < LENGTH(trials); i++)
        run_trial(bed, &trials[i], stale);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(calls_survive_each_failed_allocation)};

    sqlite3_config(SQLITE_CONFIG_GETMALLOC, &sqlite_memory);
    sqlite3_mem_methods fallible = sqlite_memory;
    fallible.xMalloc = sqlite_allocate;
    fallible.xRealloc = sqlite_reallocate;
    sqlite3_config(SQLITE_CONFIG_MALLOC, &fallible);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
