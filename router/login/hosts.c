/* Taking one address out of a connection's hosts, where a host's name may stand for several. */
#include "router/login/hosts.h"

#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "router/base/conninfo.h"
#include "router/base/text.h"

enum { HOST, ADDRESS, PORT, LISTS };
static const char *const keywords[LISTS] = {"host", "hostaddr", "port"};

/* The lists that are being built. */
struct remainder {
    char *lists[LISTS];
    bool changed, failed;
};

static size_t list_length(const char *list)
{
    size_t length = 1;

    for (; list && (list = strchr(list, ',')); list++)
        length++;
    return length;
}

static size_t host_count(const PQconninfoOption *options)
{
    const char *addresses = conninfo_get(options, "hostaddr");

    return list_length(addresses ? addresses : conninfo_get(options, "host"));
}

bool hosts_are_several(const PQconninfoOption *options)
{
    return host_count(options) > 1;
}

/* A list's last item stands for all that would follow, as one port does for every host. */
static char *list_item(const char *list, size_t index)
{
    for (; list && index > 0 && strchr(list, ','); index--)
        list = strchr(list, ',') + 1;
    return text_format("%.*s", list ? (int)strcspn(list, ",") : 0, list ? list : "");
}

static const char *port_or_default(const char *port)
{
    return *port ? port : "5432";
}

static void keep(struct remainder *rest, const char *host, const char *address, const char *port)
{
    const char *const items[LISTS] = {host, address, port_or_default(port)};

    for (size_t i = 0; i < LISTS; i++) {
        char *before = rest->lists[i];

        rest->lists[i] = before ? text_format("%s,%s", before, items[i]) : strdup(items[i]);
        rest->failed |= !rest->lists[i];
        free(before);
    }
}

/* The name stays beside each address, for the server's certificate and for ~/.pgpass. */
static void keep_other_addresses(struct remainder *rest, char *const entry[LISTS],
                                 const char *silent)
{
    struct addrinfo *found = NULL;

    rest->changed |= !*entry[ADDRESS];
    if (!*silent || getaddrinfo(*entry[ADDRESS] ? entry[ADDRESS] : entry[HOST], NULL,
                                &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return; /* a Unix socket has no other address */
    for (const struct addrinfo *at = found; at; at = at->ai_next) {
        char address[NI_MAXHOST];

        if (getnameinfo(at->ai_addr, at->ai_addrlen, address, sizeof address, NULL, 0,
                        NI_NUMERICHOST) != 0)
            continue;
        if (strcspn(address, "%") == strlen(silent) && !strncmp(address, silent, strlen(silent)))
            rest->changed = true; /* libpq leaves out the zone, as in fe80::1%eth0 */
        else
            keep(rest, entry[HOST], address, entry[PORT]);
    }
    freeaddrinfo(found);
}

/* An entry with neither a host nor an address is libpq's default socket. */
static bool is_entry_of(char *const entry[LISTS], const PGconn *connection)
{
    const char *host = *entry[HOST] ? entry[HOST] : entry[ADDRESS];

    return strcmp(port_or_default(entry[PORT]), port_or_default(PQport(connection))) == 0 &&
           (*host ? strcmp(host, PQhost(connection)) == 0 : !*PQhostaddr(connection));
}

bool hosts_leave_out(PQconninfoOption *options, const PQconninfoOption *used, const PGconn *silent)
{
    struct remainder rest = {0};

    for (size_t index = 0; index < host_count(used); index++) {
        char *entry[LISTS];

        for (size_t i = 0; i < LISTS; i++)
            entry[i] = list_item(conninfo_get(used, keywords[i]), index);
        if (!entry[HOST] || !entry[ADDRESS] || !entry[PORT])
            rest.failed = true;
        else if (is_entry_of(entry, silent))
            keep_other_addresses(&rest, entry, PQhostaddr(silent));
        else
            keep(&rest, entry[HOST], entry[ADDRESS], entry[PORT]);
        for (size_t i = 0; i < LISTS; i++)
            free(entry[i]);
    }

    bool left = rest.changed && !rest.failed && rest.lists[PORT];
    for (size_t i = 0; i < LISTS; i++) {
        left = left && conninfo_set(options, keywords[i], rest.lists[i]);
        free(rest.lists[i]);
    }
    return left;
}
