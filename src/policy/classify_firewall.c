/* What the firewall makes of the verdict of the other rules. */
#include "weir/net/rewrite.h"

#include "classify_private.h"

static struct initiator client_of(const struct classify_key *key)
{
    return key->looped ? *key->client : (struct initiator){key->tuple->src, key->port};
}

/* Returns true if the rule, which may be NULL, denies. */
static bool apply(const struct firewall_rule *rule, struct verdict *verdict)
{
    verdict->firewall_rule = rule;
    if (!firewall_denies(rule))
        return false;
    verdict->refusal = DROP_FIREWALL;
    verdict->resets = verdict->stateless = false;
    return true;
}

const struct firewall_rule *firewall_bars_service(const struct snapshot *snapshot,
                                                  const struct service *service,
                                                  struct initiator client, uint32_t protocol,
                                                  be16 port)
{
    const struct firewall_rule *rule = NULL;

    for (uint32_t i = 0; i < service->firewall_sample_count; i++) {
        const struct endpoint *backend = &service->firewall_samples[i];
        const struct route *route = snapshot_route(snapshot, &backend->addr);

        if (!service_joins(service, &client.addr, &backend->addr))
            continue;
        if (!route || snapshot_owns(snapshot, &backend->addr))
            return NULL;
        rule = firewall_match(
            snapshot->firewall,
            &(struct crossing){client.port, route->port, &client.addr, &backend->addr, protocol,
                               .port = backend->port ? htons(backend->port) : port});
        if (!firewall_denies(rule))
            return NULL;
    }
    return rule;
}

/*
 * A service's flow is judged once it has a backend. Before that, a client that no backend may have
 * must get no answer, and no place in a table.
 */
static bool is_judged_early(const struct classify_key *key, const struct verdict *verdict)
{
    const struct service_options *options = &verdict->service->options;

    return verdict->action == ACTION_COOKIE || !key->opens || key->looped ||
           options->persistence.timeout_ms || options->source_rate.rate;
}

static __rte_noinline void to_service(const struct snapshot *snapshot,
                                      const struct classify_key *key, struct verdict *verdict)
{
    apply(firewall_bars_service(snapshot, verdict->service, client_of(key), key->tuple->protocol,
                                key->tuple->dst_port),
          verdict);
}

static __rte_noinline void by_nat_rule(const struct snapshot *snapshot,
                                       const struct classify_key *key, struct verdict *verdict)
{
    const struct nat_options *options = &verdict->rule->options;
    const struct tuple *tuple = key->tuple;
    struct addr remote = options->nat64 ? addr_extract(&options->prefix, &tuple->dst) : tuple->dst;

    /* A hairpin is judged where it leaves. */
    if (!snapshot_owns(snapshot, &remote))
        apply(firewall_match(snapshot->firewall,
                             &(struct crossing){key->port, options->out, &tuple->src, &remote,
                                                tuple->protocol, tuple->dst_port,
                                                options->nat64 ? &tuple->dst : NULL}),
              verdict);
}

static bool has_rule_for_replies(const struct snapshot *snapshot, const struct crossing *way,
                                 const struct tuple *tuple)
{
    return firewall_match(snapshot->firewall,
                          &(struct crossing){way->to, way->from, way->dst, way->src, way->protocol,
                                             .port = tuple->src_port});
}

/* For static NAT and plain routing, which keep no state until a rule has a say. */
static __rte_noinline void by_route(const struct snapshot *snapshot, const struct classify_key *key,
                                    struct verdict *verdict)
{
    const struct tuple *tuple = key->tuple;
    struct initiator client = client_of(key);
    struct crossing way = {client.port,      verdict->route->port, &client.addr,
                           &verdict->to.dst, tuple->protocol,      .port = tuple->dst_port};
    const struct firewall_rule *rule = firewall_match(snapshot->firewall, &way);
    bool opens = key->opens || (key->kind == KIND_OTHER && tuple_is_portless(tuple));

    if (apply(rule, verdict) || key->looped || action_opens_flow(verdict->action))
        return;
    if (!rule && (verdict->refusal != DROP_NONE || !has_rule_for_replies(snapshot, &way, tuple)))
        return;
    verdict->stateless = false;
    if (opens)
        classify_as_routed(snapshot, key, verdict);
    else if (verdict->refusal != DROP_NONE)
        verdict->refusal = DROP_NO_FLOW;
}

/* Only the whole datagram shows its ports, and whether it has a flow. */
static __rte_noinline void of_fragment(const struct snapshot *snapshot,
                                       const struct classify_key *key, struct verdict *verdict)
{
    if (verdict->route && (verdict->refusal != DROP_NONE ||
                           firewall_spans(snapshot->firewall, key->port, verdict->route->port)))
        *verdict = (struct verdict){ACTION_REASSEMBLE, .refusal = DROP_NONE};
}

/* The other refusals say more than that no rule allows the packet. */
static bool is_open_to_rules(const struct verdict *verdict)
{
    return verdict->refusal == DROP_NONE || verdict->refusal == DROP_NO_FLOW ||
           verdict->refusal == (verdict->action == ACTION_FORWARD ? DROP_NO_RULE
                                : verdict->action == ACTION_SNAT  ? DROP_UNTRANSLATABLE
                                                                  : DROP_NONE);
}

void classify_firewall(const struct snapshot *snapshot, const struct classify_key *key,
                       struct verdict *verdict)
{
    enum action action = verdict->action;

    if (key->from_host || (key->looped && !key->client) || !is_open_to_rules(verdict))
        return;
    if (key->fragment)
        of_fragment(snapshot, key, verdict);
    else if (verdict->service && key->kind != KIND_ICMP_ERROR) {
        if (is_judged_early(key, verdict))
            to_service(snapshot, key, verdict);
    } else if (action == ACTION_SNAT)
        by_nat_rule(snapshot, key, verdict);
    else if (verdict->route && (action == ACTION_FORWARD || action == ACTION_STATIC ||
                                action == ACTION_STATIC_HAIRPIN || action == ACTION_TRACK))
        by_route(snapshot, key, verdict);
}
