/* A flow apart from any table, worker or snapshot, and its encoding. The values here are stored. */
#pragma once

#include "weir/net/codec.h"
#include "weir/net/tuple.h"
#include "weir/policy/account.h"

enum wire_flag {
    WIRE_IPV6_ORIGINAL = 1 << 0,
    WIRE_IPV6_REPLY = 1 << 1,
    WIRE_RPF_ORIGINAL = 1 << 2,
    WIRE_RPF_REPLY = 1 << 3,
    WIRE_ANSWERED = 1 << 4,
    WIRE_CONNECTING = 1 << 5,
    WIRE_ONE_WAY = 1 << 6,
    WIRE_IPIP = 1 << 7,
    WIRE_GUE = 1 << 8,
    WIRE_SEQADJ = 1 << 9,
    WIRE_PROXIED = 1 << 10,
    WIRE_UNSCALED_BACKEND = 1 << 11,
    WIRE_TOA = 1 << 12,
    WIRE_TOA_DUE = 1 << 13,
    WIRE_PROXY_V1 = 1 << 14,
    WIRE_PROXY_V2 = 1 << 15,
    WIRE_HEADER_DUE = 1 << 16,
    WIRE_INBOUND = 1 << 17,
    WIRE_FROM_HOST = 1 << 18,
    WIRE_VIA_SENDER = 1 << 19,
    WIRE_TAKES_PORT = 1 << 20, /* of a pool, without a mapping */
    WIRE_MAPPED = 1 << 21,
    WIRE_PERSISTENT = 1 << 22,
    WIRE_MOVES_CLIENT = 1 << 24, /* its persistent client has just left another backend */
    WIRE_COOKIE_GAP = 1 << 23,   /* its field comes last, where an older reader ignores it */
    /* Likewise, for flows under a firewall. */
    WIRE_ARRIVAL = 1 << 26,  /* `sender_port` is where its first packet came in */
    WIRE_PORTLESS = 1 << 27, /* an older reader knows no such protocol, and takes it for a ping */
    WIRE_STALE = 1 << 28,    /* its numbers are from before a crash, and may have moved on */
    WIRE_UNPROVEN = 1 << 29, /* it may also have ended before that crash */
    WIRE_IN_BLOCK = 1 << 30, /* its mapping lay in a port block, which an import takes again */
};

struct wire_side {
    uint32_t next, acked, seq_offset, ts_offset, ts_last;
    uint16_t window, mss;
    uint8_t scale, seen;
};

struct wire_flow {
    struct tuple tuples[SIDES];
    /* These two mean something only beside the writer's list of targets and of ports. */
    uint32_t id;
    uint8_t sender_port;
    struct mac sender;
    uint32_t flags;
    uint32_t age_ms, idle_ms;
    struct wire_side sides[SIDES];
    uint32_t isn, cookie_gap;
    uint8_t offered_scale, toa_kind;
};

/* A client that stays with its backend. */
struct wire_client {
    struct addr addr;
    uint32_t backend;
    uint32_t remaining_ms;
};

enum { WIRE_SIZE_MAX = 160 };

/* Each sets `failed` for a record that makes no sense. */
void wire_flow_code(struct codec *codec, struct wire_flow *flow);
void wire_client_code(struct codec *codec, struct wire_client *client);
