/* Reading SQL token by token, far enough to tell its purpose and where a statement ends. */
#include "tools/shardctl/data/sql_text.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "router/statement/prepared.h"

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

struct token {
    const char *start, *end;
};

static bool is_letter(char c)
{
    return isalnum((unsigned char)c) || c == '_' || (unsigned char)c >= 0x80;
}

static const char *skip_quoted(const char *at, bool escapes)
{
    const char quote = *at++;

    while (*at && (*at != quote || at[1] == quote))
        at += at[1] && (*at == quote || (escapes && *at == '\\')) ? 2 : 1;
    return *at ? at + 1 : at;
}

/* A string between two of $tag$, or else a parameter such as $1. */
static const char *skip_dollar(const char *tag)
{
    const char *at = tag + 1;

    while (is_letter(*at))
        at++;
    if (*at != '$')
        return at;

    const size_t length = (size_t)(++at - tag);
    while (*at && strncmp(at, tag, length) != 0)
        at++;
    return *at ? at + length : at;
}

static struct token token_after(const char *at)
{
    const char *start = at = sql_skip_blanks(at);

    if (*at == '\'' || *at == '"')
        at = skip_quoted(at, false);
    else if (strncasecmp(at, "e'", 2) == 0)
        at = skip_quoted(at + 1, true);
    else if (*at == '$')
        at = skip_dollar(at);
    else if (is_letter(*at))
        while (is_letter(*at) || *at == '$')
            at++;
    else if (*at)
        at++;
    return (struct token){start, at};
}

static bool is_among(struct token token, const char *words)
{
    for (size_t length; words && *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if (length == (size_t)(token.end - token.start) &&
            strncasecmp(words, token.start, length) == 0)
            return true;
    }
    return false;
}

static enum sql_purpose purpose_of(struct token first)
{
    for (size_t i = 0; i < LENGTH(first_words); i++)
        if (is_among(first, first_words[i]))
            return (enum sql_purpose)i;
    return *first.start ? SQL_OTHER : SQL_NOTHING;
}

struct sql_text sql_text_read(const char *sql)
{
    struct token last = token_after(sql);

    while (is_among(last, "( ;"))
        last = token_after(last.end);

    const bool with = is_among(last, "with");
    struct sql_text text = {purpose_of(last), false};

    for (struct token next; *(next = token_after(last.end)).start; last = next) {
        text.several |= *last.start == ';' && *next.start != ';';
        if (with && is_among(last, "( )") && is_among(next, "insert update delete merge"))
            text.purpose = SQL_WRITE;
    }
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
    return is_letter(*at) ? NULL : skip_decoration(at, end);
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

    for (struct token next; *sql; sql = next.end) {
        const bool in_statement =
            sql > start && !strchr(";#", sql[-1]); /* # starts Play's marker */

        next = token_after(sql);

        /* Between two tokens there are only blanks and comments. */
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
static const char *end_of_command(struct token first, const char *verbs, const char *words)
{
    if (!is_among(first, verbs))
        return NULL;

    struct token next = token_after(first.end);
    while (is_among(next, words))
        next = token_after(next.end);
    return !*next.start || *next.start == ';' ? next.end : NULL;
}

void sql_text_unwrap(char *sql)
{
    const struct token first = token_after(sql);
    /* Only the modes that a schema change has anyway. */
    const char *body = end_of_command(first, "begin start",
                                      "work transaction isolation level read committed write ,");
    if (!body)
        return;

    struct token last = first; /* the first token of the last statement */
    for (struct token at = first, next; *(next = token_after(at.end)).start; at = next)
        if (*at.start == ';' && *next.start != ';')
            last = next;

    const char *end = end_of_command(last, "commit end", "work transaction and no chain");
    if (!end)
        return;
    memset(sql + (first.start - sql), ' ', (size_t)(body - first.start));
    memset(sql + (last.start - sql), ' ', (size_t)(end - last.start));
}
