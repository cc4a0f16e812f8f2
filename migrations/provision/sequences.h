/* Ids: every sequence has a range of its own on each shard. */
#pragma once

#include "migrations/cluster/cluster.h"
#include "migrations/shard/findings.h"

/* One shard's part of a sequence. A descending one is mirrored, so that all count upwards. */
struct sequence {
    const char *name;
    int sign;
    int64_t step;
    int64_t first, last; /* its range */
    int64_t value;       /* the id that it gave last, or will give first */
    int64_t ceiling;     /* the highest id that every column and every JSON reader can hold */
};

struct sequences {
    struct session *session;
    struct sequence *items; /* by name */
    size_t count;
};

MUST_CHECK bool sequences_read(struct session *session, struct arena *arena, const struct map *map,
                               struct sequences *sequences, shardring_error **error);
/* Those of every shard, by its index. A shard that is joining or out of reach has none. */
struct sequences *sequences_read_all(struct cluster *cluster, struct arena *arena,
                                     shardring_error **error);
struct sequence *sequences_find(const struct sequences *sequences, const char *name);

/* The id that a mirrored one stands for. */
int64_t sequence_actual(const struct sequence *sequence, int64_t mirrored);
/* The end of its range, or of what its columns can hold. */
int64_t sequence_end(const struct sequence *sequence);
/* How many more ids it can give. */
int64_t sequence_room(const struct sequence *sequence);
/* Whether less than a tenth of its range is left. */
bool sequence_is_low(const struct sequence *sequence);
/* Whether its range has any id from `first` to `last`. */
bool sequence_touches(const struct sequence *sequence, int64_t first, int64_t last);
/* Whether another of the `count` shards has some of its range. */
bool sequence_overlaps(const struct sequences *all, size_t count, const struct sequence *sequence);

/* Refuses a new shard if some sequence has no ids to spare. */
MUST_CHECK bool sequences_check_room(struct cluster *cluster, struct findings *findings,
                                     shardring_error **error);
/* Finds sequences whose ranges overlap. */
MUST_CHECK bool sequences_audit(struct cluster *cluster, struct findings *findings,
                                shardring_error **error);

/* Gives every joining shard half of each sequence's largest unused stretch. Repeatable. */
MUST_CHECK bool sequences_grant(struct cluster *cluster, int64_t change, shardring_error **error);
