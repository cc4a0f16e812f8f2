/* Beginning, checking and committing on all shards together. */
#include "migrations/lockstep.h"

#include "migrations/behind.h"
#include "schema/sql.h"

const char *const outcome_names[] = {"rolled back", "failed", "in doubt", "committed"};

bool part_fail(struct part *part)
{
    part->outcome = OUTCOME_FAILED;
    return false;
}

bool lockstep_prepare(struct cluster *cluster, const char *action, shardring_error **error)
{
    struct change *change = NULL;
    bool ready = cluster_sync(cluster, error) && cluster_require_all(cluster, error) &&
                 journal_read(cluster, &change, error);

    if (ready && change && change_is_open(change)) {
        fail(error, SHARDRING_MISUSE, "cannot %s while a change is open", action);
        error_detail(error, "`%s` has not finished.", json_get_string(change->entry, "command"));
        ready = error_hint(error, "Run `shardctl resume` or `shardctl abort` first.");
    }
    ready = ready && behind_check_all(cluster, change, error);
    change_free(change);
    return ready;
}

bool lockstep_begin(struct lockstep *lockstep, struct cluster *cluster, struct arena *arena,
                    shardring_error **error)
{
    const struct map *map = cluster->map;

    *lockstep = (struct lockstep){arena_array(arena, map->shard_count, sizeof(struct part)), 0};
    for (size_t i = 0; i < map->shard_count; i++) {
        struct session *session = cluster_session(cluster, map->shards[i].name, error);

        if (!session || !session_run(session, sql_everyday_begin, NULL, error))
            return false;
        lockstep->parts[lockstep->count++] = (struct part){session, -1, OUTCOME_ROLLED_BACK};
    }
    return true;
}

bool lockstep_check(struct lockstep *lockstep, shardring_error **error)
{
    struct part *const end = lockstep->parts + lockstep->count;

    for (struct part *part = lockstep->parts; part < end; part++)
        if (!session_send(part->session, "SET CONSTRAINTS ALL IMMEDIATE", NULL, error))
            return part_fail(part);
    for (struct part *part = lockstep->parts; part < end; part++)
        if (!session_receive(part->session, error))
            return part_fail(part);
    return true;
}

static bool go_on(void *context, shardring_error **error)
{
    (void)context, (void)error;
    return true;
}

static bool fail_partly(const struct lockstep *lockstep, shardring_error **error)
{
    struct arena arena = {0};
    struct lines fates = {0};

    for (size_t i = 0; i < lockstep->count; i++)
        lines_add(&fates, "Shard \"%s\": %s.", lockstep->parts[i].session->shard,
                  outcome_names[lockstep->parts[i].outcome]);
    error_context(error, "the commit did not succeed on every shard");
    error_detail(error, "%s", lines_finish(&fates, &arena));
    arena_free(&arena);
    return error_hint(error, "What is committed stays. Look at any shard that is in doubt, and "
                             "repeat the work only for the rows that lack it.");
}

bool lockstep_commit(struct lockstep *lockstep, shardring_error **error)
{
    struct part *const end = lockstep->parts + lockstep->count;
    bool all = true;

    for (struct part *part = lockstep->parts; part < end; part++) {
        /* To stop now would leave some shards without what the others have. */
        part->session->watch = (struct watch){go_on, NULL};
        part->outcome = OUTCOME_IN_DOUBT;
        all &= session_send(part->session, "COMMIT", NULL, error);
    }
    for (struct part *part = lockstep->parts; part < end; part++) {
        if (part->session->connection && session_receive(part->session, error))
            part->outcome = OUTCOME_COMMITTED;
        else if (shardring_error_code(*error) == SHARDRING_SQL && part->session->connection)
            part_fail(part);
        all &= part->outcome == OUTCOME_COMMITTED;
    }
    return all || fail_partly(lockstep, error);
}

void lockstep_rollback(struct lockstep *lockstep)
{
    for (size_t i = 0; i < lockstep->count; i++)
        session_rollback(lockstep->parts[i].session);
}
