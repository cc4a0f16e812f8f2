/*
 * A merge: a fan-out whose rows are collected, and a reference read that gets them as parameters.
 *
 * The shards say how to read each column back, since a result tells neither a collation nor a type
 * in a form that holds on another shard.
 */
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "router/api/fanout.h"
#include "router/api/merge_text.h"
#include "router/base/text.h"
#include "router/statement/check.h"

#define SQLSTATE_TOO_LARGE "54000"

enum { MAX_MEGABYTES = 64 };
enum { OID_TEXT = 25, OID_VARCHAR = 1043, OID_VARCHAR_ARRAY = 1015 };

/* The start of an array in binary. Each element follows as its length, or -1, and its bytes. */
struct array_header {
    uint32_t dimensions, has_nulls, element_type, length, lower_bound;
};

/* No sqlite3_str: a forked child may have inherited SQLite's allocator locked. */
struct array {
    char *bytes; /* begins with room for the header */
    size_t size, room;
};

struct merge {
    const shardring_statement *statement;
    struct merge_text first, second;
    struct merge_table table;
    struct array *arrays; /* one for each column; NULL until a shard has given a result */
    size_t bytes;
    shardring_error *error; /* with which a callback has stopped the fan-out */

    /* The parameters of the query that runs next. */
    Oid *types;
    const char **values;
    int *lengths, *formats;
};

/* Collecting the rows */

static bool refuse_columns(struct merge *merge, const char *shard)
{
    fail(&merge->error, SHARDRING_UNAVAILABLE,
         "the first query has other columns on shard \"%s\" than on another", shard);
    error_hint(&merge->error, "If a schema change is running, try again after it. Otherwise "
                              "`shardctl verify` shows how the shards differ.");
    return error_shard(&merge->error, shard);
}

static bool take_opening(void *context, const char *shard, const PGresult *opening)
{
    struct merge *merge = context;
    struct merge_table *table = &merge->table;
    const char *columns = PQgetvalue(opening, 0, OPENING_COLUMNS);

    if (table->columns)
        return text_equal(table->columns, columns) || refuse_columns(merge, shard);
    return (text_set(&table->columns, columns) &&
            text_set(&table->parameters, PQgetvalue(opening, 0, OPENING_PARAMETERS))) ||
           fail_no_memory(&merge->error);
}

static bool append(struct merge *merge, struct array *array, const void *bytes, size_t size)
{
    if (array->size + size > array->room) {
        char *larger = reallocarray(array->bytes, 2, array->size + size);

        if (!larger)
            return fail_no_memory(&merge->error);
        array->bytes = larger;
        array->room = 2 * (array->size + size);
    }
    memcpy(array->bytes + array->size, bytes, size);
    array->size += size;
    return true;
}

static bool make_arrays(struct merge *merge, int width)
{
    static const struct array_header blank;

    if (!(merge->arrays = calloc((size_t)width + 1, sizeof *merge->arrays)))
        return fail_no_memory(&merge->error);
    merge->table.width = width;
    for (int column = 0; column < width; column++)
        if (!append(merge, &merge->arrays[column], &blank, sizeof blank))
            return false;
    return true;
}

static bool add_bytes(struct merge *merge, size_t bytes)
{
    if ((merge->bytes += bytes) <= (size_t)MAX_MEGABYTES << 20)
        return true;
    fail(&merge->error, SHARDRING_MISUSE, "the rows to merge take more than %d MB", MAX_MEGABYTES);
    error_hint(&merge->error, "Let each shard give fewer rows, with WHERE, GROUP BY or LIMIT in "
                              "the first query. Or read them with no merge, which has no limit.");
    return error_sqlstate(&merge->error, SQLSTATE_TOO_LARGE);
}

static bool add_value(struct merge *merge, const PGresult *row, int column)
{
    struct array *array = &merge->arrays[column];
    const int length = PQgetlength(row, 0, column);
    const uint32_t prefix = PQgetisnull(row, 0, column) ? UINT32_MAX : htobe32((uint32_t)length);

    return add_bytes(merge, sizeof prefix + (size_t)length) &&
           append(merge, array, &prefix, sizeof prefix) &&
           append(merge, array, PQgetvalue(row, 0, column), (size_t)length);
}

/* A result has one row, or none if it is a shard's last. */
static bool take_result(void *context, const char *shard, const PGresult *result)
{
    struct merge *merge = context;

    if (!merge->arrays && !make_arrays(merge, PQnfields(result)))
        return false;
    if (PQnfields(result) != merge->table.width)
        return refuse_columns(merge, shard);
    if (PQntuples(result) == 0)
        return true;
    for (int column = 0; column < merge->table.width; column++)
        if (!add_value(merge, result, column))
            return false;
    merge->table.height++;
    return add_bytes(merge, sizeof(uint32_t)); /* so that rows with no columns have a limit too */
}

/* The two queries */

static void free_parameters(struct merge *merge)
{
    free(merge->types);
    free((void *)merge->values);
    free(merge->lengths);
    free(merge->formats);
}

/*
 * Makes `query` the caller's statement, with room for a parameter for each column. A server cannot
 * infer the type of a parameter that the text does not use, so that one becomes a NULL text.
 */
static bool bind_given(struct merge *merge, const bool *uses, shardring_statement *query)
{
    const shardring_statement *given = merge->statement;
    const size_t room = (size_t)given->count + (size_t)merge->table.width + 1;

    free_parameters(merge);
    *query = *given;
    query->count += merge->table.width;
    query->types = merge->types = calloc(room, sizeof *merge->types);
    query->values = merge->values = calloc(room, sizeof *merge->values);
    query->lengths = merge->lengths = calloc(room, sizeof *merge->lengths);
    query->formats = merge->formats = calloc(room, sizeof *merge->formats);
    if (!merge->types || !merge->values || !merge->lengths || !merge->formats)
        return fail_no_memory(&merge->error);

    for (int i = 0; i < given->count; i++) {
        merge->types[i] = !uses[i] ? OID_TEXT : given->types ? given->types[i] : 0;
        merge->values[i] = uses[i] ? given->values[i] : NULL;
        merge->formats[i] = given->formats ? given->formats[i] : 0;
        merge->lengths[i] = merge->formats[i] && given->lengths ? given->lengths[i] : 0;
    }
    return true;
}

static void bind_arrays(struct merge *merge)
{
    const struct array_header header = {htobe32(1), htobe32(1), htobe32(OID_VARCHAR),
                                        htobe32((uint32_t)merge->table.height), htobe32(1)};

    for (int column = 0, i = merge->statement->count; column < merge->table.width; column++, i++) {
        const struct array *array = &merge->arrays[column];

        merge->types[i] = OID_VARCHAR_ARRAY;
        merge->values[i] = memcpy(array->bytes, &header, sizeof header);
        merge->lengths[i] = (int)array->size;
        merge->formats[i] = 1;
    }
}

static bool read_texts(struct merge *merge)
{
    const size_t count = (size_t)merge->statement->count;

    merge->first.uses = calloc(count + 1, sizeof(bool));
    merge->second.uses = calloc(count + 1, sizeof(bool));
    if (!merge->first.uses || !merge->second.uses)
        return fail_no_memory(&merge->error);
    if (!merge_text_read(&merge->first, &merge->error))
        return false;

    /* The second names the first's parameters too, so that they have the same types in both. */
    memcpy(merge->second.uses, merge->first.uses, count * sizeof(bool));
    return merge_text_read(&merge->second, &merge->error);
}

/* A fan-out that starts again has passed nothing to its sink. */
static bool run_first(shardring *router, struct merge *merge)
{
    const struct fanout_sink sink = {take_result, take_result, merge, take_opening};
    shardring_error *failure = NULL;
    shardring_statement query;

    if (!bind_given(merge, merge->first.uses, &query))
        return false;
    query.result_format = 0;
    if (fanout_run(router, &query, sink, &failure))
        return !merge->error;
    error_clear(&merge->error);
    return error_pass(&merge->error, failure);
}

static PGresult *run_second(shardring *router, struct merge *merge)
{
    shardring_statement query;

    if (!bind_given(merge, merge->second.uses, &query))
        return NULL;
    bind_arrays(merge);

    char *sql = merge_text_write(&merge->second, &merge->table);
    if (!sql) {
        fail_no_memory(&merge->error);
        return NULL;
    }
    query.sql = sql;

    PGresult *result = shardring_read_reference(router, &query, &merge->error);
    if (shardring_error_code(merge->error) == SHARDRING_SQL)
        error_context(&merge->error, "in the second query");
    free(sql);
    return result;
}

static void free_merge(struct merge *merge)
{
    for (int column = 0; column < merge->table.width; column++)
        free(merge->arrays[column].bytes);
    free(merge->arrays);
    free(merge->table.columns);
    free(merge->table.parameters);
    free(merge->first.uses);
    free(merge->second.uses);
    free_parameters(merge);
}

PGresult *shardring_merge(shardring *router, const shardring_statement *statement,
                          const char *merge, shardring_error **error)
{
    if (!check_statement(router, statement, error))
        return NULL;

    struct merge call = {
        .statement = statement,
        .first = {.name = "first query", .sql = statement->sql, .count = statement->count},
        .second = {.name = "second query", .sql = merge, .count = statement->count}};
    PGresult *result =
        read_texts(&call) && run_first(router, &call) ? run_second(router, &call) : NULL;

    if (!result)
        error_pass(error, call.error);
    free_merge(&call);
    return result;
}
