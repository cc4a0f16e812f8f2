/* The phases of a change that moves rows. */
#pragma once

#include "migrations/journal/journal.h"

/* Runs them from the first; each finds out what is left of its work. A change_work. */
MUST_CHECK bool phases_run(struct cluster *cluster, struct change *change, shardring_error **error);
