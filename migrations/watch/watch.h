/*
 * A session's watch: a thread that asks the server about that session, on a connection of its own.
 *
 * It tells a server that is working from one that is lost. It also shows the server that this
 * shardctl is alive, so that the locks of one that is not can be taken away.
 */
#pragma once

#include "router/host/config.h"

/* All the watches of one shardctl. It is thread-safe, and must outlive them, as `config` must. */
struct watches;

/* Those of an operator end the sessions of any other shardctl that has long been silent. */
struct watches *watches_new(const struct config *config, bool operates);
void watches_free(struct watches *all);

struct watch;

/* It connects to nothing until it is needed. */
struct watch *watch_new(struct watches *all, PGconn *connection, const char *shard);
/* Stops it. An `abandoned` session may live on at the server, and other watches then end it. */
void watch_stop(struct watch *watch, bool abandoned);
void watch_free(struct watch *watch);

/*
 * Says which server process has the session; before that, any long silence counts as a loss. Unless
 * it is `direct`, a pooler may be in between, and the watch only tries to log in.
 */
void watch_identify(struct watch *watch, int pid, bool direct);
/* SQL that marks the session as this shardctl's. */
const char *watch_mark(const struct watch *watch);
/* Has it ask all the time, and not only during a silence. No lease outlasts its server's silence.
 */
void watch_always(struct watch *watch);
/* For a connection on which other code waits: the watch shuts it down if the server is silent. */
void watch_socket(struct watch *watch, int socket);

/* Fails if the session's wait would never end. `heard` is when bytes last passed, either way. */
MUST_CHECK bool watch_check(struct watch *watch, int64_t heard, shardring_error **error);

/* Between these, which nest, the session's locks are under a lease. See session_hold. */
void watch_hold(struct watch *watch);
void watch_release(struct watch *watch);
/* Whether the server has the lease by now, or has refused the connections for it. */
bool watch_is_ready(struct watch *watch);

/* If a silence is why the session has ended, replaces the error with one that says whose. */
void watch_explain(struct watch *watch, shardring_error **error);
