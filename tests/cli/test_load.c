/* shardctl load: files as people save them, and bad rows named by their lines. */
#include <string.h>

#include "tests/support/cluster/testbed.h"

#define CLEAN "id,name,colour\n1,Ann,red\n2,Bo,\n3,\"\",red\n4,\"Di, \"\"Jr\"\"\",red\n"

static struct testbed *two_shards(void)
{
    struct testbed *bed = testbed_new();

    testbed_found(bed,
                  "CREATE TABLE colours (name text PRIMARY KEY, code serial);"
                  "CREATE TABLE history (version int);"
                  "CREATE TABLE people (id int PRIMARY KEY, name text, age int CHECK (age > 0),"
                  "    colour text REFERENCES colours, \"Twin\" int, \"TWIN\" int,"
                  "    boss text REFERENCES colours DEFERRABLE INITIALLY DEFERRED,"
                  "    shout text GENERATED ALWAYS AS (upper(name)) STORED);"
                  "INSERT INTO colours VALUES ('red')");
    shardctl_ok(bed, "table", "add", "colours", "--reference");
    shardctl_ok(bed, "table", "add", "people", "--key", "id");
    shardctl_ok(bed, "table", "add", "history", "--local");
    testbed_add(bed, "b");
    return bed;
}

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

/* The value of an expression over one person, on whichever shard. */
static const char *person(struct testbed *bed, int id, const char *expression)
{
    const char *sql = text_of("SELECT %s FROM people WHERE id = %d", expression, id);

    return text_of("%s%s", query_text(on(bed, "a"), "%s", sql),
                   query_text(on(bed, "b"), "%s", sql));
}

static void empty_people(struct testbed *bed)
{
    run_sql(on(bed, "a"), "SET shardring.per_shard = on; DELETE FROM people");
    run_sql(on(bed, "b"), "SET shardring.per_shard = on; DELETE FROM people");
}

static void files_as_people_save_them_load_alike(struct testbed *bed)
{
    const struct {
        const char *delimiter, *text;
    } files[] = {
        {",", "\xef\xbb\xbf" CLEAN},
        {",", "id,name,colour\r\n1,Ann,red\r\n2,Bo,\r\n3,\"\",red\r\n4,\"Di, \"\"Jr\"\"\",red"},
        {",", "id,name,colour\r1,Ann,red\r2,Bo,\r3,\"\",red\r4,\"Di, \"\"Jr\"\"\",red\r"},
        {",", "\n" CLEAN "\n  \n,,\n"},
        {",", "People, by \"name\"\r\n,,\nname\n" CLEAN},
        {":", "sep=:\nid:name:colour\n1:Ann:red\n2:Bo:\n3:\"\":red\n4:\"Di, \"\"Jr\"\"\":red\n"},
        {"|", "id|name|colour\n1|Ann|red\n2|Bo|\n3|\"\"|red\n4|\"Di, \"\"Jr\"\"\"|red\n"},
        {",", "COLOUR, Id ,name,\nred,1,Ann,\n,2,Bo,\nred,3,\"\",\nred,4,\"Di, \"\"Jr\"\"\",\n"},
        {";", "id;name;colour\n1;Ann;red\n2;Bo;\n3;\"\";red\n4;\"Di, \"\"Jr\"\"\";red\n"},
        {"tab",
         "id\tname\tcolour\n1\tAnn\tred\n2\tBo\t\n3\t\"\"\tred\n4\t\"Di, \"\"Jr\"\"\"\tred\n"},
    };

    assert_contains(shardctl_ok(bed, "load", "people", saved(CLEAN))->out, "Loaded 4 rows");
    assert_int_equal(testbed_assert_placed(bed, "people", "id"), 4);
    assert_string_equal(person(bed, 2, "name, colour"), "Bo|NULL");
    assert_string_equal(person(bed, 3, "name, colour"), "|red");
    assert_string_equal(person(bed, 4, "name"), "Di, \"Jr\"");

    const char *clean = testbed_checksum(bed, "people");
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        const char *file = saved(files[i].text);

        shardctl_ok(bed, "load", "people", file, "--delimiter", files[i].delimiter, "--dry-run");
        empty_people(bed);
        shardctl_ok(bed, "load", "people", file);
        assert_string_equal(testbed_checksum(bed, "people"), clean);
    }
    empty_people(bed);
    process_expect(process_start((struct launch){
                       .arguments = LIST("sh", "-c", "cat | \"$0\" --catalog \"$1\" load people -",
                                         build_path("shardctl"), bed->catalog),
                       .input = CLEAN}),
                   0);
    assert_string_equal(testbed_checksum(bed, "people"), clean);
}

static void values_arrive_byte_for_byte(struct testbed *bed)
{
    enum { LONG = 200 * 1000 };
    const char *awkward = " \\N\t\\.\r\n'); DROP TABLE people; -- \xc3\xa9 ";
    const char *essay = memset(test_memory(LONG + 1), 'x', LONG);
    const struct process *load = shardctl_ok(
        bed, "load", "people",
        saved(text_of("name,id,shout\n\"%s\",1,\n%s,2,\n\\N,3,ignored\n", awkward, essay)));

    assert_string_equal(person(bed, 1, "name"), awkward);
    assert_string_equal(person(bed, 2, "name"), essay);
    assert_string_equal(person(bed, 3, "name, shout"), "\\N|\\N");
    assert_contains(load->err, "\"shout\" is generated");
}

static void bad_row_is_named_by_its_line_and_nothing_is_loaded(struct testbed *bed)
{
    const struct {
        const char *row, *cause;
    } cases[] = {
        {"x,,,,", "\"x\""},
        {",Al,,,", "key \"id\" is empty"},
        {"100,,,", "this row has 4"},
        {"100,A\"l,,,", "stray quote"},
        {"100,\"Al,,,", "never closed"},
        {"100,,old,,", "column age"},
        {"101,,old,,", "column age"},
        {"102,,-1,,", "people_age_check"},
        {"7,,,,", "duplicate key"},
        {"100,Jos\xe9,,,", "UTF-8"},
        {"100,,,mauve,", "mauve"},
        {"100,,,,mauve", "mauve"},
    };
    const char *good = "id,name,age,colour,boss\r\n\r\n1,\"two\nlines\",,,\r\n";

    for (int id = 2; id <= 20; id++)
        good = text_of("%s%d,,,red,red\r\n", good, id);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *file = saved(text_of("%s%s\r\n21,,,,\r\n", good, cases[i].row));
        const char *said = shardctl_fails(bed, "load", "people", file)->err;

        assert_contains(said, "nothing was loaded: line 24:");
        assert_contains(said, cases[i].cause);
        assert_int_equal(testbed_assert_placed(bed, "people", "id"), 0);
    }
}

static void file_that_does_not_fit_is_refused_with_the_cause(struct testbed *bed)
{
    const struct {
        const char *table, *text, *cause;
    } cases[] = {
        {"people", "", "the file is empty"},
        {"people", "id;nam\n1;Ann\n", "no column \"nam\""},
        {"people", "People\nid,nam\n1,Ann\n", "line 2: table public.people has no column \"nam\""},
        {"people", "1,Ann\nid,name\n2,Bo\n", "line 1 looks like a row"},
        {"people", "\xff\xfei", "UTF-16"},
        {"people", "1,Ann\n", "must name the columns"},
        {"people", "name\nAnn\n", "lacks the key column \"id\""},
        {"people", "id,ID\n1,1\n", "twice"},
        {"people", "id,twin\n1,1\n", "several columns"},
        {"people", "id,\n1,Ann\n", "no name in the header"},
        {"history", "version\n1\n", "is local"},
        {"persons", "id\n1\n", "persons"},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_contains(shardctl_fails(bed, "load", cases[i].table, saved(cases[i].text))->err,
                        cases[i].cause);
    assert_contains(shardctl_fails(bed, "load", "people", "absent.csv")->err, "No such file");
    process_expect(shardctl_start(bed, "load", "people", "-", "--delimiter", "ab"), 2);

    const char *before = testbed_state(bed);
    assert_int_equal(
        json_integer_at(shardctl_json(bed, "load", "people", saved(CLEAN), "--dry-run"), "rows"),
        4);
    assert_string_equal(testbed_state(bed), before);

    shardctl_ok(bed, "add", "c", testbed_dsn(bed, "c"), "--keep-source");
    assert_contains(shardctl_fails(bed, "load", "people", saved(CLEAN))->err, "a change is open");
}

static void reference_rows_reach_every_shard_or_none(struct testbed *bed)
{
    const char *all = "SELECT name, code FROM colours ORDER BY code";

    assert_contains(
        shardctl_fails(bed, "load", "colours", saved("name,code\nblue,7\nred,8\n"))->err, "line 3");
    assert_contains(shardctl_fails(bed, "load", "colours", saved("name\nblue\na,b\n"))->err,
                    "line 3");
    shardctl_ok(bed, "load", "colours", saved("name\nblue\ngreen\n"));
    shardctl_ok(bed, "load", "colours", saved("name,code\npink,900\n"));
    assert_int_equal(query_integer(on(bed, "a"), "SELECT nextval('colours_code_seq')"), 901);
    assert_int_equal(query_integer(on(bed, "b"), "SELECT count(*) FROM colours"), 4);
    assert_string_equal(query_text(on(bed, "a"), "%s", all), query_text(on(bed, "b"), "%s", all));
}

static void loads_on_two_shards(void **state)
{
    (void)state;
    struct testbed *bed = two_shards();

    bad_row_is_named_by_its_line_and_nothing_is_loaded(bed);
    files_as_people_save_them_load_alike(bed);
    empty_people(bed);
    values_arrive_byte_for_byte(bed);
    empty_people(bed);
    reference_rows_reach_every_shard_or_none(bed);
    file_that_does_not_fit_is_refused_with_the_cause(bed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(loads_on_two_shards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
