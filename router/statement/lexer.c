/* Splitting SQL text into lexemes. */
#include "router/statement/lexer.h"

#include <string.h>

static int lower_case(char byte)
{
    return byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte;
}

bool lexer_is_letter(char byte)
{
    return (lower_case(byte) >= 'a' && lower_case(byte) <= 'z') || (byte >= '0' && byte <= '9') ||
           byte == '_' || (unsigned char)byte >= 0x80;
}

/* Comments nest in SQL. */
static const char *skip_blanks(const char *at)
{
    for (size_t depth = 0; *at;) {
        if (at[0] == '/' && at[1] == '*')
            depth++, at += 2;
        else if (depth > 0 && at[0] == '*' && at[1] == '/')
            depth--, at += 2;
        else if (depth > 0 || *at == ' ' || (*at >= '\t' && *at <= '\r'))
            at++;
        else if (at[0] == '-' && at[1] == '-')
            at += strcspn(at, "\r\n");
        else
            break;
    }
    return at;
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

    while (lexer_is_letter(*at))
        at++;
    if (*at != '$')
        return at;

    const size_t length = (size_t)(++at - tag);
    while (*at && strncmp(at, tag, length) != 0)
        at++;
    return *at ? at + length : at;
}

struct lexeme lexer_next(const char *at)
{
    const char *start = at = skip_blanks(at);

    if (*at == '\'' || *at == '"')
        at = skip_quoted(at, false);
    else if (lower_case(at[0]) == 'e' && at[1] == '\'')
        at = skip_quoted(at + 1, true);
    else if (*at == '$')
        at = skip_dollar(at);
    else if (lexer_is_letter(*at))
        while (lexer_is_letter(*at) || *at == '$')
            at++;
    else if (*at)
        at++;
    return (struct lexeme){start, at};
}

struct lexeme lexer_first_word(const char *sql)
{
    struct lexeme first = lexer_next(sql);

    while (*first.start == '(' || *first.start == ';')
        first = lexer_next(first.end);
    return first;
}

bool lexer_is_among(struct lexeme lexeme, const char *words)
{
    for (const char *word = words; word && *word; word += *word == ' ') {
        const char *at = lexeme.start;

        while (at < lexeme.end && *word != ' ' && lower_case(*at) == *word)
            at++, word++;
        if (at == lexeme.end && (*word == ' ' || !*word))
            return true;
        word += strcspn(word, " ");
    }
    return false;
}
