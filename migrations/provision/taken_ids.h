/* Ids that rows have without having drawn them, as after a load: no sequence may give them. */
#pragma once

#include "migrations/provision/sequences.h"

enum { TAKEN_SLOTS = 64 };

/*
 * The taken ids of one range, in little memory: for each equal part of the range, the lowest and
 * the highest. They count upwards, as the sequence's do.
 */
struct taken_ids {
    struct taken_ids *next;
    struct sequences *shard; /* may be NULL, if the range is not the sequence's own */
    struct sequence *sequence;
    struct id_range range; /* the sequence's steps count from its first id */
    struct {
        bool any;
        struct id_range ids;
    } slots[TAKEN_SLOTS];
    const char *column; /* one that taken_ids_read has found some in, or NULL */
};

/* Puts a new one, with no id taken, at the head of `list`. */
struct taken_ids *taken_ids_new(struct arena *arena, struct taken_ids **list,
                                struct sequences *shard, struct sequence *sequence,
                                struct id_range range);
/* An id outside the range is ignored. */
void taken_ids_add(struct taken_ids *taken, int64_t id);
/*
 * The part of the range to draw from: what follows the last taken id, unless there is ten times
 * more room between two others. It keeps to the sequence's step, and may be empty.
 */
struct id_range taken_ids_free_part(const struct taken_ids *taken);

enum taken_columns {
    TAKEN_ANYWHERE,
    TAKEN_IF_UNIQUE /* only where one database would refuse an id twice, and shards cannot */
};

/* Adds, to each of `list`, the ids that rows on the `count` shards have. */
MUST_CHECK bool taken_ids_read(struct arena *arena, const struct map *map,
                               const struct sequences *all, size_t count,
                               enum taken_columns columns, struct taken_ids *list,
                               shardring_error **error);
/*
 * Lists the sequences that have yet to give an id which some row has. It looks at those in `names`,
 * which ends in NULL, or with NULL at all; but not at one that overlaps another shard's.
 */
MUST_CHECK bool taken_ids_find(struct arena *arena, const struct map *map, struct sequences *all,
                               size_t count, const char *const *names, enum taken_columns columns,
                               struct taken_ids **list, shardring_error **error);
/*
 * Confines one sequence to its free part. That also waits for the transactions that have
 * drawn from it, and makes all sessions forget the ids that they have cached. A cluster that is
 * open for reading is not changed.
 */
MUST_CHECK bool taken_ids_avoid(struct cluster *cluster, const struct taken_ids *taken,
                                shardring_error **error);
