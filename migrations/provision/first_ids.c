/*
 * A new shard's first range of each sequence. The givers shorten their ranges, and then the new
 * shard restarts its sequences. Each ALTER SEQUENCE commits with a record in shardring.id_grants,
 * which has the number of the change, so that no step is done twice.
 */
#include "migrations/provision/ids.h"

#include "migrations/base/map_json.h"
#include "migrations/provision/taken_ids.h"
#include "migrations/shard/script.h"
#include "schema/sql.h"

/* What one new shard gets. */
struct gift {
    struct cluster *cluster;
    struct arena *arena;
    int64_t change;
    struct sequences *all;
    struct session *receiver;
    json_t *received,
        *set_aside;             /* ranges by sequence, as the receiver and the others record them */
    struct script *shortenings; /* by shard */
    struct script restarts;
};

static bool read_records(const struct gift *gift, struct session *session, json_t *records,
                         shardring_error **error)
{
    const char *text = session_value(
        session, sql_provision_ids_received,
        PARAMS(format_integer(gift->arena, gift->change), gift->receiver->shard), error);

    if (text)
        json_object_update_new(records, json_loads(text, 0, NULL));
    return text != NULL;
}

static struct id_range range_of(const json_t *record)
{
    return (struct id_range){json_integer_value(json_array_get(record, 0)),
                             json_integer_value(json_array_get(record, 1))};
}

/* A giver that has failed over may have its old range again, which reaches into the receiver's. */
static void shorten_again(struct gift *gift, size_t shard)
{
    for (size_t i = 0; i < gift->all[shard].count; i++) {
        struct sequence *given = &gift->all[shard].items[i];
        const json_t *record = json_object_get(gift->received, given->name);
        const int64_t first = range_of(record).first;

        if (record && given->value < first && first <= given->range.last)
            script_add(&gift->shortenings[shard], given->name, "%s",
                       sequence_shorten(gift->arena, given, first - given->step));
    }
}

/* Without ON CONFLICT, so that a statement which has committed before fails. */
static void add_recorded(const struct gift *gift, struct script *script, const char *statement,
                         const char *name, struct id_range range)
{
    const char *record = sequence_record(gift->arena, gift->receiver, gift->change, name,
                                         gift->receiver->shard, range);

    script_add(script, name, "%s; %s", statement, record);
}

static bool plan_range(struct gift *gift, struct sequence *sequence, shardring_error **error)
{
    const char *name = sequence->name;
    const struct sequences *giver =
        sequences_most_room(gift->all, gift->cluster->map->shard_count, name);
    const json_t *set_aside = json_object_get(gift->set_aside, name);
    struct id_range range = range_of(set_aside);

    if (!giver || json_object_get(gift->received, name))
        return true;
    if (!set_aside) {
        struct sequence *given = sequences_find(giver, name);
        const int64_t room = sequence_room(given);

        if (room < SEQUENCE_LEAST_ROOM)
            return fail(error, SHARDRING_SQL, "sequence %s has no ids to spare", name);
        range = sequence_top(given, room - room / 2);
        add_recorded(gift, &gift->shortenings[giver - gift->all],
                     sequence_shorten(gift->arena, given, range.first - given->step), name, range);
    }
    add_recorded(gift, &gift->restarts, sequence_restart(gift->arena, sequence, range), name,
                 range);
    return true;
}

static bool give(struct gift *gift, bool is_new, struct sequences *own, shardring_error **error)
{
    const struct map *map = gift->cluster->map;
    const struct blocker_sink sink = cluster_blocker_sink(gift->cluster);
    bool done = read_records(gift, gift->receiver, gift->received, error) &&
                (!is_new || sequences_read(gift->receiver, gift->arena, map, own, error));

    gift->restarts = (struct script){.session = gift->receiver, .arena = gift->arena};
    for (size_t i = 0; done && i < map->shard_count; i++) {
        gift->shortenings[i] =
            (struct script){.session = gift->all[i].session, .arena = gift->arena};
        shorten_again(gift, i);
        done = gift->all[i].count == 0 ||
               read_records(gift, gift->all[i].session, gift->set_aside, error);
    }
    for (size_t i = 0; done && i < own->count; i++)
        done = plan_range(gift, &own->items[i], error);

    /* The givers first: a kill then leaves at worst a range that the next run hands over. */
    for (size_t i = 0; done && i < map->shard_count; i++)
        done = script_run_ddl(&gift->shortenings[i], sink, error);
    return done && script_run_ddl(&gift->restarts, sink, error);
}

/* Once rows have moved, a unique index no longer stops a sequence that comes to their ids. */
static bool pass_taken(struct cluster *cluster, struct arena *arena, struct sequences *all,
                       shardring_error **error)
{
    const struct map *map = cluster->map;
    struct taken_ids *taken = NULL;
    bool grows = false;

    for (size_t i = 0; i < map->shard_count; i++)
        grows |= shard_is_new(map, &map->shards[i]);

    bool done = !grows || taken_ids_find(arena, map, all, map->shard_count, NULL, TAKEN_IF_UNIQUE,
                                         &taken, error);
    for (; done && taken; taken = taken->next)
        done = taken_ids_avoid(cluster, taken, error);
    return done;
}

bool ids_give_first(struct cluster *cluster, int64_t change, shardring_error **error)
{
    const struct map *map = cluster->map;
    SCOPED_ARENA arena = {0};
    struct sequences *all = sequences_read_all(cluster, &arena, error);

    if (!all || !pass_taken(cluster, &arena, all, error))
        return false;
    for (size_t i = 0; i < map->shard_count; i++) {
        if (map->shards[i].weight > 0)
            continue;

        json_auto_t *received = json_object(), *set_aside = json_object();
        const bool is_new = shard_is_new(map, &map->shards[i]);
        struct sequences own = {0};
        struct gift gift = {
            .cluster = cluster,
            .arena = &arena,
            .change = change,
            .all = all,
            .receiver = cluster_session(cluster, map->shards[i].name, error),
            .received = received,
            .set_aside = set_aside,
            .shortenings = arena_array(&arena, map->shard_count, sizeof *gift.shortenings),
        };

        if (!gift.receiver || !give(&gift, is_new, &own, error))
            return false;
        /* It can give to the next new shard. */
        if (is_new)
            all[i] = own;
    }
    return true;
}
