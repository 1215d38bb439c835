/*
 * A flow: two tuples, each as one side sends it. A packet that matches one leaves as the reverse
 * of the other. Forwarding reads and writes only the first cache line.
 */
#pragma once

#include <assert.h>

#include "weir/flow/state.h"
#include "weir/net/tuple.h"
#include "weir/policy/account.h"

enum flow_flag {
    FLOW_IPV6 = 1 << 0, /* shifted by the side */
    FLOW_RPF = 1 << 2,  /* shifted by the side: believed only on a port that routes back */
    FLOW_LIVE = 1 << 4,
    FLOW_PENDING = 1 << 5,    /* another worker must answer before it opens */
    FLOW_DETACHED = 1 << 6,   /* its original tuple has passed to a successor */
    FLOW_VIA_SENDER = 1 << 7, /* replies go to `sender` on `sender_port` */
    FLOW_ONE_WAY = 1 << 8,    /* replies bypass weir, and the reply's source is the backend */
    FLOW_SEQADJ = 1 << 9,     /* sequence numbers or timestamps are offset */
    FLOW_PROXIED = 1 << 10,   /* weir shook hands with each side by itself */
    FLOW_TOA = 1 << 11,
    FLOW_HEADER_DUE = 1 << 12, /* the backend has not acknowledged the PROXY header */
    FLOW_TOA_DUE = 1 << 13,    /* the backend may not have finished its handshake */
    FLOW_LATE_SYN = 1 << 14,
    FLOW_UNSCALED_BACKEND = 1 << 15,
};

/* What has been seen of one side's TCP. The state file stores these values. */
enum tcp_seen {
    SEEN_SYN = 1 << 0,
    SEEN_SYN_ACKED = 1 << 1,
    SEEN_FIN = 1 << 2,
    SEEN_FIN_ACKED = 1 << 3,
    SEEN_RESET = 1 << 4,
    SEEN_TIMESTAMPS = 1 << 5,
    SEEN_SACK = 1 << 6,
    SEEN_ECN = 1 << 7,
};

/* A reference to state that spans flows, which one worker keeps. */
enum ref_kind { REF_NONE, REF_MAPPING, REF_HOST, REF_PERSISTENCE };

struct slot_ref {
    uint32_t slot : 26, worker : 6;
};

/* From REF_CLOSED on, a flow counts in no limit. The last is only for telling of a change. */
enum ref_state { REF_OPEN, REF_ESTABLISHED, REF_IDLE, REF_CLOSED, REF_ABSENT };

enum { PAIRING_BITS = 24, GENERATION_BITS = 22 };

struct __attribute__((packed)) nat_references {
    uint32_t pairing : PAIRING_BITS; /* its host's slot at this worker */
    uint32_t generation
        : GENERATION_BITS;  /* of its mapping's slot; for REF_HOST, the host's length */
    uint32_t permitted : 1; /* it lets its remote address in through the mapping */
    uint32_t in_block : 1;  /* the mapping's port was one of its host's block */
};

enum delivery { DELIVERY_DIRECT, DELIVERY_IPIP, DELIVERY_GUE };

struct short_tuple {
    be32 src, dst; /* unused for IPv6, whose addresses lie beside the record */
    be16 src_port, dst_port;
};

struct flow {
    alignas(64) struct short_tuple tuples[SIDES];
    uint32_t seen_ms;
    /* In each side's own numbering: what it will send next, and how much is acknowledged. */
    uint32_t next[SIDES], acked[SIDES];
    uint16_t window[SIDES]; /* the largest that each has offered, before scaling */
    uint32_t hops[SIDES];   /* where each side's packets go */
    uint32_t id : 17;
    uint32_t retired : 2;   /* a bit a side: it sends to a retired address */
    uint32_t recheck : 1;   /* something changed while it was pending */
    uint32_t displaced : 1; /* it lacks the tuple, or the backend, that it should have had */
    uint32_t delivery : 2;
    uint32_t imported : 1; /* it was opened before a restart, or elsewhere */
    uint32_t rpf_port : 8;
    uint8_t state;
    uint8_t scales; /* four bits a side */
    uint16_t flags;

    /* Added to what a side sends, and taken from what the other echoes. */
    uint32_t seq_offset[SIDES], ts_offset[SIDES];
    uint32_t ts_last[SIDES]; /* kept only while opening, closing or offset */
    uint32_t isn;            /* the client's */
    union {
        uint32_t late_syn;      /* what would acknowledge a SYN that came out of turn */
        uint32_t odd_ack;       /* the client's, of another SYN-ACK than the recorded one */
        uint32_t accepted_then; /* direct return: by its backend, as of the last repeated SYN */
        uint32_t cookie_gap;    /* see engine/tcp/client_address.h */
    };
    uint32_t created_ms;
    struct slot_ref ref;
    uint32_t pool : 17; /* the id of the pool that counts its port, or ID_NONE */
    uint32_t ref_kind : 2, proxy_version : 2;
    uint32_t reply_indexed : 1, has_stub : 1;
    uint32_t inbound : 1;   /* opened from outside, through a mapping */
    uint32_t from_host : 1; /* the kernel is the client, on `sender_port` */
    uint32_t paired : 1;
    uint32_t ref_state : 2; /* as the reference's owner knows it */
    uint32_t tw_reuse : 1;  /* the original's offsets hold what its SYN must exceed */
    uint32_t tw_reuse_ts : 1;
    uint32_t one_packet : 1;
    uint32_t last_resort : 1; /* while pending: no worker has a better port for it */
    union {
        struct mac sender;
        struct nat_references nat;
    };
    uint8_t sender_port;
    uint8_t protocol;
    uint16_t held;       /* a queue of packets that wait for it to open */
    uint16_t mss[SIDES]; /* the most that each takes, while weir may cut or send its segments */
    uint8_t seen[SIDES];
    union {
        uint8_t tries;          /* claims while pending; then SYNs or PROXY headers sent */
        uint8_t repeated_close; /* in TIME_WAIT: an end has missed the last ACK */
    };
    union {
        uint8_t retries;    /* until it is established: backends passed over */
        uint8_t unanswered; /* later: how long a failed backend has kept the client waiting */
    };
    union {
        uint8_t toa_kind;
        uint8_t nat_out; /* the port that a rule's flow leaves by */
    };
    uint8_t syn_scale : 4; /* of the client's last SYN */
    uint8_t offered_scale : 4;
};

static_assert(sizeof(struct flow) == 128, "a record is two cache lines");

static inline enum side side_other(enum side side)
{
    return side ^ 1;
}

static inline enum family flow_family(const struct flow *flow, enum side side)
{
    return flow->flags & FLOW_IPV6 << side ? IPV6 : IPV4;
}

static inline bool flow_crosses_families(const struct flow *flow)
{
    return (flow->flags ^ flow->flags >> 1) & FLOW_IPV6;
}

/* The first line has room for one port. Where both sides are checked, it has the reply's. */
static inline unsigned flow_rpf_port(const struct flow *flow, enum side side)
{
    return side == ORIGINAL && flow->flags & FLOW_RPF << REPLY ? flow->sender_port : flow->rpf_port;
}

/* The side whose packets come to a port that other clients may have had before. */
static inline enum side flow_far_side(const struct flow *flow)
{
    return flow->inbound ? ORIGINAL : REPLY;
}

/* The port that the client asked for. Of a flow through a mapping, always the remote end's. */
static inline be16 flow_service_port(const struct flow *flow)
{
    return flow->inbound ? flow->tuples[ORIGINAL].src_port : flow->tuples[ORIGINAL].dst_port;
}

static inline unsigned flow_scale(const struct flow *flow, enum side side)
{
    return flow->scales >> 4 * side & 0xf;
}

static inline void flow_set_scale(struct flow *flow, enum side side, unsigned scale)
{
    flow->scales = (flow->scales & ~(0xf << 4 * side)) | scale << 4 * side;
}

static inline bool flow_seen_both_ways(const struct flow *flow, enum tcp_seen seen)
{
    return flow->seen[ORIGINAL] & flow->seen[REPLY] & seen;
}

static inline bool flow_is_running(const struct flow *flow)
{
    return (flow->flags & (FLOW_LIVE | FLOW_PENDING)) == FLOW_LIVE;
}

static inline bool flow_is_established_tcp(const struct flow *flow)
{
    return flow->protocol == IPPROTO_TCP && flow_state_class(flow->state) == CLASS_ESTABLISHED;
}

/* Nothing more will pass, so another flow may have its tuples. */
static inline bool flow_is_over(const struct flow *flow)
{
    /* An imported flow can be closed and pending, and must not end before its answer is in. */
    if (flow->flags & FLOW_PENDING)
        return false;
    return flow->state == STATE_TCP_TIME_WAIT || flow->state == STATE_TCP_CLOSE ||
           (flow->state == STATE_TCP_LAST_ACK && flow->flags & FLOW_DETACHED);
}
