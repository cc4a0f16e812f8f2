/* pin, unpin, weight, add --from, and several shards in one change. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "migrations/journal/journal.h"
#include "migrations/plan/proposal.h"
#include "tests/support/cluster/workload.h"

static const char *owner(struct testbed *bed, const char *key)
{
    return json_text_at(shardctl_json(bed, "route", key), "routes.0.shard");
}

static const char *other_than(const char *shard)
{
    return strcmp(shard, "a") == 0 ? "b" : "a";
}

static size_t count_at(json_t *document, const char *path)
{
    return json_array_size(json_at(document, path));
}

static size_t pin_count(struct testbed *bed)
{
    return count_at(shardctl_json(bed, "status"), "pins");
}

static void assert_share(json_t *plan, int shard, double share)
{
    assert_true(fabs(json_number_at(plan, text_of("shards.%d.share_after", shard)) - share) <
                0.005);
}

static void assert_pin_holds_through_later_changes(const char *const *init)
{
    struct testbed *bed = testbed_new(), *host = testbed_new();

    process_expect(shardctl_launch(bed, (struct launch){.arguments = init}), 0);
    database_define(testbed_shard(bed, "a"), workload_schema);
    testbed_add(bed, "a");
    shardctl_ok(bed, "table", "add", "accounts", "entries", "--key", "account_id");
    testbed_add(bed, "b");
    struct workload *workload = workload_start(bed, (struct workload_options){.accounts = 16});
    const char *home = owner(bed, "1"), *away = other_than(home);

    assert_int_equal(count_at(shardctl_json(bed, "pin", "1", home), "moves"), 0);
    assert_int_equal(pin_count(bed), 1);
    assert_true(json_integer_at(shardctl_json(bed, "pin", "0x01", away), "moves.0.rows") > 0);
    assert_int_equal(pin_count(bed), 1);
    shardctl_ok(bed, "unpin", "+1");
    assert_string_equal(owner(bed, "1"), home);
    assert_contains(shardctl_fails(bed, "unpin", "1")->err, "is not pinned");

    shardctl_ok(bed, "pin", "1", away);
    shardctl_ok(bed, "add", "c", testbed_dsn(bed, "c"), "--weight", "20");
    shardctl_ok(bed, "weight", away, "0.01");
    shardctl_ok(bed, "rebalance");
    assert_contains(shardctl_fails(bed, "remove", away)->err, "`shardctl unpin 1`");
    assert_contains(shardctl_fails(bed, "pin", "4294967296", "c")->err, "shares its token");
    assert_contains(shardctl_fails(bed, "unpin", "4294967296")->err, "shares its token");
    shardctl_ok(host, "join", testbed_dsn(bed, "c"));
    assert_string_equal(owner(host, "1"), away);
    assert_contains(shardctl_ok(host, "status")->out, "PINNED KEY");

    shardctl_ok(bed, "unpin", "1");
    assert_string_not_equal(owner(bed, "1"), away);
    assert_int_equal(pin_count(host), 0);
    workload_await(workload, 10);
    workload_check(workload);
}

static void pin_holds_on_a_balanced_ring(void **state)
{
    (void)state;
    assert_pin_holds_through_later_changes(LIST("init"));
}

static void pin_holds_on_a_hashed_ring(void **state)
{
    (void)state;
    if (!getenv("SOAK"))
        test_skip("part of make soak");
    assert_pin_holds_through_later_changes(LIST("init", "--placement", "hashed", "--vnodes", "8"));
}

/* Starts a pin, and kills it while it waits for an older transaction on the key's shard. */
static void interrupt_pin(struct testbed *bed, const char *key, const char *shard)
{
    PGconn *older = as_superuser(testbed_shard(bed, owner(bed, key)));

    run_sql(older, "BEGIN; LOCK accounts IN ROW EXCLUSIVE MODE; SELECT pg_current_xact_id()");
    struct process *pin = shardctl_start(bed, "pin", key, shard);
    process_await(pin, "waiting for");
    process_signal(pin, SIGKILL);
    process_wait(pin);
    run_sql(older, "COMMIT");
}

static void stopped_pin_is_aborted_or_resumed_and_a_lost_one_dropped(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    workload_found(bed);
    testbed_add(bed, "b");
    const char *home = owner(bed, "-5"), *away = other_than(home);

    interrupt_pin(bed, "-5", away);
    shardctl_ok(bed, "abort");
    assert_int_equal(pin_count(bed), 0);
    assert_string_equal(owner(bed, "-5"), home);

    interrupt_pin(bed, "-5", away);
    shardctl_ok(bed, "resume");
    interrupt_pin(bed, "-5", home);
    shardctl_ok(bed, "abort");
    assert_string_equal(json_text_at(shardctl_json(bed, "status"), "pins.0.shard"), away);

    PGconn *survivor = as_superuser(testbed_shard(bed, home));
    run_sql(survivor, "DROP DATABASE %s WITH (FORCE)",
            PQdb(as_superuser(testbed_shard(bed, away))));
    assert_contains(shardctl_ok(bed, "remove", away, "--lost", "--dry-run")->out,
                    text_of("key \"-5\" to shard \"%s\" would be dropped", away));
    assert_contains(shardctl_ok(bed, "remove", away, "--lost", "--yes")->out, "was dropped");
    assert_int_equal(pin_count(bed), 0);
}

/* Such a change has no step to stop in, so the test opens it as a killed operator leaves it. */
static void aborted_pin_that_moves_nothing_leaves_no_pin(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    workload_found(bed);
    struct config *config = config_load(NULL, NULL);
    struct cluster *cluster =
        cluster_open(bed->catalog, config, ACCESS_OPERATE, (struct observer){0}, NULL);
    struct proposal *proposal = proposal_begin(cluster, (struct proposal_options){0}, NULL);

    assert_true(map_add_pin(proposal->target, shardring_key_int(7), "7", "a"));
    struct change *change =
        change_new(CHANGE_MOVES, proposal->previous, "pin 7 a", proposal->target);
    assert_true(journal_write(cluster, change, true, NULL));
    change_free(change);
    proposal_free(proposal);
    cluster_close(cluster);
    config_free(config);

    assert_contains(shardctl_ok(bed, "abort")->out, "Aborted: pin 7 a");
    assert_int_equal(pin_count(bed), 0);
}

static void odd_text_key_stays_text(void **state)
{
    (void)state;
    static const char key[] = "<b>'$(x)\033[2J\n\xc2\x9b\\é";
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE notes (author text PRIMARY KEY)");
    shardctl_ok(bed, "table", "add", "notes", "--key", "author");
    testbed_add(bed, "b");
    const char *away = other_than(owner(bed, key));
    const struct process *runs[4];

    runs[0] = shardctl_ok(bed, "pin", key, away);
    runs[1] = shardctl_ok(bed, "status");
    runs[2] = shardctl_ok(bed, "history");
    runs[3] = shardctl_fails(bed, "remove", away);
    for (size_t i = 0; i < LENGTH(runs); i++) {
        const char *said = text_of("%s%s", runs[i]->out, runs[i]->err);

        assert_contains(said, "<b>");
        assert_null(strpbrk(said, "\033\x9b"));
    }
    assert_string_equal(json_text_at(shardctl_json(bed, "status"), "pins.0.key"), key);

    const char *hinted = strstr(runs[3]->err, "`shardctl unpin ") + strlen("`shardctl unpin ");
    assert_string_equal(
        run_program("bash", "-c", text_of("printf %%s %.*s", (int)strcspn(hinted, "`"), hinted))
            ->out,
        key);
    assert_contains(shardctl_fails(bed, "pin", "--type", "int", "1", "a")->err, "no table has");
}

/* Every move is to one of `names`, or from one, and none is between two of them. */
static void assert_trades(json_t *plan, const char *names)
{
    assert_true(count_at(plan, "moves") > 0);
    for (size_t i = 0; i < count_at(plan, "moves"); i++)
        assert_true(!strstr(names, json_text_at(plan, text_of("moves.%zu.source", i))) !=
                    !strstr(names, json_text_at(plan, text_of("moves.%zu.target", i))));
}

static void only_the_named_shards_trade(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    workload_found(bed);
    struct workload *workload = workload_start(bed, (struct workload_options){0});
    json_t *plan =
        shardctl_json(bed, "add", "b", testbed_dsn(bed, "b"), "c", testbed_dsn(bed, "c"));
    assert_trades(plan, "bc");

    const char *dsn = testbed_dsn(bed, "d");
    assert_contains(shardctl_fails(bed, "add", "d", dsn, "--from", "a,d")->err, "no shard \"d\"");
    plan = shardctl_json(bed, "add", "d", dsn, "--from", "a");
    assert_int_equal(count_at(plan, "moves"), 1);
    assert_trades(plan, "a");
    assert_share(plan, 3, 1.0 / 6);

    assert_int_equal(count_at(shardctl_json(bed, "weight", "a", "1"), "moves"), 0);
    assert_contains(shardctl_ok(bed, "weight", "a", "0.9", "--dry-run")->err, "gains keys");
    assert_contains(shardctl_fails(bed, "weight", "a", "0")->err, "shardctl remove a");
    process_expect(shardctl_start(bed, "weight", "a", "2", "a", "3"), 2);
    plan = shardctl_json(bed, "weight", "a", "3");
    assert_trades(plan, "a");
    assert_share(plan, 0, 0.5);

    assert_trades(shardctl_json(bed, "remove", "a", "b"), "ab");
    workload_await(workload, 10);
    workload_check(workload);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(pin_holds_on_a_balanced_ring),
        TEST(pin_holds_on_a_hashed_ring),
        TEST(stopped_pin_is_aborted_or_resumed_and_a_lost_one_dropped),
        TEST(aborted_pin_that_moves_nothing_leaves_no_pin),
        TEST(odd_text_key_stays_text),
        TEST(only_the_named_shards_trade),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
