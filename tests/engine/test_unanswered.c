/* The open flows of a backend that has failed its check, under `on-down: keep`. */
#include "rig/harness.h"

enum { CLIENT_ISN = 1000, DATA = 100 };

#define SERVICE(settings)                                                       \
    PORTS "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}]\n"                    \
          "pools: {local: {addresses: [10.0.0.100]}}\n"                         \
          "services: {web: {listen: '203.0.113.1:80', health: tcp, scheduler: " \
          "round-robin, " settings "}}\n"
#define BOTH ", backends: [10.0.0.11, 10.0.0.12]"

static struct harness *harness;
static struct packet_spec client,
    at_backend; /* the client's next packet, and its last as forwarded */

static struct config_backend *backend_of_flow(void)
{
    bool is_second = addr_equal(&at_backend.tuple.dst, ADDR("10.0.0.12"));
    unsigned count;

    if (harness->config->services.items->options.mode == MODE_DSR)
        is_second =
            addr_equal(&harness_flows(harness, &count)->tuples[REPLY].src, ADDR("10.0.0.12"));
    return &harness->config->services.items->backends.items[is_second];
}

static void set_failed(bool failed)
{
    harness_set_failed(harness, 0,
                       backend_of_flow() - harness->config->services.items->backends.items, failed);
    harness_reload(harness, NULL, TEARDOWN_NOW);
    harness_settle(harness, 0);
}

static void begin(const char *settings, uint8_t protocol)
{
    harness = harness_start(&(struct harness_plan){.settings = settings, .workers = 1});
    for (size_t i = 0; i < harness->config->services.items->backends.count; i++)
        harness_set_failed(harness, 0, i, false);
    harness_reload(harness, NULL, TEARDOWN_NOW);
    client = (struct packet_spec){
        {addr_of("192.0.2.7"), addr_of("203.0.113.1"), htons(5000), htons(80), protocol},
        .seq = CLIENT_ISN,
        .window = 1000,
        .flags = TCP_SYN};
    at_backend = harness_pass(harness, WAN, client);
}

static void establish(const char *settings)
{
    begin(settings, IPPROTO_TCP);

    struct packet_spec answer = packet_spec_answer(at_backend);
    bool is_direct = harness->config->services.items->options.mode == MODE_DSR;

    client = packet_spec_answer(is_direct ? answer : harness_pass(harness, LAN, answer));
    at_backend = harness_pass(harness, WAN, client);
}

static int end(void **state)
{
    (void)state;
    harness_assert_drains(harness);
    harness_stop(harness);
    return 0;
}

static void send_data(void)
{
    client.seq += client.data_size;
    client.data_size = DATA;
    client.flags = TCP_ACK | TCP_PSH;
    at_backend = harness_pass(harness, WAN, client);
}

/* Returns the RSTs to the client. A backend that `lives` answers, but never with a newer ACK. */
static unsigned pass_seconds(unsigned seconds, bool lives)
{
    unsigned resets = 0;

    for (unsigned step = 0; step < seconds * 10; step++) {
        harness->sent.count = 0;
        harness_settle(harness, SECOND_MS / 10);
        for (unsigned i = 0; i < harness->sent.count; i++)
            resets +=
                harness_sent(harness, i).flags & TCP_RST && harness->sent.items[i].device == WAN;
        if (lives && harness->sent.count) {
            struct packet_spec answer = packet_spec_answer(harness_sent(harness, 0));

            assert_int_equal(++answer.ack, at_backend.seq);
            harness_pass(harness, LAN, answer);
        }
    }
    return resets;
}

static bool is_open(void)
{
    return harness_counters(harness).flows_active > harness_counters(harness).flows_closed;
}

TEST(an_idle_or_answered_flow_lives)
{
    establish(SERVICE("pool: local" BOTH));
    set_failed(true);
    assert_int_equal(pass_seconds(60, false), 0);
    for (unsigned i = 0; i < 20; i++) {
        struct packet_spec earlier = at_backend;

        /* Some data is in flight at every look. */
        send_data();
        harness_pass(harness, LAN, packet_spec_answer(earlier));
        assert_int_equal(pass_seconds(1, false), 0);
    }
    assert_true(is_open());
}

TEST(unacknowledged_data_ends_it_however_often_the_verdicts_change)
{
    establish(SERVICE("pool: local" BOTH));
    send_data();
    assert_int_equal(pass_seconds(20, false), 0);
    set_failed(true);
    assert_int_equal(pass_seconds(4, false), 0);
    for (unsigned i = 0; i < 20 && is_open(); i++) {
        harness->config->timeouts.ms[TIMEOUT_ICMP] = SECOND_MS * (i + 1);
        harness_reload(harness, NULL, TEARDOWN_NOW);
        harness_settle(harness, 0);
        harness_settle(harness, 300);
    }
    assert_false(is_open());
}

TEST(a_backend_that_answers_keep_alives_outlasts_a_client_that_has_backed_off)
{
    establish(SERVICE("pool: local" BOTH));
    set_failed(true);
    send_data();
    assert_int_equal(pass_seconds(30, true), 0);
    assert_true(pass_seconds(8, false) > 0);
}

TEST(a_recovery_ends_the_watch)
{
    establish(SERVICE("pool: local" BOTH));
    set_failed(true);
    send_data();
    assert_int_equal(pass_seconds(4, false), 0);
    set_failed(false);
    assert_int_equal(pass_seconds(20, false), 0);
    set_failed(true);
    assert_int_equal(pass_seconds(4, false), 0);
}

TEST(the_watch_goes_on_when_a_reload_removes_the_backend)
{
    establish(SERVICE("pool: local" BOTH));
    set_failed(true);
    harness_reload(harness, SERVICE("pool: local, backends: [10.0.0.13]"), TEARDOWN_GRACEFUL);
    assert_int_equal(pass_seconds(10, false), 0);
    send_data();
    assert_true(pass_seconds(7, false) > 0);
}

TEST(a_repeated_syn_goes_to_another_backend)
{
    begin(SERVICE("pool: local" BOTH), IPPROTO_TCP);
    set_failed(true);

    struct packet_spec again = harness_pass(harness, WAN, client);

    assert_false(addr_equal(&again.tuple.dst, &at_backend.tuple.dst));
    assert_int_equal(harness_pass(harness, LAN, packet_spec_answer(again)).flags,
                     TCP_SYN | TCP_ACK);
}

static void repeat_after(unsigned ms)
{
    harness_settle(harness, ms);
    harness_send(harness, WAN, &client);
}

TEST(direct_return_goes_by_the_clients_repeats)
{
    establish(SERVICE("mode: dsr" BOTH));
    set_failed(true);
    for (unsigned i = 0; i < 10; i++) {
        send_data();
        repeat_after(SECOND_MS);
        pass_seconds(10, false);
    }
    send_data();
    for (unsigned ms = 200; ms <= 800; ms *= 2)
        repeat_after(ms);
    assert_true(is_open());
    repeat_after(1600);
    assert_false(is_open());
    assert_true(harness_sent(harness, 0).flags & TCP_RST);
}

TEST(keep_alives_are_no_repeats)
{
    establish(SERVICE("mode: dsr" BOTH));
    set_failed(true);
    client.seq--;
    for (unsigned i = 0; i < 10; i++) {
        client.data_size = i % 2;
        repeat_after(10 * SECOND_MS);
    }
    assert_true(is_open());
}

static bool stays_after(unsigned ms)
{
    harness_settle(harness, ms);

    struct packet_spec next = harness_pass(harness, WAN, client);

    return addr_equal(&next.tuple.dst, &at_backend.tuple.dst);
}

TEST(udp_moves_at_once)
{
    begin(SERVICE("protocol: udp, pool: local" BOTH), IPPROTO_UDP);
    harness_pass(harness, LAN, packet_spec_answer(at_backend));
    set_failed(true);
    assert_false(stays_after(0));
}

TEST(udp_stays_with_a_draining_backend_while_it_answers)
{
    unsigned unanswered_ms = 0;

    begin(SERVICE("protocol: udp, pool: local" BOTH), IPPROTO_UDP);
    backend_of_flow()->drain = true;
    set_failed(true);
    for (unsigned i = 0; i < 10; i++) {
        assert_true(stays_after(10 * SECOND_MS));
        harness_pass(harness, LAN, packet_spec_answer(at_backend));
    }
    while (unanswered_ms < MINUTE_MS && stays_after(20))
        unanswered_ms += 20;
    assert_in_range(unanswered_ms, 2500, 3500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(an_idle_or_answered_flow_lives, end),
        cmocka_unit_test_teardown(unacknowledged_data_ends_it_however_often_the_verdicts_change,
                                  end),
        cmocka_unit_test_teardown(
            a_backend_that_answers_keep_alives_outlasts_a_client_that_has_backed_off, end),
        cmocka_unit_test_teardown(a_recovery_ends_the_watch, end),
        cmocka_unit_test_teardown(the_watch_goes_on_when_a_reload_removes_the_backend, end),
        cmocka_unit_test_teardown(a_repeated_syn_goes_to_another_backend, end),
        cmocka_unit_test_teardown(direct_return_goes_by_the_clients_repeats, end),
        cmocka_unit_test_teardown(keep_alives_are_no_repeats, end),
        cmocka_unit_test_teardown(udp_moves_at_once, end),
        cmocka_unit_test_teardown(udp_stays_with_a_draining_backend_while_it_answers, end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
