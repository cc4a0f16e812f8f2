/* The shard's side of shardring: its schema, and the triggers on users' tables. */
#include "migrations/shard/install.h"

#include "migrations/base/map_json.h"
#include "migrations/shard/dumped.h"
#include "migrations/shard/formats.h"
#include "migrations/shard/inspect.h"
#include "router/map/map_rows.h"
#include "schema/sql.h"

static bool take_name(struct session *session, struct arena *arena, const struct map *map,
                      shardring_error **error)
{
    if (!session_run(session, sql_shard_take_name,
                     PARAMS(map->cluster, format_integer(arena, SHARD_FORMAT), session->shard),
                     error))
        return false;
    if (session_affected(session) == 1)
        return true;
    fail(error, SHARDRING_MISUSE, "the database of shard \"%s\" is in use as another shard",
         session->shard);
    return error_hint(error, "Give each shard a database of its own.");
}

bool install_map(struct session *session, const struct map *map, shardring_error **error)
{
    struct arena arena = {0};
    const bool done = session_run(session, "CALL shardring.store($1)",
                                  PARAMS(json_text(&arena, map_to_json(map))), error);

    arena_free(&arena);
    return done;
}

bool install_schema(struct session *session, const struct map *map, shardring_error **error)
{
    struct arena arena = {0};
    const PGresult *functions = NULL;

    bool done = dumped_replace(session, error) && formats_install(session, error) &&
                take_name(session, &arena, map, error) && install_map(session, map, error) &&
                (functions = inspect(session, &arena, map, sql_shard_guards, PARAMS("t"), error));
    for (int i = 0; done && i < PQntuples(functions); i++)
        done = session_run(session, PQgetvalue(functions, i, GUARD_STATEMENT), NULL, error);

    arena_free(&arena);
    return done;
}

bool install_guards(struct session *session, const struct map *map, struct blocker_sink sink,
                    shardring_error **error)
{
    struct arena arena = {0};
    const PGresult *needed = inspect(session, &arena, map, sql_shard_guards, PARAMS("f"), error);
    bool done = needed != NULL;

    /* One to a transaction: locks on two tables could deadlock with the application. */
    for (int i = 0; done && i < PQntuples(needed); i++)
        done = wait_and_run_ddl(session, PQgetvalue(needed, i, GUARD_STATEMENT),
                                PQgetvalue(needed, i, GUARD_RELATION), sink, error);

    arena_free(&arena);
    return done;
}
