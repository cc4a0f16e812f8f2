/* Reporting to the observer, stopping when it asks, and trying again when a failure may pass. */
#include "migrations/cluster/cluster.h"

#include "router/base/clock.h"

static bool check_stop(void *context, shardring_error **error)
{
    const struct cluster *cluster = context;

    if (cluster->observer.stop && atomic_load(cluster->observer.stop))
        return fail(error, SHARDRING_MISUSE, "interrupted");
    return true;
}

struct watch cluster_watch(struct cluster *cluster)
{
    return (struct watch){check_stop, cluster};
}

void cluster_report(struct cluster *cluster, const struct event *event)
{
    pthread_mutex_lock(&cluster->mutex);
    if (cluster->observer.report)
        cluster->observer.report(cluster->observer.context, event);
    pthread_mutex_unlock(&cluster->mutex);
}

static PRINTF_LIKE(3, 0) void report_text(struct cluster *cluster, struct event event,
                                          const char *pattern, va_list arguments)
{
    struct arena arena = {0};

    event.text = format_list(&arena, pattern, arguments);
    cluster_report(cluster, &event);
    arena_free(&arena);
}

void cluster_announce(struct cluster *cluster, const char *step, const char *pattern, ...)
{
    va_list arguments;

    va_start(arguments, pattern);
    report_text(cluster, (struct event){.kind = EVENT_STEP, .step = step}, pattern, arguments);
    va_end(arguments);
}

void cluster_notice(struct cluster *cluster, const char *pattern, ...)
{
    va_list arguments;

    va_start(arguments, pattern);
    report_text(cluster, (struct event){.kind = EVENT_NOTICE}, pattern, arguments);
    va_end(arguments);
}

/* Contention with the application: giving way, a lock timeout, a deadlock. */
static bool is_contention(const shardring_error *error)
{
    return shardring_error_code(error) == SHARDRING_TIMEOUT || error_has_sqlstate(error, "40") ||
           error_has_sqlstate(error, "55P03");
}

bool cluster_retry(struct cluster *cluster, bool (*attempt)(void *, shardring_error **),
                   void *context, shardring_error **error)
{
    const int64_t patience = cluster->config->retry_time;
    int64_t advances = -1, failing_since = 0, pause = 0;
    shardring_error *failure = NULL;

    while (!attempt(context, &failure)) {
        const bool unavailable = shardring_error_code(failure) == SHARDRING_UNAVAILABLE;

        if (advances != cluster->advances || !unavailable)
            failing_since = clock_now();
        if (advances != cluster->advances)
            pause = 50;
        advances = cluster->advances;

        if (unavailable ? patience > 0 && clock_now() - failing_since >= patience
                        : !is_contention(failure))
            return error_pass(error, failure);
        cluster_notice(cluster, "%s; trying again", shardring_error_message(failure));
        error_clear(&failure);
        if (!watch_sleep(cluster_watch(cluster), pause, error))
            return false;
        if (pause < 1000)
            pause *= 2;
    }
    return true;
}
