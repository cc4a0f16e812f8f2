/* bench-link PORT MILLISECONDS: a link with that round trip to a server. Prints its own port. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/relay.h"

int main(int argc, char **argv)
{
    static struct relay relay;
    int port;
    const int listener = relay_listen(&port);

    if (argc != 3 || listener < 0)
        return EXIT_FAILURE;
    relay.server_port = (int)strtol(argv[1], NULL, 10);
    relay.round_trip_ms = (int)strtol(argv[2], NULL, 10);
    printf("%d\n", port);
    fflush(stdout);
    relay_serve(&relay, listener);
}
