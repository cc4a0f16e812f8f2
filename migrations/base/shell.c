/* Quoting for a POSIX shell. The $'...' of bash would be shorter, but dash does not have it. */
#include "migrations/base/shell.h"

#include <ctype.h>
#include <string.h>

/* Whether this byte is part of a control character of ASCII, or of Unicode's C1 range. */
static bool is_control(const unsigned char *text, size_t at)
{
    const unsigned char *pair = at > 0 && text[at - 1] == 0xc2 ? &text[at - 1] : &text[at];

    return text[at] < ' ' || text[at] == 0x7f ||
           (pair[0] == 0xc2 && pair[1] >= 0x80 && pair[1] < 0xa0);
}

static const char *quoted(struct arena *arena, const char *text)
{
    struct lines pieces = {.separator = "'\\''"};

    for (char *rest = format(arena, "%s", text); rest;)
        lines_add(&pieces, "%s", strsep(&rest, "'"));
    return format(arena, "'%s'", lines_finish(&pieces, arena));
}

/* $(...) drops the newlines at the end, so those are taken from IFS: space, tab, newline. */
static const char *printed(struct arena *arena, const unsigned char *text, size_t length)
{
    struct lines word = {.separator = ""};
    size_t end = length;

    while (end > 0 && text[end - 1] == '\n')
        end--;
    lines_add(&word, "\"$(printf '");
    for (size_t i = 0; i < end; i++)
        if (is_control(text, i) || strchr("'\\%!", text[i]) || (i == 0 && text[i] == '-'))
            lines_add(&word, "\\%03o", text[i]);
        else
            lines_add(&word, "%c", text[i]);
    lines_add(&word, "')");
    for (size_t i = end; i < length; i++)
        lines_add(&word, "${IFS#??}");
    return format(arena, "%s\"", lines_finish(&word, arena));
}

const char *shell_word(struct arena *arena, const char *text)
{
    const unsigned char *bytes = (const unsigned char *)text;
    const size_t length = strlen(text);
    bool plain = length > 0;

    for (size_t i = 0; i < length; i++) {
        if (is_control(bytes, i))
            return printed(arena, bytes, length);
        plain = plain && (isalnum(bytes[i]) || strchr("_-+.,:@/", bytes[i]));
    }
    return plain ? format(arena, "%s", text) : quoted(arena, text);
}
