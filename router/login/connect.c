/*
 * Connecting within a deadline, and explaining a failure.
 *
 * PQconnectdb() counts in whole seconds and prints the warnings that a server sends at login, so
 * the connection is polled here. libpq then leaves it to us to move on from a silent host.
 */
#include "router/login/connect.h"

#include <errno.h>
#include <locale.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "router/base/clock.h"
#include "router/base/conninfo.h"
#include "router/base/text.h"
#include "router/login/hosts.h"

/* Its SQLSTATE is that of any warning, and its text may be translated. */
bool connect_is_unconfirmed(const PGresult *notice)
{
    return text_equal(PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED), "WARNING") &&
           text_equal(PQresultErrorField(notice, PG_DIAG_SOURCE_FUNCTION), "SyncRepWaitForLSN");
}

void connect_drop_notice(void *context, const PGresult *notice)
{
    (void)context;
    (void)notice;
}

/*
 * Without an sslpassword, OpenSSL asks the terminal for that of an encrypted key. So one is made
 * up, unless the options or their service have one.
 */
static PGconn *start(const PQconninfoOption *options, PGconn *(*connect)(const char *dsn))
{
    shardring_error *problem = NULL; /* a bad service is left for the connection to report */
    PQconninfoOption *defaults = conninfo_defaults(conninfo_get(options, "service"), &problem);
    const bool known =
        conninfo_get(options, "sslpassword") || (defaults && conninfo_get(defaults, "sslpassword"));
    char *given = conninfo_format(options, CONNINFO_ALL);
    char *dsn = given ? text_format("%s%s", given, known ? "" : " sslpassword=none") : NULL;
    PGconn *connection =
        dsn && shardring_error_code(problem) != SHARDRING_NO_MEMORY ? connect(dsn) : NULL;

    free(dsn);
    free(given);
    PQconninfoFree(defaults);
    shardring_error_free(problem);
    return connection;
}

/* The connect_timeout of the DSN, its service or PGCONNECT_TIMEOUT, in ms; -1 if it is bad. */
static int64_t own_timeout(const PQconninfoOption *used, int64_t otherwise)
{
    const char *text = conninfo_get(used, "connect_timeout");
    char *end = NULL;
    const long seconds = text ? strtol(text, &end, 10) : 0;

    if (!text)
        return otherwise;
    if (end == text || end[strspn(end, " ")] || seconds > INT32_MAX)
        return -1;
    return seconds > 0 ? (int64_t)seconds * 1000 : 0;
}

/* A connection that ran out of time is neither CONNECTION_OK nor CONNECTION_BAD. */
static void complete(struct task *task, PGconn *connection, int64_t timeout)
{
    PostgresPollingStatusType state = PGRES_POLLING_WRITING;
    char tried[512] = "", trying[sizeof tried];
    int64_t deadline = 0;

    PQsetNoticeReceiver(connection, connect_drop_notice, NULL);
    PQsetErrorVerbosity(connection, PQERRORS_VERBOSE); /* the only way to a login's SQLSTATE */
    while (PQstatus(connection) != CONNECTION_BAD && state != PGRES_POLLING_OK) {
        struct pollfd socket = {.fd = PQsocket(connection),
                                .events = state == PGRES_POLLING_READING ? POLLIN : POLLOUT};

        /* libpq goes on by itself after some failures, and each address gets the whole time. */
        snprintf(trying, sizeof trying, "%s %s %s", PQport(connection), PQhostaddr(connection),
                 PQhost(connection));
        if (strcmp(trying, tried) != 0)
            deadline = clock_deadline(timeout);
        memcpy(tried, trying, sizeof tried);

        const int ready = task_poll(task, &socket, 1, deadline);
        if (ready > 0)
            state = PQconnectPoll(connection);
        else if (ready == 0 || errno != EINTR)
            break;
    }
    PQsetErrorVerbosity(connection, PQERRORS_DEFAULT);
}

bool connect_timed_out(const PGconn *connection)
{
    return PQstatus(connection) != CONNECTION_OK && PQstatus(connection) != CONNECTION_BAD;
}

/* Of several hosts only the primary will do, unless a standby is what the options ask for. */
static bool may_meet_standby(const PQconninfoOption *options)
{
    const char *wanted = conninfo_get(options, "target_session_attrs");

    return hosts_are_several(options) && !text_equal(wanted, "primary") &&
           !text_equal(wanted, "standby");
}

static PGconn *try_each_address(struct task *task, PQconninfoOption *options, int64_t timeout)
{
    for (bool first = true;; first = false) {
        PGconn *connection = start(options, PQconnectStart);
        /* A service or PGHOST may list the hosts. */
        PQconninfoOption *used = connection ? PQconninfo(connection) : NULL;
        bool ok = used != NULL, again = ok && first && may_meet_standby(used);

        if (again) {
            ok = conninfo_set(options, "target_session_attrs", "primary");
        } else if (ok && own_timeout(used, timeout) < 0) {
            PQfinish(connection);
            connection = start(options, PQconnectdb); /* only this reads it, and refuses at once */
        } else if (ok) {
            complete(task, connection, own_timeout(used, timeout));
            again = connect_timed_out(connection) && !task_is_cancelled(task) &&
                    hosts_leave_out(options, used, connection);
        }
        PQconninfoFree(used);
        if (ok && !again)
            return connection;
        PQfinish(connection);
        if (!ok)
            return NULL;
    }
}

PGconn *connect_in_task(struct task *task, PQconninfoOption *options, int64_t timeout)
{
    if (may_meet_standby(options) && !conninfo_set(options, "target_session_attrs", "primary"))
        return NULL;

    /* libpq's own failures have no SQLSTATE, so they are known by their words, in English. */
    const locale_t english = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!english)
        return NULL;

    const locale_t before = uselocale(english);
    PGconn *connection = try_each_address(task, options, timeout);

    uselocale(before);
    freelocale(english);
    return connection;
}

PGconn *connect_server(PQconninfoOption *options, int64_t timeout)
{
    return connect_in_task(NULL, options, timeout);
}

PQconninfoOption *connect_options_of(PGconn *connection)
{
    PQconninfoOption *options = PQconninfo(connection);

    /* Its address may list several hosts, or a name with several addresses. */
    if (options && conninfo_set(options, "host", PQhost(connection)) &&
        conninfo_set(options, "hostaddr", PQhostaddr(connection)) &&
        conninfo_set(options, "port", PQport(connection)))
        return options;
    PQconninfoFree(options);
    return NULL;
}

PGconn *connect_probe(struct task *task, PGconn *connection, int64_t timeout)
{
    PQconninfoOption *options = connect_options_of(connection);
    PGconn *probe = options ? start(options, PQconnectStart) : NULL;

    complete(task, probe, timeout);
    PQconninfoFree(options);
    return probe;
}

/*
 * The first that fits is the cause. A server may speak any language, so its refusals are known by
 * their SQLSTATE, a file's name, or the function that raised them. A file of this host comes before
 * pg_hba.conf, since libpq may have tried again without TLS.
 */
static const struct cause {
    const char *words, *sqlstate;
    shardring_code code;
    const char *hint;
} causes[] = {
    {"no password supplied", SQLSTATE_LOGIN_REFUSED, SHARDRING_UNAVAILABLE,
     "Give the password in the DSN, in ~/.pgpass or in the INI file."},
    {":  28P01: ", SQLSTATE_LOGIN_REFUSED, SHARDRING_UNAVAILABLE,
     "Check the user and the password."},
    {"invalid integer value", SQLSTATE_NO_CONNECTION, SHARDRING_MISUSE,
     "Give a whole number with no unit: in the DSN, its service, or libpq's environment variable."},
    {"could not load private key file", SQLSTATE_NO_CONNECTION, SHARDRING_MISUSE,
     "If the key is encrypted, give its sslpassword: in the DSN, the INI file, or a service."},
    {"private key file", SQLSTATE_NO_CONNECTION, SHARDRING_MISUSE,
     "Check this host's sslkey. It must be the key of sslcert, and only its owner may read it."},
    {"root certificate file", SQLSTATE_NO_CONNECTION, SHARDRING_MISUSE,
     "Get the certificate of the server's authority, and name that file as sslrootcert: in the DSN "
     "of shardctl join, the INI file, or PGSSLROOTCERT."},
    {"certificate file", SQLSTATE_NO_CONNECTION, SHARDRING_MISUSE,
     "Check this host's sslcert. It must be a certificate in PEM form."},
    {"LOCATION:  auth_failed,", SQLSTATE_LOGIN_REFUSED, SHARDRING_UNAVAILABLE,
     "Check the user, and the credentials that the server's pg_hba.conf asks of it."},
    {"authentication failed", SQLSTATE_LOGIN_REFUSED, SHARDRING_UNAVAILABLE, /* says a pooler */
     "Check the user and the password."},
    {"pg_hba.conf", SQLSTATE_LOGIN_REFUSED, SHARDRING_UNAVAILABLE,
     "Let this host and user in, in that pg_hba.conf."},
    {"LOCATION:  ClientAuthentication,", SQLSTATE_LOGIN_REFUSED, SHARDRING_UNAVAILABLE,
     "Give this user's own sslcert and sslkey: in the DSN, the INI file, or PGSSLCERT and "
     "PGSSLKEY."},
    {":  28000: ", SQLSTATE_LOGIN_REFUSED, SHARDRING_UNAVAILABLE,
     "Name another user, or CREATE ROLE ... LOGIN there."},
    {":  42501: ", SQLSTATE_LOGIN_REFUSED, SHARDRING_UNAVAILABLE, "GRANT CONNECT to this user."},
    {":  53300: ", "53300", SHARDRING_UNAVAILABLE,
     "Lower pool_size, or raise the server's max_connections."},
    {":  57P03: ", "57P03", SHARDRING_UNAVAILABLE, "Try again once the server is up."},
    {":  3D000: ", SQLSTATE_NO_DATABASE, SHARDRING_UNAVAILABLE,
     "Check the database's name, or create it with createdb."},
    {"could not translate host name", SQLSTATE_NO_CONNECTION, SHARDRING_UNAVAILABLE,
     "Check the host's name."},
    {"not in hot standby", SQLSTATE_NO_CONNECTION, SHARDRING_UNAVAILABLE,
     "None of the hosts is a standby. Correct the list."},
    {"hot standby", SQLSTATE_NO_CONNECTION, SHARDRING_UNAVAILABLE,
     "None of the hosts is a primary. Promote one, or correct the list."},
    {"does not match host name", SQLSTATE_NO_CONNECTION, SHARDRING_UNAVAILABLE,
     "Give the host by a name that the server's certificate has."},
    {"alert unknown ca", SQLSTATE_NO_CONNECTION, SHARDRING_UNAVAILABLE,
     "The server does not trust this host's sslcert. Get one from an authority that it does."},
    {"certificate", SQLSTATE_NO_CONNECTION, SHARDRING_UNAVAILABLE,
     "Check this host's sslrootcert: in the DSN of shardctl join, the INI file, or PGSSLROOTCERT."},
    {"SSL", SQLSTATE_NO_CONNECTION, SHARDRING_UNAVAILABLE,
     "Set up TLS on that server. The strictest sslmode holds, of the address, this host's earlier "
     "DSNs, its INI file and PGSSLMODE."},
    {"", SQLSTATE_NO_CONNECTION, SHARDRING_UNAVAILABLE,
     "Check that the server is running, and that the host and port are right."},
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
    if (connect_timed_out(connection)) {
        fail(error, SHARDRING_UNAVAILABLE, "server at \"%s\", port %s did not answer in time",
             PQhost(connection), PQport(connection));
        error_sqlstate(error, SQLSTATE_NO_CONNECTION);
        return error_hint(error, "Check the server and the network, or raise connect_timeout.");
    }

    char *message = strdup(PQerrorMessage(connection));
    if (!message)
        return fail_no_memory(error);
    shorten(message);

    const size_t length = strcspn(message, "\n");
    fail(error, cause_of(connection)->code, "%.*s", (int)length, message);
    error_detail(error, "%s", message + length + strspn(message + length, "\n\t"));
    free(message);
    error_sqlstate(error, cause_of(connection)->sqlstate);
    return error_hint(error, "%s", cause_of(connection)->hint);
}
