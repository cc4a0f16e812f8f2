/*
 * Judging differences, and remembering those that the operator has accepted.
 *
 * Every shard keeps the whole list, in shardring.accepted, and what any shard has counts. A change
 * of the ring carries the list in its plan, which is how a new shard gets it.
 */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/findings.h"

/* Adds the differences in the schemas of all shards, were the tables those of `map`. */
MUST_CHECK bool accept_survey(struct cluster *cluster, const struct map *map,
                              struct differences *found, shardring_error **error);

/* Adds what one shard remembers, or all that answer. */
MUST_CHECK bool accept_read(struct session *session, struct differences *accepted,
                            shardring_error **error);
MUST_CHECK bool accept_read_all(struct cluster *cluster, struct differences *accepted,
                                shardring_error **error);
/* Replaces the list on every shard with this JSON array. */
MUST_CHECK bool accept_store_all(struct cluster *cluster, const char *accepted,
                                 shardring_error **error);

struct accept_rules {
    const char *kinds;      /* that are accepted now, with commas between; or NULL */
    enum severity severity; /* of the others */
    /* A survey from before the command, or NULL. What it has is not asked about. */
    const struct differences *before;
    bool is_surveyed; /* the differences include a survey, so what that lacks is forgotten */
    bool shows_all;   /* those that were accepted earlier get a note too */
};

/*
 * Turns the differences of `findings` into a finding for each kind, and sets its `accepted`, for
 * the caller to store if it goes ahead. `known` is what has been accepted so far.
 */
void accept_judge(const struct differences *known, const struct accept_rules *rules,
                  struct findings *findings);
/* The same, by what the cluster remembers. */
MUST_CHECK bool accept_judge_all(struct cluster *cluster, const struct accept_rules *rules,
                                 struct findings *findings, shardring_error **error);
