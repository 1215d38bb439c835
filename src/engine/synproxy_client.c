#include "answer.h"
#include "dispatch.h"
#include "ledger.h"
#include "output.h"
#include "service.h"
#include "synproxy.h"

enum {
    OFFERED_WINDOW = 29200, /* enough for an initial flight, which waits in the hold */
    DEFAULT_SCALE = 7,
};

/*
 * The client echoes the SYN-ACK's timestamp, which so carries what the cookie has no room for. It
 * is not signed, but a client that alters it harms only its own connection.
 */
enum { STAMP_MSS_MASK = 0x3fff, STAMP_SCALE_SHIFT = 14, STAMP_ECN_SHIFT = 18, STAMP_BITS = 19 };

static uint32_t stamp_tag(uint32_t cookie)
{
    return cookie >> STAMP_BITS | 1;
}

static uint32_t stamp_of(const struct handshake *handshake, uint32_t cookie)
{
    return stamp_tag(cookie) << STAMP_BITS | (uint32_t)handshake->ecn << STAMP_ECN_SHIFT |
           (uint32_t)handshake->offered_scale << STAMP_SCALE_SHIFT |
           RTE_MIN(handshake->client.mss, (uint16_t)STAMP_MSS_MASK);
}

static void read_stamp(struct handshake *handshake, uint32_t stamp, uint32_t cookie)
{
    if (stamp >> STAMP_BITS != stamp_tag(cookie))
        return;
    handshake->client.mss = RTE_MAX(stamp & STAMP_MSS_MASK, (uint32_t)MSS_MIN);
    handshake->offered_scale = RTE_MIN(stamp >> STAMP_SCALE_SHIFT & 0xf, (uint32_t)SCALE_MAX);
    handshake->ecn = stamp >> STAMP_ECN_SHIFT & 1;
}

static uint16_t link_mss(const struct engine *engine, const struct packet *packet)
{
    return output_port_mss(engine, parcel_of(packet->mbuf)->port, packet->family);
}

static struct cookie_input read_syn(struct engine *engine, const struct service *service,
                                    const struct packet *syn, struct handshake *handshake)
{
    const struct learned *learned = synproxy_learned(engine, service->id);
    const struct tcp *tcp = packet_tcp(syn);
    struct tcp_options *client = &handshake->client;
    uint16_t link = link_mss(engine, syn);

    *client = tcp_options_read(tcp);
    client->mss = RTE_MIN(client->mss ? client->mss : tcp_default_mss(syn->family), link);
    handshake->offered_mss = learned->mss ? RTE_MIN(learned->mss, link) : link;
    if (learned->lacks & MARK_SACK)
        client->sack_permitted = false;
    if (learned->lacks & MARK_TIMESTAMPS)
        client->has_timestamp = false;
    handshake->offered_scale =
        client->has_timestamp && learned->has_scale ? learned->scale : DEFAULT_SCALE;
    handshake->ecn = (tcp->flags & (TCP_ECE | TCP_CWR)) == (TCP_ECE | TCP_CWR) &&
                     client->has_timestamp && !(learned->lacks & MARK_ECN);
    return cookie_input(&engine->cookie_keys, &syn->tuple, ntohl(tcp->seq), client);
}

static void answer_syn(struct engine *engine, const struct service *service, struct packet *syn,
                       const struct handshake *handshake, uint32_t cookie)
{
    struct service_state *state = &engine->services[service->id];
    struct hop *hop = answer_hop(engine, syn, service->options.reply_via == REPLY_VIA_SENDER);
    struct rte_mbuf *mbuf = syn->mbuf;
    unsigned port = parcel_of(mbuf)->port;

    state->events[SERVICE_EVENT_SYN]++;
    if (!hop || mbuf->next) {
        ledger_drop(engine, mbuf, hop ? DROP_TCP_HANDSHAKE : DROP_NEIGHBOR_TABLE_FULL);
        return;
    }

    struct tuple back = tuple_reversed(&syn->tuple);
    struct tcp_options offer = {
        .tsval = stamp_of(handshake, cookie),
        .tsecr = handshake->client.tsval,
        .mss = handshake->offered_mss,
        .scale = handshake->client.scale == SCALE_NONE ? SCALE_NONE : handshake->offered_scale,
        .sack_permitted = handshake->client.sack_permitted,
        .has_timestamp = handshake->client.has_timestamp,
    };
    /* Data in the SYN is not acknowledged, so a Fast Open client sends it again. */
    struct segment answer = {.seq = cookie,
                             .ack = ntohl(packet_tcp(syn)->seq) + 1,
                             .window = OFFERED_WINDOW,
                             .flags = TCP_SYN | TCP_ACK | (handshake->ecn ? TCP_ECE : 0),
                             .options = &offer};

    state->events[SERVICE_EVENT_COOKIE_SENT]++;
    state->cookies_until_ms = engine->now_ms + 2 * (uint64_t)COOKIE_EPOCH_MS;
    ledger_recycle(engine, mbuf, "answered with a cookie");
    packet_build_tcp(syn, mbuf, &back, &answer);
    ledger_generate(engine, mbuf, port, "SYN cookie");
    if (likely(output_is_clear(engine, hop, syn->size) && !engine->observer))
        output_queue(engine, hop, mbuf, (uint8_t *)packet_ethernet(syn));
    else
        output_packet(engine, hop, (struct packet[]){*syn}, ID_NONE, NULL);
}

void synproxy_answer_one(struct engine *engine, const struct service *service, struct packet *syn)
{
    struct handshake handshake;
    struct cookie_input input = read_syn(engine, service, syn, &handshake);
    uint32_t cookie;

    cookies_make(&engine->cookie_keys, &input, 1, &cookie);
    answer_syn(engine, service, syn, &handshake, cookie);
}

static __rte_always_inline void add_of_family(struct engine *engine, struct cookie_batch *batch,
                                              struct arrival *arrival, enum family family)
{
    struct packet syn;

    if (!arrival_parse(arrival, family, &syn) || !packet_is_syn(&syn))
        return;

    unsigned slot = batch->count;
    const struct cookie_input *last = &batch->inputs[slot - !!slot];
    /* A flood aims at one service. */
    const struct service *service =
        slot && addr_equal(&last->dst, &syn.tuple.dst) && last->dst_port == syn.tuple.dst_port
            ? batch->services[slot - 1]
            : service_at(snapshot_site(engine->snapshot, &syn.tuple.dst), &syn);

    if (!service || !addresses_pass(&syn) || worker_for(engine, &syn) != engine->worker ||
        !service->proxying || service_screen(service, &syn.tuple.src) != DROP_NONE)
        return;
    give_parcel(arrival);
    batch->services[slot] = service;
    batch->inputs[slot] = read_syn(engine, service, &syn, &batch->handshakes[slot]);
    batch->count++;
    arrival->lane = LANE_COOKIE;
    arrival->slot = slot;
}

__attribute__((flatten)) void synproxy_batch_add(struct engine *engine, struct cookie_batch *batch,
                                                 struct arrival *arrival)
{
    if (arrival->family == IPV4)
        add_of_family(engine, batch, arrival, IPV4);
    else
        add_of_family(engine, batch, arrival, IPV6);
}

static __rte_always_inline void answer_of_family(struct engine *engine,
                                                 const struct cookie_batch *batch,
                                                 const struct arrival *arrival, bool flows_changed,
                                                 enum family family)
{
    unsigned slot = arrival->slot;
    struct packet syn;

    packet_parse_plain(&syn, arrival->frame, arrival->ip, arrival->size, family);
    if (flows_changed && flow_table_find(&engine->flows, (struct tuple[]){syn.tuple}).flow)
        dispatch_frame(engine, arrival->frame, DISPATCH_ANY_SIZE);
    else
        answer_syn(engine, batch->services[slot], &syn, &batch->handshakes[slot],
                   batch->cookies[slot]);
}

__attribute__((flatten)) void synproxy_batch_answer(struct engine *engine,
                                                    const struct cookie_batch *batch,
                                                    const struct arrival *arrival,
                                                    bool flows_changed)
{
    if (arrival->family == IPV4)
        answer_of_family(engine, batch, arrival, flows_changed, IPV4);
    else
        answer_of_family(engine, batch, arrival, flows_changed, IPV6);
}

bool synproxy_expects_cookies(const struct engine *engine, const struct service *service)
{
    return service->proxying || engine->now_ms < engine->services[service->id].cookies_until_ms;
}

bool synproxy_verify(const struct engine *engine, const struct service *service,
                     const struct packet *ack, struct handshake *handshake)
{
    const struct tcp *tcp = packet_tcp(ack);
    uint32_t cookie = ntohl(tcp->ack) - 1;

    if ((tcp->flags & (TCP_SYN | TCP_RST | TCP_ACK)) != TCP_ACK ||
        service->options.mode > MODE_DNAT)
        return false;
    *handshake =
        (struct handshake){.client = tcp_options_read(tcp), .offered_scale = DEFAULT_SCALE};
    if (!cookie_check(&engine->cookie_keys, &ack->tuple, ntohl(tcp->seq) - 1, cookie,
                      &handshake->client))
        return false;
    if (handshake->client.has_timestamp)
        read_stamp(handshake, handshake->client.tsecr, cookie);
    handshake->client.mss = RTE_MIN(handshake->client.mss, link_mss(engine, ack));
    return true;
}

bool synproxy_supersedes(const struct engine *engine, const struct flow *flow,
                         const struct packet *packet)
{
    if (flow_state_class(flow->state) != CLASS_UNANSWERED)
        return false;

    const struct service *service = engine_target(engine, flow->id)->service;
    struct handshake handshake;

    return service && engine->now_ms < engine->services[service->id].cookies_until_ms &&
           ntohl(packet_tcp(packet)->ack) != flow->next[REPLY] &&
           synproxy_verify(engine, service, packet, &handshake);
}
