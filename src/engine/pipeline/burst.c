/*
 * A burst, in short loops so that its cache misses overlap: validate, hash, look up, and then
 * process in arrival order.
 */
#include "engine/handoff/stub.h"
#include "fast_trace.h"
#include "fastpath.h"
#include "ingress.h"

struct burst {
    struct rx_packet rx_packets[BURST_MAX + 1], *end;
    const struct handed_packet *handed; /* as they came from another worker, or NULL */
    fastpath_run *const *flow_runs;
    unsigned stub_count;
    const struct stub *stubs[BURST_MAX];
    bool hashed; /* its tuples have been hashed, which an empty table gives no reason for */
};

/* What a port asks of a frame, in a form that stays in registers. */
struct port_filter {
    uint64_t mac, mac_mask;
    uint32_t mtu;
    uint8_t port;
};

static inline struct port_filter port_filter_of(const struct worker_ctx *ctx, unsigned index)
{
    const struct port *port = ctx_port(ctx, index);
    struct port_filter port_filter = {.mtu = port->options.mtu, .port = index};

    memcpy(&port_filter.mac, &port->mac, sizeof(port->mac));
    memset(&port_filter.mac_mask, ctx->offline ? 0 : 0xff, sizeof(port->mac));
    return port_filter;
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

static __rte_always_inline bool enter_fastpath_of(struct port_filter port_filter,
                                                  struct rx_packet *rx_packet, enum family family)
{
    uint32_t size = plain_size(rx_packet->ip, rx_packet->frame, family);

    if (unlikely(size < ip_header_size(family) + sizeof(struct udp) || size > port_filter.mtu ||
                 size + sizeof(struct ethernet) > rx_packet->frame->data_len))
        return false;
    rx_packet->size = size;
    rx_packet->port = port_filter.port;
    rx_packet->fastpath = FASTPATH_NO_FLOW + family;
    return true;
}

static __rte_always_inline bool enter_fastpath(struct port_filter port_filter,
                                               struct rx_packet *rx_packet)
{
    const struct ethernet *ethernet = (const struct ethernet *)rx_packet->ip - 1;

    if (unlikely((*(const any_u64 *)ethernet ^ port_filter.mac) & port_filter.mac_mask ||
                 rx_packet->frame->nb_segs != 1))
        return false;
    if (likely(ethernet->type == ether_type(IPV4)))
        return enter_fastpath_of(port_filter, rx_packet, IPV4);
    return ethernet->type == ether_type(IPV6) && enter_fastpath_of(port_filter, rx_packet, IPV6);
}

static inline uint8_t *ip_of(const struct rte_mbuf *frame)
{
    return rte_pktmbuf_mtod_offset(frame, uint8_t *, sizeof(struct ethernet));
}

/* A frame that is tagged or chained may yet enter a fast path. */
static __rte_noinline void validate_unusual(struct worker_ctx *ctx, unsigned device,
                                            struct rx_packet *rx_packet)
{
    unsigned port = ingress_port(ctx, device, rx_packet->frame);

    rx_packet->port = port;
    rx_packet->fastpath = port == PORT_NONE ? FASTPATH_DROPPED : FASTPATH_NONE;
    if (port == PORT_NONE)
        return;
    rx_packet->ip = ip_of(rx_packet->frame);
    enter_fastpath(port_filter_of(ctx, port), rx_packet);
}

static __rte_noinline void validate(struct worker_ctx *ctx, unsigned device, struct burst *burst)
{
    struct port_filter port_filter = port_filter_of(ctx, ctx->snapshot->devices[device].port);

    for (struct rx_packet *rx_packet = burst->rx_packets, *end = burst->end; rx_packet < end;
         rx_packet++)
        if (unlikely(!enter_fastpath(port_filter, rx_packet)))
            validate_unusual(ctx, device, rx_packet);
}

static __rte_always_inline void hash_one(const struct flow_table *table,
                                         struct rx_packet *rx_packet, enum family family)
{
    struct hash_slot slot =
        flow_table_slot(table, datagram_key(rx_packet_datagram(rx_packet, family)));

    rx_packet->slot = slot;
    tag_index_prefetch(&table->index, slot);
}

/* A prefetch waits for its page walk, and only those of a tight loop overlap. */
static __rte_noinline void hash(const struct flow_table *restrict table, struct burst *burst,
                                struct rx_packet *first)
{
    for (struct rx_packet *rx_packet = first, *end = burst->end; rx_packet < end; rx_packet++) {
        if (likely(rx_packet->fastpath == FASTPATH_NO_FLOW + IPV4))
            hash_one(table, rx_packet, IPV4);
        else if (rx_packet->fastpath == FASTPATH_NO_FLOW + IPV6)
            hash_one(table, rx_packet, IPV6);
    }
    burst->hashed = true;
}

static __rte_always_inline void look_up_in(const struct flow_table *restrict table,
                                           const struct stub *stubs,
                                           struct wide_addresses (*wide)[SIDES], bool crossing,
                                           struct burst *burst)
{

    for (struct rx_packet *rx_packet = burst->rx_packets, *end = burst->end; rx_packet < end;
         rx_packet++) {
        unsigned fastpath = rx_packet->fastpath;
        uint32_t candidate = likely(fastpath < FASTPATH_NONE)
                                 ? tag_index_candidate(&table->index, rx_packet->slot)
                                 : TAG_ABSENT;

        rx_packet->candidate = candidate;
        if (unlikely(candidate & INDEX_STUB)) {
            if (candidate != TAG_ABSENT) {
                rx_packet->fastpath = fastpath - FASTPATH_NO_FLOW + FASTPATH_STUB;
                burst->stubs[burst->stub_count++] = &stubs[candidate - INDEX_STUB];
                __builtin_prefetch(&stubs[candidate - INDEX_STUB]);
            }
            continue;
        }
        rx_packet->fastpath = fastpath - FASTPATH_NO_FLOW + FASTPATH_FLOW;
        __builtin_prefetch(&table->records[candidate / SIDES], 1);
        /* Replies across families need the IPv6 addresses too. */
        if (wide && (fastpath == FASTPATH_NO_FLOW + IPV6 || crossing))
            __builtin_prefetch(&wide[candidate / SIDES]);
    }
}

/* A stub's record is one more miss away. Inline, or gcc drops a call that only prefetches. */
static __rte_always_inline void follow_stubs(const struct engine *engine, const struct burst *burst)
{
    bool crossing = engine->ctx.now_ms < engine->crossing_until_ms;

    for (unsigned i = 0; i < burst->stub_count; i++) {
        const struct stub *stub = burst->stubs[i];
        const struct flow *flow = stub_flow(&engine->ctx, stub);

        __builtin_prefetch(flow, 1);
        /* Finding a next hop takes the second line too. */
        __builtin_prefetch((const char *)flow + (stub->hop ? 0 : RTE_CACHE_LINE_MIN_SIZE));
        if (crossing || tuple_family(&stub->tuple) == IPV6)
            __builtin_prefetch(&engine->handoff.peers[stub->worker].flows->wide[stub->flow]);
    }
}

static __rte_noinline void look_up(const struct engine *engine, struct burst *burst)
{
    const struct flow_table *table = &engine->ctx.flows;
    struct wide_addresses(*wide)[SIDES] = __atomic_load_n(&table->wide, __ATOMIC_RELAXED);

    burst->stub_count = 0;
    if (wide)
        look_up_in(table, engine->handoff.stubs.entries, wide,
                   engine->ctx.now_ms < engine->crossing_until_ms, burst);
    else
        look_up_in(table, engine->handoff.stubs.entries, NULL, false, burst);
    if (burst->stub_count)
        follow_stubs(engine, burst);
}

/* The review may not have reached a flow that must end, and only the slow path asks it to. */
static __rte_noinline void withhold_ending_flows(struct worker_ctx *ctx, struct burst *burst)
{
    for (struct rx_packet *rx_packet = burst->rx_packets; rx_packet < burst->end; rx_packet++) {
        if (rx_packet->fastpath < FASTPATH_STUB &&
            ctx_status(ctx, ctx->flows.records[rx_packet->candidate / SIDES].id)->teardown) {
            rx_packet->fastpath += FASTPATH_NO_FLOW - FASTPATH_FLOW;
            engine_of(ctx)->lookups_stale = true;
        }
    }
}

static __rte_always_inline void
leave_fastpath_of(struct worker_ctx *ctx, const struct rx_packet *rx_packet, enum family family)
{
    struct packet packet;

    if (!datagram_is_sound(rx_packet_datagram(rx_packet, family))) {
        dispatch_frame(ctx, rx_packet->frame, DISPATCH_ANY_SIZE);
        return;
    }
    datagram_parse(rx_packet_datagram(rx_packet, family), &packet);
    /* An earlier packet of the burst may have ended the flow, or opened the one that was missed. */
    dispatch_whole(ctx, &packet, flow_table_find_at(&ctx->flows, &packet.tuple, rx_packet->slot));
}

static __rte_noinline void to_slow_path(struct worker_ctx *ctx, const struct burst *burst,
                                        const struct rx_packet *rx_packet)
{
    if (rx_packet->fastpath < FASTPATH_NONE) {
        *packet_meta(rx_packet->frame) = (struct packet_meta){
            .port = rx_packet->port,
            .flags = burst->handed ? burst->handed[rx_packet - burst->rx_packets].flags : 0};
        if (rx_packet->fastpath % FAMILIES == IPV4)
            leave_fastpath_of(ctx, rx_packet, IPV4);
        else
            leave_fastpath_of(ctx, rx_packet, IPV6);
    } else if (rx_packet->fastpath == FASTPATH_NONE) {
        ingress_dispatch(ctx, rx_packet->port, rx_packet->frame);
    } else if (rx_packet->fastpath == FASTPATH_HANDED_OFF) {
        dispatch_frame(ctx, rx_packet->frame, DISPATCH_ANY_SIZE);
    }
}

/* Returns the first packet that no fast path has taken, which may be the same. */
static __rte_always_inline struct rx_packet *
run_fastpaths(struct worker_ctx *ctx, const struct burst *burst, struct rx_packet *rx_packet)
{
    enum family family = rx_packet->fastpath % FAMILIES;
    struct rx_packet *next = rx_packet;

    if (rx_packet->fastpath < FASTPATH_NO_FLOW)
        return burst->flow_runs[family](ctx, rx_packet);
    if (rx_packet->fastpath >= FASTPATH_NONE)
        return rx_packet;
    /* Any worker may apply a static rule, so where there are some, classify() must be asked. */
    if (ctx->snapshot->static_rule_count)
        next = static_fastpath_runs[family](ctx, rx_packet);
    else if (ctx->workers > 1 && !burst->handed)
        next = owner_fastpath_runs[family](ctx, rx_packet);
    if (next == rx_packet &&
        (ctx->snapshot->class_cache.proxying || ctx->now_ms < ctx->synproxy->floods_until_ms))
        next = cookie_fastpath_runs[family](ctx, rx_packet);
    return next;
}

static __rte_always_inline void find_candidates(struct worker_ctx *ctx, struct burst *burst)
{
    struct engine *engine = engine_of(ctx);

    burst->hashed = engine->lookups_stale = false;
    burst->end->fastpath = FASTPATH_DROPPED;
    burst->flow_runs =
        snapshot_has_routed_flows(ctx->snapshot) ? routed_flow_fastpath_runs : flow_fastpath_runs;
    if (ctx->counters.flows_active | ctx->counters.stubs) {
        hash(&ctx->flows, burst, burst->rx_packets);
        look_up(engine, burst);
        if (unlikely(engine->review.left))
            withhold_ending_flows(ctx, burst);
    }
}

/* Takes a burst whose frames have been validated. */
static void process(struct worker_ctx *ctx, struct burst *burst)
{
    struct engine *engine = engine_of(ctx);
    const struct rx_packet *prefetched =
        ctx->snapshot->features & FEATURE_MAPPINGS || ctx->now_ms < engine->routing_until_ms
            ? burst->rx_packets
            : burst->end;

    find_candidates(ctx, burst);
    static_fastpath_prefetch(ctx->snapshot, burst->rx_packets, burst->end);
    for (struct rx_packet *rx_packet = burst->rx_packets, *next; rx_packet < burst->end;
         rx_packet = next) {
        next = run_fastpaths(ctx, burst, rx_packet);
        if (next != rx_packet) {
            if (unlikely(ctx->observer))
                trace_run(ctx, rx_packet, next);
            continue;
        }
        if (unlikely(!burst->hashed))
            hash(&ctx->flows, burst, rx_packet);
        if (rx_packet >= prefetched && rx_packet->fastpath >= FASTPATH_NO_FLOW)
            prefetched = open_fastpath_prefetch(ctx, rx_packet, burst->end);
        if (!open_fastpath(ctx, rx_packet))
            to_slow_path(ctx, burst, rx_packet);
        engine->lookups_stale = true;
        dispatch_again(ctx);
        next++;
    }
    if (engine->unsigned_answers.count)
        cookie_fastpath_sign(ctx);
}

static __rte_always_inline void burst_of_frames(struct worker_ctx *ctx, struct burst *burst,
                                                unsigned device, struct rte_mbuf **frames,
                                                unsigned count)
{
    burst->end = burst->rx_packets + count;
    burst->handed = NULL;
    for (unsigned i = 0; i < count; i++) {
        uint8_t *ip = ip_of(frames[i]);

        __builtin_prefetch(ip, 1);
        burst->rx_packets[i].frame = frames[i];
        burst->rx_packets[i].ip = ip;
    }
    validate(ctx, device, burst);
}

static void receive(struct worker_ctx *ctx, unsigned device, struct rte_mbuf **frames,
                    unsigned count)
{
    struct burst burst;

    burst_of_frames(ctx, &burst, device, frames, count);
    process(ctx, &burst);
}

static void receive_selected(struct worker_ctx *ctx, unsigned device, struct rte_mbuf *frame)
{
    trace_emit(ctx, (struct observation){.event = PACKET_RECEIVED,
                                         .frame = frame,
                                         .port = ctx->snapshot->devices[device].port});

    unsigned port = ingress_port(ctx, device, frame);

    if (port != PORT_NONE)
        ingress_dispatch(ctx, port, frame);
    dispatch_again(ctx);
}

/* The frames between the selected ones are bursts like any other. */
static __rte_noinline void receive_observed(struct worker_ctx *ctx, unsigned device,
                                            struct rte_mbuf **frames, unsigned count)
{
    unsigned at = 0;

    for (unsigned i = 0; i < count; i++)
        if (unlikely(frames[i]->nb_segs > 1))
            rte_pktmbuf_linearize(frames[i]);
    for (uint64_t selected = trace_select(ctx, PACKET_RECEIVED, frames, count); selected;
         selected &= selected - 1) {
        unsigned next = rte_bsf64(selected);

        if (next > at)
            receive(ctx, device, frames + at, next - at);
        receive_selected(ctx, device, frames[next]);
        at = next + 1;
    }
    if (at < count)
        receive(ctx, device, frames + at, count - at);
}

static __rte_always_inline void burst_of_handed(const struct worker_ctx *ctx, struct burst *burst,
                                                const struct handed_packet *packets, unsigned count)
{
    /* One whose port a reload has taken away takes the slow path. */
    unsigned ports = ctx->snapshot->port_count;

    burst->end = burst->rx_packets + count;
    burst->handed = packets;
    /* They are in another core's cache: first the mbuf, and then its data. */
    for (unsigned i = 0; i < count; i++)
        __builtin_prefetch(packets[i].frame, 1);
    for (unsigned i = 0; i < count; i++) {
        struct rx_packet *rx_packet = &burst->rx_packets[i];

        rx_packet->frame = packets[i].frame;
        rx_packet->ip = ip_of(packets[i].frame);
        rx_packet->size = packets[i].size;
        rx_packet->port = packets[i].port;
        rx_packet->fastpath = FASTPATH_NO_FLOW + packets[i].family;
        __builtin_prefetch(rx_packet->ip, 1);
        if (unlikely(!packets[i].size || packets[i].port >= ports)) {
            handed_packet_give_meta(&packets[i]);
            rx_packet->fastpath = FASTPATH_HANDED_OFF;
        }
    }
}

void receive_handed_off(struct worker_ctx *ctx, const struct handed_packet *packets, unsigned count)
{
    struct burst burst;

    burst_of_handed(ctx, &burst, packets, count);
    process(ctx, &burst);
}

bool receive_first(struct worker_ctx *ctx, unsigned device, struct rte_mbuf *frame,
                   const struct handed_packet *handed, struct first_packet *taken)
{
    struct burst burst;
    struct rx_packet *first = burst.rx_packets;

    if (handed)
        burst_of_handed(ctx, &burst, handed, 1);
    else
        burst_of_frames(ctx, &burst, device, &frame, 1);

    struct rx_packet as_it_came = *first;

    find_candidates(ctx, &burst);

    bool ran = run_fastpaths(ctx, &burst, first) != first;

    if (ran || route_fastpath(ctx, first, handed)) {
        *taken = (struct first_packet){*first, action_note(ran ? ACTION_STATIC : ACTION_FORWARD)};
        return true;
    }
    *first = as_it_came;
    process(ctx, &burst);
    return false;
}

void receive_begin(struct worker_ctx *ctx)
{
    if (packets_need_flush(&engine_of(ctx)->handoff))
        packets_flush(ctx);
}

void receive_frames(struct worker_ctx *ctx, unsigned device, struct rte_mbuf **frames,
                    unsigned count)
{
    if (unlikely(ctx->observer))
        receive_observed(ctx, device, frames, count);
    else
        receive(ctx, device, frames, count);
}

void receive_end(struct worker_ctx *ctx)
{
    if (engine_of(ctx)->conntrack.first_ended != WHEEL_NONE)
        flows_reclaim(ctx);
}

void engine_receive(struct engine *engine, unsigned device, struct rte_mbuf **frames,
                    unsigned count)
{
    struct worker_ctx *ctx = &engine->ctx;

    ctx->counters.received += count;
    receive_begin(ctx);
    receive_frames(ctx, device, frames, count);
    receive_end(ctx);
}
