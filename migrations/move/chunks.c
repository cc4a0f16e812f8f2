/* Going through a partition a few blocks at a time, so that no transaction lasts long. */
#include "migrations/move/internal.h"

#include <stdio.h>

#include "router/base/clock.h"

enum { FIRST_BLOCKS = 32, MOST_BLOCKS = 8192, CHUNK_MS = 400 };

bool chunks_next(struct chunks *chunks)
{
    const int64_t now = clock_now(), first = chunks->next;

    if (chunks->size == 0)
        chunks->size = FIRST_BLOCKS;
    else if (now - chunks->began < CHUNK_MS / 2 && chunks->size < MOST_BLOCKS)
        chunks->size *= 2;
    else if (now - chunks->began > CHUNK_MS && chunks->size > 1)
        chunks->size /= 2;
    chunks->began = now;

    chunks->next = chunks->end - first > chunks->size ? first + chunks->size : chunks->end;
    snprintf(chunks->condition, sizeof chunks->condition,
             "t.ctid >= '(%" PRId64 ",0)' AND t.ctid < '(%" PRId64 ",0)'", first, chunks->next);
    return first < chunks->end;
}

int64_t chunks_count_blocks(struct session *session, const char *partition, shardring_error **error)
{
    const PGresult *size =
        session_query(session, "SELECT pg_relation_size($1) / current_setting('block_size')::int8",
                      PARAMS(partition), error);

    return size ? result_integer(size, 0, 0) : -1;
}
