/* OLD: the functions of migrations/cluster/journal.h. */
#include "migrations/change/kinds.h"
#include "migrations/cluster/journal.h"

struct change *change_create(enum change_kind kind, int64_t id, const char *command, json_t *plan)
{
    struct map *none = map_new();
    struct change *change = change_new(kind, NULL, command, none);

    map_free(none);
    map_free(change->target);
    json_decref(change->plan);
    change->id = id;
    must_succeed(!entry_read_plan(change, json_text(&change->arena, plan)));
    json_decref(entry_json(change));
    return change;
}

json_t *change_plan_for(const struct map *target)
{
    json_t *weights = json_object();

    for (size_t i = 0; i < target->shard_count; i++)
        json_object_set_new(weights, target->shards[i].name, json_real(target->shards[i].weight));
    return json_pack("{so so s[]}", "weights", weights, "pins", pins_to_json(target), "moves");
}

void journal_set(struct cluster *cluster, json_t *object, const char *name, json_t *value)
{
    pthread_mutex_lock(&cluster->mutex);
    if (value)
        json_object_set_new(object, name, value);
    else
        json_object_del(object, name);
    if (!json_object_get(object, "~"))
        json_object_set_new(object, "~", json_object());
    json_object_set_new(json_object_get(object, "~"), name, json_true());
    pthread_mutex_unlock(&cluster->mutex);
}

const char *tables_flaw(const json_t *tables)
{
    struct map *map = map_new();
    const bool sound = entry_read_tables(map, tables);

    map_free(map);
    return sound ? NULL : "tables";
}

bool change_run(struct cluster *cluster, struct change *change, shardring_error **error)
{
    return journal_run(cluster, change, kinds[change->kind].finish, error);
}
