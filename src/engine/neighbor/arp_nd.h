/* ARP and neighbor discovery: answering, asking, refreshing and announcing. */
#pragma once

#include "weir/net/discovery.h"

#include "engine/handoff/message.h"

/* Consumes the frame that the message came in. */
void discovery_receive(struct engine *engine, struct rte_mbuf *frame,
                       const struct discovery *message);
void discovery_learn(struct engine *engine, const struct message *notice);

/* Holds a frame, which lacks only its MACs, until the hop has answered. */
void discovery_await(struct engine *engine, struct hop *hop, struct rte_mbuf *frame);

/* Announces weir's addresses on the devices with these bits, and resolves what it will need. */
void discovery_restart(struct engine *engine, uint64_t devices);
/* A bounded share of all that is timed. */
void discovery_work(struct engine *engine);
