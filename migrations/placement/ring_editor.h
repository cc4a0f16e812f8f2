/* A ring that can be edited: which shard owns which ranges while placement trades them. Pure. */
#pragma once

#include "migrations/base/arena.h"
#include "router/map/ring.h"

struct ring_editor;

/*
 * The owners are the shards, and one more with the number `shard_count`: "nobody", which has the
 * tokens that are on no shard. It starts with all tokens if `ring` is NULL, and else with none.
 */
struct ring_editor *ring_editor_new(struct arena *arena, const struct ring *ring,
                                    size_t shard_count);

/* Every token must be on a shard. */
struct ring *ring_editor_build(const struct ring_editor *editor);
/* How many tokens the owner has. */
int64_t ring_editor_width(const struct ring_editor *editor, uint32_t owner);

/* Gives whole ranges, those next to one of `to` first, up to `limit` tokens. Returns how many. */
int64_t ring_editor_give_whole(struct ring_editor *editor, uint32_t from, uint32_t to,
                               int64_t limit);
/* Gives exactly `width` tokens, which `from` must have, and cuts at most one range. */
void ring_editor_give(struct ring_editor *editor, uint32_t from, uint32_t to, int64_t width);
