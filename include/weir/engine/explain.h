/*
 * What would become of a packet. classify() and the steps that open a flow decide it, on the live
 * workers, in a dry run that changes nothing.
 */
#pragma once

#include "weir/engine/inspect.h"

/* Where a packet leaves. */
struct explained_path {
    enum drop refusal; /* why it cannot */
    uint32_t port;
    bool has_neighbor;   /* otherwise it goes to the host, or to the MAC of a flow's client */
    bool neighbor_known; /* otherwise `neighbor` has only its address */
    bool to_backend;
    struct neighbor_view neighbor;
    const struct route *route; /* with a neighbor: the path to `routed_to` */
    struct addr routed_to;
};

struct explanation {
    enum packet_event fate; /* PACKET_FORWARDED, PACKET_CONSUMED, PACKET_DROPPED or PACKET_HELD */
    enum drop reason;
    const char *note; /* as in an observation */
    unsigned worker;
    uint32_t id;            /* of a backend, a service or a rule, or ID_NONE */
    uint16_t firewall_rule; /* the id of the one that decides, or 0 */
    bool cookie; /* the SYN gets one, and the rest follows once the client has answered it */
    bool has_flow, flow_exists;
    struct flow_view flow; /* that exists, or would be opened */

    /* Of a reply, if that would take a route of weir's. Else its `routed_to` is unset. */
    struct explained_path back;

    /* The rest is for PACKET_FORWARDED. */
    bool to_host;
    struct explained_path onward;
    struct tuple out; /* as it leaves; in an IPIP tunnel its destination port is zero */
};

struct explainer;

/* For free(), after its last step. For ICMP, the packet is an echo request unless it has
 * `dst_port`. */
struct explainer *explainer_create(const struct tuple *tuple, unsigned port);

/* The worker whose thread must take the next step. False once there is none. */
bool explainer_next(const struct explainer *explainer, unsigned *worker);
/* On that thread, after engine_begin(). The snapshot must stay the same through all steps. */
void explainer_step(struct engine *engine, struct explainer *explainer);
const struct explanation *explainer_result(const struct explainer *explainer);

/*
 * On a worker's thread. True if the path's neighbor has answered within so long. Otherwise it is
 * asked, which is all that explaining ever sends. Brings the path's view of it up to date.
 */
bool explained_path_answers(struct engine *engine, struct explained_path *path, uint32_t within_ms);
