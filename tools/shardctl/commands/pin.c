/* shardctl pin and unpin. */
#include "tools/shardctl/commands/change.h"

#include "migrations/placement/pins.h"

int run_pin_or_unpin(struct invocation *invocation)
{
    const char *shard = invocation->arguments[1]; /* NULL for unpin */
    struct arena *arena = &invocation->arena;
    struct proposal *proposal = propose(invocation);
    struct pin pin = {.text = format(arena, "%s", invocation->arguments[0])};
    const int status =
        proposal ? read_key(invocation, proposal->target, pin.text, &pin.key) : EXIT_FAILED;

    if (status != EXIT_DONE) {
        proposal_free(proposal);
        return status;
    }
    if (!shard)
        return carry_out(invocation, proposal, proposal_unpin(proposal, &pin, &invocation->error),
                         format(arena, "unpin %s", pin_word(arena, &pin)));
    pin.shard = format(arena, "%s", shard);
    return carry_out(invocation, proposal, proposal_pin(proposal, &pin, &invocation->error),
                     format(arena, "pin %s %s", pin_word(arena, &pin), shard));
}
