/* SQL for tests. Each helper formats its SQL as printf does, so write a literal % as %%. */
#pragma once

#include <libpq-fe.h>

#include "tests/support/harness.h"

/* One or more statements, which must succeed. */
void run_sql(PGconn *connection, const char *sql, ...) FORMAT_AT(2);

PGresult *query_rows(PGconn *connection, const char *sql, ...) FORMAT_AT(2);
/* The result as text: columns joined by "|", rows by newlines, and NULL as "NULL". */
const char *query_text(PGconn *connection, const char *sql, ...) FORMAT_AT(2);
/* The only value of the result. */
int64_t query_integer(PGconn *connection, const char *sql, ...) FORMAT_AT(2);
bool query_bool(PGconn *connection, const char *sql, ...) FORMAT_AT(2);

/* SQL that must fail with this SQLSTATE. Returns the whole message. */
const char *expect_sqlstate(PGconn *connection, const char *sqlstate, const char *sql, ...)
    FORMAT_AT(3);

/* Waits until a query's only value is true. No row, or NULL, counts as not yet. */
void await_true(PGconn *connection, const char *sql, ...) FORMAT_AT(2);
