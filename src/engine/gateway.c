#include "gateway.h"

#include "weir/net/rewrite.h"

#include "answer.h"
#include "forward.h"
#include "ledger.h"
#include "lifetime.h"
#include "mapping.h"
#include "opening.h"
#include "source.h"

static bool listed(const struct prefix_table *table, const struct addr *addr)
{
    return prefix_table_find(table, addr) != PREFIX_NONE;
}

static const struct nat_rule *nat64_rule(const struct snapshot *snapshot, const struct tuple *tuple)
{
    struct prefix_cursor cursor = {0};

    for (uint32_t index;
         (index = prefix_table_next(snapshot->nat64_table, &tuple->dst, &cursor)) != PREFIX_NONE;) {
        const struct nat_rule *rule = &snapshot->nat_rules[index];

        if (!rule->from || listed(rule->from, &tuple->src))
            return rule;
    }
    return NULL;
}

/* `length` is that of the prefix that matched. */
static const struct nat_rule *snat_rule(const struct snapshot *snapshot, const struct tuple *tuple,
                                        unsigned egress, unsigned *length)
{
    struct prefix_cursor cursor = {0};

    for (uint32_t index;
         (index = prefix_table_next(snapshot->snat_table, &tuple->src, &cursor)) != PREFIX_NONE;) {
        const struct nat_rule *rule = &snapshot->nat_rules[index];

        *length = prefix_written_length(&(struct prefix){tuple->src, cursor.length});
        if (rule->options.out == egress)
            return listed(rule->except, &tuple->dst) ? NULL : rule;
    }
    return NULL;
}

bool gateway_covers(const struct engine *engine, const struct tuple *tuple)
{
    const struct snapshot *snapshot = engine->snapshot;
    const struct route *route = snapshot_route(snapshot, &tuple->dst);
    unsigned length;

    return nat64_rule(snapshot, tuple) ||
           (route && snat_rule(snapshot, tuple, route->port, &length));
}

static enum drop check_embedded(const struct engine *engine, const struct nat_rule *rule,
                                const struct tuple *tuple)
{
    struct addr remote = addr_extract(&rule->options.prefix, &tuple->dst);

    /* A source within the prefix would let packets circle (RFC 6146). */
    if (!addr_is_unicast(&remote) || prefix_contains(&rule->options.prefix, &tuple->src))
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
    const struct nat_rule *rule =
        destination->is_ours ? NULL : nat64_rule(snapshot, &packet->tuple);
    unsigned length = 0;
    enum drop verdict = DROP_NO_ROUTE;

    if (parcel->loops)
        return false;
    if (!rule)
        rule = snat_rule(snapshot, &packet->tuple, destination->egress, &length);
    /* Under `from: 0.0.0.0/0` everyone is a source, but what comes from `out` is no hairpin. */
    if (rule && destination->pool && parcel->port == destination->egress && !length)
        return false;
    if (rule)
        verdict = admit(engine, rule, packet);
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

    /* Backends learn that their connection has gone. The outside learns nothing (RFC 5382). */
    if (!from_outside || !opening_is_possible(packet)) {
        if (pool->has_services && !from_outside)
            answer_stray(engine, packet, false);
        ledger_drop(engine, packet->mbuf, DROP_NO_FLOW);
        return;
    }
    if (pool->filtering == FILTERING_ADDRESS_AND_PORT_DEPENDENT) {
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
