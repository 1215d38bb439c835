/* On which ports a flow's ends are believed, and by which it may leave when routes change. */
#include "weir/policy/rib.h"

#include "firewall_site.h"

#define GATEWAY(to, rest)                                                          \
    SITE_PORTS "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}, {to: '::/0', via: " \
               "'2001:db8:1::fe'}," to "]\n"                                       \
               "pools: {public: {addresses: [203.0.113.1]}}\n" rest
#define MASQUERADE "snat: {all: {from: [10.0.0.0/8], out: wan, pool: public}}\n"

TEST(a_reply_may_come_by_another_uplink)
{
    struct harness *harness =
        start(state, GATEWAY("{to: 0.0.0.0/0, via: 198.51.101.254, metric: 1},"
                             "{to: 192.0.2.0/24, via: 198.51.100.254}",
                             RULES("{from: lan, to: wan, allow: all}, {deny: all}")));

    pass(harness, WAN2, LAN, open_from(harness, LAN, WAN, outbound(0)).reply);
    stop(harness);
}

TEST(a_reply_is_not_believed_on_an_inside_port)
{
    struct harness *harness = start(state, GATEWAY("", MASQUERADE));
    struct connection older = open_from(harness, LAN, WAN, first(UDP, INSIDER, 9, OUTSIDER, 9));

    reload(harness, GATEWAY("", MASQUERADE RULES("{from: lan, allow: all}, {deny: all}")));
    assert_dropped(harness, WEB, older.reply, DROP_REVERSE_PATH);
    for (unsigned i = 0; i < 3 * FAMILIES; i++) {
        struct connection connection = open_from(harness, LAN, WAN, outbound(i));

        assert_dropped(harness, WEB, connection.reply, DROP_REVERSE_PATH);
        assert_carries(harness, &connection);
    }
    stop(harness);
}

#define BRANCH "{to: 10.8.0.0/24, via: 10.0.1.20}, {to: '2001:db8:18::/64', via: '2001:db8:11::80'}"
#define INSIDE "{from: [lan, web], to: [lan, web], allow: all}"
#define WITH_AND_WITHOUT_BRANCH(rest) GATEWAY(BRANCH, rest), GATEWAY("", rest)

static void assert_no_leak(const struct harness *harness, const struct addr *inside)
{
    for (unsigned i = 0; i < harness->sent.count; i++) {
        struct packet_spec sent = harness_sent(harness, i);

        assert_false(harness->sent.items[i].device == WAN && addr_equal(&sent.tuple.dst, inside) &&
                     !addr_equal(&sent.tuple.src, ADDR("203.0.113.1")));
    }
}

TEST(a_flow_ends_rather_than_follow_the_default_route_when_an_inside_route_goes)
{
    static const struct {
        const char *before, *after, *branch, *peer;
        unsigned port;
    } rows[] = {
        {WITH_AND_WITHOUT_BRANCH(MASQUERADE RULES(INSIDE ", {from: lan, allow: all}, {deny: all}")),
         "10.8.0.5", INSIDER, LAN},
        {WITH_AND_WITHOUT_BRANCH(RULES(INSIDE ", {deny: all}")), "10.8.0.5", INSIDER, LAN},
        {WITH_AND_WITHOUT_BRANCH(RULES(INSIDE)), "2001:db8:18::5", "2001:db8:10::5", LAN},
        {WITH_AND_WITHOUT_BRANCH(MASQUERADE RULES("{allow: all}")), "10.8.0.5", OUTSIDER, WAN},
    };

    /* Each end as the client, and with the review or a packet first. */
    for (unsigned i = 0; i < ARRAY_SIZE(rows) * 4; i++) {
        __auto_type row = &rows[i / 4];
        bool branch_opens = i & 1 || row->port == WAN, packet_first = i & 2;
        struct harness *harness = start(state, row->before);
        struct packet_spec from_branch = first(TCP, row->branch, 9, row->peer, 80);
        struct packet_spec to_branch =
            branch_opens
                ? open_from(harness, WEB, row->port, from_branch).reply
                : open_from(harness, LAN, WEB, first(TCP, row->peer, 9, row->branch, 80)).request;

        harness_reload(harness, row->after, TEARDOWN_GRACEFUL);
        if (packet_first)
            send_on(harness, row->port, to_branch);
        else
            give(harness, NULL, 0);
        assert_no_leak(harness, &from_branch.tuple.src);
        assert_true(harness->sent.count > 0);
        assert_int_equal(harness->sent.items[0].device, row->port);
        assert_true(harness_sent(harness, 0).flags & TCP_RST);
        assert_int_equal(harness_counters(harness).flows_active, 0);
        /* Nor may a new one have its replies go there. */
        assert_dropped(harness, WEB, from_branch, DROP_REVERSE_PATH);
        stop(harness);
    }
}

TEST(replies_follow_what_forwarding_and_static_nat_let_out)
{
    struct harness *harness =
        start(state, NAT "forwarding: true\n" RULES("{from: wan, deny: all}"));

    for (unsigned i = 0; i < ARRAY_SIZE(kinds); i++) {
        struct packet_spec packet = outbound(i * FAMILIES);

        packet.tuple.src = addr_of("10.0.1.130");
        open_from(harness, WEB, WAN, packet);
        open_from(harness, LAN, WAN, outbound(i * FAMILIES + IPV6));
    }
    assert_dropped(harness, WAN, first(UDP, OUTSIDER, 9, "203.0.113.130", 9), DROP_FIREWALL);

    /* No rule has a say in this one, so it keeps no state. */
    uint64_t flows = harness_counters(harness).flows_created;

    open_from(harness, LAN, WEB, first(TCP, INSIDER, 4000, SERVER, 80));
    assert_int_equal(harness_counters(harness).flows_created, flows);
    stop(harness);
}

#define LEARNING(rest) GATEWAY("", "kernel-routes: {table: 100}\n" rest)
#define FORWARDS                                                                                  \
    MASQUERADE "static-nat: {far: {inside: 10.8.0.6, outside: 203.0.113.6, out: wan}}\n"          \
               "services: {far: {listen: '203.0.113.10:22', mode: dnat, backends: [10.8.0.5]},\n" \
               "           near: {listen: '203.0.113.10:53', protocol: udp, mode: dnat, "         \
               "backends: [10.0.0.5]}}\n"

static void learn_branch(struct harness *harness, struct rib *rib, enum route_edit edit)
{
    static const char *const ways[][2] = {{"10.8.0.0", "10.0.1.20"},
                                          {"198.19.5.0", "10.0.1.20"},
                                          {"2001:db8:18::", "2001:db8:11::80"}};
    static struct route_change change;

    for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
        change = (struct route_change){edit, {addr_of(ways[i][0]), 120}, .count = 1};
        change.paths[0] = (struct route){.via = addr_of(ways[i][1]), .port = WEB, .weight = 1};
        assert_null(rib_apply(rib, &change));
    }
    compiler_runtime(harness->compiler)->learned = rib_publish(rib);
    reload(harness, NULL);
}

TEST(a_flow_waits_in_silence_for_a_learned_route_to_come_back)
{
#define CAMPUS RULES(INSIDE ", {from: web, allow: all}, {to: web, allow: tcp/22}, {deny: all}")
    static const struct {
        const char *settings, *client, *server;
        unsigned in, out;
    } rows[] = {
        {LEARNING(FORWARDS), "10.8.0.5", OUTSIDER, WEB, WAN},
        {LEARNING(FORWARDS), OUTSIDER, "203.0.113.10", WAN, WEB},
        {LEARNING(FORWARDS CAMPUS), "10.8.0.5", OUTSIDER, WEB, WAN},
        {LEARNING(FORWARDS CAMPUS), OUTSIDER, "203.0.113.10", WAN, WEB},
        {LEARNING(FORWARDS CAMPUS), "10.8.0.5", INSIDER, WEB, LAN},
        {LEARNING(FORWARDS CAMPUS), INSIDER, "10.8.0.5", LAN, WEB},
        {LEARNING(CAMPUS), "2001:db8:18::5", "2001:db8:99::7", WEB, WAN},
        {LEARNING(CAMPUS), "2001:db8:99::7", "2001:db8:18::5", WAN, WEB},
    };

    for (__auto_type row = rows; row < rows + ARRAY_SIZE(rows); row++) {
        struct harness *harness = start(state, row->settings);
        struct rib *rib = rib_create();

        learn_branch(harness, rib, ROUTE_REPLACE);

        struct connection call =
            open_from(harness, row->in, row->out, first(TCP, row->client, 9, row->server, 22));
        bool branch_opens = row->in == WEB;

        learn_branch(harness, rib, ROUTE_REMOVE);
        assert_int_equal(harness->sent.count, 0);
        assert_dropped(harness, branch_opens ? row->out : row->in,
                       branch_opens ? call.reply : call.request, DROP_NO_ROUTE);
        assert_dropped(harness, WAN, branch_opens ? call.request : call.reply, DROP_REVERSE_PATH);
        learn_branch(harness, rib, ROUTE_REPLACE);
        assert_carries(harness, &call);
        stop(harness);
        rib_free(rib);
    }
}

TEST(a_forward_without_its_route_sends_no_inside_client_out)
{
    struct harness *harness = start(state, GATEWAY("", FORWARDS));

    assert_dropped(harness, LAN, first(TCP, INSIDER, 9, "203.0.113.10", 22), DROP_NO_ROUTE);
    assert_dropped(harness, LAN, first(TCP, INSIDER, 9, "203.0.113.6", 22), DROP_NO_ROUTE);
    stop(harness);
}

TEST(a_client_behind_a_learned_route_is_believed_only_there)
{
    static const char *const pairs[][2] = {{"198.19.5.5", INSIDER},
                                           {"198.19.5.5", "203.0.113.10"},
                                           {"2001:db8:18::5", "2001:db8:10::5"}};
    struct harness *harness = start(
        state, LEARNING(FORWARDS RULES(
                   "{source: [198.19.5.0/24, '2001:db8:18::/64', 192.0.2.0/24], allow: udp/53},"
                   "{allow: udp/54}, {deny: all}")));
    struct rib *rib = rib_create();

    learn_branch(harness, rib, ROUTE_REPLACE);
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        struct packet_spec query = first(UDP, pairs[i][0], 9 + i, pairs[i][1], 53);

        assert_dropped(harness, WAN, query, DROP_REVERSE_PATH);
        open_from(harness, WEB, LAN, query);
        assert_dropped(harness, WAN, query, DROP_REVERSE_PATH);
    }
    assert_dropped(harness, WAN,
                   open_from(harness, WEB, LAN, first(UDP, "198.19.5.5", 9, INSIDER, 54)).request,
                   DROP_REVERSE_PATH);
    assert_dropped(harness, WEB, first(UDP, OUTSIDER, 9, INSIDER, 53), DROP_REVERSE_PATH);
    open_from(harness, WAN, LAN, first(UDP, OUTSIDER, 9, INSIDER, 53));
    stop(harness);
    rib_free(rib);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BY_WORKERS(a_reply_may_come_by_another_uplink, NULL),
        BY_WORKERS(a_reply_is_not_believed_on_an_inside_port, NULL),
        BY_WORKERS(a_flow_ends_rather_than_follow_the_default_route_when_an_inside_route_goes,
                   NULL),
        BY_WORKERS(replies_follow_what_forwarding_and_static_nat_let_out, NULL),
        BY_WORKERS(a_flow_waits_in_silence_for_a_learned_route_to_come_back, NULL),
        BY_WORKERS(a_forward_without_its_route_sends_no_inside_client_out, NULL),
        BY_WORKERS(a_client_behind_a_learned_route_is_believed_only_there, NULL),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
