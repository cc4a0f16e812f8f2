/* Telling whether a date or a number has only one meaning. The server does the parsing. */
#include "migrations/load/notation.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "migrations/base/arena.h"

enum { GROUP_DIGITS = 3, YEAR_DIGITS = 4, YYMMDD_DIGITS = 6, MONTH_LETTERS = 3 };

/* Stands for a character that is to go, until the whole value is read. UTF-8 has no such byte. */
static const char dropped = '\xff';

const char *const content_names[] = {"other", "date",  "integer", "decimal", "money",
                                     "array", "range", "row",     NULL};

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
        return notation->decimals < GROUP_DIGITS ? READING_ROUNDED_OR_GROUP
                                                 : READING_POINT_OR_GROUP;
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

    for (char *at = start; at < end; at++)
        if (is_mark(*at))
            *at = (char)(*at == group ? dropped : notation->server_mark);
    return reading;
}

/* The text of one member of an array, a range or a row, without its quotes and backslashes. */
struct member {
    char *text;
    char **places; /* of each of its characters, in the value */
    size_t length;
    bool has_quotes;
};

/* Returns where the member ends: at one of `separators`, or at the end of the value. */
static char *take_member(char *at, const char *separators, struct member *member)
{
    member->length = 0;
    member->has_quotes = false;
    for (bool quoted = false; *at && (quoted || !strchr(separators, *at)); at++) {
        if ((*at == '\\' && at[1]) || (quoted && at[0] == '"' && at[1] == '"')) {
            at++;
        } else if (*at == '"') {
            quoted = !quoted;
            member->has_quotes = true;
            continue;
        }
        member->places[member->length] = at;
        member->text[member->length++] = *at;
    }
    member->text[member->length] = '\0';
    return at;
}

static enum reading read_value(const struct notation *notation, char *text);

/* The server refuses a value that is not well formed, so this need not. */
static enum reading read_members(const struct notation *notation,
                                 char *text) /* NOLINT(misc-no-recursion) */
{
    const bool is_row = notation->content == CONTENT_ROW;
    const char *separators = is_row ? ",)" : notation->content == CONTENT_ARRAY ? ",{}" : ",{}[]()";
    const size_t size = strlen(text) + 1;
    SCOPED_ARENA arena = {0};
    struct member member = {arena_array(&arena, size, 1),
                            .places = (char **)arena_array(&arena, size, sizeof(char *))};
    enum reading reading = READING_PLAIN;

    text += strcspn(text, notation->content == CONTENT_RANGE ? "{[(" : "{(");
    for (size_t index = 0; *text && index < notation->member_count; index += is_row) {
        text = take_member(text + 1, separators, &member);

        enum reading found = read_value(&notation->members[index], member.text);
        for (size_t i = 0; i < member.length; i++) {
            if (member.text[i] == ',' && *member.places[i] != ',' && !member.has_quotes)
                found = READING_NEEDS_QUOTES;
            *member.places[i] = member.text[i];
        }
        reading = found > reading ? found : reading;
    }
    return reading;
}

/* It keeps the length of the text. */
static enum reading read_value(const struct notation *notation,
                               char *text) /* NOLINT(misc-no-recursion) */
{
    if (notation->content >= CONTENT_ARRAY)
        return read_members(notation, text);
    if (notation->content >= CONTENT_INTEGER)
        return read_number(notation, text);
    return notation->content == CONTENT_DATE && !notation->has_date_order && needs_order(text)
               ? READING_NEEDS_ORDER
               : READING_PLAIN;
}

enum reading notation_read(const struct notation *notation, char *text, size_t *length)
{
    if (notation->content == CONTENT_OTHER)
        return READING_PLAIN;

    const enum reading reading = read_value(notation, text);
    char *to = text;

    for (const char *from = text; *from; from++)
        if (*from != dropped)
            *to++ = *from;
    *to = '\0';
    *length = (size_t)(to - text);
    return reading;
}
