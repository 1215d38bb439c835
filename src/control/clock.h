/* Time on the control core. */
#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

static inline uint64_t read_clock_ms(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static inline uint64_t clock_ms(void)
{
    return read_clock_ms(CLOCK_MONOTONIC);
}

/* Since 1970. */
static inline uint64_t wall_clock_ms(void)
{
    return read_clock_ms(CLOCK_REALTIME);
}

static inline struct timeval timeval_of_ms(uint64_t ms)
{
    return (struct timeval){.tv_sec = (time_t)(ms / 1000), .tv_usec = (long)(ms % 1000) * 1000};
}
