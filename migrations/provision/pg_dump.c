/* Finding and running pg_dump. */
#include "migrations/provision/clone.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "router/base/conninfo.h"

static char *contents(struct arena *arena, FILE *file)
{
    char *text = NULL;
    size_t room = 0;

    rewind(file);
    if (getdelim(&text, &room, '\0', file) < 0) {
        free(text);
        return format(arena, "%s", "");
    }
    return arena_keep(arena, text);
}

/* Returns what the program prints. Its stderr becomes the error's detail. */
static char *run(struct arena *arena, const char *const *arguments, char *const *environment,
                 shardring_error **error)
{
    FILE *output = tmpfile(), *errors = tmpfile();
    char *text = NULL;
    int status = output && errors ? 0 : errno;
    pid_t pid = 0;

    if (output && errors) {
        posix_spawn_file_actions_t files;

        posix_spawn_file_actions_init(&files);
        posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
        posix_spawn_file_actions_adddup2(&files, fileno(output), STDOUT_FILENO);
        posix_spawn_file_actions_adddup2(&files, fileno(errors), STDERR_FILENO);
        status =
            posix_spawnp(&pid, arguments[0], &files, NULL, (char *const *)arguments, environment);
        posix_spawn_file_actions_destroy(&files);
    }
    if (!output || !errors || status != 0) {
        fail(error, SHARDRING_MISUSE, "cannot run %s: %s", arguments[0], strerror(status));
    } else if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid && status == 0) {
        text = contents(arena, output);
    } else {
        fail(error, SHARDRING_SQL, "%s failed", arguments[0]);
        error_detail(error, "%s", contents(arena, errors));
    }
    if (output)
        fclose(output);
    if (errors)
        fclose(errors);
    return text;
}

static bool has_version(struct arena *arena, const char *program, int oldest, int newest)
{
    const char *printed = run(arena, PARAMS(program, "--version"), environ, NULL);
    const char *number = printed ? strstr(printed, ") ") : NULL;
    const long version = number ? strtol(number + 2, NULL, 10) : 0;

    return version >= oldest && version <= newest;
}

const char *pg_dump_find(struct arena *arena, const struct session *source,
                         const struct session *target, shardring_error **error)
{
    static const char by_hand[] = "make the schema on the new shard yourself, with no rows";
    const int oldest = PQserverVersion(source->connection) / 10000;
    const int newest = PQserverVersion(target->connection) / 10000;
    const char *chosen = getenv("PG_BIN");
    SCOPED(globfree) glob_t installed = {0};

    if (chosen && has_version(arena, format(arena, "%s/pg_dump", chosen), oldest, newest))
        return format(arena, "%s/pg_dump", chosen);
    if (has_version(arena, "pg_dump", oldest, newest))
        return "pg_dump";
    if (glob("/usr/{lib/postgresql/*,pgsql-*,local/pgsql}/bin/pg_dump", GLOB_BRACE, NULL,
             &installed) == 0)
        for (size_t i = 0; i < installed.gl_pathc; i++)
            if (has_version(arena, installed.gl_pathv[i], oldest, newest))
                return format(arena, "%s", installed.gl_pathv[i]);

    fail(error, SHARDRING_MISUSE, "no pg_dump here can clone the schema from PostgreSQL %d to %d",
         oldest, newest);
    error_detail(error,
                 "Its version must be at least the oldest shard's, and at most the new shard's.");
    if (oldest > newest)
        error_hint(error, "Use a newer server, or %s.", by_hand);
    else
        error_hint(error,
                   "Install the PostgreSQL %d client programs, and name their directory in "
                   "PG_BIN; or %s.",
                   oldest, by_hand);
    return NULL;
}

/* The environment, with these NAME=value settings, which end with NULL. */
static char *const *environment_with(struct arena *arena, const char *const *settings)
{
    size_t count = 0, added = 0;

    while (environ[count])
        count++;
    while (settings[added])
        added++;

    char **environment = arena_array(arena, count + added + 1, sizeof *environment);
    for (count = 0; count < added; count++)
        environment[count] = format(arena, "%s", settings[count]);
    for (char **variable = environ; *variable; variable++) {
        bool replaced = false;

        for (size_t i = 0; i < added; i++)
            replaced |= strncmp(*variable, settings[i], strcspn(settings[i], "=") + 1) == 0;
        if (!replaced)
            environment[count++] = *variable;
    }
    return environment;
}

/* A service, in a file with no name, for the secrets that libpq has no variable for. */
static bool write_service(PQconninfoOption *options, FILE **service, shardring_error **error)
{
    for (const PQconninfoOption *option = options; option->keyword; option++) {
        if (conninfo_part(option) != CONNINFO_SECRETS || option->envvar || !option->val)
            continue;
        if ((!*service && (!(*service = tmpfile()) || fputs("[shardctl]\n", *service) < 0)) ||
            fprintf(*service, "%s=%s\n", option->keyword, option->val) < 0 || fflush(*service) != 0)
            return fail(error, SHARDRING_MISUSE, "cannot write a temporary file for pg_dump: %s",
                        strerror(errno));
    }
    must_succeed(!*service || conninfo_set(options, "service", "shardctl"));
    return true;
}

/* It connects as `source` did. No secret is among its arguments, which any user can read. */
static char *run_dump(struct arena *arena, const char *program, const struct session *source,
                      bool publications, shardring_error **error)
{
    PQconninfoOption *options = must(PQconninfo(source->connection));
    FILE *service = NULL;
    char *dump = NULL;

    if (write_service(options, &service, error)) {
        const char *dsn =
            arena_keep(arena, conninfo_format(options, CONNINFO_ALL - CONNINFO_SECRETS));
        const char *const *settings =
            PARAMS(format(arena, "PGPASSWORD=%s", PQpass(source->connection)),
                   service ? format(arena, "PGSERVICEFILE=/dev/fd/%d", fileno(service)) : NULL);

        dump = run(arena,
                   PARAMS(program, "--schema-only", "--no-subscriptions", "--no-password",
                          "--no-privileges", "--exclude-schema=shardring",
                          "--quote-all-identifiers", "--encoding=UTF8", "--dbname", dsn,
                          publications ? NULL : "--no-publications"),
                   environment_with(arena, settings), error);
    }
    if (service)
        fclose(service);
    PQconninfoFree(options);
    return dump;
}

/* Turns the line after `newline` into a comment. */
static void comment_out(char *newline)
{
    if (newline)
        newline[1] = newline[2] = '-';
}

/*
 * The dump is meant for psql, whose two commands are its first and last. Only an extension's owner
 * may comment on it, and the extension brings its own comment.
 */
static void make_plain(char *dump)
{
    char *first = strstr(dump, "\n\\restrict "), *last = NULL;

    for (char *at = first; at && (at = strstr(at + 1, "\n\\unrestrict "));)
        last = at;
    comment_out(first);
    comment_out(last);
    for (char *at = dump; (at = strstr(at, "\n--\n\nCOMMENT ON EXTENSION ")); at++)
        comment_out(at + strlen("\n--\n"));
}

/* A schema may have been made beforehand, to hold an extension. */
static const char *keep_existing_schemas(struct arena *arena, const char *dump)
{
    static const char create[] = "\n--\n\nCREATE SCHEMA ";
    struct lines pieces = {.separator = "IF NOT EXISTS "};

    for (const char *at; (at = strstr(dump, create)); dump = at + strlen(create))
        lines_add(&pieces, "%.*s%s", (int)(at - dump), dump, create);
    lines_add(&pieces, "%s", dump);
    return lines_finish(&pieces, arena);
}

const char *pg_dump_schema(struct arena *arena, struct session *source, struct session *target,
                           shardring_error **error)
{
    const char *program = pg_dump_find(arena, source, target, error);
    if (!program)
        return NULL;

    /* Some publications only a superuser can make. */
    const bool superuser = strcmp(PQparameterStatus(target->connection, "is_superuser"), "on") == 0;
    char *dump = run_dump(arena, program, source, superuser, error);
    if (!dump)
        return NULL;
    make_plain(dump);
    return keep_existing_schemas(arena, dump);
}
