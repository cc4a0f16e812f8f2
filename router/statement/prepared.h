/* What the router needs to know of a statement's text, and the statements prepared on a server. */
#pragma once

#include "router/base/error.h"

enum statement_kind {
    STATEMENT_PLAIN,   /* SELECT, INSERT and their like, which cannot end a transaction */
    STATEMENT_UTILITY, /* anything else, such as a CALL that might commit */
    STATEMENT_COPY,
    STATEMENT_LISTEN,
    STATEMENT_EMPTY,
};

enum statement_kind statement_kind(const char *sql);

enum { STATEMENT_CACHE_SIZE = 256 };

enum prepared_state {
    PREPARED_ABSENT, /* the server has nothing of this name */
    PREPARED_SENT,   /* the steps behind it in the pipeline can use it, or else are skipped */
    PREPARED_READY,
    PREPARED_STALE, /* the server may have something of this name, which must go first */
};

/* A slot of the cache. Its name on the server comes from its place, and never changes. */
struct prepared {
    char *sql;
    Oid *types; /* of the parameters, as the caller declared them; or NULL */
    int type_count;
    uint64_t last_use;
    enum prepared_state state;
    char name[sizeof "shardring_000"];

    /* Of a caller's statement: what shardring.inspect() has said. */
    char *guard;   /* the SQL to run before it; while NULL, it runs unprepared */
    char *recheck; /* the SQL to run after a stateless write; or NULL */
    const struct prepared *guard_slot, *recheck_slot; /* where those were last */
    bool stateless;
    unsigned runs; /* without a guard */

    uint64_t stamp; /* of a guard: the one that it returned last */
};

/* Has it inspected and prepared again. */
void prepared_expire(struct prepared *slot);

/* One connection's. Starts as {0}. */
struct statement_cache {
    uint32_t hashes[STATEMENT_CACHE_SIZE]; /* apart from the slots, to be searched quickly */
    struct prepared slots[STATEMENT_CACHE_SIZE];
    size_t count;
    uint64_t uses;
};

/*
 * The statement's slot, taken from the one unused for longest if need be. NULL without memory.
 * `guess` may be NULL, and if it is right saves the search.
 */
struct prepared *statement_cache_slot(struct statement_cache *cache,
                                      const shardring_statement *statement,
                                      const struct prepared *guess);
/* Has every statement prepared again before its next use. */
void statement_cache_expire(struct statement_cache *cache);
void statement_cache_free(struct statement_cache *cache);
