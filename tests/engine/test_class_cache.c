/* Static NAT's fast path trusts the classification cache, and must agree with the slow path where
 * that may err. */
#include "weir/policy/rib.h"

#include "rig/diff_pair.h"

static const char settings[] =
    "memory: {flows: 4096}\n"
    "ports:\n"
    "  lan: {device: 'tap:lan', addresses: [10.0.0.1/24, 'fd00::1/64']}\n"
    "  wan: {device: 'tap:wan', addresses: [192.0.2.1/24, '2001:db8::1/64']}\n"
    "  wan2: {device: 'tap:wan2', addresses: [198.51.100.1/24]}\n"
    "pools: {public: {addresses: [100.64.9.9]}}\n"
    "services: {web: {listen: '100.65.3.3:80', mode: dnat, backends: [10.4.0.4]}}\n"
    "snat: {guests: {from: [10.9.0.0/16], out: wan, pool: public}}\n"
    "static-nat:\n"
    "  plain: {inside: 10.1.0.0/24, outside: 100.65.1.0/24, out: wan}\n"
    "  second-way-out: {inside: 10.1.0.0/24, outside: 100.66.1.0/24, out: wan2}\n"
    "  has-our-address: {inside: 10.0.0.0/24, outside: 100.65.0.0/24, out: wan}\n"
    "  has-two-routes: {inside: 10.2.0.0/24, outside: 100.65.2.0/24, out: wan}\n"
    "  has-a-service: {inside: 10.3.0.0/24, outside: 100.65.3.0/24, out: wan}\n"
    "  has-a-backend: {inside: 10.4.0.4, outside: 100.65.4.4, out: wan}\n"
    "  one-armed: {inside: 192.0.2.77, outside: 100.65.7.7, out: wan}\n"
    "  wide: {inside: 10.64.0.0/12, outside: 100.80.0.0/12, out: wan}\n"
    "  one6: {inside: 'fd00:1::1', outside: '2001:db8:1::1', out: wan}\n"
    "  npt: {inside: 'fd00::/48', outside: '2001:db8:2::/48', out: wan, checksum-neutral: true}\n"
    "routes:\n"
    "  - {to: 0.0.0.0/0, via: 192.0.2.2}\n"
    "  - {to: '::/0', via: '2001:db8::2'}\n"
    "  - {to: 9.0.0.0/8, via: 198.51.100.2}\n"
    "  - {to: 10.0.0.0/8, via: 10.0.0.2}\n"
    "  - {to: 10.2.0.128/25, via: 198.51.100.2}\n"
    "  - {to: 'fd00::/16', via: 'fd00::2'}\n";

/* These follow the other routes. */
static const char varying_routes[] =
    "  - {to: 0.0.0.0/0, via: 198.51.100.2, metric: 9}\n"
    "  - {to: 8.0.0.0/8, via: [192.0.2.3, 192.0.2.4, 192.0.2.5], metric: 5}\n"
    "  - {to: 7.0.0.0/8, via: [192.0.2.3, 198.51.100.2]}\n"
    "  - {to: 6.0.0.0/8, via: 192.0.2.3}\n"
    "  - {to: 6.0.0.0/8, from: 10.79.0.0/16, via: 192.0.2.4}\n"
    "  - {to: 10.64.0.0/11, via: [10.0.0.3, 10.0.0.4]}\n"
    "  - {to: '2001:db8:9::/48', via: ['2001:db8::3', '2001:db8::4']}\n"
    "kernel-routes: {table: 100}\n";

/* clang-format off */
static const char *const addresses[] = {
    "8.8.8.8", "9.9.9.9", "192.0.2.99", "192.0.2.1", "10.5.5.5", "10.9.0.1", "100.64.9.9",
    "7.7.7.7", "6.6.6.6", "0.1.1.1", "127.0.0.1", "224.0.0.9", "255.255.255.255", "255.255.0.1",
    "10.1.0.5", "100.65.1.5", "100.66.1.5", "10.0.0.1", "100.65.0.1", "10.0.0.5", "100.65.0.5",
    "10.0.0.255", "100.65.0.255", "10.2.0.5", "100.65.2.5", "10.2.0.200", "100.65.2.200",
    "10.3.0.3", "100.65.3.3", "10.3.0.4", "100.65.3.4", "10.4.0.4", "100.65.4.4",
    "192.0.2.77", "100.65.7.7", "10.79.1.1", "100.95.1.1",
    "2001:db8:9::9", "2001:db8::9", "fe80::9", "ff02::1", "fd00:1::1", "2001:db8:1::1", "fd00::1",
    "fd00::5", "2001:db8:2::5", "fd00:0:0:ffff::5", "2001:db8:2:ffff::5", "fd00:9::9",
};
/* clang-format on */

static struct harness *pair[PAIR_SIZE];

static void start_pair(const char *text)
{
    for (unsigned i = 0; i < PAIR_SIZE; i++)
        pair[i] = harness_start(&(struct harness_plan){text, 1, .traced = i == SLOW});
}

static void stop_pair(void)
{
    for (unsigned i = 0; i < PAIR_SIZE; i++)
        harness_stop(pair[i]);
}

static void compare_every_pair_of_addresses(void)
{
    unsigned sent = 0;

    for (unsigned n = 0; n < ARRAY_SIZE(addresses) * ARRAY_SIZE(addresses) * 3; n++) {
        unsigned device = n % 3, index = n / 3;
        struct packet_spec spec = {.tuple = {addr_of(addresses[index / ARRAY_SIZE(addresses)]),
                                             addr_of(addresses[index % ARRAY_SIZE(addresses)]),
                                             htons(1024 + n), htons(53), IPPROTO_UDP}};

        if (addr_family(&spec.tuple.src) != addr_family(&spec.tuple.dst))
            continue;
        for (unsigned i = 0; i < PAIR_SIZE; i++) {
            pair[i]->sent.count = 0;
            sent += harness_send(pair[i], device, &spec);
        }
        pair_compare_frames(pair);
        pair_compare_counters(pair, 0);
    }
    assert_in_range(sent, 500, UINT32_MAX);
}

TEST(the_fast_and_the_slow_path_agree_on_every_pair_of_addresses)
{
    start_pair(settings);
    compare_every_pair_of_addresses();
    stop_pair();
}

/* Without a gateway, it is a blackhole. */
static void learn(struct rib *rib, const char *to, uint32_t metric, const char *via, unsigned port)
{
    static struct route_change change;

    change = (struct route_change){ROUTE_REPLACE, prefix_of(to), .metric = metric, .count = 1};
    change.paths[0] = via ? (struct route){.via = addr_of(via), .port = port, .weight = 1}
                          : (struct route){.weight = 1, .kind = ROUTE_BLACKHOLE};
    assert_null(rib_apply(rib, &change));
}

/* As the daemon does it, which leaves the cache as it is. */
static void compare_with(struct fib *learned, const char *silent)
{
    for (unsigned i = 0; i < PAIR_SIZE; i++) {
        struct runtime *runtime = compiler_runtime(pair[i]->compiler);

        runtime->learned = learned;
        free(runtime->gateways.silent);
        runtime->gateways =
            (struct gateway_states){.silent = xmemdup(&(struct link_address){addr_of(silent), WAN},
                                                      1, sizeof(struct link_address)),
                                    .silent_count = 1};
        snapshot_free(pair[i]->previous);
        pair[i]->previous = pair[i]->snapshot;
        pair[i]->snapshot =
            compile_update(pair[i]->compiler, pair[i]->config, pair[i]->previous, NULL, 0);
    }
    compare_every_pair_of_addresses();
}

TEST(they_also_agree_where_routes_vary_and_change)
{
    char *text = xasprintf("%s%s", settings, varying_routes);
    struct rib *rib = rib_create();

    start_pair(text);
    compare_every_pair_of_addresses();
    compare_with(NULL, "192.0.2.2");
    learn(rib, "8.0.0.0/8", 5, "192.0.2.6", WAN);
    learn(rib, "7.7.0.0/16", 5, "192.0.2.6", WAN);
    learn(rib, "10.79.0.0/16", 5, "10.0.0.6", LAN);
    learn(rib, "2001:db8:9::/64", 5, NULL, 0);
    compare_with(rib_publish(rib), "192.0.2.4");
    learn(rib, "8.0.0.0/8", 4, "192.0.2.6", WAN);
    learn(rib, "10.3.0.4/32", 5, "198.51.100.2", WAN + 1);
    learn(rib, "10.79.1.1/32", 5, "198.51.100.2", WAN + 1);
    compare_with(rib_publish(rib), "192.0.2.3");
    stop_pair();
    rib_free(rib);
    free(text);
}

/* The answers to an insider's ping with identifier zero have the tuple of a ping the other way. */
TEST(a_ping_opens_no_second_flow_under_a_tuple_that_is_taken)
{
    struct harness *harness = harness_start(&(struct harness_plan){
        PORTS "  wan2: {device: 'tap:wan2', addresses: [192.0.2.1/24]}\n"
              "memory: {flows: 1024}\n"
              "pools: {public: {addresses: [192.0.2.16]}}\n"
              "static-nat: {one: {inside: 10.0.0.5, outside: 198.51.100.5, out: wan}}\n"
              "snat: {all: {from: [10.0.0.0/16], out: wan2, pool: public}}\n",
        .workers = 1});
    struct packet_spec ping = {{addr_of("192.0.2.7"), addr_of("198.51.100.5"), 0, 0, IPPROTO_ICMP},
                               .type = ICMP4_ECHO_REQUEST};

    assert_int_equal(harness_send(harness, WAN + 1, &ping), 1);
    ping.tuple.dst = ping.tuple.src;
    ping.tuple.src = addr_of("10.0.0.5");
    for (unsigned i = 0; i < 3; i++)
        harness_send(harness, LAN, &ping);
    assert_int_equal(harness_counters(harness).flows_active, 1);
    assert_int_equal(harness_counters(harness).drops[DROP_TUPLE_IN_USE], 3);
    harness_stop(harness);
}

TEST(a_far_block_holds_only_external_addresses)
{
    struct rig rig = {0};
    const struct snapshot *snapshot = rig_load(&rig, settings);
    unsigned external_blocks = 0;

    for (uint32_t block = 0; block < CLASS_CACHE_BLOCKS; block++) {
        struct addr ends[] = {addr_from_ipv4(htonl(block << 16)),
                              addr_from_ipv4(htonl(block << 16 | 0xffff))};

        if (!in_external_block(&snapshot->class_cache, ends))
            continue;
        assert_true(class_cache_is_external(snapshot, ends[0]) &&
                    class_cache_is_external(snapshot, ends[1]));
        external_blocks++;
    }
    assert_true(external_blocks > CLASS_CACHE_BLOCKS * 9 / 10);
    assert_false(in_external_block(&snapshot->class_cache, ADDR("100.64.200.200")));
    assert_false(in_external_block(&snapshot->class_cache, ADDR("2001:db8:9::808:808")));
    rig_free(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_fast_and_the_slow_path_agree_on_every_pair_of_addresses),
        cmocka_unit_test(they_also_agree_where_routes_vary_and_change),
        cmocka_unit_test(a_ping_opens_no_second_flow_under_a_tuple_that_is_taken),
        cmocka_unit_test(a_far_block_holds_only_external_addresses),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
