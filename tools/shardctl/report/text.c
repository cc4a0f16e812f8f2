/* A plan's report for a terminal: one screen, however many shards there are. */
#include "tools/shardctl/report/report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "tools/shardctl/output/output.h"

/* Of 24 lines, the sentences, headings and gaps leave this many to the three lists. */
enum { LIST_LINES = 11, LEAST_LINES = 3, SCREEN_COLUMNS = 80, COMMAND_COLUMNS = 64 };

/* A list that is cut short needs a line to say so. */
static size_t count_shown(const json_t *items, size_t lines)
{
    return json_array_size(items) <= lines ? json_array_size(items) : lines - 1;
}

static int compare_sizes(const void *left, const void *right)
{
    const json_t *a = *(const json_t *const *)left, *b = *(const json_t *const *)right;
    const int64_t more = json_get_integer(b, "bytes") - json_get_integer(a, "bytes");
    int order = (more > 0) - (more < 0);

    for (const char *const *name = PARAMS("name", "source", "target"); !order && *name; name++)
        order = strverscmp(json_get_string(a, *name), json_get_string(b, *name));
    return order;
}

const json_t **report_by_size(struct arena *arena, const json_t *items)
{
    const json_t **sorted = arena_array(arena, json_array_size(items), sizeof(json_t *));

    for (size_t i = 0; i < json_array_size(items); i++)
        sorted[i] = json_array_get(items, i);
    qsort(sorted, json_array_size(items), sizeof(json_t *), compare_sizes);
    return sorted;
}

/* Each turn scores one of these: gains most, loses most, ends fullest, ends emptiest. */
static double score(const json_t *shard, size_t turn)
{
    const double after = json_get_number(shard, "share_after");
    const double value = turn % 4 < 2 ? after - json_get_number(shard, "share_before")
                                      : json_get_number(shard, "bytes_after") + after;

    return turn % 2 ? -value : value;
}

static const bool *choose_extremes(struct arena *arena, const json_t *shards, size_t count)
{
    bool *chosen = arena_array(arena, json_array_size(shards), sizeof *chosen);

    for (size_t turn = 0; turn < count; turn++) {
        double most = -INFINITY;
        size_t best = 0;

        for (size_t i = 0; i < json_array_size(shards); i++)
            if (!chosen[i] && score(json_array_get(shards, i), turn) > most) {
                most = score(json_array_get(shards, i), turn);
                best = i;
            }
        chosen[best] = true;
    }
    return chosen;
}

static void print_shards(struct arena *arena, const json_t *shards, size_t lines)
{
    const size_t shown = count_shown(shards, lines), left_out = json_array_size(shards) - shown;
    const bool *chosen = choose_extremes(arena, shards, shown);
    struct grid grid = {.alignment = "lrrrrrrr"};
    double least = 1, most = 0;

    GRID_CELLS(&grid, "SHARD", "SHARE", "AFTER", "ROWS", "AFTER", "SIZE", "AFTER", "NEEDS");
    for (size_t i = 0; i < json_array_size(shards); i++) {
        const json_t *shard = json_array_get(shards, i);
        const int64_t disk = json_get_integer(shard, "disk_needed");

        if (!chosen[i]) {
            least = fmin(least, json_get_number(shard, "share_after"));
            most = fmax(most, json_get_number(shard, "share_after"));
            continue;
        }
        GRID_CELLS(&grid, json_get_string(shard, "name"),
                   format_share(arena, json_get_number(shard, "share_before")),
                   format_share(arena, json_get_number(shard, "share_after")),
                   format_count(arena, json_get_integer(shard, "rows_before")),
                   format_count(arena, json_get_integer(shard, "rows_after")),
                   format_bytes(arena, json_get_integer(shard, "bytes_before")),
                   format_bytes(arena, json_get_integer(shard, "bytes_after")),
                   disk ? format_bytes(arena, disk) : "");
    }
    putchar('\n');
    grid_print(&grid, stdout);
    if (left_out > 0)
        printf("... and %s, ending with %s to %s each\n",
               format_some(arena, (int64_t)left_out, "more shard"), format_share(arena, least),
               format_share(arena, most));
}

static void describe_move(struct grid *grid, const json_t *move)
{
    const int64_t ranges = (int64_t)json_array_size(json_object_get(move, "ranges"));

    grid_add(grid, "%s -> %s", json_get_string(move, "source"), json_get_string(move, "target"));
    grid_add(grid, "%s", format_count(&grid->arena, ranges));
    grid_add(grid, "%s", format_share(&grid->arena, json_get_number(move, "fraction")));
}

/* Prints moves or tables, the biggest first, and sums those that do not fit. */
static void print_amounts(struct arena *arena, const json_t *items, size_t lines, bool are_moves)
{
    const json_t **sorted = report_by_size(arena, items);
    const size_t shown = count_shown(items, lines), left_out = json_array_size(items) - shown;
    struct grid grid = {.alignment = are_moves ? "lrrrr" : "lrr"};
    int64_t rows = 0, bytes = 0;

    if (shown == 0)
        return;
    grid_add_all(&grid, are_moves ? PARAMS("MOVE", "RANGES", "KEYS", "ROWS", "SIZE")
                                  : PARAMS("TABLE", "ROWS", "SIZE"));
    for (size_t i = 0; i < shown; i++) {
        if (are_moves)
            describe_move(&grid, sorted[i]);
        else
            grid_add(&grid, "%s", json_get_string(sorted[i], "name"));
        grid_add(&grid, "%s", format_count(arena, json_get_integer(sorted[i], "rows")));
        grid_add(&grid, "%s", format_bytes(arena, json_get_integer(sorted[i], "bytes")));
    }
    putchar('\n');
    grid_print(&grid, stdout);
    for (size_t i = shown; i < shown + left_out; i++) {
        rows += json_get_integer(sorted[i], "rows");
        bytes += json_get_integer(sorted[i], "bytes");
    }
    if (left_out > 0)
        printf("... and %s, with %s and %s in all\n",
               format_some(arena, (int64_t)left_out, are_moves ? "more move" : "more table"),
               format_some(arena, rows, "row"), format_bytes(arena, bytes));
}

/* The shards get their lines first, then the moves, then the tables. */
static void print_lists(struct arena *arena, const json_t *report, size_t lines)
{
    const json_t *shards = json_object_get(report, "shards"),
                 *moves = json_object_get(report, "moves"),
                 *tables = json_object_get(report, "tables");
    const size_t least_moves = MIN(json_array_size(moves), LEAST_LINES),
                 least_tables = MIN(json_array_size(tables), LEAST_LINES);
    const size_t for_shards = MIN(json_array_size(shards), lines - least_moves - least_tables);
    const size_t for_moves = MIN(json_array_size(moves), lines - for_shards - least_tables);

    print_shards(arena, shards, for_shards);
    print_amounts(arena, moves, for_moves, true);
    print_amounts(arena, tables, lines - for_shards - for_moves, false);
}

const char *report_time_basis(struct arena *arena, const json_t *time)
{
    const char *basis = json_get_string(time, "basis");
    const char *rate = format_bytes(arena, json_get_integer(time, "rate"));
    const char *jobs = format_some(arena, json_get_integer(time, "jobs"), "job");

    if (json_is_true(json_object_get(time, "small_moves")))
        return format(arena, "%s, mostly on the fixed cost of each move", jobs);
    if (strcmp(basis, "max-rate") == 0)
        return format(arena, "%s, held to %s/s in all by --max-rate", jobs, rate);
    if (strcmp(basis, "default") == 0)
        return format(arena, "%s at an assumed %s/s", jobs, rate);
    return format(arena, "%s at %s/s, as measured in %s", jobs, rate,
                  format_some(arena, json_get_integer(time, "changes_measured"), "past change"));
}

const char *report_pause_basis(struct arena *arena, const json_t *report)
{
    const json_t *shards = json_object_get(report, "shards");
    double longest = 0;

    FOR_EACH_ITEM(shard, shards)
        if (json_get_number(shard, "share_before") != json_get_number(shard, "share_after"))
            longest = fmax(longest, json_get_number(shard, "round_trip_seconds"));
    return format(arena, "round trips of up to %.1f ms", 1000 * longest);
}

/* A command that names many shards is cut between two words. */
static const char *shorten(struct arena *arena, const char *command)
{
    const char *space =
        strlen(command) > COMMAND_COLUMNS ? memrchr(command, ' ', COMMAND_COLUMNS) : NULL;

    return space ? format(arena, "%.*s ...", (int)(space - command), command) : command;
}

/* Returns the lines that it took beyond two. */
static size_t print_headline(struct arena *arena, const json_t *report)
{
    const char *title =
        format(arena, "Plan for \"%s\":", shorten(arena, json_get_string(report, "command")));
    const char *amount = format(arena, "%s of the keys move, with %s%s and %s.",
                                format_share(arena, json_get_number(report, "moved_fraction")),
                                json_is_true(json_object_get(report, "sampled")) ? "about " : "",
                                format_some(arena, json_get_integer(report, "rows"), "row"),
                                format_bytes(arena, json_get_integer(report, "bytes")));
    const bool too_wide = strlen(title) + 1 + strlen(amount) > SCREEN_COLUMNS;

    printf("%s%c%s\n", printable(arena, title), too_wide ? '\n' : ' ', amount);
    printf("The least possible is %s; hash %% N %s.\n",
           format_share(arena, json_get_number(report, "least_fraction")),
           json_is_null(json_object_get(report, "modulo_fraction"))
               ? "cannot make such a change"
               : format(arena, "would move %s",
                        format_share(arena, json_get_number(report, "modulo_fraction"))));
    return too_wide;
}

void report_print(struct arena *arena, const json_t *report)
{
    const json_t *time = json_object_get(report, "time");

    if (json_array_size(json_object_get(report, "moves")) == 0) {
        print_line(stdout, "Plan for \"%s\": no key moves.", json_get_string(report, "command"));
        return;
    }
    print_lists(arena, report, LIST_LINES - print_headline(arena, report));
    printf("\nAbout %s: %s.\n",
           format_duration(arena, llround(1000 * json_get_number(time, "seconds"))),
           report_time_basis(arena, time));
    printf("Moving keys pause for about %.0f ms, at %s.\n",
           1000 * json_get_number(report, "pause_seconds"), report_pause_basis(arena, report));
}
