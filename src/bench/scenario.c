#include "scenario.h"

#include <sched.h>

#include "weir/base/alloc.h"

#include "load.h"

enum {
    CLIENTS_MIN = 4096,
    SERVER_COUNT = 64,
    CAPACITY_MIN = 65536,
    FLOWS_A_SOURCE = 16384, /* a quarter of its ports, so that a free one is soon found */
    SOURCES_MIN = 4,
};

static struct text address(const struct layout *layout, uint32_t number)
{
    struct addr addr = bench_addr(layout->scenario->family, number);

    return addr_text(&addr);
}

static struct text endpoint(const struct layout *layout, uint32_t number, uint16_t port)
{
    struct addr addr = bench_addr(layout->scenario->family, number);

    return endpoint_text(&addr, port);
}

static struct text prefix(const struct layout *layout, uint32_t number, uint8_t length)
{
    return prefix_text(
        &(struct prefix){bench_addr(layout->scenario->family, number), IPV4_MAPPED_BITS + length});
}

static void write_pool(FILE *out, struct layout *layout)
{
    layout->sources = (struct addresses){POOL, SOURCES_MIN + layout->flows / FLOWS_A_SOURCE};
    fprintf(out, "pools:\n  sources: {addresses: ['%s-%s']}\n", address(layout, POOL).text,
            address(layout, POOL + layout->sources.count - 1).text);
}

static void write_service(FILE *out, struct layout *layout)
{
    layout->servers = 1;
    layout->backends = (struct addresses){BACKENDS, BACKEND_COUNT};
    write_pool(out, layout);
    fprintf(out, "services:\n  web:\n    listen: '%s'\n    pool: sources\n    backends:\n",
            endpoint(layout, SERVERS, SERVER_PORT).text);
    for (uint32_t i = 0; i < BACKEND_COUNT; i++)
        fprintf(out, "      - '%s'\n", endpoint(layout, BACKENDS + i, BACKEND_PORT).text);
}

static void write_snat(FILE *out, struct layout *layout)
{
    write_pool(out, layout);
    fprintf(out, "snat:\n  office:\n    from: ['%s']\n    out: servers\n    pool: sources\n",
            prefix(layout, CLIENTS, 8).text);
}

static void write_static(FILE *out, struct layout *layout)
{
    layout->stateless = true;
    layout->clients = RTE_MIN(layout->scenario->mappings, layout->flows);
    layout->sources = (struct addresses){POOL, layout->clients};
    fputs("static-nat:\n", out);
    for (uint32_t i = 0; i < layout->clients; i++)
        fprintf(out, "  m%u: {inside: '%s', outside: '%s', out: servers}\n", i,
                address(layout, CLIENTS + i).text, address(layout, POOL + i).text);
}

static void write_network(FILE *out, const struct layout *layout)
{
    static const struct {
        const char *name;
        uint32_t subnet, beyond;
        uint8_t beyond_length;
    } sides[SIDES] = {
        {"clients", RTE_IPV4(192, 0, 2, 0), CLIENTS, 8},
        {"servers", RTE_IPV4(198, 51, 100, 0), RTE_IPV4(128, 0, 0, 0), 1},
    };

    fputs("ports:\n", out);
    for (int i = 0; i < SIDES; i++)
        fprintf(out, "  %s: {device: 'vdev:net_ring%d', mac: '%s', addresses: ['%s']}\n",
                sides[i].name, i, mac_text(&port_macs[i]).text,
                prefix(layout, sides[i].subnet + 1, 24).text);
    fputs("routes:\n", out);
    for (int i = 0; i < SIDES; i++)
        fprintf(out, "  - {to: '%s', via: '%s'}\n",
                prefix(layout, sides[i].beyond, sides[i].beyond_length).text,
                address(layout, sides[i].subnet + 2).text);
    fputs("neighbors:\n", out);
    for (int i = 0; i < SIDES; i++)
        fprintf(out, "  '%s': '%s'\n", address(layout, sides[i].subnet + 2).text,
                mac_text(&router_macs[i]).text);
}

char *scenario_lay_out(struct layout *layout)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    if (!out)
        return xstrdup("");
    layout->capacity = RTE_MAX(layout->flows, (uint32_t)CAPACITY_MIN);
    layout->clients = CLIENTS_MIN + layout->flows / 256;
    layout->servers = SERVER_COUNT;
    fprintf(out, "workers: [%d]\nmemory: {flows: %u}\n", sched_getcpu(), layout->capacity);
    /* However slow the machine, no flow times out in the middle of a run. */
    fputs("timeouts: {tcp-syn-sent: 1h, tcp-syn-received: 1h, udp: 1h}\n", out);
    write_network(out, layout);
    layout->scenario->rule(out, layout);
    if (layout->scenario->setting)
        fprintf(out, "    %s\n", layout->scenario->setting);
    fclose(out);
    return text;
}

#define TCP IPPROTO_TCP
#define UDP IPPROTO_UDP

const struct scenario scenarios[] = {
    {"fullnat-1k", "FULLNAT, TCP", &steady_load, write_service, NULL, IPV4, TCP, 1000, 0},
    {"fullnat-1m", "FULLNAT, TCP", &steady_load, write_service, NULL, IPV4, TCP, 1000000, 0},
    {"fullnat6-1k", "FULLNAT, TCP, IPv6", &steady_load, write_service, NULL, IPV6, TCP, 1000, 0},
    {"fullnat6-1m", "FULLNAT, TCP, IPv6", &steady_load, write_service, NULL, IPV6, TCP, 1000000, 0},
    {"snat-1m", "source NAT, UDP, endpoint-independent", &steady_load, write_snat,
     "mapping: endpoint-independent", IPV4, UDP, 1000000, 0},
    {"snat-per-destination-1m", "source NAT, UDP, per destination", &steady_load, write_snat,
     "mapping: per-destination", IPV4, UDP, 1000000, 0},
    {"static-1", "stateless NAT, UDP, 1 mapping", &steady_load, write_static, NULL, IPV4, UDP, 1000,
     1},
    {"static-1k", "stateless NAT, UDP, 1,000 mappings", &steady_load, write_static, NULL, IPV4, UDP,
     1000, 1000},
    {"static-100k", "stateless NAT, UDP, 100,000 mappings", &steady_load, write_static, NULL, IPV4,
     UDP, 100000, 100000},
    {"new-flows-1m", "FULLNAT SYNs that fill the table", &filling_load, write_service, NULL, IPV4,
     TCP, 1000000, 0},
    {"syn-proxied-1k", "FULLNAT, TCP that was opened through the SYN proxy", &proxied_load,
     write_service, "synproxy: always", IPV4, TCP, 1000, 0},
    {"syn-cookies", "forged SYNs, each answered with a cookie", &cookie_load, write_service,
     "synproxy: always", IPV4, TCP, 0, 0},
    {"syn-flood", "nine forged SYNs to each packet of old and new connections", &flood_load,
     write_service, "synproxy: always", IPV4, TCP, 1000, 0},
};

const size_t scenario_count = ARRAY_SIZE(scenarios);
