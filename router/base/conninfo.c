/* Parsing, editing and printing libpq's connection options. */
#include "router/base/conninfo.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "router/base/text.h"

/* Any other keyword is part of the place, unless libpq marks it as a secret. */
static const struct keyword {
    const char *name;
    enum conninfo_part part;
    bool is_file;
} known_keywords[] = {
    {"user", CONNINFO_USER, false},
    {"scram_client_key", CONNINFO_SECRETS, false},
    {"scram_server_key", CONNINFO_SECRETS, false},

    {"passfile", CONNINFO_LOGIN, true},
    {"servicefile", CONNINFO_LOGIN, true},
    {"sslcert", CONNINFO_LOGIN, true},
    {"sslkey", CONNINFO_LOGIN, true},
    {"sslkeylogfile", CONNINFO_LOGIN, true},
    {"sslcertmode", CONNINFO_LOGIN, false},
    {"gssdelegation", CONNINFO_LOGIN, false},
    {"oauth_client_id", CONNINFO_LOGIN, false},

    {"sslrootcert", CONNINFO_TRUST, true},
    {"sslcrl", CONNINFO_TRUST, true},
    {"sslcrldir", CONNINFO_TRUST, true},

    {"sslmode", CONNINFO_DEMANDS, false},
    {"sslnegotiation", CONNINFO_DEMANDS, false},
    {"sslcompression", CONNINFO_DEMANDS, false},
    {"sslsni", CONNINFO_DEMANDS, false},
    {"ssl_min_protocol_version", CONNINFO_DEMANDS, false},
    {"ssl_max_protocol_version", CONNINFO_DEMANDS, false},
    {"min_protocol_version", CONNINFO_DEMANDS, false},
    {"channel_binding", CONNINFO_DEMANDS, false},
    {"require_auth", CONNINFO_DEMANDS, false},
    {"requirepeer", CONNINFO_DEMANDS, false},
    {"gssencmode", CONNINFO_DEMANDS, false},
    {"krbsrvname", CONNINFO_DEMANDS, false},
    {"oauth_issuer", CONNINFO_DEMANDS, false},

    {NULL, CONNINFO_PLACE, false},
};

static const struct keyword *keyword_of(const PQconninfoOption *option)
{
    const struct keyword *keyword = known_keywords;

    while (keyword->name && strcmp(keyword->name, option->keyword) != 0)
        keyword++;
    return keyword;
}

enum conninfo_part conninfo_part(const PQconninfoOption *option)
{
    return option->dispchar[0] == '*' ? CONNINFO_SECRETS : keyword_of(option)->part;
}

bool conninfo_is_dsn(const char *text)
{
    static const char *const secrets[] = {"password", "pwd", "client_secret", "scram_client_key",
                                          "scram_server_key"};
    const char *scheme = strstr(text, "://"), *colon = scheme ? strchr(scheme + 1, ':') : NULL;

    for (size_t i = 0; i < LENGTH(secrets); i++) {
        for (const char *at = text; (at = strcasestr(at, secrets[i]));) {
            at += strlen(secrets[i]);
            if (at[strspn(at, " \t\r\n")] == '=')
                return true;
        }
    }
    return strcasestr(text, "postgres:/") || strcasestr(text, "postgresql:/") ||
           (colon && strchr(colon, '@'));
}

static bool fail_dsn(shardring_error **error, const char *dsn, const char *reason)
{
    /* libpq quotes the text that it cannot parse, which can be any piece of a password. */
    const bool secret = strchr(dsn, '@') || strcasestr(dsn, "pass") || conninfo_is_dsn(dsn);
    const int length = (int)strcspn(reason, secret ? "\"\n" : "\n");

    fail(error, SHARDRING_MISUSE, "invalid connection string: %.*s%s", length, reason,
         reason[length] == '"' ? "..." : "");
    return error_hint(error, "Write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with %%40 for @ "
                             "and %%2F for / in a password, or \"host=HOST dbname=DATABASE\".");
}

/* In postgres://me:12/34@host/db, libpq takes the password for a port and a database. */
static bool has_stray_at(const char *dsn)
{
    const char *scheme = strstr(dsn, "://"), *login = scheme ? scheme + strlen("://") : "";
    const size_t slash = strcspn(login, "/");

    return strncmp(dsn, "postgres", strlen("postgres")) == 0 && strcspn(login, ":") < slash &&
           memchr(login + slash, '@', strcspn(login + slash, "?"));
}

/* A typing mistake can leave a password in a value that errors and the shared map would show. */
static const char *find_flaw(const char *dsn, const PQconninfoOption *options)
{
    const char *host = conninfo_get(options, "host"), *port = conninfo_get(options, "port");

    if (host && host[0] != '/' && host[0] != '@' && strchr(host, '@'))
        return "the host's name contains @";
    if (port && port[strspn(port, "0123456789, ")])
        return "the port is not a number";
    if (has_stray_at(dsn))
        return "the database's name contains @";
    for (const PQconninfoOption *option = options; option->keyword; option++)
        if (option->val && conninfo_part(option) != CONNINFO_SECRETS &&
            strcmp(option->keyword, "options") != 0 && conninfo_is_dsn(option->val))
            return "a value is empty, or runs into a password";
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
    const char *flaw = options ? find_flaw(bare ? "" : dsn, options) : complaint;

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

bool conninfo_fill(PQconninfoOption *options, const char *keywords)
{
    shardring_error *flaw = NULL;
    PQconninfoOption *parsed = keywords ? conninfo_parse(keywords, &flaw) : NULL;
    bool ok = shardring_error_code(flaw) != SHARDRING_NO_MEMORY;

    for (const PQconninfoOption *option = parsed; ok && option && option->keyword; option++)
        ok = !option->val || conninfo_default(options, option->keyword, option->val);
    PQconninfoFree(parsed);
    shardring_error_free(flaw);
    return ok;
}

/*
 * libpq reads a named service only in order to connect. It is given a value that it refuses after
 * that, before it opens a socket, and a password, so that it leaves ~/.pgpass alone.
 */
PQconninfoOption *conninfo_defaults(const char *service, shardring_error **error)
{
    const char *const keywords[] = {"service", "target_session_attrs", "password", NULL};
    PGconn *refused = PQconnectStartParams(keywords, (const char *const[]){service, "-", "-"}, 0);
    PQconninfoOption *options = refused ? PQconninfo(refused) : NULL;

    if (!options) {
        fail_no_memory(error);
    } else if (!conninfo_get(options, "target_session_attrs")) {
        fail_postgres(error, refused, NULL);
        error_sqlstate(error, "08001");
        error_hint(error, "Check this host's service file, and PGSERVICE.");
        PQconninfoFree(options);
        options = NULL;
    }
    PQfinish(refused);
    return options;
}

void conninfo_keep(PQconninfoOption *options, unsigned parts)
{
    for (PQconninfoOption *option = options; option->keyword; option++) {
        if (!(conninfo_part(option) & parts)) {
            free(option->val);
            option->val = NULL;
        }
    }
}

/* sslrootcert=system and sslkey=ENGINE:KEY name no file. */
static bool is_relative_path(const PQconninfoOption *option)
{
    return keyword_of(option)->is_file && option->val && *option->val && *option->val != '/' &&
           strcmp(option->val, "system") != 0 &&
           !(strcmp(option->keyword, "sslkey") == 0 && strchr(option->val, ':'));
}

bool conninfo_anchor(PQconninfoOption *options, shardring_error **error)
{
    for (PQconninfoOption *option = options; option->keyword; option++) {
        if (!is_relative_path(option))
            continue;

        char *directory = getcwd(NULL, 0);
        char *path = directory ? text_format("%s/%s", directory, option->val) : NULL;

        free(directory);
        if (!path)
            return fail(error, SHARDRING_MISUSE, "cannot find the file of %s: %s", option->keyword,
                        strerror(errno));
        free(option->val);
        option->val = path;
    }
    return true;
}

static bool is_wanted(const PQconninfoOption *option, unsigned parts)
{
    return option->val && *option->val && (conninfo_part(option) & parts);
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
