/* The catch-up: rounds that ship the rows named in the log. */
#include "migrations/move/internal.h"

#include "router/base/clock.h"
#include "schema/sql.h"

enum {
    BATCH = 5000,        /* identities in one statement */
    SHORT_ROUND_MS = 15, /* not worth another round */
    STALLED_ROUNDS = 5
};

enum action { DELETE_ROWS, COPY_ROWS };

/*
 * Opens a cursor over the identities in a log, and returns its first row. Each row has a batch of
 * identities, as a call to unnest, and their number.
 */
static const PGresult *open_batches(struct move *move, const struct shape *shape,
                                    struct arena *arena, shardring_error **error)
{
    const char *sql =
        format(arena,
               "DECLARE batches_%d SCROLL CURSOR FOR"
               " SELECT (SELECT format('unnest(%%s)', string_agg(a || '::text[]', ', '))"
               "           FROM unnest(arrays) AS a), size"
               "   FROM (SELECT ARRAY[%s] AS arrays, count(*) AS size"
               "           FROM (SELECT *, (row_number() OVER () - 1) / %d AS \"shardring batch\""
               "                   FROM (SELECT DISTINCT %s FROM %s t"
               "                          WHERE \"shardring xid\" >= '%" PRId64 "'"
               "                            AND %s <@ '%s'::int8multirange) AS identities"
               "                ) AS numbered"
               "          GROUP BY \"shardring batch\" ORDER BY \"shardring batch\") AS batches;"
               "FETCH batches_%d",
               shape->table->id, shape->identity.as_arrays, BATCH, shape->identity.names,
               shape->log, move->oldest_xid, shape->token, move->plan->tokens, shape->table->id);

    return session_rows(move->source, arena, sql, NULL, error);
}

static bool ship_batch(struct move *move, const struct shape *shape, const char *identities,
                       enum action action, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const char *rows = format(&arena, "%s t WHERE (%s) IN (SELECT %s FROM %s AS l(%s))",
                              shape->table->name, shape->identity.in_table,
                              shape->identity.from_text, identities, shape->identity.names);
    return action == DELETE_ROWS
               ? session_runf(move->target, error, "DELETE FROM %s", rows)
               : copy_pipe_rows(move->source,
                                format(&arena, "SELECT %s FROM %s", shape->columns, rows),
                                move->target, shape->table->name, shape, &move->meter, error);
}

/* `batch` is the cursor's first row. It is usually the only one, and then nothing is fetched. */
static bool ship_batches(struct move *move, const struct shape *shape, const PGresult *batch,
                         enum action action, shardring_error **error)
{
    for (int next = 2; PQntuples(batch) == 1; next++, batch = move->source->result) {
        const bool last = result_integer(batch, 0, 1) < BATCH;

        if (!ship_batch(move, shape, PQgetvalue(batch, 0, 0), action, error))
            return false;
        if (last)
            break;
        if (!session_runf(move->source, error, "FETCH ABSOLUTE %d batches_%d", next,
                          shape->table->id))
            return false;
    }
    return true;
}

/* All deletes come before any copy, or a unique value that changed rows would be there twice. */
static bool ship_table(struct move *move, const struct shape *shape, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const PGresult *first = open_batches(move, shape, &arena, error);
    return first && ship_batches(move, shape, first, DELETE_ROWS, error) &&
           ship_batches(move, shape, first, COPY_ROWS, error);
}

/* A row for each log that has entries: its shape's index, and their number up to `limit` + 1. */
static const PGresult *count_entries(struct move *move, int64_t limit, struct arena *arena,
                                     shardring_error **error)
{
    struct lines counts = {.separator = " UNION ALL "};

    lines_add(&counts, "SET LOCAL enable_seqscan = off; SELECT 0, 0 WHERE false");
    for (size_t i = 0; i < move->shapes.count; i++)
        lines_add(&counts,
                  "SELECT %zu, count(*) FROM (SELECT FROM %s WHERE \"shardring xid\" >= '%" PRId64
                  "' LIMIT %" PRId64 ") AS entries HAVING count(*) > 0",
                  i, move->shapes.items[i].log, move->oldest_xid, limit + 1);
    return session_rows(move->source, arena, lines_finish(&counts, arena), NULL, error);
}

bool catch_up_ship(struct move *move, int64_t limit, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const PGresult *counts = count_entries(move, limit, &arena, error);
    bool done = counts != NULL;

    move->round.entries = 0;
    for (int i = 0; i < PQntuples(counts); i++)
        move->round.entries += result_integer(counts, i, 1);
    for (int i = 0; done && move->round.entries <= limit && i < PQntuples(counts); i++)
        done = ship_table(move, &move->shapes.items[result_integer(counts, i, 0)], error);
    return done;
}

bool catch_up_begin_round(struct move *move, shardring_error **error)
{
    move->round.milliseconds = -clock_now();

    /* The target first: its transaction waits for any earlier round, which this one must follow. */
    if (!sessions_begin_target(move, error) ||
        !session_run(move->source, sql_move_begin_round, NULL, error))
        return false;
    move->round.xmin = result_integer(move->source->result, 0, 0);
    return catch_up_ship(move, INT64_MAX - 1, error) &&
           session_run(move->target, "COMMIT", NULL, error);
}

bool catch_up_end_round(struct move *move, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct lines statements = {.separator = "; "};

    /* If this commit is lost, the entries are only shipped again. */
    lines_add(&statements, "SET LOCAL synchronous_commit = off; SET LOCAL enable_seqscan = off");
    for (size_t i = 0; move->round.entries > 0 && i < move->shapes.count; i++)
        lines_add(&statements, "DELETE FROM %s WHERE \"shardring xid\" >= '%" PRId64 "'",
                  move->shapes.items[i].log, move->oldest_xid);
    lines_add(&statements, "COMMIT");

    const bool done = session_run(move->source, lines_finish(&statements, &arena), NULL, error);
    move->round.milliseconds += clock_now();
    if (done)
        move->oldest_xid = move->round.xmin;
    return done;
}

/* Runs rounds until one is short. */
bool catch_up_step(struct move *move, shardring_error **error)
{
    const int64_t max_pause = move->cluster->config->max_pause;
    int64_t shortest = INT64_MAX;

    for (int stalled = 0;;) {
        if (!catch_up_begin_round(move, error) || !catch_up_end_round(move, error))
            return false;
        const int64_t entries = move->round.entries, milliseconds = move->round.milliseconds;
        JOURNAL_SET(move->cluster, move->plan->backlog, entries);
        progress_update(move, 0);

        const bool shorter = milliseconds < shortest - shortest / 10;
        const bool fits_pause = max_pause == 0 || milliseconds <= max_pause / 2;
        if (entries == 0 || (fits_pause && (!shorter || milliseconds <= SHORT_ROUND_MS)))
            return true;

        stalled = shorter ? 0 : stalled + 1;
        if (shorter)
            shortest = milliseconds;
        if (stalled == STALLED_ROUNDS)
            cluster_notice(move->cluster,
                           "the catch-up cannot overtake the writes on shard \"%s\": a round of "
                           "%" PRId64 " changes takes %" PRId64 " ms, too long for a pause of "
                           "%" PRId64 " ms. It goes on until writes ease; or stop it, and resume "
                           "with a higher --max-pause or --max-rate",
                           move->plan->source, entries, milliseconds, max_pause);
    }
}
