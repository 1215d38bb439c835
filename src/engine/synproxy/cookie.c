#include "engine/balance/service.h"
#include "engine/core/packet_count.h"
#include "engine/forward/rewrite.h"
#include "engine/output/icmp_reset.h"
#include "engine/pipeline/slowpath.h"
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

/* All but its tag. */
static inline uint32_t stamp_of(const struct handshake *handshake)
{
    return (uint32_t)handshake->ecn << STAMP_ECN_SHIFT |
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
    return output_port_mss(engine, packet_meta(packet->mbuf)->port, packet->family);
}

/* What weir can offer to the clients of one service on one port. */
struct terms {
    struct learned learned;
    uint16_t link_mss, offered_mss;
};

static struct terms terms_of(const struct engine *engine, const struct service *service,
                             unsigned port, enum family family)
{
    struct learned learned = synproxy_recall(engine, service->id);
    uint16_t link = output_port_mss(engine, port, family);

    return (struct terms){learned, link, learned.mss ? RTE_MIN(learned.mss, link) : link};
}

static __rte_always_inline struct handshake read_syn(const struct terms *terms,
                                                     const struct tcp *tcp, enum family family)
{
    const struct learned *learned = &terms->learned;
    struct handshake handshake = {.client = tcp_options_read(tcp), .offered_scale = DEFAULT_SCALE};
    struct tcp_options *client = &handshake.client;

    client->mss = RTE_MIN(client->mss ? client->mss : tcp_default_mss(family), terms->link_mss);
    client->sack_permitted &= !(learned->lacks & MARK_SACK);
    client->has_timestamp &= !(learned->lacks & MARK_TIMESTAMPS);
    if (!client->has_timestamp)
        return handshake;
    if (learned->has_scale)
        handshake.offered_scale = learned->scale;
    handshake.ecn =
        (tcp->flags & (TCP_ECE | TCP_CWR)) == (TCP_ECE | TCP_CWR) && !(learned->lacks & MARK_ECN);
    return handshake;
}

/* Returns what the cookie must sign. */
static __rte_always_inline struct cookie_input
make_offer(const struct engine *engine, const struct terms *terms, const struct tuple *client,
           const struct tcp *syn, struct offer *offer)
{
    struct handshake handshake = read_syn(terms, syn, tuple_family(client));
    struct tcp_options options = {
        .mss = terms->offered_mss,
        .scale = handshake.client.scale == SCALE_NONE ? SCALE_NONE : handshake.offered_scale,
        .sack_permitted = handshake.client.sack_permitted,
        .has_timestamp = handshake.client.has_timestamp,
    };

    if (options.has_timestamp) {
        options.tsval = stamp_of(&handshake);
        options.tsecr = handshake.client.tsval;
    }
    *offer = (struct offer){options, TCP_SYN | TCP_ACK | (handshake.ecn ? TCP_ECE : 0),
                            sizeof(struct tcp) + tcp_options_size(&options)};
    return cookie_input(&engine->cookie_keys, client, ntohl(syn->seq), &handshake.client);
}

/* Data in the SYN is not acknowledged, so a Fast Open client sends it again. */
static inline struct segment complete_offer(struct offer *offer, uint32_t isn, uint32_t cookie)
{
    if (offer->options.has_timestamp)
        offer->options.tsval |= stamp_tag(cookie) << STAMP_BITS;
    return (struct segment){cookie, isn + 1, OFFERED_WINDOW, offer->flags,
                            .options = &offer->options};
}

static void count_cookies(struct engine *engine, const struct service *service, unsigned count)
{
    struct service_state *state = &engine->services[service->id];

    state->events[SERVICE_EVENT_SYN] += count;
    state->events[SERVICE_EVENT_COOKIE_SENT] += count;
    state->cookies_until_ms = engine->now_ms + 2 * (uint64_t)COOKIE_EPOCH_MS;
}

void synproxy_answer_one(struct engine *engine, const struct service *service, struct packet *syn)
{
    struct hop *hop = answer_hop(engine, syn, service->options.reply_via == REPLY_VIA_SENDER);
    struct rte_mbuf *mbuf = syn->mbuf;
    unsigned port = packet_meta(mbuf)->port;

    if (!hop || mbuf->next) {
        service_count(engine, service->id, SERVICE_EVENT_SYN);
        packet_drop(engine, mbuf, hop ? DROP_TCP_HANDSHAKE : DROP_NEIGHBOR_TABLE_FULL);
        return;
    }

    struct terms terms = terms_of(engine, service, port, syn->family);
    struct tuple back = tuple_reversed(&syn->tuple);
    struct offer offer;
    struct cookie_input input = make_offer(engine, &terms, &syn->tuple, packet_tcp(syn), &offer);
    uint32_t cookie;

    cookies_make(&engine->cookie_keys, &input, 1, &cookie);
    count_cookies(engine, service, 1);
    packet_recycle(engine, mbuf, "answered with a cookie");
    packet_build_tcp(syn, mbuf, &back,
                     (struct segment[]){complete_offer(&offer, input.isn, cookie)});
    packet_generate(engine, mbuf, port, "SYN cookie");
    output_packet(engine, hop, syn, ID_NONE, NULL);
}

static __rte_always_inline bool is_syn(struct datagram_at at)
{
    const struct tcp *tcp = datagram_payload(at);

    return *ip_protocol(at.ip, at.family) == IPPROTO_TCP && datagram_is_sound(at) &&
           (tcp->flags & TCP_CONTROL) == TCP_SYN;
}

/* A flood aims at one service, so a run is of SYNs to one endpoint through one port. */
struct aim {
    const struct service *service;
    struct terms terms;
    struct addr dst;
    be16 dst_port;
    uint8_t port;
};

static __rte_always_inline bool queue_answer(struct engine *engine, const struct aim *aim,
                                             struct route_memo *memo, struct datagram_at at)
{
    enum { ANSWER_MAX = sizeof(struct ipv6) + sizeof(struct tcp) + TCP_OPTIONS_MAX };
    struct tuple client = datagram_tuple(at);

    if (client.dst_port != aim->dst_port || !addr_equal(&client.dst, &aim->dst) || !is_syn(at) ||
        !addr_is_routable(&client.src) || worker_of(engine, &client) != engine->worker ||
        service_screen(aim->service, &client.src) != DROP_NONE)
        return false;

    const struct route *route = aim->service->options.reply_via == REPLY_VIA_SENDER
                                    ? NULL
                                    : snapshot_route(engine->snapshot, &client.src);
    struct hop *hop = route
                          ? fastpath_hop(engine, memo, route, client.src)
                          : hop_to_sender(engine, aim->port, &((struct ethernet *)at.ip - 1)->src);
    struct unsigned_answers *answers = &engine->unsigned_answers;

    if (unlikely(!hop || !output_is_clear(engine, hop, ANSWER_MAX)))
        return false;

    unsigned slot = answers->count++;
    struct unsigned_answer *answer = &answers->answers[slot];

    answer->ip = at.ip;
    answer->family = at.family;
    answers->inputs[slot] =
        make_offer(engine, &aim->terms, &client, datagram_payload(at), &answer->offer);
    at.size = ip_header_size(at.family) + answer->offer.header_size;
    datagram_trim(at);
    output_queue(engine, hop, at.frame, at.ip - sizeof(struct ethernet));
    return true;
}

static __rte_always_inline struct rx_packet *run(struct engine *engine, struct rx_packet *first,
                                                 enum family family)
{
    if (!is_syn(rx_packet_datagram(first, family)))
        return first;

    struct tuple tuple = datagram_tuple(rx_packet_datagram(first, family));
    const struct site *site = snapshot_site(engine->snapshot, &tuple.dst);
    const struct service *service =
        site ? site_service(site, IPPROTO_TCP, ntohs(tuple.dst_port)) : NULL;

    if (!service || !service_is_proxying(engine->snapshot, service) ||
        !addr_is_routable(&tuple.dst))
        return first;

    struct aim aim = {service, terms_of(engine, service, first->port, family), tuple.dst,
                      tuple.dst_port, first->port};
    struct route_memo memo = {0};
    struct rx_packet *rx_packet = first;

    while (rx_packet->fastpath == FASTPATH_NO_FLOW + family && rx_packet->port == aim.port &&
           !fastpath_may_have_flow(engine, rx_packet) &&
           queue_answer(engine, &aim, &memo, rx_packet_datagram(rx_packet, family)))
        rx_packet++;
    if (rx_packet > first)
        count_cookies(engine, service, rx_packet - first);
    engine->counters.consumed += rx_packet - first;
    engine->counters.generated += rx_packet - first;
    return rx_packet;
}

FASTPATH_RUNS(cookie_fastpath_runs, run);

static __rte_always_inline void write_answer(struct unsigned_answer *answer,
                                             const struct cookie_input *syn, uint32_t cookie,
                                             enum family family)
{
    uint8_t *ip = answer->ip;
    unsigned size = answer->offer.header_size;
    struct ip_fields fields = ip_fields_of(&syn->dst, &syn->src, IPPROTO_TCP, size, DEFAULT_TTL);
    struct segment segment = complete_offer(&answer->offer, syn->isn, cookie);

    segment_write((struct tcp *)(ip + ip_header_size(family)), syn->dst_port, syn->src_port,
                  &segment, size, ip_header_write(ip, &fields, family));
}

void cookie_fastpath_sign(struct engine *engine)
{
    struct unsigned_answers *answers = &engine->unsigned_answers;
    uint32_t cookies[BURST_MAX];

    cookies_make(&engine->cookie_keys, answers->inputs, answers->count, cookies);
    for (unsigned i = 0, count = answers->count; i < count; i++) {
        if (answers->answers[i].family == IPV4)
            write_answer(&answers->answers[i], &answers->inputs[i], cookies[i], IPV4);
        else
            write_answer(&answers->answers[i], &answers->inputs[i], cookies[i], IPV6);
    }
    answers->count = 0;
}

bool synproxy_expects_cookies(const struct engine *engine, const struct service *service)
{
    return service_is_proxying(engine->snapshot, service) ||
           engine->now_ms < engine->services[service->id].cookies_until_ms;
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
