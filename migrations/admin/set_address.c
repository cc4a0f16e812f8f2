/*
 * New addresses for a shard, published while servers are down and changes are open.
 *
 * The higher revision wins whole, so a new map must descend from the newest there is. Each is
 * written to the first shard first, or else to an end of an open move. Those shards must answer,
 * and their locks keep operators apart; the others can only be behind.
 */
#include "migrations/admin/set_address.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "migrations/plan/proposal.h"
#include "router/base/text.h"
#include "router/host/address.h"
#include "schema/sql.h"

struct readdressing {
    struct arena arena;
    struct cluster *cluster;
    struct findings *warnings;
    struct shard shard;      /* as it is to be; its text is in the arena */
    struct session *primary; /* the cluster's */
    struct session *former;  /* on the old address, if that is another writable server */
};

static void warn(struct readdressing *work, const char *message, const char *detail,
                 const char *hint)
{
    findings_add(work->warnings, (struct finding){SEVERITY_WARNING, message, detail, hint, NULL});
}

static char *keep(struct readdressing *work, const char *text)
{
    return text ? format(&work->arena, "%s", text) : NULL;
}

/* What the DSN leaves out of the login stays as it was. */
static bool take_detour(struct readdressing *work, const char *dsn, shardring_error **error)
{
    struct cluster *cluster = work->cluster;
    struct shard *shard = &work->shard;
    struct address address = {0};

    /* Only the others can tell a stale catalog of this shard. */
    if (!map_shard(cluster->map, shard->name) && !cluster_sync(cluster, error))
        return false;

    const struct shard *known = require_shard(cluster->map, shard->name, error);
    if (!known || !address_parse(dsn, &address, error))
        return false;
    shard->address = keep(work, address.place);
    shard->user = keep(work, address.user ? address.user : known->user);
    cluster->detour = shard;

    const bool done = keyring_take(cluster->keyring, shard->name, shard->user, &address, error);
    address_free(&address);
    return done;
}

/* A killed mover's cutover may still be committing, with a map of its own. */
static bool sync_past_cutovers(struct cluster *cluster, shardring_error **error)
{
    if (!cluster_sync(cluster, error))
        return false;
    if (cluster->access == ACCESS_READ)
        return true;
    for (size_t i = 0; i < cluster->map->shard_count; i++) {
        struct session *session = cluster_member(cluster, cluster->map->shards[i].name);

        if (session &&
            !session_run(session, "BEGIN; LOCK shardring.cluster IN ROW SHARE MODE; COMMIT", NULL,
                         error))
            return false;
    }
    return cluster_sync(cluster, error);
}

static bool check_role(struct session *session, const char *address, bool standby,
                       shardring_error **error)
{
    const PGresult *is = session_query(session, "SELECT pg_is_in_recovery()", NULL, error);

    if (!is || result_bool(is, 0, 0) == standby)
        return is != NULL;
    fail(error, SHARDRING_MISUSE,
         standby ? "a replica of shard \"%s\" must be a standby"
                 : "the address of shard \"%s\" must lead to a primary",
         session->shard);
    error_detail(error, "%s is %s.", address, standby ? "writable" : "a standby");
    return error_hint(error, standby ? "If it has been promoted, give it with --dsn."
                                     : "Promote it first, or give it with --replica.");
}

static bool reach_primary(struct readdressing *work, shardring_error **error)
{
    struct cluster *cluster = work->cluster;
    struct shard *shard = &work->shard;
    const struct shard *known = require_shard(cluster->map, shard->name, error);

    if (!known)
        return false;
    if (cluster_failure(cluster, shard->name))
        return error_repeat(error, cluster_failure(cluster, shard->name));
    if (!(work->primary = cluster_member(cluster, shard->name))) {
        fail(error, SHARDRING_MISUSE, "shard \"%s\" has not got its schema yet", shard->name);
        return error_hint(error, "Run `shardctl resume` first.");
    }
    if (cluster->detour) {
        shard->address =
            arena_keep(&work->arena, address_complete(shard->address, work->primary->connection));
    } else {
        shard->address = keep(work, known->address);
        shard->user = keep(work, known->user);
    }
    return check_role(work->primary, shard->address, false, error);
}

static bool may_be_ahead(const struct map *map, const struct change *change, const char *name)
{
    const json_t *lost = change_is_open(change) ? json_object_get(change->plan, "lost") : NULL;

    if (lost)
        return !json_object_get(lost, name);
    for (size_t i = 0; change_is_open(change) && i < change->move_count; i++)
        if (strcmp(change->moves[i].source, name) == 0 ||
            strcmp(change->moves[i].target, name) == 0)
            return true;
    return strcmp(map->shards[0].name, name) == 0;
}

static bool check_absent(struct readdressing *work, shardring_error **error)
{
    const struct map *map = work->cluster->map;
    struct change *change = NULL;
    bool done = journal_read(work->cluster, &change, error);

    for (size_t i = 0; done && i < map->shard_count; i++) {
        const char *name = map->shards[i].name;
        const shardring_error *failure = cluster_failure(work->cluster, name);

        if (failure && may_be_ahead(map, change, name)) {
            done = fail(error, SHARDRING_UNAVAILABLE,
                        "shard \"%s\" does not answer, and may hold a newer map", name);
            error_detail(error, "%s", shardring_error_message(failure));
            error_hint(error,
                       "Bring it back. If it has a new address too, set that first, or put it "
                       "under [shard %s] in the INI file meanwhile.",
                       name);
        } else if (failure) {
            warn(work,
                 format(&work->arena, "shard \"%s\" does not answer, and keeps the old map", name),
                 shardring_error_message(failure), "Run this command again when it is back.");
        }
    }
    change_free(change);
    return done;
}

static void add_replica(struct shard *shard, char *address)
{
    bool known = strcmp(address, shard->address) == 0; /* it has been promoted */

    for (size_t i = 0; i < shard->replica_count; i++)
        known |= strcmp(shard->replicas[i], address) == 0;
    if (!known)
        shard->replicas[shard->replica_count++] = address;
}

/* Logs in as a router will: with the shard's own user and credentials. */
static bool admit_replica(struct readdressing *work, const char *dsn, shardring_error **error)
{
    struct shard replica = work->shard;
    struct address address = {0};

    if (!address_parse(dsn, &address, error))
        return false;
    if (address.user && strcmp(address.user, PQuser(work->primary->connection)) != 0)
        warn(work,
             format(&work->arena, "the user \"%s\" in a replica's DSN is ignored", address.user),
             "A replica is logged in to as its shard is.", NULL);
    replica.address = address.place;

    struct keyring *keyring = work->cluster->keyring;
    struct session *session = keyring_protect(keyring, address.place, address.protections, error)
                                  ? cluster_visit(work->cluster, &replica, error)
                                  : NULL;
    bool done = session && check_role(session, address.place, true, error);
    if (done) {
        char *shared =
            arena_keep(&work->arena, address_complete(address.place, session->connection));

        add_replica(&work->shard, shared);
        done = keyring_protect(keyring, shared, address.protections, error);
    } else if (!session) {
        error_context(error, "replica %s", address.place);
    }
    session_close(session);
    address_free(&address);
    return done;
}

static bool choose_replicas(struct readdressing *work, const char *const *dsns,
                            shardring_error **error)
{
    const struct shard *known = map_shard(work->cluster->map, work->shard.name);
    size_t count = dsns ? 0 : known->replica_count;

    while (dsns && dsns[count])
        count++;
    work->shard.replicas = arena_array(&work->arena, count, sizeof(char *));
    for (size_t i = 0; i < count; i++)
        if (!dsns)
            add_replica(&work->shard, keep(work, known->replicas[i]));
        else if (!admit_replica(work, dsns[i], error))
            return false;
    return true;
}

static bool warn_if_behind(struct readdressing *work, shardring_error **error)
{
    const struct map *map = work->cluster->map;
    const char *name = work->shard.name;
    const char *tokens =
        shard_tokens(&work->arena, map->ring, shard_index(map, map_shard(map, name)));
    const PGresult *claims =
        session_rows(work->primary, &work->arena, sql_check_ownership,
                     PARAMS(tokens, format_integer(&work->arena, map->epoch)), error);
    const PGresult *own =
        claims ? session_query(work->primary, "SELECT shardring.revision()", NULL, error) : NULL;
    struct lines facts = {0};

    if (!own)
        return false;
    if (result_integer(own, 0, 0) < map->revision)
        lines_add(&facts, "It has revision %s of the map, and the cluster has %" PRId64 ".",
                  PQgetvalue(own, 0, 0), map->revision);
    for (int row = 0; row < PQntuples(claims); row++)
        if (strcmp(PQgetvalue(claims, row, 0), "problem") == 0)
            lines_add(&facts, "The %s.", PQgetvalue(claims, row, 1));
    if (facts.count > 0)
        warn(work, format(&work->arena, "the primary of shard \"%s\" is behind the cluster", name),
             lines_finish(&facts, &work->arena),
             "A failover may have lost a cutover, and rows with it. Run `shardctl verify`.");
    return true;
}

/* Two addresses may spell one database. */
static bool find_former(struct readdressing *work, shardring_error **error)
{
    static const char print[] =
        "SELECT ROW(pg_postmaster_start_time(), current_database()) WHERE NOT pg_is_in_recovery()";
    const struct shard *known = map_shard(work->cluster->map, work->shard.name);

    if (strcmp(known->address, work->shard.address) == 0)
        return true;

    const char *now = session_value(work->primary, print, NULL, error);
    struct session *former = now ? cluster_visit(work->cluster, known, NULL) : NULL;
    const char *before = former ? session_value(former, print, NULL, NULL) : NULL;

    if (before && *before && strcmp(before, now) != 0) {
        work->former = former;
        warn(
            work,
            format(&work->arena, "the old address of shard \"%s\" still takes writes", known->name),
            format(
                &work->arena,
                "%s is another writable server, and what is written there is lost to the cluster.",
                known->address),
            "Stop that server, and keep it off.");
    } else {
        session_close(former);
    }
    return now != NULL;
}

/* The old primary may have shown routers the next revision before it went, so that is skipped. */
static void amend_map(struct map *map, const struct shard *wanted)
{
    struct shard *shard = map_shard(map, wanted->name);
    bool same = strcmp(shard->address, wanted->address) == 0 &&
                shard->replica_count == wanted->replica_count;

    for (size_t i = 0; i < shard->replica_count; i++) {
        same = same && strcmp(shard->replicas[i], wanted->replicas[i]) == 0;
        free(shard->replicas[i]);
    }
    shard->replica_count = 0;
    for (size_t i = 0; i < wanted->replica_count; i++)
        must_succeed(map_add_replica(shard, wanted->replicas[i]));
    must_succeed(text_set(&shard->address, wanted->address) &&
                 text_set(&shard->user, wanted->user));
    if (!same)
        map->revision += 2;
}

static bool publish(struct readdressing *work, shardring_error **error)
{
    struct cluster *cluster = work->cluster;
    const char *const *map = PARAMS(json_text(&work->arena, map_to_json(cluster->map)));

    for (size_t i = 0; i < cluster->map->shard_count; i++) {
        struct session *session = cluster_member(cluster, cluster->map->shards[i].name);

        if (session && !session_run(session, "CALL shardring.store($1)", map, error))
            return false;
    }
    /* Routers that are content with the old server would otherwise never look elsewhere. */
    if (work->former)
        (void)!session_run(work->former, "CALL shardring.store($1)", map, NULL);
    return catalog_write_map(cluster->catalog, cluster->map, error);
}

bool cluster_readdress(struct cluster *cluster, struct new_addresses wanted,
                       struct findings *warnings, shardring_error **error)
{
    struct readdressing work = {.cluster = cluster, .warnings = warnings};
    const bool dry_run = cluster->access == ACCESS_READ;

    work.shard.name = keep(&work, wanted.shard);
    bool done = (!wanted.primary || take_detour(&work, wanted.primary, error)) &&
                sync_past_cutovers(cluster, error) && reach_primary(&work, error) &&
                check_absent(&work, error) && choose_replicas(&work, wanted.replicas, error) &&
                (!wanted.primary || (warn_if_behind(&work, error) && find_former(&work, error)));

    /* A catalog that cannot be written is found out before any shard is told. */
    done = done && (dry_run || (catalog_write_map(cluster->catalog, cluster->map, error) &&
                                keyring_save(cluster->keyring, error)));
    if (done)
        amend_map(cluster->map, &work.shard);
    done = done && (dry_run || publish(&work, error));

    cluster->detour = NULL;
    session_close(work.former);
    arena_free(&work.arena);
    return done;
}
