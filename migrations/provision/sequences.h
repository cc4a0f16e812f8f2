/* Reading sequences, and dividing them so that each shard has a range of its own. */
#pragma once

#include "migrations/cluster/cluster.h"

/* A sequence with less room than this is not divided. */
enum { SEQUENCE_LEAST_ROOM = 4 };

struct id_range {
    int64_t first, last;
};

/* One shard's part of a sequence. A descending one is negated, so that all count upwards. */
struct sequence {
    const char *name;
    int sign;
    int64_t step;
    struct id_range range;
    int64_t start;    /* where a plain RESTART takes it */
    int64_t value;    /* the id that it gave last, or will give first */
    bool has_given;   /* which of those two */
    int64_t ceiling;  /* the highest id that every column and every JSON reader can hold */
    bool is_computed; /* an expression takes its ids, so only its bound says how wide they are */
    bool is_read;     /* by a CHECK, a domain or a generated column */
};

/* Those of one shard that give ids. One that is meant to repeat its values is not among them. */
struct sequences {
    struct session *session;
    struct sequence *items; /* by name */
    size_t count;
};

/* As `inspect`, for a query that follows schema/provision/id_uses.sql. */
const PGresult *sequences_inspect(struct session *session, struct arena *arena,
                                  const struct map *map, const char *query,
                                  const char *const *params, shardring_error **error);

/* The columns of schema/provision/id_holders.sql, which has a row for each column that holds ids.
 */
enum {
    HOLDER_SEQUENCE,
    HOLDER_LABEL, /* with its table */
    HOLDER_TABLE,
    HOLDER_NAME,
    HOLDER_QUOTED,
    HOLDER_TABLE_ID,    /* NULL unless the table is in the map */
    HOLDER_IS_NARROW,   /* it holds less than a bigint */
    HOLDER_IS_FILLED,   /* from the sequence, and not only through a foreign key */
    HOLDER_IS_NUMBER,   /* so filled, with the ids as they are, and of a numeric type */
    HOLDER_IS_READABLE, /* all its rows are, for the operator */
    HOLDER_MUST_DIFFER, /* a unique index has it, which holds across shards only as the ids differ
                         */
    HOLDER_FORMULA      /* its default, as an expression of shardring_id; NULL if that is plain */
};

MUST_CHECK bool sequences_read(struct session *session, struct arena *arena, const struct map *map,
                               struct sequences *sequences, shardring_error **error);
/* Reads again where each of them stands. */
MUST_CHECK bool sequences_refresh(struct sequences *sequences, shardring_error **error);
/* Those of every shard, by its index. A shard that is new or out of reach has none. */
struct sequences *sequences_read_all(struct cluster *cluster, struct arena *arena,
                                     shardring_error **error);
struct sequence *sequences_find(const struct sequences *sequences, const char *name);
/* The names of the sequences of `count` shards, each once, and then NULL. */
const char **sequences_names(struct arena *arena, const struct sequences *all, size_t count);
/* The shard on which the sequence has the most room; NULL if none has the sequence. */
const struct sequences *sequences_most_room(const struct sequences *all, size_t count,
                                            const char *name);

/* One of its ids with the sign that the application sees. */
int64_t sequence_actual(const struct sequence *sequence, int64_t id);
/* The end of its range, or of what its columns can hold. */
int64_t sequence_end(const struct sequence *sequence);
/* How many more ids it can give. */
int64_t sequence_room(const struct sequence *sequence);
/* From the next of them to the end. It may be empty: then `first` is above `last`. */
struct id_range sequence_unused(const struct sequence *sequence);
/* Whether `id` is where a type ends, and so says nothing of what the application can take. */
bool sequence_is_type_limit(int64_t id);
/* Whether less than a tenth of its range is left. */
bool sequence_is_low(const struct sequence *sequence);
/* Whether its own range has any id of `range`. */
bool sequence_touches(const struct sequence *sequence, struct id_range range);
/* Whether another of the `count` shards has some of its range. */
bool sequence_overlaps(const struct sequences *all, size_t count, const struct sequence *sequence);
/* Whether that is so on any of them, for the sequence of this name. */
bool sequences_overlap(const struct sequences *all, size_t count, const char *name);

/*
 * Every division has three steps: choose a range, shorten each sequence that reaches into it, and
 * only then restart the receiver's sequence there. The last two change `sequence`, and return the
 * ALTER SEQUENCE that does the same on its shard. More options may be appended to that.
 */

/* The last `count` ids of its room. They keep to its step, for programs that take blocks. */
struct id_range sequence_top(const struct sequence *sequence, int64_t count);
/* The server refuses the statement if the sequence has passed `last` meanwhile. */
const char *sequence_shorten(struct arena *arena, struct sequence *sequence, int64_t last);
/* If the statement runs twice, the same ids are given twice. */
const char *sequence_restart(struct arena *arena, struct sequence *sequence, struct id_range range);
/* The INSERT that records a shard's range. It must commit with the statement that it records. */
const char *sequence_record(struct arena *arena, const struct session *session, int64_t number,
                            const char *name, const char *shard, struct id_range range);
