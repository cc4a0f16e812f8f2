/* One statement in its own transaction, in one round trip. */
#include "router/route/refresh.h"
#include "router/route/request.h"
#include "router/statement/check.h"

static PGresult *finish(shardring *router, struct connection *connection,
                        const struct request *request)
{
    if (connection)
        release_and_keep_up(router, connection);
    return request->result;
}

PGresult *shardring_run(shardring *router, const shardring_statement *statement,
                        shardring_error **error)
{
    if (!check_statement(router, statement, error))
        return NULL;

    struct request request = {
        .key = statement->key, .flags = statement->flags, .statement = statement};
    return finish(router, route(router, &request, error), &request);
}

PGresult *shardring_exec(shardring *router, shardring_key key, const char *sql, int count,
                         const char *const *values, shardring_error **error)
{
    return shardring_run(
        router, &(shardring_statement){.key = key, .sql = sql, .count = count, .values = values},
        error);
}

PGresult *shardring_read_reference(shardring *router, const shardring_statement *statement,
                                   shardring_error **error)
{
    if (!check_statement(router, statement, error))
        return NULL;

    shardring_statement read = *statement;
    read.flags |= SHARDRING_READ_ONLY;

    struct request request = {.flags = read.flags, .statement = &read};
    return finish(router, route_anywhere(router, &request, NULL, error), &request);
}
