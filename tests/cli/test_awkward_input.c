/* Input that never ends is refused, and names in printed commands stay text. */
#include <stdlib.h>
#include <string.h>

#include "migrations/base/shell.h"
#include "tests/support/cluster/testbed.h"

static const char *const shells[] = {"sh", "bash", NULL};

static struct process *run_script(const struct testbed *bed, const char *shell, const char *script)
{
    return process_wait(process_start(
        (struct launch){.arguments = LIST(shell, "-c", script),
                        .environment = LIST(text_of("PATH=%s:%s", build_path("."), getenv("PATH")),
                                            text_of("SHARDRING_CATALOG=%s", bed->catalog)),
                        .directory = bed->directory}));
}

static void endless_input_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"shardctl route --type text - </dev/zero", "line is too long"},
        {"yes | tr -d '\\n' | shardctl route --type text -", "line is too long"},
        {"yes '' | tr '\\n' '\\r' | shardctl route --type int -", "line is too long"},
        {"shardctl status --config /dev/zero", "not UTF-8"},
        {"yes | tr -d '\\n' | shardctl status --config /dev/stdin", "line is too long"},
        {"yes '#' | tr -d '\\n' | shardctl status --config /dev/stdin", "file is too long"},
        {"yes '' | shardctl status --config /dev/stdin", "file is too long"},
        {"yes '[move]' | shardctl status --config /dev/stdin", "file is too long"},
        {"seq -f '[shard s%.0f]\nuser=u' 999999 | shardctl status --config /dev/stdin", "sections"},
        {"ln -sf /dev/zero \"$SHARDRING_CATALOG.passwords\"; shardctl status", "is too long"},
    };
    struct testbed *bed = testbed_new();

    testbed_found(bed, "CREATE TABLE t (k int PRIMARY KEY)");
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_contains(process_expect(run_script(bed, "sh", cases[i][0]), 1)->err, cases[i][1]);
}

static void any_text_is_one_word(void **state)
{
    (void)state;
    static const char *const pieces[] = {"'",         "\"",       "\\", "\n", "\t", "\r",
                                         "\033",      "\177",     "-",  "%s", "!",  " ",
                                         "$(exit 3)", "`exit 3`", "*",  "~",  "#",  "\xc2\x85",
                                         "\xc3\xa9",  "\xff",     "7",  ")",  ""};
    const struct testbed *bed = testbed_new();
    const char *script = "printf '<%s>'", *expected = "";

    for (size_t i = 0; i < LENGTH(pieces) * LENGTH(pieces); i++) {
        const char *text = text_of("%s%s", pieces[i / LENGTH(pieces)], pieces[i % LENGTH(pieces)]);
        struct arena arena = {0};

        script = text_of("%s %s", script, shell_word(&arena, text));
        expected = text_of("%s<%s>", expected, text);
        arena_free(&arena);
    }
    assert_null(strpbrk(script, "\n\t\r\033\177\x85"));
    for (const char *const *shell = shells; *shell; shell++)
        assert_string_equal(run_script(bed, *shell, script)->out, expected);
}

static void suggested_script_registers_tables_of_any_name(void **state)
{
    (void)state;
    for (const char *const *shell = shells; *shell; shell++) {
        struct testbed *bed = testbed_new();

        testbed_found(bed, "CREATE TABLE \"a\t'$(touch ran)\" (k int PRIMARY KEY);"
                           "CREATE TABLE \"-b\ntouch ran\n\" (k int PRIMARY KEY);"
                           "CREATE TABLE \"c`touch ran`\\\" (id int PRIMARY KEY, \"p\n\" int NOT "
                           "NULL REFERENCES \"-b\ntouch ran\n\")");
        process_expect(run_script(bed, *shell, text_of("shardctl table suggest k | %s -e", *shell)),
                       0);
        assert_false(file_exists(text_of("%s/ran", bed->directory)));
        assert_contains(shardctl_ok(bed, "table", "suggest", "k")->out,
                        "Every table is registered");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(endless_input_is_refused),
        TEST(any_text_is_one_word),
        TEST(suggested_script_registers_tables_of_any_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
