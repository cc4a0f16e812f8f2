/*
 * Going through partitions some blocks at a time: few enough that no transaction lasts long, and
 * enough that the round trips between them hardly count.
 */
#include "migrations/move/internal.h"

#include "migrations/base/map_json.h"
#include "router/base/clock.h"
#include "schema/sql.h"

enum {
    FIRST_BLOCKS = 32,
    MOST_BLOCKS = 16384,
    SHORTEST_MS = 400,
    LONGEST_MS = 4000,
    ROUND_TRIPS = 40 /* that a chunk may last; it waits for about two */
};

static bool add_latency(struct chunks *chunks, struct session *session, shardring_error **error)
{
    const int64_t start = clock_now();
    const bool done = session_run(session, "SELECT", NULL, error);

    chunks->latency += clock_now() - start;
    return done;
}

bool chunks_begin(struct chunks *chunks, struct move *move, struct session *written,
                  shardring_error **error)
{
    chunks->size = FIRST_BLOCKS;
    chunks->pace = (struct pace){.cluster = move->cluster, .session = written};
    return add_latency(chunks, move->source, error) && add_latency(chunks, move->target, error) &&
           standbys_keep_pace(&chunks->pace, error);
}

bool chunks_measure(struct chunks *chunks, struct session *session, struct arena *arena,
                    shardring_error **error)
{
    json_t *names = json_array();

    for (size_t i = 0; i < chunks->count; i++)
        json_array_append_new(names, json_string(chunks->partitions[i].name));
    chunks->at = 0;
    chunks->sizes =
        session_rows(session, arena, sql_move_sizes, PARAMS(json_text(arena, names)), error);
    return chunks->sizes != NULL;
}

bool chunks_next(struct chunks *chunks)
{
    chunks->began = clock_now();
    chunks->piece_count = 0;
    chunks->room = chunks->size;
    while (chunks->at < chunks->count && chunks->room > 0 && chunks->piece_count < MOST_PIECES) {
        struct partition *partition = &chunks->partitions[chunks->at];
        const int64_t weight = result_integer(chunks->sizes, (int)chunks->at, SIZE_WEIGHT);
        const int64_t first = partition->next_block, left = partition->end_block - first;
        const int64_t fitting = (chunks->room + weight - 1) / weight;
        const int64_t taken = left < fitting ? left : fitting;

        if (taken > 0) {
            partition->next_block += taken;
            chunks->room -= taken * weight;
            chunks->pieces[chunks->piece_count++] = (struct piece){partition, first};
        }
        if (taken == left || left < 0)
            chunks->at++;
    }
    return chunks->piece_count > 0;
}

bool chunks_end(struct chunks *chunks, shardring_error **error)
{
    const int64_t took = clock_now() - chunks->began - 2 * chunks->latency;
    const int64_t wanted = ROUND_TRIPS * chunks->latency;
    const int64_t limit = wanted < SHORTEST_MS  ? SHORTEST_MS
                          : wanted > LONGEST_MS ? LONGEST_MS
                                                : wanted;

    if (took > limit)
        chunks->size = (chunks->size + 1) / 2;
    else if (chunks->room <= 0 && took < limit / 2)
        chunks->size *= took < limit / 4 ? 4 : 2;
    if (chunks->size > MOST_BLOCKS)
        chunks->size = MOST_BLOCKS;
    return standbys_keep_pace(&chunks->pace, error);
}

double chunks_fraction(const struct partition *partitions, size_t count)
{
    double done = 0, all = 0;

    for (size_t i = 0; i < count; i++) {
        done += partitions[i].next_block > 0 ? (double)partitions[i].next_block : 0;
        all += (double)partitions[i].end_block;
    }
    return all > 0 ? done / all : 1;
}

const char *chunks_rows(const struct piece *piece, struct arena *arena)
{
    const struct partition *partition = piece->partition;

    return format(arena,
                  "ONLY %s t WHERE t.ctid >= '(%" PRId64 ",0)' AND t.ctid < '(%" PRId64 ",0)'"
                  " AND %s <@ (SELECT " MOVING_TOKENS ")",
                  partition->name, piece->first_block, partition->next_block,
                  partition->shape->token);
}
