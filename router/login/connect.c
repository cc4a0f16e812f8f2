/*
 * Connecting within a deadline, and explaining a failure.
 *
 * PQconnectdb() counts in whole seconds and prints the warnings that a server sends at login, so
 * the connection is polled here. libpq then leaves it to us to move on from a silent host.
 */
#include "router/login/connect.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "router/base/clock.h"
#include "router/base/conninfo.h"
#include "router/base/text.h"

void connect_drop_notice(void *context, const PGresult *notice)
{
    (void)context;
    (void)notice;
}

/* A connection that ran out of time is neither CONNECTION_OK nor CONNECTION_BAD. */
static PGconn *connect_within(const PQconninfoOption *options, int64_t timeout)
{
    const int64_t deadline = clock_deadline(timeout);
    char *dsn = conninfo_format(options, CONNINFO_ALL);
    PGconn *connection = dsn ? PQconnectStart(dsn) : NULL;
    PostgresPollingStatusType state = PGRES_POLLING_WRITING;

    free(dsn);
    PQsetNoticeReceiver(connection, connect_drop_notice, NULL);
    PQsetErrorVerbosity(connection, PQERRORS_VERBOSE); /* the only way to a login's SQLSTATE */
    while (PQstatus(connection) != CONNECTION_BAD && state != PGRES_POLLING_OK) {
        struct pollfd socket = {.fd = PQsocket(connection),
                                .events = state == PGRES_POLLING_READING ? POLLIN : POLLOUT};
        const int ready = poll(&socket, 1, clock_remaining(deadline));

        if (ready > 0)
            state = PQconnectPoll(connection);
        else if (ready == 0 || errno != EINTR)
            break;
    }
    PQsetErrorVerbosity(connection, PQERRORS_DEFAULT);
    return connection;
}

static bool timed_out(const PGconn *connection)
{
    return PQstatus(connection) != CONNECTION_OK && PQstatus(connection) != CONNECTION_BAD;
}

/* What follows the first item of an option's list; NULL if it has just one. */
static const char *list_tail(const PQconninfoOption *options, const char *keyword)
{
    const char *list = conninfo_get(options, keyword);
    const char *comma = list ? strchr(list, ',') : NULL;

    return comma ? comma + 1 : NULL;
}

static bool has_several_hosts(const PQconninfoOption *options)
{
    return list_tail(options, "host") || list_tail(options, "hostaddr");
}

/* Edits `options` for another try, if `connection` hung or met a standby with hosts to spare. */
static bool try_other_hosts(PQconninfoOption *options, PGconn *connection)
{
    static const char *const lists[] = {"host", "hostaddr", "port"};
    const bool standby = text_equal(PQparameterStatus(connection, "in_hot_standby"), "on") &&
                         !text_equal(conninfo_get(options, "target_session_attrs"), "primary");

    if (!standby && !timed_out(connection))
        return false;

    PQconninfoOption *used = PQconninfo(connection); /* a service or PGHOST may list the hosts */
    bool again =
        used && has_several_hosts(used) && conninfo_set(options, "target_session_attrs", "primary");

    for (size_t i = 0; again && !standby && i < LENGTH(lists); i++) {
        const char *tail = list_tail(used, lists[i]);

        /* An empty tail would unset the option, and bring back the list that it came from. */
        again = !tail ||
                (*tail ? conninfo_set(options, lists[i], tail)
                       : strcmp(lists[i], "port") == 0 && conninfo_set(options, "port", "5432"));
    }
    PQconninfoFree(used);
    return again;
}

PGconn *connect_server(PQconninfoOption *options, int64_t timeout)
{
    if (has_several_hosts(options) && !conninfo_set(options, "target_session_attrs", "primary"))
        return NULL;
    for (;;) {
        PGconn *connection = connect_within(options, timeout);

        if (!try_other_hosts(options, connection))
            return connection;
        PQfinish(connection);
    }
}

/* A server's refusal is known by its SQLSTATE, in any language. Words only choose a hint. */
static const struct cause {
    const char *words, *sqlstate, *hint;
} causes[] = {
    {"no password supplied", SQLSTATE_LOGIN_REFUSED,
     "Give the password in the DSN, in ~/.pgpass or in the INI file."},
    {"authentication failed", SQLSTATE_LOGIN_REFUSED, "Check the user and the password."},
    {":  28P01: ", SQLSTATE_LOGIN_REFUSED, "Check the user and the password."},
    {"pg_hba.conf", SQLSTATE_LOGIN_REFUSED, "Let this host and user in, in that pg_hba.conf."},
    {"client certificate", SQLSTATE_LOGIN_REFUSED,
     "Give this user's own sslcert and sslkey: in the DSN, the INI file, or PGSSLCERT and "
     "PGSSLKEY."},
    {":  28000: ", SQLSTATE_LOGIN_REFUSED, "Name another user, or CREATE ROLE ... LOGIN there."},
    {":  42501: ", SQLSTATE_LOGIN_REFUSED, "GRANT CONNECT to this user."},
    {":  53300: ", "53300", "Lower pool_size, or raise the server's max_connections."},
    {":  57P03: ", "57P03", "Try again once the server is up."},
    {":  3D000: ", SQLSTATE_NO_DATABASE, "Check the database's name, or create it with createdb."},
    {"could not translate host name", "08001", "Check the host's name."},
    {"hot standby", "08001", "None of the hosts is a primary. Promote one, or correct the list."},
    {"certificate", "08001",
     "Check this host's sslrootcert: in the DSN of shardctl join, the INI file, or PGSSLROOTCERT."},
    {"SSL", "08001",
     "Set up TLS on that server. The strictest sslmode holds, of the address, this host's earlier "
     "DSNs, its INI file and PGSSLMODE."},
    {"", "08001", "Check that the server is running, and that the host and port are right."},
};

static const struct cause *cause_of(const PGconn *connection)
{
    const struct cause *cause = causes;

    if (PQconnectionNeedsPassword(connection))
        return cause;
    while (!strstr(PQerrorMessage(connection), cause->words))
        cause++;
    return cause;
}

bool connect_was_refused(const PGconn *connection)
{
    return PQstatus(connection) == CONNECTION_BAD &&
           strcmp(cause_of(connection)->sqlstate, SQLSTATE_LOGIN_REFUSED) == 0;
}

/* Takes out what PQERRORS_VERBOSE put in: each SQLSTATE, and each place in the server's source. */
static void shorten(char *message)
{
    for (char *at = message; (at = strstr(at, "\nLOCATION:  "));) {
        const char *end = at + 1 + strcspn(at + 1, "\n");

        memmove(at, end, strlen(end) + 1);
    }
    for (char *at = message; (at = strstr(at, ":  "));) {
        at += strlen(":  ");
        if (strspn(at, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ") == 5 && !strncmp(at + 5, ": ", 2))
            memmove(at, at + 7, strlen(at + 7) + 1);
    }
}

bool connect_fail(const PGconn *connection, shardring_error **error)
{
    if (!connection)
        return fail_no_memory(error);
    if (timed_out(connection)) {
        fail(error, SHARDRING_UNAVAILABLE, "server at \"%s\", port %s did not answer in time",
             PQhost(connection), PQport(connection));
        error_sqlstate(error, "08001");
        return error_hint(error, "Check the server and the network, or raise connect_timeout.");
    }

    char *message = strdup(PQerrorMessage(connection));
    if (!message)
        return fail_no_memory(error);
    shorten(message);

    const size_t length = strcspn(message, "\n");
    fail(error, SHARDRING_UNAVAILABLE, "%.*s", (int)length, message);
    error_detail(error, "%s", message + length + strspn(message + length, "\n\t"));
    free(message);
    error_sqlstate(error, cause_of(connection)->sqlstate);
    return error_hint(error, "%s", cause_of(connection)->hint);
}
