/* Gives a scenario its addresses, and writes its configuration. */
#include "layout.h"

#include <sched.h>

#include "weir/base/buffer.h"
#include "weir/config/load.h"
#include "weir/net/keyed_hash.h"

#include "load.h"

#define POOL RTE_IPV4(100, 64, 0, 0)
#define SERVICES (SERVERS + SERVER_COUNT)

enum {
    CLIENTS_MIN = 4096,
    CLIENT_BITS = 20, /* each rule has so many bits' worth of addresses */
    POOL_BITS = 16,
    CAPACITY_MIN = 65536,
    FLOWS_A_SOURCE = 16384, /* a quarter of its ports, so that a free one is soon found */
    SOURCES_MIN = 4,
};

const struct mac port_macs[SIDES] = {{{2, 0, 0, 0, 0, 1}}, {{2, 0, 0, 0, 0, 2}}};
const struct mac router_macs[SIDES] = {{{2, 0, 0, 0, 1, 1}}, {{2, 0, 0, 0, 1, 2}}};

static const struct {
    const char *name;
    uint32_t subnet, beyond;
    uint8_t beyond_length;
} sides[SIDES] = {
    {"clients", RTE_IPV4(192, 0, 2, 0), CLIENTS, 8},
    {"servers", RTE_IPV4(198, 51, 100, 0), RTE_IPV4(128, 0, 0, 0), 1},
};

static struct rule_layout place_rule(const struct scenario *scenario, unsigned number,
                                     uint32_t flows)
{
    const struct bench_rule *rule = scenario->rules[number];
    struct rule_layout placed = {
        .rule = rule,
        .families = {rule->family, rule->by == BY_NAT64 ? IPV4 : rule->family},
        .clients = {CLIENTS + (number << CLIENT_BITS), CLIENTS_MIN + flows / 256},
        .servers = {SERVERS, SERVER_COUNT},
        .sources = {POOL + (number << POOL_BITS), SOURCES_MIN + flows / FLOWS_A_SOURCE},
    };

    if (rule_is_service(rule))
        placed.servers = (struct addresses){SERVICES + number, 1};
    if (rule->by == BY_DNAT || rule->by == BY_DSR || rule->by == BY_ROUTE)
        placed.sources.count = 0;
    if (rule->by == BY_STATIC)
        placed.clients.count = placed.sources.count = RTE_MIN(scenario->mappings, flows);
    return placed;
}

struct layout layout_of(const struct scenario *scenario, uint32_t flows)
{
    /* Flows that come and go need some room to spare, or the old would be evicted. */
    uint32_t room = flows + (scenario->load->churns ? flows / 8 : 0);
    struct layout layout = {
        .scenario = scenario,
        .flows = flows,
        .capacity = RTE_MAX(room, (uint32_t)CAPACITY_MIN),
    };

    for (unsigned i = 0; i < RULES_MAX && scenario->rules[i]; i++) {
        layout.rules[layout.rule_count++] = place_rule(scenario, i, flows);
        layout.has_direct_return |= scenario->rules[i]->by == BY_DSR;
        for (enum side side = ORIGINAL; side < SIDES; side++)
            layout.has_family[side][layout.rules[i].families[side]] = true;
    }
    return layout;
}

static struct text address(enum family family, uint32_t number)
{
    struct addr addr = bench_addr(family, number);

    return addr_text(&addr);
}

static struct text endpoint(enum family family, uint32_t number, uint16_t port)
{
    struct addr addr = bench_addr(family, number);

    return endpoint_text(&addr, port);
}

static struct text prefix(enum family family, uint32_t number, uint8_t length)
{
    return prefix_text(&(struct prefix){bench_addr(family, number), IPV4_MAPPED_BITS + length});
}

static void write_ports(FILE *out, const struct layout *layout)
{
    fputs("ports:\n", out);
    for (enum side side = ORIGINAL; side < SIDES; side++) {
        fprintf(out, "  %s:\n    device: 'vdev:net_ring%d'\n    mac: '%s'\n    addresses:\n",
                sides[side].name, side, mac_text(&port_macs[side]).text);
        for (enum family family = IPV4; family < FAMILIES; family++)
            if (layout->has_family[side][family])
                fprintf(out, "      - '%s'\n", prefix(family, sides[side].subnet + 1, 24).text);
    }
    if (layout->has_direct_return)
        fprintf(out, "      - '%s'\n", prefix(IPV4, DIRECT_PORT, 24).text);
}

/* They share the router's MAC, and are numbered from 2. */
static unsigned gateway_count(const struct layout *layout, enum side side, enum family family)
{
    return layout->has_family[side][family] ? 1 + (layout->scenario->ecmp && side == REPLY) : 0;
}

static void write_route(FILE *out, enum side side, enum family family, unsigned gateways)
{
    fprintf(out, "  - {to: '%s', via: [",
            prefix(family, sides[side].beyond, sides[side].beyond_length).text);
    for (unsigned i = 0; i < gateways; i++)
        fprintf(out, "%s'%s'", i ? ", " : "", address(family, sides[side].subnet + 2 + i).text);
    fputs("]}\n", out);
}

static void write_routes(FILE *out, const struct layout *layout)
{
    fputs("routes:\n", out);
    for (enum side side = ORIGINAL; side < SIDES; side++)
        for (enum family family = IPV4; family < FAMILIES; family++)
            if (layout->has_family[side][family])
                write_route(out, side, family, gateway_count(layout, side, family));
    if (layout->revision)
        fprintf(out, "  - {to: 192.168.%u.0/24, port: servers}\n", layout->revision);
}

static void write_neighbor(FILE *out, enum family family, uint32_t number, struct mac mac)
{
    fprintf(out, "  '%s': '%s'\n", address(family, number).text, mac_text(&mac).text);
}

static void write_neighbors(FILE *out, const struct layout *layout)
{
    fputs("neighbors:\n", out);
    for (enum side side = ORIGINAL; side < SIDES; side++)
        for (enum family family = IPV4; family < FAMILIES; family++)
            for (unsigned i = 0; i < gateway_count(layout, side, family); i++)
                write_neighbor(out, family, sides[side].subnet + 2 + i, router_macs[side]);
    for (uint32_t i = 0; i < BACKEND_COUNT && layout->has_direct_return; i++)
        write_neighbor(out, IPV4, DIRECT_BACKENDS + i, backend_mac(DIRECT_BACKENDS + i));
}

static void write_pools(FILE *out, const struct layout *layout)
{
    fputs("pools:\n", out);
    for (unsigned i = 0; i < layout->rule_count; i++) {
        const struct rule_layout *placed = &layout->rules[i];
        struct addresses sources = placed->sources;

        if (sources.count && placed->rule->by != BY_STATIC)
            fprintf(out, "  pool%u: {addresses: ['%s-%s']}\n", i,
                    address(placed->families[REPLY], sources.first).text,
                    address(placed->families[REPLY], sources.first + sources.count - 1).text);
    }
}

static void write_service(FILE *out, const struct rule_layout *placed)
{
    static const char *const modes[] = {
        [BY_FULLNAT] = "fullnat", [BY_DNAT] = "dnat", [BY_DSR] = "dsr"};
    const struct bench_rule *rule = placed->rule;

    fprintf(out, "    listen: '%s'\n    mode: %s\n    backends:\n",
            endpoint(rule->family, placed->servers.first, SERVER_PORT).text,
            rule->tunnelled ? "ipip" : modes[rule->by]);
    for (uint32_t i = 0; i < BACKEND_COUNT; i++)
        fprintf(out, "      - '%s'\n",
                rule->by == BY_DSR ? address(rule->family, DIRECT_BACKENDS + i).text
                                   : endpoint(rule->family, BACKENDS + i, BACKEND_PORT).text);
}

static void write_gateway(FILE *out, const struct rule_layout *placed)
{
    fprintf(out, "    from: ['%s']\n    out: servers\n",
            prefix(placed->rule->family, placed->clients.first, 32 - CLIENT_BITS).text);
    if (placed->rule->by == BY_NAT64)
        fputs("    prefix: '2001:db8:64::/96'\n", out);
    if (placed->rule->family == IPV6)
        fputs("    host-prefix: {ipv6: 128}\n", out);
}

static void write_mappings(FILE *out, const struct rule_layout *placed)
{
    for (uint32_t i = 0; i < placed->clients.count; i++)
        fprintf(out, "  m%u: {inside: '%s', outside: '%s', out: servers}\n", i,
                address(placed->rule->family, placed->clients.first + i).text,
                address(placed->rule->family, placed->sources.first + i).text);
}

static void write_rule(FILE *out, const struct rule_layout *placed, unsigned number)
{
    if (placed->rule->by == BY_STATIC) {
        write_mappings(out, placed);
        return;
    }
    fprintf(out, "  rule%u:\n", number);
    (rule_is_service(placed->rule) ? write_service : write_gateway)(out, placed);
    if (placed->sources.count)
        fprintf(out, "    pool: pool%u\n", number);
    if (placed->rule->setting)
        fprintf(out, "    %s\n", placed->rule->setting);
}

static void write_section(FILE *out, const struct layout *layout, const char *name,
                          enum translation first, enum translation last)
{
    fprintf(out, "%s:\n", name);
    for (unsigned i = 0; i < layout->rule_count; i++)
        if (layout->rules[i].rule->by >= first && layout->rules[i].rule->by <= last)
            write_rule(out, &layout->rules[i], i);
}

/* Each takes some of the traffic in every field but one, which is what a lookup finds hardest. */
static void write_near_miss(FILE *out, const struct rule_layout *placed, uint32_t number)
{
    uint32_t mixed = number * GOLDEN_RATIO_64 >> 32;
    struct text client = address(IPV4, placed->clients.first + mixed % placed->clients.count);
    struct text server = address(IPV4, SERVERS + mixed % SERVER_COUNT);
    struct text stranger = prefix(IPV4, FORGERS + (mixed % (1 << FORGER_BITS) & ~0xf), 28);
    unsigned port = BACKEND_PORT + 1 + mixed % 50000;

    if (number % 5 == 0)
        fprintf(out, "  - {source: %s, deny: tcp/%u}\n", client.text, port);
    else if (number % 5 == 1)
        fprintf(out, "  - {destination: %s, deny: tcp/%u-%u}\n", server.text, port, port + 99);
    else if (number % 5 == 2)
        fprintf(out, "  - {from: clients, source: %s, deny: all}\n", stranger.text);
    else if (number % 5 == 3)
        fprintf(out, "  - {source: 10.0.0.0/8, destination: %s, deny: tcp}\n", stranger.text);
    else
        fprintf(out, "  - {source: %s, destination: %s, deny: udp}\n", client.text, server.text);
}

static void write_firewall(FILE *out, const struct layout *layout)
{
    if (!layout->scenario->firewall_rules)
        return;
    fputs("firewall:\n", out);
    for (uint32_t number = 1; number < layout->scenario->firewall_rules; number++)
        write_near_miss(out, &layout->rules[0], number);
    fputs("  - {from: clients, to: servers, allow: tcp}\n", out);
}

static void write_process(FILE *out, const struct layout *layout)
{
    static const char *const states[] = {"tcp-syn-sent", "tcp-established", "tcp-time-wait", "udp"};

    fputs("workers:\n", out);
    for (unsigned i = 0; i < RTE_MAX(layout->scenario->workers, 1U); i++)
        fprintf(out, "  - %d\n", sched_getcpu());
    fprintf(out, "memory: {flows: %u}\ntimeouts:\n", layout->capacity);
    for (size_t i = 0; i < RTE_DIM(states); i++)
        fprintf(out, "  %s: %u\n", states[i], TIMEOUT_S + layout->revision);
}

struct config *layout_config(const struct layout *layout, struct error *error)
{
    struct diagnostics diagnostics = {0};
    struct buffer buffer;

    buffer_open(&buffer);

    FILE *out = buffer.out;

    write_process(out, layout);
    write_ports(out, layout);
    write_routes(out, layout);
    write_neighbors(out, layout);
    write_firewall(out, layout);
    if (layout->scenario->spread)
        fprintf(out, "protect: {all: {to: '%s', out: clients, synproxy: always}}\n",
                prefix(IPV4, PROTECTED, 16).text);
    write_pools(out, layout);
    write_section(out, layout, "services", BY_FULLNAT, BY_DSR);
    write_section(out, layout, "snat", BY_SNAT, BY_SNAT);
    write_section(out, layout, "nat64", BY_NAT64, BY_NAT64);
    write_section(out, layout, "static-nat", BY_STATIC, BY_STATIC);

    char *yaml = buffer_close(&buffer);
    struct config *config = config_load_text("scenario", yaml, strlen(yaml), &diagnostics);

    if (!config)
        fail(error, "%s", diagnostics.errors.items[0]);
    diagnostics_free(&diagnostics);
    free(yaml);
    return config;
}
