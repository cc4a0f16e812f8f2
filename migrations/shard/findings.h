/* What a check has found: all causes at once, each with its fix. */
#pragma once

#include "migrations/shard/differences.h"
#include "migrations/shard/session.h"

enum severity { SEVERITY_PROBLEM, SEVERITY_WARNING, SEVERITY_NOTE };

/* The detail and the hint may be NULL or empty, and may have several lines. */
struct finding {
    enum severity severity;
    const char *message, *detail, *hint;
    const char *shards; /* where it was found, or NULL */
    /* If it tells of differences: the name of their kind, and all of them as JSON. */
    const char *kind, *objects;
};

/* Starts as {0}. */
struct findings {
    struct arena arena; /* for the findings' text too */
    struct finding *items;
    size_t count;

    struct differences differences; /* that are yet to be judged, and so are no findings yet */
    const char *accepted; /* once they are: all that the cluster is to remember, as JSON */
};

/* Copies `finding`. One that repeats another only adds its shard. */
void findings_add(struct findings *findings, struct finding finding);
/* The same for one that is about no single shard. */
void findings_put(struct findings *findings, enum severity severity, const char *message,
                  const char *detail, const char *hint);
/* The same for a problem that was found on `shard`. */
void findings_problem(struct findings *findings, const char *shard, const char *message,
                      const char *detail, const char *hint);
/* The same in the words of an error, which stays the caller's. `shard` may be NULL. */
void findings_add_error(struct findings *findings, enum severity severity,
                        const shardring_error *error, const char *shard);
size_t findings_count(const struct findings *findings, enum severity severity);
void findings_free(struct findings *findings);
/*
 * For a check that could not run. What has a problem may not be readable, so such a failure is
 * passed over once a problem has been found. Any other is copied to `error`.
 */
MUST_CHECK bool findings_excuse(const struct findings *findings, const shardring_error *failure,
                                shardring_error **error);

/*
 * Adds a check's rows: severity, message, detail, hint, probe. A row with a probe counts only if
 * that query returns a value, which replaces its detail. The severity "move" is for what only
 * stands in the way of a move, and counts as `move`. A check whose hints end in a command has a
 * sixth column: NULL, or a JSON array of that command's last words, which are quoted here.
 *
 * A row whose severity names a kind of difference is such a difference, and its message the object.
 */
MUST_CHECK bool findings_collect(struct findings *findings, struct session *session,
                                 const PGresult *rows, enum severity move, shardring_error **error);

/*
 * The same for attempts, whose rows are: severity, message, subject, hint, statements. All run in
 * one round trip, and are rolled back. One that fails is a finding, with the server's error as its
 * detail; of neighbours with one subject, only the first is.
 */
MUST_CHECK bool findings_try(struct findings *findings, struct session *session,
                             const PGresult *rows, enum severity move, shardring_error **error);
