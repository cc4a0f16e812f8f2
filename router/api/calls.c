/* Statements for an event loop. Each is shardring_run() in a task, which stops where that waits. */
#include <stdlib.h>

#include "router/route/request.h"
#include "router/statement/check.h"
#include "router/statement/copy.h"

struct call {
    shardring_calls *set;
    shardring_statement *statement; /* until it has finished */
    void *context;
    PGresult *result;
    shardring_error *error;
    struct list_link link;
};

struct shardring_calls {
    shardring *router;
    struct scheduler *scheduler;
    struct list running, finished;
};

shardring_calls *shardring_calls_new(shardring *router, shardring_error **error)
{
    if (!check_flags(router, 0, error))
        return NULL;
    router_claim(router);

    shardring_calls *calls = calloc(1, sizeof *calls);
    if (!calls) {
        fail_no_memory(error);
        return NULL;
    }
    calls->router = router;

    pthread_mutex_lock(&router->lock);
    const bool has_slot = task_slot_open(&router->connector.tasks, error);
    pthread_mutex_unlock(&router->lock);
    if (has_slot && (calls->scheduler = scheduler_new(&router->connector.tasks, error)))
        return calls;
    free(calls);
    return NULL;
}

static bool is_usable(const shardring_calls *calls)
{
    return calls && !scheduler_is_inherited(calls->scheduler);
}

int shardring_calls_fd(const shardring_calls *calls)
{
    return is_usable(calls) ? scheduler_descriptor(calls->scheduler) : -1;
}

static void run(void *argument)
{
    struct call *call = argument;
    shardring_calls *calls = call->set;

    call->result = shardring_run(calls->router, call->statement, &call->error);

    /* A wait that is cancelled fails as if the server had gone, or the time had run out. */
    const shardring_code code = shardring_error_code(call->error);
    if (task_is_cancelled(connector_task(&calls->router->connector)) &&
        (code == SHARDRING_UNAVAILABLE || code == SHARDRING_TIMEOUT))
        request_fail_cancelled(&call->error);

    free(call->statement);
    call->statement = NULL;
    list_remove(&calls->running, &call->link);
    list_append(&calls->finished, &call->link, call);
}

static void call_free(struct call *call)
{
    if (!call)
        return;
    free(call->statement);
    PQclear(call->result);
    shardring_error_free(call->error);
    free(call);
}

bool shardring_calls_start(shardring_calls *calls, const shardring_statement *statement,
                           void *context, shardring_error **error)
{
    if (!calls)
        return fail(error, SHARDRING_MISUSE, "the set of calls is NULL");
    if (!is_usable(calls)) {
        fail(error, SHARDRING_MISUSE, "the set of calls belongs to the parent process");
        return error_hint(error, "Make a new one after the fork, with shardring_calls_new.");
    }
    if (!check_statement(calls->router, statement, error) || !check_key(statement->key, error))
        return false;

    struct call *call = malloc(sizeof *call);
    if (call)
        *call = (struct call){calls, statement_copy(statement), .context = context};
    if (!call || !call->statement || !scheduler_add(calls->scheduler, run, call, context)) {
        call_free(call);
        return fail_no_memory(error);
    }
    list_append(&calls->running, &call->link, call);
    return true;
}

void shardring_calls_advance(shardring_calls *calls)
{
    if (is_usable(calls))
        scheduler_run(calls->scheduler);
}

bool shardring_calls_collect(shardring_calls *calls, void **context, PGresult **result,
                             shardring_error **error)
{
    struct call *call = calls ? list_take(&calls->finished) : NULL;

    if (!call)
        return false;
    if (context)
        *context = call->context;
    if (result) {
        *result = call->result;
        call->result = NULL;
    }
    if (error) {
        *error = call->error;
        call->error = NULL;
    }
    call_free(call);
    return true;
}

void shardring_calls_cancel(shardring_calls *calls, const void *context)
{
    if (is_usable(calls))
        scheduler_cancel(calls->scheduler, context);
}

void shardring_calls_free(shardring_calls *calls)
{
    if (!calls)
        return;
    router_claim(calls->router); /* in a child, the pools still list waiters on the tasks' stacks */
    scheduler_free(calls->scheduler);
    for (struct call *call; (call = list_take(&calls->running));)
        call_free(call);
    for (struct call *call; (call = list_take(&calls->finished));)
        call_free(call);
    free(calls);
}
