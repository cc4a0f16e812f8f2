/* Making tables fit to be registered on several shards: their rows and their ids. */
#include "migrations/admin/register.h"

#include "migrations/check/checks.h"
#include "migrations/check/duplicates.h"
#include "migrations/cluster/each_shard.h"
#include "migrations/cluster/exemptions.h"
#include "migrations/provision/clone.h"
#include "migrations/provision/ids.h"
#include "migrations/shard/inspect.h"

/* A copy of the map with only the tables from the index `first` to just before `end`. */
static struct map *some_tables(const struct map *map, size_t first, size_t end)
{
    struct map *some = must(map_copy(map));

    for (size_t i = map->table_count; i-- > 0;)
        if (i < first || i >= end)
            map_remove_table(some, &some->tables[i]);
    return some;
}

/* What the shards hold of a table that is kept whole. */
struct copies {
    struct session *source; /* the first that has rows */
    struct session **empty;
    size_t empty_count;
    const char *difference; /* between two that have rows, or NULL */
};

static bool compare_copies(struct cluster *cluster, const struct map *one, struct arena *arena,
                           struct copies *copies, shardring_error **error)
{
    const size_t count = cluster->map->shard_count;
    const struct table *table = &one->tables[0];
    struct session *first = cluster_any(cluster, error);
    const PGresult *expected = NULL;
    struct shapes shapes;

    *copies = (struct copies){.empty = arena_array(arena, count, sizeof(struct session *))};
    if (!first || !inspect_shapes(first, arena, one, table->role, "", &shapes, error))
        return false;

    const char *query = inspect_checksum_query(arena, shapes.items, NULL);
    const PGresult **sums = each_shard_query(cluster, SHARDS_ALL, arena, query, NULL, error);

    for (size_t i = 0; sums && i < count; i++) {
        struct session *session = cluster_member(cluster, cluster->map->shards[i].name);
        const PGresult *sum = sums[i];

        if (result_integer(sum, 0, CHECKSUM_ROWS) == 0) {
            copies->empty[copies->empty_count++] = session;
        } else if (!copies->source) {
            copies->source = session;
            expected = sum;
        } else if (!inspect_checksums_agree(expected, sum)) {
            copies->difference =
                format(arena, "Its %s rows on \"%s\" are not the same as its %s on \"%s\".",
                       PQgetvalue(expected, 0, CHECKSUM_ROWS), copies->source->shard,
                       PQgetvalue(sum, 0, CHECKSUM_ROWS), session->shard);
        }
    }
    return sums != NULL;
}

/* Local tables may differ, unless an empty copy would have to be filled from one of them. */
static bool fill_copies(struct cluster *cluster, const struct map *one, bool copy,
                        struct findings *findings, shardring_error **error)
{
    struct arena *arena = &findings->arena;
    const struct table *table = &one->tables[0];
    struct copies copies;

    if (!compare_copies(cluster, one, arena, &copies, error))
        return false;
    if (copies.difference && (table->role == TABLE_REFERENCE || copies.empty_count > 0)) {
        findings_put(findings, SEVERITY_PROBLEM,
                     format(arena, "%s table %s differs between shards",
                            table_role_names[table->role], table->name),
                     copies.difference,
                     "Give each shard that has rows all that the others have. Empty "
                     "copies are then filled.");
        return true;
    }
    for (size_t i = 0; copies.source && i < copies.empty_count; i++) {
        const char *note =
            format(arena, "%s gets its rows from shard \"%s\"", table->name, copies.source->shard);

        if (!copy)
            findings_add(findings,
                         (struct finding){SEVERITY_NOTE, note, .shards = copies.empty[i]->shard});
        else if (!clone_tables(cluster, copies.source, copies.empty[i], one, error))
            return false;
    }
    return true;
}

struct filling {
    struct cluster *cluster;
    const struct map *one;
    bool copy;
    struct findings *findings;
};

static bool try_to_fill(void *context, shardring_error **error)
{
    const struct filling *filling = context;

    return fill_copies(filling->cluster, filling->one, filling->copy, filling->findings, error);
}

static bool prepare_rows(struct cluster *cluster, const struct map *added, bool copy,
                         struct findings *findings, shardring_error **error)
{
    bool done = misplaced_check(cluster, added, findings, error);

    for (size_t i = 0; done && i < added->table_count; i++) {
        struct map *one = some_tables(added, i, i + 1);

        done = added->tables[i].role == TABLE_SHARDED ||
               cluster_retry(cluster, try_to_fill, &(struct filling){cluster, one, copy, findings},
                             error);
        map_free(one);
    }
    return done;
}

bool register_late(struct cluster *cluster, size_t known, bool prepare, struct findings *findings,
                   shardring_error **error)
{
    struct map *added = some_tables(cluster->map, known, cluster->map->table_count);
    bool done = prepare_rows(cluster, added, prepare, findings, error);

    /* An earlier try may have been killed after its copy. */
    if (done && prepare)
        done = exemptions_end_all(cluster, SHARDS_MEMBERS, error);
    if (done && (!prepare || findings_count(findings, SEVERITY_PROBLEM) == 0))
        done = duplicates_check(cluster, added, findings, error) &&
               ids_register(cluster, added, prepare, findings, error);
    map_free(added);
    return done;
}
