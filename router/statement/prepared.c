/* Classifying a statement by its first word, and the bounded cache of prepared ones. */
#include "router/statement/prepared.h"

#include <stdlib.h>
#include <string.h>

#include "router/base/text.h"
#include "router/statement/lexer.h"

enum statement_kind statement_kind(const char *sql)
{
    const struct lexeme word = lexer_first_word(sql);

    if (lexer_is_among(word, "select insert update delete merge with values table"))
        return STATEMENT_PLAIN;
    if (lexer_is_among(word, "copy"))
        return STATEMENT_COPY;
    if (lexer_is_among(word, "listen"))
        return STATEMENT_LISTEN;
    return *word.start ? STATEMENT_UTILITY : STATEMENT_EMPTY;
}

void prepared_expire(struct prepared *slot)
{
    if (slot->state == PREPARED_READY)
        slot->state = PREPARED_STALE;
    free(slot->guard);
    free(slot->recheck);
    slot->guard = slot->recheck = NULL;
    slot->runs = 0;
}

static size_t least_recent(const struct statement_cache *cache)
{
    size_t oldest = 0;

    for (size_t i = 1; i < cache->count; i++)
        if (cache->slots[i].last_use < cache->slots[oldest].last_use)
            oldest = i;
    return oldest;
}

static int type_count(const shardring_statement *statement)
{
    return statement->types ? statement->count : 0;
}

static bool holds(const struct prepared *slot, const shardring_statement *statement)
{
    return slot->type_count == type_count(statement) && strcmp(slot->sql, statement->sql) == 0 &&
           (!slot->type_count ||
            memcmp(slot->types, statement->types, (size_t)slot->type_count * sizeof(Oid)) == 0);
}

static bool fill(struct prepared *slot, const shardring_statement *statement)
{
    const size_t size = (size_t)type_count(statement) * sizeof(Oid);
    Oid *types = size ? malloc(size) : NULL;

    if ((size && !types) || !text_set(&slot->sql, statement->sql)) {
        free(types);
        return false;
    }
    free(slot->types);
    slot->types = types ? memcpy(types, statement->types, size) : NULL;
    slot->type_count = type_count(statement);
    return true;
}

struct prepared *statement_cache_slot(struct statement_cache *cache,
                                      const shardring_statement *statement,
                                      const struct prepared *guess)
{
    const bool guessed = guess && holds(guess, statement);
    size_t i = guessed ? (size_t)(guess - cache->slots) : 0;
    const uint32_t hash = guessed
                              ? cache->hashes[i]
                              : shardring_key_text(statement->sql, strlen(statement->sql)).token;

    while (i < cache->count && (cache->hashes[i] != hash || !holds(&cache->slots[i], statement)))
        i++;

    const bool found = i < cache->count;
    if (i == STATEMENT_CACHE_SIZE)
        i = least_recent(cache);

    struct prepared *slot = &cache->slots[i];
    if (!found) {
        if (!fill(slot, statement))
            return NULL;
        prepared_expire(slot);
        snprintf(slot->name, sizeof slot->name, "shardring_%u", (unsigned char)i);
        cache->hashes[i] = hash;
        cache->count += i == cache->count;
    }
    slot->last_use = ++cache->uses;
    return slot;
}

void statement_cache_expire(struct statement_cache *cache)
{
    for (size_t i = 0; i < cache->count; i++)
        prepared_expire(&cache->slots[i]);
}

void statement_cache_free(struct statement_cache *cache)
{
    for (size_t i = 0; i < cache->count; i++) {
        free(cache->slots[i].sql);
        free(cache->slots[i].types);
        free(cache->slots[i].guard);
        free(cache->slots[i].recheck);
    }
}
