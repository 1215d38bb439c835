/* The keys of ports, routes, neighbors and forwarding. */
#include <ctype.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

#include "weir/config/words.h"

#include "scalars.h"
#include "schema.h"

enum { MTU_MIN = 68, MTU_MAX = 9600, MSS_MIN = 88, OPENINGS_MAX = 256, DEVARGS_MAX_BYTES = 1024 };

static const char *const device_prefixes[] = {
    [DEVICE_PCI] = "pci:",       [DEVICE_TAP] = "tap:",   [DEVICE_AF_PACKET] = "af_packet:",
    [DEVICE_AF_XDP] = "af_xdp:", [DEVICE_VDEV] = "vdev:",
};

static bool starts_like(const char *text, const char *pattern)
{
    for (; *pattern; pattern++, text++) {
        if (*pattern == 'x' ? !isxdigit((unsigned char)*text) : *text != *pattern)
            return false;
    }
    return !*text || *text == ',';
}

/* Gives one spelling, so that the same device is recognized. Driver arguments follow a comma. */
static char *pci_name(const char *text)
{
    bool has_domain = starts_like(text, "xxxx:xx:xx.x") || starts_like(text, "xxxxx:xx:xx.x");

    if (!has_domain && !starts_like(text, "xx:xx.x"))
        return NULL;

    char *name = xasprintf("%s%s", has_domain ? "" : "0000:", text);

    for (char *at = name; *at && *at != ','; at++)
        *at = (char)tolower((unsigned char)*at);
    return name;
}

static bool name_device(const struct scalar *scalar, const char *name, struct config_device *device)
{
    if (device->kind == DEVICE_PCI) {
        device->name = pci_name(name);
        return device->name || fail(scalar->error, "%s is not a PCI address such as 0000:3b:00.0",
                                    quote(name).text);
    }
    device->name = xstrdup(name);
    if (device->kind == DEVICE_VDEV)
        return *name != '\0';
    return is_interface_name(name) ||
           fail(scalar->error, "%s is not an interface name of up to %d letters, digits, - _ and .",
                quote(name).text, IFNAMSIZ - 1);
}

static bool parse_device(const struct scalar *scalar, void *value)
{
    struct config_device *device = value;
    char *checked;
    bool is_text = parse_text(scalar, &checked);

    free(checked);
    for (size_t kind = 0; is_text && kind < ARRAY_SIZE(device_prefixes); kind++) {
        size_t size = strlen(device_prefixes[kind]);

        if (!strncasecmp(scalar->text, device_prefixes[kind], size)) {
            device->kind = kind;
            return name_device(scalar, scalar->text + size, device);
        }
    }
    return false;
}

char *config_device_text(const struct config_device *device)
{
    const char *prefix = device->kind == DEVICE_VLAN   ? ""
                         : device->kind == DEVICE_BOND ? "bond:"
                                                       : device_prefixes[device->kind];

    return xasprintf("%s%s", prefix, device->name);
}

static char *format_device(const struct type *type, const struct config *config, const void *value)
{
    return config_device_text(value);
}

static const struct type plain_device_type = SCALAR(
    struct config_device, device, .max = DEVARGS_MAX_BYTES,
    .expects = "pci:ADDRESS, tap:NAME, af_packet:INTERFACE, af_xdp:INTERFACE or vdev:DEVARGS");

#define PORT(...) FIELD(config_port, __VA_ARGS__)

static const struct field vlan_fields[] = {
    PORT("parent", device.name, &port_name_type, .required = true),
    PORT("vlan", options.vlan, NUMBER(1, 4094), .required = true),
    {0},
};

static const struct type vlan_type =
    RECORD(config_port, vlan_fields, .noun = "a VLAN",
           .shorthand = &(const struct field)PORT("device", device, &plain_device_type));

static bool parse_member(const struct scalar *scalar, void *value)
{
    const struct config_device *member = value;

    return parse_device(scalar, value) &&
           (member->kind == DEVICE_PCI || member->kind == DEVICE_VDEV);
}

static void retain_member(void *member)
{
    retain_string(&((struct config_device *)member)->name);
}

static void release_member(void *member)
{
    release_string(&((struct config_device *)member)->name);
}

static const struct type member_type = {
    .size = sizeof(struct config_device),
    .parse = parse_member,
    .format = format_device,
    .retain = retain_member,
    .release = release_member,
    .max = DEVARGS_MAX_BYTES,
    .expects = "pci:ADDRESS or vdev:DEVARGS",
};

static const struct type members_type = {.shape = SHAPE_LIST,
                                         .size = sizeof(struct list),
                                         .item = &member_type,
                                         .min = 1,
                                         .max = BOND_MEMBERS_MAX};

static const char *const bond_modes[] = {
    [BOND_LACP] = "lacp", [BOND_ACTIVE_BACKUP] = "active-backup", NULL};

static const struct field bond_fields[] = {
    PORT("bond", device.members, &members_type, .required = true),
    PORT("mode", device.mode, &(const struct type)SCALAR(uint32_t, choice, .words = bond_modes),
         .required = true),
    {0},
};

static const struct type bond_type = RECORD(config_port, bond_fields, .noun = "a bond");

static bool read_device(struct reader *reader, const struct node *node, void *port)
{
    struct config_device *device = &((struct config_port *)port)->device;
    bool is_bond = node_get(node, "bond") || node_get(node, "mode");
    bool sound = value_read(reader, is_bond ? &bond_type : &vlan_type, "device", node, port);

    if (node->kind == NODE_MAPPING)
        device->kind = is_bond ? DEVICE_BOND : DEVICE_VLAN;
    if (is_bond)
        device->name = xstrdup(bond_modes[device->mode]);
    return sound;
}

static struct node *write_device(struct writer *writer, const void *port)
{
    bool is_bond = ((const struct config_port *)port)->device.kind == DEVICE_BOND;

    return value_write(writer, is_bond ? &bond_type : &vlan_type, port);
}

/* Has one of two sets of keys. Its own fields say only what memory it owns. */
static const struct type device_type = {
    .shape = SHAPE_RECORD,
    .size = sizeof(struct config_port),
    .fields = (const struct field[]){PORT("parent", device.name, &port_name_type),
                                     PORT("bond", device.members, &members_type),
                                     {0}},
    .read = read_device,
    .write = write_device,
};

static bool parse_host_interface(const struct scalar *scalar, void *value)
{
    bool flag;

    if (!strcasecmp(scalar->text, "none"))
        return true;
    if (flag_parse(scalar->text, &flag))
        return !flag;
    *(char **)value = xstrdup(scalar->text);
    return is_interface_name(scalar->text);
}

static char *format_host_interface(const struct type *type, const struct config *config,
                                   const void *value)
{
    return *(char *const *)value ? format_string(type, config, value) : xstrdup("none");
}

static const struct type host_interface_type =
    SCALAR(char *, host_interface, .retain = retain_string, .release = release_string,
           .expects = "none, or an interface name of up to 15 letters, digits, - _ and .");

static char *default_host_interface(const struct config_port *port)
{
    return xasprintf("weir-%.*s", (int)(IFNAMSIZ - sizeof("weir-")), port->name ? port->name : "");
}

static bool has_default_host_interface(const struct config *config, const void *record)
{
    const struct config_port *port = record;
    char *name = default_host_interface(port);
    bool same = port->host_interface && !strcmp(port->host_interface, name);

    free(name);
    return same;
}

static bool parse_clamp(const struct scalar *scalar, void *value)
{
    bool flag;

    if (!flag_parse(scalar->text, &flag))
        return number_parse(scalar->text, MSS_MIN, MTU_MAX, value);
    *(uint32_t *)value = flag ? CLAMP_MSS_TO_MTU : 0;
    return true;
}

static char *format_clamp(const struct type *type, const struct config *config, const void *value)
{
    uint32_t clamp = *(const uint32_t *)value;

    if (clamp && clamp != CLAMP_MSS_TO_MTU)
        return format_number(type, config, value);
    return xstrdup(clamp ? "true" : "false");
}

static const struct type clamp_type =
    SCALAR(uint32_t, clamp, .expects = "true, false or a size from 88 to 9600");

const struct config_port *port_named(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->ports.count; i++) {
        if (!strcmp(config->ports.items[i].name, name))
            return &config->ports.items[i];
    }
    return NULL;
}

static bool has_default_mtu(const struct config *config, const void *record)
{
    const struct config_port *port = record;
    bool is_vlan = port->device.kind == DEVICE_VLAN;

    return port->options.mtu ==
           (is_vlan ? port_named(config, port->device.name)->options.mtu : DEFAULT_MTU);
}

static const struct field port_fields[] = {
    {.key = "device", .type = &device_type, .required = true},
    PORT("addresses", addresses, LIST_OF(&port_address_type, .max = PORT_ADDRESSES_MAX)),
    PORT("mac", mac, &mac_type),
    PORT("mtu", options.mtu, NUMBER(MTU_MIN, MTU_MAX), .implied = has_default_mtu),
    PORT("clamp-mss", options.clamp_mss, &clamp_type),
    PORT("host-interface", host_interface, &host_interface_type,
         .implied = has_default_host_interface),
    PORT("host-allow", host_allow, LIST_OF(&host_opening_type, .max = OPENINGS_MAX)),
    {0},
};

/* A VLAN's MTU is left for check_ports(), which finds its parent. */
static void finish_port(const struct node *node, void *value)
{
    struct config_port *port = value;

    if (!port->name)
        port->name = xstrdup("");
    port->has_mac = node_get(node, "mac") != NULL;
    if (!node_get(node, "host-interface"))
        port->host_interface = default_host_interface(port);
    if (!port->options.mtu && port->device.kind != DEVICE_VLAN)
        port->options.mtu = DEFAULT_MTU;
}

static const struct type port_type =
    RECORD(config_port, port_fields, .noun = "a port", PLACED(config_port), .finish = finish_port);

static int compare_ports(const void *a, const void *b)
{
    return strcmp(((const struct config_port *)a)->name, ((const struct config_port *)b)->name);
}

static void sort_ports(const struct node *node, void *value)
{
    struct list *ports = value;

    if (ports->count)
        qsort(ports->items, ports->count, sizeof(struct config_port), compare_ports);
}

const struct type ports_type = {
    .shape = SHAPE_MAP,
    .size = sizeof(struct list),
    .noun = "port",
    .item = &port_type,
    .key = &(const struct field)PORT("name", name, &port_name_type),
    .min = 1,
    .max = PORTS_MAX,
    .keeps_broken = true,
    .finish = sort_ports,
};

static bool gateway_implies_port(const struct config *config, const void *record)
{
    const struct route *route = record;
    const struct config_port *port = &config->ports.items[route->port];

    if (addr_is_unset(&route->via) || addr_is_link_local(&route->via))
        return false;
    for (size_t i = 0; i < port->addresses.count; i++) {
        if (prefix_contains(&port->addresses.items[i], &route->via))
            return true;
    }
    return false;
}

static const struct field route_fields[] = {
    FIELD(route, "to", to, &network_type, .required = true),
    FIELD(route, "via", via, &host_type),
    FIELD(route, "port", port, &port_reference_type, .implied = gateway_implies_port),
    {0},
};

const struct type route_type = RECORD(route, route_fields, .noun = "a route");

const struct type neighbors_type = {
    .shape = SHAPE_MAP,
    .size = sizeof(struct list),
    .noun = "neighbor",
    .item = &(const struct type)RECORD(static_neighbor, NULL),
    .key = &(const struct field)FIELD(static_neighbor, "address", addr, &host_type),
    .value = &(const struct field)FIELD(static_neighbor, "mac", mac, &mac_type),
    .max = NEIGHBORS_MAX,
};

static bool read_pair(struct reader *reader, const struct node *node, struct config *config)
{
    struct forwarding_pair pair;

    if (node->kind != NODE_SEQUENCE || node->count != 2)
        return report_error(reader->report, node->place,
                            "forwarding: expected a pair of ports, as in [[lan, wan]]");

    bool from =
        value_read(reader, &port_reference_type, "forwarding", node->children[0], &pair.from);
    bool to = value_read(reader, &port_reference_type, "forwarding", node->children[1], &pair.to);

    if (from && to)
        *APPEND(config->forwarding) = pair;
    return from && to;
}

static bool read_forwarding(struct reader *reader, const struct node *node, void *value)
{
    struct config *config = value;
    bool sound = true;

    if (node->kind == NODE_SCALAR && flag_parse(node->text, &config->forward_all))
        return true;
    if (node->kind != NODE_SEQUENCE)
        return report_error(reader->report, node->place,
                            "forwarding: expected true, false or pairs of ports, as [[lan, wan]]");
    if (node->count && node->children[0]->kind == NODE_SCALAR)
        return read_pair(reader, node, config);
    for (size_t i = 0; i < node->count && !report_is_full(reader->report, SEVERITY_ERROR); i++)
        sound &= read_pair(reader, node->children[i], config);
    return sound;
}

static struct node *write_forwarding(struct writer *writer, const void *value)
{
    const struct config *config = value;

    if (!config->forwarding.count)
        return config->forward_all ? value_write(writer, &flag_type, &config->forward_all) : NULL;

    struct node *pairs = node_create(&writer->document, NODE_SEQUENCE);

    for (size_t i = 0; i < config->forwarding.count; i++) {
        struct node *pair = node_create(&writer->document, NODE_SEQUENCE);

        node_append(pair,
                    value_write(writer, &port_reference_type, &config->forwarding.items[i].from));
        node_append(pair,
                    value_write(writer, &port_reference_type, &config->forwarding.items[i].to));
        node_append(pairs, pair);
    }
    return pairs;
}

static void retain_forwarding(void *value)
{
    struct config *config = value;

    config->forwarding.items =
        xmemdup(config->forwarding.items, config->forwarding.count, sizeof(struct forwarding_pair));
}

static void release_forwarding(void *config)
{
    free(((struct config *)config)->forwarding.items);
}

/* Spans two members, so its value is the whole configuration. */
const struct type forwarding_type = {
    .shape = SHAPE_RECORD,
    .size = sizeof(struct config),
    .fields = (const struct field[]){{0}},
    .read = read_forwarding,
    .write = write_forwarding,
    .retain = retain_forwarding,
    .release = release_forwarding,
};
