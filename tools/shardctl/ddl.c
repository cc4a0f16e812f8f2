/* shardctl ddl. */
#include "tools/shardctl/command.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "migrations/ddl.h"
#include "tools/shardctl/output.h"
#include "tools/shardctl/progress.h"

enum { LONGEST_TITLE = 72 };

static const char byte_order_mark[] = "\xEF\xBB\xBF", blanks[] = " \t\r\n";

static const char *read_script(struct invocation *invocation, const char *path)
{
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "r");
    char *text = NULL;
    size_t capacity = 0;
    const ssize_t length = file ? getdelim(&text, &capacity, '\0', file) : -1;
    const char *script = NULL;

    if (text)
        arena_keep(&invocation->arena, text);
    if (!file || ferror(file))
        fail(&invocation->error, SHARDRING_MISUSE, "cannot read %s: %s", path, strerror(errno));
    else if (text && length > 0 && text[length - 1] == '\0')
        fail(&invocation->error, SHARDRING_MISUSE, "%s is not UTF-8 text", path);
    else
        script = length > 0 ? text : "";
    if (file && file != stdin)
        fclose(file);
    if (script && strncmp(script, byte_order_mark, strlen(byte_order_mark)) == 0)
        script += strlen(byte_order_mark);
    return script;
}

static bool check_script(const char *sql, shardring_error **error)
{
    json_t *text = json_string(sql);
    const bool is_text = text != NULL;

    json_decref(text);
    if (!is_text)
        return fail(error, SHARDRING_MISUSE, "the SQL is not UTF-8 text");
    return sql[strspn(sql, blanks)] || fail(error, SHARDRING_MISUSE, "there is no SQL to run");
}

/* The history is for everyone to read, so the title stops short of any string. */
static const char *title_of(struct arena *arena, const char *sql)
{
    sql += strspn(sql, blanks);

    size_t length = strcspn(sql, "'$\r\n");
    if (length > LONGEST_TITLE)
        for (length = LONGEST_TITLE; (sql[length] & 0xC0) == 0x80;)
            length--;
    return format(arena, "ddl %.*s%s", (int)length, sql,
                  sql[length + strspn(sql + length, blanks)] ? "..." : "");
}

static void print_outcome(struct invocation *invocation, const json_t *entry, bool dry_run)
{
    const json_t *created = json_object_get(entry, "created");
    const json_t *dropped = json_object_get(entry, "dropped");
    const char *concurrent = json_get_string(entry, "concurrent");
    const char *shards =
        format_some(&invocation->arena, (int64_t)invocation->cluster->map->shard_count, "shard");

    if (!dry_run)
        printf("Changed the schema on %s.\n", shards);
    else if (*concurrent)
        printf("%s cannot be rolled back, so only its syntax was checked.\n", concurrent);
    else
        printf("The change ran on %s, taking its locks, and was rolled back.\n", shards);

    for (size_t i = 0; i < json_array_size(dropped); i++)
        print_line(stdout, "Table %s %s no longer registered.",
                   json_string_value(json_array_get(dropped, i)), dry_run ? "would be" : "is");
    for (size_t i = 0; i < json_array_size(created); i++)
        print_line(stdout, "The new table %s is not registered.",
                   json_string_value(json_array_get(created, i)));
    if (json_array_size(created) > 0)
        puts("Next: shardctl table add TABLE (--key COLUMN | --reference | --local)");
    if (dry_run)
        puts("This was a dry run; nothing was changed.");
}

static void explain_failure(shardring_error **error, bool open)
{
    const char *hint = shardring_error_hint(*error);

    error_hint(error, "%s%s%s", hint, *hint ? "\n" : "",
               open ? "The change is still open. `shardctl resume` finishes it, and `shardctl "
                      "abort` closes it if no shard has made it."
                    : "No shard was changed.");
}

int run_ddl(struct invocation *invocation)
{
    const char *path = option(invocation, OPTION_FILE);
    const bool dry_run = option(invocation, OPTION_DRY_RUN);
    shardring_error **error = &invocation->error;

    if ((path != NULL) == (invocation->argument_count == 1))
        return wrong_usage(invocation, "give either SQL or --file");

    const char *sql = path ? read_script(invocation, path) : invocation->arguments[0];
    if (!sql || !check_script(sql, error))
        return EXIT_FAILED;

    /* Unlike other dry runs, this one writes before it rolls back, and so is an operator. */
    if (dry_run)
        invocation->cluster = cluster_open(invocation->catalog, invocation->config, ACCESS_OPERATE,
                                           invocation->observer, error);
    if (dry_run ? !invocation->cluster : !open_cluster(invocation, ACCESS_OPERATE))
        return EXIT_FAILED;

    struct change *change = NULL;
    const char *command = path ? format(&invocation->arena, "ddl --file %s", path)
                               : title_of(&invocation->arena, sql);
    const bool done = ddl_start(invocation->cluster, sql, command, dry_run, &change, error);

    progress_end(invocation->observer.context);
    if (!change)
        return EXIT_FAILED;
    if (dry_run)
        change_set_state(change, done ? CHANGE_DONE : CHANGE_ABORTED);
    if (set_document(invocation,
                     json_pack("{sb sO}", "dry_run", dry_run, "change", change->entry)) &&
        done)
        print_outcome(invocation, change->entry, dry_run);
    if (!done)
        explain_failure(error, change_is_open(change));
    change_free(change);
    return done ? EXIT_DONE : EXIT_FAILED;
}
