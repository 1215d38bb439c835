/* A new flow goes on to another backend when its own refuses it or stays silent. */
#include "retry_site.h"

static const char *const ways[] = {
    WEB(FULLNAT),
    WEB("mode: dnat, " THREE),
    WEB6("mode: dnat, " THREE6),
    WEB("pool: local, " THREE6),
    WEB6(FULLNAT),
    WEB("client-address: proxy-v2, " FULLNAT),
    WEB("client-address: toa, scheduler: round-robin, " FULLNAT),
    WEB("persistence: 1m, scheduler: least-connections, " FULLNAT),
    WEB("mode: dnat, scheduler: source-hash, reply-via: sender, " THREE) "firewall: [{from: wan, "
                                                                         "allow: all}]",
};

#define FOR_EACH_WAY()                                                                            \
    for (unsigned way = 0; way < 2 * RTE_DIM(ways) && (start(ways[way / 2], 1 + way % 2 * 2), 1); \
         way++)

static void assert_has_clients_options(struct packet_spec syn)
{
    assert_int_equal(syn.flags & TCP_CONTROL, TCP_SYN);
    assert_int_equal(number_at(packet_spec_option(&syn, OPTION_MSS), 2), MSS);
    assert_int_equal(*packet_spec_option(&syn, OPTION_SCALE), SCALE);
    assert_int_equal(number_at(packet_spec_option(&syn, OPTION_TIMESTAMP), 4), TSVAL);
    assert_non_null(packet_spec_option(&syn, OPTION_SACK_PERMITTED));
}

TEST(a_refused_syn_goes_on_with_its_options_and_the_failures_count_once_it_is_served)
{
    FOR_EACH_WAY()
    {
        for (uint16_t port = 5000; port < 5008; port++) {
            struct packet_spec first = harness_pass(harness, WAN, syn_from(port));
            struct backend_account before = account_of(backend_of(first));
            struct packet_spec second = refuse(first), third;

            assert_has_clients_options(second);
            assert_has_clients_options(third = turn_away(second));
            assert_int_equal(
                1 << backend_of(first) | 1 << backend_of(second) | 1 << backend_of(third), 7);
            assert_int_equal(account_of(backend_of(first)).failures, before.failures + 1);
            assert_int_equal(account_of(backend_of(first)).streak, before.streak);
            accept_syn(third, syn_from(port));
            assert_int_equal(account_of(backend_of(first)).streak, before.streak + 1);
            assert_true(port > 5000 || account_of(backend_of(second)).cause == CONNECT_UNREACHABLE);
            assert_int_equal(account_of(backend_of(third)).streak, 0);
        }
        assert_int_equal(harness_events(harness, SERVICE_EVENT_RETRY_SUCCEEDED), 8);
        assert_int_equal(harness_counters(harness).flows_created, 8);
        assert_int_equal(
            harness_counters(harness).flows_active - harness_counters(harness).flows_closed, 8);
    }
}

TEST(a_port_that_is_closed_everywhere_resets_the_client_and_blames_nobody)
{
    FOR_EACH_WAY()
    {
        struct packet_spec reset =
            refuse(refuse(refuse(harness_pass(harness, WAN, syn_from(5000)))));

        assert_true(went_to(WAN));
        assert_int_equal(reset.flags, TCP_RST | TCP_ACK);
        assert_int_equal(reset.ack, CLIENT_ISN + 1);
        assert_int_equal(streaks(), 0);
        reset = turn_away(turn_away(turn_away(harness_pass(harness, WAN, syn_from(5001)))));
        assert_true(went_to(WAN) && packet_spec_is_error(&reset));
    }
}

TEST(a_silent_backend_is_passed_over_and_its_late_answers_stay_inside)
{
    FOR_EACH_WAY()
    {
        for (uint16_t port = 5000; port < 5004; port++) {
            struct packet_spec client = syn_from(port), first = harness_pass(harness, WAN, client);
            struct packet_spec second = ignore(first, client, 2000);

            assert_int_not_equal(backend_of(second), backend_of(first));
            assert_has_clients_options(second);
            assert_int_equal(harness_pass(harness, LAN, packet_spec_answer(first)).flags, TCP_RST);
            assert_true(went_to(LAN));
            assert_int_equal(send_unreachable(first, UINT16_MAX), 0);
            accept_syn(second, client);
            assert_int_equal(account_of(backend_of(first)).cause, CONNECT_SILENT);
        }
    }
}

TEST(a_slow_backend_keeps_its_client_and_the_last_has_all_the_time)
{
    FOR_EACH_WAY()
    {
        struct packet_spec client = syn_from(5000), syn = harness_pass(harness, WAN, client);

        assert_int_equal(backend_of(ignore(syn, client, 1700)), backend_of(syn));
        accept_syn(syn, client);
        client = syn_from(5001);
        syn = refuse(refuse(harness_pass(harness, WAN, client)));
        assert_int_equal(backend_of(ignore(syn, client, 20 * SECOND_MS)), backend_of(syn));
        accept_syn(syn, client);
        assert_int_equal(harness_events(harness, SERVICE_EVENT_BACKEND_RETRY), 2);
    }
}

TEST(a_backend_that_does_not_resolve_or_has_no_route_is_passed_over)
{
    static const char *const firsts[] = {"10.0.0.11", "'fd77::b'"};

    for (size_t i = 0; i < RTE_DIM(firsts); i++) {
        char *settings = xasprintf(
            "ports: {lan: {device: 'tap:lan', addresses: [10.0.0.1/16]}}\n"
            "neighbors: {10.0.0.12: '02:00:00:00:00:0c', 10.0.0.254: '02:00:00:00:00:fe'}\n"
            "routes: [{to: 0.0.0.0/0, via: 10.0.0.254}]\nkernel-routes: {table: 100}\n"
            "pools: {local: {addresses: [10.0.0.100, 'fd00::100']}}\n"
            "services: {web: {listen: '203.0.113.1:80', pool: local,\n"
            "                 backends: [%s, {address: 10.0.0.12, backup: true}]}}\n",
            firsts[i]);
        struct packet_spec client, syn = {0};

        stop();
        is_ipv6 = false;
        harness = harness_start(
            &(struct harness_plan){.settings = settings, .workers = 1, .online = true});
        free(settings);
        client = syn_from(5000);
        for (unsigned age = 0; age < 2000; age += STEP_MS, harness_settle(harness, STEP_MS))
            if (age % 1000 == 0)
                harness_send(harness, LAN, &client);
        for (unsigned at = 0; at < harness->sent.count && syn.flags != TCP_SYN; at++)
            frame_read(&harness->sent.items[at], &syn);
        assert_int_equal(backend_of(syn), 1);
        harness_pass(harness, LAN,
                     packet_spec_answer(harness_pass(harness, LAN, packet_spec_answer(syn))));
        assert_int_equal(account_of(0).cause, CONNECT_UNRESOLVED);
    }
}

TEST(ecn_mptcp_and_fast_open_reach_the_next_backend_and_the_mss_stays_clamped)
{
    start(WEB(FULLNAT), 1);
    harness->config->ports.items[WAN].options.clamp_mss = 1200;
    harness_reload(harness, NULL, TEARDOWN_NOW);

    struct packet_spec syn = syn_from(5000);

    syn.flags |= TCP_ECE | TCP_CWR;
    packet_spec_add_option(&syn, OPTION_MPTCP, 2, 0x0101, 0);
    packet_spec_add_option(&syn, OPTION_FAST_OPEN, 8, 0x11223344, 0x55667788);
    syn = refuse(refuse(harness_pass(harness, WAN, syn)));
    assert_int_equal(syn.flags, TCP_SYN | TCP_ECE | TCP_CWR);
    assert_int_equal(number_at(packet_spec_option(&syn, OPTION_MPTCP), 2), 0x0101);
    assert_int_equal(number_at(packet_spec_option(&syn, OPTION_FAST_OPEN) + 4, 4), 0x55667788);
    assert_int_equal(number_at(packet_spec_option(&syn, OPTION_MSS), 2), 1200);
    assert_int_equal(*packet_spec_option(&syn, OPTION_SCALE), SCALE);
}

TEST(only_a_reset_that_acknowledges_the_syn_moves_the_flow)
{
    start(WEB(FULLNAT), 1);

    struct packet_spec syn = harness_pass(harness, WAN, syn_from(5000));
    struct packet_spec reset = {tuple_reversed(&syn.tuple), .ack = syn.seq + 2,
                                .flags = TCP_RST | TCP_ACK};

    assert_int_equal(harness_send(harness, LAN, &reset), 0);
    reset.ack--;
    reset.flags = TCP_RST;
    assert_int_equal(harness_send(harness, LAN, &reset), 0);
    accept_syn(syn, syn_from(5000));
}

TEST(retries_can_be_limited_and_turned_off)
{
    start(WEB("retries: 1, " FULLNAT), 1);
    refuse(refuse(harness_pass(harness, WAN, syn_from(5000))));
    assert_true(went_to(WAN));
    start(WEB("retries: 0, " FULLNAT), 1);
    refuse(harness_pass(harness, WAN, syn_from(5000)));
    assert_true(went_to(WAN));
}

TEST(forged_syns_are_at_most_tripled_and_blame_nobody)
{
    enum { SYNS = 3000, ALLOWANCE = 256 };
    unsigned at_backends = 0;

    start(WEB("pool: local, backends: [10.0.0.11, 10.0.0.12, 10.0.0.13, 10.0.0.14, 10.0.0.15, "
              "10.0.0.16, 10.0.0.17, 10.0.0.18]"),
          1);
    for (unsigned port = 1; port <= SYNS; port++)
        for (struct packet_spec syn = harness_pass(harness, WAN, syn_from(port)); went_to(LAN);
             syn = refuse(syn))
            at_backends++;
    assert_in_range(at_backends, 3 * SYNS, 3 * SYNS + ALLOWANCE);
    assert_int_not_equal(harness_events(harness, SERVICE_EVENT_RETRY_WITHHELD), 0);

    /* Another backend answers, but no client does. */
    start(WEB(FULLNAT), 1);
    for (uint16_t port = 1; port <= 100; port++)
        harness_pass(harness, LAN,
                     packet_spec_answer(refuse(harness_pass(harness, WAN, syn_from(port)))));
    assert_int_equal(streaks(), 0);

    /* Nobody answers, and nothing is repeated. */
    harness_pass(harness, WAN, syn_from(5000));
    harness->sent.count = 0;
    for (unsigned step = 0; step < 100; step++)
        harness_settle(harness, 100);
    assert_int_equal(harness->sent.count, 0);
}

TEST(a_backend_is_not_passed_over_before_it_has_ignored_a_syn_of_weirs_making)
{
    start(WEB(FULLNAT), 1);

    struct packet_spec client = syn_from(5000), syn;

    client.ttl = 2;
    syn = harness_pass(harness, WAN, client);
    harness_settle(harness, 5 * SECOND_MS);
    harness_pass(harness, WAN, client);
    harness->sent.count = 0;
    harness_settle(harness, 5 * SECOND_MS);
    assert_int_equal(harness->sent.count, 1);
    assert_int_equal(backend_of(harness_sent(harness, 0)), backend_of(syn));
    assert_in_range(harness_sent(harness, 0).ttl, 32, UINT8_MAX);
}

TEST(the_firewall_judges_the_next_backend_too)
{
    start(
        WEB("pool: local, backends: [10.0.0.11, {address: 10.0.0.12, backup: true}]") "firewall: "
                                                                                      "[{"
                                                                                      "destination:"
                                                                                      " 10.0.0.12, "
                                                                                      "deny: all}]",
        1);

    struct packet_spec syn = harness_pass(harness, WAN, syn_from(5000));

    assert_int_equal(
        harness_send(harness, LAN,
                     &(struct packet_spec){tuple_reversed(&syn.tuple), .ack = syn.seq + 1,
                                           .flags = TCP_RST | TCP_ACK}),
        0);
    assert_int_equal(harness_counters(harness).flows_active, 0);
}

static unsigned direct_backend(uint16_t port)
{
    unsigned count;
    const struct flow_view *flow = harness_flows(harness, &count);

    while (flow->tuples[ORIGINAL].src_port != htons(port))
        flow++;
    return flow->tuples[REPLY].src.bytes[15] - 11;
}

static unsigned repeat_after(uint16_t port, unsigned ms)
{
    harness_settle(harness, ms);
    harness_pass(harness, WAN, syn_from(port));
    return direct_backend(port);
}

static void acknowledge_unseen_answer(uint16_t port)
{
    harness_pass(harness, WAN, packet_spec_answer(packet_spec_answer(syn_from(port))));
}

TEST(under_direct_return_two_repeats_move_a_flow_from_a_backend_that_accepts_nobody)
{
    static const char *const modes[] = {WEB("mode: dsr, scheduler: source-hash, " THREE),
                                        WEB("mode: ipip, scheduler: source-hash, " THREE),
                                        WEB("mode: gue, scheduler: source-hash, " THREE)};

    for (size_t i = 0; i < RTE_DIM(modes); i++) {
        start(modes[i], 2);

        unsigned first = repeat_after(5000, 0);

        assert_int_equal(repeat_after(5000, 1000), first);
        assert_int_equal(repeat_after(5001, 0), first);
        acknowledge_unseen_answer(5001);
        assert_int_equal(repeat_after(5000, 2000), first);
        assert_int_not_equal(repeat_after(5000, 4000), first);
        acknowledge_unseen_answer(5000);
        assert_int_equal(harness_events(harness, SERVICE_EVENT_RETRY_SUCCEEDED), 1);
        assert_int_equal(account_of(first).failures, 1);
        assert_int_equal(streaks(), 0);
    }
}

TEST(a_refused_datagram_goes_to_the_next_backend_if_the_error_quotes_all_of_it)
{
    static const char *const modes[] = {
        WEB("protocol: udp, " FULLNAT), WEB("protocol: udp, mode: dnat, reply-via: sender, " THREE),
        WEB("protocol: udp, one-packet: true, pool: local, " THREE6),
        WEB6("protocol: udp, " FULLNAT)};

    for (size_t i = 0; i < 2 * RTE_DIM(modes); i++) {
        start(modes[i / 2], 1 + i % 2 * 2);

        struct packet_spec query = {syn_from(5000).tuple, .data = (const uint8_t *)"question",
                                    .data_size = 8};

        query.tuple.protocol = IPPROTO_UDP;

        struct packet_spec first = harness_pass(harness, WAN, query), second;
        struct backend_account before = account_of(backend_of(first));

        second = turn_away(first);
        assert_int_not_equal(backend_of(second), backend_of(first));
        assert_memory_equal(second.data, "question", second.data_size);
        assert_int_equal(second.data_size, 8);
        second = harness_pass(harness, LAN,
                              (struct packet_spec){.tuple = tuple_reversed(&second.tuple)});
        assert_true(went_to(WAN));
        assert_int_equal(account_of(backend_of(first)).streak, before.streak + 1);

        query.tuple.src_port++;
        second = turn_away(turn_away(turn_away(harness_pass(harness, WAN, query))));
        assert_true(went_to(WAN) && packet_spec_is_error(&second));
    }
    start(modes[0], 1);

    struct packet_spec large = {syn_from(5000).tuple, .data_size = 1200}, first;

    large.tuple.protocol = IPPROTO_UDP;
    assert_int_equal(send_unreachable(first = harness_pass(harness, WAN, large), 548), 0);
    assert_int_not_equal(backend_of(harness_pass(harness, WAN, large)), backend_of(first));
}

#define TWO "backends: [10.0.0.12, 10.0.0.13]"

/* Returns the SYN of a client that has got the first backend. */
static struct packet_spec syn_for_first_backend(void)
{
    uint16_t port = 5000;

    while (backend_of(harness_pass(harness, WAN, syn_from(port))) != 0)
        port++;
    return syn_from(port);
}

TEST(a_handshake_moves_on_when_its_silent_backend_is_removed_or_weir_restarts)
{
    static const char *const files[][2] = {{WEB(FULLNAT), WEB("pool: local, " TWO)},
                                           {WEB("mode: dnat, " THREE), WEB("mode: dnat, " TWO)}};
    enum { REMOVED, REMOVED_NOW, RESTARTED, CHANGES };

    for (unsigned i = 0; i < 2 * RTE_DIM(files) * CHANGES; i++) {
        start(files[i / 2 % 2][0], 1 + i % 2 * 2);

        struct packet_spec client = syn_for_first_backend();
        struct harness *before = harness;

        if (i / 4 == RESTARTED) {
            harness = harness_start(&(struct harness_plan){files[i / 2 % 2][0], .workers = 2});
            harness_restore(harness, before);
            harness_stop(before);
        } else {
            harness_reload(harness, files[i / 2 % 2][1],
                           i / 4 == REMOVED ? TEARDOWN_GRACEFUL : TEARDOWN_NOW);
        }
        harness->sent.count = 0;
        harness_settle(harness, 1000);
        for (unsigned at = 0; at < harness->sent.count; at++)
            assert_false(tuple_equal((struct tuple[]){harness_sent(harness, at).tuple},
                                     (struct tuple[]){tuple_reversed(&client.tuple)}));

        struct packet_spec syn = harness_pass(harness, WAN, client);

        if (backend_of(syn) == 0 && i / 4 == RESTARTED)
            syn = ignore(syn, client, 2000);
        assert_int_not_equal(backend_of(syn), 0);
        accept_syn(syn, client);
    }
}

TEST(a_datagram_passes_over_a_backend_that_does_not_resolve)
{
    static const char settings[] =
        "ports: {lan: {device: 'tap:lan', addresses: [10.0.0.1/16]}}\n"
        "neighbors: {10.0.0.12: '02:00:00:00:00:0c'}\n"
        "pools: {local: {addresses: [10.0.0.100]}}\n"
        "services: {dns: {listen: '203.0.113.1:80', protocol: udp, pool: local,\n"
        "                 backends: [10.0.0.11, {address: 10.0.0.12, backup: true}]}}\n";

    stop();
    is_ipv6 = false;
    harness = harness_start(&(struct harness_plan){settings, .workers = 1, .online = true});

    struct packet_spec query = {syn_from(5000).tuple, .data_size = 8}, sent = {0};

    query.tuple.protocol = IPPROTO_UDP;
    harness_send(harness, LAN, &query);
    for (unsigned age = 0; age < 4000; age += STEP_MS)
        harness_settle(harness, STEP_MS);
    /* The client's repeat, and then other clients' first. */
    for (unsigned i = 0; i < 3; i++, query.tuple.src_port++) {
        assert_int_not_equal(harness_send(harness, LAN, &query), 0);
        assert_true(frame_read(&harness->sent.items[harness->sent.count - 1], &sent));
        assert_int_equal(backend_of(sent), 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(
            a_refused_syn_goes_on_with_its_options_and_the_failures_count_once_it_is_served, end),
        cmocka_unit_test_teardown(
            a_port_that_is_closed_everywhere_resets_the_client_and_blames_nobody, end),
        cmocka_unit_test_teardown(a_silent_backend_is_passed_over_and_its_late_answers_stay_inside,
                                  end),
        cmocka_unit_test_teardown(a_slow_backend_keeps_its_client_and_the_last_has_all_the_time,
                                  end),
        cmocka_unit_test_teardown(a_backend_that_does_not_resolve_or_has_no_route_is_passed_over,
                                  end),
        cmocka_unit_test_teardown(
            ecn_mptcp_and_fast_open_reach_the_next_backend_and_the_mss_stays_clamped, end),
        cmocka_unit_test_teardown(only_a_reset_that_acknowledges_the_syn_moves_the_flow, end),
        cmocka_unit_test_teardown(retries_can_be_limited_and_turned_off, end),
        cmocka_unit_test_teardown(forged_syns_are_at_most_tripled_and_blame_nobody, end),
        cmocka_unit_test_teardown(
            a_backend_is_not_passed_over_before_it_has_ignored_a_syn_of_weirs_making, end),
        cmocka_unit_test_teardown(
            a_handshake_moves_on_when_its_silent_backend_is_removed_or_weir_restarts, end),
        cmocka_unit_test_teardown(a_datagram_passes_over_a_backend_that_does_not_resolve, end),
        cmocka_unit_test_teardown(the_firewall_judges_the_next_backend_too, end),
        cmocka_unit_test_teardown(
            under_direct_return_two_repeats_move_a_flow_from_a_backend_that_accepts_nobody, end),
        cmocka_unit_test_teardown(
            a_refused_datagram_goes_to_the_next_backend_if_the_error_quotes_all_of_it, end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
