/* The firewall over every kind of rule, with one worker and with three. */
#include "firewall_site.h"

#define WAY_OUT SITE RULES("{from: lan, to: wan, allow: all}, {deny: all}")

TEST(allow_routes_a_connection_unchanged_and_only_its_replies_come_back)
{
    struct harness *harness = start(state, WAY_OUT);

    for (unsigned i = 0; i < EVERY_KIND; i++) {
        assert_dropped(harness, WAN, answer(outbound(i)), DROP_FIREWALL);

        struct connection connection = open_from(harness, LAN, WAN, outbound(i));
        struct packet_spec left = pass(harness, LAN, WAN, connection.request);

        assert_true(tuple_equal(&left.tuple, &connection.request.tuple));
        assert_int_equal(left.ttl, 63);
        connection.reply.tuple.src.bytes[15]++;
        assert_dropped(harness, WAN, connection.reply, DROP_FIREWALL);
    }
    assert_int_equal(hits(harness, 1), EVERY_KIND);
    assert_int_equal(hits(harness, 2), harness_counters(harness).drops[DROP_FIREWALL]);
    stop(harness);
}

TEST(an_icmp_error_follows_its_connection_and_no_other_gets_in)
{
    struct harness *harness = start(state, WAY_OUT);

    for (unsigned i = 0; i < EVERY_KIND; i++) {
        struct frame frame;
        struct packet_spec offender = outbound(i);

        frame_write(&frame, LAN, &offender);
        assert_true(frame_read(&frame, &offender));

        struct packet_spec error = packet_spec_error(&offender);

        error.tuple.src.bytes[15]++;
        assert_dropped(harness, WAN, error, DROP_FIREWALL);
        pass(harness, LAN, WAN, outbound(i));

        struct packet_spec heard = pass(harness, WAN, LAN, error);

        assert_true(addr_equal(&heard.tuple.src, &error.tuple.src));
    }
    stop(harness);
}

TEST(the_first_match_decides_and_what_matches_nothing_is_treated_as_before)
{
    struct harness *harness =
        start(state, NAT RULES("{from: lan, source: 10.0.0.6, allow: tcp/25}, {deny: tcp/20-25}"));

    open_from(harness, LAN, WAN, first(TCP, "10.0.0.6", 4000, OUTSIDER, 25));
    assert_dropped(harness, LAN, first(TCP, INSIDER, 4000, OUTSIDER, 25), DROP_FIREWALL);
    open_from(harness, LAN, WAN, first(TCP, INSIDER, 4000, OUTSIDER, 26));
    assert_dropped(harness, LAN, first(TCP, INSIDER, 4000, SERVER, 26), DROP_NO_RULE);
    stop(harness);
}

TEST(allow_lets_nothing_out_that_source_nat_cannot_translate)
{
    struct harness *harness = start(state, NAT RULES("{allow: all}"));
    struct packet_spec left = pass(harness, LAN, WAN, first(UDP, INSIDER, 4000, OUTSIDER, 53));

    assert_true(addr_equal(&left.tuple.src, ADDR("203.0.113.1")));
    assert_dropped(harness, LAN, first(GRE, INSIDER, 0, OUTSIDER, 0), DROP_UNTRANSLATABLE);
    stop(harness);
}

TEST(a_segment_opens_nothing_and_a_forged_source_neither_opens_nor_joins)
{
    struct harness *harness = start(state, SITE RULES("{to: web, allow: all}"));
    struct packet_spec stray = first(TCP, INSIDER, 4000, SERVER, 80);

    stray.flags = TCP_ACK;
    assert_dropped(harness, LAN, stray, DROP_NO_FLOW);
    assert_dropped(harness, WAN, first(UDP, INSIDER, 4000, SERVER, 53), DROP_REVERSE_PATH);

    struct connection connection =
        open_from(harness, LAN, WEB, first(UDP, INSIDER, 4000, SERVER, 53));

    assert_carries(harness, &connection);
    assert_dropped(harness, WEB, connection.request, DROP_REVERSE_PATH);
    assert_dropped(harness, WAN, connection.request, DROP_REVERSE_PATH);
    assert_dropped(harness, WAN, connection.reply, DROP_REVERSE_PATH);
    stop(harness);
}

TEST(rules_see_the_real_address_and_port_behind_every_translation)
{
    static const struct {
        const char *rule, *src, *dst;
        uint16_t port;
        unsigned in, out;
    } rows[] = {
        {"from: wan, to: web, destination: 10.0.1.5, deny: tcp/22", OUTSIDER, "203.0.113.10", 2222,
         WAN, WEB},
        {"from: lan, to: web, source: 10.0.0.5, deny: tcp/22", INSIDER, "203.0.113.10", 2222, LAN,
         WEB},
        {"from: web, to: web, source: 10.0.1.99, deny: tcp/22", "10.0.1.99", "203.0.113.10", 2222,
         WEB, WEB},
        {"source: 192.0.2.7, destination: 10.0.1.6, deny: tcp/8080", OUTSIDER, "203.0.113.10", 80,
         WAN, WEB},
        {"to: web, destination: 10.0.1.7, deny: tcp/81", OUTSIDER, "203.0.113.10", 81, WAN, WEB},
        {"to: web, destination: 10.0.1.8/31, deny: tcp/443", OUTSIDER, "203.0.113.10", 443, WAN,
         WAN},
        {"to: web, destination: 10.0.1.10, deny: tcp/444", OUTSIDER, "203.0.113.10", 444, WAN, WAN},
        {"from: wan, to: web, destination: 10.0.1.130, deny: tcp/9", OUTSIDER, "203.0.113.130", 9,
         WAN, WEB},
        {"from: web, to: wan, source: 10.0.1.130, deny: tcp/9", "10.0.1.130", OUTSIDER, 9, WEB,
         WAN},
        {"from: lan, to: web, destination: 10.0.1.130, deny: tcp/9", INSIDER, "203.0.113.130", 9,
         LAN, WEB},
        {"from: lan, to: wan, source: 10.0.0.5, deny: tcp/9", INSIDER, OUTSIDER, 9, LAN, WAN},
        {"source: '2001:db8:10::5', to: wan, destination: 192.0.2.7, deny: tcp/9", "2001:db8:10::5",
         "64:ff9b::192.0.2.7", 9, LAN, WAN},
        {"destination: '64:ff9b::/96', deny: tcp/9", "2001:db8:10::5", "64:ff9b::192.0.2.7", 9, LAN,
         WAN},
        {"source: '2001:db8:10::5', destination: 10.0.1.5, deny: tcp/22", "2001:db8:10::5",
         "64:ff9b::203.0.113.10", 2222, LAN, WEB},
        {"source: '2001:db8:10::5', destination: 10.0.1.130, deny: tcp/9", "2001:db8:10::5",
         "64:ff9b::203.0.113.130", 9, LAN, WEB},
    };
    struct harness *harness = start(state, NAT);

    for (unsigned i = 0; i < ARRAY_SIZE(rows); i++) {
        struct packet_spec packet = first(TCP, rows[i].src, 4000 + i, rows[i].dst, rows[i].port);
        char *settings = xasprintf(NAT RULES("{%s}"), rows[i].rule);

        reload(harness, settings);
        assert_dropped(harness, rows[i].in, packet, DROP_FIREWALL);
        reload(
            harness,
            NAT RULES(
                "{destination: 203.0.113.0/24, deny: all}, {source: 203.0.113.0/24, deny: all}"));
        pass(harness, rows[i].in, rows[i].out, packet);
        free(settings);
    }
    stop(harness);
}

TEST(a_run_of_syns_gets_cookies_only_for_the_clients_that_may_connect)
{
    struct harness *harness = start(state, NAT RULES("{source: 192.0.2.8, deny: all}"));
    struct frame frames[32];

    for (unsigned i = 0; i < ARRAY_SIZE(frames); i++)
        frame_write(&frames[i], WAN,
                    (struct packet_spec[]){first(TCP, i % 4 == 3 ? "192.0.2.8" : OUTSIDER, 4000 + i,
                                                 "203.0.113.10", 443)});
    harness_give(harness, 0, frames, ARRAY_SIZE(frames));
    harness_settle(harness, 0);
    assert_int_equal(harness->sent.count, 24);
    assert_int_equal(hits(harness, 1), 8);
    stop(harness);
}

TEST(a_proxied_connection_is_not_passed_on_to_a_backend_that_is_denied)
{
    struct harness *harness = start(state, NAT RULES("{destination: 10.0.1.9, deny: all}"));

    for (uint16_t port = 4000; port < 4008; port++) {
        struct packet_spec cookie =
            pass(harness, WAN, WAN, first(TCP, OUTSIDER, port, "203.0.113.10", 443));

        assert_int_equal(send_on(harness, WAN, answer(cookie)), 1);

        struct packet_spec sent = harness_sent(harness, 0);

        if (sent.flags & TCP_SYN) {
            struct packet_spec refusal = answer(sent);

            assert_true(addr_equal(&sent.tuple.dst, ADDR("10.0.1.8")));
            refusal.flags = TCP_RST | TCP_ACK;
            sent = pass(harness, WEB, WAN, refusal);
        }
        assert_true(sent.flags & TCP_RST);
    }
    assert_int_equal(hits(harness, 1), 8);
    stop(harness);
}

TEST(a_mapping_lets_in_only_what_the_rules_do_from_outside_and_by_hairpin)
{
    struct harness *harness = start(
        state,
        NAT RULES(
            "{source: [192.0.2.8, 10.0.1.6], to: lan, destination: 10.0.0.5, deny: udp/4000}"));
    struct packet_spec left = pass(harness, LAN, WAN, first(UDP, INSIDER, 4000, OUTSIDER, 53));
    uint16_t port = ntohs(left.tuple.src_port);

    assert_dropped(harness, WAN, first(UDP, "192.0.2.8", 9, "203.0.113.1", port), DROP_FIREWALL);
    assert_dropped(harness, WEB, first(UDP, "10.0.1.6", 9, "203.0.113.1", port), DROP_FIREWALL);
    open_from(harness, WAN, LAN, first(UDP, "192.0.2.9", 9, "203.0.113.1", port));

    struct connection hairpin =
        open_from(harness, WEB, LAN, first(UDP, SERVER, 9, "203.0.113.1", port));

    reload(harness, NAT RULES("{from: web, to: lan, source: 10.0.1.5, deny: all}"));
    assert_dropped(harness, WEB, hairpin.request, DROP_FIREWALL);
    /* Nor does it help that the other host calls back, so that each has a flow to the other. */
    send_on(harness, LAN, hairpin.reply);
    assert_dropped(harness, WEB, hairpin.request, DROP_FIREWALL);
    stop(harness);
}

TEST(a_reload_reaches_a_hairpin_whose_client_is_silent)
{
    struct harness *harness = start(state, NAT RULES("{to: web, allow: tcp/22}, {deny: all}"));
    struct connection connection = open_from(
        harness, LAN, WEB, first(TCP, "2001:db8:10::5", 9, "64:ff9b::203.0.113.10", 2222));

    assert_int_equal(hits(harness, 1), 1);
    reload(harness, NAT RULES("{from: lan, destination: 10.0.1.5, deny: tcp/22}"));
    assert_true(send_on(harness, WEB, connection.reply) >= 2);
    for (unsigned i = 0; i < harness->sent.count; i++)
        assert_true(harness_sent(harness, i).flags & TCP_RST);
    assert_int_equal(harness_counters(harness).flows_active, 0);
    stop(harness);
}

static unsigned send_in_pieces(struct harness *harness, unsigned device, struct packet_spec packet,
                               unsigned skipped)
{
    static uint32_t id;
    struct frames pieces = {0};
    struct frame whole;

    packet.data_size = 3000;
    packet.may_fragment = true;
    frame_write(&whole, device, &packet);
    frame_fragment(&whole, 1280, ++id, &pieces);

    unsigned sent = give(harness, pieces.items + skipped, pieces.count - skipped);

    free(pieces.items);
    return sent;
}

TEST(fragments_are_judged_as_their_datagram_is)
{
    struct harness *harness = start(
        state,
        NAT "forwarding: [wan, web]\n" RULES("{from: lan, allow: [udp/53, gre]}, {deny: udp/69}"));
    static const char *const servers[][2] = {{OUTSIDER, "203.0.113.130"},
                                             {OUTSIDER, "10.0.1.140"},
                                             {"2001:db8:99::7", "2001:db8:11::5"}};

    for (unsigned i = 0; i < ARRAY_SIZE(servers); i++) {
        struct packet_spec denied = first(UDP, servers[i][0], 9, servers[i][1], 69);

        assert_int_equal(send_in_pieces(harness, WAN, denied, 0), 0);
        assert_int_equal(send_in_pieces(harness, WAN, denied, 1), 0);
        denied.tuple.dst_port = htons(70);
        assert_int_equal(send_in_pieces(harness, WAN, denied, 0), 3);
    }
    for (unsigned i = FAMILIES + IPV6; i < EVERY_KIND; i += 2 * FAMILIES) {
        assert_int_equal(send_in_pieces(harness, WAN, answer(outbound(i)), 0), 0);
        assert_int_equal(send_in_pieces(harness, LAN, outbound(i), 0), 3);
        assert_int_equal(send_in_pieces(harness, WAN, answer(outbound(i)), 0), 3);
    }
    stop(harness);
}

TEST(a_reload_ends_the_flows_that_it_forbids_and_no_others)
{
    static const char *const afterwards[] = {
        NAT RULES("{source: 192.0.2.7, deny: all}, {destination: 192.0.2.7, deny: all}, {from: "
                  "wan, allow: all}"),
        NAT RULES("{source: 192.0.2.9, allow: all}"),
    };

    for (unsigned i = 0; i < ARRAY_SIZE(afterwards); i++) {
        struct harness *harness = start(state, NAT RULES("{from: wan, allow: all}"));
        struct connection kept =
            open_from(harness, WAN, LAN, first(TCP, "192.0.2.9", 9, INSIDER, 22));
        struct connection routed =
            open_from(harness, WAN, LAN, first(TCP, OUTSIDER, 9, INSIDER, 22));
        struct connection translated[] = {
            open_from(harness, WAN, WEB, first(TCP, OUTSIDER, 9, "203.0.113.10", 2222)),
            open_from(harness, WAN, WEB, first(TCP, OUTSIDER, 9, "203.0.113.10", 80)),
            open_from(harness, WAN, WEB, first(TCP, OUTSIDER, 9, "203.0.113.130", 80)),
            open_from(harness, LAN, WAN, first(TCP, INSIDER, 4000, OUTSIDER, 80)),
        };

        reload(harness, afterwards[i]);
        assert_int_equal(harness->sent.count, i ? 2 : 10);
        for (unsigned j = 0; j < harness->sent.count; j++)
            assert_true(harness_sent(harness, j).flags & TCP_RST);
        assert_carries(harness, &kept);
        assert_dropped(harness, WAN, routed.request, i ? DROP_NO_RULE : DROP_FIREWALL);
        for (unsigned j = 0; i && j < ARRAY_SIZE(translated); j++)
            assert_carries(harness, &translated[j]);
        stop(harness);
    }
}

TEST(no_packet_slips_through_before_the_review_has_reached_its_flow)
{
    struct harness *harness = start(state, WAY_OUT);
    struct connection connection;

    for (uint16_t port = 1; port < 1000; port++)
        connection = open_from(harness, LAN, WAN, first(UDP, INSIDER, port, OUTSIDER, 53));
    harness_reload(harness, SITE, TEARDOWN_GRACEFUL);
    assert_dropped(harness, WAN, connection.reply, DROP_NO_RULE);
    assert_int_equal(harness_counters(harness).flows_active, 0);
    stop(harness);
}

TEST(a_flow_moves_to_a_standby_only_if_the_rules_let_it_leave_there)
{
    struct harness *harness =
        start(state, SITE_PORTS "routes: [{to: 0.0.0.0/0, via: 198.51.100.254},\n"
                                "         {to: 0.0.0.0/0, via: 198.51.101.254, metric: 1}]\n" RULES(
                                    "{to: wan, allow: all}, {to: wan2, allow: tcp/22}"));
    struct connection moves = open_from(harness, LAN, WAN, first(TCP, INSIDER, 9, OUTSIDER, 22));
    struct connection barred = open_from(harness, LAN, WAN, first(TCP, INSIDER, 9, OUTSIDER, 80));

    compiler_runtime(harness->compiler)->gateways.link_down[WAN] = true;
    reload(harness, NULL);
    moves.out = WAN2;
    assert_carries(harness, &moves);
    assert_dropped(harness, LAN, barred.request, DROP_NO_RULE);
    stop(harness);
}

TEST(a_rule_keeps_its_counter_when_others_come_and_go)
{
    struct harness *harness = start(state, SITE RULES("{deny: udp}, {name: web, deny: tcp/80}"));

    send_on(harness, LAN, outbound(0));
    send_on(harness, LAN, outbound(FAMILIES));
    send_on(harness, LAN, outbound(FAMILIES));
    reload(harness,
           SITE RULES("{deny: gre}, {name: web, deny: tcp/80-81}, {deny: udp}, {deny: udp}"));
    for (unsigned number = 1; number <= 4; number++)
        assert_int_equal(hits(harness, number), (number - 1) % 3);
    stop(harness);
}

#define TWO_UPLINKS SITE RULES("{from: lan, allow: all}, {from: wan2, allow: tcp/22}, {deny: all}")

static void open_every_kind(struct harness *harness, struct connection connections[EVERY_KIND + 1])
{
    for (unsigned i = 0; i < EVERY_KIND; i++)
        connections[i] = open_from(harness, LAN, WAN, outbound(i));

    /* It comes in where no route leads back, so only its record says which rule applies. */
    struct packet_spec syn = pass(harness, WAN2, LAN, first(TCP, OUTSIDER, 9, INSIDER, 22));
    struct packet_spec ack = answer(pass(harness, LAN, WAN, answer(syn)));

    connections[EVERY_KIND] =
        (struct connection){WAN, LAN, ack, answer(pass(harness, WAN2, LAN, ack))};
}

TEST(routed_flows_go_on_after_a_restart_and_at_another_node)
{
    struct harness *harness = start(state, TWO_UPLINKS), *peer = start(state, TWO_UPLINKS);
    struct harness *restarted = harness_start(&(struct harness_plan){TWO_UPLINKS, .workers = 2});
    struct connection connections[EVERY_KIND + 1];

    harness_join(harness);
    harness_join(peer);
    /* Until then, a datagram waits while the peer is asked for its flow. */
    harness_settle(harness, HOUR_MS);
    open_every_kind(harness, connections);
    harnesses_exchange(harness, peer);
    harness_restore(restarted, harness);
    for (unsigned i = 0; i <= EVERY_KIND; i++) {
        assert_carries(restarted, &connections[i]);
        assert_carries(peer, &connections[i]);
    }
    assert_int_equal(hits(restarted, 1) + hits(peer, 1), 0);
    harness_stop(harness);
    harness_stop(peer);
    stop(restarted);
}

TEST(a_node_carries_no_copy_that_its_own_rules_forbid)
{
    struct harness *harness = start(state, WAY_OUT),
                   *peer = start(state, SITE RULES("{deny: all}"));

    harness_join(harness);
    harness_join(peer);
    harness_settle(harness, HOUR_MS);

    struct connection connection = open_from(harness, LAN, WAN, outbound(FAMILIES));

    harnesses_exchange(harness, peer);
    assert_int_equal(harness_counters(peer).flows_active, 1);
    assert_dropped(peer, WAN, connection.reply, DROP_FIREWALL);
    harness_stop(harness);
    harness_stop(peer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BY_WORKERS(allow_routes_a_connection_unchanged_and_only_its_replies_come_back, NULL),
        BY_WORKERS(an_icmp_error_follows_its_connection_and_no_other_gets_in, NULL),
        BY_WORKERS(the_first_match_decides_and_what_matches_nothing_is_treated_as_before, NULL),
        BY_WORKERS(allow_lets_nothing_out_that_source_nat_cannot_translate, NULL),
        BY_WORKERS(a_segment_opens_nothing_and_a_forged_source_neither_opens_nor_joins, NULL),
        BY_WORKERS(rules_see_the_real_address_and_port_behind_every_translation, NULL),
        BY_WORKERS(a_run_of_syns_gets_cookies_only_for_the_clients_that_may_connect, NULL),
        BY_WORKERS(a_proxied_connection_is_not_passed_on_to_a_backend_that_is_denied, NULL),
        BY_WORKERS(a_mapping_lets_in_only_what_the_rules_do_from_outside_and_by_hairpin, NULL),
        BY_WORKERS(a_reload_reaches_a_hairpin_whose_client_is_silent, NULL),
        BY_WORKERS(fragments_are_judged_as_their_datagram_is, NULL),
        BY_WORKERS(a_reload_ends_the_flows_that_it_forbids_and_no_others, NULL),
        BY_WORKERS(no_packet_slips_through_before_the_review_has_reached_its_flow, NULL),
        BY_WORKERS(a_flow_moves_to_a_standby_only_if_the_rules_let_it_leave_there, NULL),
        BY_WORKERS(a_rule_keeps_its_counter_when_others_come_and_go, NULL),
        BY_WORKERS(routed_flows_go_on_after_a_restart_and_at_another_node, NULL),
        BY_WORKERS(a_node_carries_no_copy_that_its_own_rules_forbid, NULL),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
