/* Compares the rows on the shards with the writes that were acknowledged. */
#include "tests/support/cluster/ledger.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { BALANCE, NUMBER, VERSION, ID };

/* One row for each entry, in order; or one of NULLs, if the account has none. */
static const char read_account[] = "SELECT balance, number, version, id"
                                   "  FROM accounts LEFT JOIN entries USING (account_id)"
                                   " WHERE account_id = $1 ORDER BY number";

struct entry *account_append(struct account *account)
{
    if (account->count == account->capacity) {
        account->capacity = account->capacity * 2 + 16;
        account->entries =
            reallocarray(account->entries, (size_t)account->capacity, sizeof(struct entry));
        if (!account->entries)
            abort();
    }
    account->entries[account->count] = (struct entry){.version = ABSENT, .alternative = ABSENT};
    return &account->entries[account->count++];
}

struct account *ledger_account(const struct ledger *ledger, int64_t key)
{
    return &ledger->accounts[key - ledger->accounts[0].key];
}

static int64_t value_at(const PGresult *rows, int row, int column)
{
    return strtoll(PQgetvalue(rows, row, column), NULL, 10);
}

static void clear_rows(void *rows)
{
    PQclear(rows);
}

static void check_account(const struct account *account, const PGresult *rows)
{
    if (PQntuples(rows) == 0)
        test_fail("account %" PRId64 " is lost", account->key);

    int row = 0, row_count = PQgetisnull(rows, 0, NUMBER) ? 0 : PQntuples(rows);
    int64_t counted = 0;

    for (int number = 0; number < account->count; number++) {
        const struct entry *entry = &account->entries[number];
        int64_t version = ABSENT, id = entry->id;

        if (row < row_count && value_at(rows, row, NUMBER) == number) {
            version = value_at(rows, row, VERSION);
            id = value_at(rows, row++, ID);
            counted += entry->counted;
        }
        if (row < row_count && value_at(rows, row, NUMBER) == number)
            test_fail("entry %d of account %" PRId64 " is there twice", number, account->key);
        if (version != entry->version && version != entry->alternative)
            test_fail("entry %d of account %" PRId64 " has version %" PRId64
                      ", not %d (%d is absent)",
                      number, account->key, version, entry->version, ABSENT);
        if (entry->id != 0 && id != entry->id)
            test_fail("entry %d of account %" PRId64 " has changed its id", number, account->key);
    }
    if (row < row_count)
        test_fail("account %" PRId64 " has an entry that nobody wrote", account->key);
    if (value_at(rows, 0, BALANCE) != counted)
        test_fail("account %" PRId64 " has balance %" PRId64 ", not %" PRId64
                  ": a transaction is torn",
                  account->key, value_at(rows, 0, BALANCE), counted);
}

static int compare_ids(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;

    return (a > b) - (a < b);
}

/* Deleted entries count too: their ids must not be given out again. */
static void check_ids(const struct ledger *ledger)
{
    size_t count = 0;

    for (int i = 0; i < ledger->count; i++)
        count += (size_t)ledger->accounts[i].count;

    int64_t *ids = test_memory(count * sizeof *ids), *next = ids;
    for (int i = 0; i < ledger->count; i++)
        for (int number = 0; number < ledger->accounts[i].count; number++)
            *next++ = ledger->accounts[i].entries[number].id;
    qsort(ids, count, sizeof *ids, compare_ids);
    for (size_t i = 1; i < count; i++)
        if (ids[i] != 0 && ids[i] == ids[i - 1])
            test_fail("id %" PRId64 " was given out twice", ids[i]);
}

void ledger_check_shards(const struct ledger *ledger, struct testbed *bed)
{
    shardring *router = testbed_router(bed, NULL);

    testbed_assert_placed(bed, "accounts", "account_id");
    testbed_assert_placed(bed, "entries", "account_id");
    for (int i = 0; i < ledger->count; i++) {
        const struct account *account = &ledger->accounts[i];
        const char *owner = shardring_locate(router, shardring_key_int(account->key));
        PGconn *connection = as_superuser(testbed_shard(bed, owner));
        PGresult *rows = PQexecParams(connection, read_account, 1, NULL,
                                      LIST(text_of("%" PRId64, account->key)), NULL, NULL, 0);

        if (PQresultStatus(rows) != PGRES_TUPLES_OK)
            test_fail("cannot read shard %s: %s", owner, PQerrorMessage(connection));
        check_account(account, test_defer(clear_rows, rows));
    }
    check_ids(ledger);
    test_release(router);
}

void ledger_check_routed(const struct ledger *ledger, shardring *router)
{
    for (int i = 0; i < ledger->count; i++) {
        const struct account *account = &ledger->accounts[i];
        shardring_error *error = NULL;
        PGresult *rows = shardring_exec(router, shardring_key_int(account->key), read_account, 1,
                                        LIST(text_of("%" PRId64, account->key)), &error);

        if (!rows)
            test_fail("cannot read account %" PRId64 ": %s", account->key,
                      shardring_error_message(error));
        check_account(account, test_defer(clear_rows, rows));
    }
    check_ids(ledger);
}

/* A table's rows, each as "(account,number,version)". */
static const char *list_entries(struct database *database, const char *table)
{
    return query_text(as_superuser(database), "SELECT (account_id, number, version) FROM %s",
                      table);
}

static bool lists(const char *list, const struct account *account, int number, int version)
{
    return strstr(list, text_of("(%" PRId64 ",%d,%d)", account->key, number, version)) != NULL;
}

/* Of the lost server's writes, those are safe whose row another shard has. */
void ledger_lose_server(const struct ledger *ledger, struct testbed *bed,
                        const struct server *server)
{
    const char *elsewhere = "";

    for (size_t i = 0; i < bed->count; i++)
        if (testbed_has_table(bed, i, "entries"))
            elsewhere = text_of("%s%s", elsewhere, list_entries(bed->databases[i], "entries"));

    for (int i = 0; i < ledger->count; i++) {
        const struct account *account = &ledger->accounts[i];

        for (int number = 0; number < account->count; number++) {
            struct entry *entry = &account->entries[number];

            if (entry->port == server->port && !lists(elsewhere, account, number, entry->version))
                entry->port = 0;
        }
    }
}

static const char *list_kept(struct database *database, const char *report)
{
    const PGresult *tables = query_rows(
        as_superuser(database), "SELECT oid::regclass FROM pg_class WHERE relname ~ '^salvage_'"
                                "   AND obj_description(oid, 'pg_class') ~ ' of public.entries '");
    const char *kept = "";

    for (int row = 0; row < PQntuples(tables); row++)
        if (strstr(report, PQgetvalue(tables, row, 0)))
            kept = text_of("%s%s", kept, list_entries(database, PQgetvalue(tables, row, 0)));
    return kept;
}

int ledger_end_lag(const struct ledger *ledger, struct testbed *bed, const char *report)
{
    const char *served = "", *kept = "";
    int count = 0;

    for (size_t i = 0; i < bed->count; i++) {
        if (testbed_has_table(bed, i, "entries"))
            served = text_of("%s%s", served, list_entries(bed->databases[i], "entries"));
        kept = text_of("%s%s", kept, list_kept(bed->databases[i], report));
    }
    for (int i = 0; i < ledger->count; i++) {
        const struct account *account = &ledger->accounts[i];

        for (int number = 0; number < account->count; number++) {
            struct entry *entry = &account->entries[number];
            /* A delete that is not served shows as the row that only one shard had. */
            const bool deleted = entry->version == ABSENT;
            const int version = deleted ? entry->alternative : entry->version;

            if (entry->port == 0)
                continue;
            if (lists(served, account, number, version) == deleted) {
                if (!lists(kept, account, number, version))
                    test_fail("the write that took entry %d of account %" PRId64
                              " to version %d, on port %d, is neither served nor kept and reported",
                              number, account->key, entry->version, entry->port);
                entry->version = entry->alternative;
                count++;
            }
            entry->alternative = entry->version;
            entry->port = 0;
        }
    }
    return count;
}
