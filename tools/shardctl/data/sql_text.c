/* Reading the user's SQL far enough to tell its purpose, and where a statement ends. */
#include "tools/shardctl/data/sql_text.h"

#include <ctype.h>
#include <string.h>

#include "migrations/meaning/script.h"
#include "router/base/error.h"
#include "router/statement/lexer.h"

static const char *const first_words[] = {
    [SQL_QUERY] = "select with values table",
    [SQL_WRITE] = "insert update delete merge do call",
    [SQL_REFRESH] = "refresh",
    [SQL_MAINTENANCE] = "vacuum analyze analyse reindex cluster checkpoint",
    [SQL_SCHEMA] = "create alter drop truncate comment grant revoke security import reassign",
    [SQL_COPY] = "copy",
    [SQL_SESSION] = ("begin start commit end rollback abort savepoint release set reset lock "
                     "prepare execute deallocate declare fetch move close discard listen unlisten"),
};

static enum sql_purpose purpose_of(struct lexeme first)
{
    for (size_t i = 0; i < LENGTH(first_words); i++)
        if (lexer_is_among(first, first_words[i]))
            return (enum sql_purpose)i;
    return *first.start ? SQL_OTHER : SQL_NOTHING;
}

struct sql_text sql_text_read(const char *sql)
{
    struct lexeme last = lexer_first_word(sql);
    const bool with = lexer_is_among(last, "with");
    SCOPED_ARENA arena = {0};
    struct sql_text text = {purpose_of(last), false};

    for (struct lexeme next; *(next = lexer_next(last.end)).start; last = next) {
        text.several |= *last.start == ';' && *next.start != ';';
        if (with && lexer_is_among(last, "( )") &&
            lexer_is_among(next, "insert update delete merge"))
            text.purpose = SQL_WRITE;
    }
    if (script_without_into(&arena, sql))
        text.purpose = SQL_SCHEMA;
    return text;
}

static const char *skip_decoration(const char *at, const char *end)
{
    while (at < end && strchr(" \t\f\v-+=*/#@!:_[]<>", *at))
        at++;
    return at;
}

/* What follows `letters` at the start of a line, whatever its case and decoration; or NULL. */
static const char *after_letters(const char *at, const char *end, const char *letters)
{
    for (; *letters; letters++, at++) {
        at = skip_decoration(at, end);
        if (at == end || tolower((unsigned char)*at) != *letters)
            return NULL;
    }
    return lexer_is_letter(*at) ? NULL : skip_decoration(at, end);
}

/* Beside a part of a statement, a plain word such as "down" is a remark on that part. */
static bool is_down_marker(const char *line, const char *end, bool beside_sql)
{
    static const struct {
        const char *letters;
        bool alone; /* otherwise, options may follow */
    } markers[] = {
        {"goosedown", false},           /* goose */
        {"migratedown", false},         /* dbmate, sql-migrate */
        {"downmigration", false},       /* node-pg-migrate */
        {"ramblerdown", false},         /* rambler */
        {"createabovedropbelow", true}, /* tern */
        {"undo", true},                 /* MyBatis */
        {"downs", true},                /* Play */
        {"down", true},
    };

    for (size_t i = 0; i < LENGTH(markers); i++) {
        const char *rest = after_letters(line, end, markers[i].letters);

        if (rest && (!markers[i].alone || (rest == end && !beside_sql)))
            return true;
    }
    return false;
}

const char *sql_text_find_down_marker(const char *sql)
{
    const char *const start = sql;

    for (struct lexeme next; *sql; sql = next.end) {
        const bool in_statement =
            sql > start && !strchr(";#", sql[-1]); /* # starts Play's marker */

        next = lexer_next(sql);

        /* Between two lexemes there are only blanks and comments. */
        for (const char *line = sql, *end; line < next.start; line = end + 1) {
            for (end = line; end < next.start && *end != '\r' && *end != '\n';)
                end++;
            if (is_down_marker(line, end, line == sql && in_statement))
                return line + strspn(line, " \t");
        }
    }
    return NULL;
}

/* The end of the statement at `first`, if it is one of `verbs` and then only `words`; or NULL. */
static const char *end_of_command(struct lexeme first, const char *verbs, const char *words)
{
    if (!lexer_is_among(first, verbs))
        return NULL;

    struct lexeme next = lexer_next(first.end);
    while (lexer_is_among(next, words))
        next = lexer_next(next.end);
    return !*next.start || *next.start == ';' ? next.end : NULL;
}

void sql_text_unwrap(char *sql)
{
    const struct lexeme first = lexer_next(sql);
    /* Only the modes that a schema change has anyway. */
    const char *body = end_of_command(first, "begin start",
                                      "work transaction isolation level read committed write ,");
    if (!body)
        return;

    struct lexeme last = first; /* the first lexeme of the last statement */
    for (struct lexeme at = first, next; *(next = lexer_next(at.end)).start; at = next)
        if (*at.start == ';' && *next.start != ';')
            last = next;

    const char *end = end_of_command(last, "commit end", "work transaction and no chain");
    if (!end)
        return;
    memset(sql + (first.start - sql), ' ', (size_t)(body - first.start));
    memset(sql + (last.start - sql), ' ', (size_t)(end - last.start));
}
