/* Reads and writes whole files, failing the test on any error. */
#include "tests/support/files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/janitor.h"

static void remove_directory(void *path)
{
    remove_tree(path);
    free(path);
}

const char *scratch_directory(void)
{
    char *path = text_of("%s/XXXXXX", janitor_directory());

    if (!mkdtemp(path))
        test_fail("cannot create %s: %s", path, strerror(errno));
    return test_defer(remove_directory, strdup(path));
}

const char *source_path(const char *relative)
{
    return text_of("%s/%s", SOURCE_DIRECTORY, relative);
}

const char *build_path(const char *relative)
{
    char *path = test_defer(free, realpath("/proc/self/exe", NULL));

    /* The program is in BUILD/tests, at any depth. */
    for (const char *removed = ""; strcmp(removed, "tests") != 0;) {
        char *slash = strrchr(path, '/');

        *slash = '\0';
        removed = slash + 1;
    }
    return text_of("%s/%s", path, relative);
}

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

char *file_read(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rbe");
    struct stat status;

    if (!file || fstat(fileno(file), &status) != 0)
        test_fail("cannot read %s: %s", path, strerror(errno));

    char *contents = test_memory((size_t)status.st_size + 1);
    size_t length = fread(contents, 1, (size_t)status.st_size, file);
    fclose(file);
    if (size)
        *size = length;
    return contents;
}

void file_write_bytes(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wbe");

    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0)
        test_fail("cannot write %s: %s", path, strerror(errno));
}

void file_write(const char *path, const char *text)
{
    file_write_bytes(path, text, strlen(text));
}

void file_copy(const char *from, const char *to)
{
    size_t size = 0;
    const char *contents = file_read(from, &size);

    file_write_bytes(to, contents, size);
}

const char *file_digest(const char *path)
{
    size_t size = 0;
    char *contents = file_read(path, &size);
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */

    for (size_t i = 0; i < size; i++)
        hash = (hash ^ (unsigned char)contents[i]) * 0x100000001b3;
    test_release(contents);
    return text_of("%zu bytes, %016" PRIx64, size, hash);
}
