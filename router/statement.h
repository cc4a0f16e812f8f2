/* What the router needs to know of a statement's text, and the statements prepared on a server. */
#pragma once

#include "router/error.h"

enum statement_kind {
    STATEMENT_PLAIN,   /* SELECT, INSERT and their like, which cannot end a transaction */
    STATEMENT_UTILITY, /* anything else, such as a CALL that might commit */
    STATEMENT_COPY,
    STATEMENT_EMPTY,
};

enum statement_kind statement_kind(const char *sql);
/* Past any white space and comments. */
const char *sql_skip_blanks(const char *at);

enum { STATEMENT_CACHE_SIZE = 128 };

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
};

/* One connection's. Starts as {0}. */
struct statement_cache {
    uint32_t hashes[STATEMENT_CACHE_SIZE]; /* apart from the slots, to be searched quickly */
    struct prepared slots[STATEMENT_CACHE_SIZE];
    size_t count;
    uint64_t uses;
};

/* The statement's slot, taken from the one unused for longest if need be. NULL without memory. */
struct prepared *statement_cache_slot(struct statement_cache *cache,
                                      const shardring_statement *statement);
/* Has every statement prepared afresh before its next use. */
void statement_cache_distrust(struct statement_cache *cache);
void statement_cache_free(struct statement_cache *cache);
