/* Requests to the kernel's routing, one at a time, and its news of links. */
#pragma once

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <stdalign.h>

#include "weir/net/address.h"

/*
 * Above what DHCP clients and network managers use, so the machine's own routes win a tie. Each
 * interface has its own, so that two may have a route to one prefix, and the earlier port's wins.
 */
static inline uint32_t host_route_metric(unsigned port, unsigned interface)
{
    return 100000 + (port << 16) + interface;
}

static inline bool is_host_route_metric(uint32_t metric, unsigned interface)
{
    return metric >= host_route_metric(0, interface) &&
           (uint16_t)(metric - host_route_metric(0, interface)) == 0;
}

/* Start from zeroes. It holds the request, and then the answer. */
struct netlink_buffer {
    alignas(struct nlmsghdr) char bytes[1024];
};

struct nlmsghdr *netlink_begin(struct netlink_buffer *buffer, uint16_t type, uint16_t flags);
uint8_t netlink_family(const struct addr *addr);
void netlink_put_addr(struct nlmsghdr *message, uint16_t type, const struct addr *addr);
/* A route that names an interface and no gateway. */
void netlink_put_route(struct nlmsghdr *message, const struct prefix *to, unsigned interface,
                       uint32_t table, uint32_t metric);
/* False with errno set if the kernel refuses. */
bool netlink_request(struct mnl_socket *socket, struct netlink_buffer *buffer);
/* Takes NULL too. */
void netlink_close(struct mnl_socket *socket);

/* They show a loss of link that is over before the next poll. NULL if the kernel refuses. */
struct mnl_socket *link_events_open(void);
/* Calls `lost` with the index of each interface that was without a link since the last call. */
void link_events_read(struct mnl_socket *events, void (*lost)(unsigned interface, void *context),
                      void *context);
