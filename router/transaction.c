/* Lending a connection for a transaction, and taking it back in whatever state it was left. */
#include "router/dial.h"
#include "router/refresh.h"
#include "router/route.h"

static const char *begin_statement(unsigned flags)
{
    /* By isolation flag, and then by whether it is read-only. */
    static const char *const statements[SHARDRING_READ_ONLY][2] = {
        [0] = {"BEGIN", "BEGIN READ ONLY"},
        [SHARDRING_READ_COMMITTED] = {"BEGIN ISOLATION LEVEL READ COMMITTED",
                                      "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY"},
        [SHARDRING_REPEATABLE_READ] = {"BEGIN ISOLATION LEVEL REPEATABLE READ",
                                       "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"},
        [SHARDRING_SERIALIZABLE] = {"BEGIN ISOLATION LEVEL SERIALIZABLE",
                                    "BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY"},
    };
    const unsigned isolation = flags & ~(unsigned)SHARDRING_READ_ONLY;

    return isolation < LENGTH(statements) ? statements[isolation][flags != isolation] : NULL;
}

PGconn *shardring_begin(shardring *router, shardring_key key, unsigned flags,
                        shardring_error **error)
{
    struct request request = {.key = key, .begin = begin_statement(flags)};

    if (!router || !request.begin) {
        fail(error, SHARDRING_MISUSE, "%s",
             router ? "the flags must be at most one isolation level and SHARDRING_READ_ONLY"
                    : "the router is NULL");
        return NULL;
    }

    struct connection *connection = route(router, &request, error);
    if (!connection)
        return NULL;
    if (!connection_set_pipelined(connection, false)) {
        fail_postgres(error, connection->postgres, NULL);
        pool_release(connection);
        return NULL;
    }
    pthread_mutex_lock(&router->lock);
    connection->next_loan = router->loans;
    router->loans = connection;
    pthread_mutex_unlock(&router->lock);
    return connection->postgres;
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

/* Puts the connection back as the router needs it. Returns the state in which it was found. */
static PGTransactionStatusType reclaim(struct connection *connection)
{
    PGconn *postgres = connection->postgres;

    PQsetNoticeReceiver(postgres, drop_notice, NULL);
    /* A server that has hung up already never gets the COMMIT, so there need be no doubt. */
    while (PQtransactionStatus(postgres) == PQTRANS_INTRANS && connection_has_input(connection))
        if (!PQconsumeInput(postgres))
            break;
    for (PGnotify *notification; (notification = PQnotifies(postgres));)
        PQfreemem(notification);

    PGTransactionStatusType state = PQtransactionStatus(postgres);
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

    exchange_commit(&exchange, true);
    exchange_wait(&exchange, exchange_deadline(&exchange));

    const bool ok = !exchange_failed(&exchange) || exchange_fail(&exchange, error);
    exchange_clear(&exchange);
    return ok;
}

bool shardring_commit(shardring *router, PGconn *connection, shardring_error **error)
{
    struct connection *loan = end_loan(router, connection);

    if (!loan) {
        fail(error, SHARDRING_MISUSE, "the connection is not on loan from this router");
        return error_hint(error, "A loan ends at its first commit or rollback, and at a fork.");
    }

    const bool ok = check_committable(reclaim(loan), error) && commit(loan, error);
    if (!ok)
        error_shard(error, loan->shard->name);
    release_and_keep_up(router, loan);
    return ok;
}

void shardring_rollback(shardring *router, PGconn *connection)
{
    struct connection *loan = end_loan(router, connection);

    if (!loan)
        return;
    reclaim(loan);
    release_and_keep_up(router, loan);
}
