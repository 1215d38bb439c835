/* ARP and neighbor discovery: answering, asking, refreshing and announcing. */
#pragma once

#include "weir/net/discovery.h"

#include "engine/handoff/message.h"
#include "nexthop.h"

/* Consumes the frame that the message came in. */
void discovery_receive(struct worker_ctx *ctx, struct rte_mbuf *frame,
                       const struct discovery *message);
/* Likewise. `packet` is NULL for ARP. */
void discovery_receive_from_host(struct worker_ctx *ctx, struct rte_mbuf *frame,
                                 const struct packet *packet);
void discovery_learn(struct worker_ctx *ctx, const struct message *notice);

/* Sends one question, and keeps no hop for it. */
void discovery_ask(struct worker_ctx *ctx, unsigned port, const struct addr *addr);
/* Asks whether another host has an address of weir's. */
void discovery_probe_own(struct worker_ctx *ctx, unsigned port, const struct addr *addr);
/* Asks for a hop's MAC, unless that is known or has been asked for. */
void discovery_resolve(struct worker_ctx *ctx, struct hop *hop);
void discovery_query(struct worker_ctx *ctx, struct neighbor_query *query);

/* Holds a frame, which lacks only its MACs, until the hop has answered. */
void discovery_await(struct worker_ctx *ctx, struct hop *hop, struct rte_mbuf *frame);

/* Announces weir's addresses on the devices with these bits, and resolves what it will need. */
void discovery_restart(struct worker_ctx *ctx, uint64_t devices);
/* Only announces them. A round that is under way goes on, unless `from_start` is set. */
void discovery_announce(struct worker_ctx *ctx, bool from_start);
/* A bounded share of all that is timed. */
void discovery_work(struct worker_ctx *ctx);
