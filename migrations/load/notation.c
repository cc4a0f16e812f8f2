/* Telling whether a date or a number has only one meaning. The server does the parsing. */
#include "migrations/load/notation.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

enum { GROUP_DIGITS = 3, YEAR_DIGITS = 4, YYMMDD_DIGITS = 6, MONTH_LETTERS = 3 };

const char *const content_names[] = {"other", "date", "row", "integer", "decimal", "money", NULL};

static bool is_digit(char character)
{
    return character >= '0' && character <= '9';
}

static bool is_mark(char character)
{
    return character == '.' || character == ',';
}

static size_t count_digits(const char *text)
{
    size_t count = 0;

    while (is_digit(text[count]))
        count++;
    return count;
}

static bool is_month(const char *text)
{
    for (const char *month = "janfebmaraprmayjunjulaugsepoctnovdec"; *month; month += MONTH_LETTERS)
        if (strncasecmp(text, month, MONTH_LETTERS) == 0)
            return true;
    return false;
}

/* The server needs no order if the whole year comes first, or goes with a month's name. */
static bool needs_order(const char *text)
{
    bool has_number = false, has_year = false, has_month = false;

    while (*text) {
        const size_t digits = count_digits(text);

        if (digits == 0) {
            has_month |= is_month(text++);
        } else if (text[digits] == ':') {
            text += strspn(text, "0123456789:.+-"); /* a time, and its zone */
        } else {
            if (!has_number && digits >= YEAR_DIGITS &&
                (digits != YYMMDD_DIGITS || text[digits] == '-'))
                return false;
            has_number = true;
            has_year |= digits == YEAR_DIGITS;
            text += digits;
        }
    }
    return has_number && !(has_year && has_month);
}

/* For a row's member, whose type is unknown: whether it starts like 4.3.24 or 04/03/2024. */
static bool looks_like_date(const char *text)
{
    const size_t first = count_digits(text);

    if (first < 1 || first > 2 || !text[first] || !strchr("./-", text[first]))
        return false;

    const char *rest = text + first + 1;
    const size_t second = count_digits(rest);
    return second >= 1 && second <= 2 && rest[second] == text[first] &&
           count_digits(rest + second + 1) >= 2;
}

/* Whether the text up to `end` is like 12,345,678. */
static bool is_grouped(const char *text, const char *end, char separator)
{
    const size_t first = count_digits(text);

    if (first < 1 || first > GROUP_DIGITS || *text == '0' || text + first == end)
        return false;
    for (text += first; text < end; text += 1 + GROUP_DIGITS)
        if (*text != separator || count_digits(text + 1) != GROUP_DIGITS)
            return false;
    return true;
}

/* A number without a mark from the operator, in which a lone mark has three digits after it. */
static enum reading read_lone_mark(const struct notation *notation, char mark)
{
    if (notation->content == CONTENT_DECIMAL && mark == '.')
        return READING_POINT_OR_GROUP;
    /* Some currencies are printed so. */
    if (notation->content == CONTENT_MONEY &&
        notation->decimals == (mark == notation->server_mark ? GROUP_DIGITS : 0))
        return READING_PLAIN;
    return READING_NEEDS_MARK;
}

static enum reading read_number(const struct notation *notation, char *text)
{
    /* Signs and currency symbols stay as they are, and the latter may hold a point. */
    char *start = text + strcspn(text, "0123456789"), *end = text + strlen(text);

    if (start == end)
        return READING_PLAIN;
    while (!is_digit(end[-1]))
        end--;
    if (start > text && is_mark(start[-1]) &&
        (start - 1 == text || (isascii(start[-2]) && !isalpha((unsigned char)start[-2]))))
        start--;

    const char *first = strpbrk(start, ".,");
    if (!first || first >= end)
        return READING_PLAIN;

    const char mark = (char)(notation->file_mark ? notation->file_mark : notation->server_mark);
    const char group = mark == '.' ? ',' : '.';
    char *decimal = memchr(start, mark, (size_t)(end - start));
    enum reading reading = decimal && mark == '.' ? READING_POINT : READING_PLAIN;

    if (!notation->file_mark && first + 1 + GROUP_DIGITS == end && is_grouped(start, end, *first))
        reading = read_lone_mark(notation, *first);
    else if ((decimal && decimal + 1 + strcspn(decimal + 1, ".,") < end) ||
             (*first == group && !is_grouped(start, decimal ? decimal : end, group)))
        reading = READING_OTHER_MARK;
    if (reading >= READING_NEEDS_MARK)
        return reading;

    char *to = start;
    for (const char *from = start; from < end; from++)
        if (*from != group)
            *to++ = (char)(*from == mark ? notation->server_mark : *from);
    memmove(to, end, strlen(end) + 1);
    return reading;
}

static enum reading read_single(const struct notation *notation, char *text)
{
    if (notation->content >= CONTENT_INTEGER)
        return read_number(notation, text);
    return (notation->content == CONTENT_DATE ? needs_order(text) : looks_like_date(text))
               ? READING_NEEDS_ORDER
               : READING_PLAIN;
}

/* The length of the element at `text`. A comma ends it, unless it is all within quotes. */
static size_t element_length(const char *text, char before)
{
    if (before == '"' && text[strspn(text, " ")] != ',') {
        const size_t whole = strcspn(text, "{}[]()\"\\");

        if (text[whole] == '"' || text[whole] == '\\')
            return whole;
    }
    return strcspn(text, "{}[]()\"\\,");
}

static enum reading read_nested(const struct notation *notation, char *text)
{
    enum reading reading = READING_PLAIN;
    char *to = text, after = '\0';

    do {
        const size_t length = element_length(text, after);

        after = text[length];
        memmove(to, text, length);
        to[length] = '\0';

        const enum reading element = read_single(notation, to);
        reading = element > reading ? element : reading;
        to += strlen(to);
        *to++ = after;
        text += length + 1;
    } while (after);
    return reading;
}

enum reading notation_read(const struct notation *notation, char *text, size_t *length)
{
    if (notation->content == CONTENT_OTHER ||
        (notation->content < CONTENT_INTEGER && notation->has_date_order))
        return READING_PLAIN;

    const enum reading reading =
        notation->nested ? read_nested(notation, text) : read_single(notation, text);
    *length = strlen(text);
    return reading;
}
