/* A schema change in the journal: opening it, finding where it stands, and closing it. */
#include "migrations/ddl/internal.h"

#include "migrations/change/change.h"
#include "migrations/cluster/entry.h"
#include "router/map/token.h"
#include "schema/sql.h"

static bool is_concurrent(const struct ddl *ddl)
{
    return json_object_get(ddl->change->entry, "concurrent") != NULL;
}

void ddl_set_tables(struct map *map, const json_t *tables)
{
    while (map->table_count > 0)
        map_remove_table(map, &map->tables[map->table_count - 1]);
    for (size_t i = 0; i < json_array_size(tables); i++) {
        const json_t *table = json_array_get(tables, i);
        const char *key = json_string_value(json_object_get(table, "key_column"));

        must_succeed(map_add_table(
            map, (int)json_get_integer(table, "id"), json_get_string(table, "name"),
            (enum table_role)name_index(table_role_names, json_get_string(table, "role")), key,
            key ? key_kind_named(json_get_string(table, "key_kind")) : 0));
    }
}

bool ddl_adopt_settings(struct ddl *ddl, struct session *session, shardring_error **error)
{
    return session_run(session, "SELECT set_config(key, value, false) FROM json_each_text($1)",
                       PARAMS(json_get_string(ddl->change->plan, "settings")), error);
}

bool ddl_restore_settings(struct session *session, shardring_error **error)
{
    return session_run(session, "RESET ROLE; RESET ALL; DISCARD TEMP", NULL, error) &&
           session_run(session, sql_shard_settings, NULL, error);
}

static const char *id_of(struct ddl *ddl)
{
    return format_integer(&ddl->arena, change_id(ddl->change));
}

bool ddl_mark(struct ddl *ddl, struct session *session, json_t *mark, shardring_error **error)
{
    return session_run(
               session,
               "UPDATE shardring.journal SET plan = jsonb_set(plan, '{mark}', $2) WHERE id = $1",
               PARAMS(id_of(ddl), json_text(&ddl->arena, json_incref(mark))), error) &&
           (session_affected(session) == 1 ||
            fail(error, SHARDRING_SQL, "shard \"%s\" has no record of the change", session->shard));
}

static void dismiss(struct ddl *ddl)
{
    for (size_t i = 0; i < ddl->count; i++) {
        session_close(ddl->legs[i].lookout);
        json_decref(ddl->legs[i].mark);
        map_free(ddl->legs[i].map);
    }
    json_decref(ddl->outcome);
    arena_free(&ddl->arena);
    ddl->outcome = NULL;
    ddl->count = 0;
    ddl->decided = false;
}

bool ddl_muster(struct ddl *ddl, shardring_error **error)
{
    const struct map *map = ddl->cluster->map;

    dismiss(ddl);
    ddl->count = map->shard_count;
    ddl->legs = arena_array(&ddl->arena, ddl->count, sizeof *ddl->legs);
    for (size_t i = 0; i < ddl->count; i++) {
        struct ddl_leg *leg = &ddl->legs[i];

        if (!(leg->session = cluster_session(ddl->cluster, map->shards[i].name, error)))
            return false;

        /* The row's lock waits out a COMMIT that is still in flight. */
        const char *mark = session_value(
            leg->session, "SELECT plan -> 'mark' FROM shardring.journal WHERE id = $1 FOR UPDATE",
            PARAMS(id_of(ddl)), error);
        if (!mark)
            return false;
        leg->mark = json_loads(mark, 0, NULL);
        if (*mark && (!json_is_object(leg->mark) ||
                      (!is_concurrent(ddl) && tables_flaw(json_object_get(leg->mark, "tables")))))
            return journal_fail_damaged(leg->session->shard, change_id(ddl->change), "plan", "mark",
                                        error);
        if (leg->mark && !ddl->decided) {
            ddl->decided = true;
            ddl->outcome = json_incref(leg->mark);
        }
    }
    return true;
}

static bool muster(void *ddl, shardring_error **error)
{
    return ddl_muster(ddl, error);
}

static bool record(void *context, shardring_error **error)
{
    const struct ddl *ddl = context;

    return journal_write(ddl->cluster, ddl->change, true, error);
}

/* Only the server can tell reliably that the SQL will not run in a transaction. */
static bool run(struct ddl *ddl, shardring_error **error)
{
    if (!is_concurrent(ddl)) {
        if (cluster_retry(ddl->cluster, ddl_transact, ddl, error))
            return true;
        if (!error_has_sqlstate(*error, "25001") || !ddl_plan_concurrent(ddl, error))
            return false;
        error_clear(error);
    }
    return ddl->dry_run || (cluster_retry(ddl->cluster, record, ddl, error) &&
                            cluster_retry(ddl->cluster, ddl_run_concurrent, ddl, error));
}

/* Closes the change as aborted, unless it is too late for that. Either way, it has succeeded. */
static bool take_back(struct ddl *ddl, shardring_error **error)
{
    struct cluster *cluster = ddl->cluster;

    if (!cluster_retry(cluster, muster, ddl, error))
        return false;
    if (ddl->decided && !ddl_is_reversible(ddl))
        return true;
    change_set_state(ddl->change, CHANGE_ABORTING);
    return (!ddl->decided || (cluster_retry(cluster, record, ddl, error) &&
                              cluster_retry(cluster, ddl_undo_concurrent, ddl, error))) &&
           change_close(cluster, ddl->change, CHANGE_ABORTED, error);
}

static void report_outcome(struct ddl *ddl)
{
    for (const char *const *name = PARAMS("created", "dropped"); *name; name++)
        journal_set(ddl->cluster, ddl->change->entry, *name,
                    json_incref(json_object_get(ddl->outcome, *name)));
}

static bool go_forward(struct ddl *ddl, shardring_error **error)
{
    struct cluster *cluster = ddl->cluster;

    if (!cluster_retry(cluster, record, ddl, error))
        return false;
    if (!run(ddl, error)) {
        if (shardring_error_code(*error) != SHARDRING_UNAVAILABLE) {
            journal_note_error(cluster, ddl->change, *error);
            (void)!take_back(ddl, NULL);
        }
        return false;
    }
    if (!is_concurrent(ddl)) {
        report_outcome(ddl);
        ddl_set_tables(cluster->map, json_object_get(ddl->outcome, "tables"));
    }
    return change_close(cluster, ddl->change, CHANGE_DONE, error);
}

static void release(struct ddl *ddl)
{
    dismiss(ddl);
    arena_free(&ddl->memory);
}

bool ddl_finish(struct cluster *cluster, struct change *change, shardring_error **error)
{
    struct ddl ddl = {.cluster = cluster, .change = change, .locks = ""};
    bool done = change->state != CHANGE_ABORTING || take_back(&ddl, error);

    if (done && change->state == CHANGE_ABORTING) {
        cluster_notice(cluster, "the schema change has been made on some shards, so it cannot be "
                                "undone; finishing it instead");
        change_set_state(change, CHANGE_RUNNING);
    }
    done = done && (!change_is_open(change) || go_forward(&ddl, error));
    release(&ddl);
    return done;
}

/* One shard's settings hold for all, so that a name or a time means the same on each. */
static json_t *plan_for(struct cluster *cluster, const char *sql, shardring_error **error)
{
    struct session *session = cluster_any(cluster, error);
    const char *settings =
        session ? session_value(session,
                                "SELECT json_object_agg(name, reset_val) FROM pg_settings"
                                " WHERE name IN ('search_path', 'TimeZone', 'DateStyle')",
                                NULL, error)
                : NULL;
    if (!settings)
        return NULL;

    json_t *plan = change_plan_for(cluster->map);
    json_object_set_new(plan, "sql", must(json_string(sql)));
    json_object_set_new(plan, "settings", json_string(settings));
    json_object_set_new(plan, "tables", tables_to_json(cluster->map));
    return plan;
}

bool ddl_start(struct cluster *cluster, const char *sql, const char *command, bool dry_run,
               struct change **change, shardring_error **error)
{
    struct change *previous = NULL;
    json_t *plan =
        cluster_require_idle(cluster, &previous, error) ? plan_for(cluster, sql, error) : NULL;

    if (plan)
        *change = change_create(CHANGE_DDL, change_id(previous) + 1, command, plan);
    change_free(previous);
    if (!plan)
        return false;

    if (dry_run) {
        struct ddl ddl = {.cluster = cluster, .change = *change, .dry_run = true, .locks = ""};
        const bool done = run(&ddl, error);

        report_outcome(&ddl);
        release(&ddl);
        return done;
    }
    cluster->map->revision++; /* it may have followed renames */
    return change_run(cluster, *change, error);
}
