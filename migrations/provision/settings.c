/* Comparing two shards' settings, and copying them. */
#include "migrations/provision/settings.h"

#include <stdlib.h>
#include <string.h>

#include "router/base/text.h"
#include "schema/sql.h"

/* The columns of schema/provision/setting_differences.sql. */
enum {
    NAME,
    ROLE, /* or "" for all that have no value of their own */
    MODEL_VALUE,
    MODEL_HIDDEN,
    OTHER_VALUE,
    OTHER_HIDDEN,
    FIX,    /* the SQL for the other shard */
    FAILURE /* of that SQL; NULL if it has run, and "" if it was not tried */
};

/* The first value of a query's result, or NULL if it fails. */
static const char *ask(struct session *session, struct arena *arena, const char *sql,
                       const char *const *params, shardring_error **error)
{
    const PGresult *row = session_rows(session, arena, sql, params, error);

    return row ? PQgetvalue(row, 0, 0) : NULL;
}

/* Options that are not from this host's environment are the address's, so routers send them too. */
static const char *read_places(struct session *session, struct arena *arena, const char *names,
                               shardring_error **error)
{
    const char *options = PQoptions(session->connection);
    const char *sent = format(arena, "%s %s %s", options, getenv("PGTZ") ? "TimeZone=" : "",
                              getenv("PGDATESTYLE") ? "DateStyle=" : "");

    return ask(session, arena, sql_provision_settings,
               PARAMS(names, sent, text_equal(options, getenv("PGOPTIONS")) ? "" : options), error);
}

/* In a transaction of `other`, in which it also mends what it may, if `mend` is set. */
static const PGresult *find_differences(struct session *model, struct session *other, bool mend,
                                        struct arena *arena, shardring_error **error)
{
    const char *some = ask(model, arena, sql_provision_setting_names, PARAMS("{}"), error);
    const char *names =
        some ? ask(other, arena, sql_provision_setting_names, PARAMS(some), error) : NULL;
    const char *theirs = names ? read_places(model, arena, names, error) : NULL;
    const char *ours = theirs ? read_places(other, arena, names, error) : NULL;

    if (!ours ||
        !session_runf(other, error, "SET LOCAL shardring.mend = %s", mend ? "on" : "off") ||
        !session_run(other, sql_provision_setting_candidates, PARAMS(theirs, ours), error))
        return NULL;
    return session_rows(other, arena, sql_provision_setting_differences, NULL, error);
}

static const char *object_of(const PGresult *rows, int row, struct arena *arena)
{
    const char *name = PQgetvalue(rows, row, NAME), *role = PQgetvalue(rows, row, ROLE);

    return *role ? format(arena, "%s of role %s", name, role) : name;
}

/* The query leaves out the values of these. */
static bool is_custom(const PGresult *rows, int row)
{
    return strchr(PQgetvalue(rows, row, NAME), '.') != NULL;
}

/* `value` is one of the two columns, each of which is followed by whether it is hidden. */
static const char *describe(const PGresult *rows, int row, int value, struct arena *arena)
{
    return result_bool(rows, row, value + 1) ? "unknown"
           : PQgetisnull(rows, row, value)   ? "not set"
                                             : format(arena, "'%s'", PQgetvalue(rows, row, value));
}

static void explain(const struct session *model, const struct session *other, const PGresult *rows,
                    int row, struct lines *lines, struct arena *arena)
{
    lines_add(lines, "%s is %s on \"%s\", and %s on \"%s\".", object_of(rows, row, arena),
              describe(rows, row, MODEL_VALUE, arena), model->shard,
              describe(rows, row, OTHER_VALUE, arena), other->shard);
    if (result_bool(rows, row, MODEL_HIDDEN))
        lines_add(lines,
                  "  The operator's role or connection (PGTZ, PGDATESTYLE, PGOPTIONS) hides the "
                  "server's value. Unset that, or state the value on \"%s\": ALTER DATABASE ... "
                  "SET %s = ...",
                  model->shard, PQgetvalue(rows, row, NAME));
    else if (*PQgetvalue(rows, row, FAILURE))
        lines_add(lines, "  It cannot be copied: %s.", PQgetvalue(rows, row, FAILURE));
}

/* One hint for all that is not mended, since a refusal shows only the first few differences. */
static const char *list_fixes(const struct session *model, const struct session *other,
                              const PGresult *rows, struct arena *arena)
{
    struct lines hint = {0}, fixes = {0};
    bool any_custom = false;

    for (int row = 0; row < PQntuples(rows); row++) {
        if (PQgetisnull(rows, row, FAILURE))
            continue;
        explain(model, other, rows, row, &hint, arena);
        any_custom |= is_custom(rows, row);
        if (!result_bool(rows, row, MODEL_HIDDEN) && *PQgetvalue(rows, row, FIX))
            lines_add(&fixes, "%s", PQgetvalue(rows, row, FIX));
    }
    if (any_custom)
        lines_add(
            &hint,
            "A custom value may be a secret, so it is left out. In psql, SHOW or \\drds gives it.");
    if (fixes.count > 0)
        lines_add(&hint, "On \"%s\", as a role that may:\n%s", other->shard,
                  lines_finish(&fixes, arena));
    return lines_finish(&hint, arena);
}

/*
 * What one role's value is compared with depends on which shard is the model. So that is accepted
 * by name alone, as a custom setting is.
 */
static const char *accepted_values(const PGresult *rows, int row, struct arena *arena)
{
    if (*PQgetvalue(rows, row, ROLE) || is_custom(rows, row))
        return NULL;
    return differences_either(arena, describe(rows, row, MODEL_VALUE, arena),
                              describe(rows, row, OTHER_VALUE, arena));
}

bool settings_compare(struct session *model, struct session *other, enum settings_state state,
                      struct differences *found, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const bool mend = state == SETTINGS_ONCE_COPIED;
    const PGresult *rows = session_runf(other, error, "BEGIN READ %s", mend ? "WRITE" : "ONLY")
                               ? find_differences(model, other, mend, &arena, error)
                               : NULL;
    const char *hint = list_fixes(model, other, rows, &arena);

    for (int row = 0; row < PQntuples(rows); row++)
        if (!PQgetisnull(rows, row, FAILURE))
            differences_add(found, (struct difference){
                                       DIFFERENCE_SETTINGS, .object = object_of(rows, row, &arena),
                                       .detail = accepted_values(rows, row, &arena), .hint = hint});
    return rows && session_run(other, "ROLLBACK", NULL, error);
}

bool settings_copy(struct session *model, struct session *other, bool *changed,
                   shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const PGresult *rows = find_differences(model, other, true, &arena, error);

    *changed = false;
    for (int row = 0; row < PQntuples(rows); row++)
        *changed |= PQgetisnull(rows, row, FAILURE);
    return rows != NULL;
}
