/* A plan's report as JSON. */
#include "tools/shardctl/report/report.h"

#include <math.h>

#include "migrations/placement/simulation.h"
#include "migrations/plan/duration.h"
#include "tools/shardctl/output/output.h"

/* The estimate is missing where the preflight has refused the plan, or the source is lost. */
static struct amount amount_at(const struct amount *amounts, size_t index)
{
    return amounts ? amounts[index] : (struct amount){0};
}

/* What the moves from `first` up to `end` take of each sharded table. */
static json_t *amounts_by_table(const struct proposal *proposal, size_t first, size_t end)
{
    const struct map *map = proposal->cluster->map;
    json_t *tables = json_array();

    for (size_t table = 0; table < map->table_count; table++) {
        json_int_t rows = 0, bytes = 0;

        if (map->tables[table].role != TABLE_SHARDED)
            continue;
        for (size_t move = first; move < end; move++) {
            const struct amount amount =
                amount_at(proposal->estimate.tables, move * map->table_count + table);

            rows += amount.rows;
            bytes += amount.bytes;
        }
        json_array_append_new(
            tables, must(json_pack("{so sI sI}", "name", json_any_string(map->tables[table].name),
                                   "rows", rows, "bytes", bytes)));
    }
    return tables;
}

/* No round trip is measured where a shard is lost. */
static json_t *pause_to_json(const struct proposal *proposal, size_t first, size_t end)
{
    double longest = 0;

    if (!proposal->round_trips || first == end)
        return json_null();
    for (size_t move = first; move < end; move++)
        longest = fmax(longest, duration_pause(proposal, &proposal->plan->moves[move]));
    return json_real(ceil(longest) / 1000);
}

static json_t *move_to_json(const struct proposal *proposal, size_t index)
{
    const struct map *map = proposal->target;
    const struct ring_diff_move *move = &proposal->plan->moves[index];
    const struct amount amount = amount_at(proposal->estimate.moves, index);

    return must(json_pack("{ss ss sf sI sI so so so}", "source", map->shards[move->source].name,
                          "target", map->shards[move->target].name, "fraction",
                          (double)ranges_width(&move->ranges) / (double)TOKEN_COUNT, "rows",
                          (json_int_t)amount.rows, "bytes", (json_int_t)amount.bytes, "tables",
                          amounts_by_table(proposal, index, index + 1), "ranges",
                          ranges_to_json(&move->ranges), "pause_seconds",
                          pause_to_json(proposal, index, index + 1)));
}

static json_t *shard_to_json(const struct proposal *proposal, uint32_t index)
{
    const struct ring *ring = proposal->cluster->map->ring;
    const struct amount before = amount_at(proposal->estimate.before, index);
    const struct amount after = amount_at(proposal->estimate.after, index);
    const json_int_t disk = proposal->estimate.disk ? proposal->estimate.disk[index] : 0;

    return must(json_pack(
        "{ss sf sf sI sI sI sI sI so}", "name", proposal->target->shards[index].name,
        "share_before", ring ? ring_share(ring, index) : 0.0, "share_after",
        ring_share(proposal->target->ring, index), "rows_before", (json_int_t)before.rows,
        "rows_after", (json_int_t)after.rows, "bytes_before", (json_int_t)before.bytes,
        "bytes_after", (json_int_t)after.bytes, "disk_needed", disk, "round_trip_seconds",
        proposal->round_trips ? json_real(round(1000 * proposal->round_trips[index]) / 1e6)
                              : json_null()));
}

static void add_totals(json_t *report)
{
    const json_t *moves = json_object_get(report, "moves");
    json_int_t rows = 0, bytes = 0;

    FOR_EACH_ITEM(move, moves) {
        rows += json_get_integer(move, "rows");
        bytes += json_get_integer(move, "bytes");
    }
    json_object_set_new(report, "rows", json_integer(rows));
    json_object_set_new(report, "bytes", json_integer(bytes));
}

/* No plan can reach these shares with less than what the shrinking shards give up. */
static void add_comparisons(json_t *report)
{
    const json_t *shards = json_object_get(report, "shards");
    json_int_t before = 0, after = 0;
    double least = 0;

    FOR_EACH_ITEM(shard, shards) {
        const double had = json_get_number(shard, "share_before"),
                     has = json_get_number(shard, "share_after");

        before += had > 0;
        after += has > 0;
        least += fmax(0, had - has);
    }
    json_object_update_new(
        report, must(json_pack(
                    "{sI sI sf so}", "shards_before", before, "shards_after", after,
                    "least_fraction", least, "modulo_fraction",
                    before == after || before == 0
                        ? json_null()
                        : json_real(simulation_modulo((uint32_t)before, (uint32_t)after).moved))));
}

static json_t *time_to_json(const struct proposal *proposal)
{
    if (!proposal->estimate.moves)
        return json_null();

    const struct pace pace = duration_forecast(proposal);
    const char *basis = pace.is_capped ? "max-rate" : pace.measured ? "measured" : "default";
    return must(
        json_pack("{sf ss sI sI si sb}", "seconds", pace.seconds, "basis", basis, "rate",
                  (json_int_t)(pace.is_capped ? proposal->cluster->config->max_rate : pace.rate),
                  "jobs", (json_int_t)pace.jobs, "changes_measured", pace.measured, "small_moves",
                  pace.has_small_moves));
}

json_t *report_of(const struct proposal *proposal, const char *command)
{
    json_t *moves = json_array(), *shards = json_array();

    for (size_t i = 0; i < proposal->plan->move_count; i++)
        json_array_append_new(moves, move_to_json(proposal, i));
    for (uint32_t i = 0; i < proposal->target->shard_count; i++)
        json_array_append_new(shards, shard_to_json(proposal, i));

    json_t *report = must(json_pack(
        "{so ss sf sb sb so so so so so}", "command", json_any_string(command), "state", "planned",
        "moved_fraction", ring_diff_fraction(proposal->plan), "counted",
        proposal->estimate.moves != NULL, "sampled", proposal->estimate.sampled, "shards", shards,
        "moves", moves, "findings", findings_to_json(&proposal->findings), "tables",
        amounts_by_table(proposal, 0, proposal->plan->move_count), "time", time_to_json(proposal)));
    json_object_set_new(report, "pause_seconds",
                        pause_to_json(proposal, 0, proposal->plan->move_count));
    add_totals(report);
    add_comparisons(report);
    return report;
}

void report_add_outcome(json_t *report, struct change *change, int64_t milliseconds)
{
    json_t *entry = entry_json(change);

    json_object_set_new(report, "seconds_taken", json_real((double)milliseconds / 1000));
    json_object_set(report, "state", json_object_get(entry, "state"));
    for (size_t i = 0; i < change->move_count; i++)
        json_object_update_existing(json_array_get(json_object_get(report, "moves"), i),
                                    json_array_get(json_object_get(entry, "moves"), i));
    add_totals(report);
    json_decref(entry);
}
