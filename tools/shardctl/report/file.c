/* The file that --report names: checking its path, and writing the page there. */
#include "tools/shardctl/report/report.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/shardctl/output/output.h"

static const char *directory_of(struct arena *arena, const char *path)
{
    return dirname(format(arena, "%s", path));
}

static bool is_same_file(const char *one, const char *other)
{
    struct stat a, b;

    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

/* The file need not exist yet. */
static bool is_same_place(struct arena *arena, const char *one, const char *other)
{
    return is_same_file(one, other) ||
           (strcmp(basename(format(arena, "%s", one)), basename(format(arena, "%s", other))) == 0 &&
            is_same_file(directory_of(arena, one), directory_of(arena, other)));
}

static bool is_own_file(struct invocation *invocation, const char *path)
{
    struct arena *arena = &invocation->arena;
    const char *config = option(invocation, OPTION_CONFIG);
    char *absolute = catalog_absolute_path(invocation->catalog, NULL);
    const char *catalog = absolute ? arena_keep(arena, absolute) : invocation->catalog;

    for (const char *const *end = PARAMS("", ".passwords", "-journal", "-wal", "-shm"); *end; end++)
        if (is_same_place(arena, path, format(arena, "%s%s", catalog, *end)))
            return true;
    return config && is_same_file(path, config);
}

static bool fail_to_write(const char *path, int cause, shardring_error **error)
{
    return fail(error, SHARDRING_MISUSE, "cannot write the report to \"%s\": %s", path,
                strerror(cause));
}

bool page_check(struct invocation *invocation)
{
    const char *path = option(invocation, OPTION_REPORT);

    if (!path)
        return true;
    if (is_own_file(invocation, path)) {
        fail(&invocation->error, SHARDRING_MISUSE, "cannot write the report to \"%s\"", path);
        error_detail(&invocation->error, "That file holds the catalog, its passwords or settings.");
        return error_hint(&invocation->error, "Name another, such as plan.html.");
    }
    return access(path, W_OK) == 0 ||
           (errno == ENOENT && access(directory_of(&invocation->arena, path), W_OK) == 0) ||
           fail_to_write(path, errno, &invocation->error);
}

bool page_write(struct invocation *invocation, const struct page *page, shardring_error **error)
{
    const char *path = option(invocation, OPTION_REPORT);

    if (!path)
        return true;

    FILE *file = fopen(path, "we");
    if (!file)
        return fail_to_write(path, errno, error);
    page_print(file, &invocation->arena, page, invocation->document);

    const bool written = !ferror(file);
    return (fclose(file) == 0 && written) || fail_to_write(path, errno, error);
}

void page_update(struct invocation *invocation, const struct page *page)
{
    shardring_error *error = NULL;

    if (!page_write(invocation, page, &error))
        print_line(stderr, "warning: %s", shardring_error_message(error));
    shardring_error_free(error);
}
