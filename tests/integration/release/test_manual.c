/*
 * The manual works as written. Each page's fenced blocks become one script, which runs against an
 * installed build and the shop: sh as it is, sql through psql, ini as a file that shardctl loads,
 * and c as a program. Only a block of make commands is left out, for .ci/run has those.
 */
#include <glob.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/install.h"
#include "tests/support/stages/gateway_stage.h"
#include "tests/support/stages/shop_stage.h"

/* What the page takes for granted, as commands to run before the block that holds `cue`. */
struct given {
    const char *cue, *commands;
};

struct page {
    const char *path;
    const char *(*stage)(struct testbed *bed); /* returns assignments for the script */
    struct given givens[2];
    const char *calls;     /* an expression that calls the page's C functions */
    const char *then;      /* commands to run at the end */
    const char *prints[2]; /* parts of the script's output */
};

static const char *one_database(struct testbed *bed)
{
    shop_stock(bed);
    return "";
}

static const char *two_shards(struct testbed *bed)
{
    shop_found(bed);
    testbed_add(bed, "b");
    return "";
}

static const char *with_standby(struct testbed *bed)
{
    struct database *primary = testbed_use(bed, "a", database_new(server_new(NULL, NULL)));

    two_shards(bed);

    const struct database *standby = database_on(primary, server_standby(primary->server));
    return text_of("STANDBY='%s' ADMIN='%s'", standby->dsn, database_dsn(standby, AS_SUPERUSER));
}

static const char *with_empty_database(struct testbed *bed)
{
    two_shards(bed);
    return text_of("GATEWAY='%s' ANALYST=" APPLICATION_USER,
                   gateway_prepare(bed, NULL, WITH_OPERATOR_CLASSES)->dsn);
}

static const char *new_server(struct testbed *bed)
{
    (void)bed;
    return text_of("DB1='%s'",
                   server_dsn(server_new(NULL, NULL), "postgres", SUPERUSER, SUPERUSER_PASSWORD));
}

#define DROP(dsn)                                      \
    "psql \"$ADMIN\" -c \"DROP DATABASE $(psql \"" dsn \
    "\" -Atc 'SELECT current_database()') (FORCE)\"\n"

/* These pages run in the order below on one two_shards, so each sees what the others left. */
#define SHARED NULL

static const struct page pages[] = {
    {"README.md", .stage = one_database, .prints = {"\n1 orders\n"}},
    {"docs/starting/installing.md", .stage = SHARED,
     .givens =
         {{"cc ",
           "echo 'void shardring_close(void *); int main(void) { shardring_close(0); }' >app.c"}}},
    {"docs/starting/splitting.md", .stage = one_database},
    {"docs/operator/monitoring.md", .stage = SHARED, .then = "cat shardring.prom",
     .prints = {"shardring_epoch"}},
    {"docs/operator/indexes.md", .stage = SHARED, .prints = {"cluster-wide  ready"}},
    {"docs/application/fan-out.md", .stage = SHARED,
     .calls = "count_orders(router, &total, &error) && total == 100 && "
              "(rows = largest_orders(router, \"10\", \"95\", &error)) && PQntuples(rows) == 5"},
    {"docs/application/library.md", .stage = SHARED, .givens = {{"open_shop", "touch shop.ini"}},
     .calls = "(other = open_shop(&error)) && (rows = read_credit(other, \"42\", &error)) && "
              "sell_tea(router, &error)"},
    {"docs/application/event-loops.md", .stage = SHARED,
     .calls = "count_customers(router, &total, &error) && total == 3"},
    {"docs/application/several-keys.md", .stage = SHARED, .calls = "transfer(router, &error)"},
    {"docs/application/unique-values.md", .stage = SHARED,
     .calls = "sign_up(router, \"new@example.com\", &error) && "
              "log_in(router, \"new@example.com\", &rows, &error) && PQntuples(rows) == 1"},
    {"docs/application/reference-tables.md", .stage = SHARED,
     .calls = "add_product(router, \"cup\", &error)"},
    {"docs/application/routing.md", .stage = SHARED,
     .givens = {{"enter", "DB1=$(psql \"$DB1\" -Atc \"SELECT address FROM shardring.ranges\n"
                          "                          WHERE shardring.token(42) <@ tokens\")\n"
                          "export PGUSER=" APPLICATION_USER " PGPASSWORD=" APPLICATION_PASSWORD "\n"
                          "echo \"SELECT *, shardring.token(42) FROM shardring.ranges\n"
                          "        WHERE shardring.token(42) <@ tokens \\\\gset\" >$PSQLRC"}}},
    {"docs/operator/changes.md", .stage = two_shards},
    {"docs/operator/gateway.md", .stage = with_empty_database, .prints = {"(10 rows)", " tea "}},
    {"docs/operator/hosts.md", .stage = with_standby,
     .givens = {{"join", "rm shardring.db*"},
                {"--dsn", "psql \"$ADMIN\" -c 'SELECT pg_promote()'"}}},
    {"docs/operator/recovery.md", .stage = two_shards,
     .givens = {{"pg_restore", DROP("$DB2")},
                {"lost=", DROP("$DB3") "DB3=$DB4; pg_restore --dbname=\"$DB3\" b.dump"}},
     .then = "psql \"$DB1\" -Atc \"SELECT count(*) || ' orders' FROM orders\"",
     .prints = {"start empty", "\n100 orders\n"}},
    {"docs/operator/schema-changes.md", .stage = SHARED,
     .givens = {{"migration.sql", "echo 'CREATE INDEX ON orders (sku)' >migration.sql"},
                {"--local", "shardctl ddl 'CREATE TABLE schema_migrations (version text);"
                            "              CREATE TABLE ar_internal_metadata (key text)'"}}},
    {"docs/operator/security.md", .stage = new_server, .prints = {"CREATE DATABASE"}},
    {"docs/operator/sql.md", .stage = two_shards},
    {"docs/operator/load.md", .stage = SHARED,
     .givens = {{"load", "printf 'customer_id,reference,sku,cents\\n1,csv,tea,1\\n' >orders.csv\n"
                         "sed s/csv/tsv/ orders.csv | tr , '\\t' | gzip >orders.tsv.gz"}}},
    {"docs/reference/settings.md", .stage = SHARED},
};

struct block {
    const char *language, *text;
};

/* The next fenced block that has a language. Cuts up the text at `*rest`, and moves on. */
static bool next_block(char **rest, struct block *block)
{
    for (char *fence; (fence = strstr(*rest, "\n```"));) {
        *rest = fence + strlen("\n```");
        block->language = strsep(rest, "\n");
        block->text = *rest;
        *rest = strstr(*rest, "\n```");
        assert_non_null(*rest);
        *(*rest)++ = '\0';
        if (*block->language && strncmp(block->text, "make ", strlen("make ")) != 0)
            return true;
    }
    return false;
}

static const char *as_input(const char *command, const char *text)
{
    return text_of("%s <<'BLOCK'\n%s\nBLOCK", command, text);
}

static const char *commands_for(struct block block)
{
    if (strcmp(block.language, "sql") == 0)
        return as_input("psql -v ON_ERROR_STOP=1 \"$DB1\"", block.text);
    if (strcmp(block.language, "ini") == 0)
        return as_input("shardctl status --catalog shardring.db --config /dev/stdin", block.text);
    if (strcmp(block.language, "c") == 0)
        return as_input("cat >>page.c", block.text);
    assert_string_equal(block.language, "sh");
    return block.text;
}

static const char *main_that_calls(const char *calls)
{
    return text_of(
        "shardring *router, *other; shardring_error *error; PGresult *rows; long total;\n"
        "int main(void) {\n"
        "    bool ok = (router = shardring_open(NULL, NULL, &error)) && %s;\n"
        "    if (error) fputs(shardring_error_message(error), stderr);\n"
        "    PQclear(rows); shardring_close(other); shardring_close(router);\n"
        "    return !ok;\n"
        "}",
        calls);
}

static const char *script_of(const struct page *page)
{
    char *rest = file_read(source_path(page->path), NULL);
    const struct given *given = page->givens, *end = given + sizeof page->givens / sizeof *given;
    const char *script = "";

    for (struct block block; next_block(&rest, &block);) {
        if (given < end && given->cue && strstr(block.text, given->cue))
            script = text_of("%s%s\n", script, given++->commands);
        script = text_of("%s%s\n", script, commands_for(block));
    }
    assert_true(given == end || !given->cue);
    if (page->calls)
        script = text_of("%s%s\n", script, as_input("cat >>page.c", main_that_calls(page->calls)));
    return text_of("%s"
                   "if [ -f page.c ]; then\n"
                   "    cc -Wall -Werror -include shardring.h -include stdlib.h -o page page.c"
                   "        $(pkg-config --cflags --libs shardring)\n"
                   "    ./page\n"
                   "fi\n%s\n",
                   script, page->then ? page->then : "");
}

static void run_page(const struct page *page, const char *prefix, struct testbed *bed,
                     const char *assignments)
{
    const char *script = script_of(page);

    file_write(text_of("%s/page.sh", prefix),
               text_of("cc() { command " BUILD_COMPILER " \"$@\"; }\n"
                       "cd '%s'; export PATH='%s':$PATH PSQLRC=psqlrc; rm -f psqlrc page.c\n"
                       "DB1='%s' DB2='%s' DB3='%s' DB4='%s' ADMIN='%s'\n%s\n%s",
                       bed->directory, postgres_bin(), testbed_dsn(bed, "a"), testbed_dsn(bed, "b"),
                       strstr(script, "DB3") ? testbed_dsn(bed, "c") : "",
                       strstr(script, "DB4") ? testbed_dsn(bed, "d") : "",
                       database_dsn(testbed_shard(bed, "a"), AS_SUPERUSER), assignments, script));

    const char *output = run_in(prefix, "sh -ex page.sh");
    for (size_t i = 0; i < sizeof page->prints / sizeof *page->prints && page->prints[i]; i++)
        assert_contains(output, page->prints[i]);
}

static struct testbed *readers_testbed(void)
{
    struct testbed *bed = testbed_new();

    bed->catalog = text_of("%s/shardring.db", bed->directory);
    return bed;
}

static void page_works_as_written(void **state)
{
    const struct page *page = *state;
    struct testbed *bed = readers_testbed();

    run_page(page, installed(), bed, page->stage(bed));
}

static void pages_that_share_a_cluster_work_as_written(void **state)
{
    (void)state;
    struct testbed *bed = readers_testbed();
    const char *prefix = installed(), *assignments = two_shards(bed);

    for (size_t i = 0; i < sizeof pages / sizeof *pages; i++)
        if (pages[i].stage == SHARED) {
            print_message("%s\n", pages[i].path);
            run_page(&pages[i], prefix, bed, assignments);
        }
}

static void free_glob(void *found)
{
    globfree(found);
}

/* The pages at the top, each folder's README, and every page under docs/. */
static char **all_pages(void)
{
    glob_t *found = test_defer(free_glob, test_memory(sizeof *found));

    assert_int_equal(glob(source_path("{*,*/README,docs/*/*}.md"), GLOB_BRACE, NULL, found), 0);
    return found->gl_pathv;
}

static void every_page_with_a_block_is_run(void **state)
{
    (void)state;
    const char *covered = "";

    for (size_t i = 0; i < sizeof pages / sizeof *pages; i++)
        covered = text_of("%s %s", covered, source_path(pages[i].path));
    for (char **path = all_pages(); *path; path++)
        if (next_block(&(char *){file_read(*path, NULL)}, &(struct block){0}))
            assert_contains(covered, *path);
}

static void index_lists_every_page(void **state)
{
    (void)state;
    const char *index = file_read(source_path("docs/README.md"), NULL);
    const char *docs = source_path("docs/");

    for (char **path = all_pages(); *path; path++)
        if (strncmp(*path, docs, strlen(docs)) == 0 && strchr(*path + strlen(docs), '/'))
            assert_contains(index, text_of("](%s)", *path + strlen(docs)));
}

/* The architecture page says where code goes, so each path that it quotes must exist. */
static void architecture_names_real_paths(void **state)
{
    (void)state;
    char *rest = file_read(source_path("docs/internals/architecture.md"), NULL);

    while (strsep(&rest, "`") && rest) {
        const char *quoted = strsep(&rest, "`");

        if (strchr(quoted, '/') && !strpbrk(quoted, " \n*") && !file_exists(source_path(quoted)))
            test_fail("the architecture page names %s, which does not exist", quoted);
    }
}

static bool has_heading(char *page, const char *anchor)
{
    for (char *line; (line = strsep(&page, "\n"));) {
        char *end = line;

        /* An anchor has no punctuation. */
        for (const char *letter = line; *letter; letter++)
            if (!strchr(",.:?'`", *letter))
                *end++ = (char)(*letter == ' ' ? '-' : *letter | 0x20);
        *end = '\0';
        if (*line == '#' && strcmp(line + strspn(line, "#") + 1, anchor) == 0)
            return true;
    }
    return false;
}

static void every_link_leads_somewhere(void **state)
{
    (void)state;
    for (char **path = all_pages(); *path; path++)
        for (const char *link = file_read(*path, NULL); (link = strstr(link, "]("));) {
            link += strlen("](");

            char *anchor = text_of("%.*s", (int)strcspn(link, ")"), link);
            const char *name = strsep(&anchor, "#");
            const char *file =
                *name ? text_of("%s/%s", dirname(text_of("%s", *path)), name) : *path;

            if (!strstr(name, "://") &&
                !(file_exists(file) && (!anchor || has_heading(file_read(file, NULL), anchor))))
                test_fail("%s has a dead link to %s#%s", *path, name, anchor ? anchor : "");
        }
}

int main(void)
{
    struct CMUnitTest tests[5 + sizeof pages / sizeof *pages] = {
        TEST(every_page_with_a_block_is_run),
        TEST(every_link_leads_somewhere),
        TEST(index_lists_every_page),
        TEST(architecture_names_real_paths),
        TEST(pages_that_share_a_cluster_work_as_written),
    };
    size_t count = 5;

    for (size_t i = 0; i < sizeof pages / sizeof *pages; i++)
        if (pages[i].stage != SHARED)
            tests[count++] = TEST_CASE(pages[i].path, page_works_as_written, &pages[i]);
    return _cmocka_run_group_tests("tests", tests, count, NULL, NULL);
}
