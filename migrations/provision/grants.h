/* Who may do what on a shard: owners, grants, row-level security, and the like. */
#pragma once

#include "migrations/shard/findings.h"

/* What the shard that is compared will be given, as far as the operator may, and so need not have.
 */
enum access_gift {
    GIFT_NONE,
    GIFT_COMMON, /* the grants on the database and on schema public, and default privileges */
    GIFT_GRANTS, /* all grants */
    GIFT_SCHEMA  /* the model's whole schema, and all grants */
};

/* Finds how `other` is more open than `model`, or less, in the objects that both have. */
MUST_CHECK bool access_compare(struct session *model, struct session *other, enum access_gift gift,
                               enum severity severity, struct findings *findings,
                               shardring_error **error);

/*
 * In the caller's transaction, gives `other` the grants that it lacks on the database and on schema
 * public. A role can only be made an owner where it may create objects.
 */
MUST_CHECK bool access_prepare(struct session *model, struct session *other,
                               shardring_error **error);
/* In the caller's transaction, gives `other` exactly the model's grants, or fails. */
MUST_CHECK bool access_copy(struct session *model, struct session *other, shardring_error **error);
