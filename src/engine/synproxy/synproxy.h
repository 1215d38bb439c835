/* The SYN proxy: a handshake with the client that leaves no state, then one with a backend. */
#pragma once

#include "weir/net/cookie.h"

#include "engine/core/context.h"

/* Linux's least. A peer that names a smaller MSS gets this. */
enum { MSS_MIN = 88 };

/* What a service's backends were found to offer. Zero is the hopeful guess. */
struct learned_options {
    uint64_t since_ms;
    uint16_t mss;
    uint8_t lacks; /* SEEN_ bits */
    uint8_t scale;
    bool has_scale;
};

struct synproxy {
    struct cookie_keys keys;
    struct synproxy_service {
        uint64_t cookies_until_ms;
        struct learned_options learned;
    } services[SERVICE_IDS_MAX];
};

/* What the client and weir have agreed on. */
struct handshake {
    struct tcp_options client;
    uint8_t offered_scale;
    bool ecn;
};

/* cookie.c */

/* Turns the SYN into its SYN-ACK, and sends that. */
void synproxy_answer_one(struct worker_ctx *ctx, const struct service *service, struct packet *syn);

bool synproxy_expects_cookies(const struct worker_ctx *ctx, const struct service *service);
bool synproxy_verify(const struct worker_ctx *ctx, const struct service *service,
                     const struct packet *ack, struct handshake *handshake);
/* Whether the client has answered a cookie, and not the SYN-ACK of this half-open flow. */
bool synproxy_supersedes(const struct worker_ctx *ctx, const struct flow *flow,
                         const struct packet *packet);

/* backend_handshake.c */

/* Records the client's half of the handshake in a new flow. */
void synproxy_adopt(struct worker_ctx *ctx, struct flow *flow, const struct packet *ack,
                    const struct handshake *handshake);
void synproxy_connect(struct worker_ctx *ctx, struct flow *flow);
void synproxy_send_syn(struct worker_ctx *ctx, struct flow *flow);

enum interception { SEGMENT_PASSES, SEGMENT_TAKEN, BACKEND_REFUSES };

/* Takes the segment if it is of a handshake that the other side never sees. */
enum interception synproxy_intercept(struct worker_ctx *ctx, struct flow *flow, enum side side,
                                     struct packet *packet);

static inline void synproxy_expect_cookies(struct worker_ctx *ctx, const struct service *service)
{
    ctx->synproxy->services[service->id].cookies_until_ms =
        ctx->now_ms + 2 * (uint64_t)COOKIE_EPOCH_MS;
}

/* NULL once the service has been removed. */
static inline const struct service *synproxy_service(const struct worker_ctx *ctx,
                                                     const struct flow *flow)
{
    return ctx_target(ctx, ctx->accounts[flow->id].parent)->service;
}

/* What was learned lately. Forgetting it lets backends that have improved show that. */
static inline struct learned_options synproxy_recall(const struct worker_ctx *ctx, uint32_t service)
{
    enum { FORGET_MS = 600000 };
    const struct learned_options *learned = &ctx->synproxy->services[service].learned;

    return ctx->now_ms - learned->since_ms < FORGET_MS
               ? *learned
               : (struct learned_options){.since_ms = ctx->now_ms};
}

/* The same, to be added to. */
static inline struct learned_options *synproxy_learned(struct worker_ctx *ctx, uint32_t service)
{
    ctx->synproxy->services[service].learned = synproxy_recall(ctx, service);
    return &ctx->synproxy->services[service].learned;
}
