/*
 * Seeded random conversations through every mode at once, on three workers with tiny tables. Hosts
 * answer what reaches them, rightly or not, so flows get into every state and out of it again.
 */
#include "weir/engine/inspect.h"
#include "weir/io/standalone.h"
#include "weir/net/build.h"
#include "weir/net/fragment.h"
#include "weir/net/rewrite.h"

#include "compiling.h"

enum {
    WORKERS = 3,
    HEARD_MAX = 64,
    FRAME_MAX = 1514,
    STEPS = 150000,
    LAN_MTU = 1500,
    WAN_MTU = 1400
};

static const char settings[] =
    "workers: [0, 0, 0]\n"
    "memory: {flows: 96, fragments: 32, neighbors: 16}\n"
    "ports:\n"
    "  lan: {device: 'tap:lan', addresses: [10.0.0.1/16, 'fd00::1/48']}\n"
    "  wan: {device: 'tap:wan', addresses: [198.51.100.1/24, '2001:db8:1::1/64'], mtu: 1400,\n"
    "        clamp-mss: true}\n"
    "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}, {to: '::/0', via: '2001:db8:1::fe'}]\n"
    "pools:\n"
    "  local: {addresses: [10.0.9.1, 'fd00::9:1'], ports: 2000-2005}\n"
    "  mapped: {addresses: [198.51.100.16], ports: 1000-1005}\n"
    "  reused: {addresses: [198.51.100.17], ports: 1000-1003}\n"
    "x-backends: &backends [10.0.5.1, 10.0.5.2, 10.0.5.3]\n"
    "services:\n"
    "  plain: {listen: '192.0.2.1:1000', pool: local, backends: *backends, persistence: 5s}\n"
    "  header: {listen: '192.0.2.1:1001', pool: local, backends: *backends, synproxy: always,\n"
    "           client-address: proxy-v1}\n"
    "  toa: {listen: '[2001:db8::1]:1000', pool: local, backends: *backends, client-address: toa,\n"
    "        synproxy: always, source-rate: {rate: 50, burst: 5}}\n"
    "  up: {listen: '192.0.2.1:1002', pool: local, backends: ['fd00::5:1'],\n"
    "       client-address: proxy-v2}\n"
    "  dnat: {listen: '192.0.2.1:1003', mode: dnat, backends: *backends, synproxy: always}\n"
    "  udp: {listen: '192.0.2.1:1000', protocol: udp, mode: dnat, backends: *backends,\n"
    "        one-packet: true, reply-via: sender}\n"
    "  udp6: {listen: '192.0.2.1:1001', protocol: udp, pool: local, backends: ['fd00::5:1']}\n"
    "  gue: {listen: '192.0.2.1:1002', protocol: udp, mode: gue, backends: ['fd00::5:1']}\n"
    "  ipip: {listen: '[2001:db8::1]:1001', mode: ipip, backends: *backends}\n"
    "snat:\n"
    "  open: {from: [10.0.1.0/24], out: wan, pool: mapped, filtering: address-dependent,\n"
    "         host-ports: 4}\n"
    "  tight: {from: [10.0.2.0/24], out: wan, pool: reused, mapping: per-destination,\n"
    "          host-flows: 9}\n"
    "nat64: {six: {prefix: '64:ff9b::/96', out: wan, pool: mapped,\n"
    "              filtering: endpoint-independent}}\n"
    "static-nat: {one: {inside: 10.0.3.1, outside: 192.0.2.9, out: wan}}\n";

static const char *const pairs[][2] = {
    {"203.0.113.1", "192.0.2.1"},      {"203.0.113.2", "192.0.2.1"},
    {"10.0.5.1", "192.0.2.1"},         {"2001:db8:7::1", "2001:db8::1"},
    {"10.0.1.1", "203.0.113.1"},       {"10.0.1.2", "203.0.113.1"},
    {"10.0.1.1", "198.51.100.16"},     {"10.0.2.1", "203.0.113.1"},
    {"10.0.2.2", "203.0.113.1"},       {"203.0.113.1", "198.51.100.16"},
    {"fd00::7", "64:ff9b::cb00:7101"}, {"fd00::7", "64:ff9b::c633:6410"},
    {"fd00::7", "64:ff9b::c000:201"},  {"10.0.3.1", "203.0.113.1"},
    {"203.0.113.1", "192.0.2.9"},      {"10.0.1.1", "192.0.2.9"},
    {"10.0.3.1", "198.51.100.16"},     {"10.0.1.1", "10.0.0.1"},
};

struct storm {
    struct config *config;
    struct standalone engines;
    struct rte_mempool *mbufs;
    struct random random;
    uint64_t now_ms;
    bool damages; /* flips bits and cuts frames, so checksums no longer hold */
    struct rte_mbuf *heard[HEARD_MAX];
    unsigned heard_count;
    struct rte_mbuf *bursts[2][BURST_MAX];
    unsigned burst_sizes[2];
    uint32_t states_seen;
};

static uint32_t below(struct storm *storm, uint32_t limit)
{
    return hash_scale(random_next(&storm->random), limit);
}

static bool one_in(struct storm *storm, uint32_t odds)
{
    return below(storm, odds) == 0;
}

static struct rte_mbuf *allocate(const struct storm *storm)
{
    struct rte_mbuf *mbuf = rte_pktmbuf_alloc(storm->mbufs);

    assert_non_null(mbuf);
    return mbuf;
}

static bool is_inside(const struct addr *addr)
{
    return addr_family(addr) == IPV4 ? addr->bytes[12] == 10 : addr->bytes[0] == 0xfd;
}

static void check(const struct storm *storm, struct rte_mbuf *frame, unsigned device)
{
    struct packet packet;

    assert_null(frame->next);
    assert_in_range(frame->data_len, 14, 14 + (device == LAN ? LAN_MTU : WAN_MTU));
    frame->ol_flags = 0;
    if (storm->damages)
        return;
    assert_int_equal(packet_parse(&packet, frame, UINT32_MAX), DEFECT_NONE);

    struct addr src = packet_src(&packet);
    bool tunnel = packet.kind == KIND_UDP && !((struct udp *)packet.payload)->checksum;

    assert_false(device == WAN && (is_inside(&src) || is_inside(&packet.tuple.src)));
    if (packet.kind != KIND_OTHER && !tunnel)
        assert_int_equal(checksum_of(packet_transport_sum(&packet)), 0);
}

static void hear(struct storm *storm, struct rte_mbuf *frame)
{
    if (storm->heard_count < HEARD_MAX) {
        storm->heard[storm->heard_count++] = frame;
        return;
    }

    unsigned slot = below(storm, HEARD_MAX);

    rte_pktmbuf_free(storm->heard[slot]);
    storm->heard[slot] = frame;
}

static bool turn(struct storm *storm, unsigned worker, unsigned device)
{
    struct engine *engine = crew_engine(storm->engines.crew, worker);

    engine_begin(engine, storm->engines.snapshot, storm->now_ms);
    engine_receive(engine, device, storm->bursts[device], storm->burst_sizes[device]);
    storm->burst_sizes[device] = 0;

    bool worked = engine_work(engine);

    for (unsigned out = LAN; out <= WAN; out++) {
        struct rte_mbuf **frames;
        unsigned count = engine_output(engine, out, &frames);

        for (unsigned i = 0; i < count; i++) {
            check(storm, frames[i], out);
            hear(storm, frames[i]);
        }
        engine_sent(engine, out, count);
    }
    return worked;
}

static void damage(struct storm *storm, struct rte_mbuf *frame)
{
    uint8_t *data = rte_pktmbuf_mtod(frame, uint8_t *);

    /* As if a NIC had passed the header, so that damage gets beyond its checksum. */
    frame->ol_flags = RTE_MBUF_F_RX_IP_CKSUM_GOOD;
    for (unsigned flips = 1 + below(storm, 3); flips; flips--)
        data[below(storm, RTE_MIN(frame->data_len, (uint16_t)120))] ^=
            one_in(storm, 2) ? 1u << below(storm, 8) : below(storm, 256);
    if (one_in(storm, 8))
        frame->pkt_len = frame->data_len = below(storm, frame->data_len);
}

static void arrive(struct storm *storm, struct rte_mbuf *frame, unsigned device)
{
    if (storm->damages && one_in(storm, 5))
        damage(storm, frame);
    storm->bursts[device][storm->burst_sizes[device]++] = frame;
    if (storm->burst_sizes[device] == BURST_MAX || one_in(storm, 3))
        turn(storm, below(storm, WORKERS), device);
}

static void send_packet(struct storm *storm, struct packet *packet)
{
    struct addr src = packet_src(packet);
    unsigned device = is_inside(&src) ? LAN : WAN;
    struct fragmenter fragmenter = {
        .packet = packet, .mtu = 120 + below(storm, 1200), .ipv6_id = below(storm, 1 << 30)};

    if (!one_in(storm, 12)) {
        arrive(storm, packet->mbuf, device);
        return;
    }
    if (packet->family == IPV4)
        packet_ipv4(packet)->id = fragmenter.ipv6_id;
    for (bool more = true; more;) {
        struct rte_mbuf *piece = allocate(storm);

        more = fragmenter_next(&fragmenter, piece);
        arrive(storm, piece, device);
    }
    rte_pktmbuf_free(packet->mbuf);
}

static uint32_t any_size(struct storm *storm)
{
    return one_in(storm, 4) ? below(storm, 1440) : below(storm, 20);
}

static void send_segment(struct storm *storm, const struct tuple *tuple, struct segment segment,
                         uint32_t tsecr)
{
    static const uint8_t data[FRAME_MAX] = {1, 2, 3};
    struct tcp_options options = {below(storm, 1000), tsecr, .scale = SCALE_NONE,
                                  .has_timestamp = !one_in(storm, 4)};
    struct packet packet;

    if (segment.flags & TCP_SYN) {
        options.mss = below(storm, 1500);
        options.scale = below(storm, 16);
        options.sack_permitted = one_in(storm, 2);
    }
    segment.options = &options;
    segment.window = below(storm, 65536);
    segment.data = data;
    segment.data_size = one_in(storm, segment.flags & TCP_SYN ? 20 : 2) ? any_size(storm) : 0;
    packet_build_tcp(&packet, allocate(storm), tuple, &segment);
    send_packet(storm, &packet);
}

static void send_datagram(struct storm *storm, const struct tuple *tuple, bool reply)
{
    static const uint8_t echo_types[FAMILIES][2] = {{ICMP4_ECHO_REQUEST, ICMP4_ECHO_REPLY},
                                                    {ICMP6_ECHO_REQUEST, ICMP6_ECHO_REPLY}};
    uint32_t size = sizeof(struct udp) + any_size(storm);
    struct packet packet;

    packet_build(&packet, allocate(storm), tuple, size, one_in(storm, 30) ? 1 : DEFAULT_TTL);
    memset(packet.payload, 7, size);
    if (tuple->protocol == IPPROTO_UDP)
        *(struct udp *)packet.payload =
            (struct udp){tuple->src_port, tuple->dst_port, htons(size), 0};
    else
        *packet_icmp(&packet) = (struct icmp_header){
            echo_types[packet.family][reply], .id = reply ? tuple->dst_port : tuple->src_port};
    packet_seal(&packet);
    if (packet.family == IPV4 && one_in(storm, 2))
        packet_allow_fragments(&packet);
    send_packet(storm, &packet);
}

static void begin_something(struct storm *storm)
{
    static const uint8_t protocols[] = {IPPROTO_TCP, IPPROTO_TCP, IPPROTO_TCP, IPPROTO_UDP,
                                        IPPROTO_ICMP};
    const char *const *pair = pairs[below(storm, RTE_DIM(pairs))];
    struct tuple tuple = {addr_of(pair[0]), addr_of(pair[1]), htons(1000 + below(storm, 6)),
                          htons(1000 + below(storm, 4)),
                          protocols[below(storm, RTE_DIM(protocols))]};

    if (tuple.protocol == IPPROTO_TCP)
        send_segment(storm, &tuple,
                     (struct segment){.seq = below(storm, UINT32_MAX), .flags = TCP_SYN}, 0);
    else
        send_datagram(storm, &tuple, false);
}

static void answer_segment(struct storm *storm, const struct packet *heard,
                           const struct tuple *back)
{
    const struct tcp *tcp = packet_tcp(heard);
    struct segment segment = {
        .seq = tcp->flags & TCP_ACK ? ntohl(tcp->ack) : below(storm, UINT32_MAX),
        .ack = ntohl(tcp->seq) + packet_tcp_data_size(heard) + !!(tcp->flags & (TCP_SYN | TCP_FIN)),
        .flags = TCP_ACK};

    if (tcp->flags & TCP_RST)
        return;
    if (one_in(storm, 12))
        segment.flags |= TCP_RST;
    else if (!(tcp->flags & TCP_ACK))
        segment.flags |= TCP_SYN;
    else if (one_in(storm, 5))
        segment.flags |= TCP_FIN;
    if (one_in(storm, 40))
        segment.flags = below(storm, 256);
    send_segment(storm, back, segment, tcp_options_read(tcp).tsval);
}

static void answer(struct storm *storm, struct rte_mbuf *frame)
{
    struct packet heard, error;

    if (packet_parse(&heard, frame, UINT32_MAX) || !heard.trackable ||
        heard.kind == KIND_ICMP_ERROR)
        return;

    struct tuple back = tuple_reversed(&heard.tuple);

    if (one_in(storm, 15)) {
        packet_build_error(&error, allocate(storm), &back.src, &heard, below(storm, 3),
                           below(storm, 1500));
        send_packet(storm, &error);
    } else if (heard.kind == KIND_TCP) {
        answer_segment(storm, &heard, &back);
    } else if (heard.kind != KIND_ECHO_REPLY && !one_in(storm, 3)) {
        send_datagram(storm, &back, true);
    }
}

static void look_over_flows(struct storm *storm, bool flush)
{
    struct engine *engine = crew_engine(storm->engines.crew, below(storm, WORKERS));
    static struct flow_page page;

    engine_begin(engine, storm->engines.snapshot, storm->now_ms);
    for (page = (struct flow_page){.flush = flush}; !page.done;) {
        engine_list_flows(engine, &page);
        for (unsigned i = 0; i < page.count; i++)
            storm->states_seen |= 1u << page.flows[i].state;
    }
}

static void fail_or_restore_a_backend(struct storm *storm)
{
    struct standalone *engines = &storm->engines;
    struct config_service *service =
        &storm->config->services.items[below(storm, storm->config->services.count)];
    struct snapshot *previous = engines->snapshot;
    struct error error;

    service->backends.items[below(storm, service->backends.count)].failed = one_in(storm, 4);
    engines->snapshot = compile(engines->compiler, storm->config, previous, FATE_END, &error);
    assert_non_null(engines->snapshot);
    snapshot_free(previous);
}

static void step(struct storm *storm)
{
    storm->now_ms += one_in(storm, 500) ? 200000 : below(storm, 8);
    if (one_in(storm, 300))
        fail_or_restore_a_backend(storm);
    if (one_in(storm, 50))
        look_over_flows(storm, one_in(storm, 10));
    turn(storm, below(storm, WORKERS), below(storm, 2));
    if (!storm->heard_count || one_in(storm, 5)) {
        begin_something(storm);
        return;
    }

    unsigned slot = below(storm, storm->heard_count);
    struct rte_mbuf *frame = storm->heard[slot];

    storm->heard[slot] = storm->heard[--storm->heard_count];
    answer(storm, frame);
    if (one_in(storm, 10))
        answer(storm, frame);
    rte_pktmbuf_free(frame);
}

static void let_everything_expire(struct storm *storm)
{
    for (unsigned minute = 0; minute < 4 * 60; minute++, storm->now_ms += 60000) {
        for (bool busy = true; busy;) {
            busy = false;
            for (unsigned worker = 0; worker < WORKERS; worker++)
                busy |= turn(storm, worker, LAN) | turn(storm, worker, WAN);
        }
    }
    rte_pktmbuf_free_bulk(storm->heard, storm->heard_count);
    storm->heard_count = 0;
}

static void blow(struct storm *storm)
{
    const char *seed = getenv("WEIR_STORM_SEED");
    struct counters sum;

    storm->random = (struct random){.key = {{seed ? strtoull(seed, NULL, 0) : 1, storm->damages}}};
    storm->states_seen = 0;
    for (unsigned i = 0; i < STEPS; i++)
        step(storm);
    let_everything_expire(storm);
    crew_counters(storm->engines.crew, &sum);
    assert_int_equal(storm->states_seen, (1u << FLOW_STATE_COUNT) - 1);
    assert_int_equal(sum.received + sum.generated,
                     sum.sent + sum.consumed + counters_dropped(&sum));
    assert_int_equal(sum.held + sum.flows_active + sum.flows_closed, 0);
    assert_int_equal(sum.stubs + sum.mappings + sum.persistent_clients, 0);
    for (uint32_t id = 0; id < storm->engines.snapshot->target_count; id++) {
        struct account account = crew_account(storm->engines.crew, id);

        assert_int_equal(account.flows | account.open | account.half_open, 0);
    }
    for (unsigned worker = 0; worker < WORKERS; worker++)
        assert_int_equal(
            rte_mempool_in_use_count(storm->engines.platform.setup.worker[worker].mbufs), 0);
}

static void sound_packets_leave_sound_and_hide_the_inside(void **state)
{
    blow(*state);
}

static void damaged_packets_leave_nothing_behind(void **state)
{
    ((struct storm *)*state)->damages = true;
    blow(*state);
}

static int start(void **state)
{
    struct storm *storm = *state = xcalloc(1, sizeof(*storm));
    struct error error;

    storm->config = config_of(settings);
    if (!standalone_start(
            &storm->engines,
            &(struct platform_plan){.config = storm->config, .hugepages = HUGEPAGES_OFF}, true, 1,
            &error))
        fail_msg("%s", error.text);
    storm->mbufs = storm->engines.platform.setup.worker[0].mbufs;
    return 0;
}

static int stop(void **state)
{
    struct storm *storm = *state;

    standalone_stop(&storm->engines);
    config_free(storm->config);
    free(storm);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sound_packets_leave_sound_and_hide_the_inside),
        cmocka_unit_test(damaged_packets_leave_nothing_behind),
    };

    return cmocka_run_group_tests(tests, start, stop);
}
