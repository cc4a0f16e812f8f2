/* Printing what became of a write on each shard. */
#include "tools/shardctl/data/commands.h"

#include "tools/shardctl/output/output.h"

void outcomes_print(struct invocation *invocation, const struct write *write)
{
    FILE *to = option(invocation, OPTION_CSV) ? stderr : stdout;
    json_t *shards = json_array();

    for (const struct write_part *part = write->parts; part < write->parts + write->count; part++) {
        const char *shard = part->shard, *outcome = outcome_names[part->commit.outcome];

        json_array_append_new(shards,
                              json_pack("{ss so ss}", "name", shard, "rows",
                                        part->rows < 0 ? json_null() : json_integer(part->rows),
                                        "outcome", outcome));
        if (option(invocation, OPTION_JSON))
            continue;
        if (part->rows < 0)
            print_line(to, "%s: %s", shard, outcome);
        else
            print_line(to, "%s: %s, %s", shard, format_some(&invocation->arena, part->rows, "row"),
                       outcome);
    }
    fflush(stdout); /* ahead of any error */
    if (!invocation->document)
        set_document(invocation, json_object());
    json_object_set_new(invocation->document, "shards", shards);
}
