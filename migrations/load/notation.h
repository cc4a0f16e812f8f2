/* Dates and numbers, which people write in ways that the server would silently misread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* What a type is, below its domains. */
enum content {
    CONTENT_OTHER,
    CONTENT_DATE,
    CONTENT_INTEGER,
    CONTENT_DECIMAL,
    CONTENT_MONEY,
    /* These have members. */
    CONTENT_ARRAY,
    CONTENT_RANGE, /* or multirange */
    CONTENT_ROW
};
extern const char *const content_names[];

struct notation {
    enum content content;
    int decimals;             /* that the type keeps */
    char server_mark;         /* the decimal mark that the server reads */
    struct notation *members; /* those of a row, or the one type of all elements */
    size_t member_count;

    /* What the operator has said of the file. */
    char file_mark; /* or 0 */
    bool has_date_order;
};

/* Of several in one value, the latest in this list counts. */
enum reading {
    READING_PLAIN,
    READING_POINT_OR_GROUP,   /* 1.234, which was left as it is */
    READING_ROUNDED_OR_GROUP, /* the same, where fewer than three decimals are kept */
    READING_POINT,            /* 12.5, which shows that the file has decimal points */
    /* The rest cannot be loaded. */
    READING_NEEDS_MARK,
    READING_OTHER_MARK,   /* than the file's or the server's */
    READING_NEEDS_QUOTES, /* a member that the server must get with a decimal comma */
    READING_NEEDS_ORDER
};

/* Reads a value, and writes its numbers as the server reads them. That never makes it longer. */
enum reading notation_read(const struct notation *notation, char *text, size_t *length);
