#include "weir/io/route_export.h"

#include <errno.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"

#include "io/os/netif.h"
#include "io/os/netlink.h"
#include "io/os/tap.h"

struct beacon {
    int tap;
    char name[IFNAMSIZ];
    unsigned interface;
    uint32_t table;
    struct mnl_socket *socket;
    struct announcements shown;
    size_t mendings;
};

static int compare_prefixes(const struct prefix *a, const struct prefix *b)
{
    int order = addr_compare(&a->addr, &b->addr);

    return order ? order : a->length - b->length;
}

static int compare(const void *left, const void *right)
{
    const struct announcement *a = left, *b = right;
    int order = compare_prefixes(&a->prefix, &b->prefix);

    return order ? order : (a->metric > b->metric) - (a->metric < b->metric);
}

void announcements_settle(struct announcements *announcements)
{
    struct announcement *items = announcements->items;
    size_t kept = 0;

    if (announcements->count)
        qsort(items, announcements->count, sizeof(*items), compare);
    for (size_t i = 0; i < announcements->count; i++)
        if (!kept || compare_prefixes(&items[kept - 1].prefix, &items[i].prefix) != 0)
            items[kept++] = items[i];
    announcements->count = kept;
}

static bool open_tap(struct beacon *beacon)
{
    char *name = beacon->name;

    /* The kernel picks a free number, so the tap is never one that would outlast the process. */
    beacon->tap = tap_open("weir-routes%d", TAP_ALONE);
    if (beacon->tap < 0 || !tap_name(beacon->tap, name))
        return false;
    beacon->interface = if_nametoindex(name);
    netif_silence(name);
    return netif_change_flags(name, IFF_UP, 0);
}

struct beacon *beacon_open(uint32_t table, struct error *error)
{
    struct beacon *beacon = xcalloc(1, sizeof(*beacon));

    beacon->table = table;
    if (open_tap(beacon))
        beacon->socket = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
    if (beacon->socket)
        return beacon;
    fail(error,
         "cannot create the tap that announces routes: %s. To do without it, set "
         "`announce: false`",
         tap_trouble(errno));
    beacon_close(beacon);
    return NULL;
}

void beacon_close(struct beacon *beacon)
{
    if (beacon->socket)
        mnl_socket_close(beacon->socket);
    if (beacon->tap >= 0)
        close(beacon->tap);
    free(beacon->shown.items);
    free(beacon);
}

/* Appends, so that another weir's route in the same table stays. */
static bool request(const struct beacon *beacon, const struct announcement *route, uint16_t type)
{
    struct netlink_buffer buffer = {0};
    uint16_t flags = type == RTM_NEWROUTE ? NLM_F_CREATE | NLM_F_APPEND : 0;

    netlink_put_route(netlink_begin(&buffer, type, flags), &route->prefix, beacon->interface,
                      beacon->table, route->metric);
    return netlink_request(beacon->socket, &buffer);
}

static bool holds(struct announcements settled, const struct announcement *route)
{
    return settled.count && bsearch(route, settled.items, settled.count, sizeof(*route), compare);
}

/* Adds before it removes, so that a prefix whose metric changes is never absent. */
void beacon_show(struct beacon *beacon, struct announcements wanted)
{
    struct announcements before = beacon->shown;
    struct announcements now = {xcalloc(wanted.count, sizeof(*wanted.items)), 0};

    for (size_t i = 0; i < wanted.count; i++) {
        const struct announcement *route = &wanted.items[i];

        if (holds(before, route) || request(beacon, route, RTM_NEWROUTE))
            now.items[now.count++] = *route;
        else if (now.count == i)
            log_warning("cannot announce %s: %s", prefix_text(&route->prefix).text,
                        errno == EACCES ? "IPv6 is disabled" : strerror(errno));
    }
    for (size_t i = 0; i < before.count; i++)
        if (!holds(now, &before.items[i]))
            request(beacon, &before.items[i], RTM_DELROUTE);
    free(before.items);
    beacon->shown = now;
}

/* The kernel drops a family whole, which its first shows. The others are tried in turn. */
static bool has_lost_some(const struct beacon *beacon)
{
    bool tried[FAMILIES] = {0};

    for (size_t i = 0; i < beacon->shown.count; i++) {
        const struct announcement *route = &beacon->shown.items[i];
        bool *once = &tried[addr_family(&route->prefix.addr)];

        if ((!*once || i == beacon->mendings % beacon->shown.count) &&
            request(beacon, route, RTM_NEWROUTE))
            return true;
        *once = true;
    }
    return false;
}

static bool replace_tap(struct beacon *beacon)
{
    bool had_one = beacon->tap >= 0;

    if (had_one)
        close(beacon->tap);
    if (open_tap(beacon))
        return true;
    if (had_one)
        log_error("the tap that announces routes is gone, and cannot be created again: %s",
                  tap_trouble(errno));
    if (beacon->tap >= 0)
        close(beacon->tap);
    beacon->tap = -1;
    return false;
}

void beacon_mend(struct beacon *beacon, struct announcements wanted)
{
    bool is_gone = !tap_name(beacon->tap, beacon->name);

    beacon->mendings++;
    if ((is_gone && !replace_tap(beacon)) || !netif_is_here(beacon->name))
        return;

    bool was_down = !netif_is_up(beacon->name);

    if (!netif_change_flags(beacon->name, IFF_UP, 0) ||
        !(is_gone || was_down || has_lost_some(beacon)))
        return;
    log_warning("table %u had lost announced routes, which are put back", beacon->table);
    for (size_t i = 0; i < beacon->shown.count; i++)
        request(beacon, &beacon->shown.items[i], RTM_NEWROUTE);
    /* Those that could not be shown in the meantime. */
    beacon_show(beacon, wanted);
}

struct announcements beacon_shown(const struct beacon *beacon)
{
    return beacon->shown;
}
