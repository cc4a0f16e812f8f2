/* Who may do what on a shard: owners, grants, row-level security, and the like. */
#pragma once

#include "migrations/shard/findings.h"

/* What the other shard will get, as far as the operator may copy it, and so need not have yet. */
enum grants_coming {
    COMING_NOTHING,
    COMING_COMMON, /* the grants on the database and on schema public, and default privileges */
    COMING_GRANTS, /* all grants */
    COMING_SCHEMA  /* the model's whole schema, and all grants */
};

/* Finds how `other` is more open than `model`, or less, in the objects that both have. */
MUST_CHECK bool grants_compare(struct session *model, struct session *other,
                               enum grants_coming coming, enum severity severity,
                               struct findings *findings, shardring_error **error);

/*
 * In the caller's transaction, gives `other` the grants that it lacks on the database and on schema
 * public. A role can only be made an owner where it may create objects.
 */
MUST_CHECK bool grants_prepare(struct session *model, struct session *other,
                               shardring_error **error);
/* In the caller's transaction, gives `other` exactly the model's grants, or fails. */
MUST_CHECK bool grants_copy(struct session *model, struct session *other, shardring_error **error);
