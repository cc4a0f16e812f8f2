/* The catch-up: rounds that ship the rows named in the log. */
#include "migrations/move/internal.h"

#include "router/base/clock.h"

enum {
    BATCH = 5000,        /* identities in one statement */
    SHORT_ROUND_MS = 15, /* not worth another round */
    STALLED_ROUNDS = 5
};

/* A cursor over a log's identities, each row a batch of them as a call to unnest, and its size. */
static const char *declare_batches(const struct move *move, const struct shape *shape,
                                   struct arena *arena)
{
    return format(
        arena,
        "DECLARE batches_%d SCROLL CURSOR FOR"
        " SELECT (SELECT format('unnest(%%s)', string_agg(a || '::text[]', ', '))"
        "           FROM unnest(arrays) AS a), size"
        "   FROM (SELECT ARRAY[%s] AS arrays, count(*) AS size"
        "           FROM (SELECT *, (row_number() OVER () - 1) / %d AS \"shardring batch\""
        "                   FROM (SELECT DISTINCT %s FROM %s t"
        "                          WHERE \"shardring xid\" >= '%" PRId64 "'"
        "                            AND %s <@ '%s'::int8multirange) AS identities"
        "                ) AS numbered"
        "          GROUP BY \"shardring batch\" ORDER BY \"shardring batch\") AS batches",
        shape->table->id, shape->identity.as_arrays, BATCH, shape->identity.names, shape->log,
        move->floor, shape->token, move->plan->tokens);
}

static const char *rows_of_batch(const struct shape *shape, const PGresult *batch,
                                 struct arena *arena)
{
    return format(arena, "%s t WHERE (%s) IN (SELECT %s FROM %s AS l(%s))", shape->table->name,
                  shape->identity.in_table, shape->identity.from_text, PQgetvalue(batch, 0, 0),
                  shape->identity.names);
}

static bool delete_rows(struct move *move, const struct shape *shape, const char *rows,
                        struct arena *arena, shardring_error **error)
{
    (void)shape;
    return session_run(move->target, format(arena, "DELETE FROM %s", rows), NULL, error);
}

static bool copy_rows(struct move *move, const struct shape *shape, const char *rows,
                      struct arena *arena, shardring_error **error)
{
    return stream_rows(move->source, format(arena, "SELECT %s FROM %s", shape->columns, rows),
                       move->target, shape->table->name, shape, &move->meter, error);
}

/* Applies `action` to the batch in hand, then to any after it. */
static bool for_each_batch(struct move *move, const struct shape *shape, const PGresult *first,
                           bool (*action)(struct move *, const struct shape *, const char *,
                                          struct arena *, shardring_error **),
                           shardring_error **error)
{
    struct arena arena = {0};
    const PGresult *batch = first;
    bool done = true;

    for (int next = 2; done && PQntuples(batch) == 1; next++) {
        const bool last = result_integer(batch, 0, 1) < BATCH;

        done = action(move, shape, rows_of_batch(shape, batch, &arena), &arena, error);
        arena_free(&arena);
        if (last || !done)
            break;
        batch = session_rows(move->source, &arena,
                             format(&arena, "FETCH ABSOLUTE %d batches_%d", next, shape->table->id),
                             NULL, error);
        done = batch != NULL;
    }
    arena_free(&arena);
    return done;
}

/* All deletes come before any copy, or a unique value that changed rows would be there twice. */
static bool ship_table(struct move *move, const struct shape *shape, shardring_error **error)
{
    struct arena arena = {0};
    const PGresult *first =
        session_rows(move->source, &arena,
                     format(&arena, "%s; FETCH batches_%d", declare_batches(move, shape, &arena),
                            shape->table->id),
                     NULL, error);
    const bool done = first && for_each_batch(move, shape, first, delete_rows, error) &&
                      for_each_batch(move, shape, first, copy_rows, error);

    arena_free(&arena);
    return done;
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
                  i, move->shapes.items[i].log, move->floor, limit + 1);
    return session_rows(move->source, arena, lines_finish(&counts, arena), NULL, error);
}

bool round_ship(struct move *move, int64_t limit, int64_t *entries, shardring_error **error)
{
    struct arena arena = {0};
    const PGresult *counts = count_entries(move, limit, &arena, error);
    bool done = counts != NULL;

    *entries = 0;
    for (int i = 0; i < PQntuples(counts); i++)
        *entries += result_integer(counts, i, 1);
    for (int i = 0; done && *entries <= limit && i < PQntuples(counts); i++)
        done = ship_table(move, &move->shapes.items[result_integer(counts, i, 0)], error);
    arena_free(&arena);
    return done;
}

bool round_begin(struct move *move, struct round *round, shardring_error **error)
{
    *round = (struct round){.milliseconds = -clock_now()};

    /* The target first: its transaction waits for any earlier round, which this one must follow. */
    if (!move_begin_target(move, error) ||
        !session_run(move->source,
                     "BEGIN ISOLATION LEVEL REPEATABLE READ;"
                     "SELECT pg_snapshot_xmin(pg_current_snapshot())",
                     NULL, error))
        return false;
    round->floor = result_integer(move->source->result, 0, 0);
    return round_ship(move, INT64_MAX - 1, &round->entries, error) &&
           session_run(move->target, "COMMIT", NULL, error);
}

bool round_end(struct move *move, struct round *round, shardring_error **error)
{
    struct arena arena = {0};
    struct lines statements = {.separator = "; "};

    /* If this commit is lost, the entries are only shipped again. */
    lines_add(&statements, "SET LOCAL synchronous_commit = off; SET LOCAL enable_seqscan = off");
    for (size_t i = 0; round->entries > 0 && i < move->shapes.count; i++)
        lines_add(&statements, "DELETE FROM %s WHERE \"shardring xid\" >= '%" PRId64 "'",
                  move->shapes.items[i].log, move->floor);
    lines_add(&statements, "COMMIT");

    const bool done = session_run(move->source, lines_finish(&statements, &arena), NULL, error);
    arena_free(&arena);
    round->milliseconds += clock_now();
    if (done)
        move->floor = round->floor;
    return done;
}

bool rounds_run(struct move *move, struct round *last, shardring_error **error)
{
    const int64_t max_pause = move->cluster->config->max_pause;
    int64_t shortest = INT64_MAX;

    for (int stalled = 0;;) {
        if (!round_begin(move, last, error) || !round_end(move, last, error))
            return false;
        journal_set(move->cluster, move->plan->note, "backlog", json_integer(last->entries));
        move_progress(move, 0);

        const bool gaining = last->milliseconds < shortest - shortest / 10;
        const bool bearable = max_pause == 0 || last->milliseconds <= max_pause / 2;
        if (last->entries == 0 || (bearable && (!gaining || last->milliseconds <= SHORT_ROUND_MS)))
            return true;

        stalled = gaining ? 0 : stalled + 1;
        if (gaining)
            shortest = last->milliseconds;
        if (stalled == STALLED_ROUNDS)
            cluster_notice(move->cluster,
                           "the catch-up cannot overtake the writes on shard \"%s\": a round of "
                           "%" PRId64 " changes takes %" PRId64 " ms, too long for a pause of "
                           "%" PRId64 " ms. It goes on until writes ease; or stop it, and resume "
                           "with a higher --max-pause or --max-rate",
                           move->plan->source, last->entries, last->milliseconds, max_pause);
    }
}

bool move_catch_up(struct move *move, shardring_error **error)
{
    struct round last;

    return rounds_run(move, &last, error);
}
