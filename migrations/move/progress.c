/* Telling the observer and the journal how a move is doing. */
#include "migrations/move/internal.h"

#include "router/base/clock.h"
#include "router/base/text.h"

enum { REPORT_INTERVAL_MS = 100, NOTE_INTERVAL_MS = 500 };

static void note(struct move *move)
{
    move->last_note = clock_now();
    journal_note(move->cluster, move->workers->change);
}

void progress_announce(struct move *move, const char *step, const char *activity)
{
    move->meter = (struct meter){.max_rate = move->workers->max_rate};
    move->activity = activity;
    move->fraction_before = 0;
    move->step_began = move->last_report = clock_now();

    JOURNAL_SET(move->cluster, move->plan->step, step);
    JOURNAL_SET(move->cluster, move->plan->progress, 0);
    JOURNAL_SET(move->cluster, move->plan->blocked_by, NULL);
    note(move);
    cluster_report(move->cluster, &(struct event){.kind = EVENT_STEP,
                                                  .source = move->plan->source,
                                                  .target = move->plan->target,
                                                  .step = step,
                                                  .text = activity});
}

void progress_update(struct move *move, double fraction)
{
    const int64_t now = clock_now();

    if (fraction < 1 && now - move->last_report < REPORT_INTERVAL_MS)
        return;
    move->last_report = now;

    const double gained = fraction - move->fraction_before;
    const double left = gained > 0 ? (double)(now - move->step_began) * (1 - fraction) / gained : 0;
    cluster_report(move->cluster, &(struct event){.kind = EVENT_PROGRESS,
                                                  .source = move->plan->source,
                                                  .target = move->plan->target,
                                                  .step = move->plan->step,
                                                  .text = move->activity,
                                                  .rows = move->meter.rows,
                                                  .bytes = move->meter.bytes,
                                                  .milliseconds = now - move->step_began,
                                                  .fraction = fraction,
                                                  .milliseconds_left = (int64_t)left});
    if (fraction > 0)
        JOURNAL_SET(move->cluster, move->plan->progress, fraction);
    if (now - move->last_note >= NOTE_INTERVAL_MS)
        note(move);
}

void progress_blocked(void *context, const char *who)
{
    struct move *move = context;

    if (text_equal(move->plan->blocked_by, who))
        return;
    JOURNAL_SET(move->cluster, move->plan->blocked_by,
                who ? format(&move->workers->change->arena, "%s", who) : NULL);
    note(move);
    if (who)
        cluster_notice(move->cluster, "waiting for %s", who);
}

struct blocker_sink progress_sink(struct move *move)
{
    struct blocker_sink sink = cluster_blocker_sink(move->cluster);

    sink.blocked = progress_blocked;
    sink.context = move;
    return sink;
}
