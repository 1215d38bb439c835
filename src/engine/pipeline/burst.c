/*
 * A burst, in short loops so that its cache misses overlap: sort and hash, look up, prepare for
 * what has no flow, and then in arrival order, finish.
 */
#include "engine/conntrack/flow_life.h"
#include "engine/synproxy/synproxy.h"
#include "fast_flow.h"
#include "fast_static.h"
#include "ingress.h"
#include "slowpath.h"

struct burst {
    struct arrival arrivals[BURST_MAX + 1], *end;
    bool placed; /* its tuples have been hashed, which an empty table gives no reason for */
};

/* What a port asks of a frame, in a form that stays in registers. */
struct gate {
    uint64_t mac, mac_mask;
    uint32_t mtu;
    uint8_t port;
};

static inline struct gate gate_of(const struct engine *engine, unsigned index)
{
    const struct port *port = engine_port(engine, index);
    struct gate gate = {.mtu = port->options.mtu, .port = index};

    memcpy(&gate.mac, &port->mac, sizeof(port->mac));
    memset(&gate.mac_mask, engine->offline ? 0 : 0xff, sizeof(port->mac));
    return gate;
}

/* The datagram's size if its header is plain and sound, else zero. */
static __rte_always_inline uint32_t plain_size(const uint8_t *ip, const struct rte_mbuf *frame,
                                               enum family family)
{
    const struct ipv4 *ipv4 = (const struct ipv4 *)ip;

    if (family == IPV6)
        return ip[0] >> 4 == 6
                   ? ntohs(((const struct ipv6 *)ip)->payload_length) + sizeof(struct ipv6)
                   : 0;
    if (unlikely(ipv4->version_length != IPV4_PLAIN_HEADER ||
                 ipv4->fragment & ~htons(IPV4_DONT_FRAGMENT)))
        return 0;
    if ((frame->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) != RTE_MBUF_F_RX_IP_CKSUM_GOOD &&
        unlikely(checksum_of(sum_bytes(ip, sizeof(*ipv4)))))
        return 0;
    return ntohs(ipv4->length);
}

static __rte_always_inline bool enter_lane_of(struct gate gate, struct arrival *arrival,
                                              enum family family)
{
    uint32_t size = plain_size(arrival->ip, arrival->frame, family);

    if (unlikely(size < ip_header_size(family) + sizeof(struct udp) || size > gate.mtu ||
                 size + sizeof(struct ethernet) > arrival->frame->data_len))
        return false;
    arrival->size = size;
    arrival->port = gate.port;
    arrival->lane = LANE_NO_FLOW + family;
    return true;
}

static __rte_always_inline bool enter_lane(struct gate gate, struct arrival *arrival)
{
    const struct ethernet *ethernet = (const struct ethernet *)arrival->ip - 1;

    if (unlikely((*(const any_u64 *)ethernet ^ gate.mac) & gate.mac_mask ||
                 arrival->frame->nb_segs != 1))
        return false;
    if (likely(ethernet->type == ether_type(IPV4)))
        return enter_lane_of(gate, arrival, IPV4);
    return ethernet->type == ether_type(IPV6) && enter_lane_of(gate, arrival, IPV6);
}

static inline uint8_t *ip_of(const struct rte_mbuf *frame)
{
    return rte_pktmbuf_mtod_offset(frame, uint8_t *, sizeof(struct ethernet));
}

/* A frame that is tagged or chained may yet enter a lane. */
static __rte_noinline void sort_unusual(struct engine *engine, unsigned device,
                                        struct arrival *arrival)
{
    unsigned port = ingress_port(engine, device, arrival->frame);

    arrival->port = port;
    arrival->lane = port == PORT_NONE ? LANE_DROPPED : LANE_GENERAL;
    if (port == PORT_NONE)
        return;
    arrival->ip = ip_of(arrival->frame);
    enter_lane(gate_of(engine, port), arrival);
}

static __rte_noinline void sort(struct engine *engine, unsigned device, struct burst *burst)
{
    struct gate gate = gate_of(engine, engine->snapshot->devices[device].port);

    for (struct arrival *arrival = burst->arrivals, *end = burst->end; arrival < end; arrival++)
        if (unlikely(!enter_lane(gate, arrival)))
            sort_unusual(engine, device, arrival);
}

static __rte_always_inline void place_one(const struct flow_table *table, struct arrival *arrival,
                                          enum family family)
{
    struct tag_place place =
        flow_table_place(table, datagram_key(arrival_datagram(arrival, family)));

    arrival->place = place;
    tag_index_prefetch(&table->index, place);
}

/* A prefetch waits for its page walk, and only those of a tight loop overlap. */
static __rte_noinline void place(const struct flow_table *restrict table, struct burst *burst,
                                 struct arrival *first)
{
    for (struct arrival *arrival = first, *end = burst->end; arrival < end; arrival++) {
        if (likely(arrival->lane == LANE_NO_FLOW + IPV4))
            place_one(table, arrival, IPV4);
        else if (arrival->lane == LANE_NO_FLOW + IPV6)
            place_one(table, arrival, IPV6);
    }
    burst->placed = true;
}

static __rte_noinline void look_up(const struct flow_table *restrict table, struct burst *burst)
{
    struct wide_addresses(*wide)[SIDES] = __atomic_load_n(&table->wide, __ATOMIC_RELAXED);

    for (struct arrival *arrival = burst->arrivals, *end = burst->end; arrival < end; arrival++) {
        unsigned lane = arrival->lane;
        uint32_t guess = likely(lane < LANE_GENERAL)
                             ? tag_index_guess(&table->index, arrival->place)
                             : TAG_ABSENT;

        if (unlikely(guess == TAG_ABSENT))
            continue;
        arrival->guess = guess;
        arrival->lane = lane - LANE_NO_FLOW + LANE_FLOW;
        __builtin_prefetch(&table->records[guess / SIDES], 1);
        if (lane == LANE_NO_FLOW + IPV6 && wide)
            __builtin_prefetch(&wide[guess / SIDES]);
    }
}

static __rte_always_inline void leave_lane_of(struct engine *engine, const struct arrival *arrival,
                                              enum family family)
{
    struct packet packet;

    *parcel_of(arrival->frame) = (struct parcel){.port = arrival->port};
    if (!datagram_is_sound(arrival_datagram(arrival, family))) {
        dispatch_frame(engine, arrival->frame, DISPATCH_ANY_SIZE);
        return;
    }
    datagram_parse(arrival_datagram(arrival, family), &packet);
    /* An earlier packet of the burst may have ended the flow, or opened the one that was missed. */
    dispatch_whole(engine, &packet,
                   flow_table_find_at(&engine->flows, &packet.tuple, arrival->place));
}

static __rte_noinline void finish_generally(struct engine *engine, const struct arrival *arrival)
{
    engine->lookups_stale = true;
    if (arrival->lane == LANE_GENERAL)
        ingress_dispatch(engine, arrival->port, arrival->frame);
    else if (arrival->lane < LANE_GENERAL && arrival->lane % FAMILIES == IPV4)
        leave_lane_of(engine, arrival, IPV4);
    else if (arrival->lane < LANE_GENERAL)
        leave_lane_of(engine, arrival, IPV6);
    dispatch_again(engine);
}

/* Returns the first arrival that no lane has taken, which may be the same. */
static inline struct arrival *run_lanes(struct engine *engine, struct arrival *arrival)
{
    enum family family = arrival->lane % FAMILIES;
    struct arrival *next = arrival;

    if (arrival->lane >= LANE_GENERAL)
        return arrival;
    if (arrival->lane == LANE_FLOW + family)
        return flow_lane_runs[family](engine, arrival);
    if (engine->snapshot->static_rule_count)
        next = static_lane_runs[family](engine, arrival);
    if (next == arrival && engine->snapshot->survey.proxying)
        next = cookie_lane_runs[family](engine, arrival);
    return next;
}

static void finish(struct engine *engine, struct burst *burst)
{
    engine->lookups_stale = false;
    burst->end->lane = LANE_DROPPED;
    for (struct arrival *arrival = burst->arrivals, *next; arrival < burst->end; arrival = next) {
        next = run_lanes(engine, arrival);
        if (next != arrival)
            continue;
        if (unlikely(!burst->placed))
            place(&engine->flows, burst, arrival);
        finish_generally(engine, next++);
    }
}

static void receive_observed(struct engine *engine, unsigned device, struct rte_mbuf **frames,
                             unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        rte_pktmbuf_linearize(frames[i]);
        ledger_tell(engine, (struct observation){.event = PACKET_RECEIVED,
                                                 .frame = frames[i],
                                                 .port = engine->snapshot->devices[device].port});

        unsigned port = ingress_port(engine, device, frames[i]);

        if (port != PORT_NONE)
            ingress_dispatch(engine, port, frames[i]);
        dispatch_again(engine);
    }
}

static void receive(struct engine *engine, unsigned device, struct rte_mbuf **frames,
                    unsigned count)
{
    struct burst burst;

    burst.end = burst.arrivals + count;
    for (unsigned i = 0; i < count; i++) {
        uint8_t *ip = ip_of(frames[i]);

        __builtin_prefetch(ip, 1);
        burst.arrivals[i].frame = frames[i];
        burst.arrivals[i].ip = ip;
    }
    sort(engine, device, &burst);
    burst.placed = false;
    if (engine->counters.flows_active) {
        place(&engine->flows, &burst, burst.arrivals);
        look_up(&engine->flows, &burst);
    }
    static_lane_prefetch(engine->snapshot, burst.arrivals, burst.end);
    finish(engine, &burst);
    if (engine->unsigned_answers.count)
        cookie_lane_sign(engine);
}

void engine_receive(struct engine *engine, unsigned device, struct rte_mbuf **frames,
                    unsigned count)
{
    engine->counters.received += count;
    if (unlikely(engine->observer))
        receive_observed(engine, device, frames, count);
    else
        receive(engine, device, frames, count);
    if (engine->first_retired != WHEEL_NONE)
        flows_settle(engine);
}
