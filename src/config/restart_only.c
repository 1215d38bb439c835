/* What is fixed once the EAL and the devices are set up. */
#include "config/schema/schema.h"

static const char *const fixed_keys[] = {"workers",  "idle",     "control", "memory",
                                         "announce", "eal-args", NULL};
static const char *const fixed_cluster_keys[] = {"node", "key-file", NULL};
static const char *const fixed_device_keys[] = {"device", "mtu", "mac", "host-interface", NULL};
static const char *const fixed_vlan_keys[] = {"host-interface", NULL};

#define NEED(needs, format, ...) \
    (*APPEND(*(needs)) = xasprintf(format " needs a restart", ##__VA_ARGS__))

static bool has_changed(const struct type *type, const char *key, struct operand a,
                        struct operand b)
{
    return !field_equal(field_find(type, key, &(struct error){0}), a, b);
}

static void compare_port(const struct config *running, const struct config *next,
                         const struct config_port *port, struct lines *needs)
{
    const struct config_port *old = port_named(running, port->name);

    if (!old) {
        if (port->device.kind != DEVICE_VLAN)
            NEED(needs, "adding port %s", quote(port->name).text);
        return;
    }

    bool stays_vlan = old->device.kind == DEVICE_VLAN && port->device.kind == DEVICE_VLAN;

    for (const char *const *key = stays_vlan ? fixed_vlan_keys : fixed_device_keys; *key; key++)
        if (has_changed(ports_type.item, *key, (struct operand){running, old},
                        (struct operand){next, port}))
            NEED(needs, "changing the %s of port %s", *key, quote(port->name).text);
    /* Any other cause may bring this one along. */
    if (!needs->count && old - running->ports.items != port - next->ports.items)
        NEED(needs, "renumbering port %s", quote(port->name).text);
}

static void compare_clusters(const struct config *running, const struct config *next,
                             struct lines *needs)
{
    if (config_has_cluster(running) != config_has_cluster(next))
        NEED(needs, "changing \"cluster\"");
    if (!config_has_cluster(running) || !config_has_cluster(next))
        return;

    const struct endpoint *old = &running->cluster.nodes.items[running->cluster.node].address;
    const struct endpoint *new = &next->cluster.nodes.items[next->cluster.node].address;

    for (const char *const *key = fixed_cluster_keys; *key; key++)
        if (has_changed(&cluster_type, *key, (struct operand){running, running},
                        (struct operand){next, next}))
            NEED(needs, "changing \"cluster.%s\"", *key);
    if (!addr_equal(&old->addr, &new->addr) || old->port != new->port)
        NEED(needs, "changing this node's own address in \"cluster.nodes\"");
}

struct lines config_restart_needs(const struct config *running, const struct config *next)
{
    struct lines needs = {0};

    compare_clusters(running, next, &needs);
    for (const char *const *key = fixed_keys; *key; key++)
        if (has_changed(&config_type, *key, (struct operand){running, running},
                        (struct operand){next, next}))
            NEED(&needs, "changing \"%s\"", *key);
    if (config_has_vrrp(running) != config_has_vrrp(next))
        NEED(&needs, "adding or removing \"vrrp\"");
    for (size_t i = 0; i < running->ports.count; i++) {
        if (running->ports.items[i].device.kind != DEVICE_VLAN &&
            !port_named(next, running->ports.items[i].name))
            NEED(&needs, "removing port %s", quote(running->ports.items[i].name).text);
    }
    for (size_t i = 0; i < next->ports.count; i++)
        if (!next->ports.items[i].is_vacant)
            compare_port(running, next, &next->ports.items[i], &needs);
    return needs;
}

bool config_can_reload(const struct config *running, const struct config *next, struct error *error)
{
    struct lines needs = config_restart_needs(running, next);
    bool can = !needs.count || fail(error, "%s", needs.items[0]);

    lines_free(&needs);
    return can;
}
