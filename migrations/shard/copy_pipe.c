/* COPY out of one server and into another. */
#include "migrations/shard/copy_pipe.h"

#include "router/base/clock.h"

enum { BUFFER_BYTES = 64 * 1024 };

static bool pay(struct meter *meter, int64_t bytes, struct watch watch, shardring_error **error)
{
    const double now = (double)clock_now();

    meter->bytes += bytes;
    if (meter->max_rate > 0) {
        /* Time spent on other work is no credit for a burst. */
        if (meter->paid_until < now - 100)
            meter->paid_until = now - 100;
        meter->paid_until += 1000.0 * (double)bytes / (double)meter->max_rate;
    }
    return watch_sleep(watch, (int64_t)(meter->paid_until - now), error);
}

static bool pump(struct session *source, struct session *target, struct meter *meter,
                 shardring_error **error)
{
    int64_t buffered = 0;

    for (;;) {
        char *row = NULL;
        const int length = PQgetCopyData(source->connection, &row, 1);

        if (length == -1)
            return pay(meter, buffered, target->watch, error);
        if (length < 0)
            return session_lose(source, error);
        if (length == 0) {
            if (!session_read(source, error))
                return false;
            continue;
        }

        const bool put = session_put(target, row, (size_t)length, error);
        PQfreemem(row);
        if (!put)
            return false;
        buffered += length;
        if (buffered >= BUFFER_BYTES) {
            if (!session_flush(target, error) || !pay(meter, buffered, target->watch, error))
                return false;
            buffered = 0;
        }
    }
}

bool stream_rows(struct session *source, const char *query, struct session *target,
                 const char *table, const struct shape *shape, struct meter *meter,
                 shardring_error **error)
{
    struct arena arena = {0};
    const char *form = shape->binary ? "binary" : "text";

    /* Functions in users' constraints and indexes may rely on the database's own search path. */
    const char *copy_in =
        format(&arena,
               "SET LOCAL search_path TO DEFAULT; COPY %s (%s) FROM STDIN (FORMAT %s); "
               "SET LOCAL search_path = pg_catalog, pg_temp",
               table, shape->columns, form);
    const bool done =
        session_send(source, format(&arena, "COPY (%s) TO STDOUT (FORMAT %s)", query, form), NULL,
                     error) &&
        session_run(target, copy_in, NULL, error) && session_receive(source, error) &&
        pump(source, target, meter, error) && session_receive(source, error) &&
        session_end_copy(target, error) && session_receive(target, error);

    if (done)
        meter->rows += session_affected(source);
    arena_free(&arena);
    return done;
}
