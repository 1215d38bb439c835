/*
 * The public ports that one worker hands out, and who holds them:
 *
 *     pairing.h      an inside host's public address
 *     mapping.h      an inside endpoint's public port, and who may use it from outside
 *     block.h        the runs of ports that a host has to itself
 *     quota.h        what a host holds
 *     nat_ref.h      a flow's reference to those two, or to persistence
 *     port_search.h  finding a vacant port, for setup/port_alloc.c
 *     quarantine.h   ports that must rest
 *     full_address.h which addresses have run out
 *     nat_log.h      the records of who has which port
 */
#pragma once

#include "weir/engine/journal.h"
#include "weir/flow/store.h"

#include "engine/core/context.h"
#include "engine/core/prefetch.h"
#include "engine/core/token_bucket.h"

/* What bounds the searches of crowded pools. */
enum { SCAN_PAUSES = 64 };

struct scans {
    struct bucket bucket;
    struct scan_pause {
        uint64_t space, resume_ms;
    } pauses[SCAN_PAUSES];
};

enum { FULL_NOTES = 64, PORT_CURSORS = 1 << 14 };

/* The log's writer sets `epoch`, and takes the records and `lost_since_ms`. */
struct nat_queue {
    struct rte_ring *ring;
    uint32_t epoch; /* 0 while nobody reads */
    uint64_t lost, lost_since_ms;
};

/* See pipeline/nat_review.c. */
struct nat_review {
    bool busy, again, restates;
    uint32_t epoch, stage, at;
};

struct nat {
    struct store mappings, public_ports, permits, pairings, quotas, blocks, block_lists;
    bool names_holders; /* some snapshot has had blocks or a log */
    struct nat_queue log;
    struct nat_review review;
    struct scans scans;
    struct hash_key port_key; /* the same on every worker */
    struct quarantine {
        uint64_t *entries; /* the same on every worker */
        uint32_t mask;
        struct port_notes notes;
    } quarantine;
    struct full_note {
        struct addr addr;
        uint64_t until_ms;
        uint32_t pool;
    } full_notes[FULL_NOTES];
    uint16_t port_cursors[PORT_CURSORS]; /* see setup/port_cursor.c */
};

/* After the pass that is under way, if any, so that frequent changes starve no entry. */
static inline void nat_review_soon(struct nat *nat)
{
    nat->review.again |= nat->review.busy;
    nat->review.busy = true;
}

static inline void prefetch_key_later(struct prefetches *list, const struct store *store,
                                      struct store_key key)
{
    prefetch_bucket_later(list, &store->tags, tagged_store_slot(store, &key));
}

/* The tuples of a rule's flow: from the inside host, and to the public address. */
static inline struct tuple flow_inside(const struct worker_ctx *ctx, const struct flow *flow)
{
    return ctx_tuple(ctx, flow, flow->inbound ? REPLY : ORIGINAL);
}

static inline struct tuple flow_outside(const struct worker_ctx *ctx, const struct flow *flow)
{
    return ctx_tuple(ctx, flow, flow->inbound ? ORIGINAL : REPLY);
}
