/* What the files of a load share. */
#pragma once

#include "migrations/load/load.h"

/* Finds the header in the file's first block, and matches its fields to the columns. */
MUST_CHECK bool header_read(struct load *load, shardring_error **error);

/* Gets each row after the header, and the index of its shard. */
typedef bool row_callback(void *context, const struct record *row, uint32_t shard,
                          shardring_error **error);
/* Reads the file from its start. Only once it has succeeded may the rows be committed. */
MUST_CHECK bool scan_rows(struct load *load, row_callback *take, void *context,
                          shardring_error **error);

/* Adds the line of the file to the error of a statement that failed on the shard at that index. */
void error_line_add(struct load *load, uint32_t shard, const PGresult *failure,
                    shardring_error **error);
