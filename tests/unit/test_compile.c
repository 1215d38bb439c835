/* What a single snapshot holds, and the queries on it. */
#include <netinet/in.h>
#include <stdio.h>

#include "compiling.h"

TEST(a_vlan_has_the_device_and_mac_of_its_parent)
{
    struct rig rig = {0};
    const struct snapshot *snapshot = rig_load(
        &rig, "ports:\n"
              "  dmz: {device: {parent: trunk, vlan: 100}, addresses: [10.0.1.1/24]}\n"
              "  trunk: {device: 'tap:t', mac: '02:11:22:33:44:55', addresses: [10.0.0.1/24]}\n"
              "forwarding: [[trunk, dmz]]\n");

    assert_int_equal(snapshot->devices[0].port, 1);
    assert_int_equal(snapshot->devices[0].vlans[100], 0);
    assert_int_equal(snapshot->devices[0].vlans[101], PORT_NONE);
    assert_string_equal(mac_text(&snapshot->ports[0].mac).text, "02:11:22:33:44:55");
    assert_string_equal(addr_text(&snapshot->ports[0].link_local).text, "fe80::11:22ff:fe33:4455");
    assert_true(snapshot->ports[1].forwards_to[0]);
    assert_false(snapshot->ports[0].forwards_to[1]);
    rig_free(&rig);
}

TEST(a_port_speaks_from_the_subnet_of_its_peer)
{
    struct rig rig = {0};
    const struct port *port =
        rig_load(&rig, "ports: {a: {device: 'tap:a', addresses: [10.0.0.1/24, 10.0.1.1/24]}}")
            ->ports;

    assert_string_equal(addr_text(port_source(port, ADDR("10.0.1.9"))).text, "10.0.1.1");
    assert_string_equal(addr_text(port_source(port, ADDR("192.0.2.9"))).text, "10.0.0.1");
    assert_ptr_equal(port_source(port, ADDR("fe80::9")), &port->link_local);
    assert_null(port_source(port, ADDR("2001:db8::9")));
    rig_free(&rig);
}

static const char services[] = PORTS
    "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}, {to: 10.9.0.0/16, via: 10.0.0.254}]\n"
    "neighbors: {10.0.0.254: '02:00:00:00:00:fe'}\n"
    "pools: {own: {addresses: [198.51.100.1]}, local: {addresses: [10.0.1.0-10.0.1.1]}}\n"
    "timeouts: {udp: 7s, tcp-established: 1h}\n"
    "services:\n"
    "  dns: {listen: '198.51.100.1:5353', protocol: udp, pool: local, backends: [10.0.0.11]}\n"
    "  games: {listen: '198.51.100.1:7000-7009', mode: dnat, backends: [10.0.0.12]}\n"
    "  web: {listen: '198.51.100.1:80', pool: local, backends: [10.0.0.11, 10.9.0.1],\n"
    "        timeouts: {tcp-established: 9s}}\n"
    "  routed: {listen: '203.0.113.1:80', pool: local, backends: [10.0.0.11]}\n"
    "snat: {office: {from: [10.0.0.0/24], out: wan, pool: own, filtering: address-dependent}}\n"
    "static-nat: {dmz: {inside: 10.0.2.0/31, outside: 198.51.100.8/31, out: wan}}\n";

static const char *service_at(const struct snapshot *snapshot, uint32_t protocol, uint16_t port)
{
    const struct service *service =
        address_service(snapshot_address(snapshot, ADDR("198.51.100.1")), protocol, port);

    return service ? service->name : "";
}

TEST(listeners_are_found_by_protocol_and_port)
{
    struct rig rig = {0};
    const struct snapshot *snapshot = rig_load(&rig, services);

    for (unsigned port = 0; port <= UINT16_MAX; port++) {
        const char *tcp = port == 80 ? "web" : port >= 7000 && port <= 7009 ? "games" : "";

        assert_string_equal(service_at(snapshot, IPPROTO_TCP, port), tcp);
        assert_string_equal(service_at(snapshot, IPPROTO_UDP, port), port == 5353 ? "dns" : "");
    }
    rig_free(&rig);
}

TEST(a_dnat_backend_is_a_site_but_not_weirs_own)
{
    static const char *const owned[] = {"10.0.0.1", "203.0.113.1", "10.0.1.1", "198.51.100.9"};
    struct rig rig = {0};
    const struct snapshot *snapshot = rig_load(&rig, services);

    for (size_t i = 0; i < ARRAY_SIZE(owned); i++)
        assert_true(snapshot_owns(snapshot, ADDR(owned[i])));
    assert_true(snapshot_address(snapshot, ADDR("10.0.0.12"))->dnat_backend);
    assert_false(snapshot_owns(snapshot, ADDR("10.0.0.12")));
    assert_null(snapshot_address(snapshot, ADDR("10.0.0.11")));
    rig_free(&rig);
}

TEST(a_pool_leaves_ports_to_services_and_the_host)
{
    for (unsigned has_host = 0; has_host < 2; has_host++) {
        struct host_facts facts = {.host_ports = {40000, 50000}, .has_host = has_host};
        struct rig rig = {.compiler = compiler_create(&facts)};
        const struct snapshot *snapshot = rig_load(&rig, services);
        const struct addr *own = ADDR("198.51.100.1");

        assert_true(snapshot_pool(snapshot, own)->has_reserved);
        assert_true(snapshot_reserves(snapshot, own, IPPROTO_TCP, 7009));
        assert_true(snapshot_reserves(snapshot, own, IPPROTO_TCP, 22));
        assert_false(snapshot_reserves(snapshot, own, IPPROTO_UDP, 22));
        assert_int_equal(snapshot_reserves(snapshot, own, IPPROTO_UDP, 50000), has_host);
        assert_false(snapshot_reserves(snapshot, own, IPPROTO_UDP, 50001));
        assert_false(snapshot_reserves(snapshot, ADDR("203.0.113.1"), IPPROTO_TCP, 45000));
        rig_free(&rig);
    }
}

TEST(every_pool_on_a_shared_address_knows_of_its_site)
{
    struct rig rig = {0};
    const struct snapshot *snapshot =
        rig_load(&rig, PORTS "pools: {low: {addresses: 198.51.100.1, ports: 1024-9999},\n"
                             "        high: {addresses: 198.51.100.1, ports: 10000-65535}}\n");

    assert_true(snapshot->pools[0].has_reserved && snapshot->pools[1].has_reserved);
    rig_free(&rig);
}

TEST(pools_and_needs_reflect_their_users)
{
    struct rig rig = {0};
    const struct snapshot *snapshot = rig_load(&rig, services);
    const struct pool *own = &snapshot->pools[0], *local = &snapshot->pools[1];

    assert_int_equal(own->out, WAN);
    assert_int_equal(own->filtering, FILTERING_ADDRESS_DEPENDENT);
    assert_false(own->has_services || local->has_reserved);
    assert_true(local->has_services);
    assert_int_equal(local->out, PORT_NONE);
    assert_int_equal(local->address_count[IPV4], 2);
    assert_int_equal(prefix_table_find(snapshot->snat_table, ADDR("10.0.0.77")), 0);
    assert_int_equal(snapshot->features, FEATURE_HOSTS | FEATURE_MAPPINGS | FEATURE_PERMITS);
    rig_free(&rig);
}

TEST(timeouts_come_from_the_nearest_setting)
{
    struct rig rig = {0};
    const struct snapshot *snapshot = rig_load(&rig, services);
    const uint32_t *web = snapshot->services[2].timeouts.ms;
    const uint32_t *office = snapshot->nat_rules[0].timeouts.ms;

    assert_int_equal(web[TIMEOUT_TCP_ESTABLISHED], 9000);
    assert_int_equal(office[TIMEOUT_TCP_ESTABLISHED], 3600000);
    assert_int_equal(web[TIMEOUT_UDP], 7000);
    assert_int_equal(web[TIMEOUT_TCP_SYN_SENT], 30000);
    assert_int_equal(office[TIMEOUT_TCP_SYN_SENT], 240000);
    rig_free(&rig);
}

static void assert_listed(const struct link_address *list, uint32_t count, const char *expected)
{
    char text[512] = "";

    for (uint32_t i = 0; i < count; i++)
        snprintf(text + strlen(text), sizeof(text) - strlen(text), "%s@%u ",
                 addr_text(&list[i].addr).text, list[i].port);
    assert_string_equal(text, expected);
}

TEST(only_addresses_on_a_link_are_resolved_or_announced)
{
    struct rig rig = {0};
    const struct snapshot *snapshot = rig_load(&rig, services);

    assert_listed(snapshot->preresolved, snapshot->preresolved_count,
                  "198.51.100.254@1 10.0.0.11@0 10.0.0.12@0 ");
    assert_listed(snapshot->announced, snapshot->announced_count,
                  "10.0.0.1@0 198.51.100.1@1 10.0.1.0@0 10.0.1.1@0 198.51.100.8@1 198.51.100.9@1 ");
    rig_free(&rig);
}

TEST(only_the_start_of_a_huge_prefix_is_announced)
{
    struct rig rig = {0};
    const struct snapshot *snapshot = rig_load(
        &rig,
        "ports:\n"
        "  lan: {device: 'tap:lan', addresses: ['fd00::1/64']}\n"
        "  wan: {device: 'tap:wan', addresses: ['2001:db8::1/48']}\n"
        "static-nat: {v6: {inside: 'fd00:1::/64', outside: '2001:db8:0:1::/64', out: wan}}\n");

    assert_int_equal(snapshot->announced_count, 2 + 256);
    assert_int_equal(snapshot->features, FEATURE_IPV6);
    rig_free(&rig);
}

TEST(a_subnet_within_a_static_rules_outside_is_announced)
{
    struct rig rig = {0};
    const struct snapshot *snapshot =
        rig_load(&rig, "ports: {wan: {device: 'tap:wan', addresses: [192.0.2.9/31]}}\n"
                       "static-nat: {all: {inside: 10.0.0.0/24, outside: 192.0.2.0/24, out: wan}}");

    assert_listed(snapshot->announced, snapshot->announced_count, "192.0.2.9@0 192.0.2.8@0 ");
    rig_free(&rig);
}

/* Two primaries and a backup: healthy, failed, draining, both, zero weight, new, unreachable. */
static const struct {
    const char *states;
    bool fail_open;
    const char *outcomes; /* eligible, idle, or its flows end (x) */
} standings[] = {
    {"hhh", false, "eei"}, {"fhh", false, "xei"}, {"ffh", false, "xxe"}, {"dzh", false, "iie"},
    {"fff", false, "xxx"}, {"ffd", false, "xxi"}, {"fff", true, "eee"},  {"fbz", true, "eii"},
    {"ffh", true, "xxe"},  {"bhh", true, "xei"},  {"nhh", false, "iei"}, {"nnh", false, "iie"},
    {"nnn", false, "eei"}, {"nff", false, "exx"}, {"nff", true, "eii"},  {"uhh", false, "iei"},
    {"unu", false, "iei"}, {"uuu", false, "eei"},
};

TEST(backups_and_failing_open_come_only_after_what_is_healthy)
{
    struct rig rig = {0};

    rig_load(&rig, PORTS "services: {web: {listen: '203.0.113.1:80', mode: dnat, "
                         "health: {type: tcp, on-down: reset}, backends: "
                         "[10.0.0.11, 10.0.0.12, {address: 10.0.0.13, backup: true}]}}");
    for (size_t row = 0; row < ARRAY_SIZE(standings); row++) {
        struct config_service *service = rig.config->services.items;
        char outcomes[4] = "";

        service->options.fail_open = standings[row].fail_open;
        for (unsigned i = 0; i < 3; i++) {
            rig_backend(&rig, 0, i)->verdict =
                (struct health_verdict){.failed = strchr("fb", standings[row].states[i]),
                                        .passed = standings[row].states[i] != 'n',
                                        .unreachable = standings[row].states[i] == 'u'};
            service->backends.items[i].drain =
                strchr("db", standings[row].states[i]) ? DRAIN_ALL : DRAIN_NONE;
            service->backends.items[i].weight = standings[row].states[i] != 'z';
        }

        const struct snapshot *snapshot = rig_compile(&rig, TEARDOWN_NOW);

        for (unsigned i = 0; i < 3; i++) {
            const struct id_status *backend =
                &snapshot->statuses[snapshot->services->backends[i].id];
            bool ends = backend->teardown == TEARDOWN_NOW;

            /* Persistence waits for the first check. */
            assert_true(backend->keeps_clients == backend->eligible ||
                        standings[row].states[i] == 'n');
            assert_true(backend->keeps_clients || standings[row].states[i] != 'n' || i == 2);
            outcomes[i] = "iex!"[backend->eligible + 2 * ends];
        }
        assert_string_equal(outcomes, standings[row].outcomes);
    }
    rig_free(&rig);
}

/* Three primaries that are healthy, failed, draining or new, and a backup with no check. */
TEST(an_unchecked_backup_serves_when_too_few_others_can)
{
    static const struct {
        const char *states;
        uint32_t min_healthy;
        enum health_initial initial;
        const char *eligible;
    } rows[] = {
        {"hhfh", 2, INITIAL_UNKNOWN, "ee--"}, {"hffh", 2, INITIAL_UNKNOWN, "---e"},
        {"hdfh", 2, INITIAL_UNKNOWN, "---e"}, {"hffd", 2, INITIAL_UNKNOWN, "e---"},
        {"hnfh", 2, INITIAL_UNKNOWN, "e---"}, {"hnfh", 2, INITIAL_DOWN, "---e"},
        {"nnnh", 0, INITIAL_UNKNOWN, "eee-"}, {"nnnh", 0, INITIAL_DOWN, "---e"},
        {"nnnd", 0, INITIAL_DOWN, "----"},    {"ffff", 0, INITIAL_UNKNOWN, "---e"},
    };
    struct rig rig = {0};

    rig_load(&rig, PORTS "services: {web: {listen: '203.0.113.1:80', mode: dnat, health: tcp, "
                         "backends: [10.0.0.11, 10.0.0.12, 10.0.0.13, "
                         "{address: 10.0.0.14, backup: true, health: none}]}}");
    for (size_t row = 0; row < ARRAY_SIZE(rows); row++) {
        struct config_service *service = rig.config->services.items;
        char eligible[5] = "";

        service->min_healthy = rows[row].min_healthy;
        service->health.initial = rows[row].initial;
        for (unsigned i = 0; i < 4; i++) {
            rig_backend(&rig, 0, i)->verdict = (struct health_verdict){
                .failed = rows[row].states[i] == 'f', .passed = rows[row].states[i] != 'n'};
            service->backends.items[i].drain = rows[row].states[i] == 'd';
        }

        const struct snapshot *snapshot = rig_compile(&rig, TEARDOWN_NOW);

        for (unsigned i = 0; i < 4; i++)
            eligible[i] = "-e"[snapshot->statuses[snapshot->services->backends[i].id].eligible];
        assert_string_equal(eligible, rows[row].eligible);
    }
    rig_free(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_vlan_has_the_device_and_mac_of_its_parent),
        cmocka_unit_test(a_port_speaks_from_the_subnet_of_its_peer),
        cmocka_unit_test(listeners_are_found_by_protocol_and_port),
        cmocka_unit_test(a_dnat_backend_is_a_site_but_not_weirs_own),
        cmocka_unit_test(a_pool_leaves_ports_to_services_and_the_host),
        cmocka_unit_test(every_pool_on_a_shared_address_knows_of_its_site),
        cmocka_unit_test(pools_and_needs_reflect_their_users),
        cmocka_unit_test(timeouts_come_from_the_nearest_setting),
        cmocka_unit_test(only_addresses_on_a_link_are_resolved_or_announced),
        cmocka_unit_test(only_the_start_of_a_huge_prefix_is_announced),
        cmocka_unit_test(a_subnet_within_a_static_rules_outside_is_announced),
        cmocka_unit_test(backups_and_failing_open_come_only_after_what_is_healthy),
        cmocka_unit_test(an_unchecked_backup_serves_when_too_few_others_can),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
