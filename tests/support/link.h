/* A network link to a server, which a test can delay, freeze and cut. */
#pragma once

#include "tests/support/server.h"

struct link;

/* The delay may be 0. */
struct link *link_new(const struct server *server, int round_trip_ms);
/* The same URI of that server, through the link. */
const char *link_dsn(const struct link *link, const char *dsn);

void link_delay(struct link *link, int round_trip_ms);
/* Connections stay open, and new ones are taken, but nothing passes. */
void link_freeze(struct link *link);
/* The same for those that are open now, as when a firewall forgets them. New ones work. */
void link_freeze_open(struct link *link);
/* Freezes it once this many more bytes have passed, in both directions together. */
void link_freeze_after(struct link *link, int64_t bytes);
bool link_is_frozen(const struct link *link);
void link_thaw(struct link *link);
/* Closes the connections that are open now, and loses what is on its way. */
void link_cut(struct link *link);

/* How often a client has sent something, and then been answered. */
int64_t link_round_trips(const struct link *link);
