/*
 * A DNAT service's or NAT rule's home is the node on which it is active, and a pool address's is
 * the node whose share has it. While files differ about that, a peer keeps its flows under another
 * home, and this node must ask for those too.
 */
#include "weir/net/keyed_hash.h"

#include "state.h"

static uint32_t home_of(const struct snapshot *snapshot, const uint8_t *numbers, uint32_t id)
{
    const struct target *target = &snapshot->targets[id < snapshot->target_count ? id : ID_NONE];
    uint32_t index = target_active(target);

    return index == NO_NODE ? NO_NODE : numbers[index];
}

static uint64_t hash_of(const struct target *target)
{
    const char *name = target->rule ? target->rule->name : target->service->name;

    return siphash(&(struct hash_key){{!target->rule, target->rule && target->rule->options.nat64}},
                   name, strlen(name));
}

static uint64_t follow_active(struct cluster *cluster, const struct snapshot *next)
{
    struct homes *homes = &cluster->status.homes;
    uint64_t gainers = 0, ready = cluster->ready;

    *homes = (struct homes){0};
    for (uint32_t i = 0; i < next->service_count + next->nat_rule_count; i++) {
        uint32_t id = i < next->service_count ? next->services[i].id
                                              : next->nat_rules[i - next->service_count].id;
        uint32_t after = home_of(next, cluster->numbers, id);
        uint32_t before = cluster->snapshot
                              ? home_of(cluster->snapshot, cluster->placement.numbers, id)
                              : NO_NODE;

        if (after == NO_NODE)
            continue;
        homes->nodes |= node_bit(after);
        homes->hashes[after] += hash_of(&next->targets[id]);
        if (before == NO_NODE || before == after)
            continue;
        gainers |= node_bit(after);
        if (!(ready & node_bit(before)))
            cluster->ready &= ~node_bit(after);
    }
    return gainers;
}

/* True if the address was another node's, or still has connections from before it left. */
static bool follow_address(struct cluster *cluster, const struct addr *addr, unsigned after)
{
    uint32_t index = snapshot_pool_node(cluster->snapshot, addr);

    if (index == NO_NODE)
        return snapshot_has_retired(cluster->snapshot, addr);

    unsigned before = cluster->placement.numbers[index];

    if (before != after && after == NODE_SELF) {
        cluster->predecessors |= node_bit(before);
        cluster->awaits_share = true;
    }
    return before != after;
}

static uint64_t follow_share(struct cluster *cluster, const struct config_share *share)
{
    unsigned node = cluster->numbers[share->node];
    bool gains = false;

    for (size_t i = 0; i < share->addresses.count; i++) {
        const struct address_range *range = &share->addresses.items[i];

        for (uint32_t offset = 0; offset < range->count; offset++)
            gains |=
                follow_address(cluster, (struct addr[]){addr_add(&range->first, offset)}, node);
    }
    return gains ? node_bit(node) : 0;
}

uint64_t homes_follow(struct cluster *cluster, const struct config *config,
                      const struct snapshot *next)
{
    uint64_t gainers = follow_active(cluster, next);

    for (size_t i = 0; cluster->snapshot && i < config->pools.count; i++)
        for (size_t j = 0; j < config->pools.items[i].shares.count; j++)
            gainers |= follow_share(cluster, &config->pools.items[i].shares.items[j]);
    return gainers;
}

/* The nodes, and those on which the second file may have what the first has active on them. */
static uint64_t with_counterparts(const struct homes *first, const struct homes *second,
                                  uint64_t nodes)
{
    uint64_t differing = 0;

    for (uint64_t left = first->nodes | second->nodes; left; left &= left - 1) {
        unsigned node = __builtin_ctzll(left);

        differing |= first->hashes[node] != second->hashes[node] ? node_bit(node) : 0;
    }
    return nodes & first->nodes & differing ? nodes | (second->nodes & differing) : nodes;
}

uint64_t homes_at_peer(const struct cluster *cluster, const struct peer_session *session,
                       uint64_t nodes)
{
    return with_counterparts(&cluster->status.homes, &session->status.homes, nodes);
}

uint64_t homes_entrusted(const struct cluster *cluster, const struct peer_session *session)
{
    return with_counterparts(&session->status.homes, &cluster->status.homes, session->status.holds);
}
