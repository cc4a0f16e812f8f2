/* Splitting a DSN into its place, its user and its secrets. */
#include "router/address.h"

#include <stdlib.h>

#include "router/conninfo.h"
#include "router/text.h"

bool address_parse(const char *dsn, struct address *address, shardring_error **error)
{
    PQconninfoOption *options = conninfo_parse(dsn, error);

    *address = (struct address){0};
    if (!options)
        return false;
    address->place = conninfo_format(options, CONNINFO_PLACE);
    address->secrets = conninfo_format(options, CONNINFO_SECRETS);

    const bool ok = address->place && address->secrets &&
                    text_set(&address->user, conninfo_get(options, "user")) &&
                    (*address->secrets || text_set(&address->secrets, NULL));
    PQconninfoFree(options);
    if (!ok)
        address_free(address);
    return ok || fail_no_memory(error);
}

void address_free(struct address *address)
{
    if (!address)
        return;
    free(address->place);
    free(address->user);
    free(address->secrets);
    *address = (struct address){0};
}

static bool complete(PQconninfoOption *options, const PQconninfoOption *used, PGconn *connection)
{
    static const char *const keywords[] = {"host", "hostaddr", "port"};

    for (size_t i = 0; i < LENGTH(keywords); i++)
        if (!conninfo_default(options, keywords[i], conninfo_get(used, keywords[i])))
            return false;
    return (conninfo_get(options, "hostaddr") ||
            conninfo_default(options, "host", PQhost(connection))) &&
           conninfo_default(options, "dbname", PQdb(connection));
}

char *address_complete(const char *place, PGconn *connection)
{
    PQconninfoOption *options = conninfo_parse(place, NULL), *used = PQconninfo(connection);
    char *completed = NULL;

    /* A service is named so that each host can say for itself where that is. */
    if (options && used &&
        (conninfo_get(options, "service") || complete(options, used, connection)))
        completed = conninfo_format(options, CONNINFO_PLACE);
    PQconninfoFree(options);
    PQconninfoFree(used);
    return completed;
}

char *address_of_connection(PGconn *connection)
{
    PQconninfoOption *used = PQconninfo(connection);
    char *address = used ? conninfo_format(used, CONNINFO_PLACE | CONNINFO_USER) : NULL;

    PQconninfoFree(used);
    return address;
}
