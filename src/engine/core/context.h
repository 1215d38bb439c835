/* Everything that one worker's engine keeps. Private to the engine. */
#pragma once

#include "weir/engine/inspect.h"
#include "weir/flow/index.h"
#include "weir/flow/store.h"
#include "weir/flow/table.h"
#include "weir/net/cookie.h"
#include "weir/net/packet.h"
#include "weir/policy/ownership.h"

enum {
    OUTPUT_MAX = 4096, /* frames that wait for one device */
    HOLD_MAX = 8192,   /* packets that wait for next hops and flows */
    /* Flows that the host may open in a full table, so that health checks outlast a flood. */
    HOST_RESERVE_MAX = 4096,
    /* Records that have ended but cannot be used again before the burst is over. */
    RETIRING_RESERVE = 256,
};

enum meta_flag {
    META_FROM_HOST = 1 << 0,
    META_GENERATED = 1 << 1,
    META_AT_FLOW = 1 << 2,  /* a stub has sent it to this worker */
    META_TO_GROUP = 1 << 3, /* it came to a broadcast or multicast MAC */
    META_ASKED = 1 << 6,    /* the other nodes have had their chance to supply its flow */
    META_UNSURE = 1 << 7,   /* and one of them may have it still, so it must draw no RST */
};

/* What travels with a packet off the fast path, in its mbuf's private area. */
struct packet_meta {
    uint8_t port; /* that it came in on */
    uint8_t flags;
    uint8_t loops;            /* times that it was translated to an address of weir's own */
    uint16_t fragment_limit;  /* if set it may be fragmented, and must be above this size */
    uint16_t fragment_offset; /* while it waits for reassembly */
    uint32_t fragment_id;
};

static_assert(sizeof(struct packet_meta) <= ENGINE_MBUF_PRIVATE_SIZE, "a parcel fits its mbuf");

static inline struct packet_meta *packet_meta(struct rte_mbuf *mbuf)
{
    return rte_mbuf_to_priv(mbuf);
}

/* A queue of held packets is the number of its last node, or 0. The last leads to the first. */
struct hold_node {
    struct rte_mbuf *mbuf;
    uint16_t next;
    uint16_t length; /* in the last node */
};

struct holds {
    uint16_t first_free;
    uint16_t again; /* packets that are ready to be dispatched once more */
    struct hold_node nodes[HOLD_MAX + 1];
};

enum hop_state {
    HOP_RESOLVING,
    HOP_FAILED,
    HOP_REACHABLE,
    HOP_STATIC,
    HOP_GIVEN, /* a sender's MAC, or one made up offline */
    HOP_LOOP,  /* back into the engine */
    HOP_HOST,
};

struct hop {
    alignas(64) struct store_key key; /* the address, with the port as its number */
    union {
        struct mac dst;
        struct {
            uint16_t older, newer; /* while it is unresolved, its place in a hop_list */
        };
    };
    struct mac src;
    uint32_t ref;      /* slot and generation: flows cache it */
    uint16_t fast_mtu; /* zero unless the MAC is known */
    uint16_t vlan;
    uint8_t device, state, probes;
    bool used; /* since it was last confirmed */
    uint16_t held;
    uint16_t probed_ms;
    uint32_t confirmed_ms;
};

static_assert(sizeof(struct hop) == 64, "a hop is one cache line");

struct bucket {
    uint64_t spent; /* in thousandths of a token, so that zero is a full bucket */
    uint64_t filled_ms;
};

/* Each link is a slot plus one, or 0. */
struct hop_list {
    uint16_t oldest, newest;
};

struct hops {
    struct store store;
    uint32_t unresolved, held;
    struct hop *recent; /* spares stateless packets a lookup */
    struct hop loop, host, sender;
    uint32_t review_slot, wanted_at, announce_at, announce_rounds;
    uint64_t review_ms, wanted_ms, announce_ms;
    uint64_t routing_serial;
    uint64_t announce_devices;     /* a bit for each */
    struct hop_list holding, idle; /* the unresolved ones with packets, and those without */
    struct bucket resolutions;
    uint64_t link_up_ms[DEVICES_MAX];
};

struct mld {
    uint64_t due_ms; /* no port has anything to send before */
    struct mld_port {
        uint64_t round_ms, advertise_ms, version1_until_ms;
        uint32_t reported; /* groups, in the round that is under way */
        uint8_t changes;   /* rounds that are still to report a change */
        bool queried;      /* since the last round began */
    } ports[PORTS_MAX];
};

struct peer {
    struct rte_ring *to, *from;
    uint32_t unanswered;
};

/* What bounds the searches of crowded pools. */
enum { SWEEP_PAUSES = 64 };

struct sweeps {
    struct bucket bucket;
    struct sweep_pause {
        uint64_t space, resume_ms;
    } pauses[SWEEP_PAUSES];
};

/* What a service's backends were found to offer. Zero is the hopeful guess. */
struct learned {
    uint64_t since_ms;
    uint16_t mss;
    uint8_t lacks; /* MARK_ bits */
    uint8_t scale;
    bool has_scale;
};

struct service_state {
    uint64_t events[SERVICE_EVENT_COUNT];
    uint64_t cookies_until_ms, backend_cookies_until_ms;
    struct learned learned;
};

/* A SYN-ACK's options and flags, but for the cookie's share in the timestamp. */
struct offer {
    struct tcp_options options;
    uint8_t flags, header_size;
};

/* A burst's SYN-ACKs. They are in the devices' queues, and are written once all are signed. */
struct unsigned_answers {
    unsigned count;
    struct unsigned_answer {
        uint8_t *ip;
        struct offer offer;
        uint8_t family;
    } answers[BURST_MAX];
    struct cookie_input inputs[BURST_MAX];
};

enum { FULL_NOTES = 64 };

struct full_note {
    struct addr addr;
    uint64_t until_ms;
    uint32_t pool;
};

struct quarantine {
    uint64_t *entries;
    uint32_t mask;
};

struct datagram;
struct explainer;
struct rate_set;
struct session_sync;

struct reassembly {
    struct store store;
    struct datagram *oldest, *newest;
    uint32_t fragments;
};

struct engine {
    const struct snapshot *snapshot;
    uint64_t serial; /* the snapshot's */
    uint64_t now_ms;
    unsigned worker, workers;
    bool offline;
    bool lookups_stale; /* the slow path has run since this burst was looked up */
    engine_observer *observer;
    void *observer_context;
    flow_observer *flow_observer;
    void *flow_observer_context;
    /* Set in a dry-run engine, which tries a packet for `live`. Else that is this engine. */
    struct explainer *explainer;
    const struct engine *live;
    struct rte_mempool *mbufs;
    const struct ownership *ownership;
    const struct accounts *all_accounts;
    struct engine *const *all_engines;
    struct account *accounts;
    struct service_state *services;
    uint16_t output_counts[HOST_DEVICE + 1];

    struct flow_table flows;
    struct session_sync *session_sync; /* NULL without a cluster */
    uint32_t host_reserve;
    uint32_t first_retired; /* through the table's links, or WHEEL_NONE */
    uint32_t sweep_at, sweep_left,
        sweep_extent; /* through the records, after their fates changed */
    uint64_t flows_serial;
    uint64_t created_before; /* flows, when timers last had their turn */
    struct tuple_index stubs;
    struct hops hops;
    struct reassembly reassembly;
    struct store mappings, public_ports, permits, pairings, quotas;
    struct store retired;
    uint64_t retired_changes;
    uint64_t reviewed_serial; /* the routing under which all flows have been revalidated */
    uint32_t unanswered_flows;
    uint32_t idle_at;      /* the record at which the next search for an idle flow starts */
    uint64_t none_idle_ms; /* when such a search last found none */
    /* Connections that are older than a static rule for one of their addresses. */
    bool has_older_flows;         /* by this review, or else the last */
    bool statics_wait;            /* some worker may have one, so a packet must look there first */
    uint64_t rereview_ms;         /* while it has some: when to see whether they have gone */
    struct quarantine quarantine; /* the same on every worker */
    struct store persistence;
    uint32_t persistence_at;
    struct rate_set *rates;
    struct hash_key client_key; /* this and `fragment_key` are the same on every worker */

    struct random random;
    struct hash_key fragment_key;
    uint32_t fragment_counter;
    struct bucket icmp_bucket, reset_bucket;
    struct sweeps sweeps;
    struct cookie_keys cookie_keys;
    struct counters counters;
    struct peer peers[WORKERS_MAX];
    uint32_t requests_max; /* unanswered, to one peer */
    uint64_t chores_ms;

    struct unsigned_answers unsigned_answers;
    struct drop_example examples[DROP_COUNT];
    struct mld mld;
    struct full_note full_notes[FULL_NOTES];
    struct holds holds;
    struct rte_mbuf *outputs[HOST_DEVICE + 1][OUTPUT_MAX];
};

static inline const struct port *engine_port(const struct engine *engine, unsigned port)
{
    return &engine->snapshot->ports[port];
}

/* Another worker may name an id from a snapshot that this one has yet to see. */
static inline const struct target *engine_target(const struct engine *engine, uint32_t id)
{
    return &engine->snapshot->targets[id < engine->snapshot->target_count ? id : ID_NONE];
}

static inline const struct id_status *engine_status(const struct engine *engine, uint32_t id)
{
    return &engine->snapshot->statuses[id < engine->snapshot->target_count ? id : ID_NONE];
}

static inline void service_count(struct engine *engine, uint32_t id, enum service_event event)
{
    engine->services[id].events[event]++;
}

static inline struct tuple engine_tuple(const struct engine *engine, const struct flow *flow,
                                        enum side side)
{
    return flow_tuple(&engine->flows, flow, side);
}

/* Refills the bucket for the time that has passed, and returns its whole tokens. */
static inline uint64_t bucket_fill(struct bucket *bucket, uint64_t now_ms, uint64_t rate,
                                   uint64_t burst)
{
    uint64_t elapsed = RTE_MIN(now_ms - bucket->filled_ms, (uint64_t)UINT32_MAX);

    bucket->spent -= RTE_MIN(bucket->spent, elapsed * rate);
    bucket->filled_ms = now_ms;
    return burst - RTE_MIN(burst, (bucket->spent + 999) / 1000);
}

static inline void bucket_spend(struct bucket *bucket, uint64_t tokens)
{
    bucket->spent += tokens * 1000;
}

static inline void bucket_refund(struct bucket *bucket, uint64_t tokens)
{
    bucket->spent -= RTE_MIN(bucket->spent, tokens * 1000);
}
