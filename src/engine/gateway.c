#include "gateway.h"

#include "weir/net/rewrite.h"

#include "answer.h"
#include "forward.h"
#include "ledger.h"
#include "lifetime.h"
#include "mapping.h"
#include "opening.h"
#include "quarantine.h"
#include "source.h"

static bool listed(const struct prefix_table *table, const struct addr *addr)
{
    return prefix_table_find(table, addr) != PREFIX_NONE;
}

/* Whether a prefix other than that of everyone holds the address. */
static bool named(const struct prefix_table *table, const struct addr *addr)
{
    struct prefix_cursor cursor = {0};

    return table && prefix_table_next(table, addr, &cursor) != PREFIX_NONE &&
           prefix_written_length(&(struct prefix){*addr, cursor.length});
}

struct claim {
    const struct nat_rule *rule;
    bool by_name; /* and not as one of everyone */
};

/* For an outsider, a rule that names it comes before one for everyone. */
static struct claim nat64_rule(const struct snapshot *snapshot, const struct tuple *tuple,
                               bool from_outside)
{
    struct prefix_cursor cursor = {0};
    struct claim first = {0};

    for (uint32_t index;
         (index = prefix_table_next(snapshot->nat64_table, &tuple->dst, &cursor)) != PREFIX_NONE;) {
        const struct nat_rule *rule = &snapshot->nat_rules[index];
        struct claim claim = {rule, named(rule->from, &tuple->src)};

        if (rule->from && !listed(rule->from, &tuple->src))
            continue;
        if (claim.by_name || !from_outside)
            return claim;
        first = first.rule ? first : claim;
    }
    return first;
}

static struct claim snat_rule(const struct snapshot *snapshot, const struct tuple *tuple,
                              unsigned egress)
{
    struct prefix_cursor cursor = {0};

    for (uint32_t index;
         (index = prefix_table_next(snapshot->snat_table, &tuple->src, &cursor)) != PREFIX_NONE;) {
        const struct nat_rule *rule = &snapshot->nat_rules[index];

        if (rule->options.out == egress)
            return (struct claim){
                listed(rule->except, &tuple->dst) ? NULL : rule,
                prefix_written_length(&(struct prefix){tuple->src, cursor.length})};
    }
    return (struct claim){0};
}

bool gateway_covers(const struct engine *engine, const struct tuple *tuple)
{
    const struct snapshot *snapshot = engine->snapshot;
    const struct route *route = snapshot_route(snapshot, &tuple->dst);

    return nat64_rule(snapshot, tuple, false).rule ||
           (route && snat_rule(snapshot, tuple, route->port).rule);
}

static enum drop check_embedded(const struct engine *engine, const struct nat_rule *rule,
                                const struct tuple *tuple)
{
    struct addr remote = addr_extract(&rule->options.prefix, &tuple->dst);

    /* A source within the prefix would let packets circle (RFC 6146). */
    if (!addr_is_unicast(&remote) || addr_is_ipv4_link_local(&remote) ||
        prefix_contains(&rule->options.prefix, &tuple->src))
        return DROP_BAD_ADDRESS;
    if (listed(rule->except, &remote))
        return DROP_NO_RULE;
    if (snapshot_owns(engine->snapshot, &remote))
        return DROP_NONE;

    const struct route *route = snapshot_route(engine->snapshot, &remote);

    return !route ? DROP_NO_ROUTE : route->port != rule->options.out ? DROP_NO_RULE : DROP_NONE;
}

static enum drop map_out(struct engine *engine, struct flow *flow, const struct nat_rule *rule,
                         const struct tuple *original)
{
    const struct nat_options *options = &rule->options;
    struct tuple reply;

    if (!mapping_reply_for(rule, original, &reply))
        return DROP_PORTS_EXHAUSTED;
    if (options->mapping == MAPPING_PER_DESTINATION && !options->host_flows && !options->host_ports)
        return source_choose(engine, flow, reply);
    return opening_ask(
        engine, flow, mapping_owner(engine, &reply.dst),
        &(struct message){.kind = MESSAGE_MAP_OUT, .id = rule->id, .tuple = *original});
}

static enum drop admit(struct engine *engine, const struct nat_rule *rule, struct packet *packet)
{
    enum drop verdict =
        rule->options.nat64 ? check_embedded(engine, rule, &packet->tuple) : DROP_NONE;

    if (verdict != DROP_NONE)
        return verdict;
    if (addr_is_ipv4_link_local(&packet->tuple.dst) &&
        !snapshot_owns(engine->snapshot, &packet->tuple.dst))
        return DROP_BAD_ADDRESS;
    if (!routes_back(engine, packet, &packet->tuple.src))
        return DROP_REVERSE_PATH;
    if (!opening_is_possible(packet)) {
        answer_stray(engine, packet, false);
        return packet->trackable ? DROP_NO_FLOW : DROP_UNTRANSLATABLE;
    }

    struct flow *flow = opening_begin(engine, packet, rule->id);

    if (flow)
        opening_finish(engine, flow, packet, map_out(engine, flow, rule, &packet->tuple));
    return DROP_NONE;
}

bool gateway_admit(struct engine *engine, struct packet *packet,
                   const struct destination *destination)
{
    const struct snapshot *snapshot = engine->snapshot;
    const struct parcel *parcel = parcel_of(packet->mbuf);
    bool from_outside = engine_port(engine, parcel->port)->faces_outside;
    struct claim claim = {0};
    enum drop verdict = DROP_NO_ROUTE;

    if (parcel->loops)
        return false;
    if (!destination->is_ours)
        claim = nat64_rule(snapshot, &packet->tuple, from_outside);
    if (!claim.rule)
        claim = snat_rule(snapshot, &packet->tuple, destination->egress);

    /* A rule for everyone is for everyone inside. It would relay for the Internet otherwise. */
    bool outsider = claim.rule && !claim.by_name && from_outside;

    if (outsider && destination->pool)
        return false;
    if (outsider)
        verdict =
            routes_back(engine, packet, &packet->tuple.src) ? DROP_NO_RULE : DROP_REVERSE_PATH;
    else if (claim.rule)
        verdict = admit(engine, claim.rule, packet);
    else if (destination->is_ours || destination->route ||
             !listed(snapshot->snat_table, &packet->tuple.src))
        return false;
    if (verdict != DROP_NONE)
        ledger_drop(engine, packet->mbuf, verdict);
    return true;
}

void gateway_admit_inbound(struct engine *engine, struct packet *packet, const struct pool *pool)
{
    const struct parcel *parcel = parcel_of(packet->mbuf);
    bool from_outside = pool->out != PORT_NONE && (parcel->port == pool->out || parcel->loops);

    if (packet->kind == KIND_UDP)
        quarantine_stray(engine, &packet->tuple, pool->has_services && !from_outside);
    /* Backends learn that their connection has gone. The outside learns nothing (RFC 5382). */
    if (!from_outside || !opening_is_possible(packet)) {
        if (pool->has_services && !from_outside)
            answer_stray(engine, packet, false);
        ledger_drop(engine, packet->mbuf, DROP_NO_FLOW);
        return;
    }
    if (pool->filtering == FILTERING_ADDRESS_AND_PORT_DEPENDENT ||
        addr_is_ipv4_link_local(&packet->tuple.src)) {
        ledger_drop(engine, packet->mbuf, DROP_FILTERED);
        return;
    }

    struct flow *flow = opening_begin(engine, packet, ID_NONE);
    struct message request = {.kind = MESSAGE_MAP_IN, .tuple = packet->tuple};

    if (!flow)
        return;
    flow->inbound = true;
    opening_finish(engine, flow, packet,
                   opening_ask(engine, flow, mapping_owner(engine, &packet->tuple.dst), &request));
}

enum drop gateway_mapped(struct engine *engine, struct flow *flow, const struct message *answer)
{
    /* First, because giving the lease back takes the remote address from it. */
    if (!flow_set_tuple(&engine->flows, flow, REPLY, &answer->tuple) ||
        !engine_target(engine, answer->id)->rule)
        return DROP_FLOW_ENDED;
    if (flow->inbound) {
        flow_assign(engine, flow, answer->id, ID_NONE);
        flow_guard(engine, flow, REPLY, &answer->tuple.src);
    }
    return source_choose(engine, flow, answer->tuple);
}
