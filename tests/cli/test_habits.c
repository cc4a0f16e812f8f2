/* What people expect of any command: a version, guesses, colours, manual pages and completion. */
#include <string.h>

#include "tests/support/cluster/testbed.h"
#include "tests/support/install.h"

static void version_is_that_of_the_pkg_config_file(void **state)
{
    (void)state;
    const char *prefix = installed();

    assert_string_equal(
        run_in(prefix, "shardctl --version"),
        text_of("shardctl %s", run_in(prefix, "pkg-config --modversion shardring")));
}

static void mistyped_word_gets_a_guess_if_one_is_near(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    assert_contains(shardctl_run(bed, "stauts")->err, "Did you mean \"status\"?");
    assert_contains(shardctl_run(bed, "tables", "list")->err, "Did you mean \"table list\"?");
    assert_contains(shardctl_run(bed, "add", "--dryrun")->err, "Did you mean --dry-run?");
    assert_lacks(shardctl_run(bed, "frobnicate")->err, "Did you mean");
}

/* script(1) gives the command a terminal. */
static const char *at_terminal(const char *prefix, const char *command, const char *keys)
{
    file_write(text_of("%s/keys", prefix), keys);
    return run_in(prefix, text_of("TERM=xterm script -qc '%s' /dev/null <keys", command));
}

static void colour_is_for_terminals_without_no_color(void **state)
{
    (void)state;
    const char *prefix = installed(), *plain = "shardctl: unknown command";

    assert_contains(at_terminal(prefix, "NO_COLOR= shardctl x", ""), "\033[1;31mshardctl:\033[0m");
    assert_contains(at_terminal(prefix, "NO_COLOR=1 shardctl x", ""), plain);
    assert_contains(at_terminal(prefix, "NO_COLOR= shardctl x 2>&1 | cat", ""), plain);
}

static void manual_page_has_every_command(void **state)
{
    (void)state;
    const char *page = file_read(build_path("man/shardctl.1"), NULL);
    char *help = strstr(text_of("%s", shardctl_ok(testbed_new(), "--help")->out), "  init");

    assert_non_null(help);
    for (const char *line; (line = strsep(&help, "\n")) && *line;)
        assert_contains(page,
                        text_of("\n.SS %.*s", (int)(strstr(line + 2, "  ") - line - 2), line + 2));
    assert_contains(page, ".SS pin KEY SHARD\nMove a key to a shard, and keep it there.\n");
    assert_contains(page, ".B \\-\\-max\\-rate RATE\n");
}

static void manual_page_has_every_function(void **state)
{
    (void)state;
    const char *page = file_read(build_path("man/shardring.3"), NULL);
    const char *header = file_read(source_path("router/shardring.h"), NULL);

    for (const char *name = header; (name = strstr(name, "shardring_")); name++)
        assert_contains(page, text_of("%.*s", (int)strcspn(name, "( \n"), name));
}

struct shell {
    const char *command, *setup;
};

/* Control-A goes back to the start of the completed line, to have it printed and not run. */
static void tab_completes_commands_options_values_and_files(void **state)
{
    const struct shell *shell = *state;
    const char *prefix = installed();

    at_terminal(prefix, shell->command,
                text_of("%s\n"
                        "shardctl reb\t--dr\t--by ro\t\001echo >>lines \n"
                        "shardctl --json ta\tsu\t\001echo >>lines \n"
                        "shardctl load orders ke\t\001echo >>lines \n"
                        "exit\n",
                        shell->setup));
    assert_string_equal(file_read(text_of("%s/lines", prefix), NULL),
                        "shardctl rebalance --dry-run --by rows\n"
                        "shardctl --json table suggest\n"
                        "shardctl load orders keys\n");
}

int main(void)
{
    static const struct shell bash = {"bash --norc",
                                      ". share/bash-completion/completions/shardctl"};
    static const struct shell zsh = {
        "zsh --no-rcs",
        "bindkey -e; fpath+=$PWD/share/zsh/site-functions; autoload compinit; compinit -uD"};
    const struct CMUnitTest tests[] = {
        TEST(version_is_that_of_the_pkg_config_file),
        TEST(mistyped_word_gets_a_guess_if_one_is_near),
        TEST(colour_is_for_terminals_without_no_color),
        TEST(manual_page_has_every_command),
        TEST(manual_page_has_every_function),
        TEST_CASE("tab_completes_in_bash", tab_completes_commands_options_values_and_files, &bash),
        TEST_CASE("tab_completes_in_zsh", tab_completes_commands_options_values_and_files, &zsh),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
