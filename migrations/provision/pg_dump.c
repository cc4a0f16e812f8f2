/* Finding and running pg_dump. */
#include "migrations/provision/clone.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "migrations/base/map_json.h"
#include "router/base/clock.h"
#include "router/base/conninfo.h"

#define BY_HAND "make the schema on the new shard yourself, with no rows."

enum { POLL_MS = 2, PROBE_MS = 1000 };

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

/* Waits for the child's end. It is killed if the shard stops answering, or the operator stops. */
static bool await_child(pid_t pid, int *status, struct session *source, shardring_error **error)
{
    for (int64_t probed = clock_now();;) {
        const pid_t ended = waitpid(pid, status, source ? WNOHANG : 0);
        const bool probe = clock_now() - probed >= PROBE_MS;

        if (ended == pid)
            return true;
        if (ended < 0 && errno != EINTR)
            return fail(error, SHARDRING_MISUSE, "cannot wait for pg_dump: %s", strerror(errno));
        if (source && (!session_sleep(source->stop_check, POLL_MS, error) ||
                       (probe && !session_run(source, "SELECT", NULL, error)))) {
            kill(pid, SIGKILL);
            waitpid(pid, status, 0);
            return false;
        }
        if (probe)
            probed = clock_now();
    }
}

/* Returns what the program prints. `source` is the shard that it reads, if any. */
static char *run(struct arena *arena, const char *const *arguments, char *const *environment,
                 struct session *source, shardring_error **error)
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
    } else if (await_child(pid, &status, source, error)) {
        /* If it failed because the shard is down, report that, so that the caller tries again. */
        if (status == 0) {
            text = contents(arena, output);
        } else if (source && session_run(source, "SELECT", NULL, error)) {
            fail(error, SHARDRING_SQL, "%s failed on shard \"%s\"", arguments[0], source->shard);
            error_detail(error, "%s", contents(arena, errors));
            error_hint(error,
                       "Mend that, or name another pg_dump's directory in PG_BIN; or " BY_HAND);
        }
    }
    if (output)
        fclose(output);
    if (errors)
        fclose(errors);
    return text;
}

static bool has_version(struct arena *arena, const char *program, int oldest, int newest)
{
    const char *printed = run(arena, PARAMS(program, "--version"), environ, NULL, NULL);
    const char *number = printed ? strstr(printed, ") ") : NULL;
    const long version = number ? strtol(number + 2, NULL, 10) : 0;

    return version >= oldest && version <= newest;
}

/* A pg_dump that can read `source` and write for `target`: its version lies between theirs. */
static const char *find_program(struct arena *arena, const struct session *source,
                                const struct session *target, shardring_error **error)
{
    static const char *const places[] = {"/usr/lib/postgresql/*/bin/pg_dump",
                                         "/usr/pgsql-*/bin/pg_dump",
                                         "/usr/local/pgsql/bin/pg_dump"};
    const int oldest = PQserverVersion(source->connection) / 10000;
    const int newest = PQserverVersion(target->connection) / 10000;
    const char *chosen = getenv("PG_BIN");

    if (chosen && has_version(arena, format(arena, "%s/pg_dump", chosen), oldest, newest))
        return format(arena, "%s/pg_dump", chosen);
    if (has_version(arena, "pg_dump", oldest, newest))
        return "pg_dump";
    for (size_t place = 0; place < LENGTH(places); place++) {
        SCOPED(globfree) glob_t installed = {0};

        if (glob(places[place], 0, NULL, &installed) == 0)
            for (size_t i = 0; i < installed.gl_pathc; i++)
                if (has_version(arena, installed.gl_pathv[i], oldest, newest))
                    return format(arena, "%s", installed.gl_pathv[i]);
    }

    fail(error, SHARDRING_MISUSE, "no pg_dump here can clone the schema from PostgreSQL %d to %d",
         oldest, newest);
    error_detail(error,
                 "Its version must be at least the oldest shard's, and at most the new shard's.");
    if (oldest > newest)
        error_hint(error, "Use a newer server, or " BY_HAND);
    else
        error_hint(error,
                   "Install the PostgreSQL %d client programs, and name their directory in "
                   "PG_BIN; or " BY_HAND,
                   oldest);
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

/* pg_dump may have an older libpq, which refuses an option that it does not know. */
static void drop_defaults(PQconninfoOption *options)
{
    for (const PQconninfoOption *option = options; option->keyword; option++) {
        /* libpq fills this one in while it connects. */
        const char *usual =
            strcmp(option->keyword, "sslcertmode") == 0 ? "allow" : option->compiled;

        if (option->val && usual && strcmp(option->val, usual) == 0 &&
            !(option->envvar && getenv(option->envvar)))
            must_succeed(conninfo_set(options, option->keyword, NULL));
    }
}

static const char *const *list_arguments(struct arena *arena, const char *program, const char *dsn,
                                         const struct session *target,
                                         const struct schema_match *match)
{
    const char *const usual[] = {program,
                                 "--schema-only",
                                 "--no-subscriptions",
                                 "--no-password",
                                 "--no-privileges",
                                 "--exclude-schema=shardring",
                                 "--quote-all-identifiers",
                                 "--encoding=UTF8",
                                 "--dbname",
                                 dsn};
    json_auto_t *facts = json_loads(match->facts, 0, NULL);
    const json_t *exclusions = json_object_get(facts, "exclusions");
    const char **arguments =
        arena_array(arena, LENGTH(usual) + json_array_size(exclusions) + 2, sizeof *arguments);
    size_t count = LENGTH(usual);

    memcpy(arguments, usual, sizeof usual);
    for (size_t i = 0; i < json_array_size(exclusions); i++)
        arguments[count++] = format(arena, "%s", json_string_value(json_array_get(exclusions, i)));

    /* Some publications only a superuser can make. */
    if (strcmp(PQparameterStatus(target->connection, "is_superuser"), "on") != 0)
        arguments[count] = "--no-publications";
    return arguments;
}

/* It connects as `source` did. No secret is among its arguments, which any user can read. */
const char *pg_dump_schema(struct arena *arena, struct session *source, struct session *target,
                           const struct schema_match *match, shardring_error **error)
{
    const char *program = find_program(arena, source, target, error);
    if (!program)
        return NULL;

    PQconninfoOption *options = must(PQconninfo(source->connection));
    FILE *service = NULL;
    char *dump = NULL;

    drop_defaults(options);
    if (write_service(options, &service, error)) {
        const char *dsn =
            arena_keep(arena, conninfo_format(options, CONNINFO_ALL - CONNINFO_SECRETS));
        const char *const *settings =
            PARAMS(format(arena, "PGPASSWORD=%s", PQpass(source->connection)),
                   service ? format(arena, "PGSERVICEFILE=/dev/fd/%d", fileno(service)) : NULL);

        dump = run(arena, list_arguments(arena, program, dsn, target, match),
                   environment_with(arena, settings), source, error);
    }
    if (service)
        fclose(service);
    PQconninfoFree(options);
    return dump;
}
