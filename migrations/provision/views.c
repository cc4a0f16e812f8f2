/* Refreshing a shard's materialized views, and comparing them with another's. */
#include "migrations/provision/clone.h"

#include <string.h>

#include "migrations/base/shell.h"
#include "migrations/shard/script.h"
#include "schema/sql.h"

/* The columns of schema/provision/views.sql. */
enum {
    VIEW_NAME,
    VIEW_HAS_ROWS,
    VIEW_IS_SHARDED, /* it may read a sharded table */
    VIEW_REFRESH,    /* the statement, if the operator may run it */
    VIEW_CHECKSUM    /* a query, if its rows follow from reference tables alone */
};

/* Those of schema/provision/view_definitions.sql, after the name. */
enum {
    VIEW_QUERY = VIEW_NAME + 1,
    VIEW_OUTLINE /* its columns and what it reads, which all versions print alike */
};

struct view {
    struct session *session;
    const PGresult *rows;
    int row; /* PQntuples(rows) if this shard lacks the view */
};

static bool exists(struct view view)
{
    return view.row < PQntuples(view.rows);
}

static const char *field(struct view view, int column)
{
    return exists(view) ? PQgetvalue(view.rows, view.row, column) : "";
}

static bool is_set(struct view view, int column)
{
    return *field(view, column) == 't';
}

static bool differ(struct view one, struct view other, int column)
{
    return strcmp(field(one, column), field(other, column)) != 0;
}

/* The view of the same name as `view`, on the shard of `other`. */
static struct view find_twin(struct view view, struct view other)
{
    for (other.row = 0; exists(other) && differ(view, other, VIEW_NAME);)
        other.row++;
    return other;
}

/* Reads both shards' lists. */
static bool read_views(struct view *one, struct view *other, const struct map *map, const char *sql,
                       const char *const *params, struct arena *arena, shardring_error **error)
{
    struct view *const both[] = {one, other};

    for (size_t i = 0; i < LENGTH(both); i++) {
        both[i]->rows =
            inspect_if(both[i]->session, arena, map, ANY_MATERIALIZED_VIEW, sql, params, error);
        if (!both[i]->rows)
            return false;
    }
    return true;
}

/* Sets `unlike` if the two should have the same rows, and do not. */
static bool compare_rows(struct view one, struct view other, bool *unlike, shardring_error **error)
{
    *unlike = false;
    if (!*field(one, VIEW_CHECKSUM) || !*field(other, VIEW_CHECKSUM))
        return true;
    if (!session_runf(one.session, error, "%s%s", sql_shard_row_path, field(one, VIEW_CHECKSUM)) ||
        !session_runf(other.session, error, "%s%s", sql_shard_row_path,
                      field(other, VIEW_CHECKSUM)))
        return false;
    *unlike =
        strcmp(PQgetvalue(one.session->result, 0, 0), PQgetvalue(other.session->result, 0, 0)) != 0;
    return true;
}

/*
 * A view whose query fails on this shard's rows must neither keep the change open for good, nor
 * show its old rows. With none, reading it is an error.
 */
static bool run_refreshes(struct cluster *cluster, struct script *script, shardring_error **error)
{
    for (const struct script_part *emptied = NULL;; emptied = script->first) {
        SCOPED(error_clear) shardring_error *failure = NULL;

        if (script_run_ddl(script, cluster_blocker_sink(cluster), &failure))
            return true;
        if (shardring_error_code(failure) != SHARDRING_SQL || script->first == emptied)
            return error_repeat(error, failure);
        cluster_notice(cluster, "materialized view %s cannot be read until a REFRESH works: %s",
                       script->first->table, shardring_error_message(failure));
        script->first->sql = format(script->arena, "%sREFRESH MATERIALIZED VIEW %s WITH NO DATA",
                                    sql_provision_own_settings, script->first->table);
    }
}

bool views_refresh(struct cluster *cluster, struct session *session, struct session *model,
                   enum views_stale stale, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct script script = {.session = session, .arena = &arena};
    struct view view = {.session = session}, models = {.session = model};

    if (!read_views(&view, &models, cluster->map, sql_provision_views, NULL, &arena, error))
        return false;
    for (; exists(view); view.row++) {
        const struct view twin = find_twin(view, models);
        bool is_stale = stale == STALE_ALL || is_set(view, VIEW_IS_SHARDED);

        if (stale == STALE_UNLIKE && !compare_rows(view, twin, &is_stale, error))
            return false;
        if (*field(view, VIEW_REFRESH) &&
            (is_set(view, VIEW_HAS_ROWS) ? is_stale : is_set(twin, VIEW_HAS_ROWS)))
            script_add(&script, field(view, VIEW_NAME), "%s%s", sql_provision_own_settings,
                       field(view, VIEW_REFRESH));
    }
    if (script.first)
        cluster_notice(cluster, "refreshing the materialized views of shard \"%s\"",
                       session->shard);
    return run_refreshes(cluster, &script, error);
}

static const char *message_of(struct view one, struct view other, struct arena *arena)
{
    return format(arena, "materialized view %s differs between shards \"%s\" and \"%s\"",
                  field(one, VIEW_NAME), one.session->shard, other.session->shard);
}

static void find_lacking(struct view view, struct view others, struct findings *findings)
{
    struct arena *arena = &findings->arena;

    for (; exists(view); view.row++)
        if (!exists(find_twin(view, others)))
            differences_add(
                &findings->differences,
                (struct difference){
                    DIFFERENCE_MISSING,
                    .object = format(arena, "materialized view %s", field(view, VIEW_NAME)),
                    .hint = format(arena, "Shard \"%s\" lacks them.", others.session->shard)});
}

bool views_compare(struct session *one, struct session *other, const struct map *map,
                   enum severity severity, struct findings *findings, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct view view = {.session = one}, others = {.session = other};
    const bool print_alike =
        PQserverVersion(one->connection) / 10000 == PQserverVersion(other->connection) / 10000;

    if (!read_views(&view, &others, map, sql_provision_view_definitions,
                    PARAMS(print_alike ? "t" : "f"), &arena, error))
        return false;
    find_lacking(view, others, findings);
    find_lacking(others, view, findings);
    for (; exists(view); view.row++) {
        const struct view twin = find_twin(view, others);

        if (exists(twin) && (differ(view, twin, VIEW_OUTLINE) || differ(view, twin, VIEW_QUERY)))
            findings_put(findings, severity, message_of(view, twin, &arena),
                         "It has another query on each.",
                         "Drop it on one of them, and create it there as it is on the other.");
    }
    return true;
}

bool views_compare_rows(struct session *one, struct session *other, const struct map *map,
                        struct findings *findings, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct view view = {.session = one}, others = {.session = other};

    if (!read_views(&view, &others, map, sql_provision_views, NULL, &arena, error))
        return false;
    for (; exists(view); view.row++) {
        const struct view twin = find_twin(view, others);
        const char *refresh =
            format(&arena, "REFRESH MATERIALIZED VIEW %s", field(view, VIEW_NAME));
        bool unlike;

        if (!compare_rows(view, twin, &unlike, error))
            return false;
        if (unlike || (exists(twin) && differ(view, twin, VIEW_HAS_ROWS)))
            findings_put(findings, SEVERITY_PROBLEM, message_of(view, twin, &arena),
                         unlike ? "It reads only reference tables, and has other rows on each."
                                : format(&arena, "It is not populated on \"%s\".",
                                         (is_set(view, VIEW_HAS_ROWS) ? other : one)->shard),
                         format(&arena, "shardctl sql --all %s%s",
                                is_set(view, VIEW_IS_SHARDED) ? "--per-shard " : "",
                                shell_word(&arena, refresh)));
    }
    return true;
}
