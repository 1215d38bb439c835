/* Rounds of MLD reports, after a change and after a query. */
#include "mld.h"

#include "engine/core/packet_count.h"
#include "engine/handoff/packet_ring.h"
#include "transmit.h"

/* RFC 3810's defaults. */
enum { ROBUSTNESS = 2, UNSOLICITED_REPORT_MS = 1000, OLDER_QUERIER_PRESENT_MS = 260000 };
/* A switch may wait longer, but until it has the answer it may drop solicitations. */
enum { RESPONSE_DELAY_MAX_MS = 1000 };
enum { FRAMES_A_TURN = 8 };

static uint32_t random_below(struct worker_ctx *ctx, uint32_t limit)
{
    return hash_scale(random_next(&ctx->hops->random), limit);
}

static void send_frame(struct worker_ctx *ctx, unsigned port, struct rte_mbuf *frame,
                       const char *note)
{
    struct ethernet *ethernet = rte_pktmbuf_mtod(frame, struct ethernet *);

    ethernet->src = ctx_port(ctx, port)->mac;
    packet_generate(ctx, frame, port, note);
    output_frame(ctx, hop_to_sender(ctx, port, &ethernet->dst), frame, ID_NONE, NULL);
}

/* Returns how many of the groups it has dealt with. */
static uint32_t report(struct worker_ctx *ctx, unsigned port, enum mld_record_type type,
                       const uint32_t *groups, uint32_t count)
{
    struct rte_mbuf *frame = packet_allocate(ctx);
    bool version1 = ctx->now_ms < ctx->hops->mld.ports[port].version1_until_ms;

    if (!frame)
        return count;
    count = mld_build_report(frame, &ctx_port(ctx, port)->link_local,
                             &(struct mld_report){version1, type, groups, count});
    send_frame(ctx, port, frame, "MLD report");
    return count;
}

/* A switch sends a multicast router every group. */
static void advertise(struct worker_ctx *ctx, unsigned port)
{
    struct rte_mbuf *frame = packet_allocate(ctx);

    ctx->hops->mld.ports[port].advertise_ms = ctx->now_ms + MLD_ADVERTISEMENT_SECONDS * 1000ULL;
    if (!frame)
        return;
    mld_build_router_advertisement(frame, &ctx_port(ctx, port)->link_local);
    send_frame(ctx, port, frame, "multicast router advertisement");
}

static bool has_round(const struct mld_port *state)
{
    return state->changes || state->queried || state->reported;
}

/* One frame of a round, which goes through the joined groups and, after a change, the left ones. */
static void continue_round(struct worker_ctx *ctx, unsigned port)
{
    const struct port_groups *groups = &ctx_port(ctx, port)->groups;
    struct mld_port *state = &ctx->hops->mld.ports[port];
    uint32_t end = groups->joined + (state->changes ? groups->left : 0), at = state->reported;

    if (at < groups->joined)
        state->reported += report(ctx, port, state->changes ? MLD_JOINED : MLD_STILL_JOINED,
                                  groups->items + at, groups->joined - at);
    else if (at < end)
        state->reported += report(ctx, port, MLD_LEFT, groups->items + at, end - at);
    if (at == 0)
        state->queried = false;
    if (state->reported < end)
        return;
    if (groups->needs_all)
        advertise(ctx, port);
    state->reported = 0;
    state->changes -= state->changes > 0;
    state->round_ms = ctx->now_ms + 1;
    if (!state->queried)
        state->round_ms += random_below(ctx, UNSOLICITED_REPORT_MS);
}

void mld_work(struct worker_ctx *ctx)
{
    struct mld *mld = &ctx->hops->mld;
    unsigned frames = 0;

    if (ctx->now_ms < mld->due_ms)
        return;
    mld->due_ms = UINT64_MAX;
    for (unsigned port = 0; port < ctx->snapshot->port_count; port++) {
        const struct mld_port *state = &mld->ports[port];

        for (; has_round(state) && ctx->now_ms >= state->round_ms && frames < FRAMES_A_TURN;
             frames++)
            continue_round(ctx, port);
        if (has_round(state))
            mld->due_ms = RTE_MIN(mld->due_ms, state->round_ms);
        if (!ctx_port(ctx, port)->groups.needs_all || ctx->offline)
            continue;
        if (ctx->now_ms >= state->advertise_ms)
            advertise(ctx, port);
        mld->due_ms = RTE_MIN(mld->due_ms, state->advertise_ms);
    }
}

void mld_restart(struct worker_ctx *ctx, uint64_t devices)
{
    for (unsigned port = 0; port < ctx->snapshot->port_count && !ctx->offline; port++) {
        struct mld_port *state = &ctx->hops->mld.ports[port];

        if (devices >> ctx_port(ctx, port)->options.device & 1) {
            state->changes = ROBUSTNESS;
            state->round_ms = state->reported = 0;
        }
    }
    ctx->hops->mld.due_ms = 0;
}

static void answer_general(struct worker_ctx *ctx, struct mld_port *state, uint32_t within_ms)
{
    /* The other half is for sending a long answer. A replay may end with the query. */
    uint32_t limit = ctx->offline ? 0 : RTE_MIN(within_ms / 2, (uint32_t)RESPONSE_DELAY_MAX_MS);
    uint64_t due_ms = ctx->now_ms + random_below(ctx, limit);

    state->round_ms = has_round(state) ? RTE_MIN(state->round_ms, due_ms) : due_ms;
    state->queried = true;
    ctx->hops->mld.due_ms = 0;
    mld_work(ctx);
}

static void answer(struct worker_ctx *ctx, unsigned port, const struct mld_query *query)
{
    const struct port_groups *groups = &ctx_port(ctx, port)->groups;
    struct mld_port *state = &ctx->hops->mld.ports[port];

    if (query->version1)
        state->version1_until_ms = ctx->now_ms + OLDER_QUERIER_PRESENT_MS;
    if (query->scope == MLD_ALL_GROUPS)
        answer_general(ctx, state, query->within_ms);
    else if (query->scope == MLD_ONE_GROUP && port_has_joined(groups, query->group))
        report(ctx, port, MLD_STILL_JOINED, &query->group, 1);
}

void mld_receive(struct worker_ctx *ctx, const struct packet *packet)
{
    unsigned port = packet_meta(packet->mbuf)->port;
    struct mld_query query;

    if (!mld_parse(packet, &query)) {
        packet_drop(ctx, packet->mbuf, DROP_MALFORMED);
    } else if (ctx->worker != 0) {
        packet_hand_off(ctx, 0, packet->mbuf);
    } else {
        packet_consume(ctx, packet->mbuf, "MLD query");
        answer(ctx, port, &query);
    }
}
