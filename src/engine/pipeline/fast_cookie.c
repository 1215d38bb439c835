/* The fast path of SYN cookies: turns a burst's SYNs into SYN-ACKs, and signs them together. */
#include "engine/synproxy/protect.h"
#include "fastpath.h"

static __rte_always_inline bool is_syn(struct datagram_at at)
{
    const struct tcp *tcp = datagram_payload(at);

    return *ip_protocol(at.ip, at.family) == IPPROTO_TCP && datagram_is_sound(at) &&
           (tcp->flags & TCP_CONTROL) == TCP_SYN;
}

/* SYNs through one port: to one endpoint of a service, or to any address of a protect rule. */
struct syn_run {
    const struct service *service;
    const struct protect_rule *rule;
    struct offer_terms terms;
    struct addr dst;
    be16 dst_port;
    uint8_t port;
    bool to_sender;
    bool screens;   /* some clients may be refused */
    uint32_t stamp; /* stands for the snapshot and the port */
};

/* A server's slot remembers a stamp of what classify() was asked, and the server's port below it.
 */
enum { EGRESS_MASK = PORTS_MAX - 1 };

static __rte_noinline bool is_under_rule(const struct snapshot *snapshot, struct tuple client,
                                         const struct syn_run *syn_run, struct server_slot slot)
{
    struct verdict verdict;

    classify_first(snapshot, &client, syn_run->port, &verdict);
    if (verdict.protect != syn_run->rule || !verdict.inbound || verdict.refusal != DROP_NONE)
        return false;
    /* The firewall needs the port, which may differ for the next client. */
    if (!snapshot->firewall || !snapshot->routes_vary)
        slot.server->classified =
            ((slot.tag + syn_run->stamp) & ~EGRESS_MASK) | verdict.route->port;
    return true;
}

static __rte_noinline bool firewall_admits(const struct firewall *firewall, struct tuple client,
                                           unsigned from, unsigned to)
{
    return !firewall_denies(
        firewall_match(firewall, &(struct crossing){from, to, &client.src, &client.dst, IPPROTO_TCP,
                                                    .port = client.dst_port}));
}

/* A cookie goes to the true holder of the client's address, so only a firewall has a say on that.
 */
static __rte_always_inline bool protects(const struct worker_ctx *ctx,
                                         const struct syn_run *syn_run, const struct tuple *client,
                                         struct server_slot slot)
{
    uint32_t egress = slot.server->classified ^ ((slot.tag + syn_run->stamp) & ~EGRESS_MASK);

    if (!protect_is_proxying(ctx, syn_run->rule, slot))
        return false;
    if (unlikely(egress > EGRESS_MASK))
        return is_under_rule(ctx->snapshot, *client, syn_run, slot);
    return addr_is_routable(&client->src) &&
           (likely(!syn_run->screens) ||
            firewall_admits(ctx->snapshot->firewall, *client, syn_run->port, egress));
}

static __rte_always_inline bool serves(const struct worker_ctx *ctx, const struct syn_run *syn_run,
                                       const struct tuple *client)
{
    return client->dst_port == syn_run->dst_port && addr_equal(&client->dst, &syn_run->dst) &&
           addr_is_routable(&client->src) &&
           (likely(!syn_run->screens) ||
            classify_cookie_again(ctx->snapshot, syn_run->service, client, syn_run->port));
}

static __rte_always_inline bool queue_answer(struct worker_ctx *ctx, const struct syn_run *syn_run,
                                             struct route_memo *memo, struct datagram_at at,
                                             bool routed)
{
    enum { ANSWER_MAX = sizeof(struct ipv6) + sizeof(struct tcp) + TCP_OPTIONS_MAX };
    struct tuple client = datagram_tuple(at);
    struct server_slot server = routed ? protect_slot(ctx, &client.dst) : (struct server_slot){0};

    if (!is_syn(at) ||
        !(routed ? protects(ctx, syn_run, &client, server) : serves(ctx, syn_run, &client)) ||
        (ctx->workers > 1 && datagram_owner(ctx, at) != ctx->worker))
        return false;

    const struct route *route =
        syn_run->to_sender ? NULL : route_of_answer(ctx->snapshot, &client, syn_run->port);
    struct hop *hop = route
                          ? fastpath_hop(ctx, memo, route, client.src)
                          : hop_to_sender(ctx, syn_run->port, &((struct ethernet *)at.ip - 1)->src);
    struct unsigned_answers *answers = &engine_of(ctx)->unsigned_answers;

    if (unlikely(!hop || !output_is_clear(ctx, hop, ANSWER_MAX)))
        return false;

    unsigned slot = answers->count++;
    struct unsigned_answer *answer = &answers->answers[slot];
    struct offer_terms own_terms = offer_terms_of(
        ctx, routed ? protect_recall(ctx, server) : nothing_learned(ctx), syn_run->terms.link_mss);

    if (routed)
        protect_count_syn(ctx, syn_run->rule, server, (struct addr[]){client.dst});
    answer->ip = at.ip;
    answer->family = at.family;
    answers->inputs[slot] = make_offer(routed ? &own_terms : &syn_run->terms, &client,
                                       datagram_payload(at), &answer->offer);
    at.size = ip_header_size(at.family) + answer->offer.header_size;
    datagram_trim(at);
    output_queue(ctx, hop, at.frame, at.ip - sizeof(struct ethernet));
    return true;
}

/* The servers' slots do not fit the nearer caches. Returns the next packet to do this for. */
static __rte_always_inline const struct rx_packet *
prefetch_server(const struct worker_ctx *ctx, const struct rx_packet *ahead, enum family family)
{
    if (ahead->fastpath != FASTPATH_NO_FLOW + family)
        return ahead;

    struct tuple tuple = datagram_tuple(rx_packet_datagram(ahead, family));

    __builtin_prefetch(protect_slot(ctx, &tuple.dst).server, 1);
    return ahead + 1;
}

static __rte_always_inline struct rx_packet *answer_run(struct worker_ctx *ctx,
                                                        const struct syn_run *syn_run,
                                                        struct rx_packet *rx_packet,
                                                        enum family family, bool routed)
{
    enum { AHEAD = 8 };
    const struct rx_packet *ahead = rx_packet;
    struct route_memo memo = {0};

    for (unsigned i = 0; routed && i < AHEAD; i++)
        ahead = prefetch_server(ctx, ahead, family);
    while (rx_packet->fastpath == FASTPATH_NO_FLOW + family && rx_packet->port == syn_run->port &&
           !fastpath_may_have_flow(ctx, rx_packet) &&
           queue_answer(ctx, syn_run, &memo, rx_packet_datagram(rx_packet, family), routed)) {
        rx_packet++;
        if (routed)
            ahead = prefetch_server(ctx, ahead, family);
    }
    return rx_packet;
}

static __rte_always_inline struct rx_packet *run(struct worker_ctx *ctx, struct rx_packet *first,
                                                 enum family family)
{
    if (!is_syn(rx_packet_datagram(first, family)))
        return first;

    struct tuple tuple = datagram_tuple(rx_packet_datagram(first, family));
    struct verdict verdict;

    if (in_external_block(&ctx->snapshot->class_cache, &tuple.dst) &&
        !snapshot_protector(ctx->snapshot, &tuple.dst))
        return first;
    classify_first(ctx->snapshot, &tuple, first->port, &verdict);
    if (verdict.refusal != DROP_NONE ||
        (verdict.action != ACTION_COOKIE && !protect_wants_cookie(ctx, &verdict)))
        return first;

    uint32_t id = verdict.protect ? verdict.protect->id : verdict.service->id;
    struct syn_run syn_run = {
        verdict.service,
        verdict.protect,
        offer_terms_of(ctx, synproxy_recall(ctx, id), output_port_mss(ctx, first->port, family)),
        tuple.dst,
        tuple.dst_port,
        first->port,
        verdict.to_sender,
        verdict.service ? service_screens(verdict.service) : ctx->snapshot->firewall != NULL,
        hash_fold((ctx->snapshot->config_serial * SERVICE_IDS_MAX + id) * PORTS_MAX + first->port,
                  GOLDEN_RATIO_64)};
    struct rx_packet *end = verdict.protect ? answer_run(ctx, &syn_run, first, family, true)
                                            : answer_run(ctx, &syn_run, first, family, false);

    if (end > first)
        count_cookies(ctx, id, end - first);
    ctx->counters.consumed += end - first;
    ctx->counters.generated += end - first;
    return end;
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

void cookie_fastpath_sign(struct worker_ctx *ctx)
{
    struct unsigned_answers *answers = &engine_of(ctx)->unsigned_answers;
    uint32_t cookies[BURST_MAX];

    cookies_make(&ctx->synproxy->keys, answers->inputs, answers->count, cookies);
    for (unsigned i = 0, count = answers->count; i < count; i++) {
        if (answers->answers[i].family == IPV4)
            write_answer(&answers->answers[i], &answers->inputs[i], cookies[i], IPV4);
        else
            write_answer(&answers->answers[i], &answers->inputs[i], cookies[i], IPV6);
    }
    answers->count = 0;
}
