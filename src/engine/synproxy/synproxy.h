/* The SYN proxy: a handshake with the client that leaves no state, then one with a backend. */
#pragma once

#include "engine/pipeline/fastpath.h"

/* Linux's least. A peer that names a smaller MSS gets this. */
enum { MSS_MIN = 88 };

/* What the client and weir have agreed on. */
struct handshake {
    struct tcp_options client;
    uint8_t offered_scale;
    bool ecn;
};

/* cookie.c */

/* For FASTPATH_NO_FLOW: they answer the SYNs that get a cookie. The burst must end with a signing.
 */
extern fastpath_run *const cookie_fastpath_runs[FAMILIES];
void cookie_fastpath_sign(struct engine *engine);
/* Turns the SYN into its SYN-ACK, and sends that. */
void synproxy_answer_one(struct engine *engine, const struct service *service, struct packet *syn);

bool synproxy_expects_cookies(const struct engine *engine, const struct service *service);
bool synproxy_verify(const struct engine *engine, const struct service *service,
                     const struct packet *ack, struct handshake *handshake);
/* Whether the client has answered a cookie, and not the SYN-ACK of this half-open flow. */
bool synproxy_supersedes(const struct engine *engine, const struct flow *flow,
                         const struct packet *packet);

/* backend_handshake.c */

/* Records the client's half of the handshake in a new flow. */
void synproxy_adopt(struct engine *engine, struct flow *flow, const struct packet *ack,
                    const struct handshake *handshake);
void synproxy_connect(struct engine *engine, struct flow *flow);
void synproxy_send_syn(struct engine *engine, struct flow *flow);
/* Takes the segment, and returns true, if it is of a handshake that the other side never sees. */
bool synproxy_intercept(struct engine *engine, struct flow *flow, enum side side,
                        struct packet *packet);

/* backend_retry.c */

/* Repeats the SYN, or gives up on the backend. */
void synproxy_retry(struct engine *engine, struct flow *flow);
void synproxy_pass_over(struct engine *engine, struct flow *flow);

/* NULL once the service has been removed. */
static inline const struct service *synproxy_service(const struct engine *engine,
                                                     const struct flow *flow)
{
    return engine_target(engine, engine->accounts[flow->id].parent)->service;
}

/* The client has ECN and the backend has not. */
static inline bool synproxy_bleaches_ecn(const struct flow *flow)
{
    return flow->flags & FLOW_PROXIED && flow->marks[ORIGINAL] & ~flow->marks[REPLY] & MARK_ECN;
}

/* What was learned lately. Forgetting it lets backends that have improved show that. */
static inline struct learned synproxy_recall(const struct engine *engine, uint32_t service)
{
    enum { FORGET_MS = 600000 };
    const struct learned *learned = &engine->services[service].learned;

    return engine->now_ms - learned->since_ms < FORGET_MS
               ? *learned
               : (struct learned){.since_ms = engine->now_ms};
}

/* The same, to be added to. */
static inline struct learned *synproxy_learned(struct engine *engine, uint32_t service)
{
    engine->services[service].learned = synproxy_recall(engine, service);
    return &engine->services[service].learned;
}
