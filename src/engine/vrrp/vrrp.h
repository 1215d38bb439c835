/* VRRP in the engine: adverts in and out, around the state machine in election.h. */
#pragma once

#include "contact.h"
#include "election.h"
#include "engine/core/role.h"

enum { DIALECTS_MAX = 32, LEASE_MIN_MS = 500 };

/*
 * How the router of another make that was last heard on a link writes its adverts. It may ignore
 * any that are written otherwise, and then both would be master. keepalived does, over the list.
 */
struct dialect {
    uint8_t address_count; /* 0 if it is unused */
    uint8_t port, family;
    bool bare_checksum;
    uint8_t addresses[VRRP_ADDRESSES_MAX * sizeof(struct addr)];
};

/* But for its last three members, only the first worker's is used. */
struct vrrp {
    struct role role;
    struct vrrp_facts facts; /* other threads write these three */
    bool stalled;
    uint64_t beats_ms[WORKERS_MAX]; /* a recent turn of each worker */
    struct election election;
    struct vrrp_status status;
    uint64_t announced_ms;
    uint64_t suspected_ms; /* since then the peer may have been master unheard; or zero */
    uint64_t moved_ms;     /* the cluster's last change that it has seen */
    struct dialect dialects[DIALECTS_MAX];
    struct contacts contacts;

    struct vrrp *first;
    uint64_t terms_seen, beat_due_ms;
};

#define FACT(ctx, member) __atomic_load_n(&(ctx)->vrrp->member, __ATOMIC_RELAXED)

static inline bool has_device_of(const struct worker_ctx *ctx, uint32_t devices, unsigned port)
{
    return devices >> ctx_port(ctx, port)->options.device & 1;
}

/* vrrp.c */

/* For ARP and neighbor discovery, at any worker. */
void vrrp_overhear(struct worker_ctx *ctx, unsigned port, const struct discovery *message);
/* For a packet of VRRP's protocol. False if it is not for this node's virtual router. */
bool vrrp_receive(struct worker_ctx *ctx, const struct packet *packet);
/* For every worker, each millisecond. True once after the node has become master. */
bool vrrp_work(struct worker_ctx *ctx);

/* stall.c */

/* For the first worker. */
bool stall_leaves_queue_unread(const struct worker_ctx *ctx);
void stall_follow_election(const struct worker_ctx *ctx, const struct candidate *self);
/* For the others, each millisecond. */
void stall_beat(struct worker_ctx *ctx);
/* For any worker that has heard another master. */
void stall_stop_acting(const struct worker_ctx *ctx);
