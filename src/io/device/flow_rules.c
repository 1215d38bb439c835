/* Works out the rte_flow rules for the host's traffic, and keeps a card to them. */
#include "flow_rules.h"

#include <rte_errno.h>
#include <rte_flow.h>

#include "weir/base/list.h"

struct flow_rule {
    struct addr dst;                   /* unless it has an `ether_type` */
    uint16_t ether_type;               /* ARP's, LACP's or 0 */
    uint16_t vlan;                     /* or 0 */
    enum rte_flow_item_type transport; /* or 0 */
    struct rte_flow *flow;
};

/* What a rule looks for, or its mask. */
struct headers {
    struct rte_flow_item_eth eth;
    struct rte_flow_item_vlan vlan;
    struct rte_flow_item_ipv4 ipv4;
    struct rte_flow_item_ipv6 ipv6;
};

struct request {
    struct headers spec, mask;
    struct rte_flow_item pattern[5];
    struct rte_flow_action_queue queue;
    struct rte_flow_action actions[2];
};

static const struct rte_flow_attr ingress = {.ingress = 1};

#define ITEM(request, kind, header)                            \
    ((struct rte_flow_item){.type = RTE_FLOW_ITEM_TYPE_##kind, \
                            .spec = &(request)->spec.header,   \
                            .mask = &(request)->mask.header})

static struct rte_flow_item match_vlan(struct request *request, uint16_t vlan)
{
    request->spec.vlan.hdr.vlan_tci = htons(vlan);
    request->mask.vlan.hdr.vlan_tci = htons(VLAN_IDS - 1);
    return ITEM(request, VLAN, vlan);
}

/* Few drivers know the ARP item, so it goes by the type in the last header before. */
static void match_type(struct request *request, uint16_t type, bool tagged)
{
    if (tagged) {
        request->spec.vlan.hdr.eth_proto = htons(type);
        request->mask.vlan.hdr.eth_proto = UINT16_MAX;
    } else {
        request->spec.eth.hdr.ether_type = htons(type);
        request->mask.eth.hdr.ether_type = UINT16_MAX;
        request->pattern[0] = ITEM(request, ETH, eth);
    }
}

static struct rte_flow_item match_dst(struct request *request, const struct addr *dst)
{
    if (addr_family(dst) == IPV4) {
        request->spec.ipv4.hdr.dst_addr = dst->words[3];
        request->mask.ipv4.hdr.dst_addr = UINT32_MAX;
        return ITEM(request, IPV4, ipv4);
    }
    memcpy(&request->spec.ipv6.hdr.dst_addr, dst, sizeof(*dst));
    memset(&request->mask.ipv6.hdr.dst_addr, UINT8_MAX, sizeof(*dst));
    return ITEM(request, IPV6, ipv6);
}

/* All zero ends a list of items or actions. */
static void compose(struct request *request, const struct flow_rule *rule, uint16_t queue)
{
    struct rte_flow_item *next = request->pattern + 1;

    *request = (struct request){
        .pattern = {{.type = RTE_FLOW_ITEM_TYPE_ETH}},
        .queue = {queue},
        .actions = {{.type = RTE_FLOW_ACTION_TYPE_QUEUE, .conf = &request->queue}},
    };
    if (rule->vlan)
        *next++ = match_vlan(request, rule->vlan);
    if (rule->ether_type)
        match_type(request, rule->ether_type, rule->vlan != 0);
    else
        *next++ = match_dst(request, &rule->dst);
    next->type = rule->transport;
}

/* Any other answer says little, before the device has its queues. */
bool flow_rules_are_offered(uint16_t port)
{
    struct request request;
    struct rte_flow_error cause;

    compose(&request, &(struct flow_rule){.ether_type = RTE_ETHER_TYPE_ARP}, 0);
    return rte_flow_validate(port, &ingress, request.pattern, request.actions, &cause) != -ENOSYS;
}

static bool create(struct flow_rule *rule, uint16_t port, uint16_t queue, struct error *error)
{
    struct request request;
    struct rte_flow_error cause = {0};

    compose(&request, rule, queue);
    rule->flow = rte_flow_create(port, &ingress, request.pattern, request.actions, &cause);
    return rule->flow || fail(error, "the device refuses a rule for %s: %s",
                              rule->ether_type == RTE_ETHER_TYPE_ARP ? "ARP"
                              : rule->ether_type                     ? "LACP"
                                                                     : addr_text(&rule->dst).text,
                              cause.message ? cause.message : rte_strerror(rte_errno));
}

static struct flow_rule *find(const struct flow_rules *rules, const struct flow_rule *like)
{
    for (size_t i = 0; i < rules->count; i++)
        if (rules->items[i].vlan == like->vlan && rules->items[i].ether_type == like->ether_type &&
            rules->items[i].transport == like->transport &&
            addr_equal(&rules->items[i].dst, &like->dst))
            return &rules->items[i];
    return NULL;
}

static void want(struct flow_rules *rules, struct flow_rule rule)
{
    if (!find(rules, &rule))
        *APPEND(*rules) = rule;
}

static bool carries_more_than_the_host(const struct snapshot *snapshot, const struct addr *addr)
{
    const struct address_entry *entry = snapshot_address(snapshot, addr);

    return (entry && entry->listener_count) || snapshot_pool(snapshot, addr) ||
           prefix_table_find(snapshot->static_outside_table, addr) != PREFIX_NONE;
}

static void want_port(struct flow_rules *rules, const struct snapshot *snapshot,
                      const struct port *port)
{
    /* The first stands for any transport. */
    static const enum rte_flow_item_type transports[] = {
        RTE_FLOW_ITEM_TYPE_END, RTE_FLOW_ITEM_TYPE_TCP, RTE_FLOW_ITEM_TYPE_UDP};
    size_t transport_count = rules->by_protocol ? RTE_DIM(transports) : 1;
    uint16_t vlan = port->options.vlan;

    want(rules, (struct flow_rule){.ether_type = RTE_ETHER_TYPE_ARP, .vlan = vlan});
    for (uint32_t i = 0; i < port->address_count; i++) {
        const struct addr *addr = &port->addresses[i].addr;

        for (size_t n = 0; n < transport_count && !carries_more_than_the_host(snapshot, addr); n++)
            want(rules, (struct flow_rule){*addr, .vlan = vlan, .transport = transports[n]});
        if (addr_family(addr) == IPV6) {
            want(rules, (struct flow_rule){addr_solicited_node(addr), .vlan = vlan});
            want(rules, (struct flow_rule){port->link_local, .vlan = vlan});
        }
    }
}

static void take_over(struct flow_rules *wanted, struct flow_rules *old)
{
    for (size_t i = 0; i < old->count; i++) {
        struct flow_rule *same = find(wanted, &old->items[i]);

        if (same) {
            same->flow = old->items[i].flow;
            old->items[i].flow = NULL;
        }
    }
}

bool flow_rules_follow(struct flow_rules *rules, uint16_t port, uint16_t queue,
                       const struct snapshot *snapshot, unsigned device, struct error *error)
{
    struct flow_rules wanted = {.by_protocol = rules->by_protocol, .lacp = rules->lacp};

    /* Three of the switch's frames lost in a row would take a member out of the bond. */
    if (wanted.lacp)
        want(&wanted, (struct flow_rule){.ether_type = RTE_ETHER_TYPE_SLOW});
    for (uint32_t i = 0; i < snapshot->port_count; i++)
        if (snapshot->ports[i].options.device == device && snapshot->ports[i].has_host)
            want_port(&wanted, snapshot, &snapshot->ports[i]);
    take_over(&wanted, rules);
    flow_rules_clear(rules, port);
    *rules = wanted;
    for (size_t i = 0; i < rules->count; i++) {
        if (!rules->items[i].flow && !create(&rules->items[i], port, queue, error)) {
            flow_rules_clear(rules, port);
            return false;
        }
    }
    return true;
}

void flow_rules_clear(struct flow_rules *rules, uint16_t port)
{
    struct rte_flow_error cause;

    for (size_t i = 0; i < rules->count; i++)
        if (rules->items[i].flow)
            rte_flow_destroy(port, rules->items[i].flow, &cause);
    flow_rules_forget(rules);
}

void flow_rules_forget(struct flow_rules *rules)
{
    free(rules->items);
    rules->items = NULL;
    rules->count = 0;
}
