/* VRRP in the engine: adverts in and out, around the state machine in election.h. */
#pragma once

#include "election.h"
#include "engine/core/role.h"
#include "engine/handoff/message.h"

/* But for `terms_seen`, only the first worker's is used. */
struct vrrp {
    struct role role;
    struct vrrp_facts facts; /* other threads write these two */
    bool stalled;
    struct election election;
    struct vrrp_status status;
    uint64_t refresh_ms;
    bool bare_checksum[PORTS_MAX]; /* as the last router that was heard there has it */
    uint64_t terms_seen;
};

/* For a packet of VRRP's protocol. False if it is not for this node's virtual router. */
bool vrrp_receive(struct worker_ctx *ctx, const struct packet *packet);
/* What that passes to the first worker. */
void vrrp_hear(struct worker_ctx *ctx, const struct message *notice);
/* For every worker, each millisecond. True once after the node has become master. */
bool vrrp_work(struct worker_ctx *ctx);
