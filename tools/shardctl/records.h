/* Reading a CSV file record by record, each with the line on which it starts. */
#pragma once

#include <stdio.h>

#include "migrations/memory.h"

struct field {
    size_t start, length; /* in the record's text, where a NUL follows it */
    bool null;            /* empty, and not in quotes */
};

struct record {
    int64_t line;
    char *text;
    size_t size;
    struct field *fields;
    size_t count;
};

static inline const char *record_text(const struct record *record, size_t field)
{
    return record->text + record->fields[field].start;
}

/* Gets the header first, and no blank line. The record is valid only during the call. */
typedef bool record_callback(void *context, const struct record *record, shardring_error **error);

/* Reads to the end, or until `take` fails. */
MUST_CHECK bool read_records(FILE *file, char delimiter, record_callback *take, void *context,
                             shardring_error **error);
