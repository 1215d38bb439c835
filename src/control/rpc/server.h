/* JSON-RPC over a listening socket, with bounds on what any client can cost. */
#pragma once

#include <event2/event.h>

#include "call.h"

enum { CLIENTS_MAX = 128 };

typedef void server_handler(void *context, struct call *call);

/* The listener stays the caller's. */
struct server *server_create(struct event_base *events, int listener, server_handler *handler,
                             void *context);
void server_free(struct server *server);
