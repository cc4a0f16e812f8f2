/* Which schema a shard has, and bringing it to this release's. A new shard starts at format 0. */
#include "migrations/shard/formats.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "schema/sql.h"

static const struct file {
    const char *name, *text;
} steps[] = {SQL_SHARD_TABLES}, functions[] = {SQL_SHARD_FUNCTIONS};

/* The version as an array of numbers, in SQL. */
#define RELEASE "string_to_array('" SHARDRING_VERSION "', '.')::int[]"

static int format_of(struct file step)
{
    return (int)strtol(step.name, NULL, 10);
}

int formats_newest(void)
{
    return format_of(steps[LENGTH(steps) - 1]);
}

static const char *fingerprint(struct arena *arena)
{
    struct lines hashes = {.separator = " "};

    for (size_t i = 0; i < LENGTH(functions); i++)
        lines_add(&hashes, "%08" PRIx32,
                  shardring_key_text(functions[i].text, strlen(functions[i].text)).token);
    return lines_finish(&hashes, arena);
}

static const char *stamp_sql(struct arena *arena, const char *stamp)
{
    return format(arena, "CALL shardring.define('functions_fingerprint', text '%s');", stamp);
}

static const char *finishing_script(struct arena *arena)
{
    return format(arena, "%s%s", sql_shard_retire, stamp_sql(arena, fingerprint(arena)));
}

/*
 * The files on the map's views and on reference writes change what the application locks. So they
 * end an upgrade, and most of the work is done before anyone waits.
 */
static bool is_late(struct file file, int from)
{
    return from > 0 && (strstr(file.name, "_map") || strstr(file.name, "_reference"));
}

static void add_files(struct lines *script, int from, bool late)
{
    for (size_t i = 0; i < LENGTH(steps); i++)
        if (format_of(steps[i]) > from && is_late(steps[i], from) == late)
            lines_add(script, "%s", steps[i].text);
    for (size_t i = 0; i < LENGTH(functions); i++)
        if (is_late(functions[i], from) == late)
            lines_add(script, "%s", functions[i].text);
}

static const char *script_ending_in(struct arena *arena, int from, const char *ending)
{
    struct lines script = {0};

    add_files(&script, from, false);
    if (from > 0)
        lines_add(&script, "%s", sql_shard_stop);
    add_files(&script, from, true);
    lines_add(&script, "CALL shardring.define('schema_format', %d);", formats_newest());
    lines_add(&script, "CALL shardring.define('functions_release', " RELEASE ");");
    lines_add(&script, "%s", ending);
    return lines_finish(&script, arena);
}

const char *formats_script(struct arena *arena, int from)
{
    return script_ending_in(arena, from, finishing_script(arena));
}

static bool read_record(struct session *session, struct installed *installed,
                        shardring_error **error)
{
    enum { FORMAT, SAME_FUNCTIONS, LATER_RELEASE };
    SCOPED_ARENA arena = {0};
    const PGresult *has = session_query(session, sql_shard_format,
                                        PARAMS(fingerprint(&arena), SHARDRING_VERSION), error);

    if (!has)
        return false;
    installed->format = (int)result_integer(has, 0, FORMAT);
    if (installed->format != formats_newest())
        installed->age = installed->format < formats_newest() ? AGE_OLDER : AGE_NEWER_FORMAT;
    else if (result_bool(has, 0, SAME_FUNCTIONS))
        installed->age = AGE_CURRENT;
    else
        installed->age = result_bool(has, 0, LATER_RELEASE) ? AGE_NEWER_FUNCTIONS : AGE_OLDER;
    return true;
}

bool formats_read(struct session *session, struct installed *installed, shardring_error **error)
{
    enum { HAS_RECORD, IS_OWNER };
    const PGresult *found = session_query(session, sql_shard_find, NULL, error);

    *installed = (struct installed){.format = 0, .age = AGE_OLDER, .is_owner = true};
    if (!found || PQntuples(found) == 0)
        return found != NULL;
    installed->format = 1;
    installed->is_owner = result_bool(found, 0, IS_OWNER);
    return !result_bool(found, 0, HAS_RECORD) || read_record(session, installed, error);
}

bool formats_fail_newer(const struct session *session, shardring_error **error)
{
    fail(error, SHARDRING_MISUSE, "shard \"%s\" was set up by a newer shardring", session->shard);
    return error_hint(error, "Upgrade shardctl on this host.");
}

bool formats_accept(const struct session *session, struct installed installed, enum access access,
                    shardring_error **error)
{
    if (installed.age == AGE_CURRENT ||
        (installed.age == AGE_NEWER_FUNCTIONS && access == ACCESS_READ))
        return true;
    if (installed.age != AGE_OLDER)
        return formats_fail_newer(session, error);

    fail(error, SHARDRING_MISUSE, "shard \"%s\" needs an upgrade", session->shard);
    if (installed.format < formats_newest())
        error_detail(error, "Its schema has format %d, and this shardctl uses format %d.",
                     installed.format, formats_newest());
    else
        error_detail(error, "Its functions are not those of this shardctl.");
    return error_hint(error, "Run `shardctl upgrade`. The application can keep running, and a "
                             "change may be open.");
}

bool formats_read_for_upgrade(struct session *session, struct installed *installed,
                              shardring_error **error)
{
    if (!formats_read(session, installed, error))
        return false;
    if (installed->age > AGE_CURRENT)
        return formats_fail_newer(session, error);
    if (installed->age == AGE_CURRENT || installed->is_owner)
        return true;
    fail(error, SHARDRING_MISUSE, "role \"%s\" may not upgrade shard \"%s\"",
         PQuser(session->connection), session->shard);
    error_detail(error, "Another role owns the shardring schema there.");
    return error_hint(error, "Run this on a host whose catalog logs in as the operator.");
}

/* Hands the session the script that schema/shard/run.sql runs. */
static bool send_script(struct session *session, const char *script, shardring_error **error)
{
    return session_run(session, "SELECT FROM set_config('shardring.script', $1, false)",
                       PARAMS(script), error);
}

bool formats_install(struct session *session, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct installed installed;

    if (!formats_read_for_upgrade(session, &installed, error))
        return false;
    return installed.age == AGE_CURRENT ||
           (send_script(session, formats_script(&arena, installed.format), error) &&
            session_run(session, sql_shard_run, NULL, error));
}

bool formats_run_upgrade(struct session *session, int from, struct blocker_sink sink,
                         shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    return send_script(session, script_ending_in(&arena, from, stamp_sql(&arena, "")), error) &&
           wait_and_run_ddl(session, sql_shard_run, "shardring.*", sink, error);
}

bool formats_finish_upgrade(struct session *session, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    return session_run(session, finishing_script(&arena), NULL, error);
}
