/*
 * An explanation goes from worker to worker as the packet and its requests would. Each step is
 * short, and runs on the thread of the worker whose tables it reads.
 */
#include "weir/engine/explain.h"

#include "weir/base/alloc.h"
#include "weir/policy/routes.h"

#include "engine/forward/forward.h"
#include "engine/handoff/dry_run.h"
#include "engine/handoff/stub.h"
#include "engine/neighbor/arp_nd.h"
#include "engine/pipeline/pipeline.h"
#include "engine/setup/flow_firewall.h"
#include "engine/setup/flow_setup.h"
#include "engine/synproxy/protect.h"

enum step { STEP_ARRIVE, STEP_LOOK_UP, STEP_ADMIT, STEP_SERVE, STEP_RESUME, STEP_NONE };

struct explainer {
    enum step step;
    unsigned worker;
    struct tuple tuple; /* the packet's, as far as it has been translated */
    enum packet_kind kind;
    struct packet_meta meta;
    struct hairpin hairpin; /* if its metadata says so */
    struct flow *flow;      /* a record of the admitting worker's, which no index or timer knows */
    struct dry_run dry_run;
    /* What each worker's choices so far would have left behind. */
    struct choices {
        struct random random;
        struct scans scans;
    } choices[WORKERS_MAX];
    uint64_t visited;
    struct explanation result;
};

static void go(struct explainer *explainer, enum step step, unsigned worker)
{
    explainer->step = step;
    explainer->worker = worker;
}

static void go_to_owner(const struct worker_ctx *ctx, struct explainer *explainer, enum step step)
{
    go(explainer, step, ownership_of(ctx->ownership, &explainer->tuple));
}

static void name_owner(struct explanation *result, uint32_t id)
{
    result->id = id == ID_NONE ? result->id : id;
}

/* Returns why the packet is dropped, if the rule denies it. */
static enum drop name_firewall_rule(struct explanation *result, const struct firewall_rule *rule)
{
    result->firewall_rule = rule ? rule->id : result->firewall_rule;
    return firewall_denies(rule) ? DROP_FIREWALL : DROP_NONE;
}

static const struct hairpin *hairpin_noted(const struct explainer *explainer)
{
    return explainer->meta.flags & META_HAIRPIN ? &explainer->hairpin : NULL;
}

/* `side` is that of the flow which it has passed, or SIDES for none. */
static enum drop turn_back_in(const struct worker_ctx *ctx, struct explainer *explainer,
                              enum side side)
{
    if (!explainer->meta.loops) {
        explainer->meta.flags |= META_HAIRPIN;
        explainer->hairpin.side = side;
    }
    if (++explainer->meta.loops > LOOPS_MAX)
        return DROP_BAD_ADDRESS;
    go_to_owner(ctx, explainer, STEP_LOOK_UP);
    return DROP_NONE;
}

static void view_neighbor(const struct worker_ctx *ctx, struct explained_path *path,
                          struct addr addr)
{
    const struct mac *fixed = snapshot_neighbor(ctx->snapshot, &addr);
    const struct hop *hop = hop_find(ctx, path->port, &addr);

    path->neighbor_known = fixed || (hop && hop->state <= HOP_STATIC);
    if (fixed)
        path->neighbor = (struct neighbor_view){addr, *fixed, path->port, .state = NEIGHBOR_STATIC};
    else
        path->neighbor =
            path->neighbor_known ? hop_view_of(ctx, hop) : (struct neighbor_view){.addr = addr};
}

static enum drop leave_by_route(const struct worker_ctx *ctx, struct explained_path *path,
                                const struct route *route, const struct addr *dst)
{
    path->routed_to = *dst;
    path->refusal = route_refusal(route, dst);
    if (path->refusal != DROP_NONE)
        return path->refusal;
    path->port = route->port;
    path->route = route;
    path->has_neighbor = true;
    view_neighbor(ctx, path, addr_is_unset(&route->via) ? *dst : route->via);
    return DROP_NONE;
}

/* Of a hairpin's two flows, the first is the one that faces the packet's source. */
static void follow_reply(const struct worker_ctx *ctx, struct explainer *explainer,
                         const struct flow *flow, enum side side)
{
    if (explainer->meta.loops || flow->flags & FLOW_ONE_WAY)
        return;

    struct egress egress = flow_egress(ctx, flow, side_other(side));

    if (egress.kind == EGRESS_ROUTE)
        leave_by_route(ctx, &explainer->result.back, egress.route, &egress.dst);
}

/* Without a route, weir answers a ping at the MAC that it came from. */
static void follow_stateless_reply(const struct worker_ctx *ctx, struct explainer *explainer,
                                   const struct classify_key *key, const struct verdict *verdict)
{
    const struct route *route = route_of_answer(ctx->snapshot, key->tuple, key->port);

    if (!key->looped && addr_is_routable(key->sender) &&
        (verdict->action != ACTION_PING || (route && !verdict->to_sender)))
        leave_by_route(ctx, &explainer->result.back, route, key->sender);
}

static enum drop follow_flow(const struct worker_ctx *ctx, struct explainer *explainer,
                             const struct flow *flow, enum side side)
{
    struct explanation *result = &explainer->result;
    struct egress egress = flow_egress(ctx, flow, side);
    const struct hairpin *hairpin = hairpin_noted(explainer);

    if (name_firewall_rule(result, hairpin ? firewall_rule_of_hairpin(ctx, flow, side, hairpin)
                                           : firewall_rule_of(ctx, flow)) != DROP_NONE)
        return DROP_FIREWALL;
    if (flow->hops[side] == HOP_BARRED)
        return DROP_NO_ROUTE;
    follow_reply(ctx, explainer, flow, side);
    if (!(flow->flags & FLOW_ONE_WAY))
        explainer->tuple = tuple_reversed((struct tuple[]){ctx_tuple(ctx, flow, side_other(side))});
    result->note = flow->state == STATE_TCP_CONNECTING ? "SYN to the backend" : flow_note(side);
    if (egress.kind == EGRESS_LOOP)
        return flow_is_tunnelled(flow, side) ? DROP_NO_ROUTE : turn_back_in(ctx, explainer, side);
    result->onward.port = flow->sender_port;
    result->onward.to_backend = side == ORIGINAL && ctx_target(ctx, flow->id)->backend;
    result->to_host = egress.kind == EGRESS_HOST;

    enum drop refusal = egress.kind == EGRESS_ROUTE
                            ? leave_by_route(ctx, &result->onward, egress.route, &egress.dst)
                            : DROP_NONE;

    if (refusal != DROP_NONE || !flow_is_tunnelled(flow, side))
        return refusal;
    return flow_tunnel(ctx, flow, result->onward.port, &explainer->tuple) ? DROP_NONE
                                                                          : DROP_NO_ROUTE;
}

static void show_flow(const struct worker_ctx *ctx, struct explanation *result,
                      const struct flow *flow)
{
    result->has_flow = true;
    result->flow_exists = flow->flags & FLOW_LIVE;
    result->flow = flow_view_of(ctx, flow);
    name_owner(result, flow->id);
}

static enum drop after_steps(struct worker_ctx *ctx, struct explainer *explainer, enum drop verdict)
{
    if (verdict == FLOW_SETUP_WAITS) {
        go(explainer, STEP_SERVE, explainer->dry_run.worker);
        return DROP_NONE;
    }
    name_owner(&explainer->result, explainer->flow->id);
    verdict = firewall_after_steps(ctx, explainer->flow, verdict);
    if (verdict == DROP_FIREWALL)
        explainer->result.firewall_rule = ctx->firewall.last;
    if (verdict == DROP_NONE) {
        show_flow(ctx, &explainer->result, explainer->flow);
        verdict = follow_flow(ctx, explainer, explainer->flow, ORIGINAL);
    }
    flow_table_give_back(&ctx->flows, explainer->flow);
    return verdict;
}

static enum drop open_dry_flow(struct worker_ctx *ctx, struct explainer *explainer,
                               const struct classify_key *key, const struct verdict *verdict)
{
    enum drop refusal = flow_setup_refusal(ctx, key, verdict);

    if (refusal != DROP_NONE)
        return refusal;

    struct flow *flow = explainer->flow =
        flows_have_room(ctx, flow_first_state(key)) ? flow_table_take(&ctx->flows) : NULL;

    if (!flow)
        return DROP_FLOW_TABLE_FULL;
    flow->id = verdict_id(verdict);
    flow->state = flow_first_state(key);
    flow->seen_ms = flow->created_ms = ctx->now_ms;
    return after_steps(ctx, explainer,
                       flow_set_tuple(&ctx->flows, flow, ORIGINAL, key->tuple)
                           ? flow_setup_begin(ctx, flow, key, verdict)
                           : DROP_FLOW_TABLE_FULL);
}

static enum drop admit(struct worker_ctx *ctx, struct explainer *explainer)
{
    struct explanation *result = &explainer->result;
    struct tuple tuple = explainer->tuple;
    struct classify_key key = classify_key_of(&tuple, explainer->meta.port);
    struct verdict verdict;

    key.kind = explainer->kind;
    key.opens &= explainer->kind != KIND_ECHO_REPLY;
    key.looped = explainer->meta.loops;
    key.client = hairpin_client(hairpin_noted(explainer));
    classify(ctx->snapshot, &key, &verdict);
    /* What follows is for the client's answer. */
    if (verdict.action == ACTION_COOKIE && verdict.refusal == DROP_NONE) {
        result->cookie = true;
        key.opens = false;
        classify(ctx->snapshot, &key, &verdict);
    } else if (verdict.refusal == DROP_NONE && protect_wants_cookie(ctx, &verdict)) {
        result->cookie = true;
        key.opens = false;
    }
    name_owner(result, verdict_id(&verdict));
    name_firewall_rule(result, verdict.firewall_rule);
    if (verdict.refusal != DROP_NONE)
        return verdict.refusal;
    if (action_opens_flow(verdict.action))
        return open_dry_flow(ctx, explainer, &key, &verdict);
    result->note = action_note(verdict.action);
    follow_stateless_reply(ctx, explainer, &key, &verdict);
    result->onward.port = key.port;
    result->to_host = verdict.action == ACTION_TO_HOST;
    if (verdict.action == ACTION_PING)
        result->fate = PACKET_CONSUMED;
    if (verdict.action == ACTION_PING || result->to_host)
        return DROP_NONE;
    explainer->tuple = verdict.to;
    return verdict.route ? leave_by_route(ctx, &result->onward, verdict.route, &verdict.to.dst)
                         : turn_back_in(ctx, explainer, SIDES);
}

/* On a connection that lives, the packet in question is the next that its side would send. */
static bool is_of_flow(const struct worker_ctx *ctx, enum packet_kind kind, struct match match)
{
    const struct flow *flow = match.flow;

    return !ping_goes_wrong_way(kind, match.side) &&
           !(match.side == ORIGINAL && flow_state_class(flow->state) == CLASS_CLOSED) &&
           !(is_reviewing(ctx) && flow_is_running(flow) &&
             validity_ends(flow_validity(ctx, flow), flow));
}

static enum drop look_up(struct worker_ctx *ctx, struct explainer *explainer)
{
    struct explanation *result = &explainer->result;
    struct match match = flow_table_find(&ctx->flows, &explainer->tuple);
    unsigned holder = match.flow ? WORKER_NONE : stub_worker(ctx, &explainer->tuple);

    if (holder != WORKER_NONE) {
        go(explainer, STEP_LOOK_UP, holder);
        return DROP_NONE;
    }
    if (!match.flow || !is_of_flow(ctx, explainer->kind, match)) {
        go_to_owner(ctx, explainer, STEP_ADMIT);
        return DROP_NONE;
    }
    show_flow(ctx, result, match.flow);

    enum drop refusal = flow_screen(ctx, match.flow, match.side, &explainer->meta);

    if (refusal != DROP_NONE)
        return refusal;
    if (flow_is_running(match.flow) && match.flow->state != STATE_TCP_CONNECTING)
        return follow_flow(ctx, explainer, match.flow, match.side);
    result->fate = PACKET_HELD;
    result->note = HELD_FOR_FLOW;
    return DROP_NONE;
}

/* Returns why the packet is dropped, if this step finds that it is. */
static enum drop take_step(struct worker_ctx *ctx, struct explainer *explainer, enum step step)
{
    struct message answer = explainer->dry_run.request;

    if (step == STEP_SERVE) {
        flow_setup_serve(ctx, explainer->result.worker, &explainer->dry_run.request);
        go(explainer, STEP_RESUME, explainer->result.worker);
        return DROP_NONE;
    }
    explainer->result.worker = ctx->worker;
    if (step == STEP_RESUME)
        return after_steps(ctx, explainer, flow_setup_resume(ctx, explainer->flow, &answer));
    if (step != STEP_ARRIVE)
        return (step == STEP_LOOK_UP ? look_up : admit)(ctx, explainer);
    go_to_owner(ctx, explainer, STEP_LOOK_UP);
    return DROP_NONE;
}

static struct choices swap_choices(struct worker_ctx *ctx, struct choices choices)
{
    struct choices before = {ctx->random, ctx->nat->scans};

    ctx->random = choices.random;
    ctx->nat->scans = choices.scans;
    return before;
}

void explainer_step(struct engine *engine, struct explainer *explainer)
{
    struct worker_ctx *ctx = &engine->ctx;
    struct explanation *result = &explainer->result;
    struct choices real = {ctx->random, ctx->nat->scans};
    enum step step = explainer->step;

    if (explainer->visited & 1ULL << ctx->worker)
        swap_choices(ctx, explainer->choices[ctx->worker]);
    explainer->visited |= 1ULL << ctx->worker;
    explainer->step = STEP_NONE;
    ctx->dry_run = &explainer->dry_run;
    result->reason = take_step(ctx, explainer, step);
    ctx->dry_run = NULL;
    explainer->choices[ctx->worker] = swap_choices(ctx, real);
    result->out = explainer->tuple;
    if (result->reason != DROP_NONE) {
        result->fate = PACKET_DROPPED;
        result->note = NULL;
    }
}

struct explainer *explainer_create(const struct tuple *tuple, unsigned port)
{
    struct explainer *explainer = xcalloc(1, sizeof(*explainer));

    explainer->tuple = *tuple;
    explainer->kind = tuple->protocol == IPPROTO_ICMP && tuple->dst_port
                          ? KIND_ECHO_REPLY
                          : classify_key_of(tuple, port).kind;
    explainer->hairpin = (struct hairpin){{tuple->src, port}, .src_port = tuple->src_port};
    explainer->meta.port = port;
    explainer->result.fate = PACKET_FORWARDED;
    explainer->result.onward.refusal = explainer->result.back.refusal = DROP_NONE;
    return explainer;
}

bool explainer_next(const struct explainer *explainer, unsigned *worker)
{
    *worker = explainer->worker;
    return explainer->step != STEP_NONE;
}

const struct explanation *explainer_result(const struct explainer *explainer)
{
    return &explainer->result;
}

bool explained_path_answers(struct engine *engine, struct explained_path *path, uint32_t within_ms)
{
    struct neighbor_query query = {path->neighbor.addr, path->port, .fresh_ms = within_ms};

    if (!ctx_has_port(&engine->ctx, path->port))
        return false;
    discovery_query(&engine->ctx, &query);
    view_neighbor(&engine->ctx, path, query.addr);
    return query.answered_ms_ago <= within_ms;
}
