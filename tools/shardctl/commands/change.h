/* What all commands that change the ring do once they have a target: show, ask, run, report. */
#pragma once

#include "migrations/change/engine.h"
#include "tools/shardctl/commands/commands.h"

/* Opens the cluster, and begins a proposal with the options given. */
struct proposal *propose(struct invocation *invocation);

/* At a terminal, and without --yes, asks whether to go ahead. Fails if the answer is no. */
bool confirm(struct invocation *invocation);

/* Frees the proposal, and returns the exit status. Without `has_target`, only reports the error. */
int carry_out(struct invocation *invocation, struct proposal *proposal, bool has_target,
              const char *command);

/* Says what became of a change, or how to go on with it, and frees it. An exit status. */
int conclude_change(struct invocation *invocation, struct change *change, bool done);

/* lost.c */

int run_remove_lost(struct invocation *invocation);
void print_loss(struct change *change);
