/* Runs SQL, and fails the test with the statement and the server's answer if it goes wrong. */
#include "tests/support/query.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void clear_result(void *result)
{
    PQclear(result);
}

static PGresult *attempt(PGconn *connection, const char *sql)
{
    PGresult *result = PQexec(connection, sql);

    if (!result)
        test_fail("%s\ncould not be sent: %s", sql, PQerrorMessage(connection));
    return test_defer(clear_result, result);
}

static PGresult *succeed(PGconn *connection, const char *sql)
{
    PGresult *result = attempt(connection, sql);

    if (PQresultStatus(result) != PGRES_COMMAND_OK && PQresultStatus(result) != PGRES_TUPLES_OK)
        test_fail("%s\nfailed in %s: %s", sql, PQdb(connection), PQerrorMessage(connection));
    return result;
}

static const char *only_value(PGconn *connection, const char *sql)
{
    const PGresult *result = succeed(connection, sql);

    if (PQntuples(result) != 1 || PQnfields(result) != 1 || PQgetisnull(result, 0, 0))
        test_fail("%s\ndid not return one value", sql);
    return PQgetvalue(result, 0, 0);
}

void run_sql(PGconn *connection, const char *sql, ...)
{
    FORMATTED(statements, sql);
    test_release(succeed(connection, statements));
    test_release(statements);
}

PGresult *query_rows(PGconn *connection, const char *sql, ...)
{
    FORMATTED(query, sql);
    return succeed(connection, query);
}

const char *query_text(PGconn *connection, const char *sql, ...)
{
    FORMATTED(query, sql);
    const PGresult *result = succeed(connection, query);
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);

    if (!stream)
        test_fail("out of memory");
    for (int row = 0; row < PQntuples(result); row++) {
        for (int column = 0; column < PQnfields(result); column++) {
            if (row > 0 || column > 0)
                fputc(column > 0 ? '|' : '\n', stream);
            fputs(PQgetisnull(result, row, column) ? "NULL" : PQgetvalue(result, row, column),
                  stream);
        }
    }
    fclose(stream);
    return test_defer(free, text);
}

int64_t query_integer(PGconn *connection, const char *sql, ...)
{
    FORMATTED(query, sql);
    const char *value = only_value(connection, query);
    char *end = NULL;
    int64_t integer = strtoll(value, &end, 10);

    if (end == value || *end)
        test_fail("%s\nreturned \"%s\", not an integer", query, value);
    return integer;
}

bool query_bool(PGconn *connection, const char *sql, ...)
{
    FORMATTED(query, sql);
    const char *value = only_value(connection, query);

    if (strcmp(value, "t") != 0 && strcmp(value, "f") != 0)
        test_fail("%s\nreturned \"%s\", not a boolean", query, value);
    return *value == 't';
}

const char *expect_sqlstate(PGconn *connection, const char *sqlstate, const char *sql, ...)
{
    FORMATTED(statements, sql);
    const PGresult *result = attempt(connection, statements);
    const char *actual = PQresultErrorField(result, PG_DIAG_SQLSTATE);

    if (!actual || strcmp(actual, sqlstate) != 0)
        test_fail("%s\nshould have failed with %s, but gave %s %s", statements, sqlstate,
                  actual ? actual : PQresStatus(PQresultStatus(result)),
                  PQerrorMessage(connection));
    return PQresultErrorMessage(result);
}

void await_true(PGconn *connection, const char *sql, ...)
{
    FORMATTED(query, sql);

    for (int64_t deadline = test_deadline();; test_wait(deadline, query)) {
        PGresult *result = succeed(connection, query);
        bool holds = PQntuples(result) == 1 && strcmp(PQgetvalue(result, 0, 0), "t") == 0;

        test_release(result);
        if (holds)
            return;
    }
}
