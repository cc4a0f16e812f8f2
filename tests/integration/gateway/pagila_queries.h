/* Queries on Pagila. Each has rows, and no result depends on the order in which rows are stored. */
#pragma once

#include <stddef.h>

/* An ORDER BY that starts a line is the outermost one, and the rows must come in its order. */
extern const char *const pagila_queries[];
extern const size_t pagila_query_count;
/* All of the view actor_info, which takes seconds on one database too. */
extern const char pagila_slowest_query[];
