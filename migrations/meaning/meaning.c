/* Getting the facts to the judge, and turning its doubts into errors. */
#include "migrations/meaning/meaning.h"

#include <inttypes.h>

#include "migrations/meaning/judge.h"
#include "router/statement/lexer.h"

#define PER_SHARD_HINT \
    "Use --key for the rows of one key, or --per-shard to let each shard answer for its own rows."

static bool refuse(const struct judge *judge, const char *what, const char *ways_out,
                   shardring_error **error)
{
    fail(error, SHARDRING_MISUSE, "%s may not mean the same on shards as on one database", what);
    error_detail(error, "%s", judge->doubt);
    if (judge->remedy)
        error_hint(error, "%s", judge->remedy);
    return error_add_hint(error, ways_out);
}

/* JSON's null if the cluster has one shard. */
static json_t *describe(struct session *session, const char *sql, shardring_error **error)
{
    const char *facts = session_value(
        session,
        "SELECT CASE WHEN shardring.is_split() THEN shardring.describe($1, shardring.roles(), true)"
        " END",
        PARAMS(sql), error);

    return !facts ? NULL : *facts ? must(json_loads(facts, 0, NULL)) : json_null();
}

/* Such as no right to make a procedure, or a mistake that running the statement will show. */
static bool cannot_describe(const shardring_error *error)
{
    return error_has_sqlstate(error, "42") || error_has_sqlstate(error, "25") ||
           error_has_sqlstate(error, "0A") || error_has_sqlstate(error, "P0");
}

bool meaning_check_keyed(struct session *session, const char *sql, shardring_key key,
                         shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct judge judge = {.arena = &arena, .key = &key};

    if (lexer_is_among(lexer_first_word(sql), "do call"))
        return true;

    /* Or else the next transaction would count these writes to the catalogs as its own. */
    if (!session_run(session, "SELECT pg_catalog.pg_stat_force_next_flush()", NULL, error))
        return false;

    json_auto_t *facts = describe(session, sql, error);
    if (!facts && !cannot_describe(*error))
        return false;
    error_clear(error);
    if (json_is_object(facts))
        judge_statement(&judge, facts);
    if (!judge.doubt)
        return true;

    /* As when one side of a UNION names the key, and the outer query names it for both. */
    struct judge again = {.arena = &arena, .key = &key, .ties_last = true};
    judge_statement(&again, facts);
    if (!again.doubt)
        return true;
    fail(error, SHARDRING_MISUSE, "this statement is not limited to the rows of its key");
    error_detail(error, "%s", judge.doubt);
    return error_hint(error, "Add the key to WHERE for each sharded table, or join the tables by "
                             "their keys. Or give --per-shard for this shard's own answer.");
}

bool meaning_of_statement(struct session *session, const char *sql, struct column_uses *uses,
                          enum meaning *meaning, shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct judge judge = {.arena = &arena, .uses = uses};

    if (lexer_is_among(lexer_first_word(sql), "do call explain")) {
        judge_doubt(&judge, "Run its queries and writes one at a time.",
                    "What a DO, a CALL or an EXPLAIN ANALYZE runs cannot be checked.");
    } else {
        json_auto_t *facts = describe(session, sql, error);

        *meaning = MEANING_UNSPLIT;
        if (!json_is_object(facts))
            return facts != NULL;
        judge_statement(&judge, facts);
    }
    if (uses && judge.is_whole && !judge.writes)
        judge_doubt(&judge, NULL, "Every shard would do all of its work again.");
    *meaning = judge.doubt ? MEANING_IN_DOUBT : judge.is_whole ? MEANING_WHOLE : MEANING_PARTS;
    return !judge.doubt || refuse(&judge, "this statement",
                                  judge.merge_hint && !uses
                                      ? format(&arena, "%s\n" PER_SHARD_HINT, judge.merge_hint)
                                      : PER_SHARD_HINT,
                                  error);
}

bool meaning_before_merge(struct session *session, const char *sql, enum meaning *meaning,
                          shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct judge judge = {.arena = &arena, .before_merge = true};
    json_auto_t *facts = describe(session, sql, error);

    *meaning = MEANING_UNSPLIT;
    if (!json_is_object(facts))
        return facts != NULL;
    *meaning = MEANING_PARTS;
    judge_statement(&judge, facts);
    if (judge.is_whole)
        judge_doubt(&judge, "Run it without --merge.",
                    "It reads no sharded table, so its rows would come once for each shard.");
    return !judge.doubt ||
           refuse(&judge, "the first query",
                  "The query of --merge sees all the rows, and may read reference tables.", error);
}

bool meaning_refuse_setval(struct session *session, const char *sql, shardring_error **error)
{
    const PGresult *calls =
        session_query(session, "SELECT shardring.calls_setval($1)", PARAMS(sql), error);

    if (!calls || !result_bool(calls, 0, 0))
        return calls != NULL;
    fail(error, SHARDRING_MISUSE, "`sql --all` cannot call setval");
    error_detail(error, "Each shard draws from its own range, and no rollback undoes the call.");
    return error_hint(
        error, "`shardctl ids list` shows the ranges, and `shardctl ids refill` changes them.");
}

bool meaning_check_script(const json_t *steps, const char *report, struct column_uses *uses,
                          shardring_error **error)
{
    SCOPED_ARENA arena = {0};
    struct judge judge = {&arena, .in_script = true, .uses = uses};
    json_auto_t *notes = json_loads(report, 0, NULL);

    if (json_array_size(notes) != json_array_size(steps))
        return fail(error, SHARDRING_SQL, "a shard did not say what the script has done");
    FOR_EACH_NODE(step, steps)
    {
        const json_t *note = json_array_get(notes, step_index);

        if (tree_get(step, "fills"))
            judge_filling(&judge, tree_get(note, "facts"), json_get_integer(note, "made"));
        else if (tree_get(step, "query"))
            judge_statement(&judge, tree_get(note, "facts"));
        judge_touched(&judge, tree_get(note, "touched"));
        if (json_is_true(tree_get(step, "converts")))
            judge_forget_keys(&judge);
        if (tree_get(note, "call"))
            judge_doubt(&judge, NULL, "It calls %s.", json_get_string(note, "call"));
        if (judge.doubt)
            return refuse(
                &judge,
                format(&arena, "the statement on line %" PRId64, json_get_integer(step, "line")),
                "Give --per-shard to let each shard work on its own rows alone.", error);
    }
    return true;
}
