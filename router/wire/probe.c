/*
 * Asking a silent connection's server whether it is still there, over another connection.
 *
 * Anything but silence counts as alive. A refused login is an answer, a failure on our side proves
 * nothing, and TCP's keepalives find a host that has gone.
 */
#include "router/wire/probe.h"

#include "router/base/conninfo.h"
#include "router/login/connect.h"

bool probe_server(const struct connection *connection, int64_t timeout)
{
    PGconn *postgres = connection->postgres, *probe = NULL;
    PQconninfoOption *options = PQconninfo(postgres);

    /* Its address may list several hosts, or a name with several addresses. */
    if (options && conninfo_set(options, "host", PQhost(postgres)) &&
        conninfo_set(options, "hostaddr", PQhostaddr(postgres)) &&
        conninfo_set(options, "port", PQport(postgres)))
        probe = connect_server(options, timeout);

    const bool answered = PQstatus(probe) == CONNECTION_OK || PQstatus(probe) == CONNECTION_BAD;

    PQfinish(probe);
    PQconninfoFree(options);
    return answered || connection_has_input(connection);
}
