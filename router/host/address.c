/* Splitting a DSN into its place, its user, its credentials and its protections. */
#include "router/host/address.h"

#include <stdlib.h>

#include "router/base/conninfo.h"
#include "router/base/text.h"
#include "router/host/protections.h"

/* A service that this host lacks is left for the connection to report. */
static bool find_defaults(struct address *address, const PQconninfoOption *options)
{
    char *all = conninfo_format(options, CONNINFO_ALL);
    char *login = conninfo_format(options, CONNINFO_LOGIN);
    PQconninfoOption *defaults = conninfo_defaults(conninfo_get(options, "service"), NULL);
    bool ok = all && login;

    if (ok && defaults && *login && !address->user)
        ok = text_set(&address->holder, conninfo_get(defaults, "user"));
    if (ok)
        address->protections =
            defaults ? protections_of(all, NULL) : conninfo_format(options, CONNINFO_PROTECTIONS);
    PQconninfoFree(defaults);
    free(login);
    free(all);
    return address->protections != NULL;
}

bool address_parse(const char *dsn, struct address *address, shardring_error **error)
{
    PQconninfoOption *options = conninfo_parse(dsn, error);
    bool ok = options && conninfo_anchor(options, error);

    *address = (struct address){0};
    if (ok) {
        address->place = conninfo_format(options, CONNINFO_SHARED);
        address->secrets = conninfo_format(options, CONNINFO_CREDENTIALS);
        ok = (address->place && address->secrets &&
              text_set(&address->user, conninfo_get(options, "user")) &&
              (*address->secrets || text_set(&address->secrets, NULL)) &&
              find_defaults(address, options)) ||
             fail_no_memory(error);
    }
    PQconninfoFree(options);
    if (!ok)
        address_free(address);
    return ok;
}

void address_free(struct address *address)
{
    free(address->place);
    free(address->user);
    free(address->secrets);
    free(address->holder);
    free(address->protections);
    *address = (struct address){0};
}

static bool complete(PQconninfoOption *options, const PQconninfoOption *defaults,
                     PGconn *connection)
{
    static const char *const keywords[] = {"host", "hostaddr", "port"};

    for (size_t i = 0; i < LENGTH(keywords); i++)
        if (!conninfo_default(options, keywords[i], conninfo_get(defaults, keywords[i])))
            return false;
    return (conninfo_get(options, "hostaddr") ||
            conninfo_default(options, "host", PQhost(connection))) &&
           conninfo_default(options, "dbname", PQdb(connection));
}

char *address_complete(const char *place, PGconn *connection)
{
    PQconninfoOption *options = conninfo_parse(place, NULL);
    /* Not the connection's own options, which lack the addresses that were silent. */
    PQconninfoOption *defaults = conninfo_defaults(NULL, NULL);
    char *completed = NULL;

    /* A service is named so that each host can say for itself where that is. */
    if (options && defaults &&
        (conninfo_get(options, "service") || complete(options, defaults, connection)))
        completed = conninfo_format(options, CONNINFO_SHARED);
    PQconninfoFree(options);
    PQconninfoFree(defaults);
    return completed;
}
