/* The links that VRRP runs on, and the addresses that its adverts list on each. */
#include <stdlib.h>
#include <string.h>

#include "weir/base/alloc.h"

#include "compile_private.h"

/*
 * keepalived ignores an advert whose list is not its own. So a list has only the first of these
 * kinds that its link has, and `virtual-addresses` can make it any list.
 */
enum listed { LISTED_NONE, LISTED_OTHER, LISTED_SERVICE, LISTED_VIRTUAL };

struct listing {
    enum listed kind;
    uint32_t count;
    struct addr addresses[VRRP_ADDRESSES_MAX];
};

static enum listed kind_of(const struct snapshot *snapshot, const struct link_address *shared)
{
    const struct address_entry *entry = snapshot_address(snapshot, &shared->addr);

    if (port_has_virtual(&snapshot->ports[shared->port], &shared->addr))
        return LISTED_VIRTUAL;
    if (!address_is_shared(entry))
        return LISTED_NONE;
    return entry && entry->listener_count ? LISTED_SERVICE : LISTED_OTHER;
}

static void list(struct listing *listing, const struct addr *addr, enum listed kind)
{
    if (kind > listing->kind)
        *listing = (struct listing){.kind = kind};
    if (kind == listing->kind && kind != LISTED_NONE && listing->count < VRRP_ADDRESSES_MAX)
        listing->addresses[listing->count++] = *addr;
}

/* RFC 9568 wants a link-local one first. */
static int compare_listed(const void *a, const void *b)
{
    int order = addr_is_link_local(b) - addr_is_link_local(a);

    return order ? order : addr_compare(a, b);
}

static int compare_links(const void *left, const void *right)
{
    const struct vrrp_link *a = left, *b = right;
    size_t size = addr_size(a->family);

    if (a->family != b->family)
        return (int)a->family - (int)b->family;
    /* By the last, since all links may have the same link-local address. */
    return memcmp(a->addresses + (a->address_count - 1) * size,
                  b->addresses + (b->address_count - 1) * size, size);
}

static void add_peers(struct compilation *c, struct vrrp_link *link)
{
    const struct port *port = &c->snapshot->ports[link->port];
    LIST(struct addr) peers = {0};

    for (size_t i = 0; i < c->config->vrrp.peers.count; i++) {
        const struct addr *peer = &c->config->vrrp.peers.items[i];

        if (addr_family(peer) == link->family &&
            (port_subnet(port, peer) || addr_is_link_local(peer)) &&
            !addr_equal(peer, &port->link_local) &&
            address_is_shared(snapshot_address(c->snapshot, peer)))
            *APPEND(peers) = *peer;
    }
    link->peers = own_block(c, peers.items);
    link->peer_count = peers.count;
}

static struct vrrp_link link_of(struct compilation *c, uint32_t index, enum family family,
                                struct listing *listing)
{
    const struct port *port = &c->snapshot->ports[index];
    const uint32_t *ids = c->config->ports.items[index].vrrp_ids;
    uint32_t id = ids[family] ? ids[family] : ids[IPV4] ? ids[IPV4] : c->snapshot->vrrp.id;
    size_t size = addr_size(family);
    uint8_t *addresses = own_block(c, xcalloc(listing->count, size));
    struct vrrp_link link = {index, family, id, .addresses = addresses,
                             .address_count = listing->count};

    qsort(listing->addresses, listing->count, sizeof(struct addr), compare_listed);
    for (size_t i = 0; i < listing->count; i++)
        memcpy(addresses + i * size, addr_wire(&listing->addresses[i], family), size);
    add_peers(c, &link);
    link.source = link.peer_count  ? *port_source(port, link.peers)
                  : family == IPV4 ? *port_source(port, listing->addresses)
                                   : port->link_local;
    return link;
}

void compile_vrrp(struct compilation *c)
{
    struct snapshot *snapshot = c->snapshot;

    if (!config_has_vrrp(c->config))
        return;
    snapshot->vrrp = c->config->vrrp.options;

    struct listing(*listings)[FAMILIES] = xcalloc(snapshot->port_count, sizeof(*listings));
    LIST(struct vrrp_link) links = {0};

    for (uint32_t i = 0; i < snapshot->announced_count; i++) {
        const struct link_address *own = &snapshot->announced[i];

        list(&listings[own->port][addr_family(&own->addr)], &own->addr, kind_of(snapshot, own));
    }
    for (uint32_t port = 0; port < snapshot->port_count; port++) {
        for (enum family family = IPV4; family < FAMILIES; family++) {
            if (!listings[port][family].count)
                continue;
            *APPEND(links) = link_of(c, port, family, &listings[port][family]);
            snapshot->ports[port].runs_vrrp = true;
        }
    }
    free(listings);
    SORT(links, compare_links);
    snapshot->vrrp_links = own_block(c, links.items);
    snapshot->vrrp_link_count = links.count;
}
