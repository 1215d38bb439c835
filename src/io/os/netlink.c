/* Builds and sends rtnetlink requests, and reads link events. */
#include "netlink.h"

#include <errno.h>
#include <net/if.h>

#include "weir/net/wire.h"

enum { EVENTS_A_CALL = 1024 };

struct nlmsghdr *netlink_begin(struct netlink_buffer *buffer, uint16_t type, uint16_t flags)
{
    struct nlmsghdr *message = mnl_nlmsg_put_header(buffer->bytes);

    message->nlmsg_type = type;
    message->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    return message;
}

uint8_t netlink_family(const struct addr *addr)
{
    return addr_family(addr) == IPV4 ? AF_INET : AF_INET6;
}

void netlink_put_addr(struct nlmsghdr *message, uint16_t type, const struct addr *addr)
{
    enum family family = addr_family(addr);

    mnl_attr_put(message, type, addr_size(family), addr_wire(addr, family));
}

void netlink_put_route(struct nlmsghdr *message, const struct prefix *to, unsigned interface,
                       uint32_t table, uint32_t metric)
{
    struct rtmsg *header = mnl_nlmsg_put_extra_header(message, sizeof(*header));

    *header = (struct rtmsg){
        .rtm_family = netlink_family(&to->addr),
        .rtm_dst_len = prefix_written_length(to),
        .rtm_protocol = RTPROT_STATIC,
        .rtm_scope = RT_SCOPE_LINK,
        .rtm_type = RTN_UNICAST,
    };
    netlink_put_addr(message, RTA_DST, &to->addr);
    mnl_attr_put_u32(message, RTA_TABLE, table);
    mnl_attr_put_u32(message, RTA_OIF, interface);
    mnl_attr_put_u32(message, RTA_PRIORITY, metric);
}

bool netlink_request(struct mnl_socket *socket, struct netlink_buffer *buffer)
{
    const struct nlmsghdr *message = (const struct nlmsghdr *)buffer->bytes;

    if (mnl_socket_sendto(socket, message, message->nlmsg_len) < 0)
        return false;

    ssize_t size = mnl_socket_recvfrom(socket, buffer->bytes, sizeof(buffer->bytes));

    return size >= 0 && mnl_cb_run(buffer->bytes, size, 0, 0, NULL, NULL) >= 0;
}

struct mnl_socket *link_events_open(void)
{
    struct mnl_socket *events = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (events && mnl_socket_bind(events, RTMGRP_LINK, MNL_SOCKET_AUTOPID) == 0)
        return events;
    netlink_close(events);
    return NULL;
}

void netlink_close(struct mnl_socket *socket)
{
    if (socket)
        mnl_socket_close(socket);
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
