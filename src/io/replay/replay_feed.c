/* Replay's stand-in for devices, RSS and the clock. */
#include "weir/engine/inspect.h"

#include "replay_private.h"

#define NS_A_MS 1000000

static uint64_t now_ms(const struct replay *replay)
{
    return replay->now_ns / NS_A_MS;
}

static struct engine *engine_of(const struct replay *replay, unsigned worker)
{
    return engines_at(replay->standalone.engines, worker);
}

static unsigned worker_count(const struct replay *replay)
{
    return replay->config->workers.count;
}

static void drain(struct replay *replay, struct engine *engine)
{
    for (uint64_t busy = engine_busy_devices(engine); busy; busy &= busy - 1) {
        unsigned device = rte_bsf64(busy);
        struct rte_mbuf **frames;
        unsigned count = engine_output(engine, device, &frames);

        for (unsigned i = 0; i < count; i++)
            replay_output_frame(replay, device, frames[i]);
        engine_sent(engine, device, count);
        rte_pktmbuf_free_bulk(frames, count);
    }
}

static void begin(struct replay *replay)
{
    for (unsigned worker = 0; worker < worker_count(replay); worker++)
        engine_begin(engine_of(replay, worker), replay->standalone.snapshot, now_ms(replay));
}

/* Takes turns until no engine has anything left to do at this time. */
static void run_until_idle(struct replay *replay)
{
    for (bool busy = true; busy;) {
        busy = false;
        begin(replay);
        for (unsigned worker = 0; worker < worker_count(replay); worker++) {
            busy |= engine_work(engine_of(replay, worker));
            drain(replay, engine_of(replay, worker));
        }
    }
}

static uint64_t next_timer_ms(const struct replay *replay)
{
    uint64_t next = UINT64_MAX;

    for (unsigned worker = 0; worker < worker_count(replay); worker++)
        next = RTE_MIN(next, engine_next_timer(engine_of(replay, worker)));
    return RTE_MAX(next, now_ms(replay) + 1);
}

/* The clock stops at each timer on its way, and never goes back. */
static void advance(struct replay *replay, uint64_t time_ns)
{
    if (!replay->started) {
        replay->started = true;
        replay->start_ns = replay->now_ns = time_ns;
        run_until_idle(replay);
    }
    for (uint64_t due; (due = next_timer_ms(replay)) <= time_ns / NS_A_MS;) {
        replay->now_ns = due * NS_A_MS;
        run_until_idle(replay);
    }
    replay->now_ns = RTE_MAX(replay->now_ns, time_ns);
}

/* The drops that a reply to someone else's packet ends in. */
static uint64_t unclaimed(const struct replay *replay)
{
    struct counters sum;

    engines_counters(replay->standalone.engines, &sum);
    return sum.drops[DROP_NO_FLOW] + sum.drops[DROP_NO_RULE] + sum.drops[DROP_FILTERED] +
           sum.drops[DROP_BAD_ADDRESS];
}

static void give_share(struct replay *replay, unsigned worker)
{
    const struct replay_burst *burst = &replay->burst;
    struct rte_mbuf *frames[BURST_MAX];
    unsigned count = 0;

    for (unsigned i = 0; i < burst->count; i++)
        if (burst->workers[i] == worker)
            frames[count++] = burst->frames[i];
    if (count == 0)
        return;
    engine_receive(engine_of(replay, worker), burst->device, frames, count);
    drain(replay, engine_of(replay, worker));
}

static void give_burst(struct replay *replay)
{
    struct replay_burst *burst = &replay->burst;
    uint64_t before = burst->foreign_replies ? unclaimed(replay) : 0;

    if (burst->count == 0)
        return;
    begin(replay);
    for (unsigned worker = 0; worker < worker_count(replay); worker++)
        give_share(replay, worker);
    run_until_idle(replay);
    if (burst->foreign_replies)
        replay->foreign_replies +=
            RTE_MIN(unclaimed(replay) - before, (uint64_t)burst->foreign_replies);
    burst->count = burst->foreign_replies = 0;
}

/* A card hashes the ports of whole TCP and UDP packets, and only the addresses of the rest. */
static unsigned choose_worker(struct replay *replay, const struct dissection *dissection)
{
    struct tuple tuple = dissection->tuple;

    if (replay->options->spray)
        return hash_scale(random_next(&replay->spray), worker_count(replay));
    if (!dissection->has_addresses || dissection->ether_type == ETHERTYPE_ARP)
        return 0;
    if (!dissection->has_ports)
        tuple.protocol = IPPROTO_NONE;
    return ownership_of(&replay->ownership, &tuple);
}

/* PORT_NONE if `auto` finds no route back to the source. */
static uint32_t choose_port(const struct replay *replay, const struct replay_source *source,
                            const struct dissection *dissection)
{
    const struct snapshot *snapshot = replay->standalone.snapshot;

    if (source->port != PORT_NONE)
        return source->port;
    if (!dissection->has_addresses)
        return snapshot->devices[0].port;

    const struct route *route = snapshot_route(snapshot, &dissection->tuple.src);

    return route ? route->port : PORT_NONE;
}

/* Whether it would be a reply, had weir's part been played by whatever was there at the time. */
static bool may_be_foreign_reply(const struct snapshot *snapshot,
                                 const struct dissection *dissection, uint32_t port)
{
    const struct tuple *tuple = &dissection->tuple;

    if (!dissection->has_addresses || dissection->ether_type == ETHERTYPE_ARP)
        return false;

    const struct address_entry *entry = snapshot_address(snapshot, &tuple->src);
    uint32_t rule = prefix_table_find(snapshot->snat_table, &tuple->dst);

    return snapshot_pool(snapshot, &tuple->dst) ||
           (entry && address_service(entry, tuple->protocol, ntohs(tuple->src_port))) ||
           (rule != PREFIX_NONE && snapshot->nat_rules[rule].options.out == port);
}

static void append(struct rte_mbuf *frame, const void *bytes, size_t size)
{
    memcpy(rte_pktmbuf_append(frame, size), bytes, size);
}

/* A capture from a VLAN's own interface has no tags, so `vlan` adds one unless it is 0. */
static void fill(struct rte_mbuf *frame, const struct captured *packet, uint16_t vlan)
{
    be16 tag[] = {htons(ETHERTYPE_VLAN), htons(vlan)};

    append(frame, &packet->header, offsetof(struct ether_header, ether_type));
    append(frame, tag, vlan ? sizeof(tag) : 0);
    append(frame, &packet->header.ether_type, sizeof(packet->header.ether_type));
    append(frame, packet->payload, packet->size);
}

/* What keeps a packet from even reaching an engine. */
static enum drop obstacle(const struct replay *replay, const struct captured *packet, uint32_t port)
{
    if (packet->headless)
        return DROP_TRUNCATED;
    if (port == PORT_NONE)
        return DROP_REVERSE_PATH;

    unsigned mtu = replay->mtus[replay->standalone.snapshot->ports[port].options.device];

    return packet->original_size > mtu + 2 * VLAN_TAG_SIZE ? DROP_OVER_MTU : DROP_NONE;
}

static void lose(struct replay *replay, const struct replay_source *source,
                 const struct dissection *dissection, enum drop reason)
{
    give_burst(replay);
    advance(replay, source->capture.packet.time_ns);
    replay_trace_loss(replay, source, dissection, reason);
    engine_count_lost(engine_of(replay, 0), reason);
}

/* A burst comes from one device within one tick of the engines' clock, so it changes no result. */
static void join_burst(struct replay *replay, unsigned device, uint64_t time_ns)
{
    struct replay_burst *burst = &replay->burst;

    if (device != burst->device || time_ns / NS_A_MS > now_ms(replay) ||
        burst->count == replay->options->burst)
        give_burst(replay);
    advance(replay, time_ns);
    burst->device = device;
}

static void take(struct replay *replay, const struct replay_source *source,
                 const struct dissection *dissection, uint32_t port)
{
    const struct port_options *options = &replay->standalone.snapshot->ports[port].options;
    unsigned worker = choose_worker(replay, dissection);
    struct replay_burst *burst = &replay->burst;

    join_burst(replay, options->device, source->capture.packet.time_ns);

    struct rte_mbuf *frame =
        rte_pktmbuf_alloc(replay->standalone.platform.setup.worker[worker].mbufs);

    if (!frame) {
        lose(replay, source, dissection, DROP_NO_BUFFER);
        return;
    }
    fill(frame, &source->capture.packet, dissection->vlan ? 0 : options->vlan);
    replay_trace_arrival(replay, source, frame);
    burst->foreign_replies += may_be_foreign_reply(replay->standalone.snapshot, dissection, port);
    burst->workers[burst->count] = worker;
    burst->frames[burst->count++] = frame;
}

static void feed(struct replay *replay, const struct replay_source *source)
{
    const struct captured *packet = &source->capture.packet;
    struct dissection dissection =
        dissect(ntohs(packet->header.ether_type), packet->payload, packet->size);
    uint32_t port = choose_port(replay, source, &dissection);
    enum drop reason = obstacle(replay, packet, port);

    tally_segment(&replay->tcp_in, &dissection);
    if (port != PORT_NONE)
        replay->sinks[port].received++;
    if (reason == DROP_NONE)
        take(replay, source, &dissection, port);
    else
        lose(replay, source, &dissection, reason);
}

/* Of packets with one time, that of the input named first. */
static struct replay_source *earliest(const struct replay *replay)
{
    struct replay_source *best = NULL;

    for (size_t i = 0; i < replay->options->inputs.count; i++) {
        struct replay_source *source = &replay->sources[i];

        if (source->capture.has_packet &&
            (!best || source->capture.packet.time_ns < best->capture.packet.time_ns))
            best = source;
    }
    return best;
}

void replay_feed(struct replay *replay)
{
    for (size_t i = 0; i < replay->options->inputs.count; i++)
        replay->damaged |= !capture_next(&replay->sources[i].capture, &replay->damage);
    for (struct replay_source *source; (source = earliest(replay));) {
        feed(replay, source);
        if (capture_may_block(&source->capture))
            replay_output_flush(replay);
        replay->damaged |= !capture_next(&source->capture, &replay->damage);
    }
    give_burst(replay);
}
