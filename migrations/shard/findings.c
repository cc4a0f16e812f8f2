/* Lists of findings. */
#include "migrations/shard/findings.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "migrations/base/map_json.h"
#include "migrations/base/shell.h"
#include "schema/sql.h"

static const char *keep(struct findings *findings, const char *text)
{
    return format(&findings->arena, "%s", text ? text : "");
}

void findings_add(struct findings *findings, struct finding finding)
{
    finding = (struct finding){finding.severity,
                               keep(findings, finding.message),
                               keep(findings, finding.detail),
                               keep(findings, finding.hint),
                               keep(findings, finding.shards),
                               keep(findings, finding.kind),
                               keep(findings, finding.objects)};

    for (size_t i = 0; i < findings->count; i++) {
        struct finding *known = &findings->items[i];

        if (strcmp(known->message, finding.message) != 0 ||
            strcmp(known->detail, finding.detail) != 0)
            continue;
        if (strcmp(known->shards, finding.shards) != 0)
            known->shards = format(&findings->arena, "%s, %s", known->shards, finding.shards);
        return;
    }
    findings->items = must(reallocarray(findings->items, findings->count + 1, sizeof finding));
    findings->items[findings->count++] = finding;
}

void findings_put(struct findings *findings, enum severity severity, const char *message,
                  const char *detail, const char *hint)
{
    findings_add(findings, (struct finding){severity, message, detail, hint, .shards = NULL});
}

void findings_problem(struct findings *findings, const char *shard, const char *message,
                      const char *detail, const char *hint)
{
    findings_add(findings,
                 (struct finding){SEVERITY_PROBLEM, message, detail, hint, .shards = shard});
}

void findings_add_error(struct findings *findings, enum severity severity,
                        const shardring_error *error, const char *shard)
{
    findings_add(findings, (struct finding){severity, shardring_error_message(error),
                                            shardring_error_detail(error),
                                            shardring_error_hint(error), .shards = shard});
}

size_t findings_count(const struct findings *findings, enum severity severity)
{
    size_t count = 0;

    for (size_t i = 0; i < findings->count; i++)
        count += findings->items[i].severity == severity;
    return count;
}

void findings_free(struct findings *findings)
{
    arena_free(&findings->arena);
    differences_free(&findings->differences);
    free(findings->items);
    *findings = (struct findings){0};
}

bool findings_excuse(const struct findings *findings, const shardring_error *failure,
                     shardring_error **error)
{
    return (error_has_sqlstate(failure, "42") && findings_count(findings, SEVERITY_PROBLEM) > 0) ||
           error_repeat(error, failure);
}

static enum severity severity_named(const char *name, enum severity move)
{
    return strcmp(name, "problem") == 0   ? SEVERITY_PROBLEM
           : strcmp(name, "move") == 0    ? move
           : strcmp(name, "warning") == 0 ? SEVERITY_WARNING
                                          : SEVERITY_NOTE;
}

static const char *hint_of(struct arena *arena, const PGresult *rows, int row)
{
    json_auto_t *words = PQnfields(rows) > 5 ? json_loads(PQgetvalue(rows, row, 5), 0, NULL) : NULL;
    struct lines hint = {.separator = " "};

    lines_add(&hint, "%s", PQgetvalue(rows, row, 3));
    for (size_t i = 0; i < json_array_size(words); i++)
        lines_add(&hint, "%s", shell_word(arena, json_string_value(json_array_get(words, i))));
    return lines_finish(&hint, arena);
}

bool findings_collect(struct findings *findings, struct session *session, const PGresult *rows,
                      enum severity move, shardring_error **error)
{
    for (int row = 0; row < PQntuples(rows); row++) {
        struct finding finding = {severity_named(PQgetvalue(rows, row, 0), move),
                                  PQgetvalue(rows, row, 1), PQgetvalue(rows, row, 2),
                                  hint_of(&findings->arena, rows, row), .shards = session->shard};
        const int kind = difference_kind_named(PQgetvalue(rows, row, 0));

        if (!PQgetisnull(rows, row, 4)) {
            SCOPED(error_clear) shardring_error *failure = NULL;
            const char *found = session_value(
                session,
                format(&findings->arena, "%s%s", sql_shard_row_path, PQgetvalue(rows, row, 4)),
                NULL, &failure);

            /* If this role may not run the query, the finding is kept as it is. */
            if (!found && !error_has_sqlstate(failure, "42501")) {
                if (findings_excuse(findings, failure, error))
                    continue;
                return false;
            }
            if (found && !*found)
                continue;
            if (found)
                finding.detail = found;
        }
        if (kind < 0)
            findings_add(findings, finding);
        else
            differences_add(&findings->differences,
                            (struct difference){(enum difference_kind)kind, finding.message,
                                                finding.detail, .hint = finding.hint});
    }
    return rows != NULL;
}

bool findings_try(struct findings *findings, struct session *session, const PGresult *rows,
                  enum severity move, shardring_error **error)
{
    enum { SEVERITY, MESSAGE, SUBJECT, HINT, STATEMENTS };
    SCOPED_ARENA arena = {0};
    json_auto_t *attempts = json_array();

    if (PQntuples(rows) == 0)
        return rows != NULL;
    for (int row = 0; row < PQntuples(rows); row++)
        json_array_append_new(attempts, must(json_pack("[ss]", PQgetvalue(rows, row, SUBJECT),
                                                       PQgetvalue(rows, row, STATEMENTS))));
    if (!session_runf(session, error, "%sSET LOCAL shardring.attempts = %s; %s", sql_shard_row_path,
                      session_literal(session, &arena, json_text(&arena, json_incref(attempts))),
                      sql_shard_try))
        return false;

    const PGresult *failures = session->result;
    for (int i = 0; i < PQntuples(failures); i++) {
        const int row = (int)result_integer(failures, i, 0);

        findings_add(findings,
                     (struct finding){severity_named(PQgetvalue(rows, row, SEVERITY), move),
                                      PQgetvalue(rows, row, MESSAGE), PQgetvalue(failures, i, 1),
                                      PQgetvalue(rows, row, HINT), .shards = session->shard});
    }
    return true;
}
