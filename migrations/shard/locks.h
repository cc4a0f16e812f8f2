/*
 * All of shardring's advisory locks, as the arguments of pg_advisory_lock and its like. The first
 * number is "SRNG" in ASCII. Releases that run side by side must agree, so no number may change.
 */
#pragma once

/* Admits one operator. Each of the cluster's own sessions holds it for as long as it lasts. */
#define LOCK_OPERATOR "1397902919, 1"

/* Held by the transaction that gives a new shard its schema. */
#define LOCK_NEW_SCHEMA "1397902919, 2"

/*
 * Admits one reference write. It is also in SQL, as numbers: in schema/shard/run.sql, and in
 * schema/shard/functions/6_reference_4_writes.sql.
 */
#define LOCK_REFERENCE_WRITE "1397902919, 3"

/* In the gateway's database: admits one refresh. */
#define LOCK_GATEWAY "1397902919, 4"

/* Admits one change to a constraint, in schema/shard/functions/7_exemptions.sql. */
#define LOCK_EXEMPTION "1397902919, 9"

/*
 * Routers take three more, in schema/shard/functions/9_*.sql: 1397902930 with a key's token,
 * 1397902931 with a part of a claim's hash, and a random number of 64 bits for a writer of claims.
 */

/* migrations/watch/probe.h has two more, which only mark sessions and keep nobody out. */
/* schema/watch/watchdog.sql reads three such marks, whose first numbers are these. */
#define LOCK_MARK_OF_PAUSE "1397902922"
#define LOCK_MARK_OF_WAITS "1397902923"
#define LOCK_MARK_OF_ENDING "1397902924"
