/* The ports and routes of the new file, which are examples but for what VRRP instances tell. */
#include <stdlib.h>
#include <string.h>

#include "import.h"

enum { HOST_NAME_ROOM = sizeof("123456789012345") - sizeof("weir-"), HOSTS_TRIED = 250 };

/* No two ports may have the same. */
struct subnets {
    struct prefix *items;
    size_t count;
};

struct prefix example_subnet(const struct addr *addr)
{
    uint8_t length = addr_family(addr) == IPV4 ? IPV4_MAPPED_BITS + 24 : 64;

    return (struct prefix){addr_masked(addr, length), length};
}

static bool is_taken(const struct import *import, const struct addr *addr)
{
    for (size_t i = 0; i < import->config->vrrp.peers.count; i++)
        if (addr_equal(&import->config->vrrp.peers.items[i], addr))
            return true;
    return import_has_virtual(import, addr);
}

/* Adds `addr` to the port's, or a free one near it. False if some port has that subnet already. */
static bool add_own(const struct import *import, struct subnets *own, struct addr addr)
{
    struct prefix subnet = example_subnet(&addr);

    for (size_t i = 0; i < own->count; i++)
        if (prefix_contains(&own->items[i], &addr))
            return false;
    for (unsigned host = 1; host < HOSTS_TRIED && is_taken(import, &addr); host++)
        addr = addr_add(&subnet.addr, host);
    *APPEND(*own) = (struct prefix){addr, subnet.length};
    return true;
}

/* From the ranges for documentation and benchmarks. The routes lead through the first. */
static struct addr example_address(enum family family, unsigned number)
{
    if (family == IPV4)
        return addr_from_ipv4(htonl(number ? 0xc6120001 + (number << 8) : 0xc0000201));
    return (struct addr){.words = {htonl(0x20010db8), htonl(number << 16), 0, htonl(1)}};
}

static void choose_addresses(const struct import *import, const struct imported_port *port,
                             struct subnets *own)
{
    bool is_first = !own->count;

    for (enum family family = IPV4; family < FAMILIES; family++) {
        bool has_one = is_first && add_own(import, own, example_address(family, 0));

        if (!addr_is_unset(&port->sources[family]))
            has_one |= add_own(import, own, port->sources[family]);
        if (!addr_is_unset(&port->peers[family]))
            has_one |= add_own(import, own, port->peers[family]);
        for (unsigned number = 1; !has_one; number++)
            has_one = add_own(import, own, example_address(family, number));
    }
}

static void write_item(FILE *out, size_t index, const struct addr *addr, struct text text)
{
    const char *mark = addr_family(addr) == IPV6 ? "\"" : "";

    fprintf(out, "%s%s%s%s", index ? ", " : "", mark, text.text, mark);
}

static void write_vrrp(const struct import *import, const struct imported_port *port, FILE *out)
{
    uint32_t id = port->ids[IPV4] ? port->ids[IPV4] : import->config->vrrp.options.id;

    fputs("    virtual-addresses: [", out);
    for (size_t i = 0; i < port->virtual_count; i++)
        write_item(out, i, &port->virtuals[i], addr_text(&port->virtuals[i]));
    fputs("]\n", out);
    if (id != import->config->vrrp.options.id)
        fprintf(out, "    vrrp-id: %u\n", id);
    if (port->ids[IPV6] && port->ids[IPV6] != id)
        fprintf(out, "    vrrp-ipv6-id: %u\n", port->ids[IPV6]);
}

static void write_port(const struct import *import, const struct imported_port *port,
                       struct subnets *own, FILE *out)
{
    size_t first = own->count;

    choose_addresses(import, port, own);
    fprintf(out, "  \"%s\":\n    device: af_packet:%s\n    addresses: [", port->name, port->name);
    for (size_t i = first; i < own->count; i++)
        write_item(out, i - first, &own->items[i].addr, prefix_text(&own->items[i]));
    fputs("]\n", out);
    /* The default name would be cut, and might then be another port's. */
    if (strlen(port->name) > HOST_NAME_ROOM)
        fprintf(out, "    host-interface: weir%td\n", port - import->ports.items);
    if (port->virtual_count)
        write_vrrp(import, port, out);
}

void write_ports(const struct import *import, FILE *out)
{
    struct subnets own = {0};

    fputs(
        "# CHANGE ME: the imported file does not describe the network, so these ports and routes\n"
        "# are examples. Give each port its real device and addresses, then run `weir check`.\n",
        out);
    if (config_has_vrrp(import->config)) {
        fputs("# Keep the virtual addresses and the ids: those are keepalived's.\nports:\n", out);
        for (size_t i = 0; i < import->ports.count; i++)
            write_port(import, &import->ports.items[i], &own, out);
    } else {
        fputs("ports:\n"
              "  wan:\n"
              "    device: af_packet:eth0\n"
              "    addresses: [192.0.2.1/24, \"2001:db8::1/64\"]\n",
              out);
    }
    fputs("routes:\n"
          "  - {to: 0.0.0.0/0, via: 192.0.2.254}\n"
          "  - {to: \"::/0\", via: \"2001:db8::fe\"}\n"
          "# End of the part to change.\n\n",
          out);
    free(own.items);
}
