/*
 * Passing a packet along its flow. Beside it: stateless.h for one without, rewrite.h and reframe.h
 * for the fast paths, and unanswered.h for the flows of a failed backend.
 */
#pragma once

#include "weir/net/build.h"

#include "engine/tcp/tcp.h"

/* Where one side's packets go, as far as the snapshot says. */
struct egress {
    enum { EGRESS_ROUTE, EGRESS_LOOP, EGRESS_HOST, EGRESS_SENDER } kind;
    const struct route *route; /* NULL if there is none */
    struct addr dst;
};

/* The tables of the worker that has a flow. */
struct flow_home {
    const struct flow_table *flows;
    const struct hops *hops;
};

/* flow_hop.c */

void flow_find_egress(const struct worker_ctx *ctx, const struct flow *flow, enum side side,
                      struct egress *egress);

/* Inline, or the result is copied by a wide load that stalls. */
static inline struct egress flow_egress(const struct worker_ctx *ctx, const struct flow *flow,
                                        enum side side)
{
    struct egress egress;

    flow_find_egress(ctx, flow, side, &egress);
    return egress;
}
/* This worker's next hop for a flow of any worker's table. */
struct nexthop_result hop_find_for(struct worker_ctx *ctx, struct flow_home home,
                                   const struct flow *flow, enum side side);
/* Its next hop. The flow remembers it. */
struct nexthop_result hop_of_flow(struct worker_ctx *ctx, struct flow *flow, enum side side);
/* Sends its replies to where the packet came from. */
void flow_move_sender(struct flow *flow, const struct packet *packet);

/* forward.c */

static inline const char *flow_note(enum side side)
{
    return side == ORIGINAL ? "flow" : "flow, reply";
}

static inline bool flow_is_tunnelled(const struct flow *flow, enum side side)
{
    return side == ORIGINAL && flow->flags & FLOW_ONE_WAY && flow->delivery != DELIVERY_DIRECT;
}

/* The outer tuple of such packets when they leave by the port. False if it has no address for it.
 */
static __rte_always_inline bool flow_tunnel(const struct worker_ctx *ctx, const struct flow *flow,
                                            unsigned port, struct tuple *tunnel)
{
    struct addr backend = flow_source(&ctx->flows, flow, REPLY);
    const struct addr *own = port_source(ctx_port(ctx, port), (struct addr[]){backend});

    if (!own)
        return false;
    /* A source port for each flow lets routers and the backend's NIC spread them. */
    *tunnel = (struct tuple){*own, backend,
                             htons(0xc000) | (flow->tuples[ORIGINAL].src_port ^
                                              (be16)(flow->tuples[ORIGINAL].src >> 16)),
                             flow->delivery == DELIVERY_GUE ? flow->tuples[REPLY].src_port : 0,
                             IPPROTO_UDP};
    return true;
}

/* Wraps a packet that is about to leave by the hop. */
void tunnel_enter(struct worker_ctx *ctx, const struct hop *hop, struct packet *packet,
                  const struct tuple *tunnel);

/* Tracks, translates and sends a packet of an open flow. Else returns why the caller must drop it.
 */
enum drop flow_forward(struct worker_ctx *ctx, struct flow *flow, enum side side,
                       struct packet *packet);
/* Sends a segment of weir's making as if the side had sent it. */
void flow_send_segment(struct worker_ctx *ctx, struct flow *flow, enum side side,
                       const struct segment *segment, const char *note);
/* Sends a packet that is translated already on to the other side. */
void flow_deliver(struct worker_ctx *ctx, struct flow *flow, enum side side, struct hop *hop,
                  struct packet *packet, const char *note);

/* Has the side's packets believed only on a port: the given one, or that of a source's route. */
void flow_set_rpf_port(struct flow *flow, enum side side, unsigned port);
void flow_set_rpf(const struct worker_ctx *ctx, struct flow *flow, enum side side,
                  const struct addr *source);

/* Whom an ICMP error seems to come from once it travels `to`. Hidden routers stay hidden. */
struct addr error_sender(const struct packet *error, const struct tuple *to);

/* tcp_send.c */

/* The client's SYN, made from the record. */
void tcp_send_syn(struct worker_ctx *ctx, struct flow *flow, uint16_t mss, uint16_t window);
/* The same for a flow without the SYN proxy. It also sets the timer for the next try. */
void tcp_repeat_syn(struct worker_ctx *ctx, struct flow *flow);
/* Sends what tracking has asked for, about a segment that it has refused. */
void tcp_send_probe(struct worker_ctx *ctx, struct flow *flow, enum tcp_probe probe,
                    const struct packet *refused);
/* Completes the backend's handshake in the client's name, with data that ends at its first byte. */
void tcp_acknowledge_backend(struct worker_ctx *ctx, struct flow *flow, const void *header,
                             uint32_t size);
/* Resets one end's connection. */
void tcp_reset(struct worker_ctx *ctx, struct flow *flow, enum side end);
/* Ends a flow, and resets both sides of an open TCP connection. */
void flow_abort(struct worker_ctx *ctx, struct flow *flow);
/* Sends the PROXY header, and sets the timer for its next try. */
void client_address_send(struct worker_ctx *ctx, struct flow *flow);
/* Sends it ahead of a client's segment, if that is called for. */
void client_address_precede(struct worker_ctx *ctx, struct flow *flow, const struct packet *packet);
