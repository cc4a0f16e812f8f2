/* A ring that can be edited: who holds which ranges while placement trades them. Pure. */
#pragma once

#include "router/map/ring.h"

struct holdings;

/*
 * Holders are the shards, and one more with the number `shard_count`: the pool, which holds tokens
 * on their way. The pool starts with everything if `ring` is NULL, and otherwise with nothing.
 */
struct holdings *holdings_new(const struct ring *ring, size_t shard_count);
void holdings_free(struct holdings *holdings);

/* The pool must be empty. */
struct ring *holdings_ring(const struct holdings *holdings);
int64_t holdings_width(const struct holdings *holdings, uint32_t holder);

/* Hands over whole ranges, those touching `to` first, within `limit` tokens. Returns how many. */
int64_t holdings_give_whole(struct holdings *holdings, uint32_t from, uint32_t to, int64_t limit);
/* Hands over exactly `width` tokens, which `from` must have, cutting at most one range. */
void holdings_give(struct holdings *holdings, uint32_t from, uint32_t to, int64_t width);
