/* What can be told of the user's SQL before any server has seen it. */
#pragma once

#include <stdbool.h>

enum sql_purpose {
    SQL_NOTHING,
    SQL_QUERY, /* it may yet write, through a function */
    SQL_WRITE,
    SQL_REFRESH,     /* of a materialized view: a write that also touches the system catalogs */
    SQL_MAINTENANCE, /* VACUUM and its like, which take no transaction */
    SQL_SCHEMA,
    SQL_COPY,
    SQL_SESSION, /* BEGIN, SET and others that matter only to later statements */
    SQL_OTHER,   /* EXPLAIN, SHOW, or a mistake for the server to name */
};

struct sql_text {
    enum sql_purpose purpose; /* of the first statement */
    bool several;
};

struct sql_text sql_text_read(const char *sql);

/* The comment line, if any, with which a migration tool starts the part that undoes the rest. */
const char *sql_text_find_down_marker(const char *sql);
/* If the SQL starts with BEGIN and ends with COMMIT, in any spelling, turns both into spaces. */
void sql_text_unwrap(char *sql);
