/*
 * Reading what a server has sent, in a wait that polls the socket.
 *
 * PQconsumeInput() may take only 8 kB of a TLS record or a GSSAPI packet, which can have 16 kB. The
 * rest has then left the socket, so poll() does not report it, and libpq does not say so either.
 */
#pragma once

#include <libpq-fe.h>
#include <poll.h>
#include <stdbool.h>

/*
 * A record that arrives during input_read() can still be left half read. So a wait calls that at
 * least once in this many milliseconds, even if the socket stays silent.
 */
enum { INPUT_INTERVAL = 100 };

static inline bool input_is_encrypted(PGconn *connection)
{
    return PQsslInUse(connection) || PQgssEncInUse(connection);
}

/* Whether the socket has something to read, or has been closed. Does not wait. */
static inline bool input_is_waiting(const PGconn *connection)
{
    struct pollfd socket = {.fd = PQsocket(connection), .events = POLLIN};

    return poll(&socket, 1, 0) > 0;
}

/* As PQconsumeInput(), but it reads the rest of a record if poll() would not bring us back. */
static inline bool input_read(PGconn *connection)
{
    return PQconsumeInput(connection) &&
           (!input_is_encrypted(connection) || input_is_waiting(connection) ||
            PQconsumeInput(connection));
}
