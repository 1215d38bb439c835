/* Under FULLNAT a client keeps one address of the pool. */
#include "weir/policy/pool_pairing.h"

#include "rig/harness.h"

#define SITE(pool)                                                                  \
    PORTS "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}]\n"                        \
          "pools: {local: {" pool "}}\n"                                            \
          "services:\n"                                                             \
          "  a: {listen: '203.0.113.1:80', pool: local, backends: [10.0.0.11]}\n"   \
          "  b: {listen: '203.0.113.1:81-90', protocol: [tcp, udp], pool: local,\n" \
          "      backends: [10.0.0.11, 10.0.0.12]}\n"
#define FOUR "addresses: [10.0.1.1-10.0.1.4]"

static struct harness *harness;

static void begin(const char *settings, unsigned workers)
{
    harness = harness_start(
        &(struct harness_plan){.settings = settings, .workers = workers, .secret = workers});
}

static void end(void)
{
    harness_assert_drains(harness);
    harness_stop(harness);
}

static struct packet_spec first_packet(unsigned client, uint16_t port, uint8_t protocol)
{
    static uint16_t source_port = 1024;

    return (struct packet_spec){{addr_add(ADDR("192.0.2.1"), client), addr_of("203.0.113.1"),
                                 htons(source_port++), htons(port), protocol},
                                .flags = TCP_SYN};
}

/* The last byte of the address that a new flow leaves from. */
static unsigned source_of(unsigned client, uint16_t port, uint8_t protocol)
{
    struct packet_spec out = harness_pass(harness, WAN, first_packet(client, port, protocol));

    assert_int_equal(harness->sent.items->device, LAN);
    return ntohl(out.tuple.src.words[3]) & UINT8_MAX;
}

TEST(all_workers_services_and_nodes_agree)
{
    static const unsigned workers[] = {1, 2, 3, 16};
    unsigned paired[32] = {0}, used = 0;

    for (size_t i = 0; i < RTE_DIM(workers); i++) {
        begin(i % 2 ? SITE(FOUR) : SITE("addresses: [10.0.1.3-10.0.1.4, 10.0.1.2, 10.0.1.1]"),
              workers[i]);
        for (unsigned flow = 0; flow < 16 * RTE_DIM(paired); flow++) {
            unsigned client = flow % RTE_DIM(paired), port = 80 + flow % 7;
            unsigned source = source_of(client, port, port % 2 ? IPPROTO_UDP : IPPROTO_TCP);

            paired[client] = paired[client] ? paired[client] : source;
            assert_int_equal(source, paired[client]);
            used |= 1 << source;
        }
        end();
    }
    assert_int_equal(used, 0x1e);
}

TEST(a_client_gets_another_address_only_after_the_last_port_of_its_own)
{
    enum { PORTS_EACH = 50 };

    for (unsigned workers = 1; workers <= 16; workers *= 2) {
        begin(SITE(FOUR ", ports: 2001-2050"), workers);

        unsigned paired = source_of(0, 80, IPPROTO_TCP);

        for (unsigned i = 1; i < 4 * PORTS_EACH; i++)
            assert_int_equal(source_of(0, 80, IPPROTO_TCP) == paired, i < PORTS_EACH);
        assert_int_equal(
            harness_send(harness, WAN, (struct packet_spec[]){first_packet(0, 80, IPPROTO_TCP)}),
            0);
        assert_int_equal(harness_counters(harness).drops[DROP_PORTS_EXHAUSTED], 1);
        /* Another port of the backend has all of the address's ports again. */
        assert_int_equal(source_of(0, 81, IPPROTO_TCP), paired);
        harness_settle(harness, HOUR_MS);
        harness_settle(harness, HOUR_MS);
        assert_int_equal(source_of(0, 80, IPPROTO_TCP), paired);
        end();
    }
}

TEST(a_free_port_on_another_address_comes_before_an_idle_flows)
{
    for (unsigned workers = 1; workers <= 3; workers++) {
        begin(SITE(FOUR ", ports: 2001-2010"), workers);
        for (unsigned i = 0; i < 10; i++)
            source_of(0, 80, IPPROTO_TCP);
        harness_settle(harness, 6 * SECOND_MS);
        for (unsigned i = 0; i < 30; i++)
            source_of(0, 80, IPPROTO_TCP);
        assert_int_equal(harness_counters(harness).flows_active, 40);
        source_of(0, 80, IPPROTO_TCP);
        assert_int_equal(harness_counters(harness).flows_active, 40);
        end();
    }
}

TEST(a_change_of_the_pool_moves_only_the_clients_that_it_must)
{
    unsigned paired[200], moved = 0;

    begin(SITE(FOUR), 2);
    for (unsigned client = 0; client < RTE_DIM(paired); client++)
        paired[client] = source_of(client, 80, IPPROTO_TCP);
    harness_reload(harness, SITE("addresses: [10.0.1.9, 10.0.1.1-10.0.1.4]"), TEARDOWN_GRACEFUL);
    for (unsigned client = 0; client < RTE_DIM(paired); client++) {
        unsigned source = source_of(client, 80, IPPROTO_TCP);

        assert_true(source == paired[client] || source == 9);
        moved += source == 9;
    }
    assert_in_range(moved, 25, 55);
    harness_reload(harness, SITE("addresses: [10.0.1.2-10.0.1.4]"), TEARDOWN_GRACEFUL);
    for (unsigned client = 0; client < RTE_DIM(paired); client++)
        assert_int_equal(source_of(client, 80, IPPROTO_TCP) == paired[client], paired[client] != 1);
    end();
}

TEST(clients_spread_evenly_in_both_families)
{
    enum { ADDRESSES = 16, EACH = 4096 };
    static const char *const firsts[][2] = {{"10.0.1.1", "192.0.0.0"}, {"fd00::1", "2001:db8::"}};

    for (enum family family = IPV4; family < FAMILIES; family++) {
        struct addr addresses[ADDRESSES];
        unsigned counts[ADDRESSES] = {0};
        struct pool pool = {0};

        for (unsigned i = 0; i < ADDRESSES; i++)
            addresses[i] = addr_add(ADDR(firsts[family][0]), i);
        pool.pairing[family] = pool_pairing_build(addresses, ADDRESSES);
        for (unsigned i = 0; i < ADDRESSES * EACH; i++) {
            struct addr client = addr_add(ADDR(firsts[family][1]), i);

            counts[pool_paired_with(&pool, family, &client)]++;
        }
        for (unsigned i = 0; i < ADDRESSES; i++)
            assert_in_range(counts[i], EACH * 4 / 5, EACH * 6 / 5);
        free(pool.pairing[family]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_workers_services_and_nodes_agree),
        cmocka_unit_test(a_client_gets_another_address_only_after_the_last_port_of_its_own),
        cmocka_unit_test(a_free_port_on_another_address_comes_before_an_idle_flows),
        cmocka_unit_test(a_change_of_the_pool_moves_only_the_clients_that_it_must),
        cmocka_unit_test(clients_spread_evenly_in_both_families),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
