/*
 * CREATE INDEX, DROP INDEX and REINDEX with CONCURRENTLY, which run outside a transaction, shard by
 * shard. A mark cannot commit with them, so a shard gets one before, listing the indexes that are
 * `known`, and one after, listing those that were `made`.
 */
#include "migrations/ddl/internal.h"

#include <string.h>

#include "schema/sql.h"

enum kind { KIND_CREATE, KIND_DROP, KIND_REINDEX };
enum { INDEX_NAME, INDEX_IS_VALID, INDEX_OID };

/* As the server's refusal spells them, in every language. */
static const char *const kind_names[] = {"CREATE INDEX CONCURRENTLY", "DROP INDEX CONCURRENTLY",
                                         "REINDEX CONCURRENTLY", NULL};

static int kind_of(const struct ddl *ddl)
{
    return name_index(kind_names, json_get_string(ddl->change->entry, "concurrent"));
}

bool ddl_is_reversible(const struct ddl *ddl)
{
    return kind_of(ddl) == KIND_CREATE || kind_of(ddl) == KIND_REINDEX;
}

bool ddl_plan_concurrent(struct ddl *ddl, shardring_error **error)
{
    const char *const *kind = kind_names;

    while (*kind && !strstr(shardring_error_message(*error), *kind))
        kind++;
    if (!*kind)
        return error_hint(error, "Run VACUUM, CLUSTER and REINDEX with `shardctl sql --all`, and "
                                 "anything else on each shard with psql.");

    /* The server parses only a single statement in this way. */
    PGresult *parsed = PQprepare(ddl->legs[0].session->connection, "",
                                 json_get_string(ddl->change->plan, "sql"), 0, NULL);
    const bool alone = PQresultStatus(parsed) == PGRES_COMMAND_OK;
    PQclear(parsed);
    if (!alone) {
        fail(error, SHARDRING_SQL, "%s cannot share a change with other statements", *kind);
        return error_hint(error, "Give it a `shardctl ddl` of its own.");
    }
    journal_set(ddl->cluster, ddl->change->entry, "concurrent", json_string(*kind));
    return true;
}

/* Drops the invalid indexes that are new since the mark. Lists the valid in `kept`, or drops them.
 */
static bool sweep(struct ddl *ddl, const struct ddl_leg *leg, json_t *kept, shardring_error **error)
{
    const PGresult *indexes =
        session_rows(leg->session, &ddl->arena, sql_ddl_new_indexes,
                     PARAMS(json_text(&ddl->arena, json_incref(leg->mark))), error);

    for (int row = 0; row < PQntuples(indexes); row++)
        if (kept && result_bool(indexes, row, INDEX_IS_VALID))
            json_array_append_new(kept, json_integer(result_integer(indexes, row, INDEX_OID)));
        else if (!session_runf(leg->session, error, "DROP INDEX CONCURRENTLY IF EXISTS %s",
                               PQgetvalue(indexes, row, INDEX_NAME)))
            return false;
    return indexes != NULL;
}

static bool mark_start(struct ddl *ddl, struct ddl_leg *leg, shardring_error **error)
{
    const char *known = session_value(leg->session, sql_ddl_indexes, NULL, error);

    if (!known)
        return false;
    json_decref(leg->mark);
    leg->mark = must(json_loads(known, 0, NULL));
    return ddl_mark(ddl, leg->session, leg->mark, error);
}

static bool execute(struct ddl *ddl, struct session *session, shardring_error **error)
{
    cluster_announce(ddl->cluster, "ddl", "%s on shard \"%s\"", kind_names[kind_of(ddl)],
                     session->shard);

    const bool done = ddl_adopt_settings(ddl, session, error) &&
                      session_run(session, json_get_string(ddl->change->plan, "sql"), NULL, error);
    return ddl_restore_settings(session, done ? error : NULL) && done;
}

/* An index that is gone already counts as dropped, except at the very start: that is a typo. */
static bool drop_on(struct ddl *ddl, struct ddl_leg *leg, shardring_error **error)
{
    const bool begun = ddl->decided || leg != ddl->legs;

    if (!mark_start(ddl, leg, error))
        return false;
    if (execute(ddl, leg->session, error))
        return true;
    if (begun && error_has_sqlstate(*error, "42704")) {
        error_clear(error);
        return true;
    }
    if (!begun && shardring_error_code(*error) == SHARDRING_SQL)
        (void)!session_run(leg->session,
                           "UPDATE shardring.journal SET plan = plan - 'mark'"
                           " WHERE plan IS NOT NULL",
                           NULL, NULL);
    return false;
}

/* A build that was killed has left an invalid index, or a whole one with no mark to say so. */
static bool build_on(struct ddl *ddl, struct ddl_leg *leg, json_t *made, shardring_error **error)
{
    if (leg->mark && !sweep(ddl, leg, made, error))
        return false;
    if (kind_of(ddl) == KIND_CREATE && json_array_size(made) > 0)
        return true;
    return mark_start(ddl, leg, error) && execute(ddl, leg->session, error) &&
           sweep(ddl, leg, made, error);
}

bool ddl_run_concurrent(void *context, shardring_error **error)
{
    struct ddl *ddl = context;

    if (kind_of(ddl) < 0)
        return journal_fail_damaged(ddl->cluster->map->shards[0].name, change_id(ddl->change),
                                    "entry", "concurrent", error);

    bool done = ddl_muster(ddl, error);
    for (struct ddl_leg *leg = ddl->legs; done && leg < ddl->legs + ddl->count; leg++) {
        if (json_object_get(leg->mark, "made"))
            continue;

        json_t *mark = must(json_pack("{s[]}", "made"));
        done = (kind_of(ddl) == KIND_DROP
                    ? drop_on(ddl, leg, error)
                    : build_on(ddl, leg, json_object_get(mark, "made"), error)) &&
               ddl_mark(ddl, leg->session, mark, error);
        json_decref(mark);
    }
    return done;
}

/* An index that has been rebuilt stays. */
bool ddl_undo_concurrent(void *context, shardring_error **error)
{
    struct ddl *ddl = context;
    json_t *kept = kind_of(ddl) == KIND_REINDEX ? json_array() : NULL;
    bool done = ddl_muster(ddl, error);

    for (struct ddl_leg *leg = ddl->legs; done && leg < ddl->legs + ddl->count; leg++)
        done = !leg->mark || sweep(ddl, leg, kept, error);
    json_decref(kept);
    return done;
}
