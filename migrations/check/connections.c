/* Whether each shard lets in all the sessions that a plan needs at once. */
#include "migrations/check/checks.h"

#include <string.h>

#include "migrations/cluster/each_shard.h"
#include "schema/sql.h"

enum { SESSIONS_PER_END = 2, WATCHDOGS = 1 };

struct count {
    const struct cluster *cluster;
    const struct ring_diff *plan;
    const PGresult **servers; /* by shard: a value that tells its server from others */
    struct findings *found;   /* by shard */
};

/* Whether the `other` shard counts against a limit of that shard's database, or of its server. */
static bool shares(const struct count *count, uint32_t shard, uint32_t other, bool server)
{
    return server ? strcmp(PQgetvalue(count->servers[shard], 0, 0),
                           PQgetvalue(count->servers[other], 0, 0)) == 0
                  : shard == other;
}

/* Probes give up their connections, so they are left out. A source runs one move at a time. */
static int64_t needed(const struct count *count, uint32_t shard, bool server)
{
    int64_t own = 0, sources = 0, most_ends = 1;

    for (uint32_t i = 0; i < count->cluster->map->shard_count; i++)
        own += shares(count, shard, i, server);
    for (size_t i = 0, last_source = SIZE_MAX; i < count->plan->move_count; i++) {
        const uint32_t source = count->plan->moves[i].source, target = count->plan->moves[i].target;
        const int ends =
            shares(count, shard, source, server) + shares(count, shard, target, server);

        if (ends > most_ends)
            most_ends = ends;
        if (ends > 0 && source != last_source && sources < count->cluster->config->jobs) {
            sources++;
            last_source = source;
        }
    }
    return own + (sources > 0 ? sources : 1) * (most_ends * SESSIONS_PER_END + WATCHDOGS);
}

static bool check_limits(void *context, struct session *session, uint32_t index,
                         shardring_error **error)
{
    const struct count *count = context;
    struct findings *found = &count->found[index];
    const PGresult *rows =
        session_query(session, sql_check_connections,
                      PARAMS(format_integer(&found->arena, needed(count, index, false)),
                             format_integer(&found->arena, needed(count, index, true))),
                      error);

    return findings_collect(found, session, rows, SEVERITY_PROBLEM, error);
}

bool connections_check(struct cluster *cluster, const struct ring_diff *plan,
                       struct findings *findings, shardring_error **error)
{
    if (plan->move_count == 0)
        return true;

    SCOPED_ARENA arena = {0};
    struct count count = {cluster, plan,
                          each_shard_query(cluster, SHARDS_ALL, &arena,
                                           "SELECT pg_postmaster_start_time()", NULL, error),
                          arena_array(&arena, cluster->map->shard_count, sizeof *findings)};
    const bool done =
        count.servers && each_shard_work(cluster, SHARDS_ALL, check_limits, &count, error);

    for (size_t i = 0; i < cluster->map->shard_count; i++)
        checks_merge(findings, &count.found[i]);
    return done;
}
