/* A TCP relay on the loopback interface that delays what it passes on. Benchmarks use it too. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* Connections are numbered from 0, as they come. Any field may be changed while the relay runs. */
struct relay {
    int server_port;
    _Atomic int round_trip_ms;
    _Atomic int64_t connections;
    _Atomic int64_t frozen_below; /* connections with a lower number pass nothing on */
    _Atomic int64_t cut_below;    /* and these are closed */
    _Atomic int64_t bytes;        /* passed on, in both directions */
    _Atomic int64_t freeze_at;    /* all connections freeze when `bytes` reaches this, unless 0 */
    _Atomic int64_t round_trips;  /* how often a client has sent, and then been answered */
};

/* A socket that listens on a free port; -1 on failure. */
int relay_listen(int *port);
/* Serves until the process is killed. */
_Noreturn void relay_serve(struct relay *relay, int listener);
