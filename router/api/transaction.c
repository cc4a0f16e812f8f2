/* Lending a connection for a transaction, and taking it back in whatever state it was left. */
#include <libpq-events.h>
#include <string.h>

#include "router/base/input.h"
#include "router/base/text.h"
#include "router/login/connect.h"
#include "router/route/driver.h"
#include "router/route/refresh.h"
#include "router/statement/check.h"
#include "router/wire/guarded.h"

/* The server shows a LISTEN only after the commit, but libpq shows each command's result. */
static int note_listen(PGEventId event, void *information, void *connection)
{
    if (event == PGEVT_RESULTCREATE &&
        strcmp(PQcmdStatus(((PGEventResultCreate *)information)->result), "LISTEN") == 0)
        ((struct connection *)connection)->sent_listen = true;
    return true;
}

static PGconn *start_loan(struct request *request, shardring_error **error)
{
    shardring *router = request->router;

    if (!check_flags(router, request->flags, error) || !driver_finish(request, error))
        return NULL;

    struct connection *connection = request->connection;
    if (!connection_set_pipelined(connection, false)) {
        fail_postgres(error, connection->postgres, NULL);
        pool_release(connection);
        return NULL;
    }
    /* This does nothing after the first loan. */
    PQregisterEventProc(connection->postgres, note_listen, "shardring", connection);
    connection->keyed = request->target == TARGET_KEY && !is_read_only(request->flags);
    connection->sent_listen = false;
    connection->dirty = true;
    connection->view = view_share(request->view);

    pthread_mutex_lock(&router->lock);
    connection->read_only = is_read_only(request->flags);
    connection->next_loan = router->loans;
    router->loans = connection;
    pthread_mutex_unlock(&router->lock);
    return connection->postgres;
}

static PGconn *lend(struct request *request, shardring_error **error)
{
    PGconn *postgres = start_loan(request, error);

    request_end(request);
    return postgres;
}

PGconn *shardring_begin(shardring *router, shardring_key key, unsigned flags,
                        shardring_error **error)
{
    return lend(&(struct request){.router = router, .key = key, .flags = flags}, error);
}

PGconn *shardring_begin_on(shardring *router, const char *shard, unsigned flags,
                           shardring_error **error)
{
    struct request request = {
        .router = router, .target = TARGET_SHARD, .shard = shard ? shard : "", .flags = flags};

    return lend(&request, error);
}

/* NULL if it is not on loan. In that case `postgres` may be dangling, so it is only compared. */
static struct connection *end_loan(shardring *router, const PGconn *postgres)
{
    if (!router)
        return NULL;
    router_claim(router);
    pthread_mutex_lock(&router->lock);

    struct connection **link = &router->loans;
    while (*link && (*link)->postgres != postgres)
        link = &(*link)->next_loan;

    struct connection *connection = *link;
    if (connection)
        *link = connection->next_loan;
    pthread_mutex_unlock(&router->lock);
    return connection;
}

/* Between statements, libpq takes the error with which a server ends the session for a notice. */
static void note_end_of_session(void *context, const PGresult *notice)
{
    shardring_error **ending = context;

    if (!ending || !text_equal(PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED), "FATAL"))
        return;
    fail_postgres(ending, NULL, notice);
    if (shardring_error_code(*ending) == SHARDRING_SQL)
        error_recode(ending, SHARDRING_UNAVAILABLE);
    error_context(ending, "the connection was lost before the commit");
}

/*
 * Puts the connection back as the router needs it. Returns the state in which it was found, and
 * sets `ending` if the server has said why it ended the session.
 */
static PGTransactionStatusType reclaim(struct connection *connection, shardring_error **ending)
{
    PGconn *postgres = connection->postgres;

    /* Notice a closed connection now. After sending the COMMIT, it would be in doubt. */
    PQsetNoticeReceiver(postgres, note_end_of_session, ending);
    while (PQtransactionStatus(postgres) == PQTRANS_INTRANS && input_is_waiting(postgres) &&
           input_read(postgres))
        PQisBusy(postgres); /* parses what has come */
    PQsetNoticeReceiver(postgres, connect_drop_notice, NULL);

    PGTransactionStatusType state =
        ending && *ending ? PQTRANS_UNKNOWN : PQtransactionStatus(postgres);
    if (state != PQTRANS_UNKNOWN && !PQexitPipelineMode(postgres))
        state = PQTRANS_ACTIVE;
    if (state == PQTRANS_ACTIVE || state == PQTRANS_UNKNOWN)
        connection->broken = true;
    else
        connection_set_pipelined(connection, true);
    return state;
}

static bool check_committable(PGTransactionStatusType state, shardring_error **error)
{
    switch (state) {
    case PQTRANS_INTRANS:
        return true;
    case PQTRANS_INERROR: /* COMMIT would answer ROLLBACK, and call that a success */
        fail(error, SHARDRING_SQL, "the transaction was rolled back, since a statement failed");
        return error_sqlstate(error, "25P02");
    case PQTRANS_ACTIVE:
        fail(error, SHARDRING_MISUSE, "the transaction was dropped in the middle of a statement");
        return error_hint(error, "End any COPY, and call PQgetResult until it returns NULL.");
    case PQTRANS_IDLE:
        fail(error, SHARDRING_MISUSE, "the transaction had already been ended");
        return error_hint(error, "Leave COMMIT and ROLLBACK to shardring_commit and _rollback.");
    default:
        return fail(error, SHARDRING_UNAVAILABLE, "the connection was lost before the commit");
    }
}

static bool commit(struct connection *connection, shardring_error **error)
{
    struct exchange exchange = {.connection = connection};

    if (connection->sent_listen)
        return fail_listen(error);
    guarded_commit(&exchange);
    exchange_sync(&exchange);
    exchange.commit_pending &= !connection->read_only;
    exchange_wait(&exchange, exchange_deadline(connection));

    const bool ok = exchange_served(&exchange) || exchange_fail(&exchange, error);
    exchange_clear(&exchange);
    return ok;
}

static void give_back(shardring *router, struct connection *loan)
{
    const struct view *view = loan->view;

    refresh_release(router, loan);
    view_release(router, view);
}

bool shardring_commit(shardring *router, PGconn *connection, shardring_error **error)
{
    struct connection *loan = end_loan(router, connection);

    if (!loan) {
        fail(error, SHARDRING_MISUSE, "the connection is not on loan from this router");
        return error_hint(error, "A loan ends at its first commit or rollback, and at a fork.");
    }

    shardring_error *ending = NULL;
    const PGTransactionStatusType state = reclaim(loan, &ending);
    const bool ok =
        ending ? error_pass(error, ending) : check_committable(state, error) && commit(loan, error);
    if (!ok) {
        error_shard(error, loan->shard->name);
        pool_count(loan->pool, SHARDRING_ERRORS);
    }
    give_back(router, loan);
    return ok;
}

void shardring_rollback(shardring *router, PGconn *connection)
{
    struct connection *loan = end_loan(router, connection);

    if (!loan)
        return;
    reclaim(loan, NULL);
    give_back(router, loan);
}
