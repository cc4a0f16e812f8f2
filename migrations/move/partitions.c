/*
 * The tables of a move as they were at the mark. TRUNCATE, ATTACH, DISABLE TRIGGER and their like
 * fire no row trigger, so the log cannot tell of them; a changed print does.
 */
#include "migrations/move/internal.h"

#include <string.h>

#include "router/base/clock.h"
#include "schema/sql.h"

/* A tool that changes one shard after another gets this long to reach the second. */
enum { SCHEMA_GRACE_MS = 3000 };

struct survey {
    const PGresult *source, *target; /* of schema/move/leaves.sql */
};

static bool take_survey(struct move *move, struct arena *arena, struct survey *survey,
                        shardring_error **error)
{
    const struct map *map = move->cluster->map;

    return (survey->source = inspect(move->source, arena, map, sql_move_leaves, NULL, error)) &&
           (survey->target = inspect(move->target, arena, map, sql_move_leaves, NULL, error));
}

/* The leaf's print, or "" if it is missing or unguarded. */
static const char *print_of(const PGresult *leaves, const char *name)
{
    int low = 0, high = PQntuples(leaves);

    while (low < high) {
        const int middle = low + (high - low) / 2;
        const int order = strcmp(PQgetvalue(leaves, middle, LEAF_NAME), name);

        if (order == 0)
            return result_bool(leaves, middle, LEAF_GUARDED)
                       ? PQgetvalue(leaves, middle, LEAF_PRINT)
                       : "";
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return "";
}

bool fail_tables_changed(const struct move *move, shardring_error **error)
{
    return fail(error, SHARDRING_TIMEOUT,
                "a table changed on shard \"%s\" or \"%s\" in a way that the log cannot follow",
                move->plan->source, move->plan->target);
}

bool move_require_same_tables(struct move *move, shardring_error **error)
{
    struct arena arena = {0};
    const int64_t deadline = clock_now() + SCHEMA_GRACE_MS;
    const char *differences;

    while ((differences = inspect_differences(move->source, move->target, &arena,
                                              move->cluster->map, true, error)) &&
           *differences) {
        if (clock_now() >= deadline) {
            fail(error, SHARDRING_SQL, "the tables of shards \"%s\" and \"%s\" differ",
                 move->plan->source, move->plan->target);
            error_detail(error, "%s", differences);
            error_hint(error, "Make the same schema change on every shard.");
            break;
        }
        if (!watch_sleep(move_watch(move), 100, error))
            break;
    }

    const bool same = differences && !*differences;
    arena_free(&arena);
    return same;
}

static bool read_shapes(struct move *move, shardring_error **error)
{
    return inspect_shapes(move->source, &move->arena, move->cluster->map, TABLE_SHARDED, move->mark,
                          &move->shapes, error);
}

static bool is_known(const struct move *move, const char *name)
{
    for (size_t i = 0; i < move->leaf_count; i++)
        if (strcmp(move->leaves[i].name, name) == 0)
            return true;
    return false;
}

/* Adds the surveyed leaves that the move does not know, with nothing to copy. */
static bool add_leaves(struct move *move, const struct survey *survey, shardring_error **error)
{
    const size_t room = move->leaf_count + (size_t)PQntuples(survey->source);
    struct leaf *leaves = arena_array(&move->arena, room, sizeof *leaves);
    size_t count = move->leaf_count;

    for (size_t i = 0; i < count; i++)
        leaves[i] = move->leaves[i];
    for (int row = 0; row < PQntuples(survey->source); row++) {
        const char *name = PQgetvalue(survey->source, row, LEAF_NAME);
        const struct leaf leaf = {
            .name = name,
            .shape = shape_of(&move->shapes, result_integer(survey->source, row, LEAF_TABLE)),
            .source_print = print_of(survey->source, name),
            .target_print = print_of(survey->target, name),
        };

        if (!*leaf.source_print || !*leaf.target_print)
            return fail_tables_changed(move, error);
        if (!is_known(move, name))
            leaves[count++] = leaf;
    }
    move->leaves = leaves;
    move->leaf_count = count;
    return true;
}

bool leaves_survey(struct move *move, shardring_error **error)
{
    struct survey survey;

    /* The prints come first, so that they tell of any change to what is read after them. */
    move->leaf_count = 0;
    return take_survey(move, &move->arena, &survey, error) &&
           move_require_same_tables(move, error) && read_shapes(move, error) &&
           add_leaves(move, &survey, error);
}

static bool store(struct move *move, const struct leaf *leaf, shardring_error **error)
{
    struct arena arena = {0};
    const bool done = session_run(
        move->target, sql_move_store_leaf,
        PARAMS(move->plan->name, leaf->name, format_integer(&arena, leaf->shape->table->id),
               leaf->source_print, leaf->target_print, format_integer(&arena, leaf->next_block),
               format_integer(&arena, leaf->end_block)),
        error);

    arena_free(&arena);
    return done;
}

bool leaf_rewind(struct move *move, struct leaf *leaf, shardring_error **error)
{
    leaf->next_block = -1;
    leaf->rows = 0;
    return count_blocks(move->source, leaf->name, &leaf->end_block, error) &&
           store(move, leaf, error);
}

bool leaves_load(struct move *move, shardring_error **error)
{
    const PGresult *rows =
        session_rows(move->target, &move->arena,
                     "SELECT relation, table_id, source_print, target_print,"
                     "       coalesce(next_block, -1), end_block, rows"
                     "  FROM shardring.copies WHERE move = $1 ORDER BY relation COLLATE \"C\"",
                     PARAMS(move->plan->name), error);

    if (!rows || !read_shapes(move, error))
        return false;
    move->leaf_count = (size_t)PQntuples(rows);
    move->leaves = arena_array(&move->arena, move->leaf_count, sizeof *move->leaves);
    for (int row = 0; row < PQntuples(rows); row++)
        move->leaves[row] = (struct leaf){
            .name = PQgetvalue(rows, row, 0),
            .shape = shape_of(&move->shapes, result_integer(rows, row, 1)),
            .source_print = PQgetvalue(rows, row, 2),
            .target_print = PQgetvalue(rows, row, 3),
            .next_block = result_integer(rows, row, 4),
            .end_block = result_integer(rows, row, 5),
            .rows = result_integer(rows, row, 6),
        };
    return true;
}

static enum tables compare(const struct move *move, const struct survey *survey)
{
    for (size_t i = 0; i < move->leaf_count; i++) {
        const struct leaf *leaf = &move->leaves[i];

        if (strcmp(print_of(survey->source, leaf->name), leaf->source_print) != 0 ||
            strcmp(print_of(survey->target, leaf->name), leaf->target_print) != 0)
            return TABLES_CHANGED;
    }
    return (size_t)PQntuples(survey->source) == move->leaf_count &&
                   (size_t)PQntuples(survey->target) == move->leaf_count
               ? TABLES_SAME
               : TABLES_GREW;
}

bool leaves_compare(struct move *move, enum tables *tables, shardring_error **error)
{
    struct arena arena = {0};
    struct survey survey;
    const bool done = take_survey(move, &arena, &survey, error);

    if (done)
        *tables = compare(move, &survey);
    arena_free(&arena);
    return done;
}

/*
 * A partition that was created since the mark has been logged from birth; one that was attached
 * may have brought rows. The checksum tells them apart.
 */
bool leaves_follow(struct move *move, shardring_error **error)
{
    const size_t known = move->leaf_count;
    struct survey survey;
    enum tables tables;

    if (!leaves_compare(move, &tables, error))
        return false;
    if (tables != TABLES_GREW)
        return tables == TABLES_SAME || fail_tables_changed(move, error);

    bool done = move_require_same_tables(move, error) &&
                take_survey(move, &move->arena, &survey, error) &&
                add_leaves(move, &survey, error) && move_begin_target(move, error);
    for (size_t i = known; done && i < move->leaf_count; i++)
        done = store(move, &move->leaves[i], error);
    return done && session_run(move->target, "COMMIT", NULL, error);
}
