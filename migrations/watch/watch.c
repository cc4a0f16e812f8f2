/* The thread that probes a session's server, and renews the lease on its locks. */
#include "migrations/watch/watch.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "migrations/base/arena.h"
#include "migrations/base/reason.h"
#include "migrations/watch/probe.h"
#include "router/base/clock.h"
#include "router/login/connect.h"

enum {
    INTERVAL_MS = 1000,      /* between probes, and before the first */
    SHORTEST_LEASE_MS = 400, /* a busy host would miss a shorter one */
    RENEWALS = 8,            /* in the time of one lease */
    RENEWAL_TRIPS = 4,       /* to learn that a shard is there, and to tell another */
    LOGIN_TRIPS = 20,        /* to connect a probe and a guard */
    DEAD_AFTER_MS = 20000,   /* of another shardctl; with a connect_timeout, four times that */
    SHORTEST_DEAD_AFTER_MS = 3 * INTERVAL_MS,
    ABANDONED_KEPT = 256
};

struct watches {
    const struct config *config;
    bool operates;
    int32_t id;

    pthread_mutex_t mutex; /* protects the rest, and the fields of every watch */
    pthread_cond_t changed;
    struct watch *first;
    int64_t held_at;                   /* when the latest hold began */
    int32_t abandoned[ABANDONED_KEPT]; /* the ids of the latest such sessions */
    size_t abandoned_count;
};

struct watch {
    struct watches *all;
    struct watch *next;
    struct arena arena;
    const char *shard, *mark;
    int32_t id;
    struct probe probe; /* once the thread runs, only it uses this */
    pthread_t thread;
    atomic_bool stopped;
    bool has_thread, shut_down;
    int pid, socket;
    bool direct;
    int64_t created, round_trip; /* of the session's first statement */
    int64_t always_from;         /* NO_DEADLINE unless it asks all the time */

    /* From the session: bytes last passed at `heard`, and it was still waiting at `waited`. */
    int64_t heard, waited;

    /* From the probes. All of those from `doubt_from` to `doubt_until` found no sign of work. */
    int64_t probed, answered, working, doubt_from, doubt_until;
    int64_t met_self; /* when the last probe began, if it found the session waiting for another */
    bool refused;

    int holds, hold_count;     /* those that are nested now, and all outermost ones so far */
    int64_t released, expires; /* `expires` is of the lease that the server has, or 0 */
    bool guard_tried, ready, lapsed;
    const char *late_shard; /* the other shard whose silence has shortened the lease */
};

static int64_t later(int64_t one, int64_t other)
{
    return one > other ? one : other;
}

static int32_t random_id(void)
{
    uint32_t bits = 0;

    must_succeed(getrandom(&bits, sizeof bits, 0) == sizeof bits);
    return (int32_t)(bits >> 1);
}

struct watches *watches_new(const struct config *config, bool operates)
{
    struct watches *all = must(calloc(1, sizeof *all));
    pthread_condattr_t monotonic;

    *all = (struct watches){config, operates, .id = random_id()};
    pthread_mutex_init(&all->mutex, NULL);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&all->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    return all;
}

void watches_free(struct watches *all)
{
    pthread_cond_destroy(&all->changed);
    pthread_mutex_destroy(&all->mutex);
    free(all);
}

/* The lease. These are called with the mutex. */

static bool any_holds(const struct watches *all)
{
    const struct watch *watch = all->first;

    while (watch && watch->holds == 0)
        watch = watch->next;
    return watch != NULL;
}

static bool limits_leases(const struct watch *watch)
{
    return watch->always_from != NO_DEADLINE && !watch->refused;
}

/* Only then is it known how long each shard has been silent. */
static bool all_have_probed(const struct watches *all)
{
    const struct watch *watch = all->first;

    while (watch && (!limits_leases(watch) || watch->probed >= all->held_at))
        watch = watch->next;
    return !watch;
}

/* A first question starts the guard, and later ones give it the lease. */
static bool renews_lease(const struct watch *watch)
{
    return watch->holds > 0 && watch->guard_tried && (watch->ready || all_have_probed(watch->all));
}

static int64_t slowest_round_trip(const struct watches *all)
{
    int64_t slowest = 0;

    for (const struct watch *watch = all->first; watch; watch = watch->next)
        slowest = later(slowest, watch->round_trip);
    return slowest;
}

static int64_t full_lease(const struct watches *all)
{
    return later(all->config->max_pause, SHORTEST_LEASE_MS) +
           RENEWAL_TRIPS * slowest_round_trip(all);
}

/* How long the server has not answered the probe, or the session has waited in vain. */
static int64_t silence(const struct watch *watch, int64_t now)
{
    const bool logs_in = !watch->probed || (watch->holds > 0 && !watch->guard_tried);

    return later(now - watch->answered - (logs_in ? LOGIN_TRIPS * watch->round_trip : 0),
                 watch->waited - later(watch->heard, watch->working));
}

/* A lease counts from the last sign of the shard that has been silent for longest. */
static int64_t next_lease(struct watch *watch, int64_t now)
{
    const int64_t full = full_lease(watch->all);
    const struct watch *slowest = watch;

    for (const struct watch *other = watch->all->first; other; other = other->next)
        if (limits_leases(other) && silence(other, now) > silence(slowest, now))
            slowest = other;

    const int64_t left = full - silence(slowest, now);
    if (left <= full / 2 && silence(watch, now) < full / 2 && !watch->late_shard)
        watch->late_shard = format(&watch->arena, "%s", slowest->shard);
    else if (left > full / 2 && !watch->lapsed)
        watch->late_shard = NULL;
    return left;
}

/* The thread. */

static int64_t interval(const struct watches *all)
{
    const int64_t timeout = all->config->connect_timeout;

    return timeout ? clock_earlier(INTERVAL_MS, timeout / 2) : INTERVAL_MS;
}

static int64_t dead_after(const struct watches *all)
{
    const int64_t timeout = all->config->connect_timeout;

    return timeout ? later(4 * timeout, SHORTEST_DEAD_AFTER_MS) : DEAD_AFTER_MS;
}

/* When the next probe is due; NO_DEADLINE if none is. */
static int64_t due(const struct watch *watch)
{
    const struct watches *all = watch->all;
    const int64_t regular = watch->probed + interval(all);

    if (watch->holds > 0 && !watch->ready && (!watch->guard_tried || renews_lease(watch)))
        return 0;
    if (limits_leases(watch) && any_holds(all))
        return watch->probed < all->held_at
                   ? 0
                   : clock_earlier(regular, watch->probed + full_lease(all) / RENEWALS);
    if (watch->waited - watch->heard >= interval(all) && watch->waited > watch->probed)
        return regular;
    return later(watch->always_from, regular);
}

static const char *list_abandoned(const struct watches *all, struct arena *arena)
{
    struct lines ids = {.separator = ","};

    for (size_t i = 0; i < all->abandoned_count && i < ABANDONED_KEPT; i++)
        lines_add(&ids, "%" PRId32, all->abandoned[i]);
    return format(arena, "{%s}", lines_finish(&ids, arena));
}

/* A guard outlasts its hold a little, since another often follows. */
static struct question next_question(struct watch *watch, struct arena *arena, int64_t now)
{
    const struct watches *all = watch->all;

    return (struct question){
        .pid = watch->direct ? watch->pid : 0,
        .guard = watch->holds > 0 ||
                 now - watch->released<INTERVAL_MS, .starts_guard = watch->holds> 0 &&
                     !watch->guard_tried,
        .lease = renews_lease(watch) ? next_lease(watch, now) : dead_after(all),
        .dead_after = dead_after(all),
        .ends_others = all->operates,
        .abandoned = list_abandoned(all, arena)};
}

static void note_answer(struct watch *watch, enum answer answer, int64_t asked, int64_t now)
{
    const int64_t timeout = watch->all->config->connect_timeout;

    watch->probed = now;
    watch->refused = answer == ANSWER_REFUSED;
    watch->met_self = answer == ANSWER_SELF ? asked : 0;
    if (answer != ANSWER_NONE)
        watch->answered = now;
    if (answer != ANSWER_NONE && answer != ANSWER_IDLE) {
        watch->working = now;
        watch->doubt_from = watch->doubt_until = 0;
        return;
    }
    if (!watch->doubt_from)
        watch->doubt_from = asked;
    watch->doubt_until = now;
    if (watch->socket >= 0 && timeout && now - watch->answered >= timeout && answer == ANSWER_NONE)
        watch->shut_down = shutdown(watch->socket, SHUT_RDWR) == 0;
}

/* It has the mutex, except while it waits. */
static void ask_once(struct watch *watch)
{
    SCOPED_ARENA arena = {0};
    const int64_t asked = clock_now();
    const struct question question = next_question(watch, &arena, asked);
    const int hold = watch->hold_count;
    const bool held = watch->holds > 0, renews = renews_lease(watch);

    pthread_mutex_unlock(&watch->all->mutex);
    const enum answer answer = probe_ask(&watch->probe, &question);
    pthread_mutex_lock(&watch->all->mutex);

    const int64_t now = clock_now();
    note_answer(watch, answer, asked, now);
    watch->lapsed |= watch->expires && now >= watch->expires;
    if (renews && watch->holds > 0 && hold == watch->hold_count && watch->probe.guard)
        watch->expires = asked + question.lease;
    if (hold == watch->hold_count) {
        watch->ready = renews || !watch->probe.guard;
        watch->guard_tried = held;
    }
    pthread_cond_broadcast(&watch->all->changed);
}

static void *run_watch(void *argument)
{
    struct watch *watch = argument;
    struct watches *all = watch->all;

    pthread_mutex_lock(&all->mutex);
    while (!watch->stopped) {
        const int64_t now = clock_now(), wake = clock_earlier(due(watch), now + interval(all));

        if (wake <= now)
            ask_once(watch);
        else
            pthread_cond_timedwait(&all->changed, &all->mutex,
                                   &(struct timespec){wake / 1000, wake % 1000 * 1000000});
    }
    pthread_mutex_unlock(&all->mutex);
    probe_close(&watch->probe);
    return NULL;
}

static void start_thread(struct watch *watch)
{
    if (!watch->has_thread && !watch->stopped) {
        must_succeed(pthread_create(&watch->thread, NULL, run_watch, watch) == 0);
        watch->has_thread = true;
    }
}

/* The session's side. */

struct watch *watch_new(struct watches *all, PGconn *connection, const char *shard)
{
    struct watch *watch = must(calloc(1, sizeof *watch));

    *watch = (struct watch){all,
                            .id = random_id(),
                            .socket = -1,
                            .always_from = NO_DEADLINE,
                            .created = clock_now(),
                            .released = INT32_MIN};
    watch->shard = format(&watch->arena, "%s", shard);
    watch->mark = format(&watch->arena,
                         "SELECT pg_advisory_lock_shared(" LOCK_MARK_OF_RUN ", %" PRId32 "),"
                         " pg_advisory_lock_shared(" LOCK_MARK_OF_SESSION ", %" PRId32 ")",
                         all->id, watch->id);
    watch->probe =
        (struct probe){must(connect_options_of(connection)), all->config->connect_timeout, all->id,
                       .stopped = &watch->stopped};
    pthread_mutex_lock(&all->mutex);
    watch->next = all->first;
    all->first = watch;
    pthread_mutex_unlock(&all->mutex);
    return watch;
}

void watch_stop(struct watch *watch, bool abandoned)
{
    struct watches *all = watch->all;

    pthread_mutex_lock(&all->mutex);
    for (struct watch **link = &all->first; *link; link = &(*link)->next)
        if (*link == watch) {
            *link = watch->next;
            break;
        }
    if (abandoned)
        all->abandoned[all->abandoned_count++ % ABANDONED_KEPT] = watch->id;
    watch->stopped = true;
    pthread_cond_broadcast(&all->changed);
    pthread_mutex_unlock(&all->mutex);
}

void watch_free(struct watch *watch)
{
    watch_stop(watch, false);
    if (watch->has_thread)
        pthread_join(watch->thread, NULL);
    if (watch->socket >= 0)
        close(watch->socket);
    PQconninfoFree(watch->probe.options);
    arena_free(&watch->arena);
    free(watch);
}

void watch_identify(struct watch *watch, int pid, bool direct)
{
    pthread_mutex_lock(&watch->all->mutex);
    if (!watch->pid)
        watch->round_trip = clock_now() - watch->created;
    watch->pid = pid;
    watch->direct = direct;
    pthread_mutex_unlock(&watch->all->mutex);
}

const char *watch_mark(const struct watch *watch)
{
    return watch->mark;
}

void watch_always(struct watch *watch)
{
    pthread_mutex_lock(&watch->all->mutex);
    watch->answered = clock_now();
    watch->always_from = watch->answered + interval(watch->all);
    start_thread(watch);
    pthread_mutex_unlock(&watch->all->mutex);
}

void watch_socket(struct watch *watch, int socket)
{
    pthread_mutex_lock(&watch->all->mutex);
    watch->socket = fcntl(socket, F_DUPFD_CLOEXEC, 0); /* its owner may close the original */
    pthread_mutex_unlock(&watch->all->mutex);
}

static bool fail_silent(const struct watch *watch, shardring_error **error)
{
    fail(error, SHARDRING_UNAVAILABLE, "shard \"%s\" did not answer in time", watch->shard);
    error_hint(error, "Check the server and the network, or raise connect_timeout.");
    return error_shard(error, watch->shard);
}

static bool fail_self(const struct watch *watch, shardring_error **error)
{
    fail(error, SHARDRING_MISUSE, "the statement changes what several shards share");
    error_detail(error,
                 "On shard \"%s\" it waits for itself on another shard of the same server. Roles, "
                 "databases and tablespaces belong to the server.",
                 watch->shard);
    error_hint(error, "Run that statement with psql, once on each server.");
    return error_shard(error, watch->shard);
}

/* One probe is not enough: when it finds the server idle, the answer may be on its way. */
bool watch_check(struct watch *watch, int64_t heard, shardring_error **error)
{
    struct watches *all = watch->all;
    const int64_t timeout = all->config->connect_timeout;

    pthread_mutex_lock(&all->mutex);
    watch->heard = heard;
    watch->waited = clock_now();
    if (watch->pid && watch->waited - heard >= interval(all))
        start_thread(watch);

    const int64_t doubt =
        watch->pid ? watch->doubt_until - later(watch->doubt_from, heard) : watch->waited - heard;
    const bool met_self = watch->met_self > heard;
    pthread_mutex_unlock(&all->mutex);

    if (met_self)
        return fail_self(watch, error);
    return !timeout || doubt < timeout || fail_silent(watch, error);
}

void watch_hold(struct watch *watch)
{
    pthread_mutex_lock(&watch->all->mutex);
    if (watch->all->config->max_pause && watch->holds++ == 0) {
        watch->guard_tried = watch->ready = watch->lapsed = false;
        watch->late_shard = NULL;
        watch->hold_count++;
        watch->all->held_at = clock_now();
        start_thread(watch);
        pthread_cond_broadcast(&watch->all->changed);
    }
    pthread_mutex_unlock(&watch->all->mutex);
}

void watch_release(struct watch *watch)
{
    pthread_mutex_lock(&watch->all->mutex);
    if (watch->holds > 0 && --watch->holds == 0) {
        watch->released = clock_now();
        watch->expires = 0;
    }
    pthread_mutex_unlock(&watch->all->mutex);
}

bool watch_is_ready(struct watch *watch)
{
    pthread_mutex_lock(&watch->all->mutex);
    const bool ready = watch->stopped || watch->holds == 0 || watch->ready;
    pthread_mutex_unlock(&watch->all->mutex);
    return ready;
}

void watch_explain(struct watch *watch, shardring_error **error)
{
    pthread_mutex_lock(&watch->all->mutex);
    if (watch->shut_down) {
        fail_silent(watch, error);
    } else if (watch->expires && (watch->lapsed || clock_now() >= watch->expires)) {
        if (watch->late_shard)
            fail(error, SHARDRING_UNAVAILABLE,
                 "shard \"%s\" did not answer in time, so the locks on shard \"%s\" were let go",
                 watch->late_shard, watch->shard);
        else
            fail(error, SHARDRING_UNAVAILABLE,
                 "shard \"%s\" did not hear from shardctl in time, and let go of its locks",
                 watch->shard);
        error_shard(error, watch->late_shard ? watch->late_shard : watch->shard);
        error_set_reason(error, REASON_TRY_AGAIN);
    }
    pthread_mutex_unlock(&watch->all->mutex);
}
