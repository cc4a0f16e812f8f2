/* The INI file and the values of settings. */
#include <stdlib.h>

#include "router/host/config.h"
#include "tests/support/files.h"

static void free_config(void *config)
{
    config_free(config);
}

static const char *ini_file(const char *text)
{
    const char *path = text_of("%s/host.ini", scratch_directory());

    file_write(path, text);
    return path;
}

static struct config *load(const char *path)
{
    shardring_error *error = NULL;
    struct config *config = config_load(path, &error);

    if (!config)
        test_fail("%s", shardring_error_message(error));
    return test_defer(free_config, config);
}

static void file_is_read_as_people_type_it(void **state)
{
    (void)state;
    const struct config *config = load(ini_file(text_of("\xEF\xBB\xBF[Router] ; ours\r\n"
                                                        "  pool_size = 4 ; indented\r\n"
                                                        "\tPrepare: Off\r\n"
                                                        "  password = \"a ;b\" ; quoted\r\n"
                                                        "# %0300d\n"
                                                        "[ shard  eu-1 ]\n"
                                                        "dsn = host='h' dbname='d'\n"
                                                        "[move]\n"
                                                        "max_rate=1.5 MB/s",
                                                        0)));

    assert_int_equal(config->pool_size, 4);
    assert_false(config->prepare);
    assert_string_equal(config->password, "a ;b");
    assert_string_equal(config_shard(config, "eu-1")->dsn, "host='h' dbname='d'");
    assert_int_equal(config->max_rate, 3 << 19);
    assert_int_equal(config->max_pause, 500);
}

static void mistakes_are_reported_with_their_line(void **state)
{
    (void)state;
    const char *const cases[][2] = {
        {"[router]\n\npool_siz = 4\n", "line 3: unknown setting \"pool_siz\""},
        {"[routers]\npool_size = 4\n", "line 2: unknown section"},
        {"pool_size = 4\n", "line 1: setting \"pool_size\" is outside"},
        {"[router]\npool_size = 0\n", "line 2: invalid value"},
        {"[router]\npool_size\nbad = 1\n", "line 2: expected"},
        {"[router] pool_size = 4\n", "line 1: there is text after"},
        {"[router]\rpool_size = 4\r", "line 1: the file is not"},
        {"[router]\nuser = app # ours\n", "line 2: # could start a comment"},
        {"[router]\nuser =\xC2\xA0u\n", "line 2: the line has a no-break space"},
        {"[shard]\nuser = u\n", "line 2: invalid shard name"},
        {text_of("[shard %060d]\nuser = u\n", 0), "line 2: invalid shard name"},
        {"[shard a]\ndsn = hots=h\n", "line 2: invalid connection string"},
        {text_of("[shard a]\ndsn = host=%0188d sslmode=require\n", 0),
         "line 2: the line is too long"},
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        shardring_error *error = NULL;

        assert_null(config_load(ini_file(cases[i][0]), &error));
        assert_contains(shardring_error_message(error), cases[i][1]);
        shardring_error_free(error);
    }
    assert_null(config_load(scratch_directory(), NULL));
}

static void line_is_read_whole_or_refused(void **state)
{
    (void)state;
    for (int length = 180; length < 200; length++) {
        const char *user = text_of("%0*d", length, 7);
        struct config *config =
            config_load(ini_file(text_of("[router]\nuser = %s\nprepare = off\n", user)), NULL);

        assert_int_equal(config != NULL, length + 7 <= 198);
        if (config) {
            assert_string_equal(config->user, user);
            assert_false(config->prepare);
        }
        config_free(config);
    }
}

static void times_need_their_unit(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        int64_t milliseconds;
    } good[] = {{"0", 0}, {"250ms", 250}, {"1.5 s", 1500}, {"2min", 120000}};
    static const char *const bad[] = {"",      "5",    "-1s", "1,5s", "5m",
                                      "0.1ms", "1e3s", "nan", "9999h"};
    struct config *config = load(NULL);

    for (size_t i = 0; i < LENGTH(good); i++) {
        assert_true(config_set(config, "move", "max_pause", good[i].text, NULL));
        assert_int_equal(config->max_pause, good[i].milliseconds);
    }
    for (size_t i = 0; i < LENGTH(bad); i++)
        assert_false(config_set(config, "move", "max_pause", bad[i], NULL));
}

static void catalog_is_the_flags_then_the_environments_then_the_files(void **state)
{
    (void)state;
    const char *directory = scratch_directory(), *path = text_of("%s/host.ini", directory);

    file_write(path, "[catalog]\npath = near.db\n");
    const struct config *config = load(path);

    assert_string_equal(config_catalog(load(NULL), NULL), "shardring.db");
    assert_string_equal(config_catalog(config, NULL), text_of("%s/near.db", directory));
    setenv("SHARDRING_CATALOG", "environment.db", 1);
    assert_string_equal(config_catalog(config, NULL), "environment.db");
    assert_string_equal(config_catalog(config, "flag.db"), "flag.db");
    unsetenv("SHARDRING_CATALOG");
}

static void manual_lists_every_setting_with_its_default(void **state)
{
    (void)state;
    const char *manual = file_read(source_path("docs/reference/settings.md"), NULL);
    const char *page = file_read(source_path("docs/man/shardring.ini.5.in"), NULL);

    for (const struct setting *setting = config_settings; setting->name; setting++) {
        const char *name = setting->name, *initial = setting->initial;

        assert_contains(manual, initial ? text_of("| `%s` | `%s` |", name, initial)
                                        : text_of("| `%s` | |", name));
        assert_contains(page, initial ? text_of(".B %s = %s\n", name, initial)
                                      : text_of(".B %s\n", name));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(file_is_read_as_people_type_it),
        TEST(mistakes_are_reported_with_their_line),
        TEST(line_is_read_whole_or_refused),
        TEST(times_need_their_unit),
        TEST(catalog_is_the_flags_then_the_environments_then_the_files),
        TEST(manual_lists_every_setting_with_its_default),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
