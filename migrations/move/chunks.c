/* Walking a leaf by block ranges, so that no snapshot or transaction lasts long. */
#include "migrations/move/internal.h"

#include "router/base/clock.h"

enum { FIRST_STRIDE = 32, LONGEST_STRIDE = 8192, CHUNK_MS = 400 };

struct walk walk_between(int64_t first_block, int64_t end_block)
{
    return (struct walk){.after = first_block, .end = end_block, .stride = FIRST_STRIDE};
}

const char *walk_next(struct walk *walk, struct arena *arena)
{
    const int64_t now = clock_now(), first = walk->after;

    if (walk->began && now - walk->began < CHUNK_MS / 2 && walk->stride < LONGEST_STRIDE)
        walk->stride *= 2;
    else if (walk->began && now - walk->began > CHUNK_MS && walk->stride > 1)
        walk->stride /= 2;
    walk->began = now;

    if (first >= walk->end)
        return NULL;
    walk->after = walk->end - first > walk->stride ? first + walk->stride : walk->end;
    return format(arena, "t.ctid >= '(%" PRId64 ",0)' AND t.ctid < '(%" PRId64 ",0)'", first,
                  walk->after);
}

bool count_blocks(struct session *session, const char *leaf, int64_t *blocks,
                  shardring_error **error)
{
    const PGresult *size =
        session_query(session, "SELECT pg_relation_size($1) / current_setting('block_size')::int8",
                      PARAMS(leaf), error);

    if (size)
        *blocks = result_integer(size, 0, 0);
    return size != NULL;
}
