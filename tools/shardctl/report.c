/* A plan's report as JSON. */
#include "tools/shardctl/report.h"

#include "tools/shardctl/output.h"

/* The estimate is missing where the preflight has refused the plan, or the source is lost. */
static struct amount amount_at(const struct amount *amounts, size_t index)
{
    return amounts ? amounts[index] : (struct amount){0};
}

static json_t *move_to_json(const struct proposal *proposal, size_t index)
{
    const struct map *map = proposal->target;
    const struct plan_move *move = &proposal->plan->moves[index];
    const struct amount amount = amount_at(proposal->estimate.moves, index);

    return must(json_pack("{ss ss sf sI sI so}", "source", map->shards[move->source].name, "target",
                          map->shards[move->target].name, "fraction",
                          (double)ranges_width(&move->ranges) / (double)TOKEN_COUNT, "rows",
                          (json_int_t)amount.rows, "bytes", (json_int_t)amount.bytes, "ranges",
                          ranges_to_json(&move->ranges)));
}

static json_t *shard_to_json(const struct proposal *proposal, uint32_t index)
{
    const struct ring *ring = proposal->cluster->map->ring;
    const struct amount before = amount_at(proposal->estimate.before, index);
    const struct amount after = amount_at(proposal->estimate.after, index);

    return must(json_pack("{ss sf sf sI sI sI sI}", "name", proposal->target->shards[index].name,
                          "share_before", ring ? ring_share(ring, index) : 0.0, "share_after",
                          ring_share(proposal->target->ring, index), "rows_before",
                          (json_int_t)before.rows, "rows_after", (json_int_t)after.rows,
                          "bytes_before", (json_int_t)before.bytes, "bytes_after",
                          (json_int_t)after.bytes));
}

static void add_totals(json_t *report)
{
    const json_t *moves = json_object_get(report, "moves");
    json_int_t rows = 0, bytes = 0;

    for (size_t i = 0; i < json_array_size(moves); i++) {
        rows += json_get_integer(json_array_get(moves, i), "rows");
        bytes += json_get_integer(json_array_get(moves, i), "bytes");
    }
    json_object_set_new(report, "rows", json_integer(rows));
    json_object_set_new(report, "bytes", json_integer(bytes));
}

json_t *report_of(const struct proposal *proposal, const char *command)
{
    json_t *moves = json_array(), *shards = json_array();

    for (size_t i = 0; i < proposal->plan->move_count; i++)
        json_array_append_new(moves, move_to_json(proposal, i));
    for (uint32_t i = 0; i < proposal->target->shard_count; i++)
        json_array_append_new(shards, shard_to_json(proposal, i));

    json_t *report = must(
        json_pack("{so ss sf sb sb so so so}", "command", json_any_string(command), "state",
                  "planned", "moved_fraction", plan_moved_fraction(proposal->plan), "counted",
                  proposal->estimate.moves != NULL, "sampled", proposal->estimate.sampled, "shards",
                  shards, "moves", moves, "findings", findings_to_json(&proposal->findings)));
    add_totals(report);
    return report;
}

void report_add_outcome(json_t *report, const struct change *change)
{
    json_object_set(report, "state", json_object_get(change->entry, "state"));
    for (size_t i = 0; i < change->move_count; i++) {
        json_t *move = json_array_get(json_object_get(report, "moves"), i);

        json_object_update_existing(move, change->moves[i].note);
    }
    add_totals(report);
}
