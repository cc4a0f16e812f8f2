/* Comparing the versions of two shards' extensions. */
#include "migrations/check/extensions.h"

#include <string.h>

#include "schema/sql.h"

/* The columns of schema/check/extensions.sql. */
enum { NAME, VERSION, IS_DEFAULT };

static int major_version(const struct session *session)
{
    return PQserverVersion(session->connection) / 10000;
}

bool extensions_compare(struct session *model, struct session *other, bool is_new,
                        struct differences *found, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const PGresult *theirs = session_rows(model, &arena, sql_check_extensions, PARAMS("f"), error);

    if (PQntuples(theirs) == 0)
        return theirs != NULL;

    const PGresult *ours =
        session_rows(other, &arena, sql_check_extensions, PARAMS(is_new ? "t" : "f"), error);
    for (int row = 0; row < PQntuples(ours); row++)
        for (int i = 0; i < PQntuples(theirs); i++) {
            const char *name = PQgetvalue(ours, row, NAME);
            const char *one = PQgetvalue(theirs, i, VERSION), *own = PQgetvalue(ours, row, VERSION);

            if (strcmp(PQgetvalue(theirs, i, NAME), name) != 0 || strcmp(one, own) == 0)
                continue;
            /* Each major version of the server comes with its own versions of extensions. */
            if (major_version(model) == major_version(other) ||
                !result_bool(theirs, i, IS_DEFAULT) || !result_bool(ours, row, IS_DEFAULT))
                differences_add(
                    found, (struct difference){DIFFERENCE_EXTENSION, .object = name,
                                               .detail = differences_either(&arena, one, own)});
        }
    return ours != NULL;
}
