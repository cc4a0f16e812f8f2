/* No id is given twice, and none is cut short: at a split, in a load, and after a schema change. */
#include <string.h>

#include "tests/support/stages/refusals.h"

static PGconn *on(struct testbed *bed, const char *shard)
{
    return as_operator(testbed_shard(bed, shard));
}

static void on_both(struct testbed *bed, const char *sql)
{
    run_sql(on(bed, "a"), "%s", sql);
    run_sql(on(bed, "b"), "%s", sql);
}

static int64_t draw(struct testbed *bed, const char *shard, const char *sequence)
{
    return query_integer(on(bed, shard), "SELECT nextval('%s')", sequence);
}

static const char *saved(const char *text)
{
    const char *path = text_of("%s/rows.csv", scratch_directory());

    file_write(path, text);
    return path;
}

static const char schema[] =
    "DO $$BEGIN EXECUTE (SELECT string_agg('CREATE SEQUENCE ' || s, ';') FROM unnest('{padded,"
    "  pictured, rest, cast_down, cut, named, typed, called, tagged, tenfold, wide, short, oracle}'"
    "  ::text[]) s); END$$;"
    "CREATE SEQUENCE falling INCREMENT -1; CREATE SEQUENCE falls INCREMENT -5;"
    "CREATE SEQUENCE overstated MAXVALUE 5000; CREATE SEQUENCE ticket MAXVALUE 99 CYCLE;"
    "CREATE DOMAIN code AS text DEFAULT lpad(nextval('typed')::text, 5, '0');"
    "CREATE TABLE numbers (k int NOT NULL,"
    "  padded text DEFAULT 'INV-2024-' || lpad(nextval('padded')::text, 6, '0') UNIQUE,"
    "  pictured text DEFAULT to_char(nextval('pictured'), 'FM0000'),"
    "  rest int DEFAULT nextval('rest') % 100000, cast_down bigint DEFAULT "
    "nextval('cast_down')::int2,"
    "  cut varchar(4) DEFAULT nextval('cut')::varchar(4), typed code,"
    "  named text DEFAULT lpad(nextval('named'::text)::text, 7, '0'),"
    "  tagged varchar(8) DEFAULT nextval('tagged') || '-X', called text, oracle int,"
    "  tenfold bigint DEFAULT nextval('tenfold') * 10 UNIQUE,"
    "  falling text DEFAULT lpad(nextval('falling')::text, 5, '0'),"
    "  overstated text DEFAULT lpad(nextval('overstated')::text, 3, '0'),"
    "  shown serial, label text GENERATED ALWAYS AS (lpad(shown::text, 6, '0')) STORED,"
    "  checked serial CHECK (checked < 50000), triggered serial, viewed serial,"
    /* These need nothing. */
    "  wide text DEFAULT nextval('wide')::text, short varchar(5) DEFAULT nextval('short'),"
    "  fine serial CHECK (fine > 0), bucket int GENERATED ALWAYS AS (fine % 16) STORED);"
    "CREATE VIEW shown AS SELECT lpad(viewed::text, 6, '0'), left(called, 9), fine FROM numbers;"
    "CREATE FUNCTION number() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN"
    "  NEW.called := 'C' || nextval('called') || lpad(NEW.triggered::text, 4, '0');"
    "  NEW.oracle := nextval('oracle'); RETURN NEW; END$$;"
    "CREATE TRIGGER number BEFORE INSERT ON numbers FOR EACH ROW EXECUTE FUNCTION number();"
    "CREATE TABLE people (k int NOT NULL, id int GENERATED ALWAYS AS IDENTITY (CACHE 20) UNIQUE,"
    "  down bigint DEFAULT nextval('falls'), email text, nick text UNIQUE);"
    "CREATE UNIQUE INDEX ON people (lower(email));"
    "INSERT INTO people (k, id) OVERRIDING SYSTEM VALUE VALUES (1, 50)";

static void split_waits_for_a_width_that_works(struct testbed *bed)
{
    json_t *findings = findings_of(1, bed, "add", "b", testbed_dsn(bed, "b"));

    expect_problems(
        findings,
        CAUSES({"public.padded needs a MAXVALUE", "default of public.numbers.padded", " 999999;"},
               {"public.pictured needs", NULL, " 9999;"}, {"public.rest needs", NULL, " 100000;"},
               {"public.cast_down needs", NULL, " 32767;"}, {"public.cut needs", NULL, " 9999;"},
               {"public.typed needs", NULL, " 99999;"}, {"public.named needs", NULL, " 9999999;"},
               {"public.tagged needs", NULL, " 999999;"},
               {"public.tenfold needs", NULL, "any width"},
               {"public.falling needs a MINVALUE", NULL, " -9999;"},
               {"public.called needs", "function public.number()", "any width"},
               {"numbers_triggered_seq needs", "function public.number()", " 9999;"},
               {"numbers_shown_seq needs", "generated column public.numbers.label", " 999999;"},
               {"numbers_viewed_seq needs", "view public.shown", " 999999;"},
               {"too wide", "public.overstated", " 49999;"}, {"CYCLE", "public.ticket", NULL}));
    for (size_t i = 0; i < json_array_size(findings); i++)
        if (strstr(json_text_at(json_array_get(findings, i), "hint"), "VALUE"))
            follow_hint(on(bed, "a"), json_array_get(findings, i));
    run_sql(on(bed, "a"), "ALTER SEQUENCE called MAXVALUE 9007199254740990;"
                          "ALTER SEQUENCE cast_down MAXVALUE 30000");
    shardctl_ok(bed, "add", "b", testbed_dsn(bed, "b"), "--accept", "cycle");

    assert_string_equal(query_text(on(bed, "b"),
                                   "INSERT INTO numbers VALUES (%d) RETURNING padded, label, short",
                                   key_on(bed, "b", 1)),
                        "INV-2024-500001|500001|50001");
    assert_int_equal(draw(bed, "a", "people_id_seq"), 51);
    shardctl_ok(bed, "check");
}

static void loaded_ids_are_never_given(struct testbed *bed)
{
    PGconn *cacher = database_connect(testbed_shard(bed, "b"), AS_OPERATOR);
    const int64_t cached = query_integer(cacher, "SELECT nextval('people_id_seq')") + 1;
    const int64_t down = draw(bed, "b", "falls");
    const int64_t near_end =
        query_integer(on(bed, "a"), "SELECT seqmax - 5 FROM pg_sequence"
                                    " WHERE seqrelid = 'people_id_seq'::regclass");
    const int a = key_on(bed, "a", 1), b = key_on(bed, "b", 1);

    /* Each id goes to the shard that would not have given it. */
    shardctl_ok(bed, "load", "people",
                saved(text_of("k,id,down\n%d,%jd,%jd\n%d,700, -1000\n%d,%jd,\n", a,
                              (intmax_t)cached, (intmax_t)down - 12, b, b, (intmax_t)near_end)));
    assert_true(query_integer(cacher, "SELECT nextval('people_id_seq')") > cached);
    assert_int_equal(draw(bed, "a", "people_id_seq"), 701);
    assert_true(draw(bed, "a", "falls") == -1001 && draw(bed, "b", "falls") == down - 15);

    shardctl_ok(bed, "load", "numbers",
                saved(text_of("k,padded,oracle\n%d,INV-2024-000123,77\n", b)));
    assert_int_equal(draw(bed, "a", "padded"), 124);
    assert_int_equal(draw(bed, "a", "oracle"), 78);
    assert_contains(shardctl_fails(bed, "load", "numbers", saved("k,tenfold\n1,50\n"))->err,
                    "cannot tell which ids");
    shardctl_ok(bed, "verify");
}

static void load_puts_no_unique_value_on_two_shards(struct testbed *bed)
{
    const int a = key_on(bed, "a", 1), b = key_on(bed, "b", 1);
    const char *before = testbed_checksum(bed, "people");
    const char *const *files = LIST(text_of("k,id\n%d,601\n%d,700\n%d,602\n", a, a, a),
                                    text_of("k,id\n%d,601\n%d,601\n%d,602\n", a, b, b));

    for (const char *const *file = files; *file; file++)
        assert_contains(shardctl_fails(bed, "load", "people", saved(*file))->err,
                        "nothing was loaded: line 3: a value of unique index people_id_key");
    assert_string_equal(testbed_checksum(bed, "people"), before);

    /* These two indexes were accepted as holding on each shard only. */
    shardctl_ok(bed, "load", "people", saved(text_of("k,nick,email\n%d,x,y\n%d,x,Y\n", a, b)));
    shardctl_ok(bed, "index", "remove", "people_lower_idx");
    run_sql(on(bed, "b"), "SET shardring.per_shard = on; UPDATE people SET email = NULL");
    assert_contains(
        shardctl_fails(bed, "load", "people", saved(text_of("k,email\n%d,Y\n%d,z\n", b, b)))->err,
        "line 2:");
    shardctl_ok(bed, "index", "add", "people_lower_idx", "--per-shard");
}

static void schema_change_brings_no_id_twice(struct testbed *bed)
{
    const struct {
        const char *sql, *cause;
    } cases[] = {
        {"CREATE SEQUENCE s; ALTER TABLE people ADD n text DEFAULT lpad(nextval('s')::text, 4)",
         "MAXVALUE 9999;"},
        {"ALTER TABLE people ALTER nick SET DEFAULT 'n' || nextval('wide')",
         "on shard \"b\" alone"},
        {"CREATE FUNCTION f() RETURNS text LANGUAGE sql AS $$SELECT lpad(nextval('wide')::text, "
         "4)$$",
         "function public.f()"},
        {"ALTER TABLE numbers ALTER padded SET DEFAULT lpad(nextval('padded')::text, 5, '0')",
         "--accept width"},
        {"ALTER TABLE people ADD n varchar(9); ALTER TABLE people ALTER n SET DEFAULT "
         "nextval('wide')",
         "column public.people.n"},
        {"ALTER SEQUENCE falls CYCLE", "--accept cycle"},
        {"ALTER TABLE people ALTER id RESTART", "that public.people.id has already"},
        {"CREATE SEQUENCE s; ALTER TABLE people ALTER down TYPE int8 USING nextval('s')",
         "the new sequence"},
        {"CREATE FUNCTION f() RETURNS text LANGUAGE sql AS $$SELECT to_char(nextval('padded'), "
         "'FM000')$$",
         "--accept width"},
        {"SELECT setval('people_id_seq', min_value) FROM pg_sequences"
         " WHERE sequencename = 'people_id_seq'",
         "has already"},
    };
    const char *position = "SELECT last_value FROM people_id_seq";
    const int64_t last = query_integer(on(bed, "a"), "%s", position);

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_contains(shardctl_fails(bed, "ddl", cases[i].sql)->err, cases[i].cause);
    assert_int_equal(query_integer(on(bed, "a"), "%s", position), last);

    shardctl_ok(
        bed, "ddl",
        "CREATE SEQUENCE s MAXVALUE 9999; CREATE SEQUENCE t;"
        "CREATE DOMAIN counted AS int DEFAULT nextval('t');"
        "ALTER TABLE people ADD n text DEFAULT lpad(nextval('s')::text, 4, '0'), ADD m counted");
    assert_true(query_bool(on(bed, "b"), "SELECT min(n) > '5000' AND min(m) > 1e9 FROM people"));
    shardctl_ok(bed, "ddl", "--accept", "width", "ALTER TABLE people ADD CHECK (m < 2e9)");
    shardctl_ok(bed, "check");
}

static void sequence_that_is_set_back_is_found_and_mended(struct testbed *bed)
{
    run_sql(on(bed, "a"), "SELECT setval('people_id_seq', 650)");
    assert_contains(shardctl_fails(bed, "verify")->out, "that public.people.id has already");
    shardctl_ok(bed, "ids", "refill");
    assert_true(draw(bed, "a", "people_id_seq") > 700);
    shardctl_ok(bed, "ddl", "TRUNCATE people RESTART IDENTITY");
    assert_true(draw(bed, "a", "people_id_seq") == 1 && draw(bed, "b", "people_id_seq") > 1000);
}

static void table_made_on_each_shard_gets_ids_of_its_own(struct testbed *bed)
{
    const char *const *add = LIST("table", "add", "late", "--key", "k");
    const struct launch launch = {.arguments = add};

    on_both(bed, "CREATE SEQUENCE loose; CREATE SEQUENCE u; CREATE TABLE late (k int NOT NULL,"
                 "  id smallserial PRIMARY KEY, bare serial, n text DEFAULT "
                 "lpad(nextval('u')::text, 3, '0'))");
    run_sql(on(bed, "a"), "INSERT INTO late VALUES (%d), (%d)", key_on(bed, "a", 1),
            key_on(bed, "a", 1));
    run_sql(on(bed, "b"), "INSERT INTO late VALUES (%d)", key_on(bed, "b", 1));
    assert_contains(shardctl_fails(bed, "check")->out, "late_id_seq gives the same ids");

    const char *said = process_expect(shardctl_launch(bed, launch), 1)->err;
    assert_contains(said, "public.u needs a MAXVALUE");
    assert_contains(said, "late_pkey on public.late is on two shards");
    assert_contains(said, "an id of public.late.bare is on two shards");
    assert_contains(shardctl_fails(bed, "ids", "refill")->err, "public.u needs a MAXVALUE");

    on_both(bed, "ALTER SEQUENCE u MAXVALUE 999");
    run_sql(on(bed, "b"), "UPDATE late SET id = 20000, bare = 3");
    process_expect(shardctl_launch(bed, launch), 0);
    assert_true(draw(bed, "a", "loose") != draw(bed, "b", "loose"));
    assert_true(draw(bed, "a", "late_bare_seq") > 3 && draw(bed, "b", "late_bare_seq") > 3);
    shardctl_ok(bed, "verify");
}

static void refill_gives_no_loaded_id(struct testbed *bed)
{
    shardctl_ok(bed, "ddl", "ALTER TABLE late ALTER id TYPE int");
    shardctl_ok(bed, "load", "late", saved("k,id\n1,32768\n2,40000\n"));
    run_sql(on(bed, "a"), "SELECT setval(seqrelid, seqmax) FROM pg_sequence"
                          " WHERE seqrelid = 'late_id_seq'::regclass");
    shardctl_ok(bed, "ids", "refill", "late_id_seq");
    assert_int_equal(draw(bed, "a", "late_id_seq"), 40001);
}

static void ids_are_one_databases_or_an_error(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    testbed_found(bed, schema);
    shardctl_ok(bed, "table", "add", "numbers", "people", "--key", "k");
    shardctl_ok(bed, "index", "add", "numbers_padded_key", "numbers_tenfold_key", "people_nick_key",
                "people_lower_idx", "--per-shard");
    split_waits_for_a_width_that_works(bed);
    loaded_ids_are_never_given(bed);
    load_puts_no_unique_value_on_two_shards(bed);
    schema_change_brings_no_id_twice(bed);
    sequence_that_is_set_back_is_found_and_mended(bed);
    table_made_on_each_shard_gets_ids_of_its_own(bed);
    refill_gives_no_loaded_id(bed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(ids_are_one_databases_or_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
