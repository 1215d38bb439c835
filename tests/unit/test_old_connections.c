/* What is left of an earlier connection on a port reaches no later one. See also the leak storm. */
#include "rig/handover.h"

enum { CLIENT_ISN = 1000, SERVER_ISN = 7000, FAR = 1 << 28, TOA_KIND = 254 };
enum { PLAIN = 80, PROXY, TOA, TOA_PROXIED };

static const char settings[] =
    PORTS "memory: {flows: 64}\n"
          "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}]\n"
          "pools:\n"
          "  local: {addresses: [10.0.9.1], ports: 5000-5000}\n"
          "  public: {addresses: [198.51.100.16], ports: 4000-4001}\n"
          "snat:\n"
          "  out: {from: [10.0.1.0/24], out: wan, pool: public, filtering: endpoint-independent}\n"
          "x-web: &web {pool: local, backends: ['10.0.5.1:80']}\n"
          "services:\n"
          "  a: {<<: *web, listen: '192.0.2.1:80'}\n"
          "  b: {<<: *web, listen: '192.0.2.1:81', client-address: proxy-v2}\n"
          "  c: {<<: *web, listen: '192.0.2.1:82', client-address: toa}\n"
          "  d: {<<: *web, listen: '192.0.2.1:83', client-address: toa, synproxy: always}\n";

static struct box *box, *backup;

/* The next bare ACK of each end. */
struct call {
    struct sketch client, server;
};

static struct box *start_box(void)
{
    return box_start(&(struct box_plan){settings, .workers = 1});
}

static int start(void **state __attribute__((unused)))
{
    box = start_box();
    return 0;
}

static int stop(void **state __attribute__((unused)))
{
    box_stop(box);
    if (backup)
        box_stop(backup);
    backup = NULL;
    return 0;
}

static void form_cluster(void)
{
    backup = start_box();
    box_join(box);
    box_join(backup);
}

static void fail_over(void)
{
    struct box *owner = box;

    boxes_exchange(box, backup);
    box = backup;
    backup = owner;
}

/* Returns how many packets leave for it, once the other node has answered any question. */
static unsigned give(unsigned device, struct sketch packet)
{
    box_send(box, device, &packet);
    if (backup)
        boxes_exchange(box, backup);
    return box->sent.count;
}

static struct sketch packet_of(uint8_t protocol, const char *from, const char *to, uint16_t port)
{
    return (struct sketch){{addr_of(from), addr_of(to), htons(4000), htons(port), protocol},
                           .seq = CLIENT_ISN,
                           .flags = protocol == IPPROTO_TCP ? TCP_SYN : 0};
}

static struct sketch syn_to(uint16_t port)
{
    return packet_of(IPPROTO_TCP, "203.0.113.1", "192.0.2.1", port);
}

static struct call shake_hands_with(struct sketch syn, uint16_t window)
{
    sketch_add_option(&syn, OPTION_SCALE, 1, 14, 0);

    struct sketch syn_ack = sketch_answer(box_pass(box, WAN, syn));

    sketch_add_option(&syn_ack, OPTION_SCALE, 1, 0, 0);

    struct sketch ack = sketch_answer(box_pass(box, LAN, syn_ack));

    ack.window = window;
    return (struct call){ack, sketch_answer(box_pass(box, WAN, ack))};
}

/* The client offers a window of 1 GiB, so that half of all numbers lie in it or just behind it. */
static struct call shake_hands(struct sketch syn)
{
    return shake_hands_with(syn, UINT16_MAX);
}

static struct sketch changed(struct sketch segment, uint8_t flags, uint32_t seq_by, uint32_t ack_by)
{
    segment.flags = flags;
    segment.seq += seq_by;
    segment.ack += ack_by;
    return segment;
}

static unsigned give_error_about(unsigned device, struct sketch offender)
{
    struct frame frame;

    frame_write(&frame, device, &offender);
    assert_true(frame_read(&frame, &offender));
    return give(device, sketch_error(&offender));
}

TEST(a_large_window_gets_a_client_no_late_segment)
{
    struct call call = shake_hands(syn_to(PLAIN));

    assert_int_equal(give(LAN, changed(call.server, TCP_ACK, FAR, FAR)), 0);
    assert_int_equal(give(LAN, changed(call.server, TCP_RST | TCP_ACK, FAR, FAR)), 0);
    assert_int_equal(give(LAN, changed(call.server, TCP_ACK, FAR, 0)), 1);
}

TEST(only_this_connections_syn_ack_may_be_repeated)
{
    struct call call = shake_hands(syn_to(PLAIN));

    assert_int_equal(give(LAN, changed(call.server, TCP_SYN | TCP_ACK, FAR, FAR)), 0);
    assert_int_equal(give(LAN, changed(call.server, TCP_SYN | TCP_ACK, -1, 0)), 1);
}

TEST(a_late_segment_does_not_fit_the_connection_that_was_shifted_past_it)
{
    struct call old = shake_hands(syn_to(PLAIN));
    struct sketch syn = changed(syn_to(PLAIN), TCP_SYN, -CLIENT_ISN, 0);

    box_pass(box, LAN, changed(old.server, TCP_FIN | TCP_ACK, 0, 0));
    box_pass(box, WAN, changed(old.client, TCP_FIN | TCP_ACK, 0, 1));
    box_pass(box, LAN, changed(old.server, TCP_ACK, 1, 1));
    syn.tuple.src_port++;
    sketch_add_option(&syn, OPTION_SCALE, 1, 14, 0);

    struct sketch syn_ack =
        changed(sketch_answer(box_pass(box, WAN, syn)), TCP_SYN | TCP_ACK, FAR, 0);

    /* The server's window is 8 MiB, as Linux's may be. */
    sketch_add_option(&syn_ack, OPTION_SCALE, 1, 7, 0);

    struct sketch ack = sketch_answer(box_pass(box, LAN, syn_ack));

    ack.window = UINT16_MAX;
    ack = sketch_answer(box_pass(box, WAN, ack));
    ack.window = UINT16_MAX;
    box_pass(box, LAN, ack);
    assert_int_equal(give(LAN, old.server), 0);
}

TEST(a_client_in_its_handshake_cannot_write_to_an_old_socket)
{
    struct sketch syn_ack = sketch_answer(box_pass(box, WAN, syn_to(PLAIN)));
    struct sketch ack = sketch_answer(box_pass(box, LAN, syn_ack));

    ack.data_size = 10;
    assert_int_equal(give(WAN, changed(ack, TCP_ACK, FAR, FAR)), 0);
    assert_int_equal(give(WAN, ack), 1);
}

TEST(a_node_that_has_taken_over_passes_nothing_of_an_old_connection)
{
    form_cluster();

    struct call call = shake_hands(syn_to(PLAIN));
    struct sketch sent = {tuple_reversed(&call.server.tuple), .seq = FAR, .flags = TCP_ACK};

    fail_over();
    assert_int_equal(give_error_about(LAN, sent), 0);
    for (unsigned flags = TCP_ACK; flags <= (TCP_RST | TCP_ACK); flags += TCP_RST) {
        assert_int_equal(give(LAN, changed(call.server, flags, FAR, FAR)), 1);
        assert_int_equal(box_sent(box, 0).flags, TCP_ACK);
        assert_int_equal(box_sent(box, 0).seq, SERVER_ISN);
        assert_int_equal(box_sent(box, 0).ack, CLIENT_ISN + 1);
    }
}

TEST(a_node_that_is_behind_in_both_numbers_learns_them_from_the_client)
{
    form_cluster();

    struct call call = shake_hands(syn_to(PLAIN));
    struct sketch data = changed(call.server, TCP_ACK, FAR, FAR);

    fail_over();
    data.data_size = 10;
    assert_int_equal(give(LAN, data), 1);
    assert_int_equal(box_sent(box, 0).data_size, 0);
    assert_int_equal(give(WAN, changed(call.client, TCP_ACK, FAR, FAR)), 1);
    assert_int_equal(box_pass(box, LAN, data).data_size, 10);
}

TEST(a_client_that_misleads_a_new_node_gets_no_late_segment)
{
    form_cluster();

    struct call call = shake_hands_with(syn_to(PLAIN), 1);

    fail_over();
    call.client.window = UINT16_MAX;
    assert_int_equal(give(WAN, changed(call.client, TCP_ACK, 0, -FAR)), 1);
    assert_int_equal(give(LAN, call.server), 1);
    assert_int_equal(give(LAN, changed(call.server, TCP_ACK, -FAR / 2, FAR)), 0);
}

TEST(a_second_cookie_is_not_passed_once_another_node_has_the_first)
{
    form_cluster();

    struct sketch syn_ack = sketch_answer(box_pass(box, WAN, syn_to(PROXY)));

    fail_over();
    assert_int_equal(give(LAN, syn_ack), 1);
    assert_int_equal(give(LAN, changed(syn_ack, TCP_SYN | TCP_ACK, FAR, 0)), 0);
}

TEST(an_error_on_a_connection_from_outside_must_quote_that_connection)
{
    struct sketch out = packet_of(IPPROTO_TCP, "10.0.1.1", "203.0.113.9", 80);
    struct sketch in = packet_of(IPPROTO_TCP, "203.0.113.7", "198.51.100.16", 4000);

    box_pass(box, LAN, out);

    struct sketch answer = box_pass(box, LAN, sketch_answer(box_pass(box, WAN, in)));

    assert_int_equal(give_error_about(WAN, changed(answer, TCP_ACK, FAR, 0)), 0);
    assert_int_equal(give_error_about(WAN, changed(answer, TCP_ACK, 0, 0)), 1);
}

TEST(a_port_that_was_last_used_from_outside_goes_to_another_host_last)
{
    struct sketch in = packet_of(IPPROTO_UDP, "203.0.113.7", "198.51.100.16", 4000);

    box_pass(box, LAN, packet_of(IPPROTO_UDP, "10.0.1.1", "203.0.113.9", 80));
    for (unsigned seconds = 0; seconds < 1200; seconds += 20) {
        box_pass(box, LAN, (struct sketch){.tuple = sketch_answer(box_pass(box, WAN, in)).tuple});
        box_settle(box, 20 * SECOND_MS);
    }
    box_flush(box, 0);
    assert_int_equal(ntohs(box_pass(box, LAN, packet_of(IPPROTO_UDP, "10.0.1.2", "203.0.113.9", 80))
                               .tuple.src_port),
                     4001);
}

static bool has_toa(struct sketch segment)
{
    return sketch_option(&segment, TOA_KIND);
}

TEST(toa_is_on_a_valid_cookie_even_after_a_reset)
{
    struct call call = shake_hands(syn_to(TOA));

    box_pass(box, LAN, changed(call.server, TCP_RST | TCP_ACK, 0, 0));
    assert_true(has_toa(box_pass(box, WAN, call.client)));
}

TEST(toa_is_on_a_segment_whose_numbers_a_new_node_must_believe)
{
    form_cluster();

    struct call call = shake_hands_with(syn_to(TOA), 1);

    call.server.data_size = 10;
    box_pass(box, LAN, call.server);
    fail_over();
    assert_true(has_toa(box_pass(box, WAN, changed(call.client, TCP_ACK, 0, FAR))));
}

TEST(no_keep_alive_to_a_failed_backend_passes_for_its_cookie)
{
    struct call call = shake_hands(syn_to(TOA));
    struct config_service *service = &box->config->services.items[TOA - PLAIN];
    uint32_t gap = call.server.seq - call.server.ack;

    call.server.data_size = call.client.data_size = 10;
    box_pass(box, LAN, call.server);
    box_pass(box, WAN, changed(call.client, TCP_ACK, 100, 0));
    service->options.fail_open = false;
    service->backends.items[0].failed = true;
    box_reload(box, NULL, FATE_FINISH);
    box->sent.count = 0;
    for (unsigned steps = 0; steps < 50 && !box->sent.count; steps++)
        box_settle(box, 100);
    assert_int_equal(box->sent.count, 1);

    struct sketch probe = box_sent(box, 0);

    assert_true(serial_after(call.server.ack, probe.seq));
    assert_false(serial_near(probe.ack - probe.seq, gap, 3));
}

TEST(toa_is_on_each_answer_to_a_repeated_syn_ack)
{
    struct sketch ack = sketch_answer(box_pass(box, WAN, syn_to(TOA_PROXIED)));
    struct sketch syn_ack = sketch_answer(box_pass(box, WAN, ack));
    struct sketch data = sketch_answer(box_pass(box, LAN, syn_ack));

    data.data_size = 10;
    box_pass(box, LAN, data);
    assert_true(has_toa(box_pass(box, LAN, syn_ack)));
}

TEST(a_cookie_is_guarded_when_it_answers_a_syn_from_before_a_restart)
{
    struct box *before = box;
    struct sketch syn = syn_to(TOA);

    sketch_add_option(&syn, OPTION_SCALE, 1, 7, 0);
    sketch_add_option(&syn, OPTION_TIMESTAMP, 8, 1, 0);

    struct sketch cookie = sketch_answer(box_pass(box, WAN, syn));

    box = start_box();
    box_restore(box, before);
    box_stop(before);
    /* Linux keeps the client's scale in the timestamp's low bits. */
    sketch_add_option(&cookie, OPTION_SCALE, 1, 7, 0);
    sketch_add_option(&cookie, OPTION_TIMESTAMP, 8, 0x1007, 1);

    struct sketch ack = sketch_answer(box_pass(box, LAN, cookie));
    struct sketch data = sketch_answer(box_pass(box, WAN, ack));

    data.data_size = 10;
    box_pass(box, LAN, data);
    assert_true(has_toa(box_pass(box, WAN, ack)));
}

#define WITH_BOX(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_BOX(a_large_window_gets_a_client_no_late_segment),
        WITH_BOX(only_this_connections_syn_ack_may_be_repeated),
        WITH_BOX(a_late_segment_does_not_fit_the_connection_that_was_shifted_past_it),
        WITH_BOX(a_client_in_its_handshake_cannot_write_to_an_old_socket),
        WITH_BOX(a_node_that_has_taken_over_passes_nothing_of_an_old_connection),
        WITH_BOX(a_node_that_is_behind_in_both_numbers_learns_them_from_the_client),
        WITH_BOX(a_client_that_misleads_a_new_node_gets_no_late_segment),
        WITH_BOX(a_second_cookie_is_not_passed_once_another_node_has_the_first),
        WITH_BOX(an_error_on_a_connection_from_outside_must_quote_that_connection),
        WITH_BOX(a_port_that_was_last_used_from_outside_goes_to_another_host_last),
        WITH_BOX(toa_is_on_a_valid_cookie_even_after_a_reset),
        WITH_BOX(toa_is_on_a_segment_whose_numbers_a_new_node_must_believe),
        WITH_BOX(no_keep_alive_to_a_failed_backend_passes_for_its_cookie),
        WITH_BOX(toa_is_on_each_answer_to_a_repeated_syn_ack),
        WITH_BOX(a_cookie_is_guarded_when_it_answers_a_syn_from_before_a_restart),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
