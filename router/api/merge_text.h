/* The text of a merge's two queries. */
#pragma once

#include "router/base/error.h"

/* One of the queries, which may use some of the statement's parameters. */
struct merge_text {
    const char *name; /* for messages */
    const char *sql;
    int count;
    bool *uses; /* for each parameter; set for those that it uses, and otherwise left */
    int length; /* set to that of the text before its closing semicolon, if any */
};

/* Fails unless it is one query that can stand in parentheses, and has no other parameters. */
MUST_CHECK bool merge_text_read(struct merge_text *text, shardring_error **error);

/* What shardring.merge_part has said of the first query, and how much it gave. */
struct merge_table {
    char *columns, *parameters;
    int width, height;
};

/*
 * The second query, with the table "shards". Each column is an array of varchar, in a parameter
 * after the statement's own. For free(); NULL if memory runs out.
 */
char *merge_text_write(const struct merge_text *merge, const struct merge_table *table);
