/* The path to one address, and whose fault it is if that address is silent. */
#include <sys/param.h>

#include "weir/base/clock.h"

#include "paths_private.h"

/* Spanning tree listens and learns for 30 s before a port forwards. */
enum { NEW_LINK_MS = 35000 };
enum { QUERY_GAP_MS = 10 };

/* NULL for an address of weir's own too, which needs no link. */
static const struct route *route_to(const struct paths *paths, const struct addr *addr)
{
    return snapshot_owns(paths->snapshot, addr) ? NULL : snapshot_route(paths->snapshot, addr);
}

enum path_state paths_to(const struct paths *paths, const struct addr *addr)
{
    const struct route *route = route_to(paths, addr);

    if (!route)
        return snapshot_owns(paths->snapshot, addr) ? PATH_UP : PATH_DOWN;

    const struct gateway *gateway = link_gateway(&paths->links[route->port], &route->via);

    return gateway && gateway->contact.lost ? PATH_DOWN : paths_port(paths, route->port);
}

struct probe_origin paths_origin(const struct paths *paths, const struct addr *addr,
                                 const struct addr *peer)
{
    const struct route *route = route_to(paths, addr);

    if (!route)
        return (struct probe_origin){0};

    const struct port *port = &paths->snapshot->ports[route->port];
    bool by_gateway = addr_family(&route->via) == addr_family(addr) &&
                      port_subnet(port, &route->via) && !addr_is_link_local(&route->via);
    const struct addr *source = port_source(port, addr_family(peer) != addr_family(addr) ? peer
                                                  : by_gateway ? &route->via
                                                               : addr);

    return source ? (struct probe_origin){dataplane_host_status(paths->dataplane, route->port).name,
                                          *source, route->port}
                  : (struct probe_origin){0};
}

void paths_note_answer(struct paths *paths, const struct addr *addr)
{
    const struct route *route = route_to(paths, addr);

    /* Among rivals, it is not known which gateway has carried the answer. */
    if (route && paths_origin(paths, addr, addr).interface)
        paths_hear(paths, route->port, paths->links[route->port].has_rivals ? addr : &route->via,
                   clock_ms());
}

static enum silence own_fault(struct error *cause, const char *before, const char *name,
                              const char *after)
{
    fail(cause, "%s%s%s", before, name, after);
    return SILENCE_OURS;
}

/* For a next hop that has had its chance to answer. `gateway` is NULL for a host on the link. */
static enum silence explain_no_contact(struct paths *paths, unsigned port, struct gateway *gateway,
                                       struct error *cause)
{
    struct link_watch *link = &paths->links[port];

    if (gateway) {
        paths_lose_gateway(paths, port, gateway);
        return own_fault(cause, "gateway ", addr_text(&gateway->addr).text, " does not answer");
    }
    if (!link->contact.heard_ms && clock_ms() < link->up_ms + NEW_LINK_MS) {
        fail(cause, "port %s has had no answer since its link came up", port_name(paths, port));
        return SILENCE_NEW_LINK;
    }
    /* A lone host has no witness. In a cluster, it may be serving another node all the while. */
    if (link->neighbors < (paths->snapshot->node_count ? 1 : 2))
        return SILENCE_REMOTE;
    paths_lose_link(paths, port);
    return SILENCE_AMBIGUOUS;
}

/* It may have a new MAC, which weir would otherwise learn too late to spare it a verdict. */
static void ask_silent_host(struct paths *paths, unsigned port, const struct addr *addr)
{
    if (paths->silent_host_count < SILENT_HOSTS_MAX)
        paths->silent_hosts[paths->silent_host_count++] =
            (struct neighbor_query){.port = port, .addr = *addr, .fresh_ms = TICK_MS};
}

/* A check may have gone by any of the rivals that were in use, so the most doubtful one counts. */
static struct gateway *suspect_gateway(const struct link_watch *link, const struct route *route)
{
    struct gateway *suspect = link_gateway(link, &route->via);

    for (size_t i = 0; suspect && link->has_rivals && i < link->gateways.count; i++) {
        struct gateway *other = &link->gateways.items[i];

        if (!other->contact.lost && other->contact.heard_ms < suspect->contact.heard_ms)
            suspect = other;
    }
    return suspect;
}

enum silence paths_explain_silence(struct paths *paths, const struct addr *addr, uint64_t since_ms,
                                   bool last, struct error *cause)
{
    const struct route *route = route_to(paths, addr);

    if (!route)
        return snapshot_owns(paths->snapshot, addr) ? SILENCE_REMOTE
                                                    : own_fault(cause, "no route", "", "");

    unsigned port = route->port, device = paths->snapshot->ports[port].options.device;
    struct link_watch *link = &paths->links[port];
    struct gateway *gateway = suspect_gateway(link, route);
    const struct contact *contact = gateway ? &gateway->contact : &link->contact;

    if (!link->up)
        return own_fault(cause, "the link of port ", port_name(paths, port), " is down");
    if (overload_spoiled(&paths->overload, device, since_ms, clock_ms()))
        return own_fault(cause, "weir is stalled or overloaded", "", "");
    if (addr_is_unset(&route->via))
        ask_silent_host(paths, port, addr);
    if (contact->heard_ms < since_ms) {
        link_want_answer(link, since_ms);
        if (clock_ms() >= paths->queried_ms + QUERY_GAP_MS)
            paths_query(paths);
    }
    if (contact->heard_ms < since_ms)
        return last ? explain_no_contact(paths, port, gateway, cause) : SILENCE_UNDECIDED;
    if (MAX(contact->regained_ms, link->up_ms) > since_ms)
        return own_fault(cause, "port ", port_name(paths, port), " has only just come back");
    return SILENCE_REMOTE;
}
