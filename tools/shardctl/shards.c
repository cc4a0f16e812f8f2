/* shardctl add and remove. */
#include "tools/shardctl/change.h"

/* The command as history shows it: every `stride`th argument, which leaves out the DSNs. */
static const char *describe(struct invocation *invocation, size_t stride)
{
    struct lines words = {.separator = " "};

    lines_add(&words, "%s", invocation->command->name);
    for (size_t i = 0; i < invocation->argument_count; i += stride)
        lines_add(&words, "%s", invocation->arguments[i]);
    return lines_finish(&words, &invocation->arena);
}

int run_add(struct invocation *invocation)
{
    const char *const *arguments = invocation->arguments;
    double weight = 1;

    if (invocation->argument_count % 2 != 0)
        return wrong_usage(invocation, "each NAME needs a DSN; put a DSN with spaces in quotes");
    if (!parse_number(invocation, "--weight", option(invocation, OPTION_WEIGHT), &weight))
        return EXIT_USAGE;

    struct proposal *proposal = propose(invocation);
    bool ready = proposal != NULL;
    for (size_t i = 0; ready && i < invocation->argument_count; i += 2)
        ready = proposal_add(proposal, arguments[i], arguments[i + 1], weight, &invocation->error);
    return carry_out(invocation, proposal,
                     ready && proposal_place(proposal, NULL, &invocation->error),
                     describe(invocation, 2));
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
