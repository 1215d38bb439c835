/*
 * Finds MTU black holes beyond weir. The fast path tells of no repeats, so a search finds flows
 * that have gone quiet with data in flight, and keeps their packets to the slow path. A receiver
 * that has vanished looks the same. So weir sends a keep-alive behind each large repeat: only
 * beyond a black hole does the receiver answer that, and still lack the data.
 */
#include "stalls.h"

#include "engine/conntrack/flow_life.h"
#include "engine/core/symptom.h"
#include "engine/forward/forward.h"
#include "engine/tcp/tcp.h"

enum {
    LOOKS_A_SEARCH = 2048,
    QUIET_MIN_MS = 200,
    /* A sender that has backed off for longer would hold its slot for minutes. */
    QUIET_MAX_MS = 4000,
    WATCH_MS = 15000,
    ASK_GAP_MS = 600, /* Linux answers a connection's keep-alives at most twice a second */
    ANSWERS = 3,      /* so that random loss seldom passes for a black hole */
    SMALL_DATA_MAX = 536,
};

static bool has_both_numbers(const struct worker_ctx *ctx, const struct flow *flow)
{
    return flow_is_running(flow) && flow_is_established_tcp(flow) &&
           flow->state != STATE_TCP_CONNECTING && !(flow->flags & (FLOW_ONE_WAY | FLOW_DETACHED)) &&
           !flow_is_stale(ctx, flow, ORIGINAL) && !flow_is_stale(ctx, flow, REPLY);
}

static bool has_large_in_flight(const struct flow *flow, enum side side)
{
    return serial_after(flow->next[side], flow->acked[side] + SMALL_DATA_MAX);
}

static struct stall *slot_of(const struct worker_ctx *ctx, struct stalls *stalls,
                             const struct flow *flow)
{
    return &stalls->slots[flow_number(&ctx->flows, flow) % STALL_SLOTS];
}

static bool goes_on(const struct worker_ctx *ctx, const struct stall *stall)
{
    const struct flow *flow = stall->flow;

    return has_both_numbers(ctx, flow) && flow->created_ms == stall->created_ms &&
           flow->acked[stall->sender] == stall->acked && ctx->now_ms < stall->asked_ms + WATCH_MS;
}

static void release_if_over(const struct worker_ctx *ctx, struct stalls *stalls,
                            struct stall *stall)
{
    if (!stall->flow || goes_on(ctx, stall))
        return;
    stall->flow = NULL;
    stalls->count--;
}

static void look_at(const struct worker_ctx *ctx, struct stalls *stalls, struct flow *flow)
{
    uint32_t quiet_ms = flow_idle_ms(ctx, flow);
    enum side sender = has_large_in_flight(flow, REPLY) ? REPLY : ORIGINAL;
    struct stall *stall = slot_of(ctx, stalls, flow);

    if (quiet_ms < QUIET_MIN_MS || quiet_ms > QUIET_MAX_MS || !has_large_in_flight(flow, sender) ||
        stall->flow || !has_both_numbers(ctx, flow))
        return;
    *stall = (struct stall){flow, flow->created_ms, flow->acked[sender], .sender = sender,
                            .asked_ms = ctx->now_ms - ASK_GAP_MS};
    stalls->count++;
    flow_forget_hops(flow);
}

void stalls_search(struct worker_ctx *ctx, struct stalls *stalls)
{
    uint32_t extent = ctx->flows.extent;

    for (unsigned i = 0; stalls->count && i < STALL_SLOTS; i++)
        release_if_over(ctx, stalls, &stalls->slots[i]);
    for (uint32_t left = RTE_MIN(extent, (uint32_t)LOOKS_A_SEARCH); left; left--) {
        stalls->at = stalls->at + 1 < extent ? stalls->at + 1 : 0;
        look_at(ctx, stalls, &ctx->flows.records[stalls->at]);
    }
}

static bool is_large_repeat(const struct stall *stall, const struct packet *packet)
{
    uint32_t size = packet_tcp_data_size(packet);

    return size > SMALL_DATA_MAX && stall->acked - ntohl(packet_tcp(packet)->seq) < size;
}

/* Not the receiver's own repeats or keep-alives, which it also sends when nothing reaches it. */
static bool is_answer(const struct flow *flow, enum side side, const struct packet *packet)
{
    const struct tcp *tcp = packet_tcp(packet);

    return packet_is_plain_ack(packet) && !packet_tcp_data_size(packet) && tcp->window &&
           ntohl(tcp->seq) == flow->next[side];
}

static void report(struct worker_ctx *ctx, const struct stall *stall)
{
    struct tuple from = ctx_tuple(ctx, stall->flow, stall->sender);
    struct tuple to = ctx_tuple(ctx, stall->flow, side_other(stall->sender));
    const struct route *route = flow_egress(ctx, stall->flow, stall->sender).route;

    symptom_report(
        ctx, SYMPTOM_BLACK_HOLE,
        (struct symptom){.tuple = {from.src, to.src, from.src_port, to.src_port, IPPROTO_TCP},
                         .port = route ? route->port : stall->flow->sender_port,
                         .size = stall->size});
}

static void ask_receiver(struct worker_ctx *ctx, struct stall *stall, struct flow *flow,
                         uint32_t size)
{
    if (ctx->now_ms < stall->asked_ms + ASK_GAP_MS)
        return;
    stall->asked_ms = ctx->now_ms;
    if (stall->answers == ANSWERS)
        return;
    stall->answers = stall->awaits_answer ? 0 : stall->answers;
    stall->awaits_answer = true;
    stall->size = size;
    tcp_send_probe(ctx, flow, PROBE_CHALLENGE + side_other(stall->sender), NULL);
}

static void take_answer(struct worker_ctx *ctx, struct stall *stall)
{
    if (!stall->awaits_answer)
        return;
    stall->awaits_answer = false;
    if (++stall->answers == ANSWERS)
        report(ctx, stall);
}

enum drop stalls_forward(struct worker_ctx *ctx, struct stalls *stalls, struct flow *flow,
                         enum side side, struct packet *packet)
{
    struct stall *stall = slot_of(ctx, stalls, flow);

    if (stall->flow != flow || packet->kind != KIND_TCP)
        return flow_forward(ctx, flow, side, packet);

    bool is_sender = side == stall->sender;
    bool tells = is_sender ? is_large_repeat(stall, packet) : is_answer(flow, side, packet);
    const uint64_t *passed = &ctx->accounts[flow->id].traffic[side].packets;
    uint64_t passed_before = *passed;
    uint32_t size = packet->size;
    enum drop verdict = flow_forward(ctx, flow, side, packet);

    release_if_over(ctx, stalls, stall);
    if (!stall->flow)
        return verdict;
    /* What weir itself has dropped says nothing of the path beyond. */
    if (tells && *passed != passed_before && is_sender)
        ask_receiver(ctx, stall, flow, size);
    else if (tells && *passed != passed_before)
        take_answer(ctx, stall);
    flow_forget_hops(flow);
    return verdict;
}
