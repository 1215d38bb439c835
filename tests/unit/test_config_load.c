/* What a file gives: values, defaults, and each error with its place. */
#include <sched.h>

#include "loading.h"

#define PORT(settings) "ports:\n  a: {device: tap:a, " settings "}\n"
/* The settings start at line 9, column 1. */
#define SERVICE(settings) NETWORK "services:\n  s: {listen: 203.0.113.1:80,\n" settings "}\n"
#define RULE(section, settings) NETWORK section ":\n  r: {out: wan,\n" settings "}\n"

struct refusal {
    const char *text, *message;
};

static void assert_refusals(const struct refusal *rows, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct diagnostics found = {0};

        if (config_load_text("f", rows[i].text, strlen(rows[i].text), &found))
            fail_msg("accepted, but expected: %s", rows[i].message);
        assert_contains(found.errors.items[0], rows[i].message);
        if (found.errors.count > 1)
            fail_msg("after %s\ncame %s", found.errors.items[0], found.errors.items[1]);
        diagnostics_free(&found);
    }
}

TEST(bad_yaml_names_its_cause)
{
    static const struct refusal rows[] = {
        {"", "f:1:1: the configuration needs \"ports\""},
        {"ports: {}", "f:1:8: ports: give at least one"},
        {"- a", "f:1:1: the configuration: expected keys with values, found a list"},
        {"ports:\n\ta: {device: tap:a}", "f:2:1: a tab indents this line"},
        {"ports:\n  a:\n    device:tap:a", "a key's colon needs a space after it"},
        {"a: [2001:db8::1]:80", "put an IPv6 address in quotes"},
        {"a: \"b\n\nc: d", "that starts on line 1"},
        {"a: b\x01", "f:1:5: control character 0x01"},
        {"```yaml\n", "remove this Markdown fence"},
        {"a: *b", "f:1:4: no anchor \"b\""},
        {"a: &b [*b]", "f:1:8: alias \"b\" is inside its own anchor"},
        {"a: [[[[[[[[[[[[[[[[[[", "nested deeper than the limit of 16"},
        {"[a]: b", "f:1:1: a key must be plain text"},
        {"#\n%TAG ! x\n---", "f:2:1: %TAG directives"},
        {PORT("") "---\na: b", "f:4:1: a second YAML document"},
        {PORT("") "idle: !env poll", "f:3:7: the tag \"!env\" is not supported"},
        {PORT("<<: b"), "f:2:26: only keys with values can be merged"},
        {PORT("mtu: 1500, mtu: 9000"), "f:2:33: duplicate key \"mtu\"; the first is on line 2"},
        {PORT("mtu: "), "f:2:22: \"mtu\" has no value"},
        {PORT("adresses: []"), "f:2:22: unknown key \"adresses\"; did you mean \"addresses\"?"},
        {"prots: {}", "f:1:1: unknown key \"prots\"; did you mean \"ports\"?"},
        {PORT("") "control: {zzz: 1}", "the keys here are cpu, socket"},
    };

    assert_refusals(rows, ARRAY_SIZE(rows));
}

TEST(bad_values_name_their_cause)
{
    static const struct refusal rows[] = {
        {PORT("mtu: 99999999999999999999999"), "f:2:27: mtu: \"9999"},
        {PORT("mtu: [1]"), "mtu: expected a single value, found a list"},
        {PORT("mac: 01:00:00:00:00:01"), "is a multicast address"},
        {PORT("addresses: 10.0.0.1"), "not an address with its subnet's length"},
        {PORT("host-allow: 22"), "as tcp/22"},
        {PORT("host-interface: sixteen-letters-"), "up to 15 letters"},
        {PORT("") "idle: \"a\\e[2J\"", "\"a<U+001B>[2J\" is not sleep or poll"},
        {PORT("") "idle: \"poll\\0\"", "holds a zero byte"},
        {PORT("") "timeouts: {udp: 15d}", "\"15d\" is not from 1ms to 14d"},
        {PORT("") "timeouts: {udp: 1m30}", "is not a duration"},
        {PORT("") "timeouts: {udp: -1}", "is not a duration"},
        {"ports: {a: {device: pci:3b}}", "not a PCI address"},
        {"ports: {a: {device: eth0}}", "is not pci:ADDRESS, tap:NAME"},
        {"ports: {../a: {device: tap:a, host-interface: none}}", "is not a port's name"},
        {"ports: {auto: {device: tap:a}}", "is kept for weir replay"},
        {SERVICE("mode: fulnat"), "f:9:7: mode: \"fulnat\" is not fullnat, dnat, dsr, ipip or gue; "
                                  "did you mean \"fullnat\"?"},
        {SERVICE("pool: locla"),
         "f:9:7: pool: no pool is named \"locla\"; did you mean \"local\"?"},
        {SERVICE("pool: local, deny: [10.0.0.1/8]"), "did you mean 10.0.0.0/8?"},
        {SERVICE("pool: local, backends: [127.0.0.1]"), "is a loopback"},
        {SERVICE("pool: local, backends: [{weight: 1}]"), "a backend needs \"address\""},
        {SERVICE("pool: local, health: {type: http, path: \"/a\\r\\nb\"}"), "cannot be shown"},
        {SERVICE("pool: local, health: {type: udp, send: hex:0}"), "pairs of hexadecimal digits"},
        {NETWORK "services: {s: {listen: 2001:db8::1:80, pool: local}}",
         "is not an IP address with"},
        {NETWORK "services: {s: {listen: 192.0.2.1:9-8, pool: local}}",
         "is not an IP address with"},
        {NETWORK "  p: {addresses: 10.0.0.9-10.0.0.1}", "a rising range"},
        {NETWORK "  p: {addresses: 10.0.0.0/8}", "more than the limit of 1048576 addresses"},
        {NETWORK "forwarding: [[lan]]", "f:7:14: forwarding: expected a pair"},
    };

    assert_refusals(rows, ARRAY_SIZE(rows));
}

TEST(ports_and_routes_are_checked_together)
{
    static const struct refusal rows[] = {
        {PORT("") "  b: {device: af_packet:a}", "f:3:15: device: port \"a\" has it already"},
        {"ports: {a: {device: pci:3B:00.0}, b: {device: pci:0000:3b:00.0}}", "has it already"},
        {PORT("") "  b: {device: {parent: c, vlan: 1}}", "f:3:24: parent: no port is named \"c\""},
        {PORT("") "  b: {device: {parent: b, vlan: 1}}", "VLANs do not nest"},
        {PORT("") "  b: {device: {bond: [vdev:x]}}", "a bond needs \"mode\""},
        {PORT("") "  b: {device: {mode: lacp}}", "a bond needs \"bond\""},
        {PORT("") "  b: {device: {bond: [], mode: lacp}}", "bond: give at least one"},
        {PORT("") "  b: {device: {bond: [tap:x], mode: lacp}}", "is not pci:ADDRESS or vdev"},
        {PORT("") "  b: {device: {bond: vdev:x, mode: lacp, vlan: 1}}", "unknown key \"vlan\""},
        {PORT("") "  b: {device: {bond: [pci:3b:00.0, pci:0000:3B:00.0], mode: lacp}}", "twice"},
        {PORT("") "  b: {device: {bond: vdev:x, mode: lacp}}\n  c: {device: vdev:x}",
         "port \"b\" has it already"},
        {PORT("") "  b: {device: {parent: a, vlan: 1}, mtu: 1501}", "f:3:42: mtu: 1501 is more"},
        {"ports: {uplink-east1: {device: tap:a}, uplink-east2: {device: tap:b}}",
         "uses the name \"weir-uplink-eas\" already"},
        {PORT("addresses: fd00::1/64, mtu: 1279"), "needs at least 1280"},
        {PORT("addresses: [10.0.0.1/24, 10.0.0.1/25]"), "f:2:47: addresses: overlaps an address"},
        {PORT("addresses: 10.0.0.1/24") "  b: {device: tap:b, addresses: 10.0.0.2/24}",
         "f:3:33: addresses: overlaps a subnet of port \"a\" on line 2"},
        {NETWORK "routes: [{to: 0.0.0.0/0, via: 10.9.0.1}]",
         "f:7:10: the gateway 10.9.0.1 is on no"},
        {NETWORK "routes: [{to: 0.0.0.0/0, via: 10.0.0.1}]", "is the address of port \"lan\""},
        {NETWORK "routes: [{to: 0.0.0.0/0, via: 10.0.0.2, port: wan}]", "\"lan\", not of \"wan\""},
        {NETWORK "routes: [{to: 0.0.0.0/0, via: fd00::2}]", "is not of the family"},
        {NETWORK "routes: [{to: '::/0', via: fe80::1}]", "needs \"port\""},
        {NETWORK "routes: [{to: '::/0', via: fe80::1%dmz}]", "no port is named \"dmz\""},
        {NETWORK "routes: [{to: '::/0', via: fe80::1%lan, port: wan}]", "but the route names"},
        {NETWORK "routes: [{to: 0.0.0.0/0, via: [10.0.0.2, 10.0.0.2]}]", "is named twice"},
        {NETWORK "routes: [{to: 0.0.0.0/0, via: []}]", "via: give at least one"},
        {NETWORK "routes: [{to: 0.0.0.0/0, from: 'fd00::/8', port: wan}]",
         "the source fd00::/8 is"},
        {NETWORK "routes: [{to: 10.0.0.0/24, port: wan, metric: 5}]", "overlaps a subnet"},
        {NETWORK "routes:\n- {to: 1.0.0.0/8, port: wan}\n"
                 "- {to: 1.0.0.0/8, from: 0.0.0.0/0, port: lan}",
         "overlaps the route on line 8"},
        {NETWORK "kernel-routes: {}", "kernel-routes needs \"table\""},
        {NETWORK "kernel-routes: {table: 255}", "only the kernel's own addresses"},
        {NETWORK "announce: true\nkernel-routes: {table: 7400}", "that \"announce\" fills"},
        {"ports: {a: {device: 'tap:a', host-interface: none}}\nkernel-routes: {table: 1}",
         "no port has a host interface"},
        {NETWORK "routes: [{to: 0.0.0.0/0}]", "needs \"via\" or \"port\""},
        {NETWORK "routes: [{to: 10.0.0.0/24, port: wan}]", "overlaps a subnet of port \"lan\""},
        {NETWORK "routes:\n- {to: 1.0.0.0/8, port: wan}\n- {to: 1.0.0.0/8, port: lan}",
         "f:9:3: routes: overlaps the route on line 8"},
        {NETWORK "neighbors:\n  fd00::2: 02:00:00:00:00:01\n  FD00::2: 02:00:00:00:00:02",
         "f:9:3: neighbors: overlaps the entry on line 8"},
    };

    assert_refusals(rows, ARRAY_SIZE(rows));
}

TEST(options_must_fit_their_service)
{
    static const struct refusal rows[] = {
        {SERVICE(""), "f:8:3: service \"s\" needs \"pool\""},
        {SERVICE("pool: local, backends: fd00::2"), "f:9:7: pool \"local\" has no IPv6 address"},
        {SERVICE("mode: dnat, backends: fd00::2"), "f:9:23: backend fd00::2 is IPv6, unlike"},
        {SERVICE("mode: dsr, backends: fd00::2"), "unlike its service"},
        {SERVICE("mode: ipip, backends: 10.0.0.2:81"), "only fullnat and dnat can change the port"},
        {SERVICE("mode: dnat, backends: [10.0.0.2, 10.0.0.2:80]"), "f:9:34: duplicate backend"},
        {SERVICE("mode: dnat, backends: 203.0.113.1:81"), "the service's own address"},
        {SERVICE("mode: dsr, synproxy: auto"), "f:9:22: synproxy needs mode: fullnat or dnat"},
        {SERVICE("mode: dnat, protocol: udp, synproxy: always"), "synproxy needs protocol: tcp"},
        {SERVICE("mode: dnat, client-address: toa"), "client-address needs mode: fullnat"},
        {SERVICE("mode: dnat, one-packet: true"), "one-packet needs protocol: udp"},
        {SERVICE("mode: gue, reply-via: sender"), "reply-via needs mode"},
        {SERVICE("mode: dnat, health: {type: ping, expect: ok}"), "f:9:42: expect needs type"},
        {SERVICE("mode: dnat, health: {type: http, verify: true}"), "verify needs type: https"},
        {SERVICE("mode: dnat, health: {type: https, ca-file: /ca}"), "ca-file needs verify"},
        {SERVICE("mode: dnat, health: {type: dns, name: a..b}"), "is not a domain name"},
        {SERVICE("mode: dnat, health: {type: dns, name: a, expect: '::1'}"), "not an IPv4 address"},
        {SERVICE("mode: dnat, health: exec"), "type: exec needs \"command\""},
        {SERVICE("mode: dnat, health: {type: exec, command: /bin/x -q}"), "no shell splits it"},
        {SERVICE("mode: dnat, health: {type: exec, command: [bin/x]}"), "neither a path"},
        {SERVICE("mode: dnat, health: {type: exec, command: x, user: root}"), "runs as root"},
        {SERVICE("mode: dnat, health: {type: tcp, target: service}"), "target needs mode: dsr"},
        {SERVICE("mode: dsr, health: {type: ping, target: service}"), "a type that connects"},
        {SERVICE("mode: dnat, backends: [{address: 10.0.0.2, health: {type: tcp, name: a}}]"),
         "name needs type: dns"},
        {NETWORK
         "services: {s: {listen: '192.0.2.1:*', mode: dnat, health: tcp, backends: 10.0.0.2}}",
         "health needs \"port\""},
        {SERVICE("mode: dnat") "  t: {listen: 203.0.113.1:1-80, mode: dnat}",
         "f:10:15: listen: overlaps service \"s\" on line 8"},
    };

    assert_refusals(rows, ARRAY_SIZE(rows));
}

#define SEVERAL(listen, settings) NETWORK "services:\n  s: {listen: [" listen "],\n" settings "}\n"

TEST(every_address_of_a_service_is_checked)
{
    static const struct refusal rows[] = {
        {SEVERAL("", "mode: dnat"), "f:8:15: listen: give at least one"},
        {SEVERAL("192.0.2.1:80, 192.0.2.2", "mode: dnat"), "f:8:30: listen: \"192.0.2.2\" is not"},
        {SEVERAL("192.0.2.1:70-90, 192.0.2.1:80", "mode: dnat"),
         "f:8:33: listen: overlaps tcp 192.0.2.1:80 of service \"s\" on line 8"},
        {SEVERAL("192.0.2.1:80, 192.0.2.2:53",
                 "mode: dnat, protocol: [tcp, udp]") "  t: {listen: 192.0.2.2:53, protocol: udp, "
                                                     "mode: dnat}",
         "f:10:15: listen: overlaps udp 192.0.2.2:53 of service \"s\" on line 8"},
        {SEVERAL("192.0.2.1:80, 192.0.2.2:80", "mode: dnat, backends: 192.0.2.2"), "own address"},
        {SEVERAL("192.0.2.1:80, 192.0.2.1:81", "mode: dsr, backends: 10.0.0.2:80"),
         "only fullnat and dnat can change the port"},
        {SEVERAL("192.0.2.1:80, 192.0.2.2:80", "mode: dnat, backends: [10.0.0.2, 10.0.0.2:80]"),
         "duplicate backend"},
        {SEVERAL("192.0.2.1:80, 192.0.2.2:80", "mode: dnat, backends: fd00::2"), "is IPv6, unlike"},
        {SEVERAL("'192.0.2.1:*', '192.0.2.2:*'", "mode: dnat, health: tcp, backends: 10.0.0.2"),
         "health needs \"port\""},
        {SERVICE("mode: dnat, protocol: []"), "protocol: give at least one"},
        {SERVICE("mode: dnat, protocol: [tcp, sctp]"), "f:9:29: protocol: \"sctp\" is not tcp or"},
    };

    assert_refusals(rows, ARRAY_SIZE(rows));
}

#define OFFICE "snat: {office: {from: 10.0.0.0/24, out: wan, pool: public}}\n"

TEST(ambiguous_nat_is_refused)
{
    static const struct refusal rows[] = {
        {NETWORK "  p: {addresses: [10.1.0.0/24, 10.1.0.255]}", "f:7:32: addresses: overlaps"},
        {RULE("snat", "pool: public, from: fd00::/64"), "f:9:7: pool \"public\" has no IPv6"},
        {RULE("snat", "pool: public, from: []"), "from: give at least one"},
        {RULE("snat", "pool: public, from: 10.0.0.0/8, mapping: per-destination, "
                      "filtering: address-dependent"),
         "needs mapping: endpoint-independent"},
        {RULE("snat",
              "pool: public, from: 10.0.0.0/8") "  q: {out: wan, pool: local, from: 10.0.0.0/8}",
         "f:10:36: from: overlaps rule \"r\" on line 9"},
        {RULE("nat64", "pool: public, prefix: 64:ff9b::/80"), "of length 32, 40, 48, 56, 64 or 96"},
        {RULE("nat64", "pool: public, prefix: 64:0:0:0:100::/96"), "bits 64 to 71"},
        {RULE("nat64", "pool: public, from: 10.0.0.0/8"), "the clients of NAT64 are IPv6"},
        {RULE("nat64", "pool: public") "  q: {out: wan, pool: local, from: fd00::/64}",
         "overlaps rule \"r\""},
        {NETWORK OFFICE "nat64: {office: {out: wan, pool: public}}", "an snat rule is named"},
        {SERVICE("pool: public") OFFICE, "f:10:52: rule \"office\" maps endpoint-independently"},
        {NETWORK "  p: {addresses: 198.51.100.31, ports: 65535}\n" OFFICE
                 "nat64: {n: {out: wan, pool: p, mapping: per-destination}}",
         "but per-destination rule \"n\" uses them too"},
        {NETWORK "  p: {addresses: 198.51.100.31}\n" OFFICE "nat64: {n: {out: wan, pool: p}}",
         "have an address and ports in common"},
        {RULE("static-nat", "inside: 10.1.0.0/24, outside: 192.0.2.0/25"), "family and size"},
        {RULE("static-nat", "inside: 10.1.0.1, outside: 192.0.2.1, checksum-neutral: yes"),
         "needs IPv6 prefixes"},
        {RULE("static-nat", "inside: 10.1.0.1, outside: 198.51.100.17"),
         "f:9:28: outside: overlaps an address of pool \"public\" on line 6"},
        {RULE("static-nat",
              "inside: 10.1.0.0/24, outside: 192.0.2.0/24") "  q: {out: wan, inside: 10.1.0.9, "
                                                            "outside: 203.0.113.9}",
         "f:10:25: inside: overlaps static-nat rule \"r\" on line 9"},
    };

    assert_refusals(rows, ARRAY_SIZE(rows));
}

TEST(overlaps_that_precedence_settles_are_accepted)
{
    static const char *const texts[] = {
        SERVICE("mode: dnat") "  t: {listen: 203.0.113.1:80, protocol: udp, mode: dnat}",
        SERVICE("mode: gue, backends: fd00::2"),
        RULE("snat",
             "pool: public, from: 10.0.0.0/8") "  q: {out: wan, pool: local, from: 10.0.0.0/9}",
        RULE("snat",
             "pool: public, from: 10.0.0.0/8") "  q: {out: lan, pool: local, from: 10.0.0.0/8}",
        NETWORK "  p: {addresses: 198.51.100.31, ports: 1-1023}\n" OFFICE
                "services: {s: {listen: 192.0.2.1:80, pool: p}}",
        NETWORK "routes: [{to: 10.0.0.0/8, via: 192.0.2.1, port: wan}]",
        PORT("addresses: [10.0.0.1/24, 10.0.0.2/24]"),
    };

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        config_free(load(texts[i]));
}

TEST(every_error_comes_in_the_order_of_the_file)
{
    const char *text = "services:\n"
                       "  b: {listen: 192.0.2.1:80}\n"
                       "  a: {listen: nowhere, mode: dnat, weight: 1}\n"
                       "  a: {}\n"
                       "idle: never\n" PORT("");
    const char *const places[] = {"f:2:3:", "f:3:15:", "f:3:36:", "f:4:3:", "f:5:7:"};
    struct diagnostics found = {0};

    assert_null(config_load_text("f", text, strlen(text), &found));
    assert_int_equal(found.errors.count, ARRAY_SIZE(places));
    for (size_t i = 0; i < ARRAY_SIZE(places); i++)
        assert_contains(found.errors.items[i], places[i]);
    diagnostics_free(&found);
}

TEST(doubtful_settings_load_with_a_warning)
{
    const char *text = SERVICE("mode: dnat, backends: 10.9.0.1") "workers: 1\ncontrol: {cpu: 1}";
    struct diagnostics found = {0};
    struct config *config = config_load_text("f", text, strlen(text), &found);

    assert_non_null(config);
    assert_int_equal(found.warnings.count, 2);
    assert_contains(found.warnings.items[0], "f:9:23: warning: backend 10.9.0.1 is unreachable");
    assert_contains(found.warnings.items[1], "f:11:16: warning: control shares CPU 1");
    diagnostics_free(&found);
    config_free(config);
}

TEST(defaults_are_filled_in)
{
    struct config *config = load(SERVICE("pool: local, health: {type: http, interval: 300ms}, "
                                         "source-rate: 7, backends: 10.0.0.2") OFFICE
                                 "routes: {to: 0.0.0.0/0, via: 198.51.100.9}\nnat64:\ntimeouts:");
    const struct config_service *service = config->services.items;

    assert_string_equal(config->ports.items[0].host_interface, "weir-lan");
    assert_int_equal(config->ports.items[0].options.mtu, 1500);
    assert_int_equal(config->routes.items[0].port, 1);
    assert_int_equal(config->pools.items[1].addresses.items[0].count, 16);
    assert_int_equal(config->pools.items[1].ports.first, 1024);
    assert_int_equal(service->options.protocols, SERVES_TCP);
    assert_true(service->options.reset_on_timeout);
    assert_false(config->nat_rules.items[0].options.reset_on_timeout);
    assert_int_equal(service->options.source_rate.burst, 7);
    assert_int_equal(service->options.persistence.prefix[IPV6], 128);
    assert_int_equal(service->health.timeout_ms, 300);
    assert_int_equal(service->health.status.items[0].last, 399);
    assert_int_equal(service->backends.items[0].weight, 1);
    config_free(config);
}

TEST(a_vlan_takes_after_its_parent)
{
    struct config *config = load("ports: {z: {device: tap:z, mtu: 9000}, m: {device: tap:m},\n"
                                 "  a: {device: {parent: z, vlan: 7}}}");
    const struct config_port *vlan = config->ports.items;

    assert_string_equal(vlan->name, "a");
    assert_int_equal(config->device_count, 2);
    assert_int_equal(vlan->options.device, 1);
    assert_int_equal(vlan->options.mtu, 9000);
    config_free(config);
}

TEST(the_chosen_cpus_outlast_pinning)
{
    cpu_set_t allowed, pinned = {0};
    struct error error;

    assert_int_equal(sched_getaffinity(0, sizeof(allowed), &allowed), 0);

    struct config *before = load(PORT(""));

    assert_int_equal(before->workers.count, 1);
    assert_true(CPU_ISSET(before->workers.items[0], &allowed));
    assert_int_equal(before->workers.items[0] == before->control.cpu, CPU_COUNT(&allowed) == 1);
    CPU_SET(before->control.cpu, &pinned);
    assert_int_equal(sched_setaffinity(0, sizeof(pinned), &pinned), 0);

    struct config *after = load(PORT(""));

    assert_int_equal(sched_setaffinity(0, sizeof(allowed), &allowed), 0);
    assert_true(config_can_reload(before, after, &error));
    config_free(before);
    config_free(after);
}

TEST(values_are_read_as_people_write_them)
{
    struct config *config =
        load(NETWORK "  six: {addresses: fd00:1::/64}\n"
                     "x-base: &base {mode: DNAT, hairpin: No, protocol: TCP}\n"
                     "timeouts: {udp: 15M, icmp: 1.5 s, tcp-close: 7, tcp-established: 2h 4m}\n"
                     "services:\n  s: {protocol: Udp, <<: [*base], listen: 192.0.2.1:5 - 9,\n"
                     "      synproxy: false, pool: LOCAL, max-connections: 1_000}");
    const struct service_options *options = &config->services.items[0].options;

    assert_int_equal(config->pools.items[2].addresses.items[0].count, 65536);
    assert_int_equal(config->timeouts.ms[TIMEOUT_UDP], 900000);
    assert_int_equal(config->timeouts.ms[TIMEOUT_ICMP], 1500);
    assert_int_equal(config->timeouts.ms[TIMEOUT_TCP_CLOSE], 7000);
    assert_int_equal(config->timeouts.ms[TIMEOUT_TCP_ESTABLISHED], 7440000);
    assert_int_equal(options->mode, MODE_DNAT);
    assert_int_equal(options->protocols, SERVES_UDP);
    assert_false(options->hairpin);
    assert_int_equal(config->services.items[0].listen.items->ports.last, 9);
    assert_int_equal(options->max_connections, 1000);
    assert_int_equal(config->services.items[0].pool, 0);
    config_free(config);
}

TEST(text_is_read_as_it_stands)
{
    struct config *config = load("\ufeff" NETWORK "# café\u00a0it's\n"
                                 "services:\r\n  s: {listen: 192.0.2.1:80, mode: dnat,\r"
                                 "    health: {type: http, expect: \"café\u00a0ok\"}}\n---\n");

    assert_string_equal(config->services.items[0].health.expect.data, "café\u00a0ok");
    config_free(config);
}

TEST(what_is_not_plain_text_names_its_place_and_cause)
{
    static const struct refusal rows[] = {
        {"a: b\r\n\r# café caf\xe9 x", "f:3:11: invalid trailing UTF-8 octet: this is not text in"},
        {"\ufeff# \x85", "f:1:3: invalid leading UTF-8 octet: this is not text in"},
        {"a: b\n\x1a", "f:2:1: control character 0x1a: remove it"},
        {"a: [b]\n\t\n", "f:2:1: a tab indents this line"},
        {"a: [b]\n\t# c", "f:2:1: a tab indents this line"},
        {"a:\n\u00a0\u00a0b: c", "f:2:1: found \"<U+00A0><U+00A0>b\"; remove the invisible"},
        {"a: ready\u200b", "f:1:4: found \"ready<U+200B>\"; remove the invisible"},
        {"a: \"\u00a0\"\nb:\u00a0c\nd: e", "f:2:3: bad YAML: found <U+00A0>; remove the invisible"},
        {"#\r%TAG ! x\r---", "f:2:1: %TAG directives"},
    };

    assert_refusals(rows, ARRAY_SIZE(rows));
}

TEST(utf16_is_read_with_its_mark_only)
{
    static const uint16_t text[] = u"\ufeff" NETWORK "  grün😀: {addresses: 10.1.0.1}";

    for (size_t variant = 0; variant < 4; variant++) {
        struct diagnostics found = {0};
        uint16_t units[ARRAY_SIZE(text) - 1];
        size_t skipped = variant / 2;

        for (size_t i = 0; i < ARRAY_SIZE(units); i++)
            units[i] = variant % 2 ? htobe16(text[i]) : htole16(text[i]);

        struct config *config =
            config_load_text("f", (char *)(units + skipped), sizeof(units) - 2 * skipped, &found);

        if (skipped)
            assert_contains(found.errors.items[0],
                            "control character 0x00: this is not text in UTF-8 or UTF-16 with a");
        else
            assert_string_equal(config->pools.items[2].name, "grün😀");
        diagnostics_free(&found);
        config_free(config);
    }
}

TEST(a_reload_names_what_needs_a_restart)
{
#define VLAN(settings) "  v: {device: {parent: a, " settings "}\n"
    static const struct refusal rows[] = {
        {PORT("addresses: 10.0.0.1/8, clamp-mss: on") VLAN("vlan: 2}, mtu: 1400"), NULL},
        {PORT("") VLAN("vlan: 1}") "icmp-rate: 5\nidle: sleep", NULL},
        {PORT("") VLAN("vlan: 1}") "workers: [900]", "\"workers\""},
        {PORT("") VLAN("vlan: 1}") "memory: {flows: 9}", "\"memory\""},
        {PORT("") VLAN("vlan: 1}") "control: {socket: /s}", "\"control\""},
        {PORT("") VLAN("vlan: 1}") "eal-args: -v", "\"eal-args\""},
        {PORT("mtu: 9000") VLAN("vlan: 1}"), "the mtu of port \"a\""},
        {PORT("mac: 02:00:00:00:00:01") VLAN("vlan: 1}"), "the mac of port \"a\""},
        {PORT("") VLAN("vlan: 1}, host-interface: none"), "the host-interface of port \"v\""},
        {"ports:\n  a: {device: af_packet:a}\n" VLAN("vlan: 1}"), "the device of port \"a\""},
        {PORT(""), NULL},
        {PORT("") "  w: {device: {parent: a, vlan: 1}}\n  A: {device: {parent: a, vlan: 2}}", NULL},
        {"ports:\n  b: {device: tap:a}", "removing port \"a\""},
        {"ports:\n  a: {device: {bond: vdev:a, mode: lacp}}\n" VLAN("vlan: 1}"), "the device of"},
        {PORT("") VLAN("vlan: 1}") "  b: {device: tap:b}", "adding port \"b\""},
    };
    struct config *running = load(PORT("") VLAN("vlan: 1}"));

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        struct diagnostics found = {0};
        struct config *next =
            config_load_next_text(running, "f", rows[i].text, strlen(rows[i].text), &found);
        struct error error;

        diagnostics_free(&found);
        assert_non_null(next);
        assert_int_equal(config_can_reload(running, next, &error), !rows[i].message);
        if (rows[i].message)
            assert_contains(error.text, rows[i].message);
        config_free(next);
    }
    config_free(running);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_yaml_names_its_cause),
        cmocka_unit_test(bad_values_name_their_cause),
        cmocka_unit_test(ports_and_routes_are_checked_together),
        cmocka_unit_test(options_must_fit_their_service),
        cmocka_unit_test(every_address_of_a_service_is_checked),
        cmocka_unit_test(ambiguous_nat_is_refused),
        cmocka_unit_test(overlaps_that_precedence_settles_are_accepted),
        cmocka_unit_test(every_error_comes_in_the_order_of_the_file),
        cmocka_unit_test(doubtful_settings_load_with_a_warning),
        cmocka_unit_test(defaults_are_filled_in),
        cmocka_unit_test(a_vlan_takes_after_its_parent),
        cmocka_unit_test(the_chosen_cpus_outlast_pinning),
        cmocka_unit_test(values_are_read_as_people_write_them),
        cmocka_unit_test(text_is_read_as_it_stands),
        cmocka_unit_test(what_is_not_plain_text_names_its_place_and_cause),
        cmocka_unit_test(utf16_is_read_with_its_mark_only),
        cmocka_unit_test(a_reload_names_what_needs_a_restart),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
