/* One statement in its own transaction, in one round trip. */
#include "router/refresh.h"
#include "router/route.h"

enum { MAX_PARAMETERS = 65535 }; /* the protocol's */

static bool check_call(const shardring *router, enum statement_kind kind, int count,
                       const char *const *values, shardring_error **error)
{
    if (!router)
        return fail(error, SHARDRING_MISUSE, "the router is NULL");
    if (kind == STATEMENT_EMPTY)
        return fail(error, SHARDRING_MISUSE, "the statement is empty");
    if (kind == STATEMENT_COPY) {
        fail(error, SHARDRING_MISUSE, "shardring_exec cannot run COPY");
        return error_hint(error, "Run it on the connection that shardring_begin lends.");
    }
    if (count < 0 || count > MAX_PARAMETERS)
        return fail(error, SHARDRING_MISUSE, "a statement takes 0 to %d parameters, not %d",
                    MAX_PARAMETERS, count);
    if (count > 0 && !values)
        return fail(error, SHARDRING_MISUSE, "the count is %d, but the values are NULL", count);
    return true;
}

PGresult *shardring_exec(shardring *router, shardring_key key, const char *sql, int count,
                         const char *const *values, shardring_error **error)
{
    const enum statement_kind kind = sql ? statement_kind(sql) : STATEMENT_EMPTY;

    if (!check_call(router, kind, count, values, error))
        return NULL;

    /* Outside a transaction block, CALL and DO could commit, and go on without enter()'s lock. */
    struct request request = {.key = key,
                              .begin = kind == STATEMENT_PLAIN ? NULL : "BEGIN",
                              .sql = sql,
                              .count = count,
                              .values = values};
    struct connection *connection = route(router, &request, error);

    if (connection)
        release_and_keep_up(router, connection);
    return request.result;
}
