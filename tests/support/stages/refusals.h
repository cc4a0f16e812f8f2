/* Reading shardctl's findings, and doing as their hints say. */
#pragma once

#include "tests/support/cluster/testbed.h"

/* A part of each of a finding's texts. The detail and the hint may be NULL. */
struct cause {
    const char *message, *detail, *hint;
};

/* The findings of a command that must exit with `status`. */
#define findings_of(status, bed, ...)                                                         \
    json_at(process_json(process_expect(shardctl_start(bed, "--json", __VA_ARGS__), status)), \
            "findings")

/* Those of a real `add`, which must be refused as its dry run is, and must change nothing. */
json_t *refused_add(struct testbed *bed, const char *name, const char *dsn);

/* The finding of that severity, which must be there. */
json_t *expect_finding(json_t *findings, const char *severity, struct cause cause);
/* Asserts that the problems are these and no others. The list ends with an empty cause. */
void expect_problems(json_t *findings, const struct cause *causes);
#define CAUSES(...) ((const struct cause[]){__VA_ARGS__, {0}})

size_t count_findings(json_t *findings, const char *severity);

/* Runs the SQL of a finding's hint, of which there must be some; of alternatives, the first. */
void follow_hint(PGconn *connection, json_t *finding);
/* The same for every problem that is no difference. */
void follow_hints(PGconn *connection, json_t *findings);

/* The first integer key, from `from` on, that the shard owns. */
int key_on(struct testbed *bed, const char *shard, int from);
