/* Time for deadlines and rates. */
#pragma once

#include <stdint.h>
#include <time.h>

/* Milliseconds on a clock that never goes back. */
static inline int64_t clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

#define NO_DEADLINE INT64_MAX

/* The deadline `timeout` milliseconds from now, where 0 means no limit. */
static inline int64_t clock_deadline(int64_t timeout)
{
    return timeout ? clock_now() + timeout : NO_DEADLINE;
}

static inline int64_t clock_earlier(int64_t one, int64_t other)
{
    return one < other ? one : other;
}

static inline struct timespec clock_timespec(int64_t time)
{
    return (struct timespec){time / 1000, time % 1000 * 1000000};
}

/* The time left, as poll() takes it. */
static inline int clock_remaining(int64_t deadline)
{
    if (deadline == NO_DEADLINE)
        return -1;

    const int64_t left = deadline - clock_now();
    return left < 0 ? 0 : left > INT32_MAX ? INT32_MAX : (int)left;
}
