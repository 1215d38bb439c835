/* A token bucket, for the limits on what a worker does in a second. */
#pragma once

#include <rte_common.h>

struct bucket {
    uint64_t spent; /* in thousandths of a token, so that zero is a full bucket */
    uint64_t filled_ms;
};

/* Refills the bucket for the time that has passed, and returns its whole tokens. */
static inline uint64_t bucket_fill(struct bucket *bucket, uint64_t now_ms, uint64_t rate,
                                   uint64_t burst)
{
    uint64_t elapsed = RTE_MIN(now_ms - bucket->filled_ms, (uint64_t)UINT32_MAX);

    bucket->spent -= RTE_MIN(bucket->spent, elapsed * rate);
    bucket->filled_ms = now_ms;
    return burst - RTE_MIN(burst, (bucket->spent + 999) / 1000);
}

static inline void bucket_spend(struct bucket *bucket, uint64_t tokens)
{
    bucket->spent += tokens * 1000;
}

static inline void bucket_refund(struct bucket *bucket, uint64_t tokens)
{
    bucket->spent -= RTE_MIN(bucket->spent, tokens * 1000);
}
