/* Works out the prefixes and metrics from services, pools, rules and verdicts. */
#include "announce_plan.h"

#include "weir/cluster/cluster.h"

#include "control/health/health.h"
#include "control/health/paths.h"

struct planner {
    const struct config *config;
    const struct snapshot *snapshot;
    const struct cluster *cluster;
    struct announce_plan *plan;
    struct announcements all;
};

/* In place of a node: active at one that this node stands by for. */
#define SOME_PEER (NO_NODE - 1)

/* `node` is where the prefix is active, or NO_NODE for everywhere. */
static void add(struct planner *planner, struct prefix prefix, uint32_t node, uint32_t penalty)
{
    bool active = node == NO_NODE || node == planner->snapshot->node;
    /* Two standbys never tie, so that routers send an address to only one. */
    unsigned rank = active || node == SOME_PEER ? 0 : cluster_standby_rank(planner->cluster, node);

    if (rank != RANK_NONE)
        *APPEND(planner->all) = (struct announcement){
            prefix, (active ? METRIC_ACTIVE : METRIC_STANDBY + rank) + penalty};
}

/* As the fewest prefixes that cover it exactly. */
static void add_range(struct planner *planner, struct address_range range, uint32_t node)
{
    while (range.count) {
        uint32_t largest = UINT32_C(1) << (31 - __builtin_clz(range.count));
        unsigned bits = __builtin_ctz(ntohl(range.first.words[3]) | largest);

        add(planner, (struct prefix){range.first, 128 - bits}, node, 0);
        range.first = addr_add(&range.first, UINT32_C(1) << bits);
        range.count -= UINT32_C(1) << bits;
    }
}

static void add_pool(struct planner *planner, const struct config_pool *pool)
{
    uint32_t owner = config_pool_node(planner->config, pool);

    for (size_t i = 0; i < pool_share_count(pool); i++) {
        struct config_share share = pool_share(pool, i, owner);

        for (size_t j = 0; j < share.addresses.count; j++)
            add_range(planner, share.addresses.items[j], share.node);
    }
}

/* In runs, so that a pool that has just been removed keeps the routes that it had. */
static void add_retired(struct planner *planner)
{
    const struct retired_address *first = planner->snapshot->retired;

    for (uint32_t left = planner->snapshot->retired_count, count; left;
         left -= count, first += count) {
        for (count = 1; count < left && first[count].active == first->active; count++) {
            struct addr next = addr_add(&first->addr, count);

            if (!addr_equal(&first[count].addr, &next))
                break;
        }
        add_range(planner, (struct address_range){first->addr, count},
                  first->active ? NO_NODE : SOME_PEER);
    }
}

/* From worst to best. */
enum fitness { UNFIT, UNPROVEN, LAST_RESORT, FIT };

/* A failed backend that still answers may be serving its open flows. */
static bool serves_on(const struct running *running, uint32_t id,
                      const struct health_status *status)
{
    return status && status->answers &&
           teardown_for(running->snapshot->statuses[id].teardown, IPPROTO_TCP) ==
               TEARDOWN_IF_SILENT &&
           registry_account(running->registry, running->engines, id).open;
}

/* A drained backend counts, since its flows still need the address. */
static enum fitness backend_fitness(const struct running *running, const struct service *service,
                                    const struct backend *backend, bool needs_proof)
{
    const struct health_status *status = health_of(running->health, backend->id);
    const struct health_verdict *verdict = &running->runtime->backends[backend->id].verdict;

    if (verdict->failed && !service->options.fail_open)
        return serves_on(running, backend->id, status) ? LAST_RESORT : UNFIT;
    if (needs_proof && status && !status->passes && !service->options.fail_open)
        return UNPROVEN;
    if (paths_to(running->paths, &backend->options.endpoint.addr) == PATH_DOWN ||
        (running_is_down(running, backend->id) && !service->options.fail_open))
        return UNFIT;
    return verdict->unreachable ? LAST_RESORT : FIT;
}

/* For the clients of one family. */
static enum fitness service_fitness(const struct running *running, const struct service *service,
                                    enum family family, bool needs_proof)
{
    bool too_few =
        service_has_too_few(&running->config->services.items[service - running->snapshot->services],
                            service, running->runtime);
    enum fitness best = UNFIT;

    for (uint32_t i = 0; i < service->backend_count && best != FIT; i++) {
        const struct backend *backend = &service->backends[i];

        if (!service->by_family || addr_family(&backend->options.endpoint.addr) == family)
            best = RTE_MAX(best, backend_fitness(running, service, backend, needs_proof));
        if (best == FIT && too_few && !backend->options.backup)
            best = LAST_RESORT;
    }
    return best;
}

bool plan_assess(struct announce_plan *plan, const struct running *running, uint32_t id)
{
    const struct service *service = running->snapshot->targets[id].service;
    enum fitness ipv4 = service_fitness(running, service, IPV4, plan->awaits_checks);
    enum fitness ipv6 =
        service->by_family ? service_fitness(running, service, IPV6, plan->awaits_checks) : ipv4;
    bool changed = ipv4 != plan->fitness[id][IPV4] || ipv6 != plan->fitness[id][IPV6];

    plan->fitness[id][IPV4] = ipv4;
    plan->fitness[id][IPV6] = ipv6;
    return changed;
}

/* Services that share an address share its route, which goes where one of them is active. */
static void add_address(struct planner *planner, const struct address_entry *entry)
{
    enum fitness best = UNFIT;
    uint32_t node = NO_NODE;

    for (uint32_t i = 0; i < entry->listener_count; i++) {
        const struct service *service = entry->listeners[i].service;
        enum fitness fitness = planner->plan->fitness[service->id][addr_family(&entry->addr)];

        best = fitness > best ? fitness : best;
        node = service->active == NO_NODE ? node : service->active;
    }
    if (best >= LAST_RESORT)
        add(planner, (struct prefix){entry->addr, 128}, node, best == FIT ? 0 : METRIC_LAST_RESORT);
    planner->plan->depends_on_flows |= entry->listener_count && best != FIT;
    planner->plan->awaits_checks |= best == UNPROVEN;
}

struct announcements plan_announcements(struct announce_plan *plan, const struct running *running)
{
    const struct config *config = running->config;
    const struct snapshot *snapshot = running->snapshot;
    struct planner planner = {
        .config = config, .snapshot = snapshot, .cluster = running->cluster, .plan = plan};

    plan->awaits_checks = plan->depends_on_flows = false;
    for (uint32_t i = 0; i < snapshot->address_count; i++)
        add_address(&planner, &snapshot->addresses[i]);
    for (size_t i = 0; i < config->pools.count; i++)
        add_pool(&planner, &config->pools.items[i]);
    for (uint32_t i = 0; i < snapshot->nat_rule_count; i++)
        if (snapshot->nat_rules[i].options.nat64)
            add(&planner, snapshot->nat_rules[i].options.prefix, snapshot->nat_rules[i].active, 0);
    for (uint32_t i = 0; i < snapshot->static_rule_count; i++)
        add(&planner, snapshot->static_rules[i].outside, NO_NODE, 0);
    add_retired(&planner);
    announcements_normalize(&planner.all);
    return planner.all;
}
