/* What the parts of `load` share. */
#pragma once

#include "migrations/lockstep.h"
#include "tools/shardctl/command.h"
#include "tools/shardctl/records.h"

/* The columns of sql_everyday_columns. */
enum { COLUMN_NAME, COLUMN_QUOTED, COLUMN_GENERATED, COLUMN_SERIAL, COLUMN_TABLE };
enum { NO_COLUMN = -1 };

struct load {
    struct invocation *invocation;
    FILE *file; /* seekable, so that a bad row can be looked for again */
    char delimiter;
    const struct table *table;
    const PGresult *columns;

    /* From the header: */
    size_t field_count; /* 0 until it is read */
    int *column_of;     /* for each field, a row of `columns`, or NO_COLUMN if it has no name */
    size_t key_field;
};

/* Gets each row after the header, and the index of its shard. */
typedef bool row_callback(void *context, const struct record *row, uint32_t shard,
                          shardring_error **error);

/* load_file.c */

/* Reads the file from its start. `start` is called once the header is understood; it may be NULL.
 */
MUST_CHECK bool load_read(struct load *load, bool (*start)(void *, shardring_error **),
                          row_callback *take, void *context, shardring_error **error);
/* Whether a field's values go into the table. */
bool load_takes_field(const struct load *load, size_t field);
const char *load_column_name(const struct load *load, size_t field, int spelling);

/* load_copy.c */

/* Does all but commit. A reference table's rows all go to the first part. */
MUST_CHECK bool load_copy(struct load *load, struct lockstep *lockstep, shardring_error **error);

/* load_blame.c */

/* Adds the line of the file to the error of a statement that failed on the shard at that index. */
void load_blame(struct load *load, uint32_t shard, const PGresult *failure,
                shardring_error **error);
