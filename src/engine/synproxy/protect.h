/*
 * What a worker knows of each server under `protect`: whether it is flooded, and its options. Each
 * worker judges by its own share of the SYNs, and gets the answers to its own cookies.
 */
#pragma once

#include "engine/core/token_bucket.h"
#include "synproxy.h"

/* Those of one /16 have a slot each. Others that share one share its counts, but no options. */
enum { SERVER_SLOTS = 1 << 16 };
enum { SYN_WINDOW_MS = 1000, FLOOD_CALM_MS = 5000 };

struct protected_server {
    uint32_t window_ms; /* when these two counts began */
    uint32_t syns;
    uint32_t handshakes : 29; /* that clients have completed */
    uint32_t strikes : 2;     /* windows in a row in which most did not */
    uint32_t flooded : 1;
    uint32_t flooded_ms; /* when it last was */
    uint32_t classified; /* see fast_cookie.c */
    uint32_t learned_tag;
    struct learned_options learned;
};

_Static_assert(sizeof(struct protected_server) == 32, "two fit a cache line");

struct protected_servers {
    struct protected_server slots[SERVER_SLOTS];
    /* For the control core, which reads them with no lock. */
    struct flood_note {
        struct addr addr;
        uint64_t until_ms;
    } notes[SERVER_SLOTS];
    struct hash_key key;
    /* See challenge.c. */
    struct stray {
        uint32_t tag : 30, repeats : 2;
    } strays[SERVER_SLOTS];
    struct bucket challenges, challenge_shares[1024];
};

struct server_slot {
    struct protected_server *server;
    uint32_t tag; /* tells apart those that share it */
};

size_t protect_bytes(unsigned features);
bool protect_allocate(struct worker_ctx *ctx, unsigned features, int socket,
                      const struct hash_key *key);

static inline struct server_slot protect_slot(const struct worker_ctx *ctx, const struct addr *addr)
{
    struct protected_servers *servers = ctx->synproxy->servers;
    uint64_t low = be64toh(addr->halves[1]);
    uint64_t hash = hash_fold(addr->halves[0] ^ servers->key.words[0],
                              low / SERVER_SLOTS ^ servers->key.words[1]);

    return (struct server_slot){&servers->slots[(hash + low) % SERVER_SLOTS], hash >> 32};
}

static inline bool was_flooded_within(const struct worker_ctx *ctx,
                                      const struct protected_server *server, uint32_t ms)
{
    return server->flooded && (uint32_t)ctx->now_ms - server->flooded_ms < ms;
}

static inline bool protect_is_proxying(const struct worker_ctx *ctx,
                                       const struct protect_rule *rule, struct server_slot slot)
{
    return rule->synproxy == SYNPROXY_ALWAYS ||
           (rule->synproxy == SYNPROXY_AUTO && was_flooded_within(ctx, slot.server, FLOOD_CALM_MS));
}

/* Whether this first packet gets a cookie in place of its flow. */
static inline bool protect_wants_cookie(const struct worker_ctx *ctx, const struct verdict *verdict)
{
    return unlikely(verdict->protect) && verdict->inbound &&
           protect_is_proxying(ctx, verdict->protect, protect_slot(ctx, &verdict->to.dst));
}

bool protect_expects_cookies(const struct worker_ctx *ctx, const struct protect_rule *rule,
                             const struct addr *server);

/* For a client's ACK that has neither a flow nor a cookie. It leaves that to the caller. */
void protect_challenge(struct worker_ctx *ctx, const struct packet *stray,
                       const struct route *route);

/* For protect_count_syn(). */
void protect_judge(struct worker_ctx *ctx, const struct protect_rule *rule,
                   struct protected_server *server, const struct addr *addr);

/* For each SYN that opens a flow or gets a cookie. */
static inline void protect_count_syn(struct worker_ctx *ctx, const struct protect_rule *rule,
                                     struct server_slot slot, const struct addr *addr)
{
    if (rule->synproxy != SYNPROXY_AUTO)
        return;
    slot.server->syns++;
    /* A flood stays one without another look, until its window is over. */
    if (!was_flooded_within(ctx, slot.server, SYN_WINDOW_MS) ||
        (uint32_t)ctx->now_ms - slot.server->window_ms >= SYN_WINDOW_MS)
        protect_judge(ctx, rule, slot.server, addr);
}

static inline void protect_count_handshake(const struct worker_ctx *ctx, const struct addr *server)
{
    protect_slot(ctx, server).server->handshakes++;
}

static inline struct learned_options protect_recall(const struct worker_ctx *ctx,
                                                    struct server_slot slot)
{
    return slot.server->learned_tag == slot.tag ? learned_lately(ctx, &slot.server->learned)
                                                : nothing_learned(ctx);
}

/* The rule under which a routed flow has come in, or NULL. */
const struct protect_rule *protect_rule_of(const struct worker_ctx *ctx, const struct flow *flow);
