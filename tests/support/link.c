/* Runs a relay in a child process, and steers it through shared memory. */
#include "tests/support/link.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/janitor.h"
#include "tests/support/relay.h"

struct link {
    struct relay *relay;
    int port;
    pid_t pid;
};

static void destroy_link(void *thing)
{
    const struct link *link = thing;

    kill(link->pid, SIGKILL);
    waitpid(link->pid, NULL, 0);
    janitor_forget(link->pid);
    munmap(link->relay, sizeof *link->relay);
}

struct link *link_new(const struct server *server, int round_trip_ms)
{
    struct link *link = test_memory(sizeof *link);
    const int listener = relay_listen(&link->port);

    link->relay =
        mmap(NULL, sizeof *link->relay, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (listener < 0 || link->relay == MAP_FAILED)
        test_fail("cannot make a link: %s", strerror(errno));
    link->relay->server_port = server->port;
    link->relay->round_trip_ms = round_trip_ms;

    if ((link->pid = fork()) < 0)
        test_fail("cannot fork: %s", strerror(errno));
    if (link->pid == 0) {
        /* The test's own connections and the janitor's pipe must not stay open here. */
        dup2(listener, STDIN_FILENO);
        closefrom(STDERR_FILENO + 1);
        relay_serve(link->relay, STDIN_FILENO);
    }
    close(listener);
    janitor_watch(link->pid, SIGKILL);
    return test_defer(destroy_link, link);
}

const char *link_dsn(const struct link *link, const char *dsn)
{
    const char *port = text_of(":%d/", link->relay->server_port);

    assert_contains(dsn, port);
    const char *at = strstr(dsn, port);
    return text_of("%.*s:%d/%s", (int)(at - dsn), dsn, link->port, at + strlen(port));
}

void link_delay(struct link *link, int round_trip_ms)
{
    link->relay->round_trip_ms = round_trip_ms;
}

void link_freeze(struct link *link)
{
    link->relay->frozen_below = INT64_MAX;
}

void link_freeze_open(struct link *link)
{
    link->relay->frozen_below = link->relay->connections;
}

void link_freeze_after(struct link *link, int64_t bytes)
{
    link->relay->freeze_at = link->relay->bytes + bytes;
}

bool link_is_frozen(const struct link *link)
{
    return link->relay->frozen_below > 0;
}

void link_thaw(struct link *link)
{
    link->relay->freeze_at = 0;
    link->relay->frozen_below = 0;
}

void link_cut(struct link *link)
{
    link->relay->cut_below = link->relay->connections;
}

int64_t link_round_trips(const struct link *link)
{
    return link->relay->round_trips;
}
