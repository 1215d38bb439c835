/* One service on several addresses, ports, families and protocols. */
#include "rig/flow_transfer.h"

#define SITE(service)                                                                      \
    "ports:\n"                                                                             \
    "  lan: {device: 'tap:lan', addresses: [10.0.0.1/24, 'fd00::1/64']}\n"                 \
    "  wan: {device: 'tap:wan', addresses: [198.51.100.1/24, '2001:db8:1::1/64']}\n"       \
    "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}, {to: '::/0', via: '2001:db8:1::2'}]\n" \
    "pools: {local: {addresses: [10.0.0.100, 'fd00::100']}}\n"                             \
    "services: {web: {scheduler: round-robin, " service "}}\n"
#define EVERYWHERE \
    "listen: ['203.0.113.1:80', '203.0.113.1:443', '[2001:db8::1]:443'], protocol: [tcp, udp], "
#define IPV4_BACKENDS "backends: [10.0.0.11, 10.0.0.12]"
#define ALL_BACKENDS "backends: [10.0.0.11, 10.0.0.12, 'fd00::11', 'fd00::12']"

static struct harness *harness;

static void begin(const char *settings, unsigned workers)
{
    harness = harness_start(&(struct harness_plan){.settings = settings, .workers = workers});
}

static void end(void)
{
    harness_assert_drains(harness);
    harness_stop(harness);
}

static struct packet_spec first_packet(enum family family, unsigned client, uint16_t port,
                                       uint8_t protocol)
{
    static uint16_t source_port = 1024;

    return (struct packet_spec){
        {addr_add(ADDR(family == IPV4 ? "192.0.2.1" : "2001:db8:9::1"), client),
         addr_of(family == IPV4 ? "203.0.113.1" : "2001:db8::1"), htons(source_port++), htons(port),
         protocol},
        .seq = 1000,
        .window = 1000,
        .flags = TCP_SYN};
}

/* NULL if the packet has none. */
static const struct flow_view *flow_of(struct packet_spec packet)
{
    unsigned count;
    const struct flow_view *flows = harness_flows(harness, &count);

    for (unsigned i = 0; i < count; i++)
        if (tuple_equal(&flows[i].tuples[ORIGINAL], &packet.tuple))
            return &flows[i];
    return NULL;
}

static struct addr backend_for(struct packet_spec packet)
{
    struct packet_spec out = harness_pass(harness, WAN, packet), inner;

    assert_int_equal(harness->sent.items->device, LAN);
    if (out.tuple.protocol != packet.tuple.protocol || out.tuple.dst_port == htons(GUE_PORT)) {
        assert_true(packet_spec_inner(&out, &inner));
        out = inner;
    }
    assert_int_equal(out.tuple.dst_port, packet.tuple.dst_port);
    return flow_of(packet)->tuples[REPLY].src;
}

/* Returns the client's next packet. */
static struct packet_spec establish(struct packet_spec first)
{
    struct packet_spec answer = packet_spec_answer(harness_pass(harness, WAN, first));
    struct packet_spec next = packet_spec_answer(harness_pass(harness, LAN, answer));

    harness_pass(harness, WAN, next);
    return next;
}

static void reload(const char *settings)
{
    harness_reload(harness, settings, TEARDOWN_GRACEFUL);
    harness_settle(harness, 1);
}

static void fail_backends(unsigned set)
{
    for (size_t i = 0; i < harness->config->services.items->backends.count; i++)
        harness_set_failed(harness, 0, i, set >> i & 1);
    reload(NULL);
}

static void assert_keeps_backend(enum family family, unsigned client)
{
    struct addr backend = backend_for(first_packet(family, client, 443, IPPROTO_TCP));

    for (unsigned i = 0; i < 4; i++) {
        struct addr next = backend_for(first_packet(
            family, client, family == IPV4 && i % 2 ? 80 : 443, i / 2 ? IPPROTO_UDP : IPPROTO_TCP));

        assert_true(addr_equal(&next, &backend));
    }
}

TEST(a_client_keeps_its_backend_on_every_port_and_protocol)
{
    static const char *const sites[] = {
        SITE(EVERYWHERE "persistence: 1m, pool: local, " IPV4_BACKENDS),
        SITE(EVERYWHERE "persistence: 1m, pool: local, " ALL_BACKENDS),
        SITE(EVERYWHERE "persistence: 1m, mode: dnat, " ALL_BACKENDS),
        SITE(EVERYWHERE "persistence: 1m, mode: dsr, " IPV4_BACKENDS),
        SITE(EVERYWHERE "persistence: 1m, mode: dsr, " ALL_BACKENDS),
        SITE(EVERYWHERE "persistence: 1m, mode: ipip, " IPV4_BACKENDS),
        SITE(EVERYWHERE "persistence: 1m, mode: gue, " IPV4_BACKENDS),
    };

    for (size_t i = 0; i < 2 * RTE_DIM(sites); i++) {
        begin(sites[i / 2], i % 2 ? 3 : 1);
        for (unsigned client = 0; client < 8; client++)
            assert_keeps_backend(client % 2, client);
        end();
    }
}

TEST(under_dnat_each_family_takes_turns_among_its_own_backends)
{
    unsigned counts[FAMILIES][2] = {0};

    begin(SITE(EVERYWHERE "mode: dnat, " ALL_BACKENDS), 1);
    for (unsigned i = 0; i < 40; i++) {
        struct addr backend = backend_for(first_packet(i % 2, i, 443, IPPROTO_TCP));

        assert_int_equal(addr_family(&backend), i % 2);
        counts[i % 2][ntohl(backend.words[3]) % 2]++;
    }
    for (unsigned i = 0; i < 4; i++)
        assert_int_equal(counts[i / 2][i % 2], 10);
    end();
}

TEST(under_dnat_a_backup_stands_in_for_its_own_family)
{
    begin(SITE(EVERYWHERE
               "mode: dnat, backends: [10.0.0.11, 'fd00::11', "
               "{address: 10.0.0.12, backup: true}, {address: 'fd00::12', backup: true}]"),
          1);
    fail_backends(0);
    fail_backends(1 << 1);
    for (unsigned i = 0; i < 4; i++) {
        struct addr backend = backend_for(first_packet(i % 2, i, 443, IPPROTO_TCP));

        assert_true(addr_equal(&backend, ADDR(i % 2 ? "fd00::12" : "10.0.0.11")));
    }
    fail_backends(1 << 1 | 1 << 3);
    assert_true(harness_pass(harness, WAN, first_packet(IPV6, 0, 443, IPPROTO_TCP)).flags &
                TCP_RST);
    end();
}

TEST(the_connection_limit_counts_all_addresses)
{
    begin(SITE(EVERYWHERE "max-connections: 2, pool: local, " IPV4_BACKENDS), 3);
    backend_for(first_packet(IPV4, 0, 80, IPPROTO_TCP));
    backend_for(first_packet(IPV6, 0, 443, IPPROTO_UDP));
    assert_int_equal(
        harness_send(harness, WAN, (struct packet_spec[]){first_packet(IPV4, 1, 443, IPPROTO_TCP)}),
        0);
    assert_int_equal(harness_counters(harness).drops[DROP_CONNECTION_LIMIT], 1);
    end();
}

TEST(each_protocol_gets_only_its_own_options)
{
    begin(SITE(EVERYWHERE "synproxy: always, client-address: proxy-v1, one-packet: true, "
                          "pool: local, " IPV4_BACKENDS),
          1);

    struct packet_spec datagram = first_packet(IPV6, 0, 443, IPPROTO_UDP);
    struct packet_spec first = harness_pass(harness, WAN, datagram);
    struct packet_spec second = harness_pass(harness, WAN, datagram);

    assert_false(addr_equal(&first.tuple.dst, &second.tuple.dst));
    assert_int_equal(first.data_size, 0);

    struct packet_spec cookie = harness_pass(harness, WAN, first_packet(IPV6, 0, 443, IPPROTO_TCP));

    assert_int_equal(cookie.flags, TCP_SYN | TCP_ACK);

    struct packet_spec ack = packet_spec_answer(cookie);
    struct packet_spec accepted = packet_spec_answer(harness_pass(harness, WAN, ack));

    unsigned count = harness_send(harness, LAN, &accepted);
    struct packet_spec header = harness_sent(harness, count - 1);

    assert_memory_equal(header.data, "PROXY TCP6 2001:db8:9::1 2001:db8::1 ", 37);
    accepted = packet_spec_answer(header);
    harness_send(harness, LAN, &accepted);
    harness_settle(harness, MINUTE_MS);
    assert_non_null(flow_of(ack));
    end();
}

TEST(a_reload_that_changes_one_address_leaves_the_others_alone)
{
#define ON(listen)                                                             \
    SITE("listen: [" listen "], protocol: [tcp, udp], persistence: 1m, pool: " \
         "local, " IPV4_BACKENDS)
    begin(ON("'203.0.113.1:80', '203.0.113.1:443'"), 3);

    struct packet_spec kept[] = {establish(first_packet(IPV4, 0, 80, IPPROTO_TCP)),
                                 establish(first_packet(IPV4, 0, 443, IPPROTO_TCP)),
                                 establish(first_packet(IPV4, 0, 443, IPPROTO_UDP))};
    struct packet_spec ended = establish(first_packet(IPV4, 0, 80, IPPROTO_UDP));
    struct addr backend = flow_of(ended)->tuples[REPLY].src;
    uint32_t id = harness->snapshot->services->backends->id;

    reload(ON("'[2001:db8::1]:443', '203.0.113.1:80', '203.0.113.1:443'"));
    assert_non_null(flow_of(ended));
    backend_for(first_packet(IPV6, 0, 443, IPPROTO_TCP));
    reload(ON("'203.0.113.1:443'"));
    assert_null(flow_of(ended));
    for (size_t i = 0; i < RTE_DIM(kept); i++) {
        struct addr now = backend_for(kept[i]);

        assert_true(addr_equal(&now, &backend));
    }
    assert_int_equal(harness->snapshot->services->backends->id, id);
    end();
}

TEST(a_reload_that_drops_udp_ends_only_its_flows)
{
    begin(SITE(EVERYWHERE "pool: local, " IPV4_BACKENDS), 1);

    struct packet_spec tcp = establish(first_packet(IPV4, 0, 80, IPPROTO_TCP));
    struct packet_spec udp = establish(first_packet(IPV4, 0, 80, IPPROTO_UDP));

    reload(SITE("listen: '203.0.113.1:80', pool: local, " IPV4_BACKENDS));
    assert_non_null(flow_of(tcp));
    assert_null(flow_of(udp));
    end();
}

/* Sends data that the backend never acknowledges. */
static void assert_is_watched(struct packet_spec next)
{
    unsigned resets = 0;

    next.data_size = 10;
    harness_pass(harness, WAN, next);
    for (unsigned i = 0; i < 100; i++) {
        harness->sent.count = 0;
        harness_settle(harness, SECOND_MS / 10);
        for (unsigned j = 0; j < harness->sent.count; j++)
            resets +=
                harness_sent(harness, j).flags & TCP_RST && harness->sent.items[j].device == WAN;
    }
    assert_int_equal(resets, 1);
}

TEST(a_failed_backend_loses_its_datagrams_at_once_and_its_connections_when_silent)
{
    begin(SITE(EVERYWHERE "persistence: 1m, pool: local, " IPV4_BACKENDS), 1);
    fail_backends(0);

    struct packet_spec tcp = establish(first_packet(IPV4, 0, 80, IPPROTO_TCP));
    struct packet_spec udp = establish(first_packet(IPV4, 0, 80, IPPROTO_UDP));

    fail_backends(1 << addr_equal(&flow_of(tcp)->tuples[REPLY].src, ADDR("10.0.0.12")));
    assert_null(flow_of(udp));
    assert_is_watched(tcp);
    end();
}

TEST(a_failed_backend_that_is_removed_keeps_only_its_connections)
{
    begin(SITE(EVERYWHERE "pool: local, backends: [10.0.0.11]"), 1);
    fail_backends(0);

    struct packet_spec tcp = establish(first_packet(IPV4, 0, 80, IPPROTO_TCP));
    struct packet_spec udp = establish(first_packet(IPV4, 0, 80, IPPROTO_UDP));

    fail_backends(1);
    assert_non_null(flow_of(udp));
    reload(SITE(EVERYWHERE "pool: local, backends: [10.0.0.12]"));
    assert_null(flow_of(udp));
    assert_is_watched(tcp);
    end();
}

TEST(the_firewall_judges_each_protocol_before_persistence_remembers_a_client)
{
    begin(SITE(EVERYWHERE
               "persistence: 1m, pool: local, " IPV4_BACKENDS) "firewall: [{from: wan, to: lan, "
                                                               "deny: [udp/443]}]\n",
          1);
    assert_int_equal(
        harness_send(harness, WAN, (struct packet_spec[]){first_packet(IPV4, 1, 443, IPPROTO_UDP)}),
        0);
    assert_int_equal(harness_counters(harness).persistent_clients, 0);
    backend_for(first_packet(IPV4, 1, 443, IPPROTO_TCP));
    backend_for(first_packet(IPV4, 1, 80, IPPROTO_UDP));
    end();
}

TEST(a_forwarded_port_leaves_from_the_address_that_leads_to_it)
{
    begin(PORTS "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}]\n"
                "pools: {public: {addresses: [198.51.100.9]}}\n"
                "snat: {out: {from: [10.0.0.0/24], out: wan, pool: public}}\n"
                "services: {phone: {listen: ['203.0.113.1:5060', '198.51.100.9:15060'], "
                "protocol: [tcp, udp], mode: dnat, backends: ['10.0.0.11:5060']}}\n",
          1);

    struct packet_spec out =
        harness_pass(harness, LAN,
                     (struct packet_spec){{addr_of("10.0.0.11"), addr_of("192.0.2.1"), htons(5060),
                                           htons(5060), IPPROTO_UDP},
                                          .ttl = 64});

    assert_true(addr_equal(&out.tuple.src, ADDR("198.51.100.9")));
    assert_int_equal(ntohs(out.tuple.src_port), 15060);
    end();
}

TEST(another_node_carries_on_the_flows_and_clients_of_every_address)
{
    static const char site[] = SITE(EVERYWHERE "persistence: 1m, mode: dnat, " ALL_BACKENDS);
    struct packet_spec next[4];
    struct addr backends[RTE_DIM(next)];

    begin(site, 2);
    for (unsigned i = 0; i < RTE_DIM(next); i++) {
        next[i] = establish(first_packet(i % 2, i, 443, i / 2 ? IPPROTO_UDP : IPPROTO_TCP));
        backends[i] = flow_of(next[i])->tuples[REPLY].src;
    }

    struct harness *first = harness;

    begin(site, 3);
    harness_restore(harness, first);
    for (unsigned i = RTE_DIM(next); i-- > 0;) {
        struct addr old = backend_for(next[i]);
        struct addr fresh = backend_for(first_packet(i % 2, i, i % 2 ? 443 : 80, IPPROTO_TCP));

        assert_true(addr_equal(&old, &backends[i]) && addr_equal(&fresh, &backends[i]));
    }
    harness_stop(first);
    end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_client_keeps_its_backend_on_every_port_and_protocol),
        cmocka_unit_test(under_dnat_each_family_takes_turns_among_its_own_backends),
        cmocka_unit_test(under_dnat_a_backup_stands_in_for_its_own_family),
        cmocka_unit_test(the_connection_limit_counts_all_addresses),
        cmocka_unit_test(each_protocol_gets_only_its_own_options),
        cmocka_unit_test(a_reload_that_changes_one_address_leaves_the_others_alone),
        cmocka_unit_test(a_reload_that_drops_udp_ends_only_its_flows),
        cmocka_unit_test(
            a_failed_backend_loses_its_datagrams_at_once_and_its_connections_when_silent),
        cmocka_unit_test(a_failed_backend_that_is_removed_keeps_only_its_connections),
        cmocka_unit_test(the_firewall_judges_each_protocol_before_persistence_remembers_a_client),
        cmocka_unit_test(a_forwarded_port_leaves_from_the_address_that_leads_to_it),
        cmocka_unit_test(another_node_carries_on_the_flows_and_clients_of_every_address),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
