/* Replies that a stub's worker forwards by the record of another. */
#include "weir/engine/audit.h"
#include "weir/engine/transfer.h"

#include "rig/harness.h"
#include "rig/neighbor.h"

enum { CLIENT_ISN = 1000, SERVER_ISN = 5000 };

#define SETTINGS(backend, via)                                   \
    "memory: {flows: 4096}\n"                                    \
    "ports:\n"                                                   \
    "  lan: {device: 'tap:lan', addresses: [10.0.0.1/16]}\n"     \
    "  wan: {device: 'tap:wan', addresses: [198.51.100.1/24]}\n" \
    "routes: [{to: 0.0.0.0/0, via: " via "}]\n"                  \
    "timeouts: {tcp-established: 60s}\n"                         \
    "services: {web: {listen: '192.0.2.1:80', mode: dnat, backends: [" backend "]}}\n"

/* One connection, whose replies RSS gives to worker 1 while worker 0 has its flow. */
struct connection {
    struct harness *harness;
    struct packet_spec request, reply;
};

static void give(struct connection *connection, struct packet_spec reply)
{
    struct frame frame;

    frame_write(&frame, LAN, &reply);
    harness_give(connection->harness, 1, &frame, 1);
}

/* Whether the reply leaves in worker 1's own turn. */
static bool passes_at_once(struct connection *connection, struct packet_spec reply)
{
    connection->harness->sent.count = 0;
    give(connection, reply);
    harness_work(connection->harness, 1);
    return connection->harness->sent.count == 1;
}

static int start(void **state)
{
    static struct connection connection;
    struct harness *harness = harness_start(
        &(struct harness_plan){.settings = SETTINGS("10.0.5.1", "198.51.100.254"), .workers = 2});
    struct packet_spec request = {
        {addr_of("203.0.113.2"), addr_of("192.0.2.1"), 0, htons(80), IPPROTO_TCP},
        .flags = TCP_SYN,
        .seq = CLIENT_ISN};
    struct packet_spec reply = {{addr_of("10.0.5.1"), request.tuple.src, htons(80), 0, IPPROTO_TCP},
                                .flags = TCP_SYN | TCP_ACK,
                                .seq = SERVER_ISN,
                                .ack = CLIENT_ISN + 1};

    for (unsigned host = 2; engines_owner(harness->engines, &request.tuple) != 0 ||
                            engines_owner(harness->engines, &reply.tuple) != 1;
         host++) {
        assert_in_range(host, 0, 250);
        request.tuple.src.bytes[15] = reply.tuple.dst.bytes[15] = host;
        request.tuple.src_port = reply.tuple.dst_port = htons(40000 + 7 * host);
    }
    harness_pass(harness, WAN, request);
    harness_pass(harness, LAN, reply);
    request.flags = reply.flags = TCP_ACK;
    request.seq++;
    request.ack = ++reply.seq;
    harness_pass(harness, WAN, request);
    connection = (struct connection){harness, request, reply};
    assert_true(passes_at_once(&connection, reply));
    *state = &connection;
    return 0;
}

static int stop(void **state)
{
    struct harness *harness = ((struct connection *)*state)->harness;

    harness_assert_drains(harness);
    assert_int_equal(engine_audit(harness_engine(harness, 0)).records, 0);
    harness_stop(harness);
    return 0;
}

static void replies_alone_keep_the_flow_alive(void **state)
{
    struct connection *connection = *state;

    for (unsigned i = 0; i < 10; i++) {
        harness_settle(connection->harness, 40 * SECOND_MS);
        assert_true(passes_at_once(connection, connection->reply));
    }
    assert_int_equal(harness_counters(connection->harness).handed_off, 1);
}

static void a_reply_stamped_by_a_later_clock_is_not_an_old_one(void **state)
{
    struct connection *connection = *state;
    struct harness *harness = connection->harness;
    struct engine *owner = harness_engine(harness, 0);
    struct flow_page page = {0};

    harness->now_ms += 5;
    assert_true(passes_at_once(connection, connection->reply));
    engine_list_flows(owner, &page);
    assert_int_equal(page.count, 1);
    assert_int_equal(page.flows[0].idle_ms, 0);
    assert_int_equal(page.flows[0].expires_ms, 60 * SECOND_MS);
}

static void a_reply_of_another_connection_is_refused(void **state)
{
    struct connection *connection = *state;
    struct packet_spec stale = connection->reply;

    stale.seq += 1u << 30;
    stale.ack += 1u << 30;
    assert_int_equal(harness_send(connection->harness, LAN, &stale), 0);
    assert_int_equal(harness_counters(connection->harness).drops[DROP_TCP_OUT_OF_WINDOW], 1);
}

static void no_reply_overtakes_one_that_was_handed_off(void **state)
{
    struct connection *connection = *state;
    struct harness *harness = connection->harness;
    struct packet_spec misfit = connection->reply;

    misfit.seq += 1u << 30;
    assert_false(passes_at_once(connection, misfit));
    assert_false(passes_at_once(connection, connection->reply));
    harness_settle(harness, 0);
    assert_int_equal(harness_sent(harness, 0).seq, misfit.seq);
    assert_int_equal(harness_sent(harness, 1).seq, connection->reply.seq);
    assert_true(passes_at_once(connection, connection->reply));
}

static void a_reset_does_not_overtake_the_data_before_it(void **state)
{
    struct connection *connection = *state;
    struct harness *harness = connection->harness;
    struct packet_spec reset = connection->reply;
    struct frame frames[2];

    reset.flags |= TCP_RST;
    frame_write(&frames[0], LAN, &connection->reply);
    frame_write(&frames[1], LAN, &reset);
    harness->sent.count = 0;
    harness_give(harness, 1, frames, RTE_DIM(frames));
    harness_settle(harness, 0);
    assert_int_equal(harness_sent(harness, 0).flags, TCP_ACK);
    assert_int_equal(harness_sent(harness, 1).flags, reset.flags);
}

static void a_record_is_not_used_again_while_a_stub_names_it(void **state)
{
    struct connection *connection = *state;
    struct harness *harness = connection->harness;

    harness_flush(harness, 0);
    harness_work(harness, 0);
    assert_int_equal(engine_audit(harness_engine(harness, 0)).records, 1);
    assert_false(passes_at_once(connection, connection->reply));
    harness_settle(harness, 0);
    assert_int_equal(engine_audit(harness_engine(harness, 0)).records, 0);
}

static void a_removed_backend_is_heard_no_more(void **state)
{
    struct connection *connection = *state;

    harness_reload(connection->harness, SETTINGS("10.0.5.2", "198.51.100.254"), TEARDOWN_NOW);
    assert_false(passes_at_once(connection, connection->reply));
}

static void replies_follow_a_new_route(void **state)
{
    struct connection *connection = *state;
    struct harness *harness = connection->harness;

    assert_int_equal(harness->sent.items[0].bytes[5], 254);
    harness_reload(harness, SETTINGS("10.0.5.1", "198.51.100.253"), TEARDOWN_GRACEFUL);
    harness_settle(harness, 0);
    assert_true(passes_at_once(connection, connection->reply));
    assert_int_equal(harness->sent.items[0].bytes[5], 253);
}

static void no_reply_overtakes_one_that_waits_for_a_mac(void **state __rte_unused)
{
    struct harness *harness = harness_start(&(struct harness_plan){
        .settings = "ports:\n"
                    "  lan: {device: 'tap:lan', addresses: [10.0.0.1/16]}\n"
                    "  wan: {device: 'tap:wan', addresses: [198.51.100.1/24]}\n"
                    "neighbors: {10.0.5.1: '02:00:00:00:05:01'}\n"
                    "memory: {flows: 4096}\n"
                    "services: {dns: {listen: '192.0.2.1:80', protocol: udp, mode: dnat,\n"
                    "                 backends: [10.0.5.1]}}\n",
        .workers = 2,
        .online = true});
    struct packet_spec request = {
        .tuple = {addr_of("198.51.100.2"), addr_of("192.0.2.1"), 0, htons(80), IPPROTO_UDP}};
    struct packet_spec reply = {
        .tuple = {addr_of("10.0.5.1"), request.tuple.src, htons(80), 0, IPPROTO_UDP}};
    struct frame answer;

    for (uint16_t port = 40000; engines_owner(harness->engines, &request.tuple) != 0 ||
                                engines_owner(harness->engines, &reply.tuple) != 1;
         port++)
        request.tuple.src_port = reply.tuple.dst_port = htons(port);
    harness_send(harness, WAN, &request);
    harness_send(harness, LAN, &reply);
    harness_send(harness, LAN, &reply);
    assert_int_equal(harness_counters(harness).held, 2);
    neighbor_write(&answer, WAN, false, &request.tuple.src, &(struct mac){{2, 0, 0, 0, 0, 2}},
                   (struct addr[]){addr_of("198.51.100.1")});
    harness_give(harness, 1, &answer, 1);
    assert_false(passes_at_once(&(struct connection){.harness = harness}, reply));
    harness_settle(harness, 0);
    assert_int_equal(harness->sent.count, 3);
    harness_stop(harness);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(replies_alone_keep_the_flow_alive),
        CASE(a_reply_stamped_by_a_later_clock_is_not_an_old_one),
        CASE(a_reply_of_another_connection_is_refused),
        CASE(no_reply_overtakes_one_that_was_handed_off),
        CASE(a_reset_does_not_overtake_the_data_before_it),
        CASE(a_record_is_not_used_again_while_a_stub_names_it),
        CASE(a_removed_backend_is_heard_no_more),
        CASE(replies_follow_a_new_route),
        cmocka_unit_test(no_reply_overtakes_one_that_waits_for_a_mac),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
