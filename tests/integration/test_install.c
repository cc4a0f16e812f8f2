/* What `make install` leaves is all that an outside program needs. */
#include <string.h>

#include "tests/support/workload.h"

/* It has a function with the name of one of the library's own, as any program might. */
static const char program_source[] =
    "#include <shardring.h>\n"
    "int ring_build(void) { return 42; }\n"
    "int main(int argc, char **argv)\n"
    "{\n"
    "    const char *options[] = {\"user\", argv[2], \"password\", argv[3], NULL};\n"
    "    shardring *router = shardring_open(argv[1], options, NULL);\n"
    "    shardring_key key = shardring_key_int(ring_build());\n"
    "    PGresult *result = shardring_exec(router, key, \"SELECT 6 * 7\", 0, NULL, NULL);\n"
    "    printf(\"%s from %s\", PQgetvalue(result, 0, 0), shardring_locate(router, key));\n"
    "    PQclear(result);\n"
    "    shardring_close(router);\n"
    "}\n";

/* Installs this build as it is: other tests are running it, so nothing may be remade. */
static void install(const char *prefix, const char *destdir)
{
    struct launch make = {
        .arguments = LIST("make", "--old-file=all", "install", text_of("BUILD=%s", build_path(".")),
                          text_of("PREFIX=%s", prefix), text_of("DESTDIR=%s", destdir)),
        .environment = LIST("MAKEFLAGS"),
        .directory = source_path("."),
    };

    process_expect(process_start(make), 0);
}

static void program_builds_and_routes(void **state)
{
    const char *link_flags = *state, *prefix = scratch_directory();
    struct testbed *bed = testbed_new();

    install(prefix, "");
    file_write(text_of("%s/program.c", prefix), program_source);
    struct launch compile = {
        .arguments = LIST("sh", "-c",
                          text_of("%s -o program program.c $(pkg-config --cflags shardring) %s",
                                  BUILD_COMPILER, link_flags)),
        .environment = LIST(text_of("PKG_CONFIG_PATH=%s/lib/pkgconfig", prefix)),
        .directory = prefix,
    };
    process_expect(process_start(compile), 0);

    workload_found(bed);
    struct launch program = {
        .arguments = LIST(text_of("%s/program", prefix), bed->catalog, APPLICATION_USER,
                          APPLICATION_PASSWORD),
        .environment = LIST(text_of("LD_LIBRARY_PATH=%s/lib", prefix)),
    };
    assert_string_equal(process_expect(process_start(program), 0)->out, "42 from a");
}

static void destdir_stages_files_for_another_prefix(void **state)
{
    (void)state;
    const char *stage = scratch_directory(), *root = text_of("%s/opt/ring", stage);

    install("/opt/ring", stage);

    for (const char *const *file =
             LIST("include/shardring.h", "lib/libshardring.a", "lib/libshardring.so");
         *file; file++)
        assert_true(file_exists(text_of("%s/%s", root, *file)));
    assert_contains(run_program(text_of("%s/bin/shardctl", root), "--help")->out, "route");
    assert_contains(file_read(text_of("%s/lib/pkgconfig/shardring.pc", root), NULL),
                    "prefix=/opt/ring\n");
}

static void shared_library_exports_only_what_the_header_declares(void **state)
{
    (void)state;
    const char *header = file_read(source_path("router/shardring.h"), NULL);
    char *symbols = text_of("%s", run_program("nm", "--dynamic", "--defined-only", "--format=posix",
                                              build_path("libshardring.so"))
                                      ->out);

    assert_contains(symbols, "shardring_open ");
    for (const char *line; (line = strsep(&symbols, "\n")) && *line;)
        if (*line != '_') /* the toolchain's */
            assert_contains(header, text_of("%.*s(", (int)strcspn(line, " "), line));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_CASE("program_builds_with_pkg_config_and_routes", program_builds_and_routes,
                  "$(pkg-config --libs shardring)"),
        TEST_CASE("program_builds_with_the_static_library_and_routes", program_builds_and_routes,
                  "lib/libshardring.a $(pkg-config --libs libpq sqlite3 inih) -pthread -lm"),
        TEST(destdir_stages_files_for_another_prefix),
        TEST(shared_library_exports_only_what_the_header_declares),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
