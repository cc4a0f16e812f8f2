/* The waiting that a request asks for, by a thread or in a task. It decides nothing. */
#include "router/route/driver.h"

#include "router/route/refresh.h"

void driver_step(struct request *request)
{
    shardring *router = request->router;
    struct task *task = connector_task(&router->connector);

    switch (request->state) {
    case REQUEST_NEW:
        router_claim(router);
        break;
    case REQUEST_REPLICA:
        request->connection = replica_acquire(request->pool);
        break;
    case REQUEST_CONNECTION:
        request->connection = pool_acquire(
            request->flags & SECOND_POOL ? request->pool->second : request->pool,
            router->connector.config->wait_timeout, &request->pool_full, &request->error);
        break;
    case REQUEST_SOCKET:
        refresh_save(router); /* after a redirect, while the statement is on its way */
        exchange_wait(&request->exchange, request->until);
        break;
    case REQUEST_ROLLBACK:
        connection_rollback(request->connection);
        break;
    case REQUEST_RELEASE:
        refresh_release(router, request->connection);
        break;
    case REQUEST_MAP:
        refresh_fetch_and_release(router, request->connection);
        break;
    case REQUEST_SURVEY:
        request->answered = refresh_by_survey(router, request->view, request->pool);
        break;
    case REQUEST_TIME:
        task_sleep(task, request->until);
        break;
    default:
        break;
    }
    request->cancelled = task_is_cancelled(task);
    request_advance(request);
}

enum request_state driver_run(struct request *request)
{
    while (request->state < REQUEST_ATTEMPT)
        driver_step(request);
    return request->state;
}

bool driver_finish(struct request *request, shardring_error **error)
{
    if (driver_run(request) == REQUEST_SERVED)
        return true;
    error_pass(error, request->error);
    request->error = NULL;
    return false;
}

PGresult *driver_result(struct request *request, shardring_error **error)
{
    if (driver_finish(request, error))
        refresh_release(request->router, request->connection);
    request_end(request);
    return request->result;
}
