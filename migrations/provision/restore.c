/* Running a model's dump on a new shard, and copying what a dump leaves out. */
#include "migrations/provision/clone.h"

#include <string.h>

#include "migrations/base/map_json.h"
#include "migrations/shard/copy_pipe.h"
#include "router/statement/lexer.h"
#include "schema/sql.h"

/* What follows "Name: " in the last of pg_dump's comments between two lexemes; or NULL. */
static const char *find_header(const char *from, const char *to)
{
    static const char mark[] = "\n-- Name: ";
    const char *header = NULL;

    while ((from = memmem(from, (size_t)(to - from), mark, strlen(mark))))
        header = from += strlen(mark);
    return header;
}

static void add_piece(json_t *pieces, const char *header, const char *start, const char *end)
{
    if (start)
        json_array_append_new(pieces,
                              json_pack("{ss#ss#}", "header", header, (int)strcspn(header, "\n"),
                                        "sql", start, (int)(end - start)));
}

/*
 * A piece for each object, and one for each SET between them. The lexer keeps users' text from
 * passing for a comment of pg_dump's. The commands for psql are left out.
 */
const char *restore_split_dump(struct arena *arena, const char *dump)
{
    json_t *pieces = json_array();
    const char *header = "", *start = NULL, *end = dump;
    bool between = true; /* two statements */

    for (struct lexeme next; *(next = lexer_next(end)).start; end = next.end) {
        const bool for_psql = between && *next.start == '\\';
        const char *new_header = between ? find_header(end, next.start) : NULL;

        if (new_header || for_psql || (between && lexer_is_among(next, "set"))) {
            add_piece(pieces, header, start, end);
            header = new_header ? new_header : "";
            start = for_psql ? NULL : next.start;
        }
        if (for_psql)
            next.end = next.start + strcspn(next.start, "\n");
        between = for_psql || *next.start == ';';
    }
    add_piece(pieces, header, start, end);
    return json_text(arena, pieces);
}

/* A DO block takes no parameters, so it gets them as two settings. */
static bool run_block(struct session *session, const char *block, const char *script,
                      const char *facts, shardring_error **error)
{
    return session_run(session,
                       "SELECT FROM set_config('shardring.script', $1, true) AS script, "
                       "set_config('shardring.facts', $2, true) AS facts",
                       PARAMS(script, facts), error) &&
           session_run(session, block, NULL, error);
}

bool restore_dump(struct session *session, const char *dump, const struct schema_match *match,
                  shardring_error **error)
{
    SCOPED_ARENA arena = {0};

    return run_block(session, sql_provision_restore, restore_split_dump(&arena, dump), match->facts,
                     error);
}

bool restore_contents(struct session *model, struct session *session,
                      const struct schema_match *match, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    const PGresult *query =
        session_rows(model, &arena, sql_provision_contents, PARAMS(match->facts), error);

    if (PQntuples(query) == 0)
        return query != NULL;

    const char *contents = session_value(model, PQgetvalue(query, 0, 0), NULL, error);
    const char *facts = json_text(&arena, json_pack("{sb}", "is_cloned", !match->has_schema));

    return contents && session_run(session, AS_MOVER, NULL, error) &&
           run_block(session, sql_provision_store_contents, contents, facts, error);
}

bool restore_positions(struct session *session, shardring_error **error)
{
    return session_run(session, sql_provision_set_positions, NULL, error);
}
