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
