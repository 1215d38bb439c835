#include "stateless.h"

#include "weir/net/rewrite.h"

#include "engine/balance/service.h"
#include "engine/core/packet_count.h"
#include "engine/output/output.h"
#include "engine/pipeline/slowpath.h"
#include "engine/setup/flow_setup.h"
#include "engine/setup/port_alloc.h"
#include "engine/setup/steps.h"
#include "forward.h"

/* An inside prefix may have a rule for each way out. With PORT_NONE, any will do. */
static inline const struct static_options *rule_in(const struct engine *engine,
                                                   const struct prefix_table *table,
                                                   const struct addr *addr, unsigned out)
{
    const struct static_options *rules = engine->snapshot->static_rules;
    struct prefix_cursor cursor = {0};
    uint32_t index = prefix_table_find(table, addr);

    if (out == PORT_NONE || index == PREFIX_NONE)
        return index == PREFIX_NONE ? NULL : &rules[index];
    while ((index = prefix_table_next(table, addr, &cursor)) != PREFIX_NONE)
        if (rules[index].out == out)
            return &rules[index];
    return NULL;
}

/* Whether a rule would translate the router's own packets to where its error goes. */
static bool is_hidden(const struct engine *engine, const struct addr *router,
                      const struct addr *destination, unsigned egress)
{
    return snat_covers(engine, &(struct tuple){.src = *router, .dst = *destination}) ||
           rule_in(engine, engine->snapshot->static_inside_table, router, egress);
}

/* An inside router that has an outside address of its own keeps its identity (RFC 5508). */
static struct addr sender_of(const struct engine *engine, const struct packet *error,
                             const struct tuple *to, unsigned egress)
{
    const struct snapshot *snapshot = engine->snapshot;
    const struct static_options *target =
        rule_in(engine, snapshot->static_outside_table, &to->src, PORT_NONE);
    struct addr router = packet_src(error);
    const struct static_options *rule =
        rule_in(engine, snapshot->static_inside_table, &router, target ? target->out : egress);

    if (rule && addr_move(&router, &rule->outside, rule->checksum_neutral))
        return router;
    return is_hidden(engine, &router, &to->dst, egress) ? to->src : error_sender(error, to);
}

static bool readdress(const struct engine *engine, struct packet *packet, const struct tuple *to,
                      unsigned egress)
{
    if (packet->kind == KIND_ICMP_ERROR) {
        struct addr sender = sender_of(engine, packet, to, egress);

        return packet_rewrite_error(packet, to, &sender, 0);
    }
    /* A redirect, or a piece of an error: its quote would leave untranslated. */
    if (packet_quotes_another(packet))
        return false;
    packet_readdress(packet, &to->src, &to->dst);
    return true;
}

void stateless_send(struct engine *engine, struct packet *packet, struct way way,
                    const struct tuple *to, const char *note)
{
    if (!way.hop) {
        packet_drop(engine, packet->mbuf, way.refusal);
        return;
    }
    if ((way.hop->state != HOP_HOST && !output_check_ttl(engine, packet)) ||
        !output_check_size(engine, packet, way.hop, packet->family, 0))
        return;
    if (to && !readdress(engine, packet, to, way.hop->key.number)) {
        packet_drop(engine, packet->mbuf, DROP_UNTRANSLATABLE);
        return;
    }
    output_pass(engine, packet, way.hop);
    output_packet(engine, way.hop, packet, ID_NONE, note);
}

/* The target's replies would not pass `out`, so only a flow can translate them back. */
static enum drop admit_insider(struct engine *engine, struct packet *packet, const struct tuple *to)
{
    if (!flow_setup_is_possible(packet))
        return packet->trackable ? DROP_NO_FLOW : DROP_UNTRANSLATABLE;

    struct flow *flow = flow_setup_begin(engine, packet, ID_NONE);

    if (flow)
        flow_setup_finish(engine, flow, packet,
                          dnat_redirect(engine, flow, tuple_reversed(to), true));
    return DROP_NONE;
}

/* A service has the packet's outside port, and would take the answers unless a flow does. */
static void admit_shadowed(struct engine *engine, struct packet *packet, const struct tuple *to)
{
    struct flow *flow = flow_setup_begin(engine, packet, ID_NONE);

    if (flow)
        flow_setup_finish(engine, flow, packet, source_choose(engine, flow, tuple_reversed(to)));
}

struct plan {
    const struct static_options *by_source, *by_destination;
    bool from_insider;
    bool shadowed;
    bool beyond_flows;
    struct tuple to;
    const struct route *route; /* NULL also for a hairpin to a pool */
    enum drop refusal;
};

static void prefer_way_out(const struct engine *engine, const struct packet *packet,
                           struct plan *plan, unsigned out)
{
    if (!plan->by_source || plan->by_source->out == out)
        return;

    const struct static_options *other =
        rule_in(engine, engine->snapshot->static_inside_table, &packet->tuple.src, out);

    plan->by_source = other ? other : plan->by_source;
}

static void plan_inbound(const struct engine *engine, const struct packet *packet,
                         struct plan *plan)
{
    const struct static_options *rule = plan->by_destination;
    const struct packet_meta *meta = packet_meta(packet->mbuf);

    prefer_way_out(engine, packet, plan, rule->out);
    if (!addr_move(&plan->to.dst, &rule->inside, rule->checksum_neutral))
        plan->refusal = DROP_UNTRANSLATABLE;
    else if (site_is_ours(snapshot_site(engine->snapshot, &plan->to.dst)))
        plan->refusal = DROP_NO_RULE;
    plan->route = snapshot_route(engine->snapshot, &plan->to.dst);
    if (!plan->route)
        plan->refusal = DROP_NO_ROUTE;
    plan->from_insider = !plan->by_source && !meta->loops &&
                         (meta->port != rule->out || meta->flags & META_FROM_HOST ||
                          (plan->route && plan->route->port == rule->out &&
                           shares_subnet(engine, &packet->tuple.src, &plan->to.dst)));
    plan->beyond_flows = !plan->by_source && !plan->from_insider &&
                         !snapshot_site(engine->snapshot, &packet->tuple.dst);
}

static bool plan_outbound(const struct engine *engine, const struct packet *packet,
                          struct plan *plan)
{
    const struct tuple *tuple = &packet->tuple;
    struct destination destination =
        destination_of(engine, tuple, snapshot_site(engine->snapshot, &tuple->dst));

    plan->route = destination.route;
    plan->beyond_flows = !destination.is_ours && !snapshot_site(engine->snapshot, &tuple->src) &&
                         !class_cache_has_several_rules(engine->snapshot, &tuple->src);
    if (destination.egress == PORT_NONE)
        return false;
    prefer_way_out(engine, packet, plan, destination.egress);
    if (destination.route && addr_is_ipv4_link_local(&tuple->dst))
        plan->refusal = DROP_BAD_ADDRESS;
    /* A NAT64 prefix only seems to lie behind the default route. */
    return plan->by_source->out == destination.egress &&
           prefix_table_find(engine->snapshot->nat64_table, &tuple->dst) == PREFIX_NONE;
}

bool stateless_covers(const struct engine *engine, const struct addr *source)
{
    return rule_in(engine, engine->snapshot->static_inside_table, source, PORT_NONE);
}

bool stateless_covers_way(const struct engine *engine, const struct addr *source, unsigned out)
{
    return rule_in(engine, engine->snapshot->static_inside_table, source, out);
}

bool stateless_maps(const struct engine *engine, const struct addr *outside,
                    const struct addr *inside)
{
    const struct static_options *rule =
        rule_in(engine, engine->snapshot->static_outside_table, outside, PORT_NONE);
    struct addr mapped = *outside;

    return rule && addr_move(&mapped, &rule->inside, rule->checksum_neutral) &&
           addr_equal(&mapped, inside);
}

static enum drop plan_source(const struct engine *engine, const struct packet *packet,
                             struct plan *plan)
{
    const struct static_options *rule = plan->by_source;

    if ((rule || snapshot_is_snat_source(engine->snapshot, &packet->tuple.src)) &&
        !routes_back(engine, packet, &packet->tuple.src))
        return DROP_REVERSE_PATH;
    if (rule && !addr_move(&plan->to.src, &rule->outside, rule->checksum_neutral))
        return DROP_UNTRANSLATABLE;

    const struct site *site = rule ? snapshot_site(engine->snapshot, &plan->to.src) : NULL;

    plan->beyond_flows &= !site;
    plan->shadowed = site && packet->trackable &&
                     site_service(site, packet->tuple.protocol, ntohs(packet->tuple.src_port));
    return DROP_NONE;
}

static const struct static_options *rule_at(const struct engine *engine, uint32_t index)
{
    return index == PREFIX_NONE ? NULL : &engine->snapshot->static_rules[index];
}

/* Takes what the inside and outside tables give. False if no rule claims the packet. */
static bool make_plan(const struct engine *engine, const struct packet *packet,
                      const uint32_t rules[2], struct plan *plan)
{
    *plan = (struct plan){
        .by_source =
            packet_meta(packet->mbuf)->flags & META_FROM_HOST ? NULL : rule_at(engine, rules[0]),
        .by_destination = rule_at(engine, rules[1]),
        .to = packet->tuple,
        .refusal = DROP_NONE,
    };
    if (plan->by_destination)
        plan_inbound(engine, packet, plan);
    else if (!plan->by_source || !plan_outbound(engine, packet, plan))
        return false;
    if (plan->refusal == DROP_NONE)
        plan->refusal = plan_source(engine, packet, plan);
    return true;
}

static bool look_up_plan(const struct engine *engine, const struct packet *packet,
                         struct plan *plan)
{
    const struct snapshot *snapshot = engine->snapshot;
    const uint32_t rules[] = {
        prefix_table_find(snapshot->static_inside_table, &packet->tuple.src),
        prefix_table_find(snapshot->static_outside_table, &packet->tuple.dst)};

    return make_plan(engine, packet, rules, plan);
}

bool stateless_try_rules(struct engine *engine, struct packet *packet, bool flows_ruled_out)
{
    struct plan plan;

    if (!look_up_plan(engine, packet, &plan) ||
        !(flows_ruled_out || (plan.beyond_flows && !(engine->statics_wait && packet->trackable))))
        return false;
    if (plan.refusal == DROP_NONE && plan.from_insider)
        plan.refusal = admit_insider(engine, packet, &plan.to);
    else if (plan.refusal == DROP_NONE && plan.shadowed && flow_setup_is_possible(packet))
        admit_shadowed(engine, packet, &plan.to);
    else if (plan.refusal == DROP_NONE)
        stateless_send(engine, packet,
                       plan.route ? hop_by_route(engine, plan.route, &plan.to.dst)
                                  : hop_towards(engine, &plan.to.dst),
                       &plan.to, "static NAT");
    if (plan.refusal != DROP_NONE)
        packet_drop(engine, packet->mbuf, plan.refusal);
    return true;
}

bool stateless_would_translate(const struct engine *engine, const struct packet *packet)
{
    struct plan plan;

    return engine->snapshot->static_rule_count && look_up_plan(engine, packet, &plan) &&
           !plan.from_insider && !plan.shadowed;
}

static bool forwards_anywhere(const struct engine *engine, const struct port *port)
{
    return memchr(port->forwards_to, true, engine->snapshot->port_count);
}

/* With no way back for a direct connection, a backend's segments can only be left from a flow. */
static bool is_stray_reply(const struct engine *engine, const struct packet *packet,
                           unsigned egress)
{
    const struct site *site = snapshot_site(engine->snapshot, &packet->tuple.src);

    return site && site->dnat_backend && packet->kind == KIND_TCP && !packet_is_syn(packet) &&
           !engine_port(engine, egress)->forwards_to[packet_meta(packet->mbuf)->port];
}

bool has_forged_inside_source(const struct engine *engine, const struct packet *packet)
{
    struct addr source = packet_src(packet);

    return is_inside(engine, &source) && !routes_back(engine, packet, &source);
}

static enum drop check_forwarding(const struct engine *engine, const struct packet *packet,
                                  const struct route *route)
{
    const struct port *port = engine_port(engine, packet_meta(packet->mbuf)->port);

    if (!route)
        return forwards_anywhere(engine, port) ? DROP_NO_ROUTE : DROP_NO_RULE;
    if (is_stray_reply(engine, packet, route->port))
        return DROP_NO_FLOW;
    if (!port->forwards_to[route->port])
        return DROP_NO_RULE;
    if (has_forged_source(engine, packet))
        return DROP_REVERSE_PATH;
    return addr_is_ipv4_link_local(&packet->tuple.dst) ? DROP_BAD_ADDRESS : DROP_NONE;
}

/* The rules have seen only what an ICMP error quotes, and not who sent it. */
static void forward_error(struct engine *engine, struct packet *error, const struct route *route)
{
    struct addr router = packet_src(error);
    struct tuple tuple = error->tuple;

    if (addr_is_routable(&router))
        stateless_send(engine, error, hop_by_route(engine, route, &tuple.dst),
                       is_hidden(engine, &router, &tuple.dst, route->port) ? &tuple : NULL,
                       "forwarding");
    else
        packet_drop(engine, error->mbuf, DROP_BAD_ADDRESS);
}

void stateless_forward(struct engine *engine, struct packet *packet, const struct route *route)
{
    enum drop verdict = check_forwarding(engine, packet, route);

    if (verdict != DROP_NONE)
        packet_drop(engine, packet->mbuf, verdict);
    else if (packet->kind == KIND_ICMP_ERROR)
        forward_error(engine, packet, route);
    else
        stateless_send(engine, packet, hop_by_route(engine, route, &packet->tuple.dst), NULL,
                       "forwarding");
}
