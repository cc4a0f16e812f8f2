/* Printing the results of users' statements. */
#include "tools/shardctl/output/rows.h"

#include <csv.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/shardctl/output/output.h"

enum { BATCH_ROWS = 1000 };
enum { BOOL = 16, INT8 = 20, INT2 = 21, INT4 = 23, OID = 26 };
enum { FLOAT4 = 700, FLOAT8 = 701, NUMERIC = 1700 };

static bool is_number(Oid type)
{
    return type == INT2 || type == INT4 || type == INT8 || type == OID || type == FLOAT4 ||
           type == FLOAT8 || type == NUMERIC;
}

/* NULL is the only empty field without quotes, as in COPY. A bare \. would end a COPY. */
static void print_field(const char *text, bool terminal)
{
    struct arena arena = {0};

    if (terminal)
        text = printable(&arena, text);
    if (!*text || strpbrk(text, ",\"\r\n") || strcmp(text, "\\.") == 0)
        csv_fwrite(stdout, text, strlen(text));
    else
        fputs(text, stdout);
    arena_free(&arena);
}

static void print_csv(struct rows *rows)
{
    PGresult *held = rows->held;
    const bool terminal = isatty(STDOUT_FILENO);

    for (int row = rows->printing ? 0 : -1; row < PQntuples(held); row++) {
        for (int column = 0; column < PQnfields(held); column++) {
            if (column > 0)
                putchar(',');
            if (row < 0)
                print_field(PQfname(held, column), terminal);
            else if (!PQgetisnull(held, row, column))
                print_field(PQgetvalue(held, row, column), terminal);
        }
        putchar('\n');
    }
    rows->printing = true;
    rows->held = must(PQcopyResult(held, PG_COPYRES_ATTRS));
    PQclear(held);
}

static void print_table(struct arena *arena, const PGresult *held)
{
    char *alignment = arena_array(arena, (size_t)PQnfields(held) + 1, 1);
    struct grid grid = {.alignment = alignment};

    for (int column = 0; column < PQnfields(held); column++) {
        alignment[column] = is_number(PQftype(held, column)) ? 'r' : 'l';
        grid_add(&grid, "%s", PQfname(held, column));
    }
    for (int row = 0; row < PQntuples(held); row++)
        for (int column = 0; column < PQnfields(held); column++)
            grid_add(&grid, "%s", PQgetvalue(held, row, column));
    grid_print(&grid, stdout);
    printf("(%s)\n", format_some(arena, PQntuples(held), "row"));
}

static int significant_digits(const char *number)
{
    int digits = 0, significant = 0;

    for (number += strspn(number, "-0."); *number && *number != 'e'; number++) {
        digits += *number != '.';
        if (*number > '0')
            significant = digits;
    }
    return significant;
}

/* Many readers hold numbers as doubles, so one that a double would change stays a string. */
static json_t *value_to_json(const char *text, Oid type)
{
    if (type == BOOL)
        return json_boolean(*text == 't');
    if (!is_number(type))
        return json_any_string(text);

    const double number = strtod(text, NULL);
    if (!text[strspn(text, "-0123456789")])
        return fabs(number) < 0x1p53 ? json_integer((json_int_t)number) : json_string(text);

    const int digits = significant_digits(text);
    const bool exact = isnormal(number) ? digits <= DBL_DIG : number == 0 && digits == 0;
    return exact ? json_real(number) : json_string(text);
}

static json_t *rows_to_json(const PGresult *held)
{
    json_t *columns = json_array(), *rows = json_array();

    for (int column = 0; column < PQnfields(held); column++)
        json_array_append_new(columns, json_any_string(PQfname(held, column)));
    for (int row = 0; row < PQntuples(held); row++) {
        json_t *values = json_array();

        for (int column = 0; column < PQnfields(held); column++)
            json_array_append_new(values, PQgetisnull(held, row, column)
                                              ? json_null()
                                              : must(value_to_json(PQgetvalue(held, row, column),
                                                                   PQftype(held, column))));
        json_array_append_new(rows, values);
    }
    return json_pack("{so so}", "columns", columns, "rows", rows);
}

/* An empty result with the columns of `result`, after `first` more for the shard's name. */
static PGresult *columns_of(const PGresult *result, int first)
{
    SCOPED_ARENA arena = {0};
    const int count = first + PQnfields(result);
    PGresAttDesc *columns = arena_array(&arena, (size_t)count, sizeof *columns);
    PGresult *empty = must(PQmakeEmptyPGresult(NULL, PGRES_TUPLES_OK));

    columns[0].name = format(&arena, "shard");
    for (int column = first; column < count; column++)
        columns[column] = (PGresAttDesc){PQfname(result, column - first),
                                         .typid = PQftype(result, column - first)};
    must_succeed(PQsetResultAttrs(empty, count, columns));
    return empty;
}

static bool same_columns(const PGresult *held, const PGresult *result, int first)
{
    bool same = PQnfields(held) == first + PQnfields(result);

    for (int column = 0; same && column < PQnfields(result); column++)
        same = strcmp(PQfname(held, first + column), PQfname(result, column)) == 0;
    return same;
}

bool rows_add(struct rows *rows, const char *shard, const PGresult *result)
{
    SCOPED_ARENA arena = {0};
    const int first = rows->names_shards;

    if (PQnfields(result) == 0)
        return true;
    if (!rows->held)
        rows->held = columns_of(result, first);
    if (!same_columns(rows->held, result, first)) {
        fail(&rows->invocation->error, SHARDRING_MISUSE, "the shards give different columns");
        return error_hint(&rows->invocation->error,
                          "Name the columns; `shardctl verify` shows how the schemas differ.");
    }
    for (int row = 0, to = PQntuples(rows->held); row < PQntuples(result); row++, to++) {
        if (rows->names_shards)
            must_succeed(
                PQsetvalue(rows->held, to, 0, format(&arena, "%s", shard), (int)strlen(shard)));
        for (int column = 0; column < PQnfields(result); column++)
            must_succeed(PQsetvalue(
                rows->held, to, first + column, PQgetvalue(result, row, column),
                PQgetisnull(result, row, column) ? -1 : PQgetlength(result, row, column)));
    }

    /* The rows of a write wait for its commit, and come in whole results. */
    if (PQresultStatus(result) == PGRES_SINGLE_TUPLE && PQntuples(rows->held) >= BATCH_ROWS &&
        option(rows->invocation, OPTION_CSV))
        print_csv(rows);
    return true;
}

void rows_finish(struct rows *rows)
{
    if (option(rows->invocation, OPTION_JSON))
        set_document(rows->invocation, rows_to_json(rows->held));
    else if (rows->held && option(rows->invocation, OPTION_CSV))
        print_csv(rows);
    else if (rows->held)
        print_table(&rows->invocation->arena, rows->held);
}

void rows_clear(struct rows *rows)
{
    PQclear(rows->held);
    rows->held = NULL;
}
