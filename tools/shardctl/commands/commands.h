/* The commands of this folder, for tools/shardctl/command_table.c. */
#pragma once

#include "tools/shardctl/cli/invocation.h"

int run_init(struct invocation *invocation);
int run_join(struct invocation *invocation);
int run_table_add(struct invocation *invocation);
int run_table_list(struct invocation *invocation);
int run_table_remove(struct invocation *invocation);
int run_table_suggest(struct invocation *invocation);
int run_index_add(struct invocation *invocation);
int run_index_list(struct invocation *invocation);
int run_index_remove(struct invocation *invocation);
int run_index_sweep(struct invocation *invocation);
int run_add(struct invocation *invocation);
int run_remove(struct invocation *invocation);
int run_shard_set(struct invocation *invocation);
int run_weight(struct invocation *invocation);
int run_rebalance(struct invocation *invocation);
int run_pin_or_unpin(struct invocation *invocation);
int run_simulate(struct invocation *invocation);
int run_resume_or_abort(struct invocation *invocation);
int run_resolve(struct invocation *invocation);
int run_ids_list(struct invocation *invocation);
int run_ids_refill(struct invocation *invocation);
int run_gateway_create(struct invocation *invocation);
int run_gateway_refresh(struct invocation *invocation);
int run_gateway_drop(struct invocation *invocation);
int run_route(struct invocation *invocation);
int run_status(struct invocation *invocation);
int run_history(struct invocation *invocation);
int run_check(struct invocation *invocation);
int run_verify(struct invocation *invocation);
int run_upgrade(struct invocation *invocation);

/* The shards of a cluster that has been synced, as `status` and `join` show them. */
json_t *shard_states_to_json(const struct cluster *cluster);

/* The shards' ids: an entry for each sequence on each shard that answers. */
json_t *ids_to_json(struct arena *arena, struct cluster *cluster, shardring_error **error);
/* Warns of the entries that need a refill. */
void print_id_warnings(struct arena *arena, const json_t *ids);
