/*
 * Refusing a statement unless it is certain to mean the same on shards as on one database.
 * docs/internals/design.md says why the verdicts are sound.
 */
#pragma once

#include "migrations/meaning/tree.h"
#include "migrations/shard/session.h"

enum meaning {
    MEANING_UNSPLIT, /* there is one shard, so nothing was checked */
    MEANING_PARTS,   /* each shard gives its own part of the rows */
    MEANING_WHOLE,   /* each shard gives all of the rows */
    MEANING_IN_DOUBT /* it is refused, since the shards might give other rows */
};

/* What a write does with columns. Each has a line "relation.number". */
struct column_uses {
    struct lines assigned; /* are given a value */
    struct lines cut;      /* may be cut short. Number 0 is a sequence whose ids are computed on. */
};

/*
 * For a statement of `sql --key`, which is not run. The session must be in a transaction, which
 * must then be rolled back. It passes if the session's role cannot get the statement's tree.
 */
MUST_CHECK bool meaning_check_keyed(struct session *session, const char *sql, shardring_key key,
                                    shardring_error **error);

/*
 * For one statement of `sql --all`, which is not run. The session must be in a transaction that may
 * write, on the statement's search path. A query gives NULL for `uses`. A backfill, which
 * every shard will run even if its rows are whole, gets the judge's lists there.
 */
MUST_CHECK bool meaning_of_statement(struct session *session, const char *sql,
                                     struct column_uses *uses, enum meaning *meaning,
                                     shardring_error **error);

/*
 * The same for the first query of `sql --all --merge`, whose outermost groups, DISTINCT, ORDER BY
 * and LIMIT are meant for each shard. A query with whole rows is refused.
 */
MUST_CHECK bool meaning_before_merge(struct session *session, const char *sql,
                                     enum meaning *meaning, shardring_error **error);

/* No rollback undoes setval, and each shard has its own range of ids. So no option allows it. */
MUST_CHECK bool meaning_refuse_setval(struct session *session, const char *sql,
                                      shardring_error **error);

/* For a script that a shard has run and not committed. `report` is JSON on each step. */
MUST_CHECK bool meaning_check_script(const json_t *steps, const char *report,
                                     struct column_uses *uses, shardring_error **error);
