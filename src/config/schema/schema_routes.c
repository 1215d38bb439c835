/* The keys of routes, neighbors and forwarding. */
#include <stdlib.h>

#include "schema.h"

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

static const struct type pair_type = RECORD(forwarding_pair, NULL);

/* Spans two members, so its value is the whole configuration. Its field says only what it owns. */
const struct type forwarding_type = {
    .shape = SHAPE_RECORD,
    .size = sizeof(struct config),
    .fields =
        (const struct field[]){FIELD(config, "forwarding", forwarding, LIST_OF(&pair_type)), {0}},
    .read = read_forwarding,
    .write = write_forwarding,
};
