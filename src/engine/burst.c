/*
 * A burst, in short loops so that its cache misses overlap: parse and hash, look up, prefetch, and
 * then in arrival order, forward. The fast path takes only plain TCP and UDP of open flows, and
 * changes nothing until it is sure of a packet; all else goes to the general path as it came.
 */
#include "dispatch.h"
#include "ingress.h"
#include "lifetime.h"
#include "output.h"
#include "stateless.h"
#include "synproxy.h"
#include "tcp.h"

struct lookup {
    struct index_key keys[BURST_MAX];
    const void *key_at[BURST_MAX];
    hash_sig_t hashes[BURST_MAX];
    void *values[BURST_MAX];
    uint64_t hits;
    unsigned count;
};

struct burst {
    struct arrival arrivals[BURST_MAX];
    unsigned count;
    uint64_t flows_opened; /* when the lookups were made */
    struct lookup lookups[FAMILIES];
    struct cookie_batch batch;
};

/* The datagram's size if its header is plain and sound, else zero. */
static __rte_always_inline uint32_t plain_size(const struct rte_mbuf *frame, const uint8_t *ip,
                                               enum family family)
{
    const struct ipv4 *ipv4 = (const struct ipv4 *)ip;

    if (family == IPV6)
        return ip[0] >> 4 == 6
                   ? ntohs(((const struct ipv6 *)ip)->payload_length) + sizeof(struct ipv6)
                   : 0;
    if (ipv4->version_length != IPV4_PLAIN_HEADER || ipv4->fragment & ~htons(IPV4_DONT_FRAGMENT))
        return 0;
    if ((frame->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) != RTE_MBUF_F_RX_IP_CKSUM_GOOD &&
        sum_fold(sum_bytes(ip, sizeof(*ipv4))) != 0xffff)
        return 0;
    return ntohs(ipv4->length);
}

static __rte_always_inline bool enter_lane(const struct engine *engine, struct lookup *lookup,
                                           struct arrival *arrival, uint32_t mtu,
                                           enum family family)
{
    const struct hash *hash = &engine->flows.index.by_family[family];
    uint8_t *ip = arrival->ip, *addresses = ip_addresses(ip, family);
    uint32_t size = plain_size(arrival->frame, ip, family);
    uint8_t protocol = *ip_protocol(ip, family);
    uint32_t least = ip_header_size(family) +
                     (protocol == IPPROTO_TCP ? sizeof(struct tcp) : sizeof(struct udp));

    if (unlikely(size < least || size > mtu ||
                 size + sizeof(struct ethernet) > arrival->frame->data_len ||
                 (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP) ||
                 (family == IPV6 && !hash_exists(hash))))
        return false;

    unsigned slot = lookup->count++;
    struct index_key *key =
        (struct index_key *)((char *)lookup->keys + (size_t)slot * index_key_size(family));

    index_key_fill(key, family, addresses, addresses + addr_size(family),
                   ip + ip_header_size(family), protocol);
    lookup->key_at[slot] = key;
    lookup->hashes[slot] = hash_of(hash, key, index_key_size(family));
    arrival->size = size;
    arrival->family = family;
    arrival->slot = slot;
    return true;
}

static __rte_always_inline enum lane choose_lane(struct engine *engine, struct burst *burst,
                                                 unsigned device, struct arrival *arrival)
{
    unsigned index = ingress_port(engine, device, arrival->frame);

    if (unlikely(index == PORT_NONE))
        return LANE_DROPPED;

    const struct port *port = engine_port(engine, index);
    struct ethernet *ethernet = rte_pktmbuf_mtod(arrival->frame, struct ethernet *);

    arrival->port = index;
    arrival->ip = (uint8_t *)(ethernet + 1);
    if (unlikely(!mac_equal(&ethernet->dst, &port->mac) && !engine->offline))
        return LANE_GENERAL;
    if (ethernet->type == ether_type(IPV4))
        return enter_lane(engine, &burst->lookups[IPV4], arrival, port->options.mtu, IPV4)
                   ? LANE_IPV4
                   : LANE_GENERAL;
    if (ethernet->type == ether_type(IPV6))
        return enter_lane(engine, &burst->lookups[IPV6], arrival, port->options.mtu, IPV6)
                   ? LANE_IPV6
                   : LANE_GENERAL;
    return LANE_GENERAL;
}

static __rte_always_inline void look_up(const struct engine *engine, struct lookup *lookup,
                                        enum family family)
{
    const struct flow_table *table = &engine->flows;

    lookup->hits = 0;
    if (!lookup->count || !engine->counters.flows_active)
        return;
    rte_hash_lookup_with_hash_bulk_data(table->index.by_family[family].table, lookup->key_at,
                                        lookup->hashes, lookup->count, &lookup->hits,
                                        lookup->values);
    for (uint64_t hits = lookup->hits; hits; hits &= hits - 1) {
        uintptr_t number = (uintptr_t)lookup->values[__builtin_ctzll(hits)] / SIDES;

        __builtin_prefetch(&table->records[number], 1);
        if (family == IPV6)
            __builtin_prefetch(&table->wide[number]);
    }
}

static __rte_always_inline bool track_tcp(struct flow *flow, enum side side, struct tcp *tcp,
                                          uint32_t size)
{
    if (unlikely(flow->flags & (FLOW_SHIFTED | FLOW_TOA)))
        return tcp_edit_plain(flow, side, tcp, size);
    return tcp_track_plain(flow, side, tcp, size, ntohl(tcp->ack));
}

static __rte_always_inline bool track_udp(const struct flow *flow, enum side side,
                                          const struct udp *udp, uint32_t size)
{
    return ((flow->state == STATE_UDP_ANSWERED) | (side == ORIGINAL)) && ntohs(udp->length) == size;
}

/* Sets the addresses, which are as a header has them, lowers the TTL, and sends the packet. */
static __rte_always_inline void send_on(struct engine *engine, const struct arrival *arrival,
                                        struct hop *hop, const void *new_src, const void *new_dst,
                                        uint64_t ports_change, enum family family)
{
    uint8_t *ip = arrival->ip, *src = ip_addresses(ip, family);
    struct tcp *tcp = (struct tcp *)(ip + ip_header_size(family));
    struct udp *udp = (struct udp *)tcp;
    struct ipv4 *ipv4 = (struct ipv4 *)ip;
    struct rte_mbuf *frame = arrival->frame;
    uint32_t length = arrival->size + sizeof(struct ethernet);
    uint64_t change = sum_replace(src, new_src, addr_size(family)) +
                      sum_replace(src + addr_size(family), new_dst, addr_size(family));

    if (family == IPV4)
        ipv4->checksum = checksum_changed(ipv4->checksum, change - htons(0x100));
    --*ip_ttl(ip, family);
    if (*ip_protocol(ip, family) == IPPROTO_TCP)
        tcp->checksum = checksum_changed(tcp->checksum, change + ports_change);
    else
        udp->checksum = udp_checksum_changed(udp->checksum, change + ports_change);
    frame->pkt_len = frame->data_len = length;
    output_queue(engine, hop, frame, ip - sizeof(struct ethernet));
}

/* Gives the packet the reverse of the other side's tuple. */
static __rte_always_inline void translate(struct engine *engine, const struct arrival *arrival,
                                          struct hop *hop, const struct flow *flow, enum side other,
                                          enum family family)
{
    const struct short_tuple *tuple = &flow->tuples[other];
    uint32_t ports = *(const any_u32 *)&tuple->src_port;

    ports = ports << 16 | ports >> 16;

    uint64_t change = sum_replace(arrival->ip + ip_header_size(family), &ports, sizeof(ports));

    if (family == IPV4) {
        send_on(engine, arrival, hop, &tuple->dst, &tuple->src, change, family);
        return;
    }

    const struct wide_addresses *wide =
        &engine->flows.wide[flow_number(&engine->flows, flow)][other];

    send_on(engine, arrival, hop, &wide->dst, &wide->src, change, family);
}

static __rte_always_inline bool is_plain(const struct flow *flow, enum side side, unsigned port)
{
    unsigned special =
        FLOW_PENDING | FLOW_DETACHED | FLOW_CROSSES | FLOW_ONE_WAY | FLOW_HEADER_DUE | FLOW_TOA_DUE;

    special |= (FLOW_GUARDED << side) & -(unsigned)(flow->guarded_port != port);
    return !(flow->flags & special);
}

static __rte_always_inline bool forward(struct engine *engine, const struct arrival *arrival,
                                        struct match match, enum family family)
{
    struct flow *flow = match.flow;
    enum side side = match.side;
    struct hop *hop = hop_at(engine, flow->hops[side]);
    uint8_t *ip = arrival->ip, *payload = ip + ip_header_size(family);
    uint32_t size = arrival->size, payload_size = size - ip_header_size(family);
    bool is_tcp = *ip_protocol(ip, family) == IPPROTO_TCP;
    struct tcp *tcp = (struct tcp *)payload;
    struct udp *udp = (struct udp *)payload;

    if (unlikely(!is_plain(flow, side, arrival->port) || hop->ref != flow->hops[side] ||
                 !output_is_clear(engine, hop, size) || *ip_ttl(ip, family) <= 1))
        return false;
    if (unlikely(is_tcp ? !track_tcp(flow, side, tcp, payload_size)
                        : !track_udp(flow, side, udp, payload_size)))
        return false;
    flow->seen_ms = engine->now_ms;
    engine->accounts[flow->id].traffic[side].packets++;
    engine->accounts[flow->id].traffic[side].bytes += size;
    translate(engine, arrival, hop, flow, side_other(side), family);
    return true;
}

static __rte_always_inline bool
forward_statically(struct engine *engine, const struct arrival *arrival, enum family family)
{
    struct tuple to;
    struct hop *hop = stateless_lane(engine, arrival, &to);

    if (!hop || !output_is_clear(engine, hop, arrival->size) || *ip_ttl(arrival->ip, family) <= 1)
        return false;
    send_on(engine, arrival, hop, addr_wire(&to.src, family), addr_wire(&to.dst, family), 0,
            family);
    return true;
}

static bool was_missed(const struct burst *burst, const struct arrival *arrival)
{
    return arrival->lane <= LANE_IPV6 && !(burst->lookups[arrival->lane].hits >> arrival->slot & 1);
}

/* An earlier packet of the burst may have ended the flow, or opened the one that was missed. */
static __rte_noinline void leave_lane(struct engine *engine, const struct burst *burst,
                                      const struct arrival *arrival, struct match match)
{
    give_parcel(arrival);
    if (match.flow ? match.flow->flags & FLOW_DETACHED
                   : engine->flows_opened != burst->flows_opened)
        dispatch_frame(engine, arrival->frame, DISPATCH_ANY_SIZE);
    else
        dispatch_matched(engine, arrival->frame, match);
    dispatch_again(engine);
}

static __rte_always_inline void finish_in_lane(struct engine *engine, const struct burst *burst,
                                               const struct arrival *arrival, enum family family)
{
    const struct lookup *lookup = &burst->lookups[family];
    struct match match = {0};

    if (likely(lookup->hits >> arrival->slot & 1)) {
        match = flow_table_match(&engine->flows, (uintptr_t)lookup->values[arrival->slot]);
        if (likely(forward(engine, arrival, match, family)))
            return;
    } else if (engine->snapshot->static_rule_count && engine->flows_opened == burst->flows_opened &&
               forward_statically(engine, arrival, family)) {
        return;
    }
    leave_lane(engine, burst, arrival, match);
}

static __rte_always_inline void seek_static_rules(const struct snapshot *snapshot,
                                                  struct arrival *arrival, bool only_prefetch,
                                                  enum family family)
{
    const struct prefix_table *tables[] = {snapshot->static_inside_table,
                                           snapshot->static_outside_table};

    for (unsigned i = 0; i < RTE_DIM(tables); i++) {
        struct addr addr = packet_address(&(struct packet){.ip = arrival->ip, .family = family}, i);

        if (only_prefetch) {
            prefix_table_prefetch(tables[i], &addr);
        } else if ((arrival->static_rules[i] = prefix_table_find(tables[i], &addr)) !=
                   PREFIX_NONE) {
            const struct static_options *rule = &snapshot->static_rules[arrival->static_rules[i]];

            __builtin_prefetch(rule);
            __builtin_prefetch((const char *)(rule + 1) - 1);
        }
    }
}

static __rte_always_inline void seek_all_static_rules(const struct snapshot *snapshot,
                                                      struct burst *burst, bool only_prefetch)
{
    for (struct arrival *arrival = burst->arrivals; arrival < burst->arrivals + burst->count;
         arrival++) {
        if (was_missed(burst, arrival) && arrival->family == IPV4)
            seek_static_rules(snapshot, arrival, only_prefetch, IPV4);
        else if (was_missed(burst, arrival))
            seek_static_rules(snapshot, arrival, only_prefetch, IPV6);
    }
}

/* Does for the packets that have no flow whatever needs no state, and is quicker done together. */
static __rte_noinline void prepare_misses(struct engine *engine, struct burst *burst)
{
    enum { RULES_IN_CACHE = 4096 };
    struct cookie_batch *batch = &burst->batch;

    if (engine->snapshot->static_rule_count > RULES_IN_CACHE)
        seek_all_static_rules(engine->snapshot, burst, true);
    if (engine->snapshot->static_rule_count)
        seek_all_static_rules(engine->snapshot, burst, false);
    if (!engine->proxying)
        return;
    batch->count = 0;
    for (struct arrival *arrival = burst->arrivals; arrival < burst->arrivals + burst->count;
         arrival++)
        if (was_missed(burst, arrival))
            synproxy_batch_add(engine, batch, arrival);
    cookies_make(&engine->cookie_keys, batch->inputs, batch->count, batch->cookies);
}

static inline void finish_otherwise(struct engine *engine, struct burst *burst,
                                    const struct arrival *arrival)
{
    if (arrival->lane == LANE_GENERAL)
        ingress_dispatch(engine, arrival->port, arrival->frame);
    else if (arrival->lane == LANE_COOKIE)
        synproxy_batch_answer(engine, &burst->batch, arrival,
                              engine->flows_opened != burst->flows_opened);
    dispatch_again(engine);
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

    burst.count = count;
    burst.flows_opened = engine->flows_opened;
    burst.lookups[IPV4].count = burst.lookups[IPV6].count = 0;
    for (unsigned i = 0; i < count; i++)
        __builtin_prefetch(rte_pktmbuf_mtod(frames[i], void *), 1);
    for (unsigned i = 0; i < count; i++) {
        burst.arrivals[i].frame = frames[i];
        burst.arrivals[i].lane = choose_lane(engine, &burst, device, &burst.arrivals[i]);
    }
    look_up(engine, &burst.lookups[IPV4], IPV4);
    look_up(engine, &burst.lookups[IPV6], IPV6);
    if ((unsigned)(__builtin_popcountll(burst.lookups[IPV4].hits) +
                   __builtin_popcountll(burst.lookups[IPV6].hits)) < count)
        prepare_misses(engine, &burst);
    for (const struct arrival *arrival = burst.arrivals; arrival < burst.arrivals + count;
         arrival++) {
        if (arrival->lane == LANE_IPV4)
            finish_in_lane(engine, &burst, arrival, IPV4);
        else if (arrival->lane == LANE_IPV6)
            finish_in_lane(engine, &burst, arrival, IPV6);
        else
            finish_otherwise(engine, &burst, arrival);
    }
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
