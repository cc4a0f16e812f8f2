/* A file or a pipe as blocks of UTF-8, which can be read again from the start. */
#pragma once

#include <iconv.h>
#include <stdio.h>

#include "migrations/base/arena.h"

enum { TEXT_FILE_BLOCK_BYTES = 128 * 1024 };

struct text_file {
    FILE *stream;
    FILE *copy; /* of what has been read from a pipe, until the first rewind */
    const char *encoding;
    iconv_t converter;
    char raw[TEXT_FILE_BLOCK_BYTES];
    size_t pending; /* bytes of `raw` that are not converted yet */

    /* The present block. */
    char text[TEXT_FILE_BLOCK_BYTES];
    size_t size;
    bool last;    /* no text follows it */
    bool invalid; /* what follows it is not text in the encoding */
};

/* The path "-" is stdin. The encoding is a name that iconv knows, or one such as WIN1252. */
struct text_file *text_file_open(const char *path, const char *encoding, shardring_error **error);
void text_file_close(struct text_file *file);

/* Reads the first block. A pipe can be read again only as far as it was read the first time. */
MUST_CHECK bool text_file_start(struct text_file *file, shardring_error **error);
MUST_CHECK bool text_file_next(struct text_file *file, shardring_error **error);
/* The error for a file that is `invalid`. Returns false. */
bool text_file_refuse(const struct text_file *file, shardring_error **error);
