/*
 * What every test stands on: cmocka, a clean environment, and cleanup when the test ends.
 *
 * All that the kit returns (strings, connections, processes, servers) belongs to the running test
 * and goes when it ends, passed or failed. A helper that cannot do its job fails the test, so none
 * returns an error. Call the kit from the test's own thread only.
 */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* The product has a function of this name. Tests use test_fail. */
#undef fail

/* An entry in a program's list of tests. Any test that uses the kit must be listed this way. */
#define TEST(function) cmocka_unit_test_teardown(function, test_teardown)
/* The same for one row of a table of cases, which the function finds in *state. */
#define TEST_CASE(name, function, row) \
    ((struct CMUnitTest){name, function, NULL, test_teardown, (void *)(row)})

#define FORMAT_AT(position) __attribute__((format(printf, position, (position) + 1)))

/* Declares `name`, the text that a variadic function's `pattern` and its arguments spell. */
#define FORMATTED(name, pattern)                              \
    va_list name##_arguments;                                 \
    va_start(name##_arguments, pattern);                      \
    char *(name) = text_from_list(pattern, name##_arguments); \
    va_end(name##_arguments)

int test_teardown(void **state);

/* Calls release(thing) when the test ends, the latest first. Returns `thing`. */
void *test_defer(void (*release)(void *), void *thing);
/* Releases a deferred thing now. */
void test_release(void *thing);
/* Zeroed memory. */
void *test_memory(size_t size);

_Noreturn void test_fail(const char *pattern, ...) FORMAT_AT(1);
_Noreturn void test_skip(const char *reason);

char *text_of(const char *pattern, ...) FORMAT_AT(1);
char *text_from_list(const char *pattern, va_list arguments) __attribute__((format(printf, 1, 0)));
void assert_contains(const char *text, const char *part);
void assert_lacks(const char *text, const char *part);

/*
 * Polls for a condition, and fails the test if it takes absurdly long:
 *
 *     for (int64_t deadline = test_deadline(); !condition();)
 *         test_wait(deadline, "the condition");
 */
int64_t test_deadline(void);
void test_wait(int64_t deadline, const char *awaited);
