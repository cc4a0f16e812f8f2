/* Keys by table: reading one from text, and taking a new one from the key column's sequence. */
#include <stdlib.h>
#include <string.h>

#include "router/map/table_names.h"
#include "router/route/driver.h"
#include "router/route/refresh.h"
#include "schema/sql.h"

#define SQLSTATE_SEQUENCE_EXHAUSTED "2200H"
#define SQLSTATE_NO_PRIVILEGE "42501"

/*
 * The table may have been registered since the map was read, so ask the shards before failing. Sets
 * `view`, which the table is part of, for the caller to release.
 */
static const struct table *sharded_table(shardring *router, const char *name,
                                         const struct view **view, shardring_error **error)
{
    router_claim(router);
    *view = view_hold(router);

    const struct table *table = table_named((*view)->map, name, NULL);
    if (table && table->role == TABLE_SHARDED)
        return table;
    refresh_by_survey(router, *view, NULL);
    view_release(router, *view);
    *view = view_hold(router);
    table = table_named((*view)->map, name, error);
    if (!table || table->role == TABLE_SHARDED)
        return table;
    fail(error, SHARDRING_MISUSE, "table %s is not sharded, so it has no key", table->name);
    return NULL;
}

bool shardring_key_parse(shardring *router, const char *table, const char *text, shardring_key *key,
                         shardring_error **error)
{
    if (!router || !table || !text || !key)
        return fail(error, SHARDRING_MISUSE, "the router, table, text or key is NULL");

    const struct view *view = NULL;
    const struct table *found = sharded_table(router, table, &view, error);
    const bool parsed = found && key_parse(found->kind, text, strlen(text), key, error);

    view_release(router, view);
    return parsed;
}

static bool fail_next_value(shardring_error **error, shardring_error *cause)
{
    if (shardring_error_code(cause) == SHARDRING_IN_DOUBT) {
        error_recode(&cause, SHARDRING_UNAVAILABLE);
        error_hint(&cause, "It is safe to ask again.");
    } else if (error_has_sqlstate(cause, SQLSTATE_NO_PRIVILEGE)) {
        error_hint(&cause, "The role needs USAGE on the sequence, even that of an identity.");
    }
    return error_pass(error, cause);
}

static bool fail_no_sequence(shardring_error **error, const struct table *table)
{
    fail(error, SHARDRING_MISUSE, "key \"%s\" of table %s does not come from a sequence",
         table->key, table->name);
    return error_hint(error, "Name a table whose key is serial, an identity, or an integer with a "
                             "plain nextval() as its default.");
}

static bool next_id(shardring *router, const struct table *table, int64_t *id,
                    shardring_error **error)
{
    if (table->kind != SHARDRING_KEY_INT)
        return fail_no_sequence(error, table);

    /* Every shard that owns tokens has a range of ids of its own, and a wasted id does no harm. */
    const shardring_statement statement = {
        .sql = sql_router_next_id, .count = 2, .values = (const char *[]){table->name, table->key}};
    struct request request = {.router = router,
                              .target = TARGET_ANY,
                              .skip_sqlstate = SQLSTATE_SEQUENCE_EXHAUSTED,
                              .statement = &statement};
    shardring_error *cause = NULL;
    PGresult *result = driver_result(&request, &cause);
    if (!result)
        return fail_next_value(error, cause);

    const bool has_value = PQntuples(result) == 1 && !PQgetisnull(result, 0, 0);
    if (has_value)
        *id = strtoll(PQgetvalue(result, 0, 0), NULL, 10);
    PQclear(result);
    return has_value || fail_no_sequence(error, table);
}

bool shardring_next_id(shardring *router, const char *table, int64_t *id, shardring_error **error)
{
    if (!router || !table || !id)
        return fail(error, SHARDRING_MISUSE, "the router, table or id is NULL");

    const struct view *view = NULL;
    const struct table *found = sharded_table(router, table, &view, error);
    const bool taken = found && next_id(router, found, id, error);

    view_release(router, view);
    return taken;
}
