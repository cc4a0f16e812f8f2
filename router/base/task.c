/* Stopping a task where it has to wait, and letting it go on, behind one epoll descriptor. */
#include "router/base/task.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "router/base/clock.h"
#include "router/base/list.h"
#include "router/base/stack.h"

enum {
    MOST_SPARE = 128,  /* tasks that have ended, and are kept for their stacks */
    MOST_EVENTS = 64,  /* in one run; the others keep the descriptor readable */
    LONGEST_RUN = 2,   /* milliseconds, after which a run lets no further task go on */
    LOCK_INTERVAL = 2, /* milliseconds between tries for a mutex */
};

struct task {
    struct scheduler *scheduler;
    struct stack *stack;
    void (*function)(void *argument);
    void *argument;
    const void *tag;
    bool cancelled, has_ended;

    /* What it has stopped for. */
    int64_t deadline;
    short events; /* that its socket has reported */
    void (*outside)(void *argument);
    void *outside_argument;

    struct list_link link; /* among the live or the spare */
    struct list_link turn; /* among the ready */
};

struct scheduler {
    const struct task_slot *slot;
    pid_t process;
    int epoll, timer, bell; /* the last is an eventfd */
    int64_t alarm;          /* the timer's; no task has an earlier deadline */
    struct list live, spare;
    size_t spare_count;

    pthread_mutex_t lock; /* over the rest, and each task's `turn` */
    struct list ready;
    bool is_running, has_rung;
};

bool task_slot_open(struct task_slot *slot, shardring_error **error)
{
    if (!stack_is_available()) {
        fail(error, SHARDRING_MISUSE,
             "this C library has no makecontext(), which sets of calls need");
        return error_hint(error, "Use glibc, or make blocking calls on other threads.");
    }
    if (!slot->is_open && pthread_key_create(&slot->key, NULL) != 0)
        return fail(error, SHARDRING_NO_MEMORY, "the process has no thread-specific key left");
    slot->is_open = true;
    return true;
}

void task_slot_close(struct task_slot *slot)
{
    if (slot->is_open)
        pthread_key_delete(slot->key);
}

/* Waiting */

/* Called with the lock held. Keeps the bell readable just while a ready task needs another run. */
static void update_bell(struct scheduler *scheduler)
{
    const bool rings = scheduler->ready.first != NULL;

    if (scheduler->is_running || rings == scheduler->has_rung)
        return;
    if (rings)
        eventfd_write(scheduler->bell, 1);
    else
        eventfd_read(scheduler->bell, &(eventfd_t){0});
    scheduler->has_rung = rings;
}

void task_wake(struct task *task)
{
    struct scheduler *scheduler = task->scheduler;

    pthread_mutex_lock(&scheduler->lock);
    if (!task->turn.item)
        list_append(&scheduler->ready, &task->turn, task);
    update_bell(scheduler);
    pthread_mutex_unlock(&scheduler->lock);
}

/* This also makes a timer that has expired unreadable. */
static void set_alarm(struct scheduler *scheduler, int64_t time)
{
    struct itimerspec setting = {0};

    if (time != NO_DEADLINE)
        setting.it_value = clock_timespec(time);
    timerfd_settime(scheduler->timer, TFD_TIMER_ABSTIME, &setting, NULL);
    scheduler->alarm = time;
}

bool task_pause(struct task *task, int64_t deadline)
{
    if (task->cancelled)
        return false;
    if (deadline < task->scheduler->alarm)
        set_alarm(task->scheduler, deadline > 0 ? deadline : 1); /* 0 would stop the timer */
    task->deadline = deadline;
    stack_leave(task->stack);
    task->deadline = NO_DEADLINE;
    return !task->cancelled && clock_now() < deadline;
}

/* For one event only, since the connection may next be another thread's. */
static bool watch(struct task *task, const struct pollfd *socket)
{
    const int epoll = task->scheduler->epoll;
    struct epoll_event event = {(uint32_t)socket->events | EPOLLONESHOT, {.ptr = task}};

    return epoll_ctl(epoll, EPOLL_CTL_MOD, socket->fd, &event) == 0 ||
           epoll_ctl(epoll, EPOLL_CTL_ADD, socket->fd, &event) == 0;
}

int task_poll(struct task *task, struct pollfd *sockets, size_t count, int64_t deadline)
{
    if (!task)
        return poll(sockets, count, clock_remaining(deadline));

    const bool watches = count > 0 && sockets->fd >= 0 && !task->cancelled;
    if (watches && !watch(task, sockets))
        return -1;
    task->events = 0;
    while (task_pause(task, deadline) && !task->events)
        continue;
    if (count > 0 && (sockets->revents = task->events))
        return 1;

    /* The loop may have been busy for so long that both the answer and the deadline have come. */
    if (watches) {
        epoll_ctl(task->scheduler->epoll, EPOLL_CTL_DEL, sockets->fd, NULL);
        if (poll(sockets, 1, 0) > 0)
            return 1;
    }
    errno = ECANCELED;
    return task->cancelled ? -1 : 0;
}

void task_sleep(struct task *task, int64_t deadline)
{
    task_poll(task, NULL, 0, deadline);
}

static bool lock_by_blocking(pthread_mutex_t *mutex, int64_t deadline)
{
    struct timespec until;

    if (deadline == NO_DEADLINE)
        return pthread_mutex_lock(mutex) == 0;
    clock_gettime(CLOCK_REALTIME, &until);
    until = clock_timespec(until.tv_sec * INT64_C(1000) + until.tv_nsec / 1000000 +
                           clock_remaining(deadline));
    return pthread_mutex_timedlock(mutex, &until) == 0;
}

bool task_lock(struct task *task, pthread_mutex_t *mutex, int64_t deadline)
{
    if (!task)
        return lock_by_blocking(mutex, deadline);
    while (pthread_mutex_trylock(mutex) != 0) {
        if (task->cancelled || clock_now() >= deadline)
            return false;
        task_sleep(task, clock_deadline(LOCK_INTERVAL));
    }
    return true;
}

void task_call_out(struct task *task, void (*function)(void *argument), void *argument)
{
    if (!task) {
        function(argument);
        return;
    }
    task->outside = function;
    task->outside_argument = argument;
    stack_leave(task->stack);
}

bool task_is_cancelled(const struct task *task)
{
    return task && task->cancelled;
}

/* Running */

static void run_functions(void *argument)
{
    for (struct task *task = argument;; stack_leave(task->stack)) {
        task->function(task->argument);
        task->has_ended = true;
    }
}

static struct task *task_new(struct scheduler *scheduler)
{
    struct task *task = list_take(&scheduler->spare);

    if (task) {
        scheduler->spare_count--;
    } else if ((task = malloc(sizeof *task)) && !(task->stack = stack_new(run_functions, task))) {
        free(task);
        return NULL;
    }
    return task;
}

static void task_free(struct task *task)
{
    stack_free(task->stack);
    free(task);
}

bool scheduler_add(struct scheduler *scheduler, void (*function)(void *argument), void *argument,
                   const void *tag)
{
    struct task *task = task_new(scheduler);

    if (!task)
        return false;
    *task = (struct task){scheduler, task->stack, function, argument, tag, .deadline = NO_DEADLINE};
    list_append(&scheduler->live, &task->link, task);
    task_wake(task);
    return true;
}

static void retire(struct task *task)
{
    struct scheduler *scheduler = task->scheduler;

    /* Another thread may have woken it just as its wait ended. */
    pthread_mutex_lock(&scheduler->lock);
    if (task->turn.item)
        list_remove(&scheduler->ready, &task->turn);
    pthread_mutex_unlock(&scheduler->lock);

    list_remove(&scheduler->live, &task->link);
    if (scheduler->spare_count < MOST_SPARE) {
        list_append(&scheduler->spare, &task->link, task);
        scheduler->spare_count++;
    } else {
        task_free(task);
    }
}

/* scheduler_new() has made room for the slot's value, so setting that cannot fail. */
static void resume(struct task *task, const sigset_t *blocked)
{
    const pthread_key_t key = task->scheduler->slot->key;

    do {
        if (task->outside)
            task->outside(task->outside_argument);
        task->outside = NULL;
        pthread_setspecific(key, task);
        stack_enter(task->stack, blocked);
        pthread_setspecific(key, NULL);
    } while (task->outside);
    if (task->has_ended)
        retire(task);
}

static void set_running(struct scheduler *scheduler, bool is_running)
{
    pthread_mutex_lock(&scheduler->lock);
    scheduler->is_running = is_running;
    update_bell(scheduler);
    pthread_mutex_unlock(&scheduler->lock);
}

static void wake_by_sockets(struct scheduler *scheduler)
{
    struct epoll_event events[MOST_EVENTS];
    const int count = epoll_wait(scheduler->epoll, events, MOST_EVENTS, 0);

    for (int i = 0; i < count; i++) {
        struct task *task = events[i].data.ptr;

        if (task) {
            task->events = (short)events[i].events; /* they have poll()'s values */
            task_wake(task);
        }
    }
}

static void wake_by_time(struct scheduler *scheduler, int64_t now)
{
    int64_t next = NO_DEADLINE;

    if (now < scheduler->alarm)
        return;
    for (struct task *task = list_first(&scheduler->live); task; task = list_next(&task->link)) {
        if (now >= task->deadline)
            task_wake(task);
        else
            next = clock_earlier(next, task->deadline);
    }
    set_alarm(scheduler, next);
}

static struct task *take_ready(struct scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->lock);
    struct task *task = list_take(&scheduler->ready);
    pthread_mutex_unlock(&scheduler->lock);
    return task;
}

void scheduler_run(struct scheduler *scheduler)
{
    const int64_t start = clock_now();
    sigset_t blocked;

    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    set_running(scheduler, true);
    wake_by_sockets(scheduler);
    wake_by_time(scheduler, start);
    for (struct task *task; (task = take_ready(scheduler));) {
        resume(task, &blocked);
        if (clock_now() - start >= LONGEST_RUN)
            break;
    }
    set_running(scheduler, false);
}

static void cancel(struct task *task)
{
    task->cancelled = true;
    task_wake(task);
}

void scheduler_cancel(struct scheduler *scheduler, const void *tag)
{
    for (struct task *task = list_first(&scheduler->live); task; task = list_next(&task->link))
        if (task->tag == tag)
            cancel(task);
}

/* Opening and closing */

static bool open_descriptors(struct scheduler *scheduler)
{
    struct epoll_event event = {.events = EPOLLIN};

    return (scheduler->epoll = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
           (scheduler->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) >= 0 &&
           (scheduler->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) >= 0 &&
           epoll_ctl(scheduler->epoll, EPOLL_CTL_ADD, scheduler->timer, &event) == 0 &&
           epoll_ctl(scheduler->epoll, EPOLL_CTL_ADD, scheduler->bell, &event) == 0;
}

struct scheduler *scheduler_new(const struct task_slot *slot, shardring_error **error)
{
    struct scheduler *scheduler = malloc(sizeof *scheduler);

    /* A thread's first value for a key may need memory. */
    if (!scheduler || pthread_setspecific(slot->key, slot) != 0) {
        free(scheduler);
        fail_no_memory(error);
        return NULL;
    }
    pthread_setspecific(slot->key, NULL);
    *scheduler = (struct scheduler){slot,
                                    getpid(),
                                    .epoll = -1,
                                    .timer = -1,
                                    .bell = -1,
                                    .alarm = NO_DEADLINE,
                                    .lock = PTHREAD_MUTEX_INITIALIZER};
    if (open_descriptors(scheduler))
        return scheduler;
    fail(error, errno == ENOMEM ? SHARDRING_NO_MEMORY : SHARDRING_UNAVAILABLE,
         "cannot make a descriptor for the event loop: %s", strerror(errno));
    error_hint(error, "Check the limit on open files: ulimit -n");
    scheduler_free(scheduler);
    return NULL;
}

int scheduler_descriptor(const struct scheduler *scheduler)
{
    return scheduler->epoll;
}

bool scheduler_is_inherited(const struct scheduler *scheduler)
{
    return scheduler->process != getpid();
}

/* A child leaves the descriptors: it may have closed them, and the numbers be other files' now. */
void scheduler_free(struct scheduler *scheduler)
{
    const int descriptors[] = {scheduler->epoll, scheduler->timer, scheduler->bell};

    if (!scheduler_is_inherited(scheduler)) {
        for (struct task *task = list_first(&scheduler->live); task; task = list_next(&task->link))
            cancel(task);
        while (scheduler->live.first)
            scheduler_run(scheduler);
        for (size_t i = 0; i < LENGTH(descriptors); i++)
            if (descriptors[i] >= 0)
                close(descriptors[i]);
        pthread_mutex_destroy(&scheduler->lock);
    }
    for (struct task *task; (task = list_take(&scheduler->live));)
        task_free(task);
    for (struct task *task; (task = list_take(&scheduler->spare));)
        task_free(task);
    free(scheduler);
}
