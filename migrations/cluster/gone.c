/*
 * Telling a shard that is gone from one that this host merely fails to log in to.
 *
 * Each host of each address is tried alone, and first with a bare socket: libpq reports a failed
 * TLS handshake and an unknown name just as it reports a server that is down.
 */
#include "migrations/cluster/gone.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "router/base/conninfo.h"
#include "router/base/text.h"
#include "router/login/connect.h"
#include "router/map/identity.h"

/* Not connect_timeout, which this host may have set too low. */
enum { CONNECT_TIMEOUT_MS = 5000 };

/* Of several verdicts, the last in this list holds. */
enum verdict { GONE, UNKNOWN, ANSWERS };

struct inquiry {
    struct arena arena;
    struct cluster *cluster;
    const struct shard *shard;
    const char *database; /* as the map names it, or NULL */
    struct lines facts;
};

static const char *const place_keywords[] = {"host", "hostaddr", "port", "dbname"};

static enum verdict worse(enum verdict one, enum verdict other)
{
    return one > other ? one : other;
}

static enum verdict connect_to(int family, const struct sockaddr *address, socklen_t size)
{
    struct pollfd wait = {socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), POLLOUT,
                          0};
    int problem = wait.fd < 0 || connect(wait.fd, address, size) != 0 ? errno : 0;

    if (problem == EINPROGRESS) {
        const int ready = poll(&wait, 1, CONNECT_TIMEOUT_MS);

        problem = ready == 0 ? ETIMEDOUT : EINTR;
        if (ready > 0)
            getsockopt(wait.fd, SOL_SOCKET, SO_ERROR, &problem, &(socklen_t){sizeof problem});
    }
    if (wait.fd >= 0)
        close(wait.fd);
    if (problem == ECONNREFUSED || problem == ETIMEDOUT || problem == EHOSTUNREACH ||
        problem == ENOENT)
        return GONE;
    return problem ? UNKNOWN : ANSWERS;
}

static enum verdict connect_to_socket(const char *directory, const char *port)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const size_t length = (size_t)snprintf(address.sun_path, sizeof address.sun_path,
                                           "%s/.s.PGSQL.%s", directory, port);

    if (length >= sizeof address.sun_path)
        return UNKNOWN;
    if (*directory == '@')
        address.sun_path[0] = '\0';
    return connect_to(AF_UNIX, (const struct sockaddr *)&address,
                      (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length));
}

/* A name may also have an address of a family that this host has no network for. */
static enum verdict connect_to_host(const char *host, const char *port)
{
    struct addrinfo *found = NULL;
    enum verdict verdict = UNKNOWN;

    if (*host == '/' || *host == '@')
        return connect_to_socket(host, port);
    if (getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return UNKNOWN;
    for (const struct addrinfo *at = found; at && verdict != ANSWERS; at = at->ai_next) {
        const enum verdict next = connect_to(at->ai_family, at->ai_addr, at->ai_addrlen);

        verdict = next == UNKNOWN ? verdict : next;
    }
    freeaddrinfo(found);
    return verdict;
}

/* Whether the server itself says that this database does not exist, or is not the shard. */
static bool says_it_is_missing(struct inquiry *inquiry, const char *dsn, bool own)
{
    struct cluster *cluster = inquiry->cluster;
    SCOPED(error_clear) shardring_error *failure = NULL;
    PGconn *connection = (own ? keyring_connect_own : keyring_connect_at)(
        cluster->keyring, inquiry->shard, dsn, "shardctl", &failure);
    bool missing = error_has_sqlstate(failure, SQLSTATE_NO_DATABASE);
    struct session *session = session_start(connection, inquiry->shard->name, cluster->watches,
                                            cluster_stop_check(cluster), &failure);

    if (session) {
        const enum identity identity =
            identity_compare(session_query(session, IDENTITY_QUERY, NULL, &failure),
                             cluster->map->cluster, inquiry->shard->name);

        missing = error_has_sqlstate(failure, "42P01") || identity == IS_OTHER_CLUSTER ||
                  identity == IS_OTHER_SHARD;
    } else if (!missing) {
        lines_add(&inquiry->facts, "%s", shardring_error_message(failure));
    }
    session_close(session);
    return missing;
}

/* An item of a list with commas, or NULL past its end. A list of one serves for every host. */
static const char *item(struct arena *arena, const char *list, size_t index)
{
    char *rest = format(arena, "%s", list ? list : "");

    for (size_t i = 0; list && strchr(list, ',') && i < index; i++)
        strsep(&rest, ",");
    return strsep(&rest, ",");
}

static enum verdict try_host(struct inquiry *inquiry, const PQconninfoOption *options, bool own)
{
    const char *number = conninfo_get(options, "hostaddr"), *port = conninfo_get(options, "port");
    const char *host = number ? number : conninfo_get(options, "host");
    const enum verdict verdict = host ? connect_to_host(host, port) : UNKNOWN;

    if (verdict == UNKNOWN)
        lines_add(&inquiry->facts, "This host cannot find \"%s\", or has no way there.",
                  host ? host : "");
    if (verdict != ANSWERS)
        return verdict;
    if (says_it_is_missing(
            inquiry, arena_keep(&inquiry->arena, conninfo_format(options, CONNINFO_ALL)), own) &&
        text_equal(conninfo_get(options, "dbname"), inquiry->database))
        return GONE;
    lines_add(&inquiry->facts, "A server answers at \"%s\", port %s.", host, port);
    return ANSWERS;
}

static enum verdict try_each_host(struct inquiry *inquiry, PQconninfoOption *options, bool own)
{
    struct arena *arena = &inquiry->arena;
    const char *lists[3];
    enum verdict verdict = GONE;
    size_t count = 1;

    for (size_t i = 0; i < LENGTH(lists); i++) {
        const char *list = conninfo_get(options, place_keywords[i]);

        lists[i] = list ? format(arena, "%s", list) : NULL;
        while (list && strchr(list, ',') && item(arena, list, count))
            count++;
    }
    for (size_t host = 0; host < count; host++) {
        for (size_t i = 0; i < LENGTH(lists); i++)
            must_succeed(conninfo_set(options, place_keywords[i], item(arena, lists[i], host)));
        must_succeed(conninfo_default(options, "port", "5432") &&
                     conninfo_set(options, "target_session_attrs", "any"));
        verdict = worse(verdict, try_host(inquiry, options, own));
    }
    return verdict;
}

/* No answer proves nothing if part of the address comes from a service file or the environment. */
static enum verdict try_address(struct inquiry *inquiry, const char *dsn, bool own)
{
    SCOPED(error_clear) shardring_error *flaw = NULL;
    PQconninfoOption *options = conninfo_parse(dsn, &flaw);
    PQconninfoOption *defaults =
        options ? conninfo_defaults(conninfo_get(options, "service"), &flaw) : NULL;
    enum verdict verdict = defaults ? GONE : UNKNOWN;

    for (size_t i = 0; defaults && i < LENGTH(place_keywords); i++) {
        const char *value = conninfo_get(defaults, place_keywords[i]);

        if (!value || conninfo_get(options, place_keywords[i]))
            continue;
        must_succeed(conninfo_set(options, place_keywords[i], value));
        if (strcmp(value, "5432") != 0) {
            lines_add(&inquiry->facts, "Its %s is taken from this host's service or environment.",
                      place_keywords[i]);
            verdict = UNKNOWN;
        }
    }
    if (defaults) {
        const char *database = conninfo_get(options, "dbname");

        if (!inquiry->database && database)
            inquiry->database = format(&inquiry->arena, "%s", database);
        verdict = worse(verdict, try_each_host(inquiry, options, own));
    } else {
        lines_add(&inquiry->facts, "%s", shardring_error_message(flaw));
    }
    PQconninfoFree(defaults);
    PQconninfoFree(options);
    return verdict;
}

/* Unless the map's address answers, the one in the INI file decides, if there is one. */
static enum verdict try_primary(struct inquiry *inquiry)
{
    const struct shard_config *own = config_shard(inquiry->cluster->config, inquiry->shard->name);
    const enum verdict shared = try_address(inquiry, inquiry->shard->address, false);

    return shared == ANSWERS || !own || !own->dsn ? shared : try_address(inquiry, own->dsn, true);
}

static const char *live_replica(struct inquiry *inquiry)
{
    for (size_t i = 0; i < inquiry->shard->replica_count; i++)
        if (try_address(inquiry, inquiry->shard->replicas[i], false) == ANSWERS)
            return inquiry->shard->replicas[i];
    return NULL;
}

bool gone_check(struct cluster *cluster, const struct shard *shard, shardring_error **error)
{
    struct inquiry inquiry = {.cluster = cluster, .shard = shard};
    const char *name = shard->name;
    const enum verdict verdict = cluster_failure(cluster, name) ? try_primary(&inquiry) : ANSWERS;
    const char *replica = verdict == GONE ? live_replica(&inquiry) : NULL;
    const char *facts = lines_finish(&inquiry.facts, &inquiry.arena);
    const bool gone = verdict == GONE && !replica;

    if (replica) {
        fail(error, SHARDRING_MISUSE, "a replica of shard \"%s\" still answers", name);
        error_hint(error,
                   "To keep its rows, promote it, then: shardctl shard set %s --dsn DSN. To give "
                   "them up, stop its server first.",
                   name);
    } else if (verdict == ANSWERS) {
        fail(error, SHARDRING_MISUSE, "shard \"%s\" still answers", name);
        error_hint(error,
                   "To keep its rows, see that this host can log in, then: shardctl remove %s. To "
                   "give them up, stop its server first.",
                   name);
    } else if (verdict == UNKNOWN) {
        fail(error, SHARDRING_MISUSE, "this host cannot tell whether shard \"%s\" is gone", name);
        error_hint(error,
                   "Correct this host's settings. If the server is gone, write its last IP address "
                   "in the INI file: [shard %s], then dsn = host=IP port=PORT dbname=DATABASE",
                   name);
    }
    if (!gone)
        error_detail(error, "%s", facts);
    arena_free(&inquiry.arena);
    return gone;
}
