/*
 * Telling switches that snoop on MLD (RFC 4541) which neighbor solicitations weir needs. The first
 * worker does it for all.
 */
#pragma once

#include "weir/net/mld.h"

#include "engine/core/context.h"

struct mld {
    uint64_t due_ms; /* no port has anything to send before */
    struct mld_port {
        uint64_t round_ms, advertise_ms, version1_until_ms;
        uint32_t reported; /* groups, in the round that is under way */
        uint8_t changes;   /* rounds that are still to report a change */
        bool queried;      /* since the last round began */
    } ports[PORTS_MAX];
};

/* Consumes the packet. */
void mld_receive(struct worker_ctx *ctx, const struct packet *packet);
/* Reports the groups of the ports on these devices, which are given as bits. */
void mld_restart(struct worker_ctx *ctx, uint64_t devices);
/* A bounded share of the reports that are due. */
void mld_work(struct worker_ctx *ctx);
