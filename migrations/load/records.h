/* Reading CSV record by record, each with the line on which it starts. */
#pragma once

#include "migrations/load/text_file.h"

struct field {
    size_t start, length; /* in the record's text, where a NUL follows it */
    bool null;            /* empty, and not in quotes */
};

/* An empty line is a record of one NULL. */
struct record {
    int64_t line;
    char *text;
    size_t size;
    struct field *fields;
    size_t count;
};

static inline char *record_text(const struct record *record, size_t field)
{
    return record->text + record->fields[field].start;
}

/* The record is valid only during the call, which may change it. */
typedef bool record_callback(void *context, struct record *record, shardring_error **error);

/* Where a record starts in the file's first block, and how to split it. */
struct record_place {
    size_t offset;
    int64_t line;
    char delimiter;
    bool exact; /* spaces around a name are part of it */
};

/* Gives `take` that record alone, as names. Reads no more input. */
MUST_CHECK bool records_read_names(const struct text_file *file, struct record_place place,
                                   record_callback *take, void *context, shardring_error **error);
/* Gives it all the records after that one, to the byte, or until it fails. */
MUST_CHECK bool records_read(struct text_file *file, struct record_place header,
                             record_callback *take, void *context, shardring_error **error);
