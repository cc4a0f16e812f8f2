/* The dividing of one sequence in a refill: where it stands, and handing a range to one shard. */
#pragma once

#include "migrations/provision/ids.h"

/* One shard's side of the sequence. */
struct division_part {
    struct session *session;
    struct sequence *sequence;
    const PGresult *records;
    bool overlaps; /* and has yet to get a range of its own */
};

/* The dividing of one sequence. */
struct division {
    /* From the caller. */
    struct cluster *cluster;
    struct arena *arena;
    struct sequences *all;
    const char *name;
    struct refill **refills; /* to append to */

    int64_t number; /* of the latest refill; 0 if there is none */
    struct division_part *parts;
    size_t count;
    int64_t highest; /* of all ids that are known to have been in some shard's range */
    int64_t ceiling; /* the lowest */
};

MUST_CHECK bool division_read(struct division *division, shardring_error **error);
/* Finds the range that a killed refill set aside for this shard. */
bool division_find_set_aside(const struct division *division, const struct division_part *receiver,
                             struct id_range *range);
/* The highest id of the sequence's range that any shard, even a removed one, may have given. */
int64_t division_highest_given(const struct division *division, const struct sequence *sequence);
/* Takes the range from the others, and has the receiver draw from it. */
MUST_CHECK bool division_hand_over(struct division *division, struct division_part *receiver,
                                   struct id_range range, shardring_error **error);

/* Appends to `refills` that the shard now draws from this range. */
void division_note(struct arena *arena, struct refill **refills, const char *shard,
                   const struct sequence *sequence, struct id_range range);
