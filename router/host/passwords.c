/* Reading and replacing the password file. Tabs separate its fields, which are percent-encoded. */
#include "router/host/passwords.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "router/base/text.h"

struct password *passwords_find(struct password *list, const char *shard)
{
    while (list && strcmp(list->shard, shard) != 0)
        list = list->next;
    return list;
}

struct password *passwords_set(struct password **list, const char *shard, const char *user,
                               const char *secrets)
{
    struct password *entry = calloc(1, sizeof *entry);

    if (!entry || !text_set(&entry->shard, shard) || !text_set(&entry->user, user) ||
        !text_set(&entry->secrets, secrets)) {
        passwords_free(entry);
        return NULL;
    }
    while (*list && strcmp((*list)->shard, shard) != 0)
        list = &(*list)->next;
    if (*list) {
        entry->next = (*list)->next;
        (*list)->next = NULL;
        passwords_free(*list);
    }
    return *list = entry;
}

void passwords_free(struct password *list)
{
    while (list) {
        struct password *next = list->next;

        free(list->shard);
        free(list->user);
        free(list->secrets);
        free(list);
        list = next;
    }
}

static char *next_field(char **line)
{
    static const char digits[] = "0123456789ABCDEF";
    char *field = strsep(line, "\t\r\n"), *to = field;

    if (!field || !*field)
        return NULL;
    for (const char *from = field; *from; from++) {
        if (*from == '%' && strspn(from + 1, digits) >= 2) {
            *to++ = (char)strtol((char[]){from[1], from[2], '\0'}, NULL, 16);
            from += 2;
        } else {
            *to++ = *from;
        }
    }
    *to = '\0';
    return field;
}

static void append_field(sqlite3_str *text, const char *field, char end)
{
    for (; field && *field; field++)
        sqlite3_str_appendf(text, strchr("%\t\r\n", *field) ? "%%%02X" : "%c", *field);
    sqlite3_str_appendchar(text, 1, end);
}

static int read_lines(struct password **list, char *text)
{
    for (int count = 0; text && *text; count++) {
        char *line = strsep(&text, "\n");
        const char *shard = next_field(&line), *user = next_field(&line);
        const char *secrets = next_field(&line);

        if (count == MAX_PASSWORD_LINES)
            return EFBIG;
        if (shard && secrets && !passwords_set(list, shard, user, secrets))
            return ENOMEM;
    }
    return 0;
}

/* It is read at every login, so a pipe in its place is never waited for. */
static int read_file(struct password **list, const char *path)
{
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    if (file < 0)
        return errno == ENOENT ? 0 : errno;

    char *text = malloc(MAX_PASSWORD_BYTES + 1);
    size_t size = 0;
    ssize_t got = 0;

    while (text && (got = read(file, text + size, MAX_PASSWORD_BYTES + 1 - size)) > 0)
        size += (size_t)got;

    int problem = !text ? ENOMEM : got < 0 ? errno : size > MAX_PASSWORD_BYTES ? EFBIG : 0;
    if (text && !problem) {
        text[size] = '\0';
        problem = read_lines(list, text);
    }
    free(text);
    close(file);
    return problem;
}

/* Puts the unsaved entries of `list` on top of `stored`, and notes whether that changes it. */
static int overlay(struct password **stored, const struct password *list, bool *changed)
{
    for (; list; list = list->next) {
        if (!list->unsaved)
            continue;

        const struct password *old = passwords_find(*stored, list->shard);
        if (!text_equal(old ? old->secrets : NULL, list->secrets) ||
            (old && !text_equal(old->user, list->user)))
            *changed = true;

        struct password *entry = passwords_set(stored, list->shard, list->user, list->secrets);
        if (!entry)
            return ENOMEM;
        entry->unsaved = true;
    }
    return 0;
}

static int merge(struct password **list, const char *path, bool *changed)
{
    struct password *stored = NULL;
    const int unread = read_file(&stored, path);
    const int problem = overlay(&stored, *list, changed);

    if (unread || problem) {
        passwords_free(stored);
        return problem ? problem : unread;
    }
    passwords_free(*list);
    *list = stored;
    return 0;
}

int passwords_load(struct password **list, const char *path)
{
    bool changed = false;

    return merge(list, path, &changed);
}

static char *format_file(const struct password *list)
{
    sqlite3_str *text = sqlite3_str_new(NULL);

    for (; list; list = list->next) {
        if (list->secrets) {
            append_field(text, list->shard, '\t');
            append_field(text, list->user, '\t');
            append_field(text, list->secrets, '\n');
        }
    }
    return text_finish(text);
}

/* mkostemp() gives the draft mode 0600, whatever the umask. */
static int replace_file(const struct password *list, const char *path)
{
    char *text = format_file(list), *draft = text_format("%s.XXXXXX", path);
    const int file = text && draft ? mkostemp(draft, O_CLOEXEC) : -1;
    int problem = 0;

    if (file < 0) {
        problem = text && draft ? errno : ENOMEM;
    } else {
        if (dprintf(file, "%s", text) < 0 || fsync(file) != 0 || rename(draft, path) != 0) {
            problem = errno;
            unlink(draft);
        }
        close(file);
    }
    free(text);
    free(draft);
    return problem;
}

bool passwords_save(struct password **list, const char *path, shardring_error **error)
{
    bool changed = false;
    int problem = merge(list, path, &changed);

    if (problem != ENOMEM && !changed)
        return true;
    if (!problem)
        problem = replace_file(*list, path);
    if (problem == ENOMEM)
        return fail_no_memory(error);
    if (problem) {
        fail(error, SHARDRING_MISUSE, "cannot save passwords in \"%s\": %s", path,
             strerror(problem));
        return error_hint(error, "Run as that file's owner, or keep the password in ~/.pgpass.");
    }
    for (struct password *entry = *list; entry; entry = entry->next)
        entry->unsaved = false;
    return true;
}
