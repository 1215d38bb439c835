/*
 * Once its socket is gone, a backend that uses SYN cookies takes a segment with fitting numbers as
 * the end of a new handshake, and its data as the PROXY header. So no data may reach it then.
 */
#include "rig/harness.h"

enum ending { CLIENT_RESETS, BACKEND_RESETS, BOTH_FINISH };
enum { HEADER_SIZE = 28 };

static const char settings[] =
    PORTS "memory: {flows: 64}\n"
          "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}]\n"
          "pools: {local: {addresses: [10.0.9.1]}}\n"
          "services:\n"
          "  web: {listen: '192.0.2.1:80', pool: local, backends: [10.0.5.1],\n"
          "        client-address: proxy-v2}\n";

/* Returns the client's first ACK. */
static struct packet_spec connect_and_end(struct harness *harness, enum ending ending)
{
    struct packet_spec syn = {
        {addr_of("203.0.113.1"), addr_of("192.0.2.1"), htons(4000), htons(80), IPPROTO_TCP},
        .flags = TCP_SYN};
    struct packet_spec ack = packet_spec_answer(
        harness_pass(harness, LAN, packet_spec_answer(harness_pass(harness, WAN, syn))));

    assert_int_equal(harness_send(harness, WAN, &ack), 2);
    assert_int_equal(harness_sent(harness, 0).data_size, HEADER_SIZE);

    struct packet_spec client = ack, backend = packet_spec_answer(harness_sent(harness, 0));

    harness_pass(harness, LAN, backend);
    backend.flags = client.flags |= ending == BOTH_FINISH ? TCP_FIN : TCP_RST;
    backend.ack += ending == BOTH_FINISH;
    if (ending != BACKEND_RESETS)
        harness_pass(harness, WAN, client);
    if (ending != CLIENT_RESETS)
        client = packet_spec_answer(harness_pass(harness, LAN, backend));
    if (ending == BOTH_FINISH)
        harness_pass(harness, WAN, client);
    return ack;
}

static void no_data_passes(void **state)
{
    struct harness *harness = harness_start(&(struct harness_plan){settings, .workers = 1});
    struct packet_spec forged = connect_and_end(harness, *(enum ending *)*state);
    struct frames pieces = {0};
    struct frame whole;

    /* In the header's place, and then beyond the end, which would take back a RST. */
    forged.seq -= HEADER_SIZE;
    forged.data_size = HEADER_SIZE;
    for (unsigned i = 0; i < 4; i++, forged.seq += HEADER_SIZE)
        assert_int_equal(harness_pass(harness, WAN, forged).data_size, 0);

    frame_write(&whole, WAN, &forged);
    frame_fragment(&whole, 60, 1, &pieces);
    harness->sent.count = 0;
    harness_give(harness, 0, pieces.items, pieces.count);
    harness_settle(harness, 0);
    assert_int_equal(harness->sent.count, 0);
    assert_int_equal(harness_counters(harness).drops[DROP_TCP_HANDSHAKE], pieces.count);
    free(pieces.items);
    harness_stop(harness);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        {"after the client's RST", no_data_passes, .initial_state = &(enum ending){CLIENT_RESETS}},
        {"after the backend's RST", no_data_passes,
         .initial_state = &(enum ending){BACKEND_RESETS}},
        {"after both FINs", no_data_passes, .initial_state = &(enum ending){BOTH_FINISH}},
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
