/* Sending many transactions on one connection, and giving each its answers. */
#include "router/wire/pipeline.h"

#include <stdlib.h>
#include <string.h>

#include "router/wire/guarded.h"

/* libpq copies what it is to send, and all that it has is in doubt if the connection is lost. */
enum { ENOUGH_BYTES = 1 << 20 };

/* Of the cache, for one statement: itself, its guard and its recheck. */
enum { MOST_SLOTS = 3 };

struct pipeline *pipeline_new(struct connection *connection, size_t capacity)
{
    const size_t steps_for_room = 2 * (MOST_SLOTS * capacity + OWN_STATEMENTS);
    const size_t exchanges = steps_for_room / (MAX_STEPS - STEPS_TO_MAKE_ROOM) + 1 + capacity + 1;
    struct pipeline *pipeline = malloc(sizeof *pipeline + exchanges * sizeof(struct exchange));

    if (pipeline)
        *pipeline = (struct pipeline){.connection = connection, .end = pipeline->exchanges};
    return pipeline;
}

static struct exchange *add_exchange(struct pipeline *pipeline)
{
    *pipeline->end = (struct exchange){.connection = pipeline->connection};
    return pipeline->end++;
}

static size_t size_of(const shardring_statement *statement)
{
    size_t size = strlen(statement->sql);

    for (int i = 0; i < statement->count; i++)
        if (statement->values[i])
            size += statement->formats && statement->formats[i] ? (size_t)statement->lengths[i]
                                                                : strlen(statement->values[i]);
    return size;
}

void pipeline_send(struct pipeline *pipeline, const shardring_statement *const *statements,
                   size_t count, int64_t epoch)
{
    struct guarded plans[MAX_PIPELINE];
    size_t taken = 0;

    /* Making room takes Syncs, and one between two transactions would end the skipping. */
    add_exchange(pipeline);
    for (size_t bytes = 0, slots = 0;
         taken < count && bytes < ENOUGH_BYTES && slots < STATEMENT_CACHE_SIZE - OWN_STATEMENTS;
         taken++) {
        if (pipeline->end[-1].sent + STEPS_TO_MAKE_ROOM > MAX_STEPS)
            add_exchange(pipeline);
        plans[taken] =
            guarded_plan(pipeline->end - 1, statements[taken], statements[taken]->flags, true);
        bytes += size_of(statements[taken]);
        slots += plans[taken].rechecks ? MOST_SLOTS : MOST_SLOTS - 1;
    }

    pipeline->transactions = pipeline->end;
    pipeline->count = taken;
    for (size_t i = 0; i < taken; i++)
        guarded_send(add_exchange(pipeline), &plans[i], statements[i]->key.token, epoch);
    exchange_sync(add_exchange(pipeline));

    /* The server may keep every answer until the Sync, so the first may take as long as all. */
    const int64_t timeout = pipeline->connection->config->statement_timeout;
    pipeline->current = pipeline->exchanges;
    exchange_set_deadline(pipeline->current,
                          exchange_deadline(pipeline->connection) + timeout * ((int64_t)taken - 1));
}

bool pipeline_advance(struct pipeline *pipeline)
{
    while (pipeline->current && exchange_flush(pipeline->current)) {
        const struct exchange *over = pipeline->current++;

        if (!pipeline->first_failed && exchange_failed(over))
            pipeline->first_failed = over;
        if (pipeline->current == pipeline->end) {
            pipeline->current = NULL;
        } else {
            pipeline->current->timed_out = over->timed_out;
            exchange_set_deadline(pipeline->current, over->deadline);
        }
    }
    return !pipeline->current;
}

bool pipeline_was_stopped(const struct pipeline *pipeline)
{
    return pipeline->first_failed && exchange_stopped_by_server(pipeline->first_failed);
}

void pipeline_clear(struct pipeline *pipeline)
{
    while (pipeline->end > pipeline->exchanges)
        exchange_clear(--pipeline->end);
    pipeline->first_failed = NULL;
}
