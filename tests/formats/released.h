/*
 * The release that stored format 1, as released.mk builds it, at work on the example shop. A test
 * that runs it is skipped if it has not been built.
 */
#pragma once

#include "tests/support/cluster/testbed.h"

enum { SHOP_CUSTOMERS = 20 };

struct process *released_launch(const struct testbed *bed, const char *const *arguments);
#define released_start(bed, ...) released_launch(bed, LIST(__VA_ARGS__))
#define released_ok(bed, ...) process_expect(released_start(bed, __VA_ARGS__), 0)

/* Makes shards a and b, with the shop's tables registered, and one order for each customer. */
struct testbed *released_shop(struct testbed *bed);
/* Runs a command of mover.h, and kills it before `step`. */
void released_kill_at(const struct testbed *bed, const char *const *command, const char *step);

/* Starts application.c, and returns once it is writing. */
struct process *application_start(const char *catalog, const char *name);
/* Waits until it has made each kind of call again. Fails if it has met an error. */
void application_await(struct process *application);
/* Stops it, and returns how many customers it has added. Fails if it has met an error. */
int64_t application_stop(struct process *application);

/* The states of the shards in the JSON of `upgrade`, with spaces between them. */
const char *states_of(json_t *upgrade);
/* Asserts that no change is open, that `verify` is content, and that each row is on its shard. */
void assert_shop_is_whole(struct testbed *bed, int64_t customers);
