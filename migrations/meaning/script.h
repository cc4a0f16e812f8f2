/* Splitting a script into the steps that shardring.run_step runs. */
#pragma once

#include "migrations/meaning/tree.h"

/*
 * An array of steps. Each has its `sql`, and says what must be learnt of it:
 *
 *     query     the text of a query or a write that it runs, to be described
 *     fills     that query fills a new table
 *     hidden    it may run statements that cannot be seen, so what it touches is noted
 *     computes  it may compute an expression for each row of a table
 *     converts  and may store that in place of a column's values
 *
 * Any of those steps also has the `line` on which it starts.
 */
json_t *script_steps(const char *sql);

/* If the statement is a SELECT ... INTO, the query without that clause; otherwise NULL. */
const char *script_without_into(struct arena *arena, const char *sql);
