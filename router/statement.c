/* Classifying a statement by its first word, and the bounded cache of prepared ones. */
#include "router/statement.h"

#include <stdlib.h>
#include <string.h>

#include "router/text.h"

/* Comments nest in SQL. */
static const char *skip_block_comment(const char *sql)
{
    size_t depth = 0;

    do {
        const bool opens = sql[0] == '/' && sql[1] == '*', closes = sql[0] == '*' && sql[1] == '/';

        depth = depth + opens - closes;
        sql += opens || closes ? 2 : 1;
    } while (depth > 0 && *sql);
    return sql;
}

static const char *first_word(const char *sql)
{
    for (;;) {
        sql += strspn(sql, " \t\n\r\f\v(;");
        if (sql[0] == '-' && sql[1] == '-')
            sql += strcspn(sql, "\r\n");
        else if (sql[0] == '/' && sql[1] == '*')
            sql = skip_block_comment(sql);
        else
            return sql;
    }
}

/* Folds case as SQL does, not as the locale does. */
static bool is_keyword(const char *word, const char *keyword)
{
    while (*keyword && (*word | 0x20) == *keyword)
        word++, keyword++;
    return !*keyword && ((*word | 0x20) < 'a' || (*word | 0x20) > 'z');
}

enum statement_kind statement_kind(const char *sql)
{
    static const char *const plain[] = {"select", "insert", "update", "delete",
                                        "merge",  "with",   "values", "table"};
    const char *word = first_word(sql);

    for (size_t i = 0; i < LENGTH(plain); i++)
        if (is_keyword(word, plain[i]))
            return STATEMENT_PLAIN;
    if (is_keyword(word, "copy"))
        return STATEMENT_COPY;
    return *word ? STATEMENT_UTILITY : STATEMENT_EMPTY;
}

static size_t least_recent(const struct statement_cache *cache)
{
    size_t oldest = 0;

    for (size_t i = 1; i < cache->count; i++)
        if (cache->slots[i].last_use < cache->slots[oldest].last_use)
            oldest = i;
    return oldest;
}

struct prepared *statement_cache_slot(struct statement_cache *cache, const char *sql)
{
    const uint32_t hash = shardring_key_text(sql, strlen(sql)).token;
    size_t i = 0;

    while (i < cache->count && (cache->hashes[i] != hash || strcmp(cache->slots[i].sql, sql) != 0))
        i++;

    const bool found = i < cache->count;
    if (i == STATEMENT_CACHE_SIZE)
        i = least_recent(cache);

    struct prepared *slot = &cache->slots[i];
    if (!found) {
        if (!text_set(&slot->sql, sql))
            return NULL;
        if (slot->state == PREPARED_READY)
            slot->state = PREPARED_STALE;
        snprintf(slot->name, sizeof slot->name, "shardring_%u", (unsigned char)i);
        cache->hashes[i] = hash;
        cache->count += i == cache->count;
    }
    slot->last_use = ++cache->uses;
    return slot;
}

void statement_cache_distrust(struct statement_cache *cache)
{
    for (size_t i = 0; i < cache->count; i++)
        if (cache->slots[i].state == PREPARED_READY)
            cache->slots[i].state = PREPARED_STALE;
}

void statement_cache_free(struct statement_cache *cache)
{
    for (size_t i = 0; i < cache->count; i++)
        free(cache->slots[i].sql);
}
