/* What a worker tells the state file and when, and flows that come back with old numbers. */
#include <rte_malloc.h>
#include <rte_ring.h>

#include "weir/engine/journal.h"
#include "weir/engine/ring.h"

#include "rig/harness.h"

enum { PLACES = 1 << 17, RECORDS_MAX = 4096, RING_SIZE = 512, STEP_MS = 10, GIGABYTE = 1 << 30 };

static const char settings[] = PORTS "memory: {flows: 2000}\n"
                                     "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}]\n"
                                     "pools:\n"
                                     "  local: {addresses: [10.0.9.1]}\n"
                                     "  one: {addresses: [10.0.9.2], ports: 5000-5000}\n"
                                     "x-web: &web {pool: local, backends: ['10.0.5.1:80']}\n"
                                     "services:\n"
                                     "  tcp: {<<: *web, listen: '192.0.2.1:80', pool: one}\n"
                                     "  udp: {<<: *web, listen: '192.0.2.1:80', protocol: udp}\n";

static struct harness *harness;
static struct rte_ring *ring;
static uint32_t stamps[RECORDS_MAX];
static uint64_t offered[PLACES];
/* What the file would say. */
static struct {
    struct journal_entry flows[RECORDS_MAX];
    unsigned standing, written;
    struct journal_progress progress;
} file;

static int start(void **state __attribute__((unused)))
{
    harness = harness_start(&(struct harness_plan){settings, .workers = 1});
    ring = ring_create(sizeof(struct journal_entry), RING_SIZE, SOCKET_ID_ANY);
    memset(&file, 0, sizeof(file));
    memset(stamps, 0, sizeof(stamps));
    engine_journal_start(
        harness_engine(harness, 0),
        &(struct journal_link){.ring = ring, .stamps = stamps, .ports.offered = offered});
    return 0;
}

static int stop(void **state __attribute__((unused)))
{
    rte_free(ring);
    harness_stop(harness);
    return 0;
}

static void pass_time(unsigned ms, bool reading)
{
    for (; ms; ms -= STEP_MS) {
        struct journal_entry entry;

        harness_settle(harness, STEP_MS);
        while (reading && rte_ring_sc_dequeue_elem(ring, &entry, sizeof(entry)) == 0) {
            if (entry.kind == JOURNAL_PROGRESS) {
                file.progress = entry.progress;
                continue;
            }
            file.standing +=
                (entry.kind == JOURNAL_FLOW) - (file.flows[entry.number].kind == JOURNAL_FLOW);
            file.flows[entry.number] = entry;
            file.written++;
        }
    }
}

static struct packet_spec first_packet(uint8_t protocol, uint16_t port)
{
    return (struct packet_spec){
        {addr_of("203.0.113.1"), addr_of("192.0.2.1"), htons(port), htons(80), protocol},
        .seq = 1000,
        .flags = protocol == IPPROTO_TCP ? TCP_SYN : 0};
}

static void open_datagram_flows(uint16_t first, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        harness_pass(harness, WAN, first_packet(IPPROTO_UDP, first + i));
}

/* The next bare ACK of each end. */
struct call {
    struct packet_spec client, server;
};

static struct call shake_hands(unsigned pause_ms)
{
    struct call call = {.client = first_packet(IPPROTO_TCP, 4000)};
    struct packet_spec syn = harness_pass(harness, WAN, call.client);

    pass_time(pause_ms, true);
    call.server = (struct packet_spec){tuple_reversed(&syn.tuple), .seq = 7000, .ack = syn.seq + 1,
                                       .flags = TCP_SYN | TCP_ACK};
    harness_pass(harness, LAN, call.server);
    call.client.seq++;
    call.client.ack = ++call.server.seq;
    call.client.flags = call.server.flags = TCP_ACK;
    harness_pass(harness, WAN, call.client);
    return call;
}

static void a_flow_is_told_once_after_about_a_second(void **state __attribute__((unused)))
{
    for (unsigned opened = 1; opened <= 25; opened++) {
        uint32_t opened_ms = harness->now_ms;

        open_datagram_flows(2000 + opened, 1);
        pass_time(740, true);
        assert_int_equal(file.written, opened - 1);
        assert_false(serial_after(file.progress.complete_ms, opened_ms));
        pass_time(270, true);
        assert_int_equal(file.written, opened);
    }
    pass_time(5000, true);
    assert_int_equal(file.written, 25);
    assert_int_equal(file.progress.count, 25);
}

static void a_late_handshake_is_told_and_its_close_is_known_at_once(void **state
                                                                    __attribute__((unused)))
{
    struct call call = shake_hands(3000);

    assert_int_equal(file.written, 0);
    pass_time(260, true);
    assert_int_equal(file.standing, 1);
    assert_int_not_equal(stamps[0], 0);
    call.client.flags = TCP_RST;
    harness_pass(harness, WAN, call.client);
    assert_int_equal(stamps[0], 0);
    pass_time(260, true);
    assert_int_equal(file.standing, 0);
}

static void a_full_ring_loses_nothing_though_records_are_used_again(void **state
                                                                    __attribute__((unused)))
{
    open_datagram_flows(2000, 1500);
    pass_time(1100, true);
    assert_int_equal(file.standing, 1500);
    for (unsigned round = 1; round <= 3; round++) {
        harness_flush(harness, 0);
        pass_time(STEP_MS, false);
        open_datagram_flows(round * 10000, 700);
        pass_time(2000, false);
    }
    pass_time(1500, true);
    assert_int_equal(file.standing, 700);
    assert_int_equal(file.progress.count, 700);
    for (unsigned i = 0; i < RECORDS_MAX; i++)
        if (file.flows[i].kind == JOURNAL_FLOW)
            assert_true(ntohs(file.flows[i].flow.tuples[ORIGINAL].src_port) >= 30000);

    memset(&file, 0, sizeof(file));
    engine_journal_dump(harness_engine(harness, 0), 2);
    while (file.progress.dump != 2)
        pass_time(STEP_MS, true);
    assert_int_equal(file.standing, 700);
}

static unsigned take_offers(void)
{
    unsigned count = 0;

    for (unsigned place = 0; place < PLACES; place++)
        count += offered[place] != 0;
    memset(offered, 0, sizeof(offered));
    return count;
}

static void a_port_is_noted_whether_it_was_vacant_or_a_closed_flows(void **state
                                                                    __attribute__((unused)))
{
    take_offers();

    struct call call = shake_hands(0);

    call.client.flags = TCP_RST;
    harness_pass(harness, WAN, call.client);
    assert_int_equal(take_offers(), 1);
    harness_pass(harness, WAN, first_packet(IPPROTO_TCP, 4001));
    assert_int_equal(take_offers(), 1);
}

/* A connection that has come back from the file, and whose ends have moved on by gigabytes. */
static struct call recover(uint32_t flags)
{
    struct call call = shake_hands(0);

    pass_time(1100, true);

    struct wire_flow flow = file.flows[0].flow;

    flow.flags |= WIRE_STALE | flags;
    harness_flush(harness, 0);
    harness_settle(harness, 0);
    engine_import_flows(harness_engine(harness, 0), &flow, 1);
    call.server.ack = call.client.seq += GIGABYTE;
    call.client.ack = call.server.seq += 3u * GIGABYTE;
    return call;
}

static bool server_gets_through(struct packet_spec segment)
{
    return harness_send(harness, LAN, &segment) == 1 && harness_sent(harness, 0).seq == segment.seq;
}

static struct packet_spec far_from(struct packet_spec segment)
{
    segment.seq += GIGABYTE / 2;
    segment.ack += GIGABYTE / 2;
    return segment;
}

static void
a_blind_segment_neither_spoils_a_recovered_flow_nor_counts_later(void **state
                                                                 __attribute__((unused)))
{
    struct call call = recover(0);

    harness_pass(harness, WAN, far_from(call.client));
    assert_true(server_gets_through(call.server));
    harness_pass(harness, WAN, call.client);
    harness_pass(harness, WAN, far_from(call.client));
    assert_false(server_gets_through(far_from(call.server)));
    assert_true(server_gets_through(call.server));
}

static void an_unproven_flow_gives_its_client_nothing_of_another(void **state
                                                                 __attribute__((unused)))
{
    struct call call = recover(WIRE_UNPROVEN);

    assert_false(server_gets_through(far_from(call.server)));
    harness_pass(harness, WAN, call.client);
    assert_false(server_gets_through(far_from(call.server)));
    assert_true(server_gets_through(call.server));
}

static void data_from_before_the_crash_may_be_acknowledged_late(void **state
                                                                __attribute__((unused)))
{
    struct call call = recover(0);

    harness_pass(harness, WAN, call.client);
    assert_true(server_gets_through(call.server));
    /* Each has had a gap filled, and has all that the other had sent. */
    for (unsigned round = 0; round < 10; round++) {
        call.server.ack = call.client.seq += 40000;
        call.client.ack = call.server.seq += 40000;
        harness_pass(harness, WAN, call.client);
        assert_true(server_gets_through(call.server));
    }
}

#define WITH_HARNESS(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_HARNESS(a_flow_is_told_once_after_about_a_second),
        WITH_HARNESS(a_late_handshake_is_told_and_its_close_is_known_at_once),
        WITH_HARNESS(a_full_ring_loses_nothing_though_records_are_used_again),
        WITH_HARNESS(a_port_is_noted_whether_it_was_vacant_or_a_closed_flows),
        WITH_HARNESS(a_blind_segment_neither_spoils_a_recovered_flow_nor_counts_later),
        WITH_HARNESS(an_unproven_flow_gives_its_client_nothing_of_another),
        WITH_HARNESS(data_from_before_the_crash_may_be_acknowledged_late),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
