/* Showing a plan, running it, and going on with one that was stopped. */
#include "tools/shardctl/commands/change.h"

#include <string.h>
#include <unistd.h>

#include "migrations/provision/clone.h"
#include "router/base/clock.h"
#include "tools/shardctl/output/output.h"
#include "tools/shardctl/report/report.h"

struct proposal *propose(struct invocation *invocation)
{
    const struct proposal_options chosen = {
        .exact = option(invocation, OPTION_EXACT),
        .allow_parted_rows = option(invocation, OPTION_ALLOW_PARTED_ROWS),
        .leave_unregistered = option(invocation, OPTION_LEAVE_UNREGISTERED),
    };

    return page_check(invocation) && open_cluster(invocation, ACCESS_OPERATE)
               ? proposal_begin(invocation->cluster, chosen, &invocation->error)
               : NULL;
}

bool confirm(struct invocation *invocation)
{
    char answer[8];

    if (option(invocation, OPTION_YES) || !isatty(STDIN_FILENO) || !isatty(STDERR_FILENO))
        return true;
    /* No transaction waits for a person. */
    if (invocation->cluster)
        clone_drop_trial(invocation->cluster);
    fflush(stdout);
    fputs("Go ahead? [y/N] ", stderr);
    return (fgets(answer, sizeof answer, stdin) && (*answer == 'y' || *answer == 'Y')) ||
           fail(&invocation->error, SHARDRING_MISUSE, "cancelled; nothing was changed");
}

static const char *ending_of(const struct change *change)
{
    size_t moved = 0;

    for (size_t i = 0; i < change->move_count; i++)
        moved += change->moves[i].outcome == MOVE_MOVED;
    return change->state == CHANGE_DONE               ? "Done"
           : moved > 0 && moved == change->move_count ? "Too late to abort"
                                                      : "Aborted";
}

static void print_outcome(struct invocation *invocation, struct change *change)
{
    const char *command = change->command;
    const struct map *map = invocation->cluster->map;
    struct arena *arena = &invocation->arena;

    for (size_t i = 0; change->state == CHANGE_ABORTED && i < change->move_count; i++)
        printf("%s -> %s  %s\n", change->moves[i].source, change->moves[i].target,
               change->moves[i].outcome == MOVE_MOVED ? "finished, as it had been cut over"
                                                      : "undone");

    if (change->kind == CHANGE_LOST)
        print_loss(change);
    else if (change->kind != CHANGE_MOVES)
        print_line(stdout, "%s: %s.", ending_of(change), command);
    else if (change_is_open(change))
        print_line(stdout,
                   "The keys of \"%s\" have moved, and the sources keep their old rows. "
                   "`shardctl resume` deletes those.",
                   command);
    else if (map->epoch == 1 && map->table_count == 0)
        print_line(stdout,
                   "Done: %s. Next, register its tables: shardctl table add TABLE... --key COLUMN",
                   command);
    else
        print_line(stdout, "%s: %s. %s moved; the cluster has %s at epoch %s.", ending_of(change),
                   command, format_some(arena, change_rows_moved(change), "row"),
                   format_some(arena, (int64_t)map->shard_count, "shard"),
                   format_integer(arena, map->epoch));
}

int conclude_change(struct invocation *invocation, struct change *change, bool done)
{
    progress_end(invocation->observer.context);
    if (done && !option(invocation, OPTION_JSON)) {
        if (change)
            print_outcome(invocation, change);
        else
            puts("No change is open.");
    } else if (!done && change_is_open(change) && !change->made) {
        error_add_hint(
            &invocation->error,
            change->stored
                ? "The change is still open, and the shards keep serving their keys."
                : "The change may not have begun. Run the command again, unless `shardctl "
                  "status` shows it. If it does,");
        error_add_hint(
            &invocation->error,
            "`shardctl resume` goes on with it, and `shardctl abort` undoes what it can.");
    }
    change_free(change);
    return done ? EXIT_DONE : EXIT_FAILED;
}

static int make_change(struct invocation *invocation, struct proposal *proposal,
                       const char *command, const struct page *page)
{
    const int64_t began = clock_now();
    struct change *change = NULL;

    fflush(stdout);
    const bool done = engine_start(proposal, command, option(invocation, OPTION_KEEP_SOURCE),
                                   &change, &invocation->error);

    if (change)
        report_add_outcome(invocation->document, change, clock_now() - began);

    const int status = conclude_change(invocation, change, done);
    page_update(invocation, page);
    return status;
}

static int run_proposal(struct invocation *invocation, struct proposal *proposal,
                        const char *command)
{
    const bool as_text = set_document(invocation, report_of(proposal, command));
    const bool dry_run = option(invocation, OPTION_DRY_RUN), first = !proposal->cluster->map->ring;
    const struct page page = page_draw(invocation, proposal);

    print_findings(stderr, &proposal->findings);
    if (!require_no_problems(&proposal->findings, "; nothing was changed", &invocation->error)) {
        json_object_set_new(invocation->document, "state", json_string("refused"));
        page_update(invocation, &page);
        return EXIT_FAILED;
    }
    if (!page_write(invocation, &page, &invocation->error))
        return EXIT_FAILED;
    if (as_text && (dry_run || !first))
        report_print(&invocation->arena, invocation->document);
    if (dry_run) {
        if (as_text)
            puts("This was a dry run; nothing was changed.");
        return EXIT_DONE;
    }
    if (proposal->plan->move_count > 0 && !confirm(invocation))
        return EXIT_FAILED;
    return make_change(invocation, proposal, command, &page);
}

int carry_out(struct invocation *invocation, struct proposal *proposal, bool has_target,
              const char *command)
{
    const int status = has_target && engine_check(proposal, &invocation->error) &&
                               proposal_examine(proposal, &invocation->error)
                           ? run_proposal(invocation, proposal, command)
                           : EXIT_FAILED;

    proposal_free(proposal);
    return status;
}

int run_resume_or_abort(struct invocation *invocation)
{
    const struct resume_options chosen = {
        .abort = strcmp(invocation->command->name, "abort") == 0,
        .keep_source = option(invocation, OPTION_KEEP_SOURCE),
        .leave_unregistered = option(invocation, OPTION_LEAVE_UNREGISTERED),
        .jobs = option(invocation, OPTION_JOBS),
        .max_rate = option(invocation, OPTION_MAX_RATE),
        .max_pause = option(invocation, OPTION_MAX_PAUSE),
    };
    struct change *change = NULL;
    const bool done = open_cluster(invocation, ACCESS_OPERATE) &&
                      engine_resume(invocation->cluster, chosen, &change, &invocation->error);

    set_document(invocation, json_pack("{so?}", "change", entry_json(change)));
    return conclude_change(invocation, change, done);
}
