/*
 * The router's waits, and running many calls on one thread.
 *
 * A task is a function on a stack of its own. Where a thread would block, a task stops, and its
 * scheduler lets it go on when its socket is ready or its time has come. Each wait below takes the
 * running task, and with NULL it blocks the thread. So both kinds of call run the same code.
 */
#pragma once

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

#include "router/base/error.h"

struct task;
struct scheduler;

/* Where each thread notes the task that it is running for one router. Starts as {0}. */
struct task_slot {
    _Atomic bool is_open;
    pthread_key_t key;
};

/* It may be open already. Only one thread at a time may call this. */
MUST_CHECK bool task_slot_open(struct task_slot *slot, shardring_error **error);
void task_slot_close(struct task_slot *slot);

/* NULL in a blocking call, or if `slot` is. */
static inline struct task *task_running(const struct task_slot *slot)
{
    return slot && atomic_load(&slot->is_open) ? pthread_getspecific(slot->key) : NULL;
}

/* Waiting. Each wait of a cancelled task ends at once. */

/* As poll(), but until a deadline. A task can watch one socket at most. */
int task_poll(struct task *task, struct pollfd *sockets, size_t count, int64_t deadline);
void task_sleep(struct task *task, int64_t deadline);
/* Returns whether it has locked the mutex, which another task of this thread may be holding. */
MUST_CHECK bool task_lock(struct task *task, pthread_mutex_t *mutex, int64_t deadline);
/* Runs the application's code on the thread's own stack, as a language's runtime may need. */
void task_call_out(struct task *task, void (*function)(void *argument), void *argument);
bool task_is_cancelled(const struct task *task);

/* These take no NULL. */

/* Waits for task_wake(), but may end sooner. False once the deadline has come, or if cancelled. */
bool task_pause(struct task *task, int64_t deadline);
/* Any thread may call this, while it knows that the task has not ended. */
void task_wake(struct task *task);

/* A scheduler belongs to one thread. */

struct scheduler *scheduler_new(const struct task_slot *slot, shardring_error **error);
/* Cancels the tasks, and runs them to their end. A forked child only frees the memory. */
void scheduler_free(struct scheduler *scheduler);
/* Whether this process is a forked child, which may only free it. */
bool scheduler_is_inherited(const struct scheduler *scheduler);

/* It is readable while scheduler_run() has something to do. */
int scheduler_descriptor(const struct scheduler *scheduler);
/* The function starts in a later scheduler_run(). False without memory. */
MUST_CHECK bool scheduler_add(struct scheduler *scheduler, void (*function)(void *argument),
                              void *argument, const void *tag);
/* Cancels each task that has this tag. */
void scheduler_cancel(struct scheduler *scheduler, const void *tag);
/* Lets the tasks that are ready go on. It never waits. */
void scheduler_run(struct scheduler *scheduler);
