/* Help, wrong usage, and where shardctl looks for its catalog. None of it needs a server. */
#include "tests/support/cluster/testbed.h"

static void every_command_has_help(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    const char *overview = shardctl_ok(bed, "--help")->out;

    for (const char *const *command =
             LIST("init", "add", "remove", "table", "route", "status", "verify", "check", "resume",
                  "abort", "history", "join", "shard");
         *command; command++) {
        struct process *help = shardctl_ok(bed, *command, "--help");

        assert_contains(overview, *command);
        assert_contains(help->out, text_of(" %s", *command));
        assert_string_equal(help->err, "");
    }
    for (const char *const *verb = LIST("add", "list", "remove"); *verb; verb++)
        assert_contains(shardctl_ok(bed, "table", *verb, "--help")->out,
                        text_of("table %s", *verb));
    assert_false(file_exists(bed->catalog));
}

static void help_of_a_change_lists_its_options(void **state)
{
    (void)state;
    const char *help = shardctl_ok(testbed_new(), "add", "--help")->out;

    for (const char *const *option = LIST("--weight", "--dry-run", "--exact", "--yes"); *option;
         option++)
        assert_contains(help, *option);
}

static void wrong_usage_exits_2_and_says_what_is_wrong(void **state)
{
    (void)state;
    const struct {
        const char *const *arguments;
        const char *mention;
    } cases[] = {
        {LIST("frobnicate"), "frobnicate"},
        {LIST("status", "--frobnicate"), "--frobnicate"},
        {LIST("status", "surplus"), "status"},
        {LIST("status", "--weight", "2"), "--weight"},
        {LIST("status", "--catalog"), "--catalog"},
        {LIST("init", "--placement", "scattered"), "scattered"},
        {LIST("init", "--vnodes", "many"), "--vnodes"},
        {LIST("init", "--placement", "hashed", "--vnodes", "0"), "--vnodes"},
        {LIST("add", "a"), "DSN"},
        {LIST("add", "a", "host=/nonexistent", "--weight", "2x"), "2x"},
        {LIST("remove"), "NAME"},
        {LIST("table", "frobnicate"), "frobnicate"},
        {LIST("table", "add", "orders"), "--key"},
        {LIST("table", "add", "orders", "--key", "id", "--reference"), "--reference"},
        {LIST("join"), "DSN"},
        {LIST("shard", "set", "a"), "--dsn"},
        {LIST("shard", "set", "a", "--replica", "host=/nonexistent", "--no-replicas"), "exclude"},
        {LIST("shard", "set", "a", "--dsn", "host=/nonexistent", "--dsn", "host=/nowhere"), "once"},
        {LIST("route"), "KEY"},
        {LIST("route", "--type", "int", "--table", "orders", "1"), "--table"},
    };
    struct testbed *bed = testbed_new();

    shardctl_ok(bed, "init");
    const char *before = testbed_state(bed);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct process *run = process_expect(
            shardctl_launch(bed, (struct launch){.arguments = cases[i].arguments}), 2);

        assert_contains(run->err, cases[i].mention);
        assert_string_equal(run->out, "");
    }
    assert_string_equal(testbed_state(bed), before);
}

static void no_command_is_wrong_usage(void **state)
{
    (void)state;
    struct process *run = process_expect(shardctl_launch(testbed_new(), (struct launch){0}), 2);

    assert_string_not_equal(run->err, "");
    assert_string_equal(run->out, "");
}

static void options_may_precede_or_follow_the_command(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    shardctl_ok(bed, "init", "--catalog=other.db");
    assert_true(
        json_equal(process_json(shardctl_ok(bed, "--json", "--catalog", "other.db", "status")),
                   process_json(shardctl_ok(bed, "status", "--catalog", "other.db", "--json"))));
}

static void assert_init_creates(const char *file, const char *const *arguments,
                                const char *variable)
{
    struct testbed *bed = testbed_new();
    struct launch launch = {.arguments = arguments, .environment = LIST(variable)};

    file_write(text_of("%s/host.ini", bed->directory), "[catalog]\npath = ini.db\n");
    process_expect(shardctl_launch(bed, launch), 0);
    assert_true(file_exists(text_of("%s/%s", bed->directory, file)));
}

static void flag_beats_environment_beats_ini_file_beats_default(void **state)
{
    (void)state;
    const char *set = "SHARDRING_CATALOG=environment.db", *unset = "SHARDRING_CATALOG";

    assert_init_creates("flag.db", LIST("init", "--config", "host.ini", "--catalog", "flag.db"),
                        set);
    assert_init_creates("environment.db", LIST("init", "--config", "host.ini"), set);
    assert_init_creates("ini.db", LIST("init", "--config", "host.ini"), unset);
    assert_init_creates("shardring.db", LIST("init"), unset);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_command_has_help),
        TEST(help_of_a_change_lists_its_options),
        TEST(wrong_usage_exits_2_and_says_what_is_wrong),
        TEST(no_command_is_wrong_usage),
        TEST(options_may_precede_or_follow_the_command),
        TEST(flag_beats_environment_beats_ini_file_beats_default),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
