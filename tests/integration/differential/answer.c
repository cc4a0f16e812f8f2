/* Collects rows as lines of text, to compare them. */
#include "tests/integration/differential/answer.h"

#include <stdlib.h>
#include <string.h>

#include "tests/support/harness.h"

static void add_row(struct answer *answer, const char *row)
{
    if ((answer->count & (answer->count - 1)) == 0) { /* full at each power of two */
        const char **rows = (const char **)test_memory((2 * answer->count + 1) * sizeof *rows);

        for (size_t i = 0; i < answer->count; i++)
            rows[i] = answer->rows[i];
        answer->rows = rows;
    }
    answer->rows[answer->count++] = row;
}

static void add_tally(struct answer *answer, long rows)
{
    answer->has_tally = true;
    answer->tally += rows;
}

void answer_add_result(struct answer *answer, const PGresult *result)
{
    const char *tally = PQcmdTuples((PGresult *)result);

    if (PQresultStatus(result) == PGRES_FATAL_ERROR)
        answer->error = text_of("%s", PQresultErrorMessage(result));
    if (*tally)
        add_tally(answer, strtol(tally, NULL, 10));
    for (int i = 0; i < PQntuples(result); i++) {
        const char *row = "";

        for (int j = 0; j < PQnfields(result); j++)
            row = text_of("%s %s", row,
                          PQgetisnull(result, i, j) ? "NULL" : PQgetvalue(result, i, j));
        add_row(answer, row);
    }
}

static const char *text_of_json(const json_t *value)
{
    if (json_is_string(value))
        return json_string_value(value);
    return json_is_null(value) ? "NULL" : test_defer(free, json_dumps(value, JSON_ENCODE_ANY));
}

void answer_add_json(struct answer *answer, const json_t *document)
{
    const json_t *count = json_object_get(document, "count"), *item, *value;
    size_t i, j;

    if (json_is_integer(count))
        add_tally(answer, json_integer_value(count));
    json_array_foreach(json_object_get(document, "shards"), i, item)
    {
        if (json_is_integer(json_object_get(item, "rows")))
            add_tally(answer, json_integer_value(json_object_get(item, "rows")));
    }
    json_array_foreach(json_object_get(document, "rows"), i, item)
    {
        const char *row = "";

        json_array_foreach(item, j, value) row = text_of("%s %s", row, text_of_json(value));
        add_row(answer, row);
    }
}

static int compare_rows(const void *one, const void *other)
{
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

const char *answer_text(struct answer *answer, bool keeps_order)
{
    size_t size = 1;

    if (!keeps_order && answer->count > 0)
        qsort((void *)answer->rows, answer->count, sizeof *answer->rows, compare_rows);
    for (size_t i = 0; i < answer->count; i++)
        size += strlen(answer->rows[i]) + 1;

    char *text = test_memory(size), *end = text;
    for (size_t i = 0; i < answer->count; i++)
        end = stpcpy(stpcpy(end, answer->rows[i]), "\n");
    return text;
}
