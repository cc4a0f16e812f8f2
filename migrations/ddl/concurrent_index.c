/*
 * CREATE INDEX, DROP INDEX and REINDEX with CONCURRENTLY, which run outside a transaction, shard by
 * shard. No record can commit with them. So a shard gets one before, which lists the indexes that
 * are `known`, and one after, which lists those that were `made`.
 */
#include "migrations/ddl/internal.h"

#include <string.h>

#include "migrations/index/index.h"
#include "migrations/journal/history.h"
#include "schema/sql.h"

#define SQLSTATE_NO_SUCH_OBJECT "42704"

enum kind { KIND_CREATE, KIND_DROP, KIND_REINDEX };
enum { INDEX_NAME, INDEX_IS_VALID, INDEX_OID };

/* As the server's refusal spells them, in every language. */
static const char *const kind_names[] = {"CREATE INDEX CONCURRENTLY", "DROP INDEX CONCURRENTLY",
                                         "REINDEX CONCURRENTLY", NULL};

static int kind_of(const struct change *change)
{
    return change->concurrent ? name_index(kind_names, change->concurrent) : -1;
}

bool concurrent_index_is_reversible(const struct change *change)
{
    return kind_of(change) == KIND_CREATE || kind_of(change) == KIND_REINDEX;
}

bool concurrent_index_plan(struct write *write, shardring_error **error)
{
    const char *const *kind = kind_names;

    while (*kind && !strstr(shardring_error_message(*error), *kind))
        kind++;
    if (!*kind)
        return error_hint(error, "Run VACUUM, CLUSTER and REINDEX with `shardctl sql --all`, and "
                                 "anything else on each shard with psql.");

    /* The server parses only a single statement in this way. */
    struct session *session = write->parts[0].session;
    if (!PQsendPrepare(session->connection, "", write->change->sql, 0, NULL))
        return session_lose(session, error);
    if (!session_flush(session, error))
        return false;
    if (!session_receive(session, NULL)) {
        if (!session->connection)
            return session_lose(session, error);
        fail(error, SHARDRING_SQL, "%s cannot share a change with other statements", *kind);
        return error_hint(error, "Give it a `shardctl ddl` of its own.");
    }
    write->change->concurrent = *kind;
    write->reversible = concurrent_index_is_reversible(write->change);
    return true;
}

static bool read_records(struct write *write, shardring_error **error)
{
    if (!attempt_read_records(write, error))
        return false;
    for (size_t i = 0; i < write->count; i++)
        if (*write->parts[i].record && *write->parts[i].record != '{')
            return history_fail_damaged(write->parts[i].shard, write->id, "plan", "mark", error);
    return true;
}

/* One pause serves all shards, so that the gateway's readers get their time only once. */
static void begin_pause(struct write *write)
{
    ((struct ddl *)write)->pause =
        pause_new(cluster_blocker_sink(write->cluster), "the table or an old snapshot");
}

static bool run_statement(struct write *write, struct session *session, const char *sql,
                          shardring_error **error)
{
    return pause_run_concurrently(&((struct ddl *)write)->pause, session, sql, error);
}

/* Drops the indexes that are new since the record. With `kept`, lists the valid ones instead. */
static bool drop_new_indexes(struct write *write, const struct write_part *part, json_t *kept,
                             shardring_error **error)
{
    const PGresult *indexes =
        session_rows(part->session, write->arena, sql_ddl_new_indexes, PARAMS(part->record), error);

    for (int row = 0; row < PQntuples(indexes); row++)
        if (kept && result_bool(indexes, row, INDEX_IS_VALID))
            json_array_append_new(kept, json_integer(result_integer(indexes, row, INDEX_OID)));
        else if (!run_statement(write, part->session,
                                format(write->arena, "DROP INDEX CONCURRENTLY IF EXISTS %s",
                                       PQgetvalue(indexes, row, INDEX_NAME)),
                                error))
            return false;
    return indexes != NULL;
}

static bool record_start(struct write *write, struct write_part *part, shardring_error **error)
{
    const PGresult *known = session_rows(part->session, write->arena, sql_ddl_indexes, NULL, error);

    if (!known || !attempt_store_record(write, part, PQgetvalue(known, 0, 0), error))
        return false;
    part->record = PQgetvalue(known, 0, 0);
    return true;
}

static bool execute(struct write *write, struct session *session, shardring_error **error)
{
    cluster_announce(write->cluster, "ddl", "%s on shard \"%s\"", write->change->concurrent,
                     session->shard);

    const bool done = attempt_apply_settings(write, session, error) &&
                      run_statement(write, session, write->change->sql, error);
    return attempt_restore_settings(session, done ? error : NULL) && done;
}

/* An index that is gone already counts as dropped, except at the very start: that is a typo. */
static bool drop_on(struct write *write, struct write_part *part, shardring_error **error)
{
    const bool begun = write->decided || part != write->parts;

    if (!record_start(write, part, error))
        return false;
    if (execute(write, part->session, error))
        return true;
    if (begun && error_has_sqlstate(*error, SQLSTATE_NO_SUCH_OBJECT)) {
        error_clear(error);
        return true;
    }
    /* Nothing was dropped, so without the record the change can be undone. */
    if (!begun && shardring_error_code(*error) == SHARDRING_SQL)
        (void)!attempt_store_record(write, part, "", NULL);
    return false;
}

/* A build that was killed has left an invalid index, or a whole one with no record to say so. */
static bool build_on(struct write *write, struct write_part *part, json_t *made,
                     shardring_error **error)
{
    if (*part->record && !drop_new_indexes(write, part, made, error))
        return false;
    if (kind_of(write->change) == KIND_CREATE && json_array_size(made) > 0)
        return true;
    return record_start(write, part, error) && execute(write, part->session, error) &&
           drop_new_indexes(write, part, made, error);
}

static bool run_on(struct write *write, struct write_part *part, shardring_error **error)
{
    json_auto_t *before = json_loads(part->record, 0, NULL);
    json_auto_t *after = must(json_pack("{s[]}", "made"));
    json_t *made = json_object_get(after, "made");
    const int kind = kind_of(write->change);

    return json_object_get(before, "made") ||
           ((kind == KIND_DROP ? drop_on(write, part, error)
                               : build_on(write, part, made, error)) &&
            index_follow(part->session, error) &&
            new_differences_of_indexes(write, part->session, kind == KIND_CREATE ? made : NULL,
                                       error) &&
            attempt_store_record(write, part, json_text(write->arena, json_incref(after)), error));
}

bool concurrent_index_run(void *context, shardring_error **error)
{
    struct write *write = context;

    if (kind_of(write->change) < 0)
        return history_fail_damaged(write->parts[0].shard, write->id, "entry", "concurrent", error);

    begin_pause(write);

    bool done = read_records(write, error);
    for (size_t i = 0; done && i < write->count; i++)
        done = run_on(write, &write->parts[i], error);
    return done && (kind_of(write->change) != KIND_DROP || kept_indexes_drop_missing(write, error));
}

/* An index that has been rebuilt stays. */
bool concurrent_index_reverse(void *context, shardring_error **error)
{
    struct write *write = context;
    json_auto_t *kept = kind_of(write->change) == KIND_REINDEX ? json_array() : NULL;
    bool done = read_records(write, error);

    begin_pause(write);
    for (size_t i = 0; done && i < write->count; i++)
        done = !*write->parts[i].record ||
               (drop_new_indexes(write, &write->parts[i], kept, error) &&
                new_differences_of_indexes(write, write->parts[i].session, NULL, error));
    return done;
}
