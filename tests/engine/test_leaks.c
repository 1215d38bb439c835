/* No byte reaches the wrong party, in any mode: see rig/leak_traffic.h. */
#include "rig/leak_traffic.h"

enum { STEPS = 6000 };

#define TCP_SERVICE(listen, rest) "services:\n  tcp: {listen: '" listen "', " rest "}\n"
#define SERVICES(listen, rest) \
    TCP_SERVICE(listen, rest) "  udp: {listen: '" listen "', protocol: udp, " rest "}\n"
#define VIP4 "192.0.2.1:80-81"
#define VIP6 "[2001:db8::1]:80-81"
#define BACKENDS4 "backends: ['10.0.5.1:80', '10.0.5.2:80']"
#define BACKENDS6 "backends: ['[fd00::5:1]:80', '[fd00::5:2]:80']"
#define FULLNAT4 "pool: local, " BACKENDS4
#define FULLNAT6 "pool: local, " BACKENDS6
#define CLIENTS4 .clients = "203.0.113.1", "192.0.2.1"
#define CLIENTS6 .clients = "2001:db8:7::1", "2001:db8::1"
#define SNAT(rest) \
    "snat: {out: {from: [10.0.1.0/24, 'fd00::1:0/112'], out: wan, pool: public, " rest "}}\n"
#define NAT64(rest) "nat64: {six: {prefix: '64:ff9b::/96', out: wan, pool: public, " rest "}}\n"
#define INSIDE4 "10.0.1.1", "203.0.113.9", .two_ports = true, .has_udp = true
#define INSIDE6 "fd00::1:1", "2001:db8:7::9", .two_ports = true, .has_udp = true
#define INSIDE64 "fd00::1:1", "64:ff9b::cb00:7109", .two_ports = true, .has_udp = true

static const struct leak_mode modes[] = {
    {"fullnat", SERVICES(VIP4, FULLNAT4), CLIENTS4, .has_udp = true},
    {"fullnat, IPv6", SERVICES(VIP6, FULLNAT6), CLIENTS6, .has_udp = true},
    {"fullnat, 4 to 6", SERVICES(VIP4, FULLNAT6), CLIENTS4, .has_udp = true},
    {"fullnat, 6 to 4", SERVICES(VIP6, FULLNAT4), CLIENTS6, .has_udp = true},
    {"fullnat, synproxy", TCP_SERVICE(VIP4, FULLNAT4 ", synproxy: always"), CLIENTS4},
    {"fullnat, synproxy auto", TCP_SERVICE(VIP6, FULLNAT4 ", synproxy: auto"), CLIENTS6},
    {"proxy-v1", TCP_SERVICE(VIP6, FULLNAT4 ", client-address: proxy-v1"), CLIENTS6, TOLD_PROXY_V1},
    {"proxy-v2", TCP_SERVICE(VIP4, FULLNAT4 ", client-address: proxy-v2"), CLIENTS4, TOLD_PROXY_V2},
    {"proxy-v1, synproxy auto",
     TCP_SERVICE(VIP4, FULLNAT6 ", client-address: proxy-v1, synproxy: auto"), CLIENTS4,
     TOLD_PROXY_V1},
    {"proxy-v2, synproxy",
     TCP_SERVICE(VIP6, FULLNAT6 ", client-address: proxy-v2, synproxy: always"), CLIENTS6,
     TOLD_PROXY_V2},
    {"toa", TCP_SERVICE(VIP4, FULLNAT4 ", client-address: toa"), CLIENTS4, TOLD_TOA},
    {"toa, synproxy auto", TCP_SERVICE(VIP6, FULLNAT6 ", client-address: toa, synproxy: auto"),
     CLIENTS6, TOLD_TOA},
    {"dnat", SERVICES(VIP4, "mode: dnat, " BACKENDS4), CLIENTS4, .keeps_source = true,
     .two_ports = true, .has_udp = true},
    {"dnat, synproxy auto", TCP_SERVICE(VIP6, "mode: dnat, synproxy: auto, " BACKENDS6), CLIENTS6,
     .keeps_source = true, .two_ports = true},
    {"dnat, hairpin", SERVICES(VIP4, "mode: dnat, " BACKENDS4), "10.0.4.1", "192.0.2.1",
     .keeps_source = true, .two_ports = true, .has_udp = true},
    {"dsr", SERVICES(VIP4, "mode: dsr, backends: [10.0.6.1, 10.0.6.2]"), CLIENTS4, .has_udp = true,
     .keeps_source = true, .one_way = true},
    {"gue", SERVICES(VIP6, "mode: gue, backends: [10.0.6.1, 10.0.6.2]"), CLIENTS6, .has_udp = true,
     .keeps_source = true, .one_way = true},
    {"snat", SNAT("filtering: address-and-port-dependent"), INSIDE4},
    {"snat, filtering by address", SNAT("filtering: address-dependent"), INSIDE6},
    {"snat, no filtering", SNAT("filtering: endpoint-independent"), INSIDE4},
    {"snat, per destination", SNAT("mapping: per-destination"), INSIDE4},
    {"nat64", NAT64("filtering: endpoint-independent"), INSIDE64},
    {"nat64, per destination", NAT64("mapping: per-destination"), INSIDE64},
};

static const struct leak_conditions weathers[] = {
    {.workers = 1, COOKIES_NEVER, .cramped = true},
    {.workers = 1, COOKIES_ALWAYS, .cramped = true, .traced = true},
    {.workers = 3, COOKIES_SOMETIMES, .cramped = true},
    {.workers = 2, COOKIES_SOMETIMES, .cramped = true, .clustered = true},
    {.workers = 1, COOKIES_SOMETIMES},
    {.workers = 2, COOKIES_ALWAYS},
};

static void blow(void **state)
{
    const struct leak_mode *mode = *state;
    struct leak_totals sum = {0};

    for (size_t i = 0; i < RTE_DIM(weathers); i++) {
        uint64_t seed = (setting("WEIR_SEED", 1) << 16) + ((mode - modes) << 8) + i;
        struct leak_traffic *traffic =
            leak_traffic_start(mode, &weathers[i], (struct rng){.state = seed});

        traffic->totals = sum;
        for (uint64_t steps = setting("WEIR_STEPS", STEPS); steps; steps--)
            leak_traffic_step(traffic);
        sum = traffic->totals;
        leak_traffic_stop(traffic);
    }
    assert_true(sum.connections && sum.cookies_accepted);
    assert_true(sum.stale_writes || mode->keeps_source);
    assert_int_equal(sum.addresses_told > 0, mode->told != TOLD_NOTHING);
    assert_int_equal(sum.datagrams_heard > 0, mode->has_udp);
    assert_true(sum.has_retried || mode->one_way || !strstr(mode->rules, "services"));
    assert_int_equal(sum.errors_heard > 0, !mode->one_way);
}

int main(int argc, char **argv)
{
    struct CMUnitTest tests[RTE_DIM(modes)];

    for (size_t i = 0; i < RTE_DIM(modes); i++)
        tests[i] = (struct CMUnitTest){modes[i].name, blow, .initial_state = (void *)&modes[i]};
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
