/* Parsing, editing and printing libpq's connection options. */
#include "router/conninfo.h"

#include <stdlib.h>
#include <string.h>

#include "router/text.h"

static bool fail_dsn(shardring_error **error, const char *dsn, const char *reason)
{
    /* libpq quotes the text that puzzles it, which can be any piece of a password. */
    const bool secret = strchr(dsn, '@') || strcasestr(dsn, "pass");
    const int length = (int)strcspn(reason, secret ? "\"\n" : "\n");

    fail(error, SHARDRING_MISUSE, "invalid connection string: %.*s%s", length, reason,
         reason[length] == '"' ? "..." : "");
    return error_hint(error, "Write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with %%40 for @ "
                             "and %%2F for / in a password, or \"host=HOST dbname=DATABASE\".");
}

/* A stray @ or / in a URI's password leaves the rest of it in the host or the port. */
static const char *find_flaw(const PQconninfoOption *options)
{
    const char *host = conninfo_get(options, "host"), *port = conninfo_get(options, "port");

    if (host && host[0] != '/' && host[0] != '@' && strchr(host, '@'))
        return "the host's name contains @";
    if (port && port[strspn(port, "0123456789, ")])
        return "the port is not a number";
    return NULL;
}

/* libpq reads mysql://db or jdbc:postgresql://db as keywords, and complains of a missing "=". */
static bool has_foreign_scheme(const char *dsn)
{
    const char *end = strstr(dsn, "://");

    return end && strcspn(dsn, "= ") > (size_t)(end - dsn) &&
           strncmp(dsn, "postgres://", strlen("postgres://")) != 0 &&
           strncmp(dsn, "postgresql://", strlen("postgresql://")) != 0;
}

PQconninfoOption *conninfo_parse(const char *dsn, shardring_error **error)
{
    const bool bare = *dsn && !strpbrk(dsn, "=:/@ \t\n");
    char *complaint = NULL;
    PQconninfoOption *options = PQconninfoParse(bare ? "" : dsn, &complaint);
    const char *flaw = options ? find_flaw(options) : complaint;

    if (options && !flaw && (!bare || conninfo_set(options, "dbname", dsn)))
        return options;
    if (flaw)
        fail_dsn(error, dsn, has_foreign_scheme(dsn) ? "a URI must start with postgres://" : flaw);
    else
        fail_no_memory(error);
    PQfreemem(complaint);
    PQconninfoFree(options);
    return NULL;
}

const char *conninfo_get(const PQconninfoOption *options, const char *keyword)
{
    for (const PQconninfoOption *option = options; option->keyword; option++)
        if (strcmp(option->keyword, keyword) == 0)
            return option->val && *option->val ? option->val : NULL;
    return NULL;
}

bool conninfo_set(PQconninfoOption *options, const char *keyword, const char *value)
{
    for (PQconninfoOption *option = options; option->keyword; option++)
        if (strcmp(option->keyword, keyword) == 0)
            return text_set(&option->val, value);
    return true;
}

bool conninfo_default(PQconninfoOption *options, const char *keyword, const char *value)
{
    return conninfo_get(options, keyword) || conninfo_set(options, keyword, value);
}

static unsigned part_of(const PQconninfoOption *option)
{
    if (option->dispchar[0] == '*' || strncmp(option->keyword, "scram_", 6) == 0)
        return CONNINFO_SECRETS;
    return strcmp(option->keyword, "user") == 0 ? CONNINFO_USER : CONNINFO_PLACE;
}

static bool is_wanted(const PQconninfoOption *option, unsigned parts)
{
    return option->val && *option->val && (part_of(option) & parts);
}

static char *append_option(char *end, const PQconninfoOption *option)
{
    const char *quote = strpbrk(option->val, " \t\n\v\f\r'\\") ? "'" : "";

    end = stpcpy(stpcpy(stpcpy(end, option->keyword), "="), quote);
    for (const char *next = option->val; *next; next++) {
        if (*next == '\'' || *next == '\\')
            *end++ = '\\';
        *end++ = *next;
    }
    return stpcpy(end, quote);
}

/* No sqlite3_str here: a forked child connects, and may have inherited SQLite's mutex locked. */
char *conninfo_format(const PQconninfoOption *options, unsigned parts)
{
    size_t most = 1;

    for (const PQconninfoOption *option = options; option->keyword; option++)
        if (is_wanted(option, parts))
            most += strlen(option->keyword) + strlen(" =''") + 2 * strlen(option->val);

    char *text = calloc(most, 1), *end = text;
    for (const PQconninfoOption *option = options; text && option->keyword; option++)
        if (is_wanted(option, parts))
            end = append_option(stpcpy(end, end == text ? "" : " "), option);
    return text;
}
