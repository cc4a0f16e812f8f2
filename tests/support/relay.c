/* Passes bytes on after a delay, with a thread for each direction of each connection. */
#include "tests/support/relay.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <time.h>
#include <unistd.h>

enum {
    PACKET_BYTES = 1 << 16,
    WINDOW_BYTES = 4 << 20, /* on their way in one direction: Linux's largest send buffer */
    CHECK_INTERVAL_US = 20000
};

/* One of size 0 is the end of the stream. */
struct packet {
    STAILQ_ENTRY(packet) next;
    int64_t due;
    size_t size, sent;
    char bytes[];
};

struct pair {
    struct relay *relay;
    int64_t number;
    int client, server;
    atomic_bool client_sent;
};

struct direction {
    struct pair *pair;
    int from, to;
    STAILQ_HEAD(, packet) packets;
    size_t queued;
    bool read_all, over;
};

static int64_t microseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void receive(struct direction *way)
{
    struct pair *pair = way->pair;
    struct packet *packet = malloc(sizeof *packet + PACKET_BYTES);

    if (!packet)
        abort();
    const ssize_t got = recv(way->from, packet->bytes, PACKET_BYTES, 0);
    packet->due = microseconds() + (int64_t)pair->relay->round_trip_ms * 500;
    packet->size = got > 0 ? (size_t)got : 0;
    packet->sent = 0;
    STAILQ_INSERT_TAIL(&way->packets, packet, next);
    way->queued += packet->size;
    way->read_all = got <= 0;

    const bool from_client = way->from == pair->client;
    if (atomic_exchange(&pair->client_sent, from_client) && !from_client && got > 0)
        pair->relay->round_trips++;
}

static void drop_first(struct direction *way)
{
    struct packet *packet = STAILQ_FIRST(&way->packets);

    STAILQ_REMOVE_HEAD(&way->packets, next);
    way->queued -= packet->size;
    free(packet);
}

static void pass_on(struct direction *way, struct packet *packet)
{
    struct relay *relay = way->pair->relay;
    const ssize_t sent = send(way->to, packet->bytes + packet->sent, packet->size - packet->sent,
                              MSG_NOSIGNAL | MSG_DONTWAIT);

    way->over = sent <= 0;
    if (way->over)
        return;
    relay->bytes += sent;
    if (relay->freeze_at && relay->bytes >= relay->freeze_at)
        relay->frozen_below = INT64_MAX;
    packet->sent += (size_t)sent;
    if (packet->sent == packet->size)
        drop_first(way);
}

static bool is_frozen(const struct pair *pair)
{
    return pair->number < pair->relay->frozen_below;
}

static void *carry(void *argument)
{
    struct direction *way = argument;
    const struct pair *pair = way->pair;

    while (!way->over && pair->number >= pair->relay->cut_below) {
        struct packet *first = STAILQ_FIRST(&way->packets);
        const int64_t left = first ? first->due - microseconds() : CHECK_INTERVAL_US;
        const bool frozen = is_frozen(pair), full = way->read_all || way->queued >= WINDOW_BYTES;
        struct pollfd sockets[] = {{.fd = frozen || full ? -1 : way->from, .events = POLLIN},
                                   {.fd = frozen || left > 0 ? -1 : way->to, .events = POLLOUT}};
        const int64_t wait = left > 0 && left < CHECK_INTERVAL_US ? left : CHECK_INTERVAL_US;

        ppoll(sockets, 2, &(struct timespec){.tv_nsec = wait * 1000}, NULL);
        if (sockets[0].revents)
            receive(way);
        if (first && sockets[1].revents && !is_frozen(pair) &&
            pair->number >= pair->relay->cut_below)
            pass_on(way, first);
    }
    shutdown(way->to, SHUT_RDWR);
    while (!STAILQ_EMPTY(&way->packets))
        drop_first(way);
    return NULL;
}

static struct sockaddr_in loopback(int port)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static void *serve_pair(void *argument)
{
    struct pair *pair = argument;
    const struct sockaddr_in address = loopback(pair->relay->server_port);
    struct direction up = {pair, pair->client, .to = pair->server};
    struct direction down = {pair, pair->server, .to = pair->client};
    const int on = 1;
    pthread_t thread;

    STAILQ_INIT(&up.packets);
    STAILQ_INIT(&down.packets);
    setsockopt(pair->client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(pair->server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    poll(NULL, 0, pair->relay->round_trip_ms); /* for TCP's handshake */
    if (connect(pair->server, (const struct sockaddr *)&address, sizeof address) == 0 &&
        pthread_create(&thread, NULL, carry, &down) == 0) {
        carry(&up);
        pthread_join(thread, NULL);
    }
    close(pair->client);
    close(pair->server);
    free(pair);
    return NULL;
}

int relay_listen(int *port)
{
    struct sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (listener < 0 || bind(listener, (struct sockaddr *)&address, size) != 0 ||
        listen(listener, SOMAXCONN) != 0 ||
        getsockname(listener, (struct sockaddr *)&address, &size) != 0)
        return -1;
    *port = ntohs(address.sin_port);
    return listener;
}

void relay_serve(struct relay *relay, int listener)
{
    for (;;) {
        struct pair *pair = calloc(1, sizeof *pair);
        pthread_t thread;

        if (!pair || (pair->client = accept(listener, NULL, NULL)) < 0)
            abort();
        pair->relay = relay;
        pair->number = relay->connections++;
        pair->server = socket(AF_INET, SOCK_STREAM, 0);
        if (pthread_create(&thread, NULL, serve_pair, pair) != 0)
            abort();
        pthread_detach(thread);
    }
}
