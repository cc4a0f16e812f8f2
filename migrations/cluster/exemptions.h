/*
 * Letting rows arrive that break a constraint: one that is NOT VALID, or that depends on the time,
 * a setting or another table. No constraint is touched until a row has failed.
 * schema/shard/functions/7_exemptions.sql shows what is done to it.
 */
#pragma once

#include "migrations/cluster/each_shard.h"

/*
 * After rows of `tables` have failed on `target` with `*error`: exempts the mover there from the
 * constraints that are likeliest to be the cause, and gives the error REASON_TRY_AGAIN. If there
 * are none, the error stands. `*known` counts the target's exemptions. It starts as 0, and is
 * kept from one try to the next; or it is -1 if no one else can add any.
 */
void exemptions_extend(struct cluster *cluster, struct session *source, struct session *target,
                       const struct map *tables, int *known, shardring_error **error);

/*
 * The same for a copy of whole tables, whose sessions may be lost. If the error stands, it ends the
 * target's exemptions. Returns false.
 */
bool exemptions_after_failed_copy(struct cluster *cluster, const char *source, const char *target,
                                  const struct map *tables, shardring_error **error);

/*
 * Gives a shard its constraints back, and validates those that were valid. One that some rows
 * break stays NOT VALID, with a notice. Repeatable.
 */
MUST_CHECK bool exemptions_end(struct cluster *cluster, struct session *session,
                               shardring_error **error);
MUST_CHECK bool exemptions_end_all(struct cluster *cluster, enum shard_set set,
                                   shardring_error **error);
