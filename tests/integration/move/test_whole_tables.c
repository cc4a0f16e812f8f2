/* Tables of every awkward kind move whole, while they are written before each step of the move. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/cluster/mover.h"
#include "tests/support/stages/refusals.h"

/* Each table has the key `k`. `write` can run again and again; `turn()` says how often it has. */
struct kind {
    const char *table, *schema, *write;
};

#define KEYS " FROM generate_series(1, 60) i"

static const struct kind kinds[] = {
    {"rails",
     "CREATE TABLE rails (id bigserial PRIMARY KEY, k int NOT NULL, n int DEFAULT 0);"
     "INSERT INTO rails (k) SELECT i" KEYS,
     "INSERT INTO rails (k) SELECT i" KEYS "; UPDATE rails SET k = k + 1 WHERE id % 3 = 0;"
     "DELETE FROM rails WHERE id % 11 = turn()"},
    {"composite",
     "CREATE TABLE composite (k int8, day date, tag text, n int, PRIMARY KEY (day, tag, k));"
     "INSERT INTO composite SELECT i, '2020-02-01', E'a\"{,}\\\\''', 0" KEYS,
     "INSERT INTO composite SELECT i, '2020-02-01', 'NULL', 0" KEYS
     " ON CONFLICT (day, tag, k) DO UPDATE SET n = composite.n + 1;"
     "MERGE INTO composite USING generate_series(1, 30) i ON k = i AND tag <> 'NULL'"
     " WHEN MATCHED AND i % 7 = turn() THEN DELETE WHEN MATCHED THEN UPDATE SET day = day + 1"
     " WHEN NOT MATCHED THEN INSERT VALUES (i, '2021-03-04', '', 0)"},
    {"doubles",
     "CREATE TABLE doubles (k int2 NOT NULL, n int); CREATE INDEX ON doubles (n);"
     "INSERT INTO doubles SELECT i % 20, nullif(i % 2, 0)" KEYS,
     "INSERT INTO doubles SELECT i % 20" KEYS ";"
     "DELETE FROM doubles WHERE ctid IN (SELECT min(ctid) FROM doubles GROUP BY k, n)"},
    {"parted",
     "CREATE TABLE parted (k int NOT NULL, n int NOT NULL, tag text) PARTITION BY RANGE (n);"
     "CREATE TABLE parted_low PARTITION OF parted FOR VALUES FROM (0) TO (20);"
     "CREATE TABLE parted_mid PARTITION OF parted FOR VALUES FROM (20) TO (50) PARTITION BY HASH "
     "(k);"
     "CREATE TABLE parted_all PARTITION OF parted_mid FOR VALUES WITH (MODULUS 1, REMAINDER 0);"
     "CREATE TABLE parted_rest (tag text, gone int, n int NOT NULL, k int NOT NULL);"
     "ALTER TABLE parted_rest DROP gone; ALTER TABLE parted ATTACH PARTITION parted_rest DEFAULT;"
     "INSERT INTO parted SELECT i, i, i" KEYS,
     "UPDATE parted SET n = (n + 17) % 70 WHERE k % 2 = 0"},
    {"computed",
     "CREATE TABLE computed (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int,"
     "    k int NOT NULL GENERATED ALWAYS AS (n / 2) STORED);"
     "INSERT INTO computed (n) SELECT i" KEYS,
     "INSERT INTO computed (n) SELECT i" KEYS "; UPDATE computed SET n = n + 1 WHERE id % 2 = 0"},
    {"motley",
     "CREATE TYPE mood AS ENUM ('low', 'high'); CREATE TYPE pair AS (a text, b float8);"
     "CREATE EXTENSION hstore;"
     "CREATE TABLE motley (k int NOT NULL, mood mood, f float8, at timestamptz, span interval,"
     "    raw bytea, j json, list text[], fs float4[], n numeric, p pair, h hstore, c regclass,"
     "    cash money, words text, PRIMARY KEY (f, at, span, raw, mood, k));"
     "INSERT INTO motley SELECT i, 'low',"
     "    ('{NaN,-Infinity,-0,5e-324,1.7976931348623157e308,0.30000000000000004}'::float8[])[i % 6 "
     "+ 1],"
     "    '2020-02-01 03:04:05.678901+05', '-1 day -2 hours', '\\x005c0aff', '{\"a\": 1,  \"a\": "
     "2}',"
     "    '[0:2]={NULL,\"NULL\",\"\"}', '{1e-45,3.4028235e38}', 'NaN', ('(,\"', 0.1)::pair, "
     "'a=>NULL',"
     "    'rails', 12.34, E'\\\\.\\n\\t\\\\N\\r é😀'" KEYS,
     "UPDATE motley SET at = at + '1 day', mood = 'high' WHERE k % 3 = turn() % 3"},
    {"toasted",
     "CREATE TABLE toasted (k int PRIMARY KEY, n int, body text);"
     "ALTER TABLE toasted ALTER body SET STORAGE EXTERNAL;"
     "INSERT INTO toasted SELECT i, 0, repeat(md5(i::text), 300)" KEYS,
     "UPDATE toasted SET n = n + 1 WHERE k % 2 = 0"},
    {"stamped",
     "CREATE TABLE stamped (k int PRIMARY KEY, n int);"
     "CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS"
     "    'BEGIN new.n := new.n + 100; RETURN new; END';"
     "CREATE TRIGGER stamp BEFORE INSERT OR UPDATE OR DELETE ON stamped"
     "    FOR EACH ROW EXECUTE FUNCTION stamp();"
     "INSERT INTO stamped SELECT i, 0" KEYS,
     "UPDATE stamped SET n = n WHERE k % 2 = 0"},
    {"hens", "CREATE TABLE hens (k int PRIMARY KEY, egg int); INSERT INTO hens SELECT i, 1" KEYS,
     "DELETE FROM hens WHERE k % 9 = turn()"},
    {"eggs",
     "CREATE TABLE eggs (k int REFERENCES hens ON DELETE CASCADE, n int, PRIMARY KEY (k, n));"
     "INSERT INTO eggs SELECT k, generate_series(1, 2) FROM hens;"
     "ALTER TABLE hens ADD FOREIGN KEY (k, egg) REFERENCES eggs;"
     "ALTER TABLE parted_low ADD FOREIGN KEY (k) REFERENCES stamped",
     "UPDATE hens SET egg = 3 - egg WHERE k % 2 = 0"},
    {"swapped",
     "CREATE TABLE swapped (id int PRIMARY KEY, k int NOT NULL, seat int UNIQUE);"
     "INSERT INTO swapped SELECT i, (i - 1) / 2, i - 1" KEYS,
     "UPDATE swapped SET seat = -1 - seat; UPDATE swapped SET seat = (-1 - seat) # 1"},
    {"\"My Schema\".\"It's \"\"Odd\"\" %s\"",
     "CREATE SCHEMA \"My Schema\";"
     "CREATE TABLE \"My Schema\".\"It's \"\"Odd\"\" %s\" (k int NOT NULL, \"select\" serial, t int "
     "DEFAULT 0,"
     "    l int DEFAULT 0, \"a \"\"b\"\" $$ 'c' %I\" text DEFAULT '', before int DEFAULT 0, size "
     "int DEFAULT 0,"
     "    PRIMARY KEY (\"select\", t, l, \"a \"\"b\"\" $$ 'c' %I\", before, size))",
     "INSERT INTO \"My Schema\".\"It's \"\"Odd\"\" %s\" SELECT i" KEYS},
    {"checked",
     "CREATE FUNCTION inner_rule(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 + 1';"
     "CREATE FUNCTION outer_rule(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS"
     "    'BEGIN RETURN inner_rule($1); END';"
     "CREATE DOMAIN ruly AS int CHECK (outer_rule(VALUE) > 0);"
     "CREATE TABLE checked (k ruly PRIMARY KEY, n int CHECK (outer_rule(n) > 0));"
     "INSERT INTO checked SELECT i, i" KEYS,
     "UPDATE checked SET n = n + 100 WHERE k % 2 = 0"},
    {"loaded", "CREATE TABLE loaded (k int NOT NULL)", "SELECT"}, /* see copy_in */
};

enum { KIND_COUNT = sizeof kinds / sizeof *kinds };

static bool soaking(void)
{
    const char *soak = getenv("SOAK");

    return soak && strcmp(soak, "1") == 0;
}

static void copy_in(PGconn *connection)
{
    static const char rows[] = "1\n2\n3\n4\n5\n6\n7\n8\n";

    PQclear(PQexec(connection, "COPY loaded FROM STDIN"));
    assert_int_equal(PQputCopyData(connection, rows, sizeof rows - 1), 1);
    assert_int_equal(PQputCopyEnd(connection, NULL), 1);
    for (PGresult *result; (result = PQgetResult(connection)); PQclear(result))
        assert_int_equal(PQresultStatus(result), PGRES_COMMAND_OK);
}

static void register_kinds(struct testbed *bed)
{
    const char *arguments[6 + KIND_COUNT + 1] = {"table", "add",      "--key",
                                                 "k",     "--accept", "unique"};
    const char *schema =
        "CREATE FUNCTION turn() RETURNS int RETURN current_setting('test.turn')::int";

    for (size_t i = 0; i < KIND_COUNT; i++) {
        schema = text_of("%s; %s", schema, kinds[i].schema);
        arguments[6 + i] = kinds[i].table;
    }
    testbed_found(bed, schema);
    process_expect(shardctl_launch(bed, (struct launch){.arguments = arguments}), 0);
}

/* What shard a alone holds. Until the cutover, that is everything. */
static const char *checksum_on_a(struct testbed *bed, const char *table)
{
    struct testbed alone = {0};

    testbed_use(&alone, "a", testbed_shard(bed, "a"));
    return testbed_checksum(&alone, table);
}

/* A second copy would hide the faults of the first. */
static void finish_at_first_attempt(struct mover *mover)
{
    assert_lacks(mover_finish(mover), "again");
}

static void move_every_kind(struct testbed *bed)
{
    const char *expected[KIND_COUNT];
    int turn = 0;

    register_kinds(bed);
    PGconn *application = as_application(testbed_shard(bed, "a"));
    struct mover *mover = mover_add(bed, "b", "mark");

    /* Rows must also move between shards whose settings differ, so b gives up those of a. */
    struct database *b = testbed_shard(bed, "b");
    run_sql(database_connect(b, AS_SUPERUSER), "ALTER DATABASE %s RESET ALL", b->name);
    for (const char *const *step = LIST("copy", "catch-up", "verify", "cut-over"); *step; step++) {
        mover_run_to(mover, *step);
        run_sql(application, "SET test.turn = %d", ++turn);
        for (size_t i = 0; i < KIND_COUNT; i++)
            run_sql(application, "%s", kinds[i].write);
        copy_in(application);
    }
    for (size_t i = 0; i < KIND_COUNT; i++)
        expected[i] = checksum_on_a(bed, kinds[i].table);
    finish_at_first_attempt(mover);

    for (size_t i = 0; i < KIND_COUNT; i++) {
        const char *table = kinds[i].table;

        assert_true(
            query_bool(as_superuser(testbed_shard(bed, "b")), "SELECT EXISTS (TABLE %s)", table));
        assert_string_equal(testbed_checksum(bed, table), expected[i]);
        testbed_assert_placed(bed, table, "k");
    }
    shardctl_ok(bed, "weight", "a", "1", "--accept", "settings");
    shardctl_ok(bed, "verify");

    shardctl_ok(bed, "remove", "b");
    for (size_t i = 0; i < KIND_COUNT; i++)
        assert_string_equal(checksum_on_a(bed, kinds[i].table), expected[i]);
}

static void every_kind_moves_from_a_source_with_odd_defaults(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    struct database *a = testbed_shard(bed, "a");

    for (const char *const *setting =
             LIST("DateStyle = 'SQL, DMY'", "TimeZone = 'Asia/Kolkata'", "extra_float_digits = 0",
                  "IntervalStyle = sql_standard", "bytea_output = escape");
         *setting; setting++)
        run_sql(as_superuser(a), "ALTER DATABASE %s SET %s", a->name, *setting);
    move_every_kind(bed);
}

static void every_kind_moves_to_a_newer_version_and_back(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_use(bed, "b", database_new(server_new(postgres_bin_newer(), NULL)));
    move_every_kind(bed);
}

/* With SOAK=1: a gigabyte of 1 MB values, and an UPDATE of a million rows. */
static void large_values_and_a_vast_update_move_in_little_memory(void **state)
{
    (void)state;
    const int values = soaking() ? 1024 : 8, rows = soaking() ? 1000000 : 12000;
    struct testbed *bed = testbed_new();

    testbed_found(bed, text_of("CREATE TABLE large (k int PRIMARY KEY, n int, body text);"
                               "ALTER TABLE large ALTER body SET STORAGE EXTERNAL;"
                               "INSERT INTO large SELECT i, 0, repeat(md5(i::text), 32768)"
                               "  FROM generate_series(1, %d) i;"
                               "CREATE TABLE many (k int PRIMARY KEY, n int);"
                               "INSERT INTO many SELECT generate_series(1, %d), 0",
                               values, rows));
    shardctl_ok(bed, "table", "add", "large", "many", "--key", "k");
    struct mover *mover = mover_add(bed, "b", "catch-up");
    run_sql(as_application(testbed_shard(bed, "a")),
            "UPDATE many SET n = 1; UPDATE large SET n = 1");
    const char *large = checksum_on_a(bed, "large"), *many = checksum_on_a(bed, "many");
    finish_at_first_attempt(mover);

    assert_string_equal(testbed_checksum(bed, "large"), large);
    assert_string_equal(testbed_checksum(bed, "many"), many);
    assert_int_equal(testbed_assert_placed(bed, "large", "k"), values);
    if (soaking())
        assert_in_range(mover->process->peak_kilobytes, 1, 256 * 1024);
}

static void key_changes_only_between_keys_of_one_shard(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE notes (k int NOT NULL)");
    shardctl_ok(bed, "table", "add", "notes", "--key", "k");
    testbed_add(bed, "b");
    PGconn *a = as_application(testbed_shard(bed, "a"));
    const int first = key_on(bed, "a", 1), second = key_on(bed, "a", first + 1);

    run_sql(a, "INSERT INTO notes VALUES (%d); UPDATE notes SET k = %d", first, second);
    assert_contains(expect_sqlstate(a, "SR002", "UPDATE notes SET k = %d", key_on(bed, "b", 1)),
                    "belongs to shard \"b\"");
    assert_int_equal(query_integer(a, "TABLE notes"), second);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_kind_moves_from_a_source_with_odd_defaults),
        TEST(every_kind_moves_to_a_newer_version_and_back),
        TEST(large_values_and_a_vast_update_move_in_little_memory),
        TEST(key_changes_only_between_keys_of_one_shard),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
