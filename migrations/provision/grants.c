/* Comparing two shards' owners, grants and protections, and copying the grants. */
#include "migrations/provision/grants.h"

#include "migrations/shard/inspect.h"
#include "schema/sql.h"

/* The columns of grant_differences.sql and protection_differences.sql in schema/provision. */
enum {
    IS_LACKING,  /* only the model has it; otherwise only the other */
    TEXT,        /* what that is */
    FIX,         /* the SQL for the other shard */
    IS_SETTABLE, /* it is a grant, and the operator may run that SQL */
    IS_COMMON,   /* it is about what every database has */
    IS_EARLY     /* it is a GRANT that making the schema may need */
};

/* The columns of schema/provision/roles.sql. */
enum { ROLES_OPERATOR, ROLES_OPERATORS, ROLES_NAMED, ROLES_LEFT_ALONE, ROLES_IN_USE };

enum { MOST_SHOWN = 10, MOST_FIXES = 200, MOST_ROUNDS = 4, FIRST_WITH_MAINTAIN = 17 };

struct comparison {
    struct session *model, *other;
    struct arena arena;
    const char *operators, *other_operator; /* an array of both shards', and a name */
    const char *roles;                      /* those that matter on the model */
    const char *left_alone;                 /* the provider's schemas, of either shard */
    const char *grants[2];                  /* the model's and the other's, once they are read */
};

static int version_of(const struct session *session)
{
    return PQserverVersion(session->connection) / 10000;
}

static bool read_roles(struct comparison *comparison, shardring_error **error)
{
    struct arena *arena = &comparison->arena;
    const struct map no_tables = {0};
    const PGresult *model = inspect(comparison->model, arena, &no_tables, sql_provision_roles,
                                    PARAMS("{}", "{}", "{}"), error);
    const PGresult *other = model
                                ? inspect(comparison->other, arena, &no_tables, sql_provision_roles,
                                          PARAMS(PQgetvalue(model, 0, ROLES_OPERATORS),
                                                 PQgetvalue(model, 0, ROLES_LEFT_ALONE),
                                                 PQgetvalue(model, 0, ROLES_IN_USE)),
                                          error)
                                : NULL;
    if (!other)
        return false;
    comparison->other_operator = PQgetvalue(other, 0, ROLES_OPERATOR);
    comparison->operators = PQgetvalue(other, 0, ROLES_OPERATORS);
    comparison->roles = PQgetvalue(model, 0, ROLES_NAMED);
    comparison->left_alone = PQgetvalue(other, 0, ROLES_LEFT_ALONE);
    return true;
}

/* Gives the model's answer and then the other's. A shard whose answer is there is not asked. */
static bool ask_both(struct comparison *comparison, const char *sql, const char *const *params,
                     const char *answers[2], shardring_error **error)
{
    struct session *const sessions[] = {comparison->model, comparison->other};

    for (size_t i = 0; i < LENGTH(sessions); i++) {
        if (answers[i])
            continue;

        const PGresult *result = session_rows(sessions[i], &comparison->arena, sql, params, error);
        if (!result)
            return false;
        answers[i] = PQgetvalue(result, 0, 0);
    }
    return true;
}

static const PGresult *compare_grants(struct comparison *comparison, bool cloning,
                                      shardring_error **error)
{
    const bool maintain = version_of(comparison->model) >= FIRST_WITH_MAINTAIN &&
                          version_of(comparison->other) >= FIRST_WITH_MAINTAIN;
    const char **answers = comparison->grants;

    if (!ask_both(comparison, sql_provision_grants,
                  PARAMS(comparison->operators, maintain ? "t" : "f", comparison->left_alone),
                  answers, error))
        return NULL;
    return session_rows(
        comparison->other, &comparison->arena, sql_provision_grant_differences,
        PARAMS(answers[0], answers[1], comparison->other_operator, cloning ? "t" : "f"), error);
}

static const PGresult *compare_protections(struct comparison *comparison, bool cloning,
                                           shardring_error **error)
{
    const bool alike = version_of(comparison->model) == version_of(comparison->other);
    const char *answers[2] = {NULL, NULL};

    if (!ask_both(comparison, sql_provision_protections,
                  PARAMS(comparison->operators, comparison->other_operator, comparison->roles,
                         alike ? "t" : "f", comparison->left_alone, cloning ? "t" : "f"),
                  answers, error))
        return NULL;
    return session_rows(comparison->other, &comparison->arena, sql_provision_protection_differences,
                        PARAMS(answers[0], answers[1]), error);
}

/* The first few differences in words and as SQL, and the count of all. */
struct listing {
    struct lines texts, fixes;
    size_t count;
};

static void list_differences(const struct comparison *comparison, const PGresult *rows,
                             enum grants_coming coming, struct listing *listing)
{
    for (int row = 0; row < PQntuples(rows); row++) {
        const enum grants_coming needed =
            result_bool(rows, row, IS_COMMON) ? COMING_COMMON : COMING_GRANTS;
        const struct session *only_on =
            result_bool(rows, row, IS_LACKING) ? comparison->model : comparison->other;

        if ((result_bool(rows, row, IS_SETTABLE) && coming >= needed) ||
            ++listing->count > MOST_FIXES)
            continue;
        if (listing->count <= MOST_SHOWN)
            lines_add(&listing->texts, "Only on \"%s\": %s", only_on->shard,
                      PQgetvalue(rows, row, TEXT));
        lines_add(&listing->fixes, "%s", PQgetvalue(rows, row, FIX));
    }
}

bool grants_compare(struct session *model, struct session *other, enum grants_coming coming,
                    enum severity severity, struct findings *findings, shardring_error **error)
{
    struct comparison comparison = {.model = model, .other = other};
    struct arena *arena = &comparison.arena;
    const PGresult *protections =
        read_roles(&comparison, error)
            ? compare_protections(&comparison, coming == COMING_SCHEMA, error)
            : NULL;
    const PGresult *grants =
        protections ? compare_grants(&comparison, coming == COMING_SCHEMA, error) : NULL;
    struct listing listing = {0};

    list_differences(&comparison, protections, coming, &listing);
    list_differences(&comparison, grants, coming, &listing);
    if (listing.count > MOST_SHOWN)
        lines_add(&listing.texts, "... and %zu more%s.", listing.count - MOST_SHOWN,
                  listing.count > MOST_FIXES ? ", of which the next run lists the last" : "");
    if (listing.count > 0)
        findings_put(
            findings, severity,
            format(arena, "shards \"%s\" and \"%s\" differ in who may do what, or in their code",
                   model->shard, other->shard),
            lines_finish(&listing.texts, arena),
            format(arena, "To make \"%s\" like \"%s\", run there, as the owner or a superuser:\n%s",
                   other->shard, model->shard, lines_finish(&listing.fixes, arena)));
    arena_free(arena);
    return grants != NULL;
}

/* Runs the fixes that have the column `chosen` set, and that the operator may run. */
static bool run_fixes(struct comparison *comparison, const PGresult *rows, int chosen,
                      shardring_error **error)
{
    struct lines fixes = {0};

    for (int row = 0; row < PQntuples(rows); row++)
        if (result_bool(rows, row, IS_SETTABLE) && result_bool(rows, row, chosen))
            lines_add(&fixes, "%s", PQgetvalue(rows, row, FIX));
    return fixes.count == 0 ||
           session_run(comparison->other, lines_finish(&fixes, &comparison->arena), NULL, error);
}

bool grants_prepare(struct session *model, struct session *other, shardring_error **error)
{
    struct comparison comparison = {.model = model, .other = other};
    const PGresult *rows =
        read_roles(&comparison, error) ? compare_grants(&comparison, false, error) : NULL;
    const bool done = rows && run_fixes(&comparison, rows, IS_EARLY, error);

    arena_free(&comparison.arena);
    return done;
}

/* A REVOKE can take more than it names, such as a column's grant, so it takes several rounds. */
static bool copy_grants(struct comparison *comparison, shardring_error **error)
{
    for (int round = 1;; round++) {
        const PGresult *rows = compare_grants(comparison, false, error);

        if (PQntuples(rows) == 0)
            return rows != NULL;
        if (round == MOST_ROUNDS) {
            fail(error, SHARDRING_SQL, "cannot give shard \"%s\" the grants of shard \"%s\"",
                 comparison->other->shard, comparison->model->shard);
            return error_hint(error, "There, as the owner or a superuser: %s",
                              PQgetvalue(rows, 0, FIX));
        }
        if (!run_fixes(comparison, rows, IS_SETTABLE, error))
            return false;
        comparison->grants[1] = NULL;
    }
}

bool grants_copy(struct session *model, struct session *other, shardring_error **error)
{
    struct comparison comparison = {.model = model, .other = other};
    const bool done = read_roles(&comparison, error) && copy_grants(&comparison, error);

    arena_free(&comparison.arena);
    return done;
}
