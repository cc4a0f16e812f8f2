/* Assertions on the findings in shardctl's JSON. */
#include "tests/support/stages/refusals.h"

#include <stdlib.h>
#include <string.h>

static const char *listing(json_t *findings)
{
    return test_defer(free, json_dumps(findings, JSON_INDENT(1)));
}

static bool has(json_t *finding, const char *member, const char *part)
{
    return !part || strstr(json_text_at(finding, member), part);
}

json_t *refused_add(struct testbed *bed, const char *name, const char *dsn)
{
    const char *before = testbed_state(bed);
    json_t *foreseen = findings_of(1, bed, "add", name, dsn, "--dry-run");
    json_t *findings = findings_of(1, bed, "add", name, dsn);

    assert_int_equal(count_findings(foreseen, "problem"), count_findings(findings, "problem"));
    assert_string_equal(testbed_state(bed), before);
    return findings;
}

json_t *expect_finding(json_t *findings, const char *severity, struct cause cause)
{
    for (size_t i = 0; i < json_array_size(findings); i++) {
        json_t *finding = json_array_get(findings, i);

        if (has(finding, "severity", severity) && has(finding, "message", cause.message) &&
            has(finding, "detail", cause.detail) && has(finding, "hint", cause.hint))
            return finding;
    }
    test_fail("no %s like \"%s\" (%s; %s) among %s", severity, cause.message,
              cause.detail ? cause.detail : "", cause.hint ? cause.hint : "", listing(findings));
}

size_t count_findings(json_t *findings, const char *severity)
{
    size_t count = 0;

    for (size_t i = 0; i < json_array_size(findings); i++)
        count += has(json_array_get(findings, i), "severity", severity);
    return count;
}

void expect_problems(json_t *findings, const struct cause *causes)
{
    size_t count = 0;

    for (; causes[count].message; count++)
        assert_string_not_equal(
            json_text_at(expect_finding(findings, "problem", causes[count]), "hint"), "");
    if (count_findings(findings, "problem") != count)
        test_fail("expected %zu problems among %s", count, listing(findings));
}

static const char *next_statement(const char *text)
{
    for (; *text && strncmp(text, "; or", 4) != 0; text++)
        for (const char *const *verb = LIST("ALTER ", "CREATE ", "GRANT ", "REFRESH "); *verb;
             verb++)
            if (strncmp(text, *verb, strlen(*verb)) == 0)
                return text;
    return NULL;
}

void follow_hint(PGconn *connection, json_t *finding)
{
    const char *sql = next_statement(json_text_at(finding, "hint"));

    if (!sql)
        test_fail("no SQL in the hint of %s", listing(finding));
    for (; sql; sql = next_statement(sql + strcspn(sql, ";")))
        run_sql(connection, "%.*s", (int)strcspn(sql, ";"), sql);
}

void follow_hints(PGconn *connection, json_t *findings)
{
    for (size_t i = 0; i < json_array_size(findings); i++)
        if (has(json_array_get(findings, i), "severity", "problem") &&
            !json_object_get(json_array_get(findings, i), "kind"))
            follow_hint(connection, json_array_get(findings, i));
}

int key_on(struct testbed *bed, const char *shard, int from)
{
    shardring *router = testbed_router(bed, NULL);
    int key = from;

    while (strcmp(shardring_locate(router, shardring_key_int(key)), shard) != 0)
        assert_true(++key < from + 1000);
    test_release(router);
    return key;
}
