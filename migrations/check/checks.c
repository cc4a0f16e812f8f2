/* The table of the checks that are one query, and what all checks share. */
#include "migrations/check/checks.h"

#include <string.h>

#include "migrations/check/collations.h"
#include "migrations/check/extensions.h"
#include "migrations/provision/clone.h"
#include "migrations/provision/grants.h"
#include "migrations/provision/settings.h"
#include "migrations/shard/inspect.h"
#include "schema/sql.h"

enum { MOST_PARAMETERS = 4 };

/* They run in this order. */
static const struct check {
    const char *sql;
    const char *any; /* the objects without which it finds nothing, for inspect_if */
    unsigned places;
    enum check_value parameters[MOST_PARAMETERS]; /* $2 and on; $1 lists the tables */
    bool needs_all_tables;                        /* even if only some are being registered */
    bool finds_parted_rows;                       /* which --allow-parted-rows allows */
    bool tries;                                   /* its rows are attempts, for findings_try */
} checks[] = {
    {sql_check_watch_rights, .places = ON_DATABASE | ON_SHARD},
    {sql_check_database, .places = ON_DATABASE},
    {sql_check_try_server, .places = ON_DATABASE, .tries = true},
    {sql_check_tables, .places = ON_SHARD | ON_READY_SCHEMA},
    {sql_check_try_tables, .places = ON_SHARD | ON_READY_SCHEMA | ON_TRIED_SCHEMA,
     .parameters = {VALUE_IS_NEW}, .tries = true},
    {sql_check_keys, .places = ON_SHARD | ON_READY_SCHEMA | ON_DDL},
    {sql_check_views, ANY_MATERIALIZED_VIEW, .places = ON_SHARD},
    {sql_check_row_identity, .places = ON_SHARD, .parameters = {VALUE_MAX_PAUSE}},
    {sql_check_foreign_keys, ANY_FOREIGN_KEY, .places = ON_SHARD,
     .parameters = {VALUE_FIRST_TABLE_ID}, .needs_all_tables = true},
    {sql_check_parted_rows, ANY_FOREIGN_KEY, .places = ON_SHARD,
     .parameters = {VALUE_TARGET_FIRSTS, VALUE_TARGET_OWNERS, VALUE_TOKENS, VALUE_FIRST_TABLE_ID},
     .needs_all_tables = true, .finds_parted_rows = true},
    {sql_check_new_shard, .places = ON_NEW_SHARD,
     .parameters = {VALUE_MODEL_NEEDS, VALUE_OWN_NEEDS, VALUE_CLONING}},
    {sql_check_unrouted_sessions, .places = ON_FIRST_SPLIT},
};

bool checks_run(unsigned places, struct session *session, const struct check_input *input,
                struct findings *findings, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const char *values[VALUE_COUNT];
    bool done = true;

    memcpy((void *)values, (const void *)input->values, sizeof values);
    values[VALUE_IS_NEW] = places & ON_SHARD ? "f" : "t";
    for (const struct check *check = checks; done && check < checks + LENGTH(checks); check++) {
        const struct map *tables =
            input->new_tables && !check->needs_all_tables ? input->new_tables : input->map;
        const char *params[MOST_PARAMETERS + 1] = {0};
        SCOPED(error_clear) shardring_error *failure = NULL;

        if (!(check->places & places))
            continue;
        for (size_t i = 0; i < MOST_PARAMETERS; i++)
            params[i] = values[check->parameters[i]];
        done = (check->tries ? findings_try : findings_collect)(
                   findings, session,
                   inspect_if(session, &arena, tables, check->any, check->sql, params, &failure),
                   check->finds_parted_rows ? input->parted : input->move, &failure) ||
               findings_excuse(findings, failure, error);
    }
    return done;
}

bool checks_compare_tables(struct session *one, struct session *other, const struct map *map,
                           enum severity severity, struct findings *findings,
                           shardring_error **error)
{
    struct arena *arena = &findings->arena;
    const char *differences = inspect_differences(one, other, arena, map, false, error);

    if (differences && *differences)
        findings_put(findings, severity,
                     format(arena, "the schemas of shards \"%s\" and \"%s\" differ", one->shard,
                            other->shard),
                     differences, "Make them the same.");
    return differences != NULL;
}

bool checks_compare(struct session *one, struct session *other, const struct map *map,
                    enum severity severity, struct findings *findings, shardring_error **error)
{
    return checks_compare_tables(one, other, map, severity, findings, error) &&
           grants_compare(one, other, COMING_NOTHING, severity, findings, error) &&
           views_compare(one, other, map, severity, findings, error) &&
           settings_compare(one, other, SETTINGS_AS_THEY_ARE, &findings->differences, error) &&
           extensions_compare(one, other, false, &findings->differences, error) &&
           collations_compare(one, other, &findings->differences, error);
}

void checks_merge(struct findings *all, struct findings *own)
{
    for (size_t i = 0; i < own->count; i++)
        findings_add(all, own->items[i]);
    for (size_t i = 0; i < own->differences.count; i++)
        differences_add(&all->differences, own->differences.items[i]);
    findings_free(own);
}
