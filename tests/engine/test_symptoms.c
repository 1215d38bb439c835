/* What workers take for an MTU black hole or a claim on an address, and what only looks like one.
 */
#include "weir/engine/symptoms.h"
#include "weir/flow/record.h"

#include "rig/harness.h"
#include "rig/neighbor.h"

enum { LARGE = 1400, WORKERS = 3 };

#define SERVICE(settings)                              \
    "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}]\n" \
    "pools: {local: {addresses: [10.0.0.100]}}\n"      \
    "services: {web: {listen: '203.0.113.1:80', backends: [10.0.0.11], " settings "}}\n"
#define NARROW_PORTS                                         \
    "ports:\n"                                               \
    "  lan: {device: 'tap:lan', addresses: [10.0.0.1/16]}\n" \
    "  wan: {device: 'tap:wan', addresses: [198.51.100.1/24], mtu: 1300}\n"

static const unsigned devices[SIDES] = {WAN, LAN};
static struct harness *harness;
static struct packet_spec next[SIDES]; /* an empty ACK of each side's */

static struct packet_spec pass(enum side side, struct packet_spec packet)
{
    packet.window = 60000;
    return harness_pass(harness, devices[side], packet);
}

static void connect_from(uint16_t port)
{
    struct packet_spec syn = {
        {addr_of("192.0.2.7"), addr_of("203.0.113.1"), htons(port), htons(80), IPPROTO_TCP},
        .seq = UINT32_MAX - 500,
        .flags = TCP_SYN};

    next[ORIGINAL] = packet_spec_answer(pass(REPLY, packet_spec_answer(pass(ORIGINAL, syn))));
    next[REPLY] = packet_spec_answer(pass(ORIGINAL, next[ORIGINAL]));
    next[ORIGINAL].window = next[REPLY].window = 60000;
}

static void start(const char *settings)
{
    harness = harness_start(&(struct harness_plan){.settings = settings, .workers = WORKERS});
    connect_from(5000);
}

static void stop(void)
{
    harness_assert_drains(harness);
    harness_stop(harness);
}

static uint64_t count_of(enum symptom_kind kind)
{
    return engines_symptom_count(harness->engines, kind);
}

static void keep(void *kept, const struct symptom *symptom)
{
    *(struct symptom *)kept = *symptom;
}

static struct symptom example_of(enum symptom_kind kind)
{
    struct symptom symptom = {0};

    engines_take_symptoms(harness->engines, kind, keep, &symptom);
    return symptom;
}

static void pause_for(unsigned ms)
{
    for (unsigned passed = 0; passed < ms; passed += 100) {
        harness_settle(harness, 100);
        for (unsigned worker = 0; worker < WORKERS; worker++)
            engine_search_stalls(harness_engine(harness, worker));
    }
}

static unsigned send_data(enum side side, unsigned size)
{
    struct packet_spec segment = next[side];

    segment.data_size = size;
    return harness_send(harness, devices[side], &segment);
}

enum receiver { ANSWERS, IS_GONE, REPEATS_ITS_OWN, HAS_NO_ROOM };

/* The sender backs off as Linux does. Returns how many keep-alives weir has sent. */
static unsigned repeat_data(enum side sender, unsigned size, unsigned repeats, enum receiver how)
{
    enum side receiver = side_other(sender);
    struct packet_spec answer = next[receiver];
    unsigned asked = 0;

    answer.data_size = how == REPEATS_ITS_OWN;
    answer.window = how == HAS_NO_ROOM ? 0 : answer.window;
    send_data(sender, size);
    for (unsigned i = 0; i < repeats; i++) {
        pause_for(300 << i);
        if (send_data(sender, size) < 2)
            continue;
        asked++;
        assert_int_equal(harness_sent(harness, 1).data_size, 0);
        assert_int_equal(harness_sent(harness, 1).seq, next[receiver].ack - 1);
        if (how != IS_GONE)
            assert_int_equal(harness_send(harness, devices[receiver], &answer), 1);
    }
    return asked;
}

TEST(a_black_hole_counts_once_in_either_direction_and_on_any_worker)
{
    static const char *const sites[] = {PORTS SERVICE("pool: local"), PORTS SERVICE("mode: dnat")};

    for (size_t i = 0; i < ARRAY_SIZE(sites); i++) {
        start(sites[i]);
        for (unsigned round = 0; round < 8; round++) {
            enum side sender = round % SIDES;

            connect_from(6000 + round);
            assert_int_equal(repeat_data(sender, LARGE, 8, ANSWERS), 3);
            assert_int_equal(count_of(SYMPTOM_BLACK_HOLE), round + 1);

            struct symptom seen = example_of(SYMPTOM_BLACK_HOLE);

            assert_int_equal(seen.port, devices[side_other(sender)]);
            assert_int_equal(seen.size, LARGE + 40);
            assert_true(addr_equal(&seen.tuple.src, &next[sender].tuple.src));
            assert_true(addr_equal(&seen.tuple.dst, &next[side_other(sender)].tuple.src));
        }
        stop();
    }
}

TEST(other_stalls_are_no_black_hole)
{
    start(PORTS SERVICE("pool: local"));
    for (enum receiver how = IS_GONE; how <= HAS_NO_ROOM; how++) {
        connect_from(6000 + how);
        assert_int_not_equal(repeat_data(REPLY, LARGE, 8, how), 0);
    }
    connect_from(7000);
    assert_int_equal(repeat_data(REPLY, 500, 8, ANSWERS), 0);
    /* Losses that end. */
    for (unsigned i = 0; i < 5; i++) {
        assert_int_equal(repeat_data(REPLY, LARGE, 2, ANSWERS), 2);
        next[REPLY].seq += LARGE;
        next[ORIGINAL].ack += LARGE;
        pass(ORIGINAL, next[ORIGINAL]);
    }
    assert_int_equal(count_of(SYMPTOM_BLACK_HOLE), 0);
    stop();
}

TEST(only_a_segment_that_is_repeated_at_its_size_shows_an_unheeded_error)
{
    start(NARROW_PORTS SERVICE("pool: local"));
    /* A window's worth in flight, time and again, as when the sender's cache of the MTU expires. */
    for (unsigned i = 0; i < 100; i++) {
        send_data(REPLY, LARGE);
        send_data(REPLY, LARGE);
        next[REPLY].seq += LARGE;
        pause_for(200);
    }
    assert_int_equal(harness_counters(harness).drops[DROP_TOO_BIG], 200);
    assert_int_equal(count_of(SYMPTOM_TOO_BIG), 0);
    pause_for(10 * SECOND_MS);
    connect_from(6000);
    assert_int_equal(repeat_data(REPLY, LARGE, 9, ANSWERS), 0);
    assert_int_equal(count_of(SYMPTOM_TOO_BIG), 1);
    assert_int_equal(example_of(SYMPTOM_TOO_BIG).mtu, 1300);
    assert_int_equal(count_of(SYMPTOM_BLACK_HOLE), 0);
    stop();
}

static uint64_t claims_after(unsigned device, const char *address, struct mac mac)
{
    uint64_t before = count_of(SYMPTOM_CLAIM);
    struct frame frame;

    neighbor_write(&frame, device, true, ADDR(address), &mac, ADDR("10.0.0.77"));
    harness_give(harness, 1, &frame, 1);
    harness_settle(harness, 0);
    return count_of(SYMPTOM_CLAIM) - before;
}

TEST(a_claim_is_of_an_address_that_weir_answers_for_on_that_link)
{
    const struct mac stranger = {{2, 9, 9, 9, 9, 9}};

    start(PORTS SERVICE("pool: local"));
    assert_int_equal(claims_after(LAN, "10.0.0.1", stranger), 1);
    assert_int_equal(claims_after(LAN, "10.0.0.100", stranger), 1);
    assert_int_equal(claims_after(LAN, "10.0.0.11", stranger), 0);
    assert_int_equal(claims_after(LAN, "203.0.113.1", stranger), 0);
    assert_int_equal(claims_after(WAN, "10.0.0.100", stranger), 0);
    assert_int_equal(claims_after(LAN, "10.0.0.1", harness->snapshot->ports[WAN].mac), 0);
    stop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_black_hole_counts_once_in_either_direction_and_on_any_worker),
        cmocka_unit_test(other_stalls_are_no_black_hole),
        cmocka_unit_test(only_a_segment_that_is_repeated_at_its_size_shows_an_unheeded_error),
        cmocka_unit_test(a_claim_is_of_an_address_that_weir_answers_for_on_that_link),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
