/*
 * What the judge's files share.
 *
 * Rows are either whole, when a shard computes all of them, or split, when each shard computes its
 * own part and the parts together are one database's rows. A column is a key if each of its values
 * belongs to the shard that computes the row. So rows with equal keys are on one shard, and a shard
 * can join them, group them or number them by itself.
 *
 * When one shard runs the statement for a key, a constant that equals that key is a key too. What
 * is tied to it is whole, and the statement's rows must be. Only doubts on where rows are count.
 */
#pragma once

#include "migrations/meaning/judge.h"

enum key { KEY_NO, KEY_OR_NULL, KEY_YES };

/* The rows of a table or of a query. */
struct rows {
    bool is_split;
    enum key *keys; /* by column, from 0; there may be fewer than columns */
    size_t count;
    /* Why whole rows may not be the same on two shards, as with random(); or NULL. */
    const char *chance;
};

/* An entry of a query's range table. */
struct source {
    struct rows rows;
    /* Sources that equal keys have tied together share a group. Group 0 is for whole ones. */
    int group;
};

/* A query that is being judged. */
struct scope {
    struct judge *judge;
    struct scope *outer;
    const json_t *query;
    struct source *sources; /* from 1, as in the tree */
    int count;
    struct rows *ctes; /* as in its cteList */

    const char *chance;       /* that its own expressions and clauses bring in */
    const char *input_chance; /* that of its whole sources and subqueries */
    bool is_per_row;          /* it is computed anew for each split row of an outer query */
};

/* A value that may be a key, and where it comes from. */
struct term {
    enum key key;
    struct source *source;
    bool is_outer;
};

/* PostgreSQL's own numbers, which are the same from 15 to 18. */
enum command { COMMAND_SELECT = 1, COMMAND_UPDATE, COMMAND_INSERT, COMMAND_DELETE, COMMAND_MERGE };
enum join { JOIN_INNER, JOIN_LEFT, JOIN_FULL, JOIN_RIGHT };

/* The sources from `first` to `last`, which are one side of a join. */
struct side {
    int first, last;
};

enum { SUBLINK_ANY = 2, SUBLINK_VALUE = 4, SUBLINK_ARRAY = 6 };

/* Who gets a query's rows. An array keeps their order. */
enum reader { READER_USER, READER_QUERY, READER_ARRAY };

/* Keeps the first reason. */
static inline void note_chance(const char **noted, const char *chance)
{
    *noted = *noted ? *noted : chance;
}

/* keys.c */

struct rows keys_rows(struct judge *judge, bool is_split, size_t count);
/* Of the column with that number, from 1. */
enum key keys_at(struct rows rows, int number);
/* The rows of both together, in new memory. A column is a key if it is one in both. */
struct rows keys_in_common(struct judge *judge, struct rows one, struct rows other);
/* NULL if the tree has no such entry. */
struct source *keys_source(const struct scope *scope, int index);
const json_t *keys_function(const struct scope *scope, const json_t *node, const char *field);
bool keys_have_type(const json_t *oid);
struct term keys_term(const struct scope *scope, const json_t *expression);
/* Rows whose columns are these expressions, or the expressions of these target entries. */
struct rows keys_of_list(const struct scope *scope, const json_t *list);
/* Whether a GROUP BY, DISTINCT or PARTITION BY list of the scope's query has a key. */
bool keys_among(const struct scope *scope, const json_t *clauses);
/* The constant that the scope's WHERE gives a key, so that one shard has all the rows; or NULL. */
const json_t *keys_fixed(const struct scope *scope);
/* For a keyed statement: marks what stands for a key of the subquery's whole rows as a key. */
void keys_mark(json_t *link, struct rows rows);
/* Whether the test of an IN compares a key with a key of the subquery's rows. */
bool keys_match(const struct scope *scope, const json_t *test, struct rows rows);
/* Ties the sources that the condition joins by their keys. `node` is a JOINEXPR, or NULL. */
void keys_join(struct scope *scope, enum join join, struct side left, struct side right,
               const json_t *condition, const json_t *node);
/* Notes that the side's keys may be NULL from here on. */
void keys_allow_nulls(struct scope *scope, struct side side);
/* Whether any of the side's sources is split. All that are must have been tied together. */
bool keys_are_split(struct scope *scope, struct side side);

/* clauses.c */

/* Split rows that the scope's query looks at together must all be on one shard. */
void clauses_check_split(struct scope *scope, enum reader reader);
/* Why its whole rows may not be the same on two shards; or NULL. */
const char *clauses_chance_of_whole(struct scope *scope, enum reader reader);
/* Whether rows that tie in that order are equal in all of those target entries. */
bool clauses_sort_all(const json_t *targets, const json_t *order);

/* nodes.c */

/* Checks a node that is not a subquery, without its operands. */
void nodes_check(struct scope *scope, const json_t *node);

/* cuts.c */

/* Notes the column that the node may cut short, and the sequences whose ids it computes on. */
void cuts_note(const struct scope *scope, const json_t *node);

/* tables.c */

/* The rows of a table, which the statement reads, or else writes. */
struct rows tables_rows(struct judge *judge, const json_t *table, bool is_written);
/*
 * Checks the scope's write to the table, and notes what that leaves in a new one. `given` are the
 * rows of its FROM and WHERE.
 */
void tables_write(struct scope *scope, const json_t *table, struct rows given);
void tables_fill(struct judge *judge, int64_t oid, struct rows rows);
