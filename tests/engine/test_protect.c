/* The SYN proxy for routed servers, with one worker and with three. */
#include "rig/by_workers.h"
#include "rig/flow_transfer.h"

enum { TCP = IPPROTO_TCP, UDP = IPPROTO_UDP, CLIENT_ISN = 1000, SYN_RATE = 600 };

#define SITE                                                                                \
    "memory: {flows: 8192}\n"                                                               \
    "ports:\n"                                                                              \
    "  lan: {device: 'tap:lan', addresses: [203.0.0.1/16, '2001:db8:10::1/64']}\n"          \
    "  wan: {device: 'tap:wan', addresses: [198.51.100.1/24, '2001:db8:1::1/64']}\n"        \
    "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}, {to: '::/0', via: '2001:db8:1::fe'}]\n" \
    "services: {web: {listen: '203.0.0.9:80', mode: dnat, backends: [203.0.0.10]}}\n"

#define PROTECT(settings)                                                              \
    SITE "protect: {all: {to: [203.0.0.0/16, 192.0.2.0/24, '2001:db8:10::/64'], out: " \
         "wan, " settings "}}\n"

#define AUTO PROTECT("synproxy-auto: {syn-rate: 600, half-open: 900}")
#define ALWAYS PROTECT("synproxy: always")

#define CLIENT "198.18.0.7"
#define SERVER "203.0.113.5"
#define NEIGHBOR "203.0.113.6"

static struct harness *harness;
static uint16_t next_port;

/* The next bare ACK of each end. */
struct call {
    struct packet_spec client, server;
    bool proxied;
};

static void start(void **state, const char *settings)
{
    harness = harness_start(&(struct harness_plan){settings, .workers = *(unsigned *)*state});
    next_port = 1024;
}

static int stop(void **state __attribute__((unused)))
{
    harness_assert_drains(harness);
    harness_stop(harness);
    return 0;
}

static void reload(const char *settings)
{
    harness_reload(harness, settings, TEARDOWN_GRACEFUL);
    harness_settle(harness, 0);
}

static struct packet_spec first(unsigned protocol, const char *src, const char *dst)
{
    return (struct packet_spec){
        {addr_of(src), addr_of(dst), htons(next_port++), htons(443), protocol},
        .seq = CLIENT_ISN,
        .window = UINT16_MAX,
        .flags = protocol == TCP ? TCP_SYN : 0};
}

static unsigned give(unsigned device, struct packet_spec packet)
{
    return harness_send(harness, device, &packet);
}

static uint64_t dropped(enum drop reason)
{
    return harness_counters(harness).drops[reason];
}

static struct packet_spec sent_to(unsigned device)
{
    for (unsigned i = 0; i < harness->sent.count; i++)
        if (harness->sent.items[i].device == device)
            return harness_sent(harness, i);
    fail_msg("nothing left by device %u", device);
    return (struct packet_spec){0};
}

/* The server names `mss`. */
static struct call connect_with(struct packet_spec syn, uint16_t mss)
{
    packet_spec_add_option(&syn, OPTION_MSS, 2, 1460, 0);

    struct packet_spec heard = harness_pass(harness, WAN, syn);
    struct call call = {.proxied = heard.flags & TCP_ACK};

    if (call.proxied)
        heard = harness_pass(harness, WAN, call.client = packet_spec_answer(heard));
    assert_true(heard.flags == TCP_SYN && tuple_equal(&heard.tuple, &syn.tuple));
    heard = packet_spec_answer(heard);
    packet_spec_add_option(&heard, OPTION_MSS, 2, mss, 0);
    heard = harness_pass(harness, LAN, heard);
    if (!call.proxied)
        heard = harness_pass(harness, WAN, call.client = packet_spec_answer(heard));
    call.server = packet_spec_answer(heard);
    return call;
}

static struct call connect_to(const char *server)
{
    return connect_with(first(TCP, CLIENT, server), 1460);
}

/* Each end gets a byte, in its own numbering. */
static void assert_talks(struct call *call)
{
    struct packet_spec *ends[] = {&call->client, &call->server};

    for (unsigned i = 0; i < 2; i++) {
        struct packet_spec data = *ends[i], *receiver = ends[!i];

        data.data_size = 1;

        struct packet_spec heard = harness_pass(harness, i ? LAN : WAN, data);

        assert_true(tuple_equal(&heard.tuple, &data.tuple));
        assert_int_equal(heard.seq, receiver->ack++);
        assert_int_equal(heard.ack, receiver->seq);
        ends[i]->seq++;
    }
}

/* In bursts, to `spread` addresses from `server` on. Returns how many reached a server. */
static unsigned flood(const char *server, unsigned spread, unsigned count)
{
    static struct frame frames[BURST_MAX];
    unsigned passed = 0;

    for (unsigned sent = 0; sent < count;) {
        unsigned burst = 0;

        for (; burst < BURST_MAX && sent < count; burst++, sent++) {
            struct packet_spec syn = first(TCP, "198.19.0.1", server);

            syn.tuple.dst = addr_add(&syn.tuple.dst, sent % spread);
            frame_write(&frames[burst], WAN, &syn);
        }
        harness->sent.count = 0;
        harness_give(harness, 0, frames, burst);
        harness_settle(harness, 0);
        assert_int_equal(harness->sent.count, burst);
        for (unsigned i = 0; i < burst; i++)
            passed += harness->sent.items[i].device == LAN;
    }
    return passed;
}

static struct flooded_servers flooded(void)
{
    struct flooded_servers servers = {0};

    engines_flooded_servers(harness->engines, harness->snapshot, harness->now_ms, &servers);
    return servers;
}

static void a_cookie_opens_any_port_of_either_family(void **state)
{
    start(state, ALWAYS);

    struct call calls[] = {connect_to(SERVER),
                           connect_with(first(TCP, "2001:db8:c::7", "2001:db8:10::5"), 1440)};

    for (unsigned i = 0; i < RTE_DIM(calls); i++) {
        assert_true(calls[i].proxied);
        assert_talks(&calls[i]);
    }
    assert_int_equal(flood("203.0.1.0", 500, 2000), 0);
    assert_int_equal(harness_counters(harness).flows_created, 2);
}

static void other_rules_and_weirs_own_address_get_no_cookie(void **state)
{
    static struct frame frames[4];
    static const char *const targets[] = {SERVER, "203.0.0.1", "203.0.0.9", "192.0.2.1"};

    start(state, ALWAYS);
    for (unsigned round = 1; round <= 8; round++) {
        for (unsigned i = 0; i < RTE_DIM(targets); i++)
            frame_write(&frames[i], WAN, (struct packet_spec[]){first(TCP, CLIENT, targets[i])});
        harness->sent.count = 0;
        harness_give(harness, 0, frames, RTE_DIM(frames));
        harness_settle(harness, 0);
        assert_int_equal(harness->sent.count, 1);
        assert_int_equal(dropped(DROP_NO_RULE), 2 * round);
        assert_int_equal(dropped(DROP_NO_ROUTE), round);
    }
}

static void the_servers_own_connections_and_other_protocols_pass(void **state)
{
    start(state, ALWAYS);

    struct packet_spec syn_ack =
        packet_spec_answer(harness_pass(harness, LAN, first(TCP, SERVER, CLIENT)));

    assert_int_equal(harness_pass(harness, WAN, syn_ack).seq, syn_ack.seq);
    for (unsigned protocol = 0; protocol < 2; protocol++) {
        harness_pass(harness, WAN, first(protocol ? UDP : IPPROTO_GRE, CLIENT, SERVER));
        harness_pass(harness, LAN, first(protocol ? UDP : IPPROTO_GRE, SERVER, CLIENT));
    }
    assert_int_equal(harness_counters(harness).flows_created, 1);
}

static void a_protected_source_is_believed_only_from_inside(void **state)
{
    start(state, ALWAYS);
    assert_int_equal(give(WAN, first(UDP, NEIGHBOR, SERVER)), 0);
    assert_int_equal(give(LAN, first(UDP, "192.0.2.1", CLIENT)), 0);
    assert_int_equal(dropped(DROP_REVERSE_PATH), 2);
    assert_int_equal(give(LAN, first(UDP, "198.18.9.9", CLIENT)), 0);
}

static void neither_a_stray_segment_nor_a_fragmented_syn_reaches_a_server(void **state)
{
    struct frames pieces = {0};
    struct frame whole;

    start(state, ALWAYS);

    struct packet_spec segment = first(TCP, CLIENT, SERVER);

    segment.data_size = 200;
    frame_write(&whole, WAN, &segment);
    frame_fragment(&whole, 100, 1, &pieces);
    harness_give(harness, 0, pieces.items, pieces.count);
    harness_settle(harness, 0);
    free(pieces.items);
    for (unsigned i = 0; i < harness->sent.count; i++)
        assert_int_equal(harness->sent.items[i].device, WAN);
    for (unsigned i = 0; i < 3; i++) {
        segment.flags = (uint8_t[]){TCP_ACK, TCP_RST, TCP_SYN | TCP_ACK}[i];
        assert_int_equal(give(WAN, segment), 0);
    }
    assert_int_equal(dropped(DROP_BAD_COOKIE), 1);
}

static void a_closed_port_gets_a_reset(void **state)
{
    start(state, ALWAYS);

    struct packet_spec ack =
        packet_spec_answer(harness_pass(harness, WAN, first(TCP, CLIENT, SERVER)));
    struct packet_spec refusal = packet_spec_answer(harness_pass(harness, WAN, ack));

    refusal.flags = TCP_RST | TCP_ACK;
    give(LAN, refusal);
    assert_true(sent_to(WAN).flags & TCP_RST);
    assert_int_equal(sent_to(WAN).seq, ack.ack);
}

static uint32_t offered_mss(const char *server)
{
    struct packet_spec cookie = harness_pass(harness, WAN, first(TCP, CLIENT, server));

    return number_at(packet_spec_option(&cookie, OPTION_MSS), 2);
}

static void options_are_learned_for_each_server(void **state)
{
    start(state, ALWAYS);
    /* Enough for every worker to have had one. */
    for (unsigned i = 0; i < 40; i++)
        connect_with(first(TCP, CLIENT, SERVER), 1100);
    assert_int_equal(offered_mss(SERVER), 1100);
    assert_int_equal(offered_mss(NEIGHBOR), 1460);
}

static void auto_turns_on_for_the_flooded_address_alone_and_off_again(void **state)
{
    start(state, AUTO);

    struct call before = connect_to(SERVER);

    assert_false(before.proxied);
    assert_in_range(flood(SERVER, 1, 4 * SYN_RATE), SYN_RATE - 10, SYN_RATE + 10);
    for (unsigned second = 0; second < 8; second++) {
        assert_int_equal(flood(SERVER, 1, SYN_RATE), 0);
        assert_false(connect_to(NEIGHBOR).proxied);
        harness_settle(harness, SECOND_MS);
    }

    struct call during = connect_to(SERVER);
    struct flooded_servers servers = flooded();

    assert_true(during.proxied);
    assert_true(servers.count == 1 && addr_equal(servers.first, &during.client.tuple.dst));
    harness_settle(harness, 5 * SECOND_MS);
    assert_false(connect_to(SERVER).proxied);
    assert_int_equal(flooded().count, 0);
    assert_talks(&before);
    assert_talks(&during);
}

static void a_thin_flood_over_many_addresses_stops_filling_the_table(void **state)
{
    enum { ADDRESSES = 50, A_SECOND = 1500 };

    start(state, AUTO);
    for (unsigned second = 0; second < 8; second++) {
        unsigned passed = flood("203.0.1.0", ADDRESSES, A_SECOND);

        if (second > 2)
            assert_int_equal(passed, 0);
        for (unsigned i = 0; i < 20; i++)
            assert_false(connect_to(NEIGHBOR).proxied);
        harness_settle(harness, SECOND_MS);
    }
    assert_int_equal(flooded().count, ADDRESSES);
}

static void a_connection_that_is_older_than_the_rule_outlasts_a_flood(void **state)
{
    start(state, SITE "forwarding: true\n");

    struct call call = connect_to(SERVER);

    reload(AUTO);
    assert_talks(&call);
    flood(SERVER, 1, 4 * SYN_RATE);
    assert_true(connect_to(SERVER).proxied);
    assert_talks(&call);
}

/* Returns what the server gets when the client has sent a segment twice. */
static struct packet_spec challenge_after(struct packet_spec segment)
{
    segment.data_size = 100;
    assert_int_equal(give(WAN, segment), 0);
    assert_int_equal(give(WAN, segment), 1);
    return sent_to(LAN);
}

static void an_older_connection_goes_on_under_the_proxy_if_its_client_speaks_first(void **state)
{
    start(state, SITE "forwarding: true\n");

    struct call calls[] = {connect_to(SERVER),
                           connect_with(first(TCP, "2001:db8:c::7", "2001:db8:10::5"), 1440)};

    reload(ALWAYS);
    harness_settle(harness, 60 * MINUTE_MS);
    for (struct call *call = calls; call < calls + RTE_DIM(calls); call++) {
        struct packet_spec challenge = challenge_after(call->client);

        assert_true(tuple_equal(&challenge.tuple, &call->client.tuple));
        assert_true(challenge.flags == TCP_ACK && challenge.data_size == 0);
        assert_int_equal(challenge.seq, call->server.ack - 1);
        harness_pass(harness, LAN, call->server);
        assert_talks(call);
    }
}

static void a_second_challenge_acknowledges_what_the_client_does(void **state)
{
    start(state, ALWAYS);

    struct packet_spec segment = first(TCP, CLIENT, SERVER);

    segment.flags = TCP_ACK;
    segment.ack = 5000;
    assert_int_equal(challenge_after(segment).ack, 4999);
    for (unsigned i = 0; i < 4; i++)
        assert_int_equal(harness_pass(harness, WAN, segment).ack, 5000);
}

static void a_challenge_resets_no_client_whose_answer_to_a_cookie_was_lost(void **state)
{
    start(state, ALWAYS);

    struct packet_spec ack =
        packet_spec_answer(harness_pass(harness, WAN, first(TCP, CLIENT, SERVER)));
    struct packet_spec later = ack;

    later.seq += 1000;

    struct packet_spec challenge = challenge_after(later);
    struct packet_spec reset = {tuple_reversed(&ack.tuple), .seq = challenge.ack, .flags = TCP_RST};

    assert_int_equal(harness_pass(harness, LAN, reset).seq, ack.ack - 1);
    assert_int_equal(harness_counters(harness).flows_created, 0);
    assert_int_equal(harness_pass(harness, WAN, ack).flags, TCP_SYN);
}

/* Each of `count` ACKs comes `times` times. Returns how many packets reached a server. */
static unsigned flood_acks(const char *server, unsigned spread, unsigned count, unsigned times)
{
    unsigned passed = 0;

    for (unsigned i = 0; i < count; i++) {
        struct packet_spec ack = first(TCP, "198.19.0.1", server);

        ack.flags = TCP_ACK;
        ack.tuple.dst = addr_add(&ack.tuple.dst, i % spread);
        for (unsigned time = 0; time < times; time++)
            passed += give(WAN, ack);
    }
    return passed;
}

static void an_ack_flood_opens_no_flow_and_draws_few_challenges(void **state)
{
    start(state, SITE "forwarding: true\n");

    struct call call = connect_to(NEIGHBOR);

    reload(ALWAYS);
    assert_int_equal(flood_acks(SERVER, 1, 2000, 1), 0);
    assert_int_equal(flood_acks(SERVER, 1, 4000, 2), 100 * harness->workers);
    challenge_after(call.client);
    harness_settle(harness, SECOND_MS);
    assert_int_equal(flood_acks("203.0.1.0", 50, 5000, 2), 1000 * harness->workers);
    assert_int_equal(harness_counters(harness).flows_created, 0);
}

static void an_older_connection_is_no_way_round_the_firewall(void **state)
{
#define DENIED AUTO "firewall: [{from: wan, deny: tcp/443}]\n"
    start(state, SITE "forwarding: true\n");

    struct call picked_up = connect_to(SERVER), idle = connect_to(SERVER);

    reload(AUTO);
    assert_talks(&picked_up);
    reload(DENIED);
    assert_int_equal(give(WAN, picked_up.client), 0);
    give(LAN, idle.server);
    assert_int_equal(give(WAN, idle.client), 0);
    reload(ALWAYS "firewall: [{from: wan, deny: tcp/443}]\n");
    assert_int_equal(give(WAN, idle.client) + give(WAN, idle.client), 0);
}

static void the_firewall_comes_before_the_cookie(void **state)
{
    start(state, ALWAYS);
    assert_int_equal(flood(SERVER, 1, BURST_MAX), 0);
    reload(ALWAYS "firewall: [{from: wan, to: lan, source: 198.19.0.2, deny: tcp/443}]\n");
    for (unsigned round = 0; round < 8; round++) {
        static struct frame frames[4];

        for (unsigned i = 0; i < RTE_DIM(frames); i++)
            frame_write(&frames[i], WAN,
                        (struct packet_spec[]){first(TCP, i % 2 ? "198.19.0.2" : CLIENT, SERVER)});
        harness_give(harness, 0, frames, RTE_DIM(frames));
        harness_settle(harness, 0);
    }
    assert_int_equal(dropped(DROP_FIREWALL), 16);
}

static void connections_outlive_reloads_and_a_restart_but_not_their_rule(void **state)
{
    start(state, ALWAYS);

    struct call call = connect_to(SERVER);
    struct harness *saved = harness;

    reload(PROTECT("synproxy: off"));
    assert_talks(&call);
    start(state, AUTO);
    harness_restore(harness, saved);
    harness_stop(saved);
    assert_talks(&call);
    reload(SITE "forwarding: true\n");
    assert_talks(&call);
    harness->sent.count = 0;
    reload(SITE);
    assert_true(sent_to(WAN).flags & sent_to(LAN).flags & TCP_RST);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        BY_WORKERS(a_cookie_opens_any_port_of_either_family, stop),
        BY_WORKERS(other_rules_and_weirs_own_address_get_no_cookie, stop),
        BY_WORKERS(the_servers_own_connections_and_other_protocols_pass, stop),
        BY_WORKERS(a_protected_source_is_believed_only_from_inside, stop),
        BY_WORKERS(neither_a_stray_segment_nor_a_fragmented_syn_reaches_a_server, stop),
        BY_WORKERS(a_closed_port_gets_a_reset, stop),
        BY_WORKERS(options_are_learned_for_each_server, stop),
        BY_WORKERS(auto_turns_on_for_the_flooded_address_alone_and_off_again, stop),
        BY_WORKERS(a_thin_flood_over_many_addresses_stops_filling_the_table, stop),
        BY_WORKERS(a_connection_that_is_older_than_the_rule_outlasts_a_flood, stop),
        BY_WORKERS(an_older_connection_goes_on_under_the_proxy_if_its_client_speaks_first, stop),
        BY_WORKERS(a_second_challenge_acknowledges_what_the_client_does, stop),
        BY_WORKERS(a_challenge_resets_no_client_whose_answer_to_a_cookie_was_lost, stop),
        BY_WORKERS(an_ack_flood_opens_no_flow_and_draws_few_challenges, stop),
        BY_WORKERS(an_older_connection_is_no_way_round_the_firewall, stop),
        BY_WORKERS(the_firewall_comes_before_the_cookie, stop),
        BY_WORKERS(connections_outlive_reloads_and_a_restart_but_not_their_rule, stop),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
