/* What each release stored, as saved in tests/formats, is upgraded whole and goes on working. */
#include <stdlib.h>

#include "schema/sql.h"
#include "tests/formats/released.h"
#include "tests/support/cluster/mover.h"

static void forget_services(void *unused)
{
    (void)unused;
    unsetenv("PGSERVICEFILE");
}

static const char *directory_of(int format)
{
    return source_path(text_of("tests/formats/%d", format));
}

/* The saved addresses are service names. */
static struct testbed *restore(const char *saved)
{
    const char *services = "";
    struct testbed *bed = testbed_new();

    for (const char *const *name = LIST("a", "b"); *name; name++) {
        const struct database *shard = testbed_shard(bed, *name);

        database_restore(shard, AS_OPERATOR, file_read(text_of("%s/%s.sql", saved, *name), NULL));
        services = text_of("%s[%s]\nhost=127.0.0.1\nport=%d\ndbname=%s\n", services, *name,
                           shard->server->port, shard->name);
    }
    file_write(text_of("%s/services", bed->directory), services);
    setenv("PGSERVICEFILE", test_defer(forget_services, text_of("%s/services", bed->directory)), 1);
    file_copy(text_of("%s/shardring.db", saved), bed->catalog);
    file_copy(text_of("%s/shardring.db.passwords", saved), text_of("%s.passwords", bed->catalog));
    return bed;
}

static void check_saved(struct testbed *bed)
{
    assert_string_equal(json_text_at(shardctl_json(bed, "status"), "pins.0.key"), "1");
    assert_contains(shardctl_ok(bed, "history")->out, "pin 1 a");
    assert_contains(shardctl_ok(bed, "table", "list")->out, "public.products");
    assert_string_equal(
        shardctl_ok(bed, "sql", "--key", "1", "--csv",
                    "SELECT p.cents FROM orders JOIN products p USING (sku) WHERE customer_id = 1")
            ->out,
        "cents\n480\n");
}

static void check_goes_on(struct testbed *bed)
{
    assert_contains(shardctl_ok(bed, "resume")->out, "weight b 3");
    assert_true(json_number_at(shardctl_json(bed, "status"), "shards.1.weight") == 3);
    assert_int_equal(testbed_assert_placed(bed, "orders", "customer_id"), 20);

    testbed_add(bed, "c");
    shardctl_ok(bed, "sql", "--reference", "DELETE FROM products WHERE sku = 'kettle'");
    shardctl_ok(bed, "remove", "b");
    shardctl_ok(bed, "verify");
    assert_int_equal(testbed_assert_placed(bed, "orders", "customer_id"), 20);
    assert_at_rest(bed);
}

static void every_format_opens_whole_and_goes_on(void **state)
{
    (void)state;
    int newest = 0;

    while (file_exists(directory_of(newest + 1))) {
        struct testbed *bed = restore(directory_of(++newest));

        shardctl_ok(bed, "upgrade");
        check_saved(bed);
        check_goes_on(bed);
    }
    assert_true(newest > 0);
}

/* What a shard stores: its tables' columns, constraints and indexes. */
static const char *tables_of(struct database *database)
{
    return query_text(
        as_operator(database),
        "SELECT format('%%s %%s %%s %%s', relname, relpersistence, relreplident, part)"
        "  FROM pg_class c LEFT JOIN LATERAL ("
        "       SELECT concat_ws(' ', attnum, attname, format_type(atttypid, atttypmod),"
        "                        attnotnull, pg_get_expr(adbin, adrelid))"
        "         FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)"
        "        WHERE attrelid = c.oid AND attnum > 0"
        "       UNION SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = c.oid"
        "       UNION SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = c.oid"
        "       ) AS parts(part) ON true"
        " WHERE relnamespace = 'shardring'::regnamespace AND relkind = 'r' AND relname !~ '^log_'"
        " ORDER BY 1");
}

static void released_steps_still_make_the_tables_that_were_saved(void **state)
{
    (void)state;
    static const struct {
        const char *name, *text;
    } steps[] = {SQL_SHARD_TABLES};

    for (int format = 1; file_exists(directory_of(format)); format++) {
        struct database *saved = database_new(NULL), *made = database_new(NULL);

        database_restore(saved, AS_OPERATOR,
                         file_read(text_of("%s/a.sql", directory_of(format)), NULL));
        for (size_t i = 0; i < sizeof steps / sizeof *steps; i++)
            if (strtol(steps[i].name, NULL, 10) <= format)
                run_sql(as_operator(made), "%s", steps[i].text);
        assert_contains(tables_of(made), "turnstile");
        assert_string_equal(tables_of(made), tables_of(saved));
    }
}

static void assert_refused(struct testbed *bed, const char *const *command, const char *complaint)
{
    const char *before = testbed_state(bed);

    assert_contains(
        process_expect(shardctl_launch(bed, (struct launch){.arguments = command}), 1)->err,
        complaint);
    assert_string_equal(testbed_state(bed), before);
}

static void shard_from_a_backup_of_format_1_is_upgraded(void **state)
{
    (void)state;
    struct testbed *bed = restore(directory_of(1));
    const char *before = testbed_state(bed);

    assert_contains(shardctl_ok(bed, "upgrade", "--dry-run")->out, "from format 1");
    assert_string_equal(testbed_state(bed), before);
    shardctl_ok(bed, "upgrade", "--yes");

    run_sql(as_operator(testbed_shard(bed, "b")),
            "DROP SCHEMA shardring CASCADE; DROP TABLE orders, customers, products");
    database_restore(testbed_shard(bed, "b"), AS_OPERATOR,
                     file_read(text_of("%s/b.sql", directory_of(1)), NULL));
    assert_refused(bed, LIST("resume"), "shard \"b\" needs an upgrade");

    /* A role that may not upgrade it is told so before anything is tried. */
    const char *ini = text_of("%s/application.ini", scratch_directory());
    file_write(ini, "[shard b]\nuser = " APPLICATION_USER "\npassword = " APPLICATION_PASSWORD);
    assert_refused(bed, LIST("upgrade", "--config", ini), "may not upgrade shard \"b\"");

    assert_string_equal(states_of(shardctl_json(bed, "upgrade")), "current upgraded");
    shardctl_ok(bed, "resume");
    assert_shop_is_whole(bed, SHOP_CUSTOMERS);
}

/* Makes it seem that another release has put its functions there. */
static void pretend(PGconn *shard, const char *release)
{
    run_sql(shard,
            "CREATE OR REPLACE FUNCTION shardring.token(key int8) RETURNS int8 RETURN 0;"
            "CALL shardring.define('functions_fingerprint', text 'other');"
            "CALL shardring.define('functions_release', '{%s}'::int[])",
            release);
}

static void functions_are_replaced_only_by_newer_ones(void **state)
{
    (void)state;
    struct testbed *bed = restore(directory_of(1));
    PGconn *b = as_operator(testbed_shard(bed, "b"));

    shardctl_ok(bed, "upgrade");
    const char *upgraded = database_dump(testbed_shard(bed, "b"));

    pretend(b, "0,1,10");
    assert_refused(bed, LIST("resume"), "shardctl upgrade");
    assert_string_equal(states_of(shardctl_json(bed, "upgrade")), "current upgraded");
    assert_string_equal(database_dump(testbed_shard(bed, "b")), upgraded);

    pretend(b, "100,0,0");
    assert_refused(bed, LIST("upgrade"), "newer shardring");
    assert_refused(bed, LIST("resume"), "newer shardring");
    shardctl_ok(bed, "status");

    run_sql(b, "CALL shardring.define('schema_format', 100)");
    assert_refused(bed, LIST("upgrade"), "newer shardring");
    assert_refused(bed, LIST("status"), "newer shardring");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_format_opens_whole_and_goes_on),
        TEST(released_steps_still_make_the_tables_that_were_saved),
        TEST(shard_from_a_backup_of_format_1_is_upgraded),
        TEST(functions_are_replaced_only_by_newer_ones),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
