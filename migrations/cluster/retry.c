/* Reporting to the operator, stopping when asked, and trying again. */
#include "migrations/cluster/cluster.h"

#include "migrations/base/reason.h"
#include "router/base/clock.h"

void cluster_report(struct cluster *cluster, const struct event *event)
{
    pthread_mutex_lock(&cluster->mutex);
    if (cluster->observer.report)
        cluster->observer.report(cluster->observer.context, event);
    pthread_mutex_unlock(&cluster->mutex);
}

void cluster_announce(struct cluster *cluster, const char *step, const char *pattern, ...)
{
    SCOPED_ARENA arena = {0};
    struct event event = {.kind = step ? EVENT_STEP : EVENT_NOTICE, .step = step};
    va_list arguments;

    va_start(arguments, pattern);
    event.text = format_list(&arena, pattern, arguments);
    va_end(arguments);
    cluster_report(cluster, &event);
}

static bool check_stop(void *context, shardring_error **error)
{
    const struct cluster *cluster = context;

    if (cluster->observer.stop && atomic_load(cluster->observer.stop))
        return reason_fail(error, REASON_INTERRUPTED, "interrupted");
    return true;
}

struct stop_check cluster_stop_check(struct cluster *cluster)
{
    return (struct stop_check){check_stop, cluster};
}

/* Class 40 is a deadlock or a serialization failure, and 55P03 is a lock timeout. */
static bool is_contention(const shardring_error *error)
{
    return reason_of(error) == REASON_TRY_AGAIN || error_has_sqlstate(error, "40") ||
           error_has_sqlstate(error, "55P03");
}

bool cluster_retry(struct cluster *cluster, bool (*attempt)(void *, shardring_error **),
                   void *context, shardring_error **error)
{
    const int64_t limit = cluster->config->retry_time;
    int64_t advances = -1, failing_since = 0, pause = 0;
    shardring_error *failure = NULL;

    while (!attempt(context, &failure)) {
        const bool unavailable = shardring_error_code(failure) == SHARDRING_UNAVAILABLE;

        if (advances != cluster->advances || !unavailable)
            failing_since = clock_now();
        if (advances != cluster->advances)
            pause = 50;
        advances = cluster->advances;

        if (unavailable ? limit > 0 && clock_now() - failing_since >= limit
                        : !is_contention(failure))
            return error_pass(error, failure);
        cluster_notice(cluster, "%s; trying again", shardring_error_message(failure));
        error_clear(&failure);
        if (!session_sleep(cluster_stop_check(cluster), pause, error))
            return false;
        if (pause < 1000)
            pause *= 2;
    }
    return true;
}
