#include "flow_import_export.h"

#include "weir/engine/transfer.h"

#include "engine/balance/balance.h"
#include "engine/conntrack/flow_life.h"
#include "engine/forward/forward.h"
#include "engine/pipeline/timers.h"
#include "engine/sync/sync.h"
#include "engine/tcp/tcp.h"
#include "flow_setup.h"
#include "port_alloc.h"
#include "revalidate.h"
#include "steps.h"

static const struct {
    enum flow_flag flag;
    enum trait trait;
} carried_flags[] = {
    {FLOW_IPV6 << ORIGINAL, TRAIT_IPV6_ORIGINAL},
    {FLOW_IPV6 << REPLY, TRAIT_IPV6_REPLY},
    {FLOW_GUARDED << ORIGINAL, TRAIT_GUARDED_ORIGINAL},
    {FLOW_GUARDED << REPLY, TRAIT_GUARDED_REPLY},
    {FLOW_VIA_SENDER, TRAIT_VIA_SENDER},
    {FLOW_ONE_WAY, TRAIT_ONE_WAY},
    {FLOW_SHIFTED, TRAIT_SHIFTED},
    {FLOW_PROXIED, TRAIT_PROXIED},
    {FLOW_UNSCALED_BACKEND, TRAIT_UNSCALED_BACKEND},
    {FLOW_TOA, TRAIT_TOA},
    {FLOW_TOA_DUE, TRAIT_TOA_DUE},
    {FLOW_HEADER_DUE, TRAIT_HEADER_DUE},
};

static uint32_t trait_if(bool condition, enum trait trait)
{
    return condition ? trait : 0;
}

static uint32_t cookie_gap_of(const struct flow *flow)
{
    return client_address_applies(flow) && flow->state != STATE_TCP_CONNECTING ? flow->cookie_gap
                                                                               : 0;
}

static uint32_t traits_of(const struct flow *flow)
{
    uint32_t traits = 0;

    for (size_t i = 0; i < RTE_DIM(carried_flags); i++)
        traits |= trait_if(flow->flags & carried_flags[i].flag, carried_flags[i].trait);
    return traits |
           trait_if(flow->state == STATE_UDP_ANSWERED || flow->state == STATE_ICMP_ANSWERED,
                    TRAIT_ANSWERED) |
           trait_if(flow->state == STATE_TCP_CONNECTING, TRAIT_CONNECTING) |
           trait_if(flow->delivery == DELIVERY_IPIP, TRAIT_IPIP) |
           trait_if(flow->delivery == DELIVERY_GUE, TRAIT_GUE) |
           trait_if(flow->proxy_version == 1, TRAIT_PROXY_V1) |
           trait_if(flow->proxy_version == 2, TRAIT_PROXY_V2) |
           trait_if(flow->inbound, TRAIT_INBOUND) | trait_if(flow->from_host, TRAIT_FROM_HOST) |
           trait_if(cookie_gap_of(flow), TRAIT_COOKIE_GAP) |
           trait_if(flow->pool != ID_NONE, TRAIT_TAKES_PORT) |
           trait_if(flow->lease_kind == LEASE_MAPPING, TRAIT_MAPPED) |
           trait_if(flow->lease_kind == LEASE_PERSISTENCE, TRAIT_PERSISTENT);
}

void flow_export(const struct engine *engine, const struct flow *flow, struct portable_flow *out)
{
    uint32_t successor_id = engine_target(engine, flow->id)->successor_id;

    *out = (struct portable_flow){
        .id = successor_id == ID_NONE ? flow->id : successor_id,
        .sender_port = flow->sender_port,
        .sender = flow->sender,
        .traits = traits_of(flow),
        .age_ms = (uint32_t)engine->now_ms - flow->created_ms,
        .idle_ms = (uint32_t)engine->now_ms - flow->seen_ms,
        .isn = flow->isn,
        .cookie_gap = cookie_gap_of(flow),
        .offered_scale = flow->offered_scale,
        .toa_kind = flow->toa_kind,
    };
    for (enum side side = ORIGINAL; side < SIDES; side++) {
        out->tuples[side] = engine_tuple(engine, flow, side);
        out->sides[side] = (struct portable_side){
            flow->next[side],     flow->acked[side],      flow->seq_shift[side],
            flow->ts_shift[side], flow->ts_last[side],    flow->window[side],
            flow->mss[side],      flow_scale(flow, side), flow->marks[side]};
    }
}

unsigned engine_export_flows(const struct engine *engine, uint32_t *cursor,
                             struct portable_flow *flows, unsigned room)
{
    unsigned count = 0;

    for (; *cursor < engine->flows.extent && count < room; ++*cursor) {
        const struct flow *flow = &engine->flows.records[*cursor];

        /* A peer's flows are the peer's to send again. */
        if (flow_is_running(flow) && !(flow->flags & FLOW_DETACHED) && !flow_is_copy(engine, flow))
            flow_export(engine, flow, &flows[count++]);
    }
    return count;
}

enum flow_state portable_state(const struct portable_flow *in)
{
    bool answered = in->traits & TRAIT_ANSWERED;

    if (in->tuples[ORIGINAL].protocol == IPPROTO_UDP)
        return answered ? STATE_UDP_ANSWERED : STATE_UDP_UNANSWERED;
    if (in->tuples[ORIGINAL].protocol == IPPROTO_ICMP)
        return answered ? STATE_ICMP_ANSWERED : STATE_ICMP_UNANSWERED;
    if (in->traits & TRAIT_CONNECTING)
        return STATE_TCP_CONNECTING;
    return tcp_state_from_marks(in->sides[ORIGINAL].marks, in->sides[REPLY].marks);
}

static void fill_side(const struct engine *engine, struct flow *flow,
                      const struct portable_flow *in, enum side side)
{
    const struct portable_side *from = &in->sides[side];

    flow->next[side] = from->next;
    flow->acked[side] = from->acked;
    flow->seq_shift[side] = from->seq_shift;
    flow->ts_shift[side] = from->ts_shift;
    flow->ts_last[side] = from->ts_last;
    flow->window[side] = from->window;
    flow->mss[side] = from->mss;
    flow->marks[side] = from->marks;
    flow_set_scale(flow, side, from->scale);
    if (in->traits & TRAIT_GUARDED_ORIGINAL << side)
        flow_guard(engine, flow, side, &in->tuples[side].src);
}

static void fill(const struct engine *engine, struct flow *flow, const struct portable_flow *in)
{
    uint32_t traits = in->traits;

    for (size_t i = 0; i < RTE_DIM(carried_flags); i++)
        if (traits & carried_flags[i].trait && carried_flags[i].flag >= FLOW_LIVE)
            flow->flags |= carried_flags[i].flag;
    flow->imported = true;
    flow->seen_ms -= in->idle_ms;
    flow->created_ms -= in->age_ms;
    flow->delivery = traits & TRAIT_GUE    ? DELIVERY_GUE
                     : traits & TRAIT_IPIP ? DELIVERY_IPIP
                                           : DELIVERY_DIRECT;
    flow->proxy_version = traits & TRAIT_PROXY_V2 ? 2 : traits & TRAIT_PROXY_V1 ? 1 : 0;
    flow->inbound = !!(traits & TRAIT_INBOUND);
    flow->from_host = !!(traits & TRAIT_FROM_HOST);
    flow->sender = in->sender;
    flow->sender_port = in->sender_port;
    flow->isn = in->isn;
    flow->cookie_gap = in->cookie_gap;
    flow->offered_scale = in->offered_scale;
    flow->toa_kind = in->toa_kind;
    for (enum side side = ORIGINAL; side < SIDES; side++)
        fill_side(engine, flow, in, side);
}

/* Takes up its share of what spans flows again, and goes on without if that has gone. */
static enum drop rejoin(struct engine *engine, struct flow *flow, const struct portable_flow *in)
{
    const struct target *target = engine_target(engine, in->id);
    const struct nat_rule *rule = target->rule;
    const struct tuple *client = &in->tuples[ORIGINAL];

    if (in->traits & TRAIT_TAKES_PORT)
        source_count_port(engine, flow);
    if (rule)
        return snat_rejoin(engine, flow, rule);
    if (in->traits & TRAIT_PERSISTENT && target->backend &&
        target->service->options.persistence.timeout_ms)
        return flow_setup_ask(
            engine, flow, client_owner(engine, target->service, MESSAGE_PERSIST, &client->src),
            &(struct message){.kind = MESSAGE_PERSIST, .id = in->id, .tuple = *client});
    return flow_setup_keep_reply(engine, flow);
}

bool portable_has_expired(const struct engine *engine, const struct portable_flow *in)
{
    return in->idle_ms >= state_timeout_ms(engine_target(engine, in->id)->timeouts,
                                           portable_state(in), in->traits & TRAIT_ONE_WAY);
}

struct flow *flow_import(struct engine *engine, const struct portable_flow *in)
{
    const struct target *target = engine_target(engine, in->id);
    uint32_t parent = target->backend ? target->service->id : ID_NONE;
    struct flow *flow = flow_create(engine, &in->tuples[ORIGINAL], parent, portable_state(in),
                                    in->traits & TRAIT_FROM_HOST);

    if (flow) {
        flow_assign(engine, flow, in->id, parent);
        fill(engine, flow, in);
    }
    return flow;
}

void flow_import_finish(struct engine *engine, struct flow *flow, const struct portable_flow *in)
{
    flow_setup_finish(engine, flow, NULL,
                      flow_set_tuple(&engine->flows, flow, REPLY, &in->tuples[REPLY])
                          ? rejoin(engine, flow, in)
                          : DROP_NO_ROUTE);
}

/* For a flow whose rule has gone by its name: the one that has taken over its host and address. */
static uint32_t succeeding_rule(const struct engine *engine, const struct portable_flow *in)
{
    enum side inner = in->traits & TRAIT_INBOUND ? REPLY : ORIGINAL;
    const struct tuple *outside = &in->tuples[side_other(inner)];
    const struct route *route = snapshot_route(engine->snapshot, &outside->src);
    const struct nat_rule *rule =
        route && in->traits & (TRAIT_MAPPED | TRAIT_TAKES_PORT)
            ? snat_match(engine, &in->tuples[inner], &outside->src, PORT_NONE, route->port).rule
            : NULL;

    return rule && pool_has(engine->snapshot, rule->pool, &outside->dst) ? rule->id : ID_NONE;
}

static void restore(struct engine *engine, const struct portable_flow *in)
{
    struct portable_flow adopted;

    if (unlikely(in->id == ID_NONE)) {
        adopted = *in;
        adopted.id = succeeding_rule(engine, in);
        in = &adopted;
    }
    if (portable_has_expired(engine, in) ||
        flow_table_find(&engine->flows, &in->tuples[ORIGINAL]).flow)
        return;

    struct flow *flow = flow_import(engine, in);

    if (flow)
        flow_import_finish(engine, flow, in);
}

void engine_import_flows(struct engine *engine, const struct portable_flow *flows, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        for (enum side side = ORIGINAL; side < SIDES; side++)
            flow_table_prefetch(&engine->flows, &flows[i].tuples[side]);
    for (unsigned i = 0; i < count; i++)
        restore(engine, &flows[i]);
    flows_settle(engine);
    /* The configuration may have changed while weir was down. */
    flows_review(engine);
    for (unsigned worker = 0; worker < engine->workers; worker++)
        statics_await_review(engine->all_engines[worker], engine->snapshot);
}

bool engine_read_messages(struct engine *engine)
{
    return messages_read(engine);
}

unsigned engines_owner(const struct engines *engines, const struct tuple *tuple)
{
    return ownership_of(engines_at(engines, 0)->ownership, tuple);
}

struct hash_key engine_cookie_secret(const struct engine *engine)
{
    return engine->cookie_keys.secret;
}

void engine_set_cookie_secret(struct engine *engine, const struct hash_key *secret)
{
    const struct snapshot *snapshot = engine->snapshot;

    cookie_keys_init(&engine->cookie_keys, secret);
    cookie_keys_advance(&engine->cookie_keys, engine->now_ms);
    for (uint32_t i = 0; i < snapshot->service_count; i++)
        if (snapshot->services[i].options.synproxy != SYNPROXY_OFF)
            engine->services[snapshot->services[i].id].cookies_until_ms =
                engine->now_ms + 2 * (uint64_t)COOKIE_EPOCH_MS;
}
