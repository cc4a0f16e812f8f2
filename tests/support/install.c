/* Runs make and the shell for the tests of installed files. */
#include "tests/support/install.h"

#include <stdlib.h>

#include "tests/support/files.h"
#include "tests/support/process.h"

/* Other tests are running this build, so nothing may be remade. */
void make_target(const char *target, const char *prefix, const char *destdir)
{
    struct launch make = {
        .arguments = LIST("make", "--old-file=all", target, text_of("BUILD=%s", build_path(".")),
                          text_of("PREFIX=%s", prefix), text_of("DESTDIR=%s", destdir)),
        .environment = LIST("MAKEFLAGS"),
        .directory = source_path("."),
    };

    process_expect(process_start(make), 0);
}

const char *installed(void)
{
    const char *prefix = scratch_directory();

    make_target("install", prefix, "");
    return prefix;
}

const char *run_in(const char *prefix, const char *command)
{
    struct launch shell = {
        .arguments = LIST("sh", "-c", command),
        .environment = LIST(text_of("PATH=%s/bin:%s", prefix, getenv("PATH")),
                            text_of("PKG_CONFIG_PATH=%s/lib/pkgconfig", prefix),
                            text_of("LD_LIBRARY_PATH=%s/lib", prefix), "MAKEFLAGS"),
        .directory = prefix,
    };

    return process_expect(process_start(shell), 0)->out;
}
