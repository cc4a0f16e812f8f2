/* Which sequences `ids refill` and `table add` divide, and what must hold before they do. */
#include "migrations/provision/ids.h"

#include <string.h>

#include "migrations/provision/division.h"
#include "migrations/provision/refill.h"
#include "migrations/provision/taken_ids.h"
#include "migrations/provision/widths.h"
#include "schema/sql.h"

/* A sequence is typed as `ids list` shows it, with or without its schema. */
static bool is_named(const char *name, const char *typed)
{
    const size_t length = strlen(name), typed_length = strlen(typed);

    return length >= typed_length && strcmp(name + length - typed_length, typed) == 0 &&
           (length == typed_length || name[length - typed_length - 1] == '.');
}

/* Leaves in `names` those that were typed; all, if none was. */
static bool keep_chosen(const char **names, const char *const *chosen, shardring_error **error)
{
    const char **kept = names;

    for (const char *const *typed = chosen; *typed; typed++) {
        bool known = false;

        for (const char *const *name = names; *name; name++)
            known |= is_named(*name, *typed);
        if (!known) {
            fail(error, SHARDRING_MISUSE, "no shard has a sequence %s", *typed);
            return error_hint(error, "`shardctl ids list` shows their names.");
        }
    }
    for (const char *const *name = names; *name; name++) {
        bool wanted = !*chosen;

        for (const char *const *typed = chosen; *typed; typed++)
            wanted |= is_named(*name, *typed);
        if (wanted)
            *kept++ = *name;
    }
    *kept = NULL;
    return true;
}

static bool needs_range(const struct sequences *all, size_t count, const char *name)
{
    bool is_low = false;

    for (size_t i = 0; i < count; i++) {
        const struct sequence *sequence = sequences_find(&all[i], name);

        is_low |= sequence && sequence_is_low(sequence);
    }
    return is_low || sequences_overlap(all, count, name);
}

const char **ids_choose(struct cluster *cluster, const struct sequences *all,
                        const char *const *chosen, struct findings *findings,
                        shardring_error **error)
{
    const size_t count = cluster->map->shard_count;
    const char **names = sequences_names(&findings->arena, all, count);
    const char **needy = sequences_names(&findings->arena, all, count), **kept = needy;

    if (!keep_chosen(names, chosen, error))
        return NULL;
    for (const char *const *name = names; *name; name++)
        if (count > 1 && needs_range(all, count, *name))
            *kept++ = *name;
    *kept = NULL;
    return widths_check(cluster->map, all, count, needy, findings, error) ? names : NULL;
}

static bool pass_taken(struct cluster *cluster, struct arena *arena, const struct taken_ids *taken,
                       struct refill **refills, shardring_error **error)
{
    const struct sequence *sequence = taken->sequence;

    if (!taken_ids_avoid(cluster, taken, error))
        return false;
    if (sequence_room(sequence) > 0)
        division_note(arena, refills, taken->shard->session->shard, sequence,
                      sequence_unused(sequence));
    return true;
}

/* Taken ids come first, since to pass them may leave a shard low. */
static bool refill_named(struct cluster *cluster, struct sequences *all, const char *const *names,
                         enum taken_columns columns, struct refill **refills,
                         struct findings *findings, shardring_error **error)
{
    const size_t count = cluster->map->shard_count;
    struct taken_ids *taken;

    if (!taken_ids_find(&findings->arena, cluster->map, all, count, names, columns, &taken, error))
        return false;
    for (; taken; taken = taken->next)
        if (!pass_taken(cluster, &findings->arena, taken, refills, error))
            return false;
    for (const char *const *name = names; *name; name++)
        if (!refill_sequence(cluster, all, *name, refills, findings, error))
            return false;
    return true;
}

bool ids_refill(struct cluster *cluster, struct sequences *all, const char *const *names,
                struct refill **refills, struct findings *findings, shardring_error **error)
{
    return refill_named(cluster, all, names, TAKEN_IF_UNIQUE, refills, findings, error);
}

/* A sequence that no column is known to hold may be for these tables too, as Hibernate's are. */
static bool is_of_tables(const PGresult *holders, const char *name, bool overlaps)
{
    bool is_held = false;

    for (int row = 0; row < PQntuples(holders); row++) {
        if (strcmp(PQgetvalue(holders, row, HOLDER_SEQUENCE), name) != 0)
            continue;
        if (!PQgetisnull(holders, row, HOLDER_TABLE_ID) &&
            result_bool(holders, row, HOLDER_IS_FILLED))
            return true;
        is_held = true;
    }
    return overlaps && !is_held;
}

bool ids_register(struct cluster *cluster, const struct map *added, bool divide,
                  struct findings *findings, shardring_error **error)
{
    struct arena *arena = &findings->arena;
    const size_t count = cluster->map->shard_count;
    struct sequences *all = sequences_read_all(cluster, arena, error);

    if (!all)
        return false;

    const char **names = sequences_names(arena, all, count), **kept = names;
    if (!*names)
        return true;

    const PGresult *holders = sequences_inspect(cluster_any(cluster, error), arena, added,
                                                sql_provision_id_holders, NULL, error);
    if (!holders)
        return false;
    for (const char *const *name = names; *name; name++)
        if (is_of_tables(holders, *name, sequences_overlap(all, count, *name)))
            *kept++ = *name;
    *kept = NULL;
    if (divide)
        return refill_named(cluster, all, names, TAKEN_ANYWHERE, &(struct refill *){NULL}, findings,
                            error);

    for (const char *const *name = names; *name; name++)
        if (sequences_overlap(all, count, *name))
            findings_put(findings, SEVERITY_NOTE,
                         format(arena, "sequence %s gets a range of its own on each shard", *name),
                         "Until now the shards could give the same ids.", NULL);
    return widths_check(added, all, count, names, findings, error);
}
