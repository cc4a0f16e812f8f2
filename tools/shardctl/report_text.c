/* A plan's report for a terminal. */
#include "tools/shardctl/report.h"

#include "tools/shardctl/output.h"

static void print_shards(const json_t *shards)
{
    struct grid grid = {.alignment = "lrrrrrr"};
    struct arena *arena = &grid.arena;

    grid_add_all(&grid, PARAMS("SHARD", "SHARE", "AFTER", "ROWS", "AFTER", "SIZE", "AFTER"));
    for (size_t i = 0; i < json_array_size(shards); i++) {
        const json_t *shard = json_array_get(shards, i);

        grid_add_all(&grid, PARAMS(json_get_string(shard, "name"),
                                   format_share(arena, json_get_number(shard, "share_before")),
                                   format_share(arena, json_get_number(shard, "share_after")),
                                   format_count(arena, json_get_integer(shard, "rows_before")),
                                   format_count(arena, json_get_integer(shard, "rows_after")),
                                   format_bytes(arena, json_get_integer(shard, "bytes_before")),
                                   format_bytes(arena, json_get_integer(shard, "bytes_after"))));
    }
    grid_print(&grid, stdout);
}

static void print_moves(const json_t *moves)
{
    struct grid grid = {.alignment = "lrrrr"};
    struct arena *arena = &grid.arena;

    grid_add_all(&grid, PARAMS("MOVE", "RANGES", "KEYS", "ROWS", "SIZE"));
    for (size_t i = 0; i < json_array_size(moves); i++) {
        const json_t *move = json_array_get(moves, i);

        grid_add(&grid, "%s -> %s", json_get_string(move, "source"),
                 json_get_string(move, "target"));
        grid_add_all(
            &grid,
            PARAMS(format_count(arena, (int64_t)json_array_size(json_object_get(move, "ranges"))),
                   format_share(arena, json_get_number(move, "fraction")),
                   format_count(arena, json_get_integer(move, "rows")),
                   format_bytes(arena, json_get_integer(move, "bytes"))));
    }
    grid_print(&grid, stdout);
}

void report_print(const json_t *report)
{
    const json_t *moves = json_object_get(report, "moves");
    struct arena arena = {0};

    if (json_array_size(moves) == 0) {
        print_line(stdout, "Plan for \"%s\": no key moves.", json_get_string(report, "command"));
        return;
    }
    print_line(stdout, "Plan for \"%s\": %s of the keys move, with %s%s and %s.",
               json_get_string(report, "command"),
               format_share(&arena, json_get_number(report, "moved_fraction")),
               json_is_true(json_object_get(report, "sampled")) ? "about " : "",
               format_some(&arena, json_get_integer(report, "rows"), "row"),
               format_bytes(&arena, json_get_integer(report, "bytes")));
    putchar('\n');
    print_shards(json_object_get(report, "shards"));
    putchar('\n');
    print_moves(moves);
    putchar('\n');
    arena_free(&arena);
}
