/* COPY out of one server and into another. */
#include "migrations/shard/copy_pipe.h"

#include "router/base/clock.h"

enum { BUFFER_BYTES = 64 * 1024 };

bool meter_count(struct meter *meter, int64_t bytes, struct stop_check stop_check,
                 shardring_error **error)
{
    const double now = (double)clock_now();

    meter->bytes += bytes;
    if (meter->max_rate > 0) {
        /* Time that was spent on other work does not allow a faster rate now. */
        if (meter->due < now - 100)
            meter->due = now - 100;
        meter->due += 1000.0 * (double)bytes / (double)meter->max_rate;
    }
    return session_sleep(stop_check, (int64_t)(meter->due - now), error);
}

static bool forward_rows(struct session *source, struct session *target, struct meter *meter,
                         shardring_error **error)
{
    int64_t buffered = 0;

    for (;;) {
        char *row = NULL;
        const int length = PQgetCopyData(source->connection, &row, 1);

        if (length == -1)
            return meter_count(meter, buffered, target->stop_check, error);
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
            if (!session_flush(target, error) ||
                !meter_count(meter, buffered, target->stop_check, error))
                return false;
            buffered = 0;
        }
    }
}

bool copy_pipe_rows(struct session *source, const char *query, struct session *target,
                    const char *table, const struct shape *shape, struct meter *meter,
                    shardring_error **error)
{
    SCOPED_ARENA arena = {0};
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
        forward_rows(source, target, meter, error) && session_receive(source, error) &&
        session_end_copy(target, error) && session_receive(target, error);

    if (done)
        meter->rows += session_affected(source);
    return done;
}
