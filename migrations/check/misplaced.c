/* Finding misplaced rows in new tables, and writing the commands that move them. */
#include "migrations/check/checks.h"

#include "migrations/base/shell.h"
#include "migrations/cluster/each_shard.h"
#include "migrations/shard/inspect.h"
#include "router/base/conninfo.h"
#include "schema/sql.h"

/* The commands that come before the tables are registered, and those that come after. */
struct script {
    struct arena *arena;
    struct lines before, after;
};

/* It connects as the session did, but shows no secret. */
static const char *psql(struct arena *arena, const struct session *session, const char *path,
                        const char *sql)
{
    PQconninfoOption *options = must(PQconninfo(session->connection));

    must_succeed(conninfo_set(options, "application_name", NULL) &&
                 conninfo_set(options, "fallback_application_name", NULL));
    const char *dsn = arena_keep(arena, conninfo_format(options, CONNINFO_ALL - CONNINFO_SECRETS));
    PQconninfoFree(options);
    return format(arena, "psql -qX -d %s -c %s", shell_word(arena, dsn),
                  shell_word(arena, format(arena, "SET search_path = %s; %s", path, sql)));
}

/*
 * One statement deletes the rows and keeps them, and fires no trigger or cascade. Neither the table
 * that keeps them nor the file can be written twice, and no command deletes either.
 */
static void add_commands(struct script *script, const struct session *session,
                         const struct shape *shape, const char *name, const char *path)
{
    struct arena *arena = script->arena;
    const char *table = shape->table->name;
    const char *set_aside = format(
        arena,
        "SET session_replication_role = replica; "
        "CREATE TABLE shardring.%s AS WITH gone AS (DELETE FROM %s t WHERE NOT %s <@ "
        "shardring.settled() + shardring.leaving() RETURNING %s) TABLE gone; "
        "CALL shardring.seal('shardring.%s', 'CURRENT_USER'); COMMENT ON TABLE shardring.%s IS %s",
        name, table, shape->token, shape->columns, name, name,
        session_literal(session, arena, format(arena, "rows of %s that were to be loaded", table)));
    const char *export =
        format(arena,
               "SET DateStyle = ISO; SET extra_float_digits = 3; "
               "SET client_encoding = UTF8; COPY shardring.%s TO STDOUT CSV HEADER",
               name);

    lines_add(&script->before, "  %s &&", psql(arena, session, path, set_aside));
    lines_add(&script->after, "  (set -C; umask 77; %s >%s.csv) && shardctl load -- %s %s.csv",
              psql(arena, session, path, export), name, shell_word(arena, table), name);
}

static bool check_table(struct session *session, const struct shape *shape, const char *tokens,
                        struct script *script, struct findings *findings, shardring_error **error)
{
    enum { COUNT, EXAMPLE, NAME, PATH };
    struct arena *arena = script->arena;
    const PGresult *found = session_rows(
        session, arena,
        format(
            arena,
            "%sSELECT count(*), min(%s::text), 'salvage_' || left(md5(gen_random_uuid()::text), "
            "12),"
            "       current_setting('search_path') FROM %s t WHERE NOT %s <@ '%s'::int8multirange",
            sql_shard_row_path, shape->key, shape->table->name, shape->token, tokens),
        NULL, error);

    if (!found || result_integer(found, 0, COUNT) == 0)
        return found != NULL;
    add_commands(script, session, shape, PQgetvalue(found, 0, NAME), PQgetvalue(found, 0, PATH));
    findings_problem(findings, session->shard,
                     format(arena, "%s rows of %s are on the wrong shard",
                            PQgetvalue(found, 0, COUNT), shape->table->name),
                     format(arena, "Shard \"%s\" does not own their keys, such as %s.",
                            session->shard, PQgetvalue(found, 0, EXAMPLE)),
                     "Run the commands in the hint below.");
    return true;
}

static const char *hint_of(struct script *script, const struct map *added, const char *accept)
{
    struct arena *arena = script->arena;
    struct lines names = {.separator = " "};

    for (size_t i = 0; i < added->table_count; i++)
        lines_add(&names, "%s", shell_word(arena, added->tables[i].name));
    return format(
        arena,
        "Stop the tables' users. These commands set those rows aside, register the tables, and\n"
        "load the rows again. If one fails, mend the cause and go on from that command.\n"
        "%s\n  shardctl table add --key=%s%s -- %s &&\n%s\n"
        "Once all have succeeded, `shardctl verify` names the copies that you can drop.\n"
        "Or, with no stop: `shardctl remove` every shard but the one with the rows,\n"
        "repeat this command, and add them again as empty databases.",
        lines_finish(&script->before, arena), shell_word(arena, added->tables[0].key),
        accept ? format(arena, " --accept=%s", accept) : "", lines_finish(&names, arena),
        lines_finish(&script->after, arena));
}

bool misplaced_check(struct cluster *cluster, const struct map *added, struct findings *findings,
                     shardring_error **error)
{
    const struct map *map = cluster->map;
    struct arena *arena = &findings->arena;
    struct script script = {.arena = arena, .after.separator = " &&\n"};
    struct session *first = cluster_any(cluster, error);
    const PGresult *order = inspect(first, arena, added, sql_check_parents_first, NULL, error);
    struct shapes shapes;
    bool done = order && inspect_shapes(first, arena, added, TABLE_SHARDED, "", &shapes, error);

    for (int row = 0; done && row < PQntuples(order); row++) {
        const struct shape *shape = inspect_find_shape(&shapes, result_integer(order, row, 0));
        struct shard_walk walk = each_shard(cluster, SHARDS_ALL);

        while (done && shape && each_shard_next(&walk, error))
            done = check_table(walk.session, shape, shard_tokens(arena, map->ring, walk.index),
                               &script, findings, error);
        done = done && !walk.failed;
    }
    if (script.before.count > 0)
        findings->items[findings->count - 1].hint = hint_of(&script, added, cluster->accept);
    return done;
}
