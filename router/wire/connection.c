/* Opening, checking and closing a router's connection. */
#include "router/wire/connection.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "router/base/clock.h"
#include "router/base/text.h"
#include "router/login/connect.h"
#include "router/map/identity.h"
#include "router/map/map_rows.h"
#include "router/wire/guarded.h"
#include "router/wire/pool.h"
#include "schema/sql.h"

/* The columns of sql_router_identity, after those of IDENTITY_QUERY. */
enum {
    IN_RECOVERY = IDENTITY_FORMAT + 1,
    DIRECT,
    UPGRADED,
    POOLER_SETTINGS,
    MAY_PREPARE,
    HAS_PREPARED
};

struct log_entry {
    const struct connector *connector;
    shardring_log_level level;
    const char *shard, *message;
};

static void write_entry(void *argument)
{
    const struct log_entry *entry = argument;

    entry->connector->log(entry->connector->log_context, entry->level, entry->shard,
                          entry->message);
}

/* What a cancelled call meets is no failure of the shard. */
void connector_log(const struct connector *connector, shardring_log_level level, const char *shard,
                   const char *format, ...)
{
    struct task *task = connector_task(connector);
    char *message = NULL;
    va_list arguments;

    va_start(arguments, format);
    if (connector->log && !(level == SHARDRING_LOG_WARNING && task_is_cancelled(task)) &&
        vasprintf(&message, format, arguments) >= 0) {
        task_call_out(task, write_entry, &(struct log_entry){connector, level, shard, message});
        free(message);
    }
    va_end(arguments);
}

static bool fail_wrong_address(shardring_error **error)
{
    error_recode(error, SHARDRING_MISUSE);
    return error_hint(error, "Check the shard's address, in shardctl status and in the INI file.");
}

static bool check_identity(const PGresult *identity, const char *cluster, const char *shard,
                           bool replica, shardring_error **error)
{
    const enum identity found = identity_compare(identity, cluster, shard);

    if (found == IS_OTHER_SHARD)
        fail(error, SHARDRING_MISUSE, "its address leads to shard \"%s\"",
             PQgetvalue(identity, 0, IDENTITY_SHARD));
    else if (found != IS_THAT_SHARD)
        fail(error, SHARDRING_MISUSE, "its address leads to another cluster");
    if (found != IS_THAT_SHARD)
        return fail_wrong_address(error);

    const bool standby = PQgetvalue(identity, 0, IN_RECOVERY)[0] == 't';
    if (replica && !standby)
        return fail(error, SHARDRING_UNAVAILABLE, "its replica is not a standby");
    if (standby && !replica) {
        fail(error, SHARDRING_UNAVAILABLE, "its address leads to a standby");
        return error_hint(error, "Promote that server, or give the shard its primary's address.");
    }
    return shard_format_check(PQgetvalue(identity, 0, IDENTITY_FORMAT), error);
}

/* Chooses the settings that each cleaning restores. */
static bool keep_settings(struct connection *connection, const PGresult *identity,
                          shardring_error **error)
{
    const int64_t timeout = connection->config->statement_timeout;

    if (connection->prepares && !timeout)
        return true;
    connection->kept = connection->prepares
                           ? text_format("{{statement_timeout,%" PRId64 "}}", timeout)
                           : strdup(PQgetvalue(identity, 0, POOLER_SETTINGS));
    return connection->kept || fail_no_memory(error);
}

static bool identify(struct connection *connection, const char *cluster, shardring_error **error)
{
    const struct config *config = connection->config;
    char process[sizeof "-2147483648"], timeout[sizeof "-9223372036854775808"];
    shardring_error *cause = NULL;

    snprintf(process, sizeof process, "%d", PQbackendPID(connection->postgres));
    snprintf(timeout, sizeof timeout, "%" PRId64, config->prepare ? config->statement_timeout : 0);

    PGresult *identity = connection_query(connection, sql_router_identity, 2,
                                          (const char *[]){process, timeout}, &cause);
    bool ok = identity && check_identity(identity, cluster, connection->shard->name,
                                         connection->standby, &cause);

    /* Through a pooler, a statement's name could lead to one that another client prepared. */
    connection->direct = ok && PQgetvalue(identity, 0, DIRECT)[0] == 't';
    connection->prepares = connection->direct && config->prepare;
    connection->outdated = ok && PQgetvalue(identity, 0, UPGRADED)[0] == 'f';
    if (ok)
        connection->pool->may_prepare = PQgetvalue(identity, 0, MAY_PREPARE)[0] == 't';
    /* Behind a pooler, the server may restart with another setting, and the connection stay. */
    connection->watches = ok && !connection->outdated &&
                          connection->pool == connection->pool->primary &&
                          (connection->pool->may_prepare || !connection->direct);
    connection->saw_prepared =
        connection->watches && PQgetvalue(identity, 0, HAS_PREPARED)[0] == 't';
    ok = ok && (connection->outdated || keep_settings(connection, identity, &cause));
    PQclear(identity);
    if (error_has_sqlstate(cause, "42P01")) {
        fail(&cause, SHARDRING_MISUSE, "its address leads to a database that is not a shard");
        fail_wrong_address(&cause);
    }
    return ok || error_pass(error, cause);
}

void connection_take_notice(void *connection, const PGresult *notice)
{
    struct connection *self = connection;

    if (!self)
        return; /* a borrower has put this back, and could not know its argument */
    self->warned |= connect_is_unconfirmed(notice);
    claim_list_take_notice(&self->claims, notice);
}

static PGconn *log_in(const struct pool *pool, shardring_error **error)
{
    /* By this, shardctl knows that it may leave prepared parts to the router. */
    static const char name[] = "shardring+resolver";
    struct keyring *keyring = pool->connector->keyring;

    if (pool->replica)
        return keyring_connect_at(keyring, pool->shard, pool->replica, name, error);
    return pool == pool->primary ? keyring_connect(keyring, pool->shard, name, error)
                                 : keyring_connect_second(keyring, pool->shard, name, error);
}

struct connection *connection_open(struct pool *pool, shardring_error **error)
{
    const struct connector *connector = pool->connector;
    const struct shard *shard = pool->shard;
    struct connection *connection = calloc(1, sizeof *connection);
    struct stat socket;

    if (!connection) {
        fail_no_memory(error);
        return NULL;
    }
    connection->config = connector->config;
    connection->shard = shard;
    connection->tasks = &connector->tasks;
    connection->pool = pool;
    connection->standby = pool->replica != NULL;
    connection->postgres = log_in(pool, error);
    if (connection->postgres) {
        if (fstat(PQsocket(connection->postgres), &socket) == 0)
            connection->socket_inode = socket.st_ino;
        PQsetNoticeReceiver(connection->postgres, connection_take_notice, connection);
        connection_set_pipelined(connection, true);
        if (identify(connection, connector->cluster, error))
            return connection;
        error_context(error, "cannot use shard \"%s\"", shard->name);
        error_shard(error, shard->name);
    }
    connection_close(connection);
    return NULL;
}

void connection_close(struct connection *connection)
{
    /* PQfinish() would first send what is still queued: perhaps a COMMIT, perhaps for ever. */
    if (connection->broken && PQsocket(connection->postgres) >= 0)
        shutdown(PQsocket(connection->postgres), SHUT_RDWR);
    PQfinish(connection->postgres);
    statement_cache_free(&connection->statements);
    claim_list_clear(&connection->claims);
    shardring_error_free(connection->failure);
    free(connection->kept);
    free(connection);
}

bool connection_set_pipelined(struct connection *connection, bool pipelined)
{
    PGconn *postgres = connection->postgres;

    if (!(pipelined ? PQenterPipelineMode(postgres) : PQexitPipelineMode(postgres)) ||
        PQsetnonblocking(postgres, pipelined) != 0)
        connection->broken = true;
    return !connection->broken;
}

/* Both come under one Sync, so that a pooler cannot pass the session on in between. */
static void send_rollback_and_cleaning(struct exchange *exchange)
{
    if (PQtransactionStatus(exchange->connection->postgres) != PQTRANS_IDLE)
        exchange_send_sql(exchange, STEP_CLEAN, "ROLLBACK", 0, NULL);
    if (exchange->connection->dirty)
        guarded_clean(exchange);
}

PGresult *connection_query(struct connection *connection, const char *sql, int count,
                           const char *const *values, shardring_error **error)
{
    struct exchange exchange = {.connection = connection};

    send_rollback_and_cleaning(&exchange);
    exchange_send_sql(&exchange, STEP_STATEMENT, sql, count, values);
    exchange_sync(&exchange);
    exchange_wait(&exchange, clock_deadline(connection->config->connect_timeout));

    PGresult *result = exchange_failed(&exchange) ? NULL : exchange_take_result(&exchange);
    if (!result)
        exchange_fail(&exchange, error);
    exchange_clear(&exchange);
    return result;
}

void connection_rollback(struct connection *connection)
{
    const bool open = PQtransactionStatus(connection->postgres) != PQTRANS_IDLE;

    if (!connection->broken && (open || connection->dirty)) {
        struct exchange exchange = {.connection = connection};

        send_rollback_and_cleaning(&exchange);
        exchange_sync(&exchange);
        exchange_wait(&exchange, clock_deadline(connection->config->connect_timeout));
        exchange_clear(&exchange);
    }
    for (PGnotify *notification; (notification = PQnotifies(connection->postgres));)
        PQfreemem(notification);
    claim_list_clear(&connection->claims);
    if (connection->dirty || PQtransactionStatus(connection->postgres) != PQTRANS_IDLE)
        connection->broken = true;
}

/* `value` is NULL, or that of $1. */
static bool answers_yes(struct connection *probe, const char *sql, const char *value)
{
    PGresult *answer = connection_query(probe, sql, value != NULL, &value, NULL);
    const bool yes = PQntuples(answer) == 1 && *PQgetvalue(answer, 0, 0) == 't';

    PQclear(answer);
    return yes;
}

static bool session_is_idle(const struct connection *connection, struct connection *probe)
{
    char process[sizeof "-2147483648"];

    /* A pooler makes up the process id, and a replica's address may lead to another standby. */
    snprintf(process, sizeof process, "%d", PQbackendPID(connection->postgres));
    return connection->direct && !connection->standby &&
           answers_yes(probe, sql_router_probe, process);
}

enum probe_finding connection_probe(const struct connection *connection, int64_t timeout)
{
    struct task *task = task_running(connection->tasks);
    struct connection probe = {.postgres = connect_probe(task, connection->postgres, timeout),
                               .config = connection->config,
                               .shard = connection->shard,
                               .tasks = connection->tasks};
    enum probe_finding finding = connect_timed_out(probe.postgres) ? PROBE_SILENT : PROBE_ALIVE;

    const bool open =
        PQstatus(probe.postgres) == CONNECTION_OK && connection_set_pipelined(&probe, true);

    if (open && session_is_idle(connection, &probe))
        finding = PROBE_IDLE;

    /* All of a pooler's connections may be waiting. Then only the second pool can look. */
    const bool suspects = open && connection->watches &&
                          (connection->direct ? answers_yes(&probe, HAS_ORPHANS_SQL, NULL)
                                              : connection->pool->may_prepare);
    PQfinish(probe.postgres);
    if (suspects)
        pool_resolve(connection->pool);
    return finding;
}

bool connection_disown(struct connection *connection)
{
    const int descriptor = PQsocket(connection->postgres);
    struct stat socket;

    /* A daemon closes its descriptors, and the number may be some file's by now. */
    if (fstat(descriptor, &socket) != 0 || !S_ISSOCK(socket.st_mode) ||
        socket.st_ino != connection->socket_inode)
        return false;

    const int nowhere = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (nowhere < 0)
        return false;
    const bool cut = dup3(nowhere, descriptor, O_CLOEXEC) >= 0;
    close(nowhere);
    return cut;
}
