/* Ports, devices, routes and static neighbors. */
#include "weir/base/alloc.h"

#include "compile_private.h"

static struct addr link_local_of(const struct mac *mac)
{
    const uint8_t *b = mac->bytes;

    return (struct addr){
        .bytes = {0xfe, 0x80, [8] = b[0] ^ 2, b[1], b[2], 0xff, 0xfe, b[3], b[4], b[5]}};
}

static void attach_to_device(struct device *device, uint32_t vlan, uint32_t port)
{
    if (!vlan) {
        device->port = port;
        return;
    }
    if (!device->vlans) {
        device->vlans = xcalloc(VLAN_IDS, sizeof(*device->vlans));
        for (unsigned id = 0; id < VLAN_IDS; id++)
            device->vlans[id] = PORT_NONE;
    }
    device->vlans[vlan] = port;
}

/* A VLAN that names no MAC has its parent's. */
static struct mac mac_of(const struct compilation *c, const struct config_port *port)
{
    uint32_t device = port->options.device;

    if (!port->has_mac)
        port = &c->config->ports.items[c->snapshot->devices[device].port];
    return port->has_mac ? port->mac : c->compiler->facts.device_macs[device];
}

static void compile_port(struct compilation *c, struct port *port, const struct config_port *source)
{
    port->name = xstrdup(source->name);
    port->options = source->options;
    port->mac = mac_of(c, source);
    port->link_local = link_local_of(&port->mac);
    port->address_count = source->addresses.count;
    for (uint32_t i = 0; i < port->address_count; i++)
        port->addresses[i] = source->addresses.items[i];
    for (size_t to = 0; to < c->config->ports.count; to++)
        port->forwards_to[to] = c->config->forward_all;
    port->has_host = c->compiler->facts.has_host && source->host_interface;
    port->host_allow_count = source->host_allow.count;
    port->host_allow =
        xmemdup(source->host_allow.items, source->host_allow.count, sizeof(struct host_opening));
}

void compile_ports(struct compilation *c)
{
    const struct config *config = c->config;
    struct snapshot *snapshot = c->snapshot;

    snapshot->device_count = config->device_count;
    snapshot->port_count = config->ports.count;
    snapshot->ports = xcalloc(snapshot->port_count, sizeof(struct port));
    for (uint32_t i = 0; i < snapshot->port_count; i++) {
        const struct port_options *options = &config->ports.items[i].options;

        attach_to_device(&snapshot->devices[options->device], options->vlan, i);
    }
    for (uint32_t i = 0; i < snapshot->port_count; i++)
        compile_port(c, &snapshot->ports[i], &config->ports.items[i]);
    for (size_t i = 0; i < config->forwarding.count; i++) {
        const struct forwarding_pair *pair = &config->forwarding.items[i];

        snapshot->ports[pair->from].forwards_to[pair->to] = true;
    }
}

static void add_subnet_routes(struct snapshot *snapshot, uint32_t index)
{
    const struct port *port = &snapshot->ports[index];
    struct key_map added = key_map_create(port->address_count);

    snapshot->routes = xreallocarray(snapshot->routes, snapshot->route_count + port->address_count,
                                     sizeof(struct route));
    for (uint32_t i = 0; i < port->address_count; i++) {
        struct prefix subnet = port->addresses[i];

        subnet.addr = addr_masked(&subnet.addr, subnet.length);
        if (key_map_add(&added, (struct key){subnet.addr, subnet.length}, i) == i)
            snapshot->routes[snapshot->route_count++] = (struct route){.to = subnet, .port = index};
    }
    key_map_free(&added);
}

static void compile_neighbors(struct compilation *c)
{
    struct snapshot *snapshot = c->snapshot;
    size_t count = c->config->neighbors.count;
    struct prefix_entry *entries = xcalloc(count, sizeof(*entries));

    snapshot->neighbor_count = count;
    snapshot->neighbors = xmemdup(c->config->neighbors.items, count, sizeof(*snapshot->neighbors));
    for (uint32_t i = 0; i < count; i++)
        entries[i] = (struct prefix_entry){{snapshot->neighbors[i].addr, 128}, i};
    snapshot->neighbor_table = table_from(entries, count);
}

void compile_routes(struct compilation *c)
{
    struct snapshot *snapshot = c->snapshot;

    snapshot->route_count = c->config->routes.count;
    snapshot->routes =
        xmemdup(c->config->routes.items, snapshot->route_count, sizeof(struct route));
    for (uint32_t i = 0; i < snapshot->port_count; i++)
        add_subnet_routes(snapshot, i);

    struct prefix_entry *entries = xcalloc(snapshot->route_count, sizeof(*entries));

    for (uint32_t i = 0; i < snapshot->route_count; i++)
        entries[i] = (struct prefix_entry){snapshot->routes[i].to, i};
    snapshot->route_table = table_from(entries, snapshot->route_count);
    compile_neighbors(c);
}

/* Chains one more piece into a digest. The piece must have no padding. */
static void absorb(uint64_t *digest, const void *piece, size_t size)
{
    *digest = siphash(&(struct hash_key){{*digest, 0}}, piece, size);
}

static void absorb_prefix(uint64_t *digest, const struct prefix *prefix, uint32_t port)
{
    const uint64_t piece[] = {prefix->addr.halves[0], prefix->addr.halves[1],
                              (uint64_t)port << 8 | prefix->length};

    absorb(digest, piece, sizeof(piece));
}

static void absorb_port(uint64_t *digest, const struct port *port)
{
    absorb(digest, &port->options, sizeof(port->options));
    absorb(digest, &port->mac, sizeof(port->mac));
    absorb(digest, port->forwards_to, sizeof(port->forwards_to));
    absorb(digest, port->host_allow, port->host_allow_count * sizeof(*port->host_allow));
    for (uint32_t i = 0; i < port->address_count; i++)
        absorb_prefix(digest, &port->addresses[i], 0);
}

static uint64_t routing_digest(const struct snapshot *snapshot)
{
    uint64_t digest = 0;

    for (uint32_t i = 0; i < snapshot->port_count; i++)
        absorb_port(&digest, &snapshot->ports[i]);
    for (uint32_t i = 0; i < snapshot->route_count; i++) {
        absorb_prefix(&digest, &snapshot->routes[i].to, snapshot->routes[i].port);
        absorb(&digest, &snapshot->routes[i].via, sizeof(struct addr));
    }
    for (uint32_t i = 0; i < snapshot->neighbor_count; i++) {
        absorb(&digest, &snapshot->neighbors[i].addr, sizeof(struct addr));
        absorb(&digest, &snapshot->neighbors[i].mac, sizeof(struct mac));
    }
    for (uint32_t i = 0; i < snapshot->site_count; i++)
        if (snapshot->sites[i].listener_count)
            absorb(&digest, &snapshot->sites[i].addr, sizeof(struct addr));
    for (uint32_t i = 0; i < snapshot->pool_count; i++)
        for (enum family family = IPV4; family < FAMILIES; family++)
            absorb(&digest, snapshot->pools[i].addresses[family],
                   snapshot->pools[i].address_count[family] * sizeof(struct addr));
    return digest;
}

void compile_routing_serial(struct compilation *c)
{
    const struct compiled *previous = compiled_of(c->previous);

    c->compiled->routing_digest = routing_digest(c->snapshot);
    c->snapshot->routing_serial = c->compiled->routing_digest == previous->routing_digest &&
                                          c->compiled->statics == previous->statics
                                      ? c->previous->routing_serial
                                      : c->snapshot->serial;
}
