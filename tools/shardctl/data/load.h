/* What the parts of `load` share. */
#pragma once

#include "migrations/data/commit.h"
#include "tools/shardctl/cli/command.h"
#include "tools/shardctl/data/notation.h"
#include "tools/shardctl/data/records.h"

/* The columns of sql_data_columns. */
enum {
    COLUMN_NAME,
    COLUMN_QUOTED,
    COLUMN_GENERATED,
    COLUMN_SERIAL, /* a sequence fills it */
    COLUMN_TABLE,  /* the table's own bare name */
    COLUMN_NOT_NULL,
    COLUMN_NEVER_BLANK, /* no value of its type is written as "" */
    COLUMN_CONTENT,     /* this and the rest as in struct notation */
    COLUMN_NESTED,
    COLUMN_DECIMALS
};
enum { NO_COLUMN = -1 };

struct load {
    struct invocation *invocation;
    struct source *source;
    char delimiter; /* as given, or 0 */
    struct lockstep lockstep;
    struct map *map; /* a copy, since closing the change replaces the cluster's */
    const struct table *table;
    const PGresult *columns;
    json_t *settings; /* under which the server must read the values */
    int64_t rows;     /* that were loaded */

    /* From the header: */
    struct record_place header;
    bool has_title;
    size_t field_count;
    int *column_of;             /* for each field, a row of `columns`, or NO_COLUMN if unnamed */
    struct notation *notations; /* for each field; NULL until the header is read */
    size_t key_field;
    bool needs_value; /* some field cannot be NULL, so an empty row is no row */
};

/* Gets each row after the header, and the index of its shard. */
typedef bool row_callback(void *context, const struct record *row, uint32_t shard,
                          shardring_error **error);

/* load_header.c */

/* Looks in the source's first block. */
MUST_CHECK bool load_read_header(struct load *load, shardring_error **error);
/* Whether a field's values go into the table. */
bool load_takes_field(const struct load *load, size_t field);
const char *load_column_name(const struct load *load, size_t field, int spelling);

/* load_file.c */

/* Reads the file from its start. Only once it has succeeded may the rows be committed. */
MUST_CHECK bool load_read(struct load *load, row_callback *take, void *context,
                          shardring_error **error);

/* load_copy.c */

MUST_CHECK bool load_sharded(struct load *load, shardring_error **error);
/* The file must have been read once. */
MUST_CHECK bool load_reference(struct load *load, shardring_error **error);

/* load_blame.c */

/* Adds the line of the file to the error of a statement that failed on the shard at that index. */
void load_blame(struct load *load, uint32_t shard, const PGresult *failure,
                shardring_error **error);
