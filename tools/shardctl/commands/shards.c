/* shardctl add, remove and weight. */
#include "tools/shardctl/commands/change.h"

#include <stdlib.h>
#include <string.h>

#include "tools/shardctl/output/output.h"

/* The command as history shows it: every `stride`th argument, which leaves out the DSNs. */
static const char *describe(struct invocation *invocation, size_t stride)
{
    struct lines words = {.separator = " "};

    lines_add(&words, "%s", invocation->command->name);
    for (size_t i = 0; i < invocation->argument_count; i += stride)
        lines_add(&words, "%s", invocation->arguments[i]);
    return lines_finish(&words, &invocation->arena);
}

/* Marks the shards that --from names, and leaves `partners` alone without that option. */
static bool read_partners(struct invocation *invocation, const struct map *map, bool **partners)
{
    struct arena *arena = &invocation->arena;

    if (!option(invocation, OPTION_FROM))
        return true;
    *partners = arena_array(arena, map->shard_count + invocation->argument_count, sizeof(bool));
    for (const char *const *list = option_values(invocation, OPTION_FROM); *list; list++) {
        for (char *rest = format(arena, "%s", *list); rest;) {
            const char *name = strsep(&rest, ",");
            const struct shard *shard =
                shard_named(map, name + strspn(name, " "), &invocation->error);

            if (!shard)
                return error_context(&invocation->error, "--from");
            (*partners)[shard - map->shards] = true;
        }
    }
    return true;
}

int run_add(struct invocation *invocation)
{
    const char *const *arguments = invocation->arguments;
    double weight = 1;

    if (invocation->argument_count % 2 != 0)
        return wrong_usage(invocation, "each NAME needs a DSN; put a DSN with spaces in quotes");
    /* libpq would take a shell variable that is not set for the user's default database. */
    for (size_t i = 1; i < invocation->argument_count; i += 2)
        if (!*arguments[i] && !getenv("PGDATABASE") && !getenv("PGSERVICE"))
            return wrong_usage(invocation, "a DSN is empty; is its shell variable set?");
    if (!parse_number(invocation, "--weight", option(invocation, OPTION_WEIGHT), &weight))
        return EXIT_USAGE;

    struct proposal *proposal = propose(invocation);
    bool *partners = NULL;
    bool ready = proposal &&
                 proposal_has_room(proposal, invocation->argument_count / 2, &invocation->error) &&
                 read_partners(invocation, proposal->target, &partners);
    for (size_t i = 0; ready && i < invocation->argument_count; i += 2)
        ready = proposal_add(proposal, arguments[i], arguments[i + 1], weight, &invocation->error);

    const char *command = describe(invocation, 2);
    for (const char *const *list = option_values(invocation, OPTION_FROM); *list; list++)
        command = format(&invocation->arena, "%s --from %s", command, *list);
    return carry_out(invocation, proposal,
                     ready && proposal_place(proposal, partners, &invocation->error), command);
}

int run_remove(struct invocation *invocation)
{
    if (option(invocation, OPTION_LOST))
        return run_remove_lost(invocation);

    struct proposal *proposal = propose(invocation);
    bool ready = proposal != NULL;
    for (size_t i = 0; ready && i < invocation->argument_count; i++)
        ready = proposal_remove(proposal, invocation->arguments[i], &invocation->error);
    return carry_out(invocation, proposal,
                     ready && proposal_place(proposal, NULL, &invocation->error),
                     describe(invocation, 1));
}

/* The weight of each pair of arguments. Failing is wrong usage. */
static bool read_weights(struct invocation *invocation, double *weights)
{
    const char *const *arguments = invocation->arguments;

    if (invocation->argument_count % 2 != 0)
        return !wrong_usage(invocation, "each NAME needs a weight");
    for (size_t i = 0; i < invocation->argument_count; i += 2) {
        if (!parse_number(invocation, "a weight", arguments[i + 1], &weights[i / 2]))
            return false;
        for (size_t earlier = 0; earlier < i; earlier += 2)
            if (strcmp(arguments[earlier], arguments[i]) == 0)
                return !wrong_usage(invocation, "shard \"%s\" is named twice", arguments[i]);
    }
    return true;
}

/* On a ring that does not follow its weights, a shard's new share can lie the other way. */
static void warn_of_contrary_move(struct proposal *proposal, const struct shard *shard)
{
    const uint32_t index = shard_index(proposal->target, shard);
    const double had = ring_share(proposal->cluster->map->ring, index),
                 gets = ring_share(proposal->target->ring, index);
    struct arena *arena = &proposal->arena;

    findings_put(&proposal->findings, SEVERITY_WARNING,
                 format(arena, "shard \"%s\" %s", shard->name,
                        gets > had ? "gains keys, although its weight falls"
                                   : "loses keys, although its weight rises"),
                 format(arena,
                        "It has %s of the ring, which is not what its old weight gives. The new "
                        "weight gives %s.",
                        format_share(arena, had), format_share(arena, gets)),
                 NULL);
}

int run_weight(struct invocation *invocation)
{
    double *weights = arena_array(&invocation->arena, invocation->argument_count, sizeof *weights);

    if (!read_weights(invocation, weights))
        return EXIT_USAGE;

    struct proposal *proposal = propose(invocation);
    const struct shard *contrary = NULL;
    bool ready = proposal != NULL;
    for (size_t i = 0; ready && i < invocation->argument_count; i += 2)
        ready = proposal_set_weight(proposal, invocation->arguments[i], weights[i / 2],
                                    &invocation->error);
    ready = ready && proposal_place_weights(proposal, &contrary, &invocation->error);
    if (contrary)
        warn_of_contrary_move(proposal, contrary);
    return carry_out(invocation, proposal, ready, describe(invocation, 1));
}
