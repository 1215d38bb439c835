/* Checks adverts and tells the election of them, and carries out its orders. */
#include "vrrp.h"

#include "engine/core/copies.h"
#include "engine/core/packet_count.h"
#include "engine/handoff/packet_ring.h"
#include "engine/neighbor/arp_nd.h"
#include "engine/neighbor/transmit.h"

/* In VRRP_FAULT_UNITs. */
enum { WEIGHT_OF_PORT = 1, WEIGHT_OF_SHARED_PORT = 4, WEIGHT_MAX = 30 };
enum { LEASE_INTERVALS = 3 };
/* A rival that yields in silence, as keepalived does, leaves neighbors with its MAC. */
enum { REFRESH_MS = 10000, REFRESH_MS_AN_ADDRESS = 100 };
/* Sooner after signs of one. But a true successor's advert must have time to come first. */
enum { SUSPICIOUS_REFRESH_MS = 1000, SUSPICION_MS = 500 };

static uint8_t faults_of(const struct worker_ctx *ctx, uint32_t down)
{
    unsigned weight = ctx->vrrp->contacts.unproven * (VRRP_FAULT_SILENT / VRRP_FAULT_UNIT);

    if (FACT(ctx, facts.stopping))
        return VRRP_FAULT_LEAVING;
    for (unsigned port = 0; down && port < ctx->snapshot->port_count; port++)
        if (has_device_of(ctx, down, port) && ctx_has_port(ctx, port))
            weight += ctx_port(ctx, port)->runs_vrrp ? WEIGHT_OF_SHARED_PORT : WEIGHT_OF_PORT;
    return RTE_MIN(weight, (unsigned)WEIGHT_MAX) * VRRP_FAULT_UNIT +
           (FACT(ctx, stalled) ? VRRP_FAULT_STALLED : 0) +
           (FACT(ctx, facts.drained) ? VRRP_FAULT_DRAINED : 0);
}

static enum flows_held flows_held(const struct worker_ctx *ctx)
{
    if (!ctx->copies)
        return FLOWS_ALL;
    if (!MEMBERSHIP(ctx, admitting))
        return FLOWS_ARRIVING;
    if (MEMBERSHIP(ctx, complete))
        return FLOWS_ALL;
    return MEMBERSHIP(ctx, connected) ? FLOWS_ARRIVING : FLOWS_OUT_OF_REACH;
}

static struct candidate candidate_of(const struct worker_ctx *ctx)
{
    const struct snapshot *snapshot = ctx->snapshot;
    uint32_t down = FACT(ctx, facts.devices_down), losing = FACT(ctx, facts.devices_losing);
    struct candidate self = {&snapshot->vrrp, faults_of(ctx, down),
                             flows_held(ctx), snapshot->vrrp_link_count,
                             .deaf = true,    .has_unread_queue = stall_leaves_queue_unread(ctx)};

    self.keeps_priority = !down && !(self.faults & (VRRP_FAULT_STALLED | VRRP_FAULT_DRAINED));
    self.may_offer = self.keeps_priority && ctx->vrrp->contacts.silent && !ctx->copies;

    for (uint32_t i = 0; i < self.links; i++) {
        if (has_device_of(ctx, down, snapshot->vrrp_links[i].port))
            continue;
        self.links_up++;
        self.deaf &= has_device_of(ctx, losing, snapshot->vrrp_links[i].port);
    }
    return self;
}

/* Version 2 has no IPv6. */
static struct vrrp_advert own_advert(const struct worker_ctx *ctx, const struct vrrp_link *link)
{
    const struct vrrp_options *options = &ctx->snapshot->vrrp;
    struct vrrp_advert advert = {.src = link->source,
                                 .dst = vrrp_group(link->family),
                                 .version = link->family == IPV4 ? options->version : 3,
                                 .id = link->id,
                                 .interval_ms = options->interval_ms,
                                 .address_count = link->address_count,
                                 .addresses = link->addresses};

    advert.has_password = advert.version == 2 && options->password[0];
    if (advert.has_password)
        memcpy(advert.password, options->password, sizeof(advert.password));
    return advert;
}

static void send_advert(struct worker_ctx *ctx, unsigned port, const struct vrrp_advert *advert,
                        struct hop *hop)
{
    struct rte_mbuf *frame = packet_allocate(ctx);

    if (!frame)
        return;
    vrrp_build(frame, advert);
    packet_generate(ctx, frame, port, "VRRP advert");
    output_frame(ctx, hop, frame, ID_NONE, NULL);
    ctx->vrrp->status.sent++;
}

/* An advert must not wait for a MAC, which a flood may keep from coming. So it goes to all. */
static struct hop *hop_to_peer(struct worker_ctx *ctx, unsigned port, const struct addr *peer)
{
    struct hop *hop = hop_neighbor(ctx, port, peer).hop;

    if (hop && !hop_is_unresolved(hop))
        return hop;
    if (hop)
        discovery_resolve(ctx, hop);
    return hop_to_sender(ctx, port, &(struct mac){{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}});
}

static struct dialect *find_dialect(struct vrrp *vrrp, const struct vrrp_link *link)
{
    for (struct dialect *each = vrrp->dialects; each < vrrp->dialects + DIALECTS_MAX; each++)
        if (each->address_count && each->port == link->port && each->family == link->family)
            return each;
    return NULL;
}

static void learn_dialect(struct vrrp *vrrp, const struct vrrp_link *link,
                          const struct vrrp_advert *advert)
{
    struct dialect *dialect = find_dialect(vrrp, link);

    for (unsigned i = 0; !dialect && i < DIALECTS_MAX; i++)
        dialect = vrrp->dialects[i].address_count ? NULL : &vrrp->dialects[i];
    if (!dialect)
        return;
    dialect->address_count = 0;
    if (advert->from_weir || advert->address_count > VRRP_ADDRESSES_MAX)
        return;
    dialect->address_count = advert->address_count;
    dialect->port = link->port;
    dialect->family = link->family;
    dialect->bare_checksum = advert->bare_checksum;
    memcpy(dialect->addresses, advert->addresses,
           (size_t)advert->address_count * addr_size(link->family));
}

static void advertise(struct worker_ctx *ctx, const struct vrrp_link *link, struct orders orders)
{
    struct vrrp_advert advert = own_advert(ctx, link);
    const struct dialect *dialect = find_dialect(ctx->vrrp, link);

    advert.is_offer = orders.offer == OFFER_EVERYWHERE ||
                      (orders.offer && !contact_may_lack_hosts(ctx, link->port));
    advert.priority = advert.is_offer ? 0 : orders.bid.priority;
    advert.faults = orders.bid.faults;
    if (dialect) {
        advert.bare_checksum = dialect->bare_checksum;
        advert.address_count = dialect->address_count;
        advert.addresses = dialect->addresses;
    }
    if (!link->peer_count)
        send_advert(ctx, link->port, &advert,
                    hop_to_sender(ctx, link->port, (struct mac[]){vrrp_group_mac(link->family)}));
    for (uint32_t i = 0; i < link->peer_count; i++) {
        advert.dst = link->peers[i];
        send_advert(ctx, link->port, &advert, hop_to_peer(ctx, link->port, &advert.dst));
    }
}

static void publish_role(struct worker_ctx *ctx)
{
    struct vrrp *vrrp = ctx->vrrp;
    const struct election *election = &vrrp->election;
    uint32_t lease_ms =
        RTE_MAX(LEASE_INTERVALS * ctx->snapshot->vrrp.interval_ms, (uint32_t)LEASE_MIN_MS);
    uint64_t until_ms = election->master ? election->sent_ms + lease_ms : 0;

    if (until_ms != vrrp->role.master_until_ms)
        __atomic_store_n(&vrrp->role.master_until_ms, until_ms, __ATOMIC_RELAXED);
    if (election->master == vrrp->status.master)
        return;
    __atomic_store_n(&vrrp->role.terms, vrrp->role.terms + election->master, __ATOMIC_RELEASE);
    vrrp->status.master = election->master;
    vrrp->status.cause = election->cause;
    vrrp->status.changed_ms = ctx->now_ms;
    vrrp->status.transitions++;
}

/* A peer tells of each change of its role, unless it is out of reach. */
static void suspect_peer(struct worker_ctx *ctx)
{
    struct vrrp *vrrp = ctx->vrrp;
    uint64_t moved_ms = MEMBERSHIP(ctx, changed_ms);

    if (!vrrp->suspected_ms && (moved_ms != vrrp->moved_ms || !MEMBERSHIP(ctx, connected)))
        vrrp->suspected_ms = ctx->now_ms;
    vrrp->moved_ms = moved_ms;
}

static bool is_refresh_due(const struct worker_ctx *ctx)
{
    const struct vrrp *vrrp = ctx->vrrp;
    bool suspects = vrrp->suspected_ms && ctx->now_ms >= vrrp->suspected_ms + SUSPICION_MS;

    return vrrp->election.master &&
           ctx->now_ms >= vrrp->announced_ms + (suspects ? SUSPICIOUS_REFRESH_MS : REFRESH_MS) +
                              (uint64_t)REFRESH_MS_AN_ADDRESS * ctx->snapshot->announced_count;
}

static void tick(struct worker_ctx *ctx, const struct candidate *self)
{
    const struct snapshot *snapshot = ctx->snapshot;
    struct vrrp *vrrp = ctx->vrrp;
    bool was_master = vrrp->election.master;
    struct orders orders = election_tick(&vrrp->election, self, ctx->now_ms);

    publish_role(ctx);
    stall_follow_election(ctx, self);
    for (uint32_t i = 0; orders.advertise && i < snapshot->vrrp_link_count; i++)
        if (!has_device_of(ctx, FACT(ctx, facts.devices_down), snapshot->vrrp_links[i].port))
            advertise(ctx, &snapshot->vrrp_links[i], orders);
    if (ctx->copies)
        suspect_peer(ctx);
    if (orders.announce || is_refresh_due(ctx)) {
        discovery_announce(ctx, !was_master);
        vrrp->announced_ms = ctx->now_ms;
        vrrp->suspected_ms = 0;
    }
}

static void work_for_election(struct worker_ctx *ctx)
{
    contacts_work(ctx, FACT(ctx, facts.devices_down),
                  stall_leaves_queue_unread(ctx) ? UINT32_MAX : FACT(ctx, facts.devices_losing));
    tick(ctx, (struct candidate[]){candidate_of(ctx)});
}

bool vrrp_work(struct worker_ctx *ctx)
{
    if (ctx->worker == 0)
        work_for_election(ctx);
    else
        stall_beat(ctx);

    uint64_t terms = __atomic_load_n(&ctx->role->terms, __ATOMIC_ACQUIRE);
    bool is_new = terms != ctx->vrrp->terms_seen;

    ctx->vrrp->terms_seen = terms;
    return is_new;
}

static const struct vrrp_link *find_link(const struct snapshot *snapshot, unsigned port,
                                         enum family family)
{
    for (uint32_t i = 0; i < snapshot->vrrp_link_count; i++)
        if (snapshot->vrrp_links[i].port == port && snapshot->vrrp_links[i].family == family)
            return &snapshot->vrrp_links[i];
    return NULL;
}

static bool is_peer(const struct vrrp_link *link, const struct addr *addr)
{
    for (uint32_t i = 0; i < link->peer_count; i++)
        if (addr_equal(&link->peers[i], addr))
            return true;
    return !link->peer_count;
}

static bool has_same_addresses(const struct vrrp_link *link, const struct vrrp_advert *advert)
{
    size_t size = addr_size(link->family), found = 0;

    for (size_t i = 0; i < link->address_count; i++)
        found += memmem(advert->addresses, advert->address_count * size, link->addresses + i * size,
                        size) != NULL;
    return found == link->address_count && found == advert->address_count;
}

/* Other virtual routers may share the link, and even a link-local address, but no other. */
static bool lists_own_address(const struct vrrp_link *link, const struct vrrp_advert *advert)
{
    size_t size = addr_size(link->family);

    for (size_t i = 0; i < link->address_count; i++) {
        struct addr own = addr_of_wire(link->addresses + i * size, link->family);

        for (size_t j = 0; !addr_is_link_local(&own) && j < advert->address_count; j++)
            if (memcmp(advert->addresses + j * size, link->addresses + i * size, size) == 0)
                return true;
    }
    return false;
}

static enum vrrp_mismatch compare(const struct worker_ctx *ctx, const struct vrrp_link *link,
                                  const struct vrrp_advert *advert)
{
    struct vrrp_advert own = own_advert(ctx, link);

    if (advert->id != own.id)
        return VRRP_OTHER_ID;
    if (!is_peer(link, &advert->src))
        return VRRP_NOT_A_PEER;
    if (advert->version != own.version)
        return VRRP_OTHER_VERSION;
    if (advert->has_password != own.has_password ||
        memcmp(advert->password, own.password, sizeof(own.password)) != 0)
        return VRRP_OTHER_PASSWORD;
    if (own.version == 2 && advert->interval_ms != own.interval_ms)
        return VRRP_OTHER_INTERVAL;
    return advert->from_weir || has_same_addresses(link, advert) ? VRRP_MATCHES
                                                                 : VRRP_OTHER_ADDRESSES;
}

static void hear(struct worker_ctx *ctx, const struct vrrp_link *link,
                 const struct vrrp_advert *advert)
{
    struct vrrp *vrrp = ctx->vrrp;
    struct vrrp_heard heard = {
        ctx->now_ms,        advert->src, link->port, advert->priority, compare(ctx, link, advert),
        advert->interval_ms};

    if (heard.mismatch != VRRP_MATCHES)
        vrrp->status.mismatched = heard;
    if (heard.mismatch != VRRP_MATCHES && heard.mismatch != VRRP_OTHER_ADDRESSES) {
        vrrp->status.refused++;
        return;
    }
    vrrp->status.received++;
    vrrp->status.rival = heard;
    learn_dialect(vrrp, link, advert);
    contact_note(ctx, link->port, WITNESS_RIVAL, &advert->src);

    struct candidate self = candidate_of(ctx);
    struct rival rival = {{advert->priority, advert->faults},
                          advert->interval_ms,
                          link - ctx->snapshot->vrrp_links,
                          addr_compare(&advert->src, &link->source) > 0,
                          advert->from_weir,
                          advert->is_offer};

    election_hear(&vrrp->election, &self, &rival, ctx->now_ms);
    tick(ctx, &self);
}

/* keepalived's IPv6 unicast has the kernel's usual hop limit, so a peer's is not checked. */
static bool is_from_link(const struct vrrp_link *link, const struct vrrp_advert *advert)
{
    return !advert->may_be_routed ||
           (link->family == IPV6 && link->peer_count && is_peer(link, &advert->src));
}

static bool is_for_port(const struct worker_ctx *ctx, const struct packet *packet, unsigned port)
{
    struct addr dst = packet_dst(packet), group = vrrp_group(packet->family);
    const struct address_entry *entry = snapshot_address(ctx->snapshot, &dst);

    return addr_equal(&dst, &group) || addr_equal(&dst, &ctx_port(ctx, port)->link_local) ||
           (entry && entry->port == port);
}

bool vrrp_receive(struct worker_ctx *ctx, const struct packet *packet)
{
    const struct packet_meta *meta = packet_meta(packet->mbuf);
    const struct vrrp_link *link = find_link(ctx->snapshot, meta->port, packet->family);
    struct vrrp_advert advert;

    if (!link || !role_is_elected(ctx) || meta->flags & META_FROM_HOST || meta->loops ||
        !is_for_port(ctx, packet, meta->port) || !vrrp_parse(packet, &advert) ||
        (advert.id != link->id && !lists_own_address(link, &advert)) ||
        !is_from_link(link, &advert) || addr_equal(&advert.src, &link->source))
        return false;
    stall_stop_acting(ctx);
    if (ctx->worker != 0) {
        packet_hand_off(ctx, 0, packet->mbuf);
        return true;
    }
    hear(ctx, link, &advert);
    packet_consume(ctx, packet->mbuf, "VRRP advert");
    return true;
}

void vrrp_overhear(struct worker_ctx *ctx, unsigned port, const struct discovery *message)
{
    const struct port *own = ctx_port(ctx, port);
    const struct addr *sender = &message->sender;

    if (!own->runs_vrrp || mac_equal(&message->mac, &own->mac))
        return;
    if (port_has_virtual(own, sender) ||
        (snapshot_owns(ctx->snapshot, sender) &&
         address_is_shared(snapshot_address(ctx->snapshot, sender))))
        stall_stop_acting(ctx);
    contact_overhear(ctx, port, message);
}
