/* A router whose map is out of date, and the logins that it needs to catch up. */
#include <sqlite3.h>
#include <string.h>

#include "router/base/text.h"
#include "router/host/catalog.h"
#include "router/login/keyring.h"
#include "router/map/map_rows.h"
#include "tests/support/stages/router_stage.h"

static const char where[] = "SELECT shard FROM shardring.cluster";

/* Gives LOW to a new shard, c. Tells a and c, but not b. */
static struct database *move_low_to_c(struct stage *stage)
{
    struct database *c = stage_add(stage, "c", NULL);

    stage_assign(stage, LOW, "c");
    stage_tell(stage, c);
    stage_tell(stage, stage->a);
    return c;
}

static void rewrite_catalog(const struct stage *stage)
{
    struct catalog *catalog = catalog_open(stage->catalog, true, NULL);

    assert_true(catalog_write_map(catalog, stage->map, NULL));
    catalog_close(catalog);
}

static void set_address(struct stage *stage, const char *name, const char *address)
{
    assert_true(text_set(&map_shard(stage->map, name)->address, address));
    stage->map->revision++;
}

static void shard_hands_over_its_whole_map(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);

    stage->map->shards[1].weight = 0.25;
    assert_true(map_add_replica(&stage->map->shards[1], "host=z") &&
                map_add_replica(&stage->map->shards[1], "host=y"));
    assert_true(map_add_pin(stage->map, LOW, "2", "b"));
    stage_assign(stage, LOW, "b");
    stage_tell(stage, stage->a);

    struct map *map = map_from_result(query_rows(as_application(stage->a), "%s", map_query), NULL);
    assert_int_equal(map->revision, stage->map->revision);
    assert_int_equal(map->ring->count, 4);
    assert_memory_equal(map->ring->vnodes, stage->map->ring->vnodes, 4 * sizeof(struct vnode));
    assert_true(map->shards[1].weight == 0.25);
    assert_string_equal(map->shards[1].replicas[0], "host=z");
    assert_string_equal(map->tables[0].key, "key");
    assert_int_equal(map->pins[0].key.token, LOW.token);
    map_free(map);
}

static void stale_router_is_redirected_and_writes_once(void **state)
{
    (void)state;
    static const char insert[] = "INSERT INTO items VALUES (2, NULL)";
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, NULL), *other = stage_router(stage, NULL);
    const char *old_name = shardring_locate(router, LOW);

    for (int i = 0; i < 10; i++)
        exec_ok(router, LOW, insert);
    struct database *c = move_low_to_c(stage);
    exec_ok(router, LOW, insert);

    assert_int_equal(query_integer(as_operator(stage->a), "SELECT count(*) FROM items"), 10);
    assert_int_equal(query_integer(as_operator(c), "SELECT count(*) FROM items"), 1);
    assert_string_equal(old_name, "a");
    assert_string_equal(shardring_locate(stage_router(stage, NULL), LOW), "c"); /* it was saved */

    PGconn *connection = begin_ok(other, LOW, SHARDRING_SERIALIZABLE);
    assert_string_equal(query_text(connection, where), "c");
    assert_true(shardring_commit(other, connection, NULL));
}

static struct link *put_behind_link(struct stage *stage, const char *name, struct database *shard)
{
    struct link *link = link_new(shard->server, 5);

    set_address(stage, name,
                link_dsn(link, text_of("postgresql://%s", strchr(shard->dsn, '@') + 1)));
    return link;
}

static void redirect_takes_few_round_trips(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    struct link *a = put_behind_link(stage, "a", stage->a);
    struct link *b = put_behind_link(stage, "b", stage->b);

    rewrite_catalog(stage);
    shardring *router = stage_router(stage, LIST("statement_timeout", "1min"));
    exec_ok(router, LOW, where);
    stage_assign(stage, LOW, "b");
    stage_tell(stage, stage->b);
    stage_tell(stage, stage->a);

    const int64_t before = link_round_trips(a);
    assert_string_equal(exec_ok(router, LOW, "SHOW statement_timeout"), "1min");
    /* The refusal and the map; then four for the login, the identity, and the statement. */
    assert_in_range(link_round_trips(a) - before, 2, 2);
    assert_in_range(link_round_trips(b), 2, 6);
}

static void any_statement_brings_news_of_a_newer_map(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, NULL);

    move_low_to_c(stage);
    assert_string_equal(exec_ok(router, shardring_key_int(-1), where), "a");
    assert_string_equal(shardring_locate(router, LOW), "c");
    assert_string_equal(exec_ok(router, HIGH, where), "b"); /* whose map is older */
    assert_string_equal(shardring_locate(router, LOW), "c");
}

static void locked_catalog_does_not_fail_a_redirect(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, NULL);
    struct catalog *catalog = catalog_open(stage->catalog, true, NULL);

    assert_int_equal(sqlite3_exec(catalog->db, "BEGIN EXCLUSIVE", NULL, NULL, NULL), SQLITE_OK);
    move_low_to_c(stage);
    assert_string_equal(exec_ok(router, LOW, where), "c");
    catalog_close(catalog);
}

static void shard_that_refuses_without_a_newer_map_is_bypassed(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, LIST("wait_timeout", "200ms"));
    shardring *patient = stage_router(stage, NULL);

    run_sql(as_operator(stage->a), "CALL shardring.define('settled', '{}'::int8multirange)");
    assert_contains(shardring_error_message(exec_fails(router, LOW, where, SHARDRING_UNAVAILABLE)),
                    "refuses the key");

    stage_assign(stage, LOW, "b");
    stage_tell(stage, stage->b);
    assert_string_equal(exec_ok(patient, LOW, where), "b");
}

static void older_catalog_is_never_adopted(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    const char *old = text_of("%s.old", stage->catalog);
    shardring *router = stage_router(stage, NULL);

    file_copy(stage->catalog, old);
    move_low_to_c(stage);
    exec_ok(router, LOW, where);
    file_copy(old, stage->catalog);
    exec_fails(router, shardring_key_text("x", 1), where, SHARDRING_MISUSE); /* asks everyone */
    assert_string_equal(shardring_locate(router, LOW), "c");
}

static void key_of_a_newly_registered_kind_is_accepted(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, NULL);

    assert_true(
        map_add_table(stage->map, 2, "public.names", TABLE_SHARDED, "name", SHARDRING_KEY_TEXT));
    stage->map->revision++;
    stage_tell(stage, stage->a);
    assert_string_equal(exec_ok(router, shardring_key_text("ALFKI", 5), where), "b");
}

static void router_whose_shard_was_switched_off_asks_the_others(void **state)
{
    (void)state;
    struct stage *stage = stage_new(server_new(NULL, NULL), NULL);
    shardring *router = stage_router(stage, NULL);

    stage_assign(stage, LOW, "b");
    stage_tell(stage, stage->b);
    server_stop(stage->a->server);
    assert_string_equal(exec_ok(router, LOW, where), "b");
}

static void router_that_reaches_nobody_reads_its_catalog_or_says_to_join(void **state)
{
    (void)state;
    struct server *old = server_new(NULL, NULL);
    struct stage *stage = stage_new(old, old);
    shardring *router = stage_router(stage, NULL), *later = stage_router(stage, NULL);

    move_low_to_c(stage);
    server_stop(old);
    assert_contains(shardring_error_hint(exec_fails(router, LOW, where, SHARDRING_UNAVAILABLE)),
                    "shardctl join");
    rewrite_catalog(stage);
    assert_string_equal(exec_ok(later, LOW, where), "c");
}

static void connections_to_a_removed_shard_are_closed(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    shardring *router = stage_router(stage, NULL);
    PGconn *lent = begin_ok(router, HIGH, 0);

    exec_ok(router, HIGH, where);
    await_connections(stage->b, 2);
    map_set_ring(stage->map, ring_build(&(struct vnode){0, 0}, 1));
    map_remove_shard(stage->map, map_shard(stage->map, "b"));
    stage->map->revision++;
    stage_tell(stage, stage->a);

    exec_ok(router, LOW, where);
    await_connections(stage->b, 1);
    assert_true(shardring_commit(router, lent, NULL));
    await_connections(stage->b, 0);
}

static void address_that_leads_elsewhere_is_refused(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    const char *a = text_of("%s", stage->map->shards[0].address);
    const struct {
        const char *address, *change, *complaint;
    } cases[] = {
        {stage->map->shards[1].address, "format = 1", "leads to shard \"b\""},
        {text_of("%s dbname=postgres", a), "format = 1", "not a shard"},
        {a, "format = 2", "newer version"},
        {a, "id = gen_random_uuid()", "another cluster"},
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        set_address(stage, "a", cases[i].address);
        rewrite_catalog(stage);
        run_sql(as_operator(stage->a), "UPDATE shardring.cluster SET %s", cases[i].change);
        assert_contains(shardring_error_message(
                            exec_fails(stage_router(stage, NULL), LOW, where, SHARDRING_MISUSE)),
                        cases[i].complaint);
    }
}

static void address_with_several_hosts_ends_on_the_primary(void **state)
{
    (void)state;
    struct server *primary = server_new(NULL, NULL), *frozen = server_new(NULL, NULL);
    struct stage *stage = stage_new(primary, NULL);
    struct server *standby = server_standby(primary);

    set_address(stage, "a",
                text_of("host=127.0.0.1 port=%d dbname=%s", standby->port, stage->a->name));
    rewrite_catalog(stage);
    exec_fails(stage_router(stage, NULL), LOW, where, SHARDRING_UNAVAILABLE);

    set_address(stage, "a",
                text_of("host=127.0.0.1,127.0.0.1,127.0.0.1 port=%d,%d,%d dbname=%s", frozen->port,
                        standby->port, primary->port, stage->a->name));
    rewrite_catalog(stage);
    server_freeze(frozen);

    shardring *router = stage_router(stage, LIST("connect_timeout", "2s"));
    assert_string_equal(exec_ok(router, LOW, "SELECT inet_server_port()"),
                        text_of("%d", primary->port));
    server_stop(primary);
    server_promote(standby);
    assert_string_equal(exec_ok(router, LOW, "SELECT inet_server_port()"),
                        text_of("%d", standby->port));
}

/* As shardctl leaves it: the catalog names the operator, whose password is stored for shard a. */
static void store_operator_login(struct stage *stage)
{
    struct config *config = config_load(NULL, NULL);
    struct keyring *keyring = keyring_open(stage->catalog, config, KEYRING_OPERATOR, NULL);

    assert_true(keyring_set(keyring, "a", OPERATOR_USER, "password=" OPERATOR_PASSWORD, NULL));
    assert_true(keyring_save(keyring, NULL));
    keyring_close(keyring);
    config_free(config);
    assert_true(text_set(&stage->map->shards[0].user, OPERATOR_USER));
    rewrite_catalog(stage);
}

static void unheard_of_shard_gets_the_login_of_the_one_that_told_of_it(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);

    store_operator_login(stage);
    shardring *router = open_router(stage->catalog, NULL);
    move_low_to_c(stage);
    assert_string_equal(exec_ok(router, LOW, "SELECT shard || ' ' || user FROM shardring.cluster"),
                        "c " OPERATOR_USER);
}

static void shard_with_no_login_of_its_own_borrows_one(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);

    store_operator_login(stage);
    assert_string_equal(exec_ok(open_router(stage->catalog, NULL), HIGH, "SELECT user"),
                        OPERATOR_USER);
}

static void stored_password_is_not_sent_for_another_user(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);

    store_operator_login(stage);
    shardring *router = open_router(stage->catalog, LIST("user", APPLICATION_USER));
    const shardring_error *error = exec_fails(router, LOW, where, SHARDRING_UNAVAILABLE);

    assert_contains(shardring_error_message(error), "no password supplied");
    assert_contains(shardring_error_hint(error), ".pgpass");
}

static void shards_own_section_beats_the_routers_credentials(void **state)
{
    (void)state;
    struct stage *stage = stage_new(NULL, NULL);
    const char *path = text_of("%s/host.ini", scratch_directory());

    file_write(path, text_of("[shard b]\ndsn = %s\n", stage->b->dsn));
    shardring *router = stage_router(stage, LIST("config", path));
    assert_string_equal(exec_ok(router, LOW, "SELECT user"), APPLICATION_USER);
    assert_string_equal(exec_ok(router, HIGH, "SELECT user"), OPERATOR_USER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(stale_router_is_redirected_and_writes_once),
        TEST(any_statement_brings_news_of_a_newer_map),
        TEST(locked_catalog_does_not_fail_a_redirect),
        TEST(shard_that_refuses_without_a_newer_map_is_bypassed),
        TEST(older_catalog_is_never_adopted),
        TEST(key_of_a_newly_registered_kind_is_accepted),
    };
    /* These are about the addresses, logins and connections that a pooler would stand in for. */
    const struct CMUnitTest direct_tests[] = {
        TEST(shard_hands_over_its_whole_map),
        TEST(redirect_takes_few_round_trips),
        TEST(router_whose_shard_was_switched_off_asks_the_others),
        TEST(router_that_reaches_nobody_reads_its_catalog_or_says_to_join),
        TEST(connections_to_a_removed_shard_are_closed),
        TEST(address_that_leads_elsewhere_is_refused),
        TEST(address_with_several_hosts_ends_on_the_primary),
        TEST(unheard_of_shard_gets_the_login_of_the_one_that_told_of_it),
        TEST(shard_with_no_login_of_its_own_borrows_one),
        TEST(stored_password_is_not_sent_for_another_user),
        TEST(shards_own_section_beats_the_routers_credentials),
    };

    return cmocka_run_group_tests(direct_tests, NULL, NULL) +
           run_direct_and_pooled(tests, LENGTH(tests));
}
