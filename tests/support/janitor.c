/* The janitor takes orders from a pipe, and cleans up when the program's end of it closes. */
#include "tests/support/janitor.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/harness.h"

enum { MAX_CHILDREN = 256, POLLS_BEFORE_KILL = 1000, POLL_MICROSECONDS = 10000 };

#define ROOM_NEEDED (UINT64_C(6) << 30)

struct order {
    pid_t child;
    int signal; /* 0 to forget the child */
};

static char *directory;
static int order_pipe = -1;
static pid_t program, janitor;

/* The parent of a process that is still running, else 0. */
static pid_t parent_of(pid_t process)
{
    char path[64], line[512] = "";

    snprintf(path, sizeof path, "/proc/%d/stat", process);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    ssize_t length = read(file, line, sizeof line - 1);
    close(file);

    const char *rest = length > 0 ? strrchr(line, ')') : NULL; /* "pid (name) state parent" */
    return rest && rest[2] != 'Z' ? (pid_t)strtol(rest + 3, NULL, 10) : 0;
}

/* A process group would not do: each PostgreSQL backend starts its own. */
void signal_family(pid_t parent, int signal)
{
    DIR *processes = opendir("/proc");

    kill(parent, signal);
    if (!processes)
        return;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);
        if (process > 0 && parent_of(process) == parent)
            kill(process, signal);
    }
    closedir(processes);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    remove(path);
    return 0;
}

void remove_tree(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void end_child(struct order order)
{
    signal_family(order.child, SIGCONT);
    kill(order.child, order.signal);
    for (int polls = 0; parent_of(order.child) != 0; polls++) {
        if (polls == POLLS_BEFORE_KILL) {
            signal_family(order.child, SIGKILL);
            break;
        }
        usleep(POLL_MICROSECONDS);
    }
}

static _Noreturn void serve(int orders)
{
    struct order watched[MAX_CHILDREN], order;
    size_t count = 0;

    setsid(); /* out of reach of Ctrl-C */
    while (read(orders, &order, sizeof order) == sizeof order) {
        if (order.signal && count < MAX_CHILDREN)
            watched[count++] = order;
        for (size_t i = 0; !order.signal && i < count; i++)
            if (watched[i].child == order.child)
                watched[i] = watched[--count];
    }
    while (count > 0)
        end_child(watched[--count]);
    remove_tree(directory);
    _exit(0);
}

static void dismiss(void)
{
    if (getpid() != program)
        return;
    close(order_pipe);
    waitpid(janitor, NULL, 0);
}

static const char *parent_directory(void)
{
    const char *chosen = getenv("TMPDIR");
    struct statvfs memory;

    /* Root's servers run as another user, who may be shut out of root's TMPDIR. */
    if (chosen && *chosen && geteuid() != 0)
        return chosen;
    /* A database is hundreds of files, which are far quicker to make in memory. */
    if (statvfs("/dev/shm", &memory) == 0 && !(memory.f_flag & ST_NOEXEC) &&
        (uint64_t)memory.f_bavail * memory.f_frsize >= ROOM_NEEDED && access("/dev/shm", W_OK) == 0)
        return "/dev/shm";
    return "/tmp";
}

const char *janitor_directory(void)
{
    if (directory)
        return directory;

    int ends[2];

    if (asprintf(&directory, "%s/shardring-test-XXXXXX", parent_directory()) < 0 ||
        !mkdtemp(directory) || chmod(directory, 0711) != 0 || pipe2(ends, O_CLOEXEC) != 0 ||
        (janitor = fork()) < 0) {
        perror("cannot make a directory for the tests");
        exit(EXIT_FAILURE);
    }
    if (janitor == 0) {
        close(ends[1]);
        serve(ends[0]);
    }
    close(ends[0]);
    order_pipe = ends[1];
    program = getpid();
    atexit(dismiss);
    return directory;
}

void janitor_watch(pid_t child, int signal)
{
    struct order order = {child, signal};

    janitor_directory();
    if (write(order_pipe, &order, sizeof order) != sizeof order)
        test_fail("the janitor has gone");
}

void janitor_forget(pid_t child)
{
    janitor_watch(child, 0);
}
