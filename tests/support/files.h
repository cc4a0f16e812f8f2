/* Scratch files, and the way to the source and build trees. */
#pragma once

#include "tests/support/harness.h"

/* A new, empty directory. */
const char *scratch_directory(void);

const char *source_path(const char *relative);
/* In the build that this program belongs to. */
const char *build_path(const char *relative);

bool file_exists(const char *path);
/* The contents, with a NUL after them. `size` may be NULL. */
char *file_read(const char *path, size_t *size);
void file_write(const char *path, const char *text);
void file_write_bytes(const char *path, const void *bytes, size_t size);
void file_copy(const char *from, const char *to);
/* The size and a hash of the contents, as text to compare. */
const char *file_digest(const char *path);
