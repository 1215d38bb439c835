/* Neighbor resolution under floods, and on a link that comes up late. */
#include "rig/harness.h"
#include "rig/neighbor.h"

#define SETTINGS                                                                          \
    "ports:\n"                                                                            \
    "  lan: {device: 'tap:lan', addresses: [10.0.0.1/16, 'fd00::1/64']}\n"                \
    "  wan: {device: 'tap:wan', addresses: [172.16.0.1/16, '2001:db8:1::1/64']}\n"        \
    "forwarding: [[wan, lan]]\n"                                                          \
    "services:\n"                                                                         \
    "  a: {listen: '192.0.2.1:80', mode: dnat, backends: [10.0.0.5], synproxy: always}\n" \
    "  b: {listen: '[2001:db8::1]:80', mode: dnat, backends: ['fd00::5'], synproxy: always}\n"

static const struct {
    const char *service, *wan, *lan, *backend;
} addresses[] = {[IPV4] = {"192.0.2.1", "172.16.0.1", "10.0.0.1", "10.0.0.5"},
                 [IPV6] = {"2001:db8::1", "2001:db8:1::1", "fd00::1", "fd00::5"}};

enum { REAL_HOST = 60000, ANSWER_MS = 20 };

static struct harness *start(void)
{
    struct harness *harness =
        harness_start(&(struct harness_plan){.settings = SETTINGS, .workers = 1, .online = true});

    harness_settle(harness, 1);
    return harness;
}

/* Each millisecond reviews only a part of a full table. */
static void stop(struct harness *harness)
{
    for (unsigned step = 0; step < 500; step++) {
        harness->sent.count = 0;
        harness_settle(harness, 100);
    }
    harness_assert_drains(harness);
    harness_stop(harness);
}

static struct addr host(const char *weirs, unsigned number)
{
    return addr_add(ADDR(weirs), 10 + number);
}

static struct packet_spec syn_from(enum family family, unsigned number)
{
    return (struct packet_spec){{host(addresses[family].wan, number),
                                 addr_of(addresses[family].service), htons(4000), htons(80),
                                 IPPROTO_TCP},
                                .flags = TCP_SYN};
}

static struct packet_spec datagram_to(enum family family, unsigned number)
{
    return (struct packet_spec){.tuple = {host(addresses[family].wan, 0),
                                          host(addresses[family].lan, number), htons(4000),
                                          htons(9), IPPROTO_UDP}};
}

static void give(struct harness *harness, struct packet_spec packet)
{
    struct frame frame;

    frame_write(&frame, WAN, &packet);
    harness_give(harness, 0, &frame, 1);
    harness_work(harness, 0);
}

static void say(struct harness *harness, unsigned device, bool question, struct addr who,
                uint8_t mac)
{
    enum family family = addr_family(&who);
    struct frame frame;

    neighbor_write(&frame, device, question, &who, &(struct mac){{2, 0, 0, 0, 0, mac}},
                   ADDR(device == WAN ? addresses[family].wan : addresses[family].lan));
    harness_give(harness, 0, &frame, 1);
    harness_work(harness, 0);
}

/* Of the frames sent: the questions for this address, or for any. */
static unsigned questions(const struct harness *harness, const struct addr *neighbor)
{
    struct addr sought, asker;
    unsigned count = 0;

    for (unsigned i = 0; i < harness->sent.count; i++)
        count += neighbor_is_sought(&harness->sent.items[i], &sought, &asker) &&
                 (!neighbor || addr_equal(&sought, neighbor));
    return count;
}

static unsigned packets_to(const struct harness *harness, const struct addr *dst)
{
    struct packet_spec packet;
    unsigned count = 0;

    for (unsigned i = 0; i < harness->sent.count; i++)
        count += frame_read(&harness->sent.items[i], &packet) &&
                 packet.tuple.protocol != IPPROTO_ICMP && addr_equal(&packet.tuple.dst, dst);
    return count;
}

struct flood {
    enum family family;
    struct packet_spec (*packet)(enum family family, unsigned number);
    unsigned per_ms, sent, questions;
};

static void run(struct harness *harness, struct flood *flood, unsigned ms)
{
    while (ms--) {
        harness->sent.count = 0;
        for (unsigned i = 0; i < flood->per_ms; i++)
            give(harness, flood->packet(flood->family, flood->sent++ % (REAL_HOST - 1)));
        harness_settle(harness, 1);
        flood->questions += questions(harness, NULL);
    }
    harness->sent.count = 0;
}

TEST(a_flood_towards_unused_addresses_lets_new_neighbors_resolve)
{
    for (enum family family = IPV4; family < FAMILIES; family++) {
        struct harness *harness = start();
        struct flood flood = {family, datagram_to, .per_ms = 10};

        for (unsigned number = REAL_HOST; number < REAL_HOST + 5; number++) {
            struct packet_spec packet = datagram_to(family, number);

            run(harness, &flood, 900);
            give(harness, packet);
            give(harness, packet);
            assert_int_equal(questions(harness, &packet.tuple.dst), 1);
            run(harness, &flood, ANSWER_MS);
            say(harness, LAN, false, packet.tuple.dst, 7);
            assert_int_equal(packets_to(harness, &packet.tuple.dst), 2);
        }
        assert_int_equal(harness_counters(harness).drops[DROP_NEIGHBOR_TABLE_FULL], 0);
        stop(harness);
    }
}

TEST(forged_syns_get_their_cookies_without_a_question_each)
{
    for (enum family family = IPV4; family < FAMILIES; family++) {
        struct harness *harness = start();
        struct flood flood = {family, syn_from, .per_ms = 50};
        struct packet_spec syn = syn_from(family, REAL_HOST);

        run(harness, &flood, 1000);
        assert_in_range(flood.questions, 1, flood.sent / 10);
        give(harness, syn);
        assert_int_equal(packets_to(harness, &syn.tuple.src), 1);
        stop(harness);
    }
}

TEST(questions_have_a_limit_and_a_neighbor_that_asks_first_needs_none)
{
    struct harness *harness = start();
    struct flood flood = {IPV6, datagram_to, .per_ms = 200};
    struct packet_spec packet = datagram_to(IPV6, REAL_HOST);

    run(harness, &flood, 200);
    assert_in_range(flood.questions, 1, 1024 + 200 * 20);
    say(harness, LAN, true, packet.tuple.dst, 7);
    run(harness, &flood, ANSWER_MS);
    give(harness, packet);
    assert_int_equal(packets_to(harness, &packet.tuple.dst), 1);
    stop(harness);
}

TEST(forged_questions_leave_room_for_a_neighbor_that_answers)
{
    for (enum family family = IPV4; family < FAMILIES; family++) {
        struct harness *harness = start();
        struct packet_spec packet = datagram_to(family, REAL_HOST);

        for (unsigned number = 0; number < 20000; number++) {
            say(harness, LAN, true, host(addresses[family].lan, number), 66);
            harness->sent.count = 0;
        }
        run(harness, &(struct flood){family, syn_from, .per_ms = 10}, 1000);
        give(harness, packet);
        say(harness, LAN, false, packet.tuple.dst, 7);
        assert_int_equal(packets_to(harness, &packet.tuple.dst), 1);
        stop(harness);
    }
}

TEST(a_link_that_comes_up_is_asked_again_at_once)
{
    struct harness *harness = start();
    struct packet_spec waiting = datagram_to(IPV4, 1), known = datagram_to(IPV4, 2);
    struct flood quiet = {0};

    say(harness, LAN, true, known.tuple.dst, 7);
    give(harness, known);
    give(harness, waiting);
    /* The last of its four questions has gone into the dead link. */
    run(harness, &quiet, 3000);
    engine_link_came_up(harness_engine(harness, 0), LAN);
    harness_settle(harness, 1);
    assert_int_equal(questions(harness, &waiting.tuple.dst), 1);
    assert_int_equal(questions(harness, &known.tuple.dst), 1);
    run(harness, &quiet, 1000);
    say(harness, LAN, false, waiting.tuple.dst, 8);
    assert_int_equal(packets_to(harness, &waiting.tuple.dst), 1);
    stop(harness);
}

TEST(only_the_device_whose_link_came_up_is_announced_on)
{
    struct harness *harness = start();
    unsigned frames[2] = {0};

    say(harness, LAN, false, addr_of(addresses[IPV4].backend), 5);
    say(harness, LAN, false, addr_of(addresses[IPV6].backend), 5);
    run(harness, &(struct flood){0}, 3000);
    engine_announce(harness_engine(harness, 0), WAN);
    for (unsigned ms = 0; ms < 3000; ms += 10)
        harness_settle(harness, 10);
    for (unsigned i = 0; i < harness->sent.count; i++)
        frames[harness->sent.items[i].device]++;
    /* Two addresses and one MLD report, each twice. */
    assert_int_equal(frames[WAN], 6);
    assert_int_equal(frames[LAN], 0);
    stop(harness);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flood_towards_unused_addresses_lets_new_neighbors_resolve),
        cmocka_unit_test(forged_syns_get_their_cookies_without_a_question_each),
        cmocka_unit_test(questions_have_a_limit_and_a_neighbor_that_asks_first_needs_none),
        cmocka_unit_test(forged_questions_leave_room_for_a_neighbor_that_answers),
        cmocka_unit_test(a_link_that_comes_up_is_asked_again_at_once),
        cmocka_unit_test(only_the_device_whose_link_came_up_is_announced_on),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
