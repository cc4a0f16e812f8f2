/* shardctl pin and unpin. */
#include "tools/shardctl/commands/change.h"

#include <string.h>

#include "migrations/placement/pins.h"
#include "router/map/token.h"

/* Reads the first argument as a key. An exit status. */
static int read_key(struct invocation *invocation, const struct map *map, struct pin *pin)
{
    uint32_t kind = 0;
    const int status = key_kind(invocation, map, &kind);

    if (status != EXIT_DONE)
        return status;
    pin->text = format(&invocation->arena, "%s", invocation->arguments[0]);
    return key_parse(kind, pin->text, strlen(pin->text), &pin->key, &invocation->error)
               ? EXIT_DONE
               : EXIT_FAILED;
}

int run_pin_or_unpin(struct invocation *invocation)
{
    const char *shard = invocation->arguments[1]; /* NULL for unpin */
    struct arena *arena = &invocation->arena;
    struct proposal *proposal = propose(invocation);
    struct pin pin = {0};
    const int status = proposal ? read_key(invocation, proposal->target, &pin) : EXIT_FAILED;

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
