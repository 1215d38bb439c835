/* Looking for a vacant address and port: quick when there are many, and bounded when not. */
#pragma once

#include "nat.h"

/* From worst to best. */
enum port_status {
    PORT_NOT_OURS, /* found out without a lookup */
    PORT_TAKEN,
    PORT_LAST_RESORT, /* somebody may still have a use for it */
    PORT_CLOSED,      /* a flow that is over holds it */
    PORT_FREE,
};

struct port_search {
    uint32_t address_count;
    struct port_range ports;
    uint32_t address, port; /* where to start, and then what was found */
    bool takes_last_resort;
    bool has_others; /* if it fails, a search of other addresses follows */
    uint32_t rank;   /* a probe sets it for a last resort; the highest is taken */
    enum port_status (*probe)(struct port_search *search);
    /* A hash that is the same for searches that compete for the same places. */
    uint64_t (*space)(const struct port_search *search);
};

/* A host with no more ports than this has a fair share, whatever its neighbors have. */
enum { FAIR_SHARE_MIN = 16 };

/* Last resorts, from the last on. */
enum rank_class {
    RANK_ELSEWHERE = 1, /* another worker's flow holds it, and may or may not give way */
    RANK_UNFAIR,        /* a host with more than its share holds it */
    RANK_IDLE,
    RANK_QUARANTINED,
    RANK_CLOSED,
};

static inline uint32_t port_rank(enum rank_class class, uint32_t within)
{
    enum { BITS = 29 };

    return (uint32_t) class << BITS | RTE_MIN(within, (1u << BITS) - 1);
}

static inline uint32_t quarantine_rank(uint32_t left_ms)
{
    return port_rank(RANK_QUARANTINED + 1, 0) - left_ms;
}

void port_search_randomise(struct worker_ctx *ctx, struct port_search *search);
/* Addresses turn faster than ports, so that all of a pool is in use from the start. */
void port_search_step(struct port_search *search);
/* Returns PORT_TAKEN if it found nothing. */
enum port_status port_search_run(struct worker_ctx *ctx, struct port_search *search);

/* For a short while after a search has found only last resorts, others need not look so hard. */
void port_search_note_crowded(struct worker_ctx *ctx, uint64_t space);
bool port_search_is_crowded(struct worker_ctx *ctx, uint64_t space);
