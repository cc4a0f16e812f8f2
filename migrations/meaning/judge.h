/*
 * Whether a statement means the same on shards as on one database. It is told from the facts that
 * shardring.describe gives, with no I/O. What is not known to be safe is in doubt.
 */
#pragma once

#include "migrations/meaning/meaning.h"

/* One judge hears all the statements of a script, in order. It starts as {arena, in_script}. */
struct judge {
    struct arena *arena;
    bool in_script;           /* so it may write tables that are not sharded */
    const shardring_key *key; /* if one shard runs it for this key; otherwise NULL */
    bool ties_last;           /* to that key, in the outermost query alone */
    bool before_merge;        /* a second query will combine the shards' rows */
    struct new_table *known;  /* what the script has put in the tables that it made */

    const char *doubt;        /* the first one, as a sentence; NULL if there is none */
    const char *remedy;       /* for that doubt, or NULL */
    const char *merge_hint;   /* how such a second query could do that work; or NULL */
    struct column_uses *uses; /* or NULL */

    /* Of the last statement. */
    const json_t *facts;
    bool writes;
    bool is_whole; /* every shard gives all of its rows, and not a part of them */
    int depth;
};

void judge_statement(struct judge *judge, const json_t *facts);
/* The same for a query whose rows fill the new table with that oid. */
void judge_filling(struct judge *judge, const json_t *facts, int64_t table);
/* For a statement that cannot be seen into, given the list of shardring.touched. */
void judge_touched(struct judge *judge, const json_t *tables);
/* For ALTER ... USING, which may give any column of a new table other values. */
void judge_forget_keys(struct judge *judge);
/* Notes a doubt, unless there is one already. */
void judge_doubt(struct judge *judge, const char *remedy, const char *pattern, ...)
    PRINTF_LIKE(3, 4);
