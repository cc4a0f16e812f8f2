/* What a command asks of its invocation: the cluster, a router, and a place for its result. */
#include "tools/shardctl/cli/command.h"

#include <signal.h>

static atomic_bool stop_requested;

static void request_stop(int signal_number)
{
    (void)signal_number;
    atomic_store(&stop_requested, true);
}

/* A second signal ends the program at once, which is as safe, but less polite. */
static void catch_signals(void)
{
    const struct sigaction action = {.sa_handler = request_stop, .sa_flags = (int)SA_RESETHAND};

    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
}

struct cluster *open_cluster(struct invocation *invocation, enum access access)
{
    if (option(invocation, OPTION_DRY_RUN))
        access = ACCESS_READ;
    if (access == ACCESS_OPERATE)
        catch_signals();
    invocation->observer.stop = &stop_requested;
    invocation->cluster = cluster_open(invocation->catalog, invocation->config, access,
                                       invocation->observer, &invocation->error);
    return invocation->cluster;
}

struct cluster *open_synced(struct invocation *invocation)
{
    struct cluster *cluster = open_cluster(invocation, ACCESS_READ);

    return cluster && cluster_sync(cluster, &invocation->error) ? cluster : NULL;
}

/* The [router] login and time limit are the application's, and this is the operator. */
shardring *open_router(struct invocation *invocation)
{
    const char *config = option(invocation, OPTION_CONFIG);
    const char *const settings[] = {
        "user", "",   "password", "", "statement_timeout", "0", config ? "config" : NULL,
        config, NULL,
    };

    return shardring_open(invocation->catalog, settings, &invocation->error);
}

bool set_document(struct invocation *invocation, json_t *document)
{
    json_decref(invocation->document);
    invocation->document = must(document);
    return !option(invocation, OPTION_JSON);
}
