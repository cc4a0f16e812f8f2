/* Finding a script's statements, and telling by their words which of them may work on rows. */
#include "migrations/meaning/script.h"

#include <string.h>

#include "router/statement/lexer.h"

static const char queries[] = "select with values table", writes[] = "insert update delete merge";

/* The first of `words` outside parentheses, or else the end of the text. */
static struct lexeme find_word(const char *sql, const char *words)
{
    struct lexeme at = lexer_next(sql);

    for (int depth = 0; *at.start && (depth > 0 || !lexer_is_among(at, words));
         at = lexer_next(at.end))
        depth += (*at.start == '(') - (*at.start == ')');
    return at;
}

/* At its semicolon, or at the end of the text. A BEGIN ATOMIC body has semicolons of its own. */
static const char *end_of_statement(const char *sql)
{
    const bool creates = lexer_is_among(lexer_next(sql), "create");
    struct lexeme last = {sql, sql}, at = lexer_next(sql);
    bool in_body = false;

    for (int depth = 0; *at.start; last = at, at = lexer_next(at.end)) {
        if (*at.start == ';' && depth <= 0 && !in_body)
            break;
        depth += (*at.start == '(') - (*at.start == ')');
        if (creates && depth == 0 && lexer_is_among(last, "begin") && lexer_is_among(at, "atomic"))
            in_body = true;
        else if (lexer_is_among(at, "end") && lexer_is_among(last, "; atomic"))
            in_body = false;
    }
    return at.start;
}

const char *script_without_into(struct arena *arena, const char *sql)
{
    const struct lexeme into = find_word(sql, "into insert merge");

    if (!lexer_is_among(lexer_first_word(sql), queries) || !lexer_is_among(into, "into"))
        return NULL;

    struct lexeme name = lexer_next(into.end);
    while (lexer_is_among(name, "global local temporary temp unlogged table") &&
           !lexer_is_among(lexer_next(name.end), "from ."))
        name = lexer_next(name.end);
    while (*lexer_next(name.end).start == '.')
        name = lexer_next(lexer_next(name.end).end);
    return format(arena, "%.*s %s", (int)(into.start - sql), sql, name.end);
}

/* The query of a CREATE TABLE ... AS or a CREATE MATERIALIZED VIEW, or NULL. */
static const char *query_of_create(struct arena *arena, const char *sql)
{
    struct lexeme kind = lexer_next(lexer_next(sql).end);

    while (lexer_is_among(kind, "global local temporary temp unlogged"))
        kind = lexer_next(kind.end);

    const struct lexeme as = find_word(kind.end, "as");
    if (!lexer_is_among(kind, "table materialized") || !*as.start)
        return NULL;

    /* It may end in WITH [NO] DATA. */
    struct lexeme with = find_word(as.end, "with");
    for (; *with.start; with = find_word(with.end, "with")) {
        struct lexeme next = lexer_next(with.end);

        if (lexer_is_among(next, "no"))
            next = lexer_next(next.end);
        if (lexer_is_among(next, "data") && !*lexer_next(next.end).start)
            break;
    }
    return format(arena, "%.*s", (int)(with.start - as.end), as.end);
}

static bool has_write(const char *sql)
{
    for (struct lexeme at = lexer_next(sql), next; *at.start; at = next)
        if (next = lexer_next(at.end), lexer_is_among(at, "( )") && lexer_is_among(next, writes))
            return true;
    return false;
}

/* NULL for a statement that only changes the schema or a setting. */
static json_t *step_of(struct arena *arena, const char *sql)
{
    const struct lexeme first = lexer_first_word(sql);
    const char *query = lexer_is_among(first, "create") ? query_of_create(arena, sql)
                                                        : script_without_into(arena, sql);

    /* EXECUTE refuses a text that ends in SELECT ... INTO. */
    if (query && lexer_is_among(lexer_first_word(query), queries))
        return json_pack("{ss+ ss sb}", "sql", sql, "\n; SELECT", "query", query, "fills", true);
    if (lexer_is_among(first, writes) || (lexer_is_among(first, "with") && has_write(sql)))
        return json_pack("{ss ss}", "sql", sql, "query", sql);
    if (lexer_is_among(first, "alter") && !lexer_is_among(lexer_next(first.end), "policy") &&
        *find_word(sql, "add using validate").start)
        return json_pack("{ss sb sb}", "sql", sql, "computes", true, "converts",
                         lexer_is_among(find_word(sql, "type"), "type"));
    if (!query && lexer_is_among(first, "alter create drop truncate comment grant revoke security "
                                        "import reassign set reset lock refresh analyze analyse "
                                        "cluster reindex"))
        return NULL;
    /* A query's rows are thrown away, so only what its functions do matters. */
    return json_pack("{ss sb}", "sql", sql, "hidden", true);
}

/* The length of an INSERT up to its VALUES, if nothing but constants follows; otherwise 0. */
static size_t head_of_constants(const char *sql)
{
    const struct lexeme values = find_word(sql, "values select");

    if (!lexer_is_among(lexer_next(sql), "insert") || !lexer_is_among(values, "values"))
        return 0;
    for (struct lexeme at = lexer_next(values.end); *at.start; at = lexer_next(at.end))
        if (at.end[-1] != '\'' && !strchr("0123456789(),.-", *at.start) &&
            !lexer_is_among(at, "null true false default"))
            return 0;
    return (size_t)(values.end - sql);
}

/* Statements of which nothing must be learnt run as one step. */
static void add_plain(json_t *steps, const char *start, const char *end)
{
    if (start < end)
        json_array_append_new(steps, json_pack("{ss%}", "sql", start, (size_t)(end - start)));
}

json_t *script_steps(const char *sql)
{
    json_t *steps = json_array();
    const char *plain = sql, *counted = sql, *previous = "";
    size_t previous_head = 0;
    int line = 1;

    for (const char *start, *end = sql; *lexer_first_word(end).start;) {
        SCOPED_ARENA arena = {0};

        for (start = lexer_next(end).start; *start == ';';)
            start = lexer_next(start + 1).start;
        end = end_of_statement(start);
        for (; counted < start; counted++)
            line += *counted == '\n';

        /* A dump has an INSERT for each row, and the first of them speaks for the rest. */
        const char *statement = arena_keep(&arena, must(strndup(start, (size_t)(end - start))));
        const size_t head = head_of_constants(statement);
        const bool repeats = head && head == previous_head && strncmp(start, previous, head) == 0;
        json_t *step = repeats ? NULL : step_of(&arena, statement);

        previous = start;
        previous_head = head;
        if (!step)
            continue;
        add_plain(steps, plain, start);
        json_object_set_new(step, "line", json_integer(line));
        json_array_append_new(steps, step);
        plain = end;
    }
    add_plain(steps, plain, plain + strlen(plain));
    return steps;
}
