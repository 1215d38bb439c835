/* The kernel's sockets, for the control core's event loop. */
#pragma once

#include <sys/socket.h>

#include "weir/base/error.h"
#include "weir/net/address.h"

struct event_base;

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

union socket_address socket_address(const struct addr *addr, uint16_t port);

enum binding { BIND_PRESENT, BIND_EVEN_ABSENT /* as early in a boot */ };

/* These give a socket that does not block, or -1 and errno. */
int socket_listen(const struct endpoint *at, enum binding binding);
int socket_dial(const struct addr *from, const struct endpoint *to);

/* A Unix socket for its owner alone, or -1. It replaces one that nobody listens on. */
int socket_listen_at_path(const char *path, int type, struct error *error);

/* Takes over a socket that does not block. A caller on a Unix socket has an unset address. */
typedef void acceptor_handler(void *context, int descriptor, const struct addr *caller);

/* Accepts one connection in a turn of the loop. The listener stays the caller's. */
struct acceptor *acceptor_create(struct event_base *events, int listener, acceptor_handler *handler,
                                 void *context);
/* Takes NULL too. */
void acceptor_free(struct acceptor *acceptor);
