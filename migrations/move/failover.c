/*
 * A move whose source or target has failed over, and lost its last commits. The two shards are
 * brought to agree on one owner, and each row that would be overwritten or deleted is kept first.
 * docs/design.md has the cases, and tests/model/move.pml checks them.
 */
#include "migrations/move/internal.h"

#include <string.h>

#include "migrations/close/behind.h"
#include "migrations/shard/salvage.h"
#include "schema/sql.h"

/* What one shard remembers of the move. */
struct evidence {
    const char *receipt; /* or "" */
    bool purging, diverged;
    bool settled; /* it owns some of the ranges */
    bool served;  /* it has settled the ranges, or taken writes while they were arriving */
    bool strays;
    int64_t source_started, target_started; /* as the target has noted them, or 0 */
};

static bool evidence_read(struct move *move, struct session *session, struct evidence *evidence,
                          shardring_error **error)
{
    const PGresult *row = session_rows(session, &move->arena, sql_move_evidence,
                                       PARAMS(move->plan->name, move->plan->tokens), error);

    if (row)
        *evidence = (struct evidence){
            .receipt = PQgetvalue(row, 0, 0),
            .purging = result_bool(row, 0, 1),
            .diverged = result_bool(row, 0, 2),
            .settled = result_bool(row, 0, 3),
            .served = result_bool(row, 0, 3) || result_bool(row, 0, 4),
            .strays = result_bool(row, 0, 5),
            .source_started = result_integer(row, 0, 6),
            .target_started = result_integer(row, 0, 7),
        };
    return row != NULL;
}

static const char *label_of(struct move *move)
{
    return format(&move->arena, "%s_%.8s", move->plan->name, move->fence);
}

/* Keeps the rows of `keeper` that the other shard lacks, in a transaction that stays open. */
static bool keep_unmatched(struct move *move, struct session *keeper, bool served, const char *mark,
                           shardring_error **error)
{
    struct session *other = keeper == move->source ? move->target : move->source;
    const struct salvage salvage = {
        move->cluster->map, move->plan->tokens, label_of(move),
        format(&move->arena, "that shard \"%s\" did not have alike after a failover (%s)",
               other->shard, served ? "this version is served" : "not served")};

    return (keeper == move->target && *move->mark ? move_begin_target(move, error)
                                                  : session_run(keeper, "BEGIN", NULL, error)) &&
           salvage_unmatched(&salvage, keeper, other, mark, error);
}

/* The rows that only the owner has are kept too: the other shard may have deleted them. */
static bool keep_owners_rows(struct move *move, struct session *owner, shardring_error **error)
{
    return keep_unmatched(move, owner, true, "", error) &&
           session_run(owner, "COMMIT", NULL, error);
}

/* A sentence for each table that this attempt has made; "" if there is none. */
static const char *describe_kept(struct move *move, shardring_error **error)
{
    struct lines sentences = {0};
    const bool done = salvage_describe(move->source, label_of(move), &sentences, error) &&
                      salvage_describe(move->target, label_of(move), &sentences, error);
    const char *text = lines_finish(&sentences, &move->arena);

    return done ? text : NULL;
}

/* The two shards agree again. The change stops all the same, so that the operator hears of it. */
static bool stop(struct move *move, const char *forgetful, const char *owner,
                 shardring_error **error)
{
    const char *kept = describe_kept(move, error);

    if (!kept)
        return false;
    fail(error, SHARDRING_MISUSE,
         "shard \"%s\" has forgotten its cutover %s \"%s\", as after a failover", forgetful,
         forgetful == move->plan->source ? "to" : "from", owner);
    error_detail(error, "Shard \"%s\" now serves the keys of that move. That deleted no row.%s%s",
                 owner, *kept ? "\n" : "", kept);
    return *kept && error_hint(error, "Write back what you need of the rows that were kept, and "
                                      "then drop those tables.");
}

/*
 * The lost cutover may have shown routers the next epoch and revision. No other map may have those,
 * or such a router would be let in by a target that does not own its key.
 */
static struct map *map_past_cutover(struct move *move, const char *owner)
{
    pthread_mutex_lock(&move->cluster->mutex);
    struct map *map = move_next_map(move, owner);
    pthread_mutex_unlock(&move->cluster->mutex);

    map->epoch++;
    map->revision++;
    return map;
}

/* Ends the source's transaction with the ranges in `set` there, and publishes the ring. */
static bool commit_owner(struct move *move, const char *owner, const char *set,
                         shardring_error **error)
{
    struct map *map = map_past_cutover(move, owner);
    const bool done = move_check_tenure(move, move->source, error) &&
                      ownership_assign(move->source, move->plan->tokens, set, error) &&
                      session_run(move->source, "CALL shardring.store($1)",
                                  PARAMS(json_text(&move->arena, map_to_json(map))), error) &&
                      session_run(move->source, "COMMIT", NULL, error) &&
                      move_publish(move, map, error);

    map_free(map);
    return done;
}

/* The target has served the keys, so the cutover did commit. The source commits it again. */
static bool repeat_cutover(struct move *move, const char *receipt, shardring_error **error)
{
    move->step = STEP_SETTLE;
    return session_run(move->source, "BEGIN", NULL, error) &&
           session_run(move->source,
                       "INSERT INTO shardring.receipts (move, receipt, diverged)"
                       " VALUES ($1, $2, true)",
                       PARAMS(move->plan->name, receipt), error) &&
           strays_add(move->source, move->plan, error) &&
           commit_owner(move, move->plan->target, "", error) &&
           wait_for_writers(move->source, move_blockers(move), error);
}

bool failover_keep_diverged(struct move *move, shardring_error **error)
{
    struct evidence source;

    if (!evidence_read(move, move->source, &source, error))
        return false;
    if (!source.diverged)
        return true;

    /* Routers that had not heard of the cutover may have written here until it was repeated. */
    return wait_for_writers(move->source, move_blockers(move), error) &&
           keep_owners_rows(move, move->target, error) &&
           keep_unmatched(move, move->source, false, "", error) &&
           session_run(move->source,
                       "UPDATE shardring.receipts SET diverged = false WHERE move = $1",
                       PARAMS(move->plan->name), error) &&
           session_run(move->source, "COMMIT", NULL, error) &&
           stop(move, move->plan->source, move->plan->target, error);
}

static bool forget_receipt(struct move *move, struct session *session, shardring_error **error)
{
    return session_run(session, "DELETE FROM shardring.receipts WHERE move = $1",
                       PARAMS(move->plan->name), error);
}

static bool fail_purged(const struct move *move, shardring_error **error)
{
    fail(error, SHARDRING_MISUSE,
         "shard \"%s\" has forgotten its cutover from \"%s\", which has begun to delete its rows",
         move->plan->target, move->plan->source);
    error_detail(error, "It has failed over to a standby that was neither connected nor had a "
                        "replication slot. Neither shard is known to have all the rows.");
    return error_hint(
        error,
        "Bring back its former primary. If that is gone, `shardctl abort` serves what "
        "\"%s\" has left, and keeps the other rows aside.",
        move->plan->source);
}

/* What the target has left is then a stray copy, which a new mark or `abort` deletes. */
static bool clear_target(struct move *move, bool keep, shardring_error **error)
{
    return (keep ? keep_unmatched(move, move->target, false, "", error)
                 : move_begin_target(move, error)) &&
           forget_receipt(move, move->target, error) && move_forget_copy(move, error) &&
           session_runf(move->target, error,
                        "DELETE FROM shardring.arrival_writes WHERE token <@ '%s'::int8multirange;"
                        "COMMIT",
                        move->plan->tokens);
}

/* The target lacks the last round, so the source takes the ranges back. */
static bool give_back(struct move *move, bool keep, bool served, shardring_error **error)
{
    return (!served || keep_owners_rows(move, move->source, error)) &&
           (!*move->mark || clear_target(move, keep, error)) &&
           session_run(move->source, "BEGIN", NULL, error) &&
           forget_receipt(move, move->source, error) &&
           move_forget(move->source, move->plan, error) &&
           commit_owner(move, move->plan->source, "settled", error) &&
           stop(move, move->plan->target, move->plan->source, error);
}

/* The target may have the only copy of the writes that the source lost. */
static bool keep_lost_writes(struct move *move, shardring_error **error)
{
    const char *kept = keep_unmatched(move, move->target, false, move->mark, error)
                           ? describe_kept(move, error)
                           : NULL;

    if (!kept)
        return false;
    if (!*kept)
        return true;
    cluster_notice(move->cluster, "shard \"%s\" has lost writes, as after a failover. %s",
                   move->plan->source, kept);
    return move_forget_copy(move, error);
}

/* A target from before it gave the ranges away has served them beside the source. */
static bool keep_rival_writes(struct move *move, shardring_error **error)
{
    const char *kept = clear_target(move, true, error) ? describe_kept(move, error) : NULL;

    if (kept)
        cluster_notice(move->cluster,
                       "shard \"%s\" claimed keys that it had given away, as after a restore. %s",
                       move->plan->target, kept);
    return kept != NULL;
}

/* No cutover has taken effect, and the move goes on. */
static bool go_on(struct move *move, const char *set, const struct evidence *target,
                  shardring_error **error)
{
    const bool restarted = target->source_started && target->source_started != move->source_started;

    if (!*move->mark)
        return true;
    if (target->served)
        return keep_rival_writes(move, error);
    if (restarted && *target->receipt &&
        !(session_run(move->source, "BEGIN", NULL, error) &&
          commit_owner(move, move->plan->source, set, error)))
        return false;
    if (!(restarted ? keep_lost_writes(move, error) : move_begin_target(move, error)))
        return false;

    /* An abort is about to drop the log, without which a later comparison would be all noise. */
    return forget_receipt(move, move->target, error) &&
           session_runf(move->target, error,
                        "UPDATE shardring.arrivals SET source_started = %" PRId64
                        " WHERE move = '%s'; COMMIT",
                        move->crew->change->state == CHANGE_RUNNING ? move->source_started : 0,
                        move->plan->name);
}

/* A target that has settled gets a fence again, and evidence that outlasts the disarming. */
static bool unsettle(struct move *move, shardring_error **error)
{
    return session_run(move->target, "BEGIN", NULL, error) && move_announce_arrival(move, error) &&
           session_runf(move->target, error,
                        "INSERT INTO shardring.arrival_writes VALUES (%" PRIu32 "); COMMIT",
                        move->plan->ranges.items[0].first);
}

static bool disarm(struct move *move, struct evidence *target, bool suspect,
                   shardring_error **error)
{
    if (target->settled && !unsettle(move, error))
        return false;
    if (!*move->mark)
        return true;

    /* Under the fence, or a mover that was away would disarm its successor's target. */
    if (!move_begin_target(move, error) ||
        !ownership_assign(move->target, move->plan->tokens, "", error) ||
        !session_run(move->target, "COMMIT", NULL, error))
        return false;

    /* A write that has passed the guard may commit later, and only then shows in the evidence. */
    return !(target->served || (suspect && *target->receipt)) ||
           (wait_for_writers(move->target, move_blockers(move), error) &&
            evidence_read(move, move->target, target, error));
}

bool failover_reconcile(struct move *move, const char *set, shardring_error **error)
{
    const bool cut_over = !*set, published = move_is_published(move);
    struct evidence source, target;

    if (!evidence_read(move, move->source, &source, error) ||
        !evidence_read(move, move->target, &target, error))
        return false;
    if (cut_over && *source.receipt && strcmp(source.receipt, target.receipt) == 0) {
        move->step = target.settled && !source.strays ? STEP_COUNT : STEP_SETTLE;
        return true;
    }
    if (!*source.receipt && *target.receipt && (published || target.served))
        return repeat_cutover(move, target.receipt, error);
    /* The source has neither the ranges nor a receipt for them, so it is from before it got them.
     */
    if (cut_over && !*source.receipt)
        return behind_fail_lacking(move->plan->source, error);
    if (source.purging && move->crew->change->state == CHANGE_RUNNING)
        return fail_purged(move, error);
    if (source.purging)
        cluster_notice(move->cluster,
                       "shard \"%s\" had begun to purge the keys that it takes back, so rows are "
                       "missing there",
                       move->plan->source);

    const bool restarted = target.source_started != move->source_started;
    if (!disarm(move, &target, cut_over || restarted, error))
        return false;
    if (cut_over || published)
        return give_back(move, target.served || source.purging || restarted, target.served, error);
    return *target.receipt && target.served ? repeat_cutover(move, target.receipt, error)
                                            : go_on(move, set, &target, error);
}

bool failover_explains_clash(struct move *move)
{
    struct evidence target;

    return evidence_read(move, move->target, &target, NULL) && target.target_started &&
           target.target_started != move->target_started && move_forget_copy(move, NULL);
}
