/* Loading a CSV file into a sharded or a reference table, wholly or not at all. */
#pragma once

#include "migrations/data/write.h"
#include "migrations/load/notation.h"
#include "migrations/load/records.h"

struct load_column {
    const char *name, *quoted; /* "" for a field that has no name in the header */
    bool left_out;             /* it is generated or has no name, so its values are not loaded */
    bool not_null;
    bool never_blank; /* no value of its type is written as "" */
    struct notation notation;
    struct loaded_ids *ids; /* for the sequences that fill it, or NULL */
};

struct load {
    /* From the caller, who also gives the write its cluster and its arena. */
    struct text_file *file;
    char delimiter, decimal_mark; /* or 0 */
    const char *date_order;       /* "dmy", "mdy" or NULL */
    struct write write;

    struct map *map; /* a copy, since the cluster's may be replaced */
    const struct table *table;
    const char *bare_name;       /* the table's, without its schema and quotes */
    struct load_column *columns; /* the table's, and then one for the fields that have no name */
    size_t column_count;
    const char *lc_monetary; /* under which the server must read the values, or NULL */
    int64_t rows;            /* that were counted or loaded */

    /* From the header. */
    struct record_place header;
    bool has_title;
    struct load_column **fields; /* the column of each; NULL until the header is read */
    size_t field_count, key_field;
    struct name_list loaded; /* the quoted names of the columns that are not left out */
    bool needs_value;        /* some field cannot be NULL, so an empty row is no row */
};

/* Fails unless the cluster is idle and the table can be loaded. */
MUST_CHECK bool load_prepare(struct load *load, const char *table, shardring_error **error);
/* Checks and counts the file's rows, and writes nothing. */
MUST_CHECK bool load_count(struct load *load, shardring_error **error);
MUST_CHECK bool load_sharded(struct load *load, shardring_error **error);
/* Comes after load_count, so that no other reference write waits for a slow pipe. */
MUST_CHECK bool load_reference(struct load *load, shardring *router, shardring_error **error);
/* Frees what the load holds, and closes its file. */
void load_free(struct load *load);
