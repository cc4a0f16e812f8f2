/* shardctl load: each value arrives as it was meant, or the file is refused. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/cluster/testbed.h"

static const char *saved(const char *text)
{
    const char *path = text_of("%s/rows.csv", scratch_directory());

    file_write(path, text);
    return path;
}

static PGconn *on(struct testbed *bed, const char *shard)
{
    return as_operator(testbed_shard(bed, shard));
}

static void assert_export_loads_back(struct testbed *bed, const char *table, const char *query,
                                     const char *options)
{
    const char *copy = text_of("COPY (%s) TO STDOUT (FORMAT csv, HEADER%s)", query, options);

    shardctl_ok(
        bed, "load", table,
        run_program(text_of("%s/psql", postgres_bin()), "-X", testbed_dsn(bed, "a"), "-c", copy)
            ->out_path);
}

static void an_export_loads_back_to_the_byte(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    const char *seed = getenv("SEED") ? getenv("SEED") : "1";
    const char *digest = "SELECT sum(hashtextextended(t::text, 0)) FROM";

    testbed_found(
        bed, "CREATE TABLE notes (key text PRIMARY KEY, a text, b text, day date,"
             "    amount numeric, price money, days tstzrange[], prices money[]);"
             "CREATE TABLE words (id serial PRIMARY KEY, word text, \" word \" text);"
             "CREATE FUNCTION awkward() RETURNS text LANGUAGE sql RETURN ("
             "    SELECT string_agg((ARRAY['', ' ', '  ', '\"', ',', ';', '|', E'\\t', E'\\r',"
             "        E'\\n', E'\\r\\n', '\\', '\\.', '\\N', 'NULL', U&'\\20AC', U&'\\FEFF',"
             "        U&'\\+01F600', 'a', repeat('x', 200)])[1 + floor(random() * 20 + 0 * n)], '')"
             "      FROM generate_series(1, floor(random() * 5)::int) n)");
    shardctl_ok(bed, "table", "add", "notes", "--key", "key");
    shardctl_ok(bed, "table", "add", "words", "--reference");
    testbed_add(bed, "b");
    run_sql(on(bed, "a"),
            "SELECT setseed(1.0 / %s); CREATE TABLE given AS"
            " SELECT concat(awkward(), n, '.', awkward()) AS key, awkward() AS a, awkward() AS b,"
            "        date '0001-01-01' + (random() * 4e6)::int - 9999 AS day,"
            "        round((random() * 2000)::numeric, n %% 5) AS amount,"
            "        (random() * 9999 - 5000)::numeric::money AS price,"
            "        ARRAY[tstzrange(now(), now() + n * interval '1 h'), NULL] AS days,"
            "        ARRAY[n::money, 1::money] AS prices FROM generate_series(1, %d) n",
            seed, getenv("SOAK") ? 6000 : 2000);

    for (const char *const *options = LIST("", ", DELIMITER ';', FORCE_QUOTE *"); *options;
         options++) {
        shardctl_ok(bed, "sql", "--all", "DELETE FROM notes");
        assert_export_loads_back(bed, "notes", "TABLE given", *options);
        assert_true(query_bool(on(bed, "a"), "SELECT (%s notes t) + %s = (%s given t)", digest,
                               query_text(on(bed, "b"), "%s notes t", digest), digest));
    }

    /* With one column, NULL is an empty line. */
    const char *words = "SELECT a AS word FROM (SELECT * FROM given ORDER BY key LIMIT 500) g";
    assert_export_loads_back(bed, "words", words, "");
    assert_string_equal(
        query_text(on(bed, "b"), "SELECT quote_nullable(word) FROM words ORDER BY id"),
        query_text(on(bed, "a"), "SELECT quote_nullable(word) FROM (%s) w", words));

    /* COPY puts no quotes round a name that has spaces at its ends. */
    assert_export_loads_back(bed, "words", "SELECT 0 AS id, 'x' AS \" word \"", "");
    assert_string_equal(query_text(on(bed, "b"), "SELECT word, \" word \" FROM words WHERE id = 0"),
                        "NULL|x");
}

static struct testbed *one_of_each_type(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE DOMAIN birthday AS date; CREATE DOMAIN cost AS numeric(9, 2);"
                       "CREATE TYPE visit AS (who text, day date, n int);"
                       "CREATE TYPE bill AS (note text, total money, parts cost[], visit visit);"
                       "CREATE TABLE t (id int PRIMARY KEY, name text, day date, at timestamp,"
                       "    born birthday, days birthday[], stay daterange, stays datemultirange,"
                       "    visit visit, price money, prices money[], amount numeric, cost cost,"
                       "    ratio float8, n int, bill bill, bills bill[])");
    shardctl_ok(bed, "table", "add", "t", "--key", "id");
    return bed;
}

static void members_are_read_by_their_own_types(struct testbed *bed)
{
    const char *file = saved("id;bill;bills\n"
                             "40;\"(\"\"1.000,5 on 4.3.24\"\",\"\"7,25\"\",{1.000},)\";"
                             "\"{\"\"(x,\\\"\"1.234,5\\\"\",,)\"\"}\"\n");

    assert_contains(shardctl_fails(bed, "load", "t", file)->err, "--decimal-comma");
    shardctl_ok(bed, "load", "t", file, "--decimal-comma");
    assert_string_equal(
        query_text(on(bed, "a"), "SELECT (bill).*, bills[1].total FROM t WHERE id = 40"),
        "1.000,5 on 4.3.24|$7.25|{1000.00}|NULL|$1,234.50");
}

static void ambiguous_values_need_their_option(void **state)
{
    (void)state;
    const char *dmy = "--date-order=dmy", *comma = "--decimal-comma", *point = "--decimal-point";
    const struct {
        const char *column, *value, *option, *meant;
    } cases[] = {
        {"day", "04.03.2024", dmy, "2024-03-04"},
        {"day", "4/3/2024", "--date-order=mdy", "2024-04-03"},
        {"day", "04-03-24", dmy, "2024-03-04"},
        {"day", "04-Mar-24", dmy, "2024-03-04"},
        {"at", "04.03.2024 15:30", dmy, "2024-03-04 15:30:00"},
        {"born", " 04/03/2024", dmy, "2024-03-04"},
        {"days", "{2024-01-02,04.03.2024}", dmy, "{2024-01-02,2024-03-04}"},
        {"stay", "[2024-01-02,04.03.2024)", dmy, "[2024-01-02,2024-03-04)"},
        {"stays", "{[04.03.2024,)}", dmy, "{[2024-03-04,)}"},
        {"visit", "(Al,04.03.2024,5)", dmy, "(Al,2024-03-04,5)"},
        {"visit", "(Al,04-Mar-24,5)", dmy, "(Al,2024-03-04,5)"},
        {"price", "7,25", comma, "$7.25"},
        {"price", "1.234", comma, "$1,234.00"},
        {"price", "1,234", point, "$1,234.00"},
        {"price", "-1.234,5", comma, "-$1,234.50"},
        {"amount", "1,234", comma, "1.234"},
        {"amount", "1.234", comma, "1234"},
        {"amount", "1.234", point, "1.234"},
        {"cost", ",5", comma, "0.50"},
        {"ratio", "1,5e3", comma, "1500"},
        {"n", "1.234.567", comma, "1234567"},
        {"name", "Jos\xe9 \x80", "--encoding=WIN1252", "Jos\xc3\xa9 \xe2\x82\xac"},
    };
    struct testbed *bed = one_of_each_type();

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *file = saved(text_of("id;%s\n%zu;%s\n", cases[i].column, i, cases[i].value));
        const char *said = shardctl_fails(bed, "load", "t", file, "--dry-run")->err;

        assert_contains(said, "line 2");
        assert_contains(said, text_of("%.*s", (int)strcspn(cases[i].option, "="), cases[i].option));
        if (strcmp(cases[i].column, "name") != 0)
            assert_contains(said, cases[i].value);
        shardctl_ok(bed, "load", "t", file, cases[i].option);
        assert_string_equal(
            query_text(on(bed, "a"), "SELECT %s FROM t WHERE id = %zu", cases[i].column, i),
            cases[i].meant);
    }

    const char *file = saved("id,prices\n\"1.000\",\"{\"\"7,25\"\",2,\"\"1.000,5\"\"}\"\n");
    shardctl_ok(bed, "load", "t", file, comma);
    assert_string_equal(query_text(on(bed, "a"), "SELECT prices FROM t WHERE id = 1000"),
                        "{$7.25,$2.00,\"$1,000.50\"}");
    members_are_read_by_their_own_types(bed);
    assert_contains(shardctl_fails(bed, "load", "t", saved("id,cost\n50,1.234\n"))->err, comma);
    assert_contains(shardctl_fails(bed, "load", "t", saved("id;price\n50;7.25\n"), comma)->err,
                    "\"7.25\" is not a number as");
    assert_contains(shardctl_fails(bed, "load", "t", file, "--encoding", "UTF-8//IGNORE")->err,
                    "there is no encoding");

    shardctl_ok(bed, "load", "t",
                saved("id;day;amount;price\n60;March 4, 2024;1.234;1,234.50\n61;20240304;0.5;7\n"));
    assert_string_equal(
        query_text(on(bed, "a"),
                   "SELECT day, amount, price FROM t WHERE id IN (60, 61) ORDER BY id"),
        "2024-03-04|1.234|$1,234.50\n2024-03-04|0.5|$7.00");

    shardctl_ok(bed, "load", "t", saved("id,name,price,n\n\"62\",\"\",\"\", \n"));
    assert_string_equal(query_text(on(bed, "a"), "SELECT name, price, n FROM t WHERE id = 62"),
                        "|NULL|NULL");

    const char wide[] = "\xff\xfei\0d\0\t\0n\0\r\0\n\0007\0000\0\t\0005\0";
    file_write_bytes(file, wide, sizeof wide - 1);
    shardctl_ok(bed, "load", "t", file, "--encoding", "UTF-16");
    assert_int_equal(query_integer(on(bed, "a"), "SELECT n FROM t WHERE id = 70"), 5);
}

static void endless_input_is_refused(void **state)
{
    (void)state;
    const struct {
        const char *input, *cause;
    } cases[] = {
        {"echo id,name; tr '\\0' , </dev/zero", "line 2: the row has too many fields"},
        {"tr '\\0' , </dev/zero", "too many fields"},
        {"tr '\\0' x </dev/zero", "the header does not end"},
        {"cat /dev/zero", "not text"},
        {"echo id,name; echo '1,\"'; yes", "line 2: the row is too long"},
    };
    struct testbed *bed = one_of_each_type();

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *script = text_of("(%s) | \"$0\" --catalog \"$1\" load t -", cases[i].input);
        struct process *run = process_start((struct launch){
            .arguments = LIST("sh", "-c", script, build_path("shardctl"), bed->catalog)});

        assert_contains(process_expect(run, 1)->err, cases[i].cause);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_export_loads_back_to_the_byte),
        TEST(ambiguous_values_need_their_option),
        TEST(endless_input_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
