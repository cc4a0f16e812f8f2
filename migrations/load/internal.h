/* What the files of a load share. */
#pragma once

#include "migrations/load/load.h"

/* Reads the table's columns. */
MUST_CHECK bool columns_read(struct load *load, shardring_error **error);

/* loaded_ids.c: no sequence may give an id again that the file has. */

/* Finds the sequences that fill the columns. */
MUST_CHECK bool loaded_ids_prepare(struct load *load, shardring_error **error);
/* Fails if the column must have no id twice, and its values do not show their ids. */
MUST_CHECK bool loaded_ids_allow(const struct load_column *column, shardring_error **error);
void loaded_ids_note(const struct load_column *column, const char *value);
/* Comes before any row is written, so that whoever resumes the load need not know the ids. */
MUST_CHECK bool loaded_ids_avoid(const struct load *load, shardring_error **error);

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
/* The same for the error that a unique value would be on two shards. It leaves any other alone. */
void error_line_add_duplicate(struct load *load, shardring_error **error);
