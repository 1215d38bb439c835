/* ARP (RFC 826) and neighbor discovery (RFC 4861), as one protocol. */
#include "arp_nd.h"

#include "engine/core/hold_queue.h"
#include "engine/core/packet_count.h"
#include "engine/core/role.h"
#include "engine/core/symptom.h"
#include "transmit.h"
#include "unresolved.h"

enum {
    PROBES_MAX = 4,
    FIRST_RETRY_MS = 250,
    RETRY_MS = 1000,
    /* Workers refresh one after another, so the first one's answer spares the rest the question. */
    REFRESH_MS = 15000,
    REFRESH_STAGGER_MS = 150,
    FORGET_UNUSED_MS = 120000,
    FORGET_FAILED_MS = 3000,
    REVIEW_EVERY_MS = 50,
    REVIEWS_A_TURN = 256,
    PRERESOLVE_EVERY_MS = 5000,
    ANNOUNCEMENTS = 2,
    FRAMES_A_TURN = 8,
    /* Each is a broadcast, so a scan of an empty subnet must not set their pace. */
    RESOLUTIONS_A_SECOND = 20000,
    RESOLUTIONS_BURST = 1024,
};

static void say(struct worker_ctx *ctx, unsigned port, struct discovery message,
                const struct mac *to)
{
    struct rte_mbuf *frame = packet_allocate(ctx);

    if (!frame)
        return;
    message.mac = ctx_port(ctx, port)->mac;
    discovery_build(frame, &message, to);
    packet_generate(ctx, frame, port, message.request ? "neighbor query" : "neighbor answer");
    output_frame(ctx, hop_to_sender(ctx, port, &rte_pktmbuf_mtod(frame, struct ethernet *)->dst),
                 frame, ID_NONE, NULL);
}

void discovery_ask(struct worker_ctx *ctx, unsigned port, const struct addr *addr)
{
    const struct addr *source = port_source(ctx_port(ctx, port), addr);
    /* With no address of its own, a port asks from its link-local one, or as in RFC 5227. */
    struct addr fallback =
        addr_family(addr) == IPV6 ? ctx_port(ctx, port)->link_local : addr_from_ipv4(0);

    say(ctx, port,
        (struct discovery){.request = true, .sender = source ? *source : fallback, .target = *addr},
        NULL);
}

static void probe(struct worker_ctx *ctx, struct hop *hop)
{
    hop->probes++;
    hop->probed_ms = ctx->now_ms;
    discovery_ask(ctx, hop_port(hop), &hop->key.addr);
}

void discovery_resolve(struct worker_ctx *ctx, struct hop *hop)
{
    if (!hop_is_unresolved(hop) || hop->probes)
        return;
    hop_set_state(ctx, hop, HOP_RESOLVING);
    probe(ctx, hop);
}

void discovery_await(struct worker_ctx *ctx, struct hop *hop, struct rte_mbuf *frame)
{
    struct bucket *resolutions = &ctx->hops->resolutions;

    if (!hop->probes) {
        if (!bucket_fill(resolutions, ctx->now_ms, RESOLUTIONS_A_SECOND, RESOLUTIONS_BURST)) {
            packet_drop(ctx, frame, DROP_NEIGHBOR_UNRESOLVED);
            return;
        }
        bucket_spend(resolutions, 1);
    }
    unresolved_hold(ctx, hop, frame);
    discovery_resolve(ctx, hop);
}

/* Unresolved hops do not count, as they give way. */
static bool has_spare_room(const struct worker_ctx *ctx)
{
    const struct hops *hops = ctx->hops;

    return hops->store.count - hops->unresolved < hops->store.capacity / 4 * 3;
}

void discovery_learn(struct worker_ctx *ctx, const struct message *notice)
{
    const __typeof__(notice->neighbor) *neighbor = &notice->neighbor;

    if (neighbor->port >= ctx->snapshot->port_count)
        return;

    struct hop *hop = hop_find(ctx, neighbor->port, &neighbor->addr);

    if (!hop && neighbor->may_create && has_spare_room(ctx)) {
        unresolved_trim(ctx);
        hop = hop_neighbor(ctx, neighbor->port, &neighbor->addr).hop;
    }
    if (!hop || hop->state == HOP_STATIC)
        return;
    if (hop->state == HOP_REACHABLE && !neighbor->overrides &&
        !mac_equal(&hop->dst, &neighbor->mac))
        return;
    hop_set_state(ctx, hop, HOP_REACHABLE);
    hop->dst = neighbor->mac;
    for (; hop->held; ctx->hops->held--)
        output_frame(ctx, hop, hold_take(ctx, &hop->held), ID_NONE, "next hop resolved");
}

static bool is_left_to_master(const struct worker_ctx *ctx, const struct addr *addr)
{
    return role_is_backup(ctx) && address_is_shared(snapshot_address(ctx->snapshot, addr));
}

static bool answers_for(const struct worker_ctx *ctx, const struct port *port,
                        const struct addr *addr)
{
    if (addr_equal(addr, &port->link_local))
        return true;
    return ((port_subnet(port, addr) && snapshot_owns(ctx->snapshot, addr)) ||
            port_has_virtual(port, addr)) &&
           !is_left_to_master(ctx, addr);
}

void discovery_probe_own(struct worker_ctx *ctx, unsigned port, const struct addr *addr)
{
    if (!ctx_has_port(ctx, port) || !answers_for(ctx, ctx_port(ctx, port), addr))
        return;

    /* Not from the port's address, which a host that has it too would take for a forgery. */
    struct addr source =
        addr_family(addr) == IPV6 ? ctx_port(ctx, port)->link_local : addr_from_ipv4(0);

    say(ctx, port, (struct discovery){.request = true, .sender = source, .target = *addr}, NULL);
}

/* An address that is only routed to weir may be on any host's loopback, as for direct return. */
static void note_claim(struct worker_ctx *ctx, unsigned port, const struct discovery *message)
{
    const struct addr *addr = &message->sender;

    if (!answers_for(ctx, ctx_port(ctx, port), addr))
        return;
    for (unsigned other = 0; other < ctx->snapshot->port_count; other++)
        if (mac_equal(&message->mac, &ctx_port(ctx, other)->mac))
            return;

    bool shared = role_is_elected(ctx) && address_is_shared(snapshot_address(ctx->snapshot, addr));

    symptom_report(ctx, shared ? SYMPTOM_SHARED_CLAIM : SYMPTOM_CLAIM,
                   (struct symptom){.tuple.src = *addr, .mac = message->mac, .port = port});
}

static bool is_on_link(const struct worker_ctx *ctx, unsigned port, const struct addr *addr)
{
    const struct route *route = snapshot_route(ctx->snapshot, addr);

    return route && route->port == port && addr_is_unset(&route->via);
}

static void tell_everyone(struct worker_ctx *ctx, unsigned port, const struct discovery *message,
                          bool for_us)
{
    struct message notice = {
        .kind = MESSAGE_NEIGHBOR,
        .neighbor = {message->sender, message->mac, port, message->overrides,
                     .may_create = for_us && is_on_link(ctx, port, &message->sender)},
    };

    /* A worker whose ring is full asks for itself later. */
    for (unsigned worker = 0; worker < ctx->workers; worker++)
        if (worker != ctx->worker)
            message_notify(ctx, worker, &notice);
    discovery_learn(ctx, &notice);
}

void discovery_receive(struct worker_ctx *ctx, struct rte_mbuf *frame,
                       const struct discovery *message)
{
    unsigned port = packet_meta(frame)->port;
    bool for_us = answers_for(ctx, ctx_port(ctx, port), &message->target);
    bool has_sender = !addr_is_unset(&message->sender);

    packet_consume(ctx, frame, "neighbor discovery");
    if (mac_equal(&message->mac, &ctx_port(ctx, port)->mac))
        return;
    if (has_sender)
        note_claim(ctx, port, message);
    if (message->request && for_us)
        say(ctx, port,
            (struct discovery){
                .solicited = has_sender, .sender = message->target, .target = message->sender},
            &message->mac);
    if (has_sender && !ctx->offline && !snapshot_owns(ctx->snapshot, &message->sender))
        tell_everyone(ctx, port, message, for_us);
}

/* The kernel asks only on a port with `dhcp`. It gets one MAC for everyone, as weir resolves. */
void discovery_receive_from_host(struct worker_ctx *ctx, struct rte_mbuf *frame,
                                 const struct packet *packet)
{
    unsigned port = packet_meta(frame)->port;
    struct discovery asked = {0};
    bool is_question =
        ctx_port(ctx, port)->link_protocols & LINK_DHCP &&
        (packet ? discovery_parse_icmp(packet, &asked) : discovery_parse_arp(frame, &asked)) &&
        asked.request && !addr_is_unset(&asked.sender);
    struct rte_mbuf *answer = is_question ? packet_allocate(ctx) : NULL;

    packet_consume(ctx, frame, "the host's neighbor discovery");
    if (!answer)
        return;
    discovery_build(answer,
                    &(struct discovery){.solicited = true,
                                        .sender = asked.target,
                                        .mac = HOST_PEER_MAC,
                                        .target = asked.sender},
                    &asked.mac);
    packet_generate(ctx, answer, port, "neighbor answer");
    output_frame(ctx, hop_to_host(ctx, port), answer, ID_NONE, NULL);
}

static void review(struct worker_ctx *ctx, struct hop *hop)
{
    uint32_t age = (uint32_t)ctx->now_ms - hop->confirmed_ms;
    uint16_t waited = (uint16_t)ctx->now_ms - hop->probed_ms;
    uint64_t link_age = ctx->now_ms - ctx->hops->link_up_ms[hop->device];

    if (hop->probes && waited > link_age) {
        /* What was asked before the link came up does not count. */
        hop->probes = 0;
        probe(ctx, hop);
    } else if (hop->probes) {
        if (waited < (hop->probes == 1 ? FIRST_RETRY_MS : RETRY_MS))
            return;
        if (hop->probes < PROBES_MAX) {
            probe(ctx, hop);
            return;
        }
        hop_set_state(ctx, hop, HOP_FAILED);
        unresolved_drop_held(ctx, hop, DROP_NEIGHBOR_UNRESOLVED);
    } else if (hop->state == HOP_REACHABLE && hop->used) {
        uint32_t stagger = ctx->worker * REFRESH_STAGGER_MS;

        /* While the link was down, the neighbor may have announced a new MAC. */
        if (age >= REFRESH_MS + stagger || (age > link_age && link_age >= stagger))
            probe(ctx, hop);
    } else if (age >= (hop_is_unresolved(hop) ? FORGET_FAILED_MS : FORGET_UNUSED_MS)) {
        if (hop->used && !hop_is_unresolved(hop))
            hop_set_state(ctx, hop, hop->state);
        else
            hop_remove(ctx, hop);
    }
}

static void review_some(struct worker_ctx *ctx)
{
    struct hops *hops = ctx->hops;
    uint32_t end = RTE_MIN(hops->store.extent, hops->review_slot + REVIEWS_A_TURN);

    for (; hops->review_slot < end; hops->review_slot++) {
        struct hop *hop = store_used_at(&hops->store, hops->review_slot);

        if (hop)
            review(ctx, hop);
    }
    if (hops->review_slot == hops->store.extent) {
        hops->review_slot = 0;
        hops->review_ms = ctx->now_ms + REVIEW_EVERY_MS;
    }
}

/* Marking them as used keeps them refreshed, and each answer reaches every worker. */
static void preresolve_some(struct worker_ctx *ctx)
{
    const struct snapshot *snapshot = ctx->snapshot;
    struct hops *hops = ctx->hops;
    uint32_t end = RTE_MIN(snapshot->preresolved_count, hops->preresolve_at + FRAMES_A_TURN);
    uint32_t share = hops->store.capacity / 8;

    for (; hops->preresolve_at < end; hops->preresolve_at++) {
        const struct link_address *preresolved = &snapshot->preresolved[hops->preresolve_at];
        bool roomy = has_spare_room(ctx) && RTE_MIN(hops->unresolved, hops->preresolve_at) < share;
        struct hop *hop = roomy ? hop_neighbor(ctx, preresolved->port, &preresolved->addr).hop
                                : hop_find(ctx, preresolved->port, &preresolved->addr);

        if (hop) {
            discovery_resolve(ctx, hop);
            hop->used = true;
        }
    }
    if (hops->preresolve_at >= snapshot->preresolved_count) {
        hops->preresolve_at = 0;
        hops->preresolve_ms = ctx->now_ms + PRERESOLVE_EVERY_MS;
    }
}

static void announce_some(struct worker_ctx *ctx)
{
    const struct snapshot *snapshot = ctx->snapshot;
    struct hops *hops = ctx->hops;
    uint32_t end = RTE_MIN(snapshot->announced_count, hops->announce_at + REVIEWS_A_TURN);

    for (unsigned sent = 0; hops->announce_at < end && sent < FRAMES_A_TURN; hops->announce_at++) {
        const struct link_address *own = &snapshot->announced[hops->announce_at];

        if (hops->announce_devices >> ctx_port(ctx, own->port)->options.device & 1 &&
            !is_left_to_master(ctx, &own->addr)) {
            say(ctx, own->port, (struct discovery){.sender = own->addr}, NULL);
            sent++;
        }
    }
    if (hops->announce_at >= snapshot->announced_count) {
        hops->announce_at = 0;
        hops->announce_rounds--;
        hops->announce_ms = ctx->now_ms + RETRY_MS;
    }
}

void discovery_announce(struct worker_ctx *ctx, bool from_start)
{
    struct hops *hops = ctx->hops;

    hops->announce_devices = UINT64_MAX;
    hops->announce_rounds = ANNOUNCEMENTS;
    hops->announce_ms = 0;
    if (from_start)
        hops->announce_at = 0;
}

void discovery_restart(struct worker_ctx *ctx, uint64_t devices)
{
    struct hops *hops = ctx->hops;

    mld_restart(ctx, devices);
    hops->announce_devices = devices | (hops->announce_rounds ? hops->announce_devices : 0);
    hops->announce_rounds = ANNOUNCEMENTS;
    hops->announce_at = hops->preresolve_at = 0;
    hops->announce_ms = hops->preresolve_ms = 0;
}

void discovery_work(struct worker_ctx *ctx)
{
    struct hops *hops = ctx->hops;

    unresolved_trim(ctx);
    if (ctx->now_ms >= hops->review_ms)
        review_some(ctx);
    if (ctx->worker == 0)
        mld_work(ctx);
    if (ctx->offline)
        return;
    if (hops->announce_rounds && ctx->now_ms >= hops->announce_ms)
        announce_some(ctx);
    if (ctx->worker == 0 && ctx->now_ms >= hops->preresolve_ms)
        preresolve_some(ctx);
}

void discovery_query(struct worker_ctx *ctx, struct neighbor_query *query)
{
    struct hop *hop = hop_neighbor(ctx, query->port, &query->addr).hop;
    bool reachable = hop && hop->state == HOP_REACHABLE;

    query->answered_ms_ago = reachable ? (uint32_t)ctx->now_ms - hop->confirmed_ms : UINT32_MAX;
    if (reachable && !hop->probes && query->answered_ms_ago > query->fresh_ms)
        probe(ctx, hop);
    else if (hop)
        discovery_resolve(ctx, hop);
}
