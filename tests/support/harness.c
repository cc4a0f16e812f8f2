/* Prepares a test program's environment, and cleans up after each of its tests. */
#include "tests/support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "router/base/clock.h"

enum { PATIENCE_MS = 120000, POLL_MICROSECONDS = 5000 };

struct deferred {
    void (*release)(void *);
    void *thing;
    struct deferred *earlier;
};

static struct deferred *latest;

static bool is_foreign_setting(const char *entry)
{
    if (strncmp(entry, "PG_BIN", 6) == 0)
        return false;
    return strncmp(entry, "PG", 2) == 0 || strncmp(entry, "SHARDRING_", 10) == 0;
}

/* Runs before main, so that no test can reach the developer's own servers or passwords. */
__attribute__((constructor)) static void prepare_program(void)
{
    for (char **entry = environ; *entry;) {
        if (!is_foreign_setting(*entry) || !strchr(*entry, '=')) {
            entry++;
            continue;
        }
        char *name = strndup(*entry, strcspn(*entry, "="));
        if (!name || unsetenv(name) != 0)
            abort();
        free(name);
        entry = environ;
    }
    setenv("HOME", "/nonexistent", 1);
    setenv("LC_ALL", "C", 1);

    const char *only = getenv("ONLY");
    if (only && *only)
        cmocka_set_test_filter(only);
}

void *test_defer(void (*release)(void *), void *thing)
{
    struct deferred *deferred = malloc(sizeof *deferred);

    if (!deferred || !thing)
        test_fail("out of memory");
    *deferred = (struct deferred){release, thing, latest};
    latest = deferred;
    return thing;
}

/* Unlinks first, because releasing may defer more, or fail. */
static void release_at(struct deferred **link)
{
    struct deferred deferred = **link;

    free(*link);
    *link = deferred.earlier;
    deferred.release(deferred.thing);
}

void test_release(void *thing)
{
    struct deferred **link = &latest;

    while (*link && (*link)->thing != thing)
        link = &(*link)->earlier;
    if (!*link)
        test_fail("released something that was not deferred");
    release_at(link);
}

int test_teardown(void **state)
{
    (void)state;
    while (latest)
        release_at(&latest);
    return 0;
}

void *test_memory(size_t size)
{
    return test_defer(free, calloc(1, size ? size : 1));
}

/* cmocka's own fail_msg cuts its message at a kilobyte. */
void test_fail(const char *pattern, ...)
{
    va_list arguments;

    va_start(arguments, pattern);
    vfprintf(stderr, pattern, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _fail(__FILE__, __LINE__);
    abort();
}

void test_skip(const char *reason)
{
    print_message("skipped: %s\n", reason);
    skip();
    abort();
}

char *text_from_list(const char *pattern, va_list arguments)
{
    char *text = NULL;

    if (vasprintf(&text, pattern, arguments) < 0)
        test_fail("out of memory");
    return test_defer(free, text);
}

char *text_of(const char *pattern, ...)
{
    FORMATTED(text, pattern);
    return text;
}

void assert_contains(const char *text, const char *part)
{
    if (!strstr(text, part))
        test_fail("expected \"%s\" in:\n%s", part, text);
}

void assert_lacks(const char *text, const char *part)
{
    if (strstr(text, part))
        test_fail("did not expect \"%s\" in:\n%s", part, text);
}

int64_t test_deadline(void)
{
    return clock_now() + PATIENCE_MS;
}

void test_wait(int64_t deadline, const char *awaited)
{
    if (clock_now() > deadline)
        test_fail("gave up waiting for %s", awaited);
    usleep(POLL_MICROSECONDS);
}
