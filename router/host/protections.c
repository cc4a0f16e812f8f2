/* Finding the protections that this host asks for, and choosing the stricter of two. */
#include "router/host/protections.h"

#include <stdlib.h>
#include <string.h>

#include "router/base/conninfo.h"
#include "router/base/text.h"

/* Weakest first. */
static const struct scale {
    const char *keyword, *levels[7];
} scales[] = {
    {"sslmode", {"disable", "allow", "prefer", "require", "verify-ca", "verify-full"}},
    {"channel_binding", {"disable", "prefer", "require"}},
    {"ssl_min_protocol_version", {"TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"}},
};

/* An unknown level is the highest, so that a misspelt one reaches libpq, which refuses it. */
static size_t rank(const struct scale *scale, const char *level)
{
    size_t rank = 0;

    while (scale->levels[rank] && strcasecmp(scale->levels[rank], level) != 0)
        rank++;
    return rank;
}

static bool gives_way(const char *value, const PQconninfoOption *asked)
{
    for (const struct scale *scale = scales; value && scale < scales + LENGTH(scales); scale++)
        if (strcmp(scale->keyword, asked->keyword) == 0)
            return rank(scale, value) < rank(scale, asked->val);
    return !value || conninfo_part(asked) != CONNINFO_TRUST;
}

bool protections_raise(PQconninfoOption *options, const char *keywords, shardring_error **error)
{
    if (!keywords || !*keywords)
        return true;

    PQconninfoOption *asked = conninfo_parse(keywords, error);
    bool ok = asked != NULL;

    for (const PQconninfoOption *option = asked; ok && option->keyword; option++)
        if (option->val && gives_way(conninfo_get(options, option->keyword), option))
            ok = conninfo_set(options, option->keyword, option->val) || fail_no_memory(error);
    PQconninfoFree(asked);
    return ok;
}

/* A default that is built into libpq does not count as asked for. */
static bool is_asked_for(const PQconninfoOption *option)
{
    return option->val && (!text_equal(option->val, option->compiled) ||
                           (option->envvar && getenv(option->envvar)));
}

char *protections_of_host(const char *service, shardring_error **error)
{
    PQconninfoOption *defaults = conninfo_defaults(service, error);

    if (!defaults)
        return NULL;
    for (PQconninfoOption *option = defaults; option->keyword; option++) {
        if (!is_asked_for(option)) {
            free(option->val);
            option->val = NULL;
        }
    }

    char *keywords = conninfo_format(defaults, CONNINFO_PROTECTIONS);
    PQconninfoFree(defaults);
    if (!keywords)
        fail_no_memory(error);
    return keywords;
}

char *protections_of(const char *dsn, shardring_error **error)
{
    PQconninfoOption *options = conninfo_parse(dsn, error);
    const char *service = options ? conninfo_get(options, "service") : NULL;
    char *inherited = service ? protections_of_host(service, error) : NULL, *keywords = NULL;

    /* As in libpq, the system's certificates imply verify-full. */
    if (options && (inherited || !service) &&
        !(conninfo_fill(options, inherited) &&
          (!text_equal(conninfo_get(options, "sslrootcert"), "system") ||
           conninfo_default(options, "sslmode", "verify-full")) &&
          (keywords = conninfo_format(options, CONNINFO_PROTECTIONS))))
        fail_no_memory(error);
    free(inherited);
    PQconninfoFree(options);
    return keywords;
}
