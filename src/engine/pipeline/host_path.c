#include "host_path.h"

#include "engine/core/packet_count.h"
#include "engine/forward/stateless.h"
#include "engine/output/icmp_reset.h"
#include "engine/setup/flow_setup.h"
#include "engine/setup/port_alloc.h"

static bool replies_to_sender(const struct site *site)
{
    return !site || (site->listener_count &&
                     site->listeners[0].service->options.reply_via == REPLY_VIA_SENDER);
}

void local_receive(struct engine *engine, struct packet *packet, const struct site *site)
{
    const struct packet_meta *meta = packet_meta(packet->mbuf);
    const struct port *port = engine_port(engine, meta->port);
    const struct tuple *tuple = &packet->tuple;

    if (has_forged_source(engine, packet))
        packet_drop(engine, packet->mbuf, DROP_REVERSE_PATH);
    else if (packet->kind == KIND_ECHO_REQUEST)
        answer_ping(engine, packet, replies_to_sender(site));
    else if (site && site->port != PORT_NONE && port->has_host && packet->trackable &&
             !(meta->flags & META_FROM_HOST) && !meta->loops &&
             port_host_allows(port, tuple->protocol, ntohs(tuple->dst_port)))
        stateless_send(engine, packet, (struct way){hop_to_host(engine, meta->port), DROP_NONE},
                       NULL, "host-allow");
    else
        packet_drop(engine, packet->mbuf, DROP_NO_RULE);
}

/* A flow is what lets answers in. It is needed only where `host-allow` would not. */
void local_send(struct engine *engine, struct packet *packet, const struct destination *destination)
{
    const struct tuple *tuple = &packet->tuple;
    const struct site *source = snapshot_site(engine->snapshot, &tuple->src);
    const struct port *port = engine_port(engine, packet_meta(packet->mbuf)->port);
    struct addr sender = packet_src(packet);

    if (!addr_equal(&sender, &tuple->src) || !source || source->port == PORT_NONE) {
        packet_drop(engine, packet->mbuf, DROP_BAD_ADDRESS);
    } else if (!destination->route || !flow_setup_is_possible(packet) ||
               port_host_allows(port, tuple->protocol, ntohs(tuple->src_port))) {
        stateless_send(engine, packet, hop_by_route(engine, destination->route, &tuple->dst), NULL,
                       "from the host");
    } else {
        struct flow *flow = flow_setup_begin(engine, packet, ID_NONE);

        if (flow)
            flow_setup_finish(engine, flow, packet,
                              source_choose(engine, flow, tuple_reversed(tuple)));
    }
}
