#include "link_events.h"

#include <errno.h>
#include <net/if.h>

#include "netlink.h"

enum { EVENTS_A_CALL = 1024 };

struct mnl_socket *link_events_open(void)
{
    struct mnl_socket *events = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (events && mnl_socket_bind(events, RTMGRP_LINK, MNL_SOCKET_AUTOPID) == 0)
        return events;
    link_events_close(events);
    return NULL;
}

void link_events_close(struct mnl_socket *events)
{
    if (events)
        mnl_socket_close(events);
}

void link_events_read(struct mnl_socket *events, void (*lost)(unsigned interface, void *context),
                      void *context)
{
    for (unsigned i = 0; events && i < EVENTS_A_CALL; i++) {
        /* Each event is a datagram, and its attributes are cut off. */
        struct {
            struct nlmsghdr header;
            struct ifinfomsg link;
        } event;
        ssize_t size = recv(mnl_socket_get_fd(events), &event, sizeof(event), 0);

        if (size < 0 && errno != ENOBUFS)
            return;
        if (size == sizeof(event) && event.header.nlmsg_type == RTM_NEWLINK &&
            !(event.link.ifi_flags & IFF_RUNNING))
            lost(event.link.ifi_index, context);
    }
}
