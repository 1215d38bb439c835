/* Sets a host interface's addresses and routes over netlink, and repairs them. */
#include "host_routing.h"

#include <errno.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"
#include "weir/policy/routes.h"

#include "io/os/netlink.h"

struct link_socket {
    struct mnl_socket *socket;
    const char *name;
    unsigned interface, port;
};

static struct prefix entry_prefix(const struct host_entry *entry)
{
    return (struct prefix){entry->addr, entry->length};
}

/* The subnet's route comes with the others, so that it has their metric. */
static void describe_address(struct nlmsghdr *message, const struct host_entry *entry,
                             const struct link_socket *link)
{
    struct ifaddrmsg *header = mnl_nlmsg_put_extra_header(message, sizeof(*header));
    struct prefix prefix = entry_prefix(entry);

    header->ifa_family = netlink_family(&entry->addr);
    header->ifa_prefixlen = prefix_written_length(&prefix);
    header->ifa_index = link->interface;
    netlink_put_addr(message, IFA_LOCAL, &entry->addr);
    netlink_put_addr(message, IFA_ADDRESS, &entry->addr);
    mnl_attr_put_u32(message, IFA_FLAGS, IFA_F_NODAD | IFA_F_NOPREFIXROUTE);
}

/* It names no gateway, because the engine chooses the next hop. */
static void describe_route(struct nlmsghdr *message, const struct host_entry *entry,
                           const struct link_socket *link)
{
    struct prefix prefix = entry_prefix(entry);

    netlink_put_route(message, &prefix, link->interface, RT_TABLE_MAIN,
                      host_route_metric(link->port, link->interface));
    if (!addr_is_unset(&entry->source))
        netlink_put_addr(message, RTA_PREFSRC, &entry->source);
}

enum { REMOVE = 0, PUT = NLM_F_CREATE | NLM_F_REPLACE, PUT_IF_ABSENT = NLM_F_CREATE | NLM_F_EXCL };

static bool request(const struct link_socket *link, const struct host_entry *entry, uint16_t how)
{
    static const uint16_t types[2][2] = {{RTM_DELADDR, RTM_NEWADDR}, {RTM_DELROUTE, RTM_NEWROUTE}};
    struct netlink_buffer buffer = {0};
    struct nlmsghdr *message = netlink_begin(&buffer, types[entry->is_route][how != REMOVE], how);

    (entry->is_route ? describe_route : describe_address)(message, entry, link);
    return netlink_request(link->socket, &buffer);
}

/* Addresses come first, because routes name them. */
static int compare_entries(const void *a, const void *b)
{
    const struct host_entry *first = a, *second = b;

    return first->is_route != second->is_route ? (int)first->is_route - (int)second->is_route
                                               : memcmp(a, b, sizeof(*first));
}

static void add_route(struct host_routing *routing, const struct port *port,
                      const struct route *route)
{
    const struct addr *peer = addr_is_unset(&route->via) || addr_is_link_local(&route->via)
                                  ? &route->to.addr
                                  : &route->via;
    const struct addr *source = port_source(port, peer);

    /* Replies could not come back to the kernel through a port without such an address. */
    if (source && !addr_is_link_local(source) &&
        addr_family(source) == addr_family(&route->to.addr))
        routing->entries[routing->count++] = (struct host_entry){
            addr_masked(&route->to.addr, route->to.length), *source, route->to.length, true};
}

/* The kernel's choice of route is its choice of source address, and so of uplink. */
static bool serves_host(const struct snapshot *snapshot, uint32_t index)
{
    const struct route *route = &snapshot->routes[index];

    return index >= snapshot->first_subnet_route ||
           (!route_has_source(route) && route_leads_configured(snapshot, route));
}

/* Only where the port has IPv6, and the port's own unless it names one. */
static void add_link_local(struct host_routing *routing, const struct port *port)
{
    enum { LENGTH = 64 };
    bool has_ipv6 = false, names_one = false;

    for (uint32_t i = 0; i < port->address_count; i++) {
        has_ipv6 |= addr_family(&port->addresses[i].addr) == IPV6;
        names_one |= addr_is_link_local(&port->addresses[i].addr);
    }
    if (has_ipv6 && !names_one)
        routing->entries[routing->count++] =
            (struct host_entry){.addr = port->link_local, .length = LENGTH};
    if (has_ipv6)
        routing->entries[routing->count++] = (struct host_entry){
            .addr = addr_masked(&port->link_local, LENGTH), .length = LENGTH, .is_route = true};
}

/* Without a route, the kernel would neither send such a check nor believe its answer. */
static void add_checked_services(struct host_routing *routing, const struct snapshot *snapshot,
                                 const struct port *port)
{
    for (uint32_t i = 0; snapshot->direct_checks && i < snapshot->address_count; i++) {
        const struct address_entry *entry = &snapshot->addresses[i];
        bool is_checked = false;

        for (uint32_t j = 0; j < entry->listener_count; j++)
            is_checked |= entry->listeners[j].service->checked_directly;
        if (is_checked)
            add_route(routing, port, &(struct route){.to = {entry->addr, 128}});
    }
}

static struct host_routing wanted_routing(const struct snapshot *snapshot, uint32_t index)
{
    const struct port *port = &snapshot->ports[index];
    struct host_routing routing = {
        .entries = xcalloc(port->address_count + snapshot->route_count + 2 +
                               (snapshot->direct_checks ? snapshot->address_count : 0),
                           sizeof(struct host_entry)),
    };

    for (uint32_t i = 0; i < port->address_count; i++)
        routing.entries[routing.count++] = (struct host_entry){.addr = port->addresses[i].addr,
                                                               .length = port->addresses[i].length};
    for (uint32_t i = 0; i < snapshot->route_count; i++)
        if (snapshot->routes[i].port == index && serves_host(snapshot, i))
            add_route(&routing, port, &snapshot->routes[i]);
    add_checked_services(&routing, snapshot, port);
    if (port->link_protocols)
        add_link_local(&routing, port);
    qsort(routing.entries, routing.count, sizeof(struct host_entry), compare_entries);
    return routing;
}

static void remove_stale(const struct link_socket *link, const struct host_routing *present,
                         const struct host_routing *wanted)
{
    for (size_t i = present->count; i-- > 0;)
        if (wanted->count == 0 || !bsearch(&present->entries[i], wanted->entries, wanted->count,
                                           sizeof(struct host_entry), compare_entries))
            request(link, &present->entries[i], REMOVE);
}

/* Also those that were there, since the kernel drops some along with an address. */
static void add_all(const struct link_socket *link, const struct host_routing *wanted)
{
    bool warned = false;

    for (size_t i = 0; i < wanted->count; i++) {
        struct prefix prefix = entry_prefix(&wanted->entries[i]);

        if (request(link, &wanted->entries[i], PUT) || warned)
            continue;
        log_warning("cannot give the host interface %s the %s %s: %s", link->name,
                    wanted->entries[i].is_route ? "route to" : "address", prefix_text(&prefix).text,
                    errno == EACCES ? "IPv6 is disabled" : strerror(errno));
        warned = true;
    }
}

static struct link_socket link_socket_open(const char *name, unsigned port)
{
    return (struct link_socket){mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC), name,
                                if_nametoindex(name), port};
}

void host_routing_follow(struct host_routing *routing, const char *name,
                         const struct snapshot *snapshot, uint32_t port)
{
    struct host_routing wanted =
        snapshot ? wanted_routing(snapshot, port) : (struct host_routing){0};
    struct link_socket link = link_socket_open(name, port);

    if (link.socket && link.interface) {
        remove_stale(&link, routing, &wanted);
        add_all(&link, &wanted);
    } else if (wanted.count > 0) {
        log_warning("cannot give the host interface %s its addresses: %s", name, strerror(errno));
    }
    netlink_close(link.socket);
    free(routing->entries);
    *routing = wanted;
}

/* The kernel drops a kind and family whole, which its first shows. Others are tried in turn. */
static bool has_lost_some(const struct link_socket *link, const struct host_routing *routing)
{
    bool tried[2][FAMILIES] = {0};

    for (size_t i = 0; i < routing->count; i++) {
        const struct host_entry *entry = &routing->entries[i];
        bool *once = &tried[entry->is_route][addr_family(&entry->addr)];

        if ((!*once || i == routing->repairs % routing->count) &&
            request(link, entry, PUT_IF_ABSENT))
            return true;
        *once = true;
    }
    return false;
}

void host_routing_repair(struct host_routing *routing, const char *interface, uint32_t port)
{
    struct link_socket link = link_socket_open(interface, port);

    routing->repairs++;
    if (link.socket && link.interface && has_lost_some(&link, routing)) {
        log_warning("the host interface %s had lost addresses or routes, which are put back",
                    interface);
        add_all(&link, routing);
    }
    netlink_close(link.socket);
}
