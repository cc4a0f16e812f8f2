/* Choosing the constraints to exempt the mover from, and ending the exemptions. */
#include "migrations/cluster/exemptions.h"

#include <string.h>

#include "migrations/base/reason.h"
#include "migrations/shard/inspect.h"
#include "schema/sql.h"

/* The columns of schema/cluster/exemptions.sql. */
enum { CONSTRAINT_ID, CONSTRAINT_NAME, CONSTRAINT_HOST, CONSTRAINT_IS_EXEMPT, CONSTRAINT_RANK };

/* A function in a constraint can raise any error, so this lists those that have other causes. */
static bool may_come_from_constraint(const shardring_error *error, const char *shard)
{
    static const char *const others[] = {"23505", "23P01", "25", "40", "53", "54",
                                         "55P03", "57",    "58", "SR", "XX"};

    for (size_t i = 0; i < LENGTH(others); i++)
        if (error_has_sqlstate(error, others[i]))
            return false;
    return shardring_error_code(error) == SHARDRING_SQL && *shardring_error_sqlstate(error) &&
           strcmp(shardring_error_shard(error), shard) == 0;
}

/* 0 for one to leave alone. A constraint that the source lacks is meant to refuse its rows. */
static int64_t rank_of(const PGresult *constraints, int row, const PGresult *of_source)
{
    const char *name = PQgetvalue(constraints, row, CONSTRAINT_NAME);

    if (result_bool(constraints, row, CONSTRAINT_IS_EXEMPT))
        return 0;
    for (int other = 0; other < PQntuples(of_source); other++)
        if (strcmp(PQgetvalue(of_source, other, CONSTRAINT_NAME), name) == 0)
            return result_integer(constraints, row, CONSTRAINT_RANK);
    return 0;
}

static bool exempt_likeliest(struct cluster *cluster, struct session *target,
                             const PGresult *constraints, const PGresult *of_source, int *count,
                             shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    int64_t *ranks = arena_array(&arena, (size_t)PQntuples(constraints), sizeof *ranks);
    int64_t best = INT64_MAX;

    for (int row = 0; row < PQntuples(constraints); row++) {
        ranks[row] = rank_of(constraints, row, of_source);
        if (ranks[row] > 0 && ranks[row] < best)
            best = ranks[row];
    }
    for (int row = 0; row < PQntuples(constraints); row++) {
        if (ranks[row] != best)
            continue;
        if (!wait_and_run_ddl(target,
                              format(&arena, "CALL shardring.set_exempt(%s, true)",
                                     PQgetvalue(constraints, row, CONSTRAINT_ID)),
                              PQgetvalue(constraints, row, CONSTRAINT_HOST),
                              cluster_blocker_sink(cluster), error))
            return false;
        cluster->advances++;
        ++*count;
    }
    return true;
}

void exemptions_extend(struct cluster *cluster, struct session *source, struct session *target,
                       const struct map *tables, int *known, shardring_error **error)
{
    if (!may_come_from_constraint(*error, target->shard))
        return;

    SCOPED_ARENA arena = {0};
    const char *message = format(&arena, "%s", shardring_error_message(*error));
    const char *const *cause = PARAMS(message, shardring_error_sqlstate(*error));
    const PGresult *of_source =
        inspect(source, &arena, tables, sql_cluster_exemptions, cause, error);
    const PGresult *constraints =
        of_source ? inspect(target, &arena, tables, sql_cluster_exemptions, cause, error) : NULL;
    int count = 0;

    if (!constraints)
        return;
    for (int row = 0; row < PQntuples(constraints); row++)
        count += result_bool(constraints, row, CONSTRAINT_IS_EXEMPT);

    if (*known < 0)
        *known = count;

    /* If another move has added exemptions since the last try, those may be enough. */
    if (count == *known &&
        !exempt_likeliest(cluster, target, constraints, of_source, &count, error))
        return;
    if (count != *known)
        reason_fail(error, REASON_TRY_AGAIN,
                    "%s. Rows that exist already need not meet the constraints again", message);
    *known = count;
}

/* Under the database's own settings, as its rows were checked. */
static bool validate(struct cluster *cluster, struct session *session, const char *statement,
                     const char *host, struct arena *arena, shardring_error **error)
{
    SCOPED(error_clear) shardring_error *failure = NULL;
    const char *sql = format(arena,
                             "SET LOCAL search_path TO DEFAULT; SET LOCAL TimeZone TO DEFAULT;"
                             "SET LOCAL DateStyle TO DEFAULT; %s",
                             statement);

    /* A table's scan may be long, and holds up no write. That of a domain does. */
    if (!(strncmp(statement, "ALTER TABLE", strlen("ALTER TABLE")) == 0
              ? session_run(session, sql, NULL, &failure)
              : wait_and_run_ddl(session, sql, host, cluster_blocker_sink(cluster), &failure))) {
        if (!may_come_from_constraint(failure, session->shard))
            return error_repeat(error, failure);
        cluster_notice(cluster,
                       "%s. The constraint checks every write as before, and is marked NOT VALID "
                       "there until this succeeds: %s",
                       shardring_error_message(failure), statement);
    }
    return session_run(session, "DELETE FROM shardring.validations WHERE statement = $1",
                       PARAMS(statement), error);
}

bool exemptions_end(struct cluster *cluster, struct session *session, shardring_error **error)
{
    enum { STATEMENT, HOST, VALIDATES };
    SCOPED_ARENA arena = {0};
    SCOPED(error_clear) shardring_error *failure = NULL;
    const PGresult *steps = session_rows(session, &arena, sql_cluster_exempted, NULL, &failure);
    bool done = true;

    /* A former shard whose return is aborted may have format 1, which has no exemptions. */
    if (!steps)
        return error_has_sqlstate(failure, "42883") || error_has_sqlstate(failure, "42P01") ||
               error_repeat(error, failure);
    for (int row = 0; done && row < PQntuples(steps); row++) {
        const char *statement = PQgetvalue(steps, row, STATEMENT);
        const char *host = PQgetvalue(steps, row, HOST);

        done =
            result_bool(steps, row, VALIDATES)
                ? validate(cluster, session, statement, host, &arena, error)
                : wait_and_run_ddl(session, statement, host, cluster_blocker_sink(cluster), error);
    }
    return done;
}

bool exemptions_end_all(struct cluster *cluster, enum shard_set set, shardring_error **error)
{
    struct shard_walk walk = each_shard(cluster, set);

    while (each_shard_next(&walk, error))
        if (!exemptions_end(cluster, walk.session, error))
            return false;
    return !walk.failed;
}

bool exemptions_after_failed_copy(struct cluster *cluster, const char *source, const char *target,
                                  const struct map *tables, shardring_error **error)
{
    if (shardring_error_code(*error) != SHARDRING_SQL)
        return false;

    struct session *from = cluster_connect(cluster, source, cluster_stop_check(cluster), error);
    struct session *to =
        from ? cluster_connect(cluster, target, cluster_stop_check(cluster), error) : NULL;

    if (to)
        exemptions_extend(cluster, from, to, tables, &(int){-1}, error);
    if (to && reason_of(*error) != REASON_TRY_AGAIN)
        (void)!exemptions_end(cluster, to, NULL);
    session_close(from);
    session_close(to);
    return false;
}
