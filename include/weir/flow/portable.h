/* A flow apart from any table, worker or snapshot, and its encoding. The values here are stored. */
#pragma once

#include "weir/net/codec.h"
#include "weir/net/tuple.h"
#include "weir/policy/account.h"

enum trait {
    TRAIT_IPV6_ORIGINAL = 1 << 0,
    TRAIT_IPV6_REPLY = 1 << 1,
    TRAIT_GUARDED_ORIGINAL = 1 << 2,
    TRAIT_GUARDED_REPLY = 1 << 3,
    TRAIT_ANSWERED = 1 << 4,
    TRAIT_CONNECTING = 1 << 5,
    TRAIT_ONE_WAY = 1 << 6,
    TRAIT_IPIP = 1 << 7,
    TRAIT_GUE = 1 << 8,
    TRAIT_SHIFTED = 1 << 9,
    TRAIT_PROXIED = 1 << 10,
    TRAIT_UNSCALED_BACKEND = 1 << 11,
    TRAIT_TOA = 1 << 12,
    TRAIT_TOA_DUE = 1 << 13,
    TRAIT_PROXY_V1 = 1 << 14,
    TRAIT_PROXY_V2 = 1 << 15,
    TRAIT_HEADER_DUE = 1 << 16,
    TRAIT_INBOUND = 1 << 17,
    TRAIT_FROM_HOST = 1 << 18,
    TRAIT_VIA_SENDER = 1 << 19,
    TRAIT_TAKES_PORT = 1 << 20, /* of a pool, without a mapping */
    TRAIT_MAPPED = 1 << 21,
    TRAIT_PERSISTENT = 1 << 22,
    TRAIT_COOKIE_GAP = 1 << 23, /* its field comes last, where an older reader ignores it */
};

struct portable_side {
    uint32_t next, acked, seq_shift, ts_shift, ts_last;
    uint16_t window, mss;
    uint8_t scale, marks;
};

struct portable_flow {
    struct tuple tuples[SIDES];
    /* These two mean something only beside the writer's list of targets and of ports. */
    uint32_t id;
    uint8_t sender_port;
    struct mac sender;
    uint32_t traits;
    uint32_t age_ms, idle_ms;
    struct portable_side sides[SIDES];
    uint32_t isn, cookie_gap;
    uint8_t offered_scale, toa_kind;
};

/* A client that stays with its backend. */
struct portable_client {
    struct addr addr;
    uint32_t backend;
    uint32_t remaining_ms;
};

enum { PORTABLE_SIZE_MAX = 160 };

/* Each sets `failed` for a record that makes no sense. */
void portable_flow_code(struct codec *codec, struct portable_flow *flow);
void portable_client_code(struct codec *codec, struct portable_client *client);
