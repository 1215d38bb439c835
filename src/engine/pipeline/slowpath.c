#include "slowpath.h"

#include "weir/net/fragment.h"

#include "engine/balance/service.h"
#include "engine/core/hold_queue.h"
#include "engine/core/packet_count.h"
#include "engine/forward/forward.h"
#include "engine/forward/stateless.h"
#include "engine/handoff/stub.h"
#include "engine/neighbor/arp_nd.h"
#include "engine/neighbor/mld.h"
#include "engine/output/icmp_reset.h"
#include "engine/output/reassembly.h"
#include "engine/setup/steps.h"
#include "engine/sync/sync.h"
#include "engine/tcp/tcp.h"
#include "host_path.h"

static const enum drop defect_reasons[] = {
    [DEFECT_NONE] = DROP_NONE,
    [DEFECT_NOT_IP] = DROP_NOT_IP,
    [DEFECT_OVER_MTU] = DROP_OVER_MTU,
    [DEFECT_TRUNCATED] = DROP_TRUNCATED,
    [DEFECT_MALFORMED] = DROP_MALFORMED,
    [DEFECT_IP_CHECKSUM] = DROP_IP_CHECKSUM,
    [DEFECT_MAPPED_ADDRESS] = DROP_BAD_ADDRESS,
    [DEFECT_SOURCE_ROUTE] = DROP_SOURCE_ROUTE,
};

static bool is_group(const struct addr *addr)
{
    return addr_family(addr) == IPV4 ? addr->bytes[12] >= 224 : addr->bytes[0] == 0xff;
}

static void refuse_addresses(struct engine *engine, struct packet *packet)
{
    const struct packet_meta *meta = packet_meta(packet->mbuf);
    const struct tuple *tuple = &packet->tuple;
    const struct site *site = snapshot_site(engine->snapshot, &tuple->dst);
    bool for_port = addr_equal(&tuple->dst, &engine_port(engine, meta->port)->link_local) ||
                    (site && site->port == meta->port);

    /* The kernel greets every new interface with multicast, which is no fault of anybody's. */
    if (is_group(&tuple->dst) && meta->flags & META_FROM_HOST)
        packet_consume(engine, packet->mbuf, "the host's multicast");
    else if (is_group(&tuple->dst))
        packet_drop(engine, packet->mbuf, DROP_NOT_UNICAST);
    else if (for_port && packet->kind == KIND_ECHO_REQUEST &&
             (addr_is_link_local(&tuple->src) || addr_is_routable(&tuple->src)))
        local_receive(engine, packet, NULL);
    else
        packet_drop(engine, packet->mbuf, DROP_BAD_ADDRESS);
}

static void claim_by_rule(struct engine *engine, struct packet *packet, const struct site *site)
{
    struct destination destination = destination_of(engine, &packet->tuple, site);
    bool from_host = packet_meta(packet->mbuf)->flags & META_FROM_HOST;

    if (from_host && !destination.is_ours)
        local_send(engine, packet, &destination);
    else if (!from_host && snat_admit(engine, packet, &destination))
        return;
    else if (destination.pool)
        snat_admit_inbound(engine, packet, destination.pool);
    else if (destination.site)
        local_receive(engine, packet, destination.site);
    else if (destination.is_ours)
        packet_drop(engine, packet->mbuf, DROP_NO_RULE);
    else
        stateless_forward(engine, packet, destination.route);
}

static void claim(struct engine *engine, struct packet *packet)
{
    const struct site *site = snapshot_site(engine->snapshot, &packet->tuple.dst);
    const struct service *service = service_at(site, packet);

    if (unlikely(packet->kind == KIND_ICMP_ERROR) && site && site->port != PORT_NONE &&
        answer_relay_too_big(engine, packet)) {
        packet_consume(engine, packet->mbuf, "too big for a tunnel");
        return;
    }
    if (engine->session_sync && peer_lookup_takes(engine, packet, service))
        return;
    if (service && packet->kind == KIND_ICMP_ERROR)
        packet_drop(engine, packet->mbuf, DROP_NO_FLOW);
    else if (service && packet->kind == KIND_TCP && !tcp_flags_are_sane(packet_tcp(packet)->flags))
        packet_drop(engine, packet->mbuf, DROP_TCP_FLAGS);
    else if (service)
        service_admit(engine, service, packet);
    else if (!stateless_translate(engine, packet, true))
        claim_by_rule(engine, packet, site);
}

static void dispatch_miss(struct engine *engine, struct packet *packet)
{
    struct packet_meta *meta = packet_meta(packet->mbuf);

    if (!addresses_pass(packet)) {
        refuse_addresses(engine, packet);
        return;
    }
    if (stateless_translate(engine, packet, false))
        return;

    unsigned worker = worker_for(engine, packet);

    if (worker == engine->worker) {
        claim(engine, packet);
    } else if (meta->flags & META_AT_FLOW) {
        /* The flow has ended, and its stub is about to. */
        packet_drop(engine, packet->mbuf, DROP_NO_FLOW);
    } else {
        if (ownership_of(engine->ownership, &packet->tuple) == engine->worker)
            meta->flags |= META_AT_FLOW;
        packet_hand_off(engine, worker, packet->mbuf);
    }
}

void dispatch_whole(struct engine *engine, struct packet *packet, struct match match)
{
    if (match.flow && !flow_yields(engine, match.flow, match.side, packet))
        flow_forward(engine, match.flow, match.side, packet);
    else
        dispatch_miss(engine, packet);
}

/* Whether its ports could matter. If not, a fragment is routed or dropped as it is. */
static bool needs_reassembly(const struct engine *engine, const struct packet *fragment)
{
    const struct tuple *tuple = &fragment->tuple;

    return snapshot_owns(engine->snapshot, &tuple->dst) || snat_covers(engine, tuple) ||
           snapshot_site(engine->snapshot, &tuple->src) || stateless_covers(engine, &tuple->src);
}

static unsigned datagram_owner(const struct engine *engine, const struct packet *fragment)
{
    /* As a NIC hashes a fragment: by its addresses alone. */
    return ownership_of(engine->ownership, &(struct tuple){fragment->tuple.src, fragment->tuple.dst,
                                                           .protocol = IPPROTO_ICMP});
}

/* Returns the datagram if the fragment completes it. */
static struct rte_mbuf *dispatch_fragment(struct engine *engine, struct packet *fragment)
{
    if (!addresses_pass(fragment))
        refuse_addresses(engine, fragment);
    else if (stateless_translate(engine, fragment, false))
        return NULL;
    else if (!needs_reassembly(engine, fragment))
        stateless_forward(engine, fragment, snapshot_route(engine->snapshot, &fragment->tuple.dst));
    else if (datagram_owner(engine, fragment) != engine->worker)
        packet_hand_off(engine, datagram_owner(engine, fragment), fragment->mbuf);
    else
        return reassembly_add(engine, fragment);
    return NULL;
}

static void dispatch_discovery(struct engine *engine, struct rte_mbuf *frame,
                               const struct packet *packet)
{
    struct discovery message;

    if (packet_meta(frame)->flags & META_FROM_HOST)
        packet_consume(engine, frame, "the host's neighbor discovery");
    else if (packet && packet_icmp(packet)->type == ICMP6_LISTENER_QUERY)
        mld_receive(engine, packet);
    else if (packet ? discovery_parse_icmp(packet, &message) : discovery_parse_arp(frame, &message))
        discovery_receive(engine, frame, &message);
    else
        packet_drop(engine, frame, DROP_MALFORMED);
}

/* False if the frame has been dealt with, as anything but a unicast IP packet is. */
static inline bool parse(struct engine *engine, struct packet *packet, struct rte_mbuf *frame,
                         uint32_t mtu)
{
    enum defect defect = packet_parse(packet, frame, mtu);

    if (defect == DEFECT_NOT_IP &&
        rte_pktmbuf_mtod(frame, struct ethernet *)->type == htons(ETHER_ARP))
        dispatch_discovery(engine, frame, NULL);
    else if (defect)
        packet_drop(engine, frame, defect_reasons[defect]);
    else if (packet->kind == KIND_DISCOVERY)
        dispatch_discovery(engine, frame, packet);
    else if (packet_meta(frame)->flags & META_TO_GROUP)
        packet_drop(engine, frame, DROP_NOT_UNICAST);
    else
        return true;
    return false;
}

void dispatch_frame(struct engine *engine, struct rte_mbuf *frame, uint32_t mtu)
{
    struct packet packet;

    /* It may have waited through a reload that took its port away. */
    if (packet_meta(frame)->port >= engine->snapshot->port_count) {
        packet_drop(engine, frame, DROP_UNKNOWN_VLAN);
        return;
    }
    for (; frame && parse(engine, &packet, frame, mtu); mtu = DISPATCH_ANY_SIZE) {
        if (packet.is_fragment) {
            frame = dispatch_fragment(engine, &packet);
            continue;
        }
        dispatch_whole(engine, &packet,
                       packet.trackable ? flow_table_find(&engine->flows, &packet.tuple)
                                        : (struct match){0});
        return;
    }
}

void dispatch_released(struct engine *engine)
{
    while (engine->holds.again)
        dispatch_frame(engine, hold_take(engine, &engine->holds.again), DISPATCH_ANY_SIZE);
}
