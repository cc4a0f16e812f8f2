/* shardctl gateway create, refresh and drop. */
#include "tools/shardctl/commands/commands.h"

#include "migrations/base/map_json.h"
#include "migrations/gateway/gateway.h"
#include "tools/shardctl/output/output.h"

static struct gateway_request request_of(struct invocation *invocation)
{
    const bool lists = option(invocation, OPTION_READER) || option(invocation, OPTION_NO_READERS);

    return (struct gateway_request){
        .readers = lists ? option_values(invocation, OPTION_READER) : NULL,
        .dry_run = option(invocation, OPTION_DRY_RUN),
        .findings = &invocation->findings,
    };
}

/* `state` says what the gateway now is. */
static int conclude(struct invocation *invocation, const char *address,
                    const struct gateway_request *request, bool done, const char *state)
{
    const bool as_text =
        set_document(invocation, json_pack("{sb so? ss? so}", "dry_run", request->dry_run,
                                           "address", address ? json_any_string(address) : NULL,
                                           "superuser_sql", request->superuser_sql, "findings",
                                           findings_to_json(request->findings)));

    progress_end(invocation->observer.context);
    if (!done)
        return EXIT_FAILED;
    print_findings(stderr, request->findings);
    if (as_text)
        print_line(stdout,
                   request->dry_run ? "The gateway at %s would be %s; nothing was changed."
                                    : "The gateway at %s is %s.",
                   address, state);
    return EXIT_DONE;
}

static struct cluster *open_to_operate(struct invocation *invocation)
{
    struct cluster *cluster = open_cluster(invocation, ACCESS_OPERATE);

    return cluster && cluster_sync(cluster, &invocation->error) ? cluster : NULL;
}

int run_gateway_create(struct invocation *invocation)
{
    /* libpq would take a shell variable that is not set for the user's default database. */
    if (!*invocation->arguments[0])
        return wrong_usage(invocation, "the DSN is empty; is its shell variable set?");

    SCOPED(gateway_close) struct gateway gateway = {.cluster = open_to_operate(invocation)};
    struct gateway_request request = request_of(invocation);
    const bool done = gateway.cluster && gateway_create(&gateway, invocation->arguments[0],
                                                        &request, &invocation->error);

    return conclude(invocation, gateway.address, &request, done, "ready");
}

int run_gateway_refresh(struct invocation *invocation)
{
    if (option(invocation, OPTION_READER) && option(invocation, OPTION_NO_READERS))
        return wrong_usage(invocation, "give --reader or --no-readers, not both");

    SCOPED(gateway_close) struct gateway gateway = {.cluster = open_synced(invocation)};
    struct gateway_request request = request_of(invocation);
    const bool done = gateway.cluster && gateway_refresh(&gateway, &request, &invocation->error);

    return conclude(invocation, gateway.address, &request, done, "up to date");
}

int run_gateway_drop(struct invocation *invocation)
{
    SCOPED(gateway_close) struct gateway gateway = {.cluster = open_to_operate(invocation)};
    struct gateway_request request = request_of(invocation);
    const bool found = gateway.cluster && gateway_find(&gateway, &invocation->error);
    const char *address = gateway.address;

    return conclude(invocation, address, &request,
                    found && gateway_drop(&gateway, &request, &invocation->error), "dropped");
}
