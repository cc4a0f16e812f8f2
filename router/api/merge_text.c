/* Checking the text of a merge's queries, and putting the table "shards" before the second. */
#include "router/api/merge_text.h"

#include <stdio.h>
#include <stdlib.h>

#include "router/base/text.h"
#include "router/statement/lexer.h"

/* A higher number would name one of the arrays that hold the rows. */
static bool note_parameter(struct merge_text *text, struct lexeme word, shardring_error **error)
{
    if (word.start[0] != '$' || word.start[1] < '0' || word.start[1] > '9')
        return true;

    const long number = strtol(word.start + 1, NULL, 10);
    if (number < 1 || number > text->count)
        return fail(error, SHARDRING_MISUSE, "the %s uses $%ld, which has no value", text->name,
                    number);
    text->uses[number - 1] = true;
    return true;
}

bool merge_text_read(struct merge_text *text, shardring_error **error)
{
    if (!text->sql || !lexer_is_among(lexer_first_word(text->sql), "select with values table")) {
        fail(error, SHARDRING_MISUSE, "the %s of a merge must be a SELECT", text->name);
        return error_hint(error, "A merge only reads, as in SELECT sum(n) FROM shards.");
    }

    struct lexeme word = lexer_next(text->sql);
    long depth = 0;
    for (; *word.start && *word.start != ';' && depth >= 0; word = lexer_next(word.end)) {
        depth += (*word.start == '(') - (*word.start == ')');
        if (!note_parameter(text, word, error))
            return false;
    }
    if (depth != 0)
        return fail(error, SHARDRING_MISUSE, "the %s has a parenthesis without its pair",
                    text->name);

    text->length = (int)(word.start - text->sql);
    while (*word.start == ';')
        word = lexer_next(word.end);
    if (!*word.start)
        return true;
    fail(error, SHARDRING_MISUSE, "the %s of a merge must be a single statement", text->name);
    return error_hint(error, "To do several things at once, use WITH.");
}

/*
 * In a subquery it can have its own WITH, and cannot write. Its order stays, since the outer query
 * only passes the rows on. The series gives a table with no columns its rows.
 */
char *merge_text_write(const struct merge_text *merge, const struct merge_table *table)
{
    const size_t room = (size_t)table->width * sizeof ", pg_catalog.unnest($2147483647)" + 1;
    char *arrays = calloc(2, room);

    if (!arrays)
        return NULL;

    char *names = arrays + room;
    for (int column = 1, a = 0, n = 0; column <= table->width; column++) {
        a += sprintf(arrays + a, ", pg_catalog.unnest($%d)", merge->count + column);
        n += sprintf(names + n, ", c%d", column);
    }

    char *sql = text_format("WITH shardring_parameters AS (SELECT %s), shards AS MATERIALIZED ("
                            "SELECT %s FROM ROWS FROM (pg_catalog.generate_series(1, %d)%s)"
                            " AS part(n%s)) SELECT * FROM (%.*s\n) AS merged",
                            table->parameters, table->columns, table->height, arrays, names,
                            merge->length, merge->sql);
    free(arrays);
    return sql;
}
