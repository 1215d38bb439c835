/* Keeps the announced routes in a kernel table, and repairs it. */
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

struct route_export {
    int tap;
    char name[IFNAMSIZ];
    unsigned interface;
    uint32_t table;
    struct mnl_socket *socket;
    struct announcements shown;
    size_t repairs;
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

void announcements_normalize(struct announcements *announcements)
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

static bool open_tap(struct route_export *export)
{
    char *name = export->name;

    /* The kernel picks a free number, so the tap is never one that would outlast the process. */
    export->tap = tap_open("weir-routes%d", TAP_ALONE);
    if (export->tap < 0 || !tap_name(export->tap, name))
        return false;
    export->interface = if_nametoindex(name);
    netif_silence(name);
    return netif_change_flags(name, IFF_UP, 0);
}

struct route_export *route_export_open(uint32_t table, struct error *error)
{
    struct route_export *export = xcalloc(1, sizeof(*export));

    export->table = table;
    if (open_tap(export))
        export->socket = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
    if (export->socket)
        return export;
    fail(error,
         "cannot create the tap that announces routes: %s. To do without it, set "
         "`announce: false`",
         tap_strerror(errno));
    route_export_close(export);
    return NULL;
}

void route_export_close(struct route_export *export)
{
    netlink_close(export->socket);
    if (export->tap >= 0)
        close(export->tap);
    free(export->shown.items);
    free(export);
}

/* Appends, so that another weir's route in the same table stays. */
static bool request(const struct route_export *export, const struct announcement *route,
                    uint16_t type)
{
    struct netlink_buffer buffer = {0};
    uint16_t flags = type == RTM_NEWROUTE ? NLM_F_CREATE | NLM_F_APPEND : 0;

    netlink_put_route(netlink_begin(&buffer, type, flags), &route->prefix, export->interface,
                      export->table, route->metric);
    return netlink_request(export->socket, &buffer);
}

static bool holds(struct announcements sorted, const struct announcement *route)
{
    return sorted.count && bsearch(route, sorted.items, sorted.count, sizeof(*route), compare);
}

/* Adds before it removes, so that a prefix whose metric changes is never absent. */
void route_export_show(struct route_export *export, struct announcements wanted)
{
    struct announcements before = export->shown;
    struct announcements now = {xcalloc(wanted.count, sizeof(*wanted.items)), 0};

    for (size_t i = 0; i < wanted.count; i++) {
        const struct announcement *route = &wanted.items[i];

        if (holds(before, route) || request(export, route, RTM_NEWROUTE))
            now.items[now.count++] = *route;
        else if (now.count == i)
            log_warning("cannot announce %s: %s", prefix_text(&route->prefix).text,
                        errno == EACCES ? "IPv6 is disabled" : strerror(errno));
    }
    for (size_t i = 0; i < before.count; i++)
        if (!holds(now, &before.items[i]))
            request(export, &before.items[i], RTM_DELROUTE);
    free(before.items);
    export->shown = now;
}

/* The kernel drops a family whole, which its first shows. The others are tried in turn. */
static bool has_lost_some(const struct route_export *export)
{
    bool tried[FAMILIES] = {0};

    for (size_t i = 0; i < export->shown.count; i++) {
        const struct announcement *route = &export->shown.items[i];
        bool *once = &tried[addr_family(&route->prefix.addr)];

        if ((!*once || i == export->repairs % export->shown.count) &&
            request(export, route, RTM_NEWROUTE))
            return true;
        *once = true;
    }
    return false;
}

static bool replace_tap(struct route_export *export)
{
    bool had_one = export->tap >= 0;

    if (had_one)
        close(export->tap);
    if (open_tap(export))
        return true;
    if (had_one)
        log_error("the tap that announces routes is gone, and cannot be created again: %s",
                  tap_strerror(errno));
    if (export->tap >= 0)
        close(export->tap);
    export->tap = -1;
    return false;
}

void route_export_repair(struct route_export *export, struct announcements wanted)
{
    bool is_gone = !tap_name(export->tap, export->name);

    export->repairs++;
    if ((is_gone && !replace_tap(export)) || !netif_is_here(export->name))
        return;

    bool was_down = !netif_is_up(export->name);

    if (!netif_change_flags(export->name, IFF_UP, 0) ||
        !(is_gone || was_down || has_lost_some(export)))
        return;
    log_warning("table %u had lost announced routes, which are put back", export->table);
    for (size_t i = 0; i < export->shown.count; i++)
        request(export, &export->shown.items[i], RTM_NEWROUTE);
    /* Those that could not be shown in the meantime. */
    route_export_show(export, wanted);
}

struct announcements route_export_shown(const struct route_export *export)
{
    return export->shown;
}
