/* JSON-RPC between the nodes of a cluster, over their replication links. */
#pragma once

#include <event2/event.h>

#include "weir/control/pieces.h"

#include "control/rpc/call.h"
#include "control/state/running.h"

/* A request to a peer. Start from zeroes. */
struct request {
    json_int_t id;        /* zero unless it is under way */
    uint64_t connections; /* the peer's count when it was sent */
    uint64_t sent_ms;
    bool answered;
    json_t *result; /* once it is over, this is set or else the next two */
    enum refusal refusal;
    struct error problem;
    const char *method;
    json_t *params;
    struct pieces pieces;
};

/* Runs a step of a peer's call, on this node alone. */
typedef void relay_handler(struct running *running, struct call *call);

/* NULL without a cluster. */
struct relay *relay_create(struct event_base *events, struct running *running,
                           relay_handler *handler);
/* Takes NULL too. */
void relay_free(struct relay *relay);

/*
 * Beside the changing commands: {service, address} gives {draining, open, clients}, and {service}
 * gives {open, serving} of its former backends.
 */
#define METHOD_DRAIN_LOOK "drain.look"

void request_send(struct relay *relay, struct request *request, const char *peer,
                  const char *method, json_t *params);
/* False while the answer may still come. */
bool request_is_over(struct relay *relay, struct request *request, const char *peer);
void request_clear(struct relay *relay, struct request *request);

/* Tells the peer whether the backend drains here, as soon as it can, until it has answered. */
void relay_owe_drain(struct relay *relay, const char *peer, const char *service,
                     const struct endpoint *backend);
