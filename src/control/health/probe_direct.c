/* Tells the workers which backend a check at the service's address is for. */
#include <errno.h>

#include "weir/base/clock.h"
#include "weir/io/sockets.h"

#include "probe.h"

/* The RST that closes a check has yet to reach a worker. */
enum { LINGER_MS = 1000 };

uint64_t *direct_check_begin(const struct probe_order *order, int fd, bool is_tcp)
{
    union socket_address own = socket_address(&order->origin.addr, 0);

    if (bind(fd, &own.any, sizeof(own)) != 0 ||
        getsockname(fd, &own.any, &(socklen_t){sizeof(own)}) != 0)
        return NULL;

    uint64_t *slot = &order->direct->by_source_port[ntohs(own.ipv4.sin_port)];

    if (direct_check_at(slot).word) {
        errno = EADDRINUSE;
        return NULL;
    }
    direct_check_put(
        slot, (union direct_check){{order->backend, order->target.port,
                                    is_tcp ? IPPROTO_TCP : IPPROTO_UDP, order->origin.port}});
    return slot;
}

static void clear_slot(evutil_socket_t unused, short what, void *slot)
{
    (void)unused, (void)what;
    direct_check_put(slot, (union direct_check){0});
}

void direct_check_end(struct event_base *base, uint64_t *slot)
{
    if (slot && event_base_once(base, -1, EV_TIMEOUT, clear_slot, slot,
                                (struct timeval[]){timeval_of_ms(LINGER_MS)}) != 0)
        clear_slot(-1, 0, slot);
}
