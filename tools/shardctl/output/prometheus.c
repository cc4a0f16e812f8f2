/* The status in Prometheus's text format. */
#include "tools/shardctl/output/output.h"

#include <string.h>

static void describe(const char *name, const char *help)
{
    printf("# HELP shardring_%s %s\n# TYPE shardring_%s gauge\n", name, help, name);
}

static void print_label(const char *name, const char *value)
{
    printf("%s=\"", name);
    for (; *value; value++) {
        if (strchr("\\\"\n", *value))
            putchar('\\');
        putchar(*value == '\n' ? 'n' : *value);
    }
    putchar('"');
}

/* The labels are members of `item`. A shard's own entry calls the shard "name". */
static void print_sample(const char *name, const json_t *item, const char *const *labels,
                         double value)
{
    printf("shardring_%s", name);
    for (size_t i = 0; labels && labels[i]; i++) {
        putchar(i == 0 ? '{' : ',');
        print_label(strcmp(labels[i], "name") == 0 ? "shard" : labels[i],
                    json_get_string(item, labels[i]));
    }
    printf("%s %.16g\n", labels ? "}" : "", value);
}

static void print_single(const char *name, const char *help, double value)
{
    describe(name, help);
    print_sample(name, NULL, NULL, value);
}

/* A sample for each item that has `member`. Text counts as 1, unless it is "ok". */
static void print_each(const char *name, const char *help, const json_t *items,
                       const char *const *labels, const char *member)
{
    describe(name, help);
    FOR_EACH_ITEM(item, items) {
        const json_t *value = json_object_get(item, member);

        if (value)
            print_sample(name, item, labels,
                         json_is_number(value)   ? json_number_value(value)
                         : json_is_string(value) ? strcmp(json_string_value(value), "ok") != 0
                                                 : json_is_true(value));
    }
}

static void print_change(const json_t *change)
{
    const json_t *moves = json_object_get(change, "moves");
    const char *const *ends = PARAMS("source", "target");
    json_t *open = json_array();

    FOR_EACH_ITEM(move, moves)
        if (!*json_get_string(move, "outcome"))
            json_array_append(open, move);

    print_single("change_open", "Whether a change is unfinished.", json_is_object(change));
    print_single("change_attended", "Whether an operator is at work on that change.",
                 *json_get_string(change, "held_by") != '\0');
    describe("change_step", "The step that the open change has reached.");
    if (json_is_object(change))
        print_sample("change_step", change, PARAMS("step"), 1);
    print_each("move_step", "The step that an unfinished move has reached.", open,
               PARAMS("source", "target", "step"), "step");
    print_each("move_progress_ratio", "How much of that step is done.", open, ends, "progress");
    print_each("move_backlog_rows", "Changed rows that a move has yet to copy.", open, ends,
               "backlog");
    json_decref(open);
}

/* What is unknown has no sample. */
static void print_gateway_fact(const char *name, const char *help, const json_t *gateway,
                               const char *member)
{
    const json_t *value = json_object_get(gateway, member);

    describe(name, help);
    if (json_is_boolean(value))
        print_sample(name, NULL, NULL, json_is_true(value));
}

static void print_gateway(const json_t *gateway)
{
    const json_t *readers = json_object_get(gateway, "readers");
    json_t *labelled = json_array();

    FOR_EACH_ITEM(reader, readers)
        json_array_append_new(labelled,
                              json_pack("{sO sO}", "reader", json_object_get(reader, "name"),
                                        "has_password", json_object_get(reader, "has_password")));

    describe("gateway_info", "The gateway's address.");
    print_sample("gateway_info", gateway, PARAMS("address"), 1);
    print_gateway_fact("gateway_up", "Whether the gateway answers.", gateway, "reachable");
    print_gateway_fact("gateway_up_to_date", "Whether it has the cluster's schema and shards.",
                       gateway, "up_to_date");
    print_gateway_fact("gateway_operator_classes", "Whether it asks one shard for one key's rows.",
                       gateway, "operator_classes");
    print_each("gateway_reader_has_password", "Whether it can log in to the shards as that reader.",
               labelled, PARAMS("reader"), "has_password");
    json_decref(labelled);
}

void print_metrics(const json_t *status)
{
    const json_t *shards = json_object_get(status, "shards"), *ids = json_object_get(status, "ids");

    print_single("epoch", "The epoch of the ring.", json_get_number(status, "epoch"));
    print_each("shard_up", "Whether the shard answers.", shards, PARAMS("name"), "reachable");
    print_each("shard_behind", "Whether the shard has gone back to an older state.", shards,
               PARAMS("name"), "behind");
    print_each("shard_share_ratio", "The shard's part of the ring.", shards, PARAMS("name"),
               "share");
    print_each("shard_weight", "The shard's weight.", shards, PARAMS("name"), "weight");
    print_each("shard_max_prepared_transactions", "That setting of the shard's server.", shards,
               PARAMS("name"), "max_prepared_transactions");
    print_each("shard_prepared_parts", "Prepared parts of transactions on several shards.", shards,
               PARAMS("name"), "prepared_parts");
    print_each("shard_oldest_prepared_seconds", "The age of the oldest such part, or 0.", shards,
               PARAMS("name"), "oldest_prepared_seconds");
    print_change(json_object_get(status, "change"));
    print_each("ids_left", "How many more ids the sequence can give on the shard.", ids,
               PARAMS("sequence", "shard"), "left");
    print_each("ids_need_refill", "Whether that range is low, exhausted or overlapping.", ids,
               PARAMS("sequence", "shard"), "state");
    if (json_object_get(status, "gateway"))
        print_gateway(json_object_get(status, "gateway"));
}
