/* Builds the tables of a schedule. */
#include "schedule_table.h"

#include <math.h>
#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/base/divisor.h"
#include "weir/net/keyed_hash.h"

/*
 * A size serves alone up to its number of choices, and gives way to the next while they grow
 * eightfold. Sizes are prime. Size 0 is a draw for each flow, which saves a table for each address
 * that has a few ports.
 */
static const struct tier {
    uint32_t size, choices;
} tiers[] = {{0, 16}, {8191, 128}, {65521, 2048}, {655373, SERVICE_BACKENDS_MAX}};

enum { TIER_OF_PORTS, TIER_OF_ADDRESSES, TIER_OVERLAP = 8 };

static int compare_endpoints(const void *left, const void *right)
{
    const struct member *a = left, *b = right;
    int order = addr_compare(&a->addr, &b->addr);

    return order ? order : a->port - b->port;
}

static int compare_weights(const void *left, const void *right)
{
    const struct member *a = left, *b = right;

    if (a->weight != b->weight)
        return a->weight < b->weight ? -1 : 1;
    return compare_endpoints(a, b);
}

/* Brings the weights to their lowest terms, and returns their sum. */
static uint64_t reduce_weights(struct member *members, uint32_t count)
{
    uint32_t divisor = 0;
    uint64_t total = 0;

    for (uint32_t i = 0; i < count; i++)
        divisor = gcd(members[i].weight, divisor);
    for (uint32_t i = 0; i < count; i++) {
        members[i].weight /= divisor;
        total += members[i].weight;
    }
    return total;
}

struct remainder {
    uint32_t amount, member;
};

static int compare_remainders(const void *left, const void *right)
{
    const struct remainder *a = left, *b = right;

    if (a->amount != b->amount)
        return a->amount > b->amount ? -1 : 1;
    return a->member < b->member ? -1 : a->member > b->member;
}

/*
 * Divides the slots by weight, after giving one each to the lightest members, which come first. The
 * largest remainders are rounded up: carrying them along would let one change alter every quota.
 */
static uint32_t *apportion(const struct member *members, uint32_t count, uint64_t weight,
                           uint32_t slots)
{
    uint32_t *quotas = xcalloc(count, sizeof(*quotas));
    struct remainder *remainders = xcalloc(count, sizeof(*remainders));
    uint32_t light = 0;

    for (; (uint64_t)slots * members[light].weight < weight; light++, slots--) {
        quotas[light] = 1;
        weight -= members[light].weight;
    }

    uint32_t spare = slots;

    for (uint32_t i = light; i < count && weight; i++) {
        uint64_t share = (uint64_t)slots * members[i].weight;

        quotas[i] = share / weight;
        remainders[i] = (struct remainder){share % weight, i};
        spare -= quotas[i];
    }
    qsort(remainders + light, count - light, sizeof(*remainders), compare_remainders);
    for (uint32_t i = 0; i < spare; i++)
        quotas[remainders[light + i].member]++;
    free(remainders);
    return quotas;
}

/*
 * For each member in order, the times of its turns in a cycle of `size`: evenly spaced, and
 * staggered among members of the same weight.
 */
static uint32_t *turn_times(const struct member *members, const uint32_t *quotas, uint32_t count,
                            uint32_t size)
{
    uint32_t *times = xcalloc(size, sizeof(*times)), *next = times;

    for (uint32_t i = 0, first = 0, end = 0; i < count; i++) {
        if (i == end)
            for (first = end++; end < count && members[end].weight == members[i].weight;)
                end++;

        uint64_t gap = ((uint64_t)size << 24) / quotas[i];
        uint64_t time = gap / (2 * (uint64_t)(end - first)) * (2 * (i - first) + 1);

        for (uint32_t turn = 0; turn < quotas[i]; turn++, time += gap)
            *next++ = time >> 24;
    }
    return times;
}

/* Whose turn each of `size` is: a counting sort by time. */
static uint16_t *order_turns(const struct member *members, uint32_t count, uint64_t weight,
                             uint32_t size)
{
    uint32_t *quotas = apportion(members, count, weight, size);
    uint32_t *times = turn_times(members, quotas, count, size);
    uint32_t *starts = xcalloc(size + 1, sizeof(*starts));
    uint16_t *turns = xcalloc(size, sizeof(*turns));

    for (uint32_t at = 0; at < size; at++)
        starts[times[at] + 1]++;
    for (uint32_t time = 0; time < size; time++)
        starts[time + 1] += starts[time];
    for (uint32_t i = 0, at = 0; i < count; i++)
        for (uint32_t turn = 0; turn < quotas[i]; turn++)
            turns[starts[times[at++]]++] = i;
    free(starts);
    free(times);
    free(quotas);
    return turns;
}

/* A member's own order of preference among the slots. */
struct preference {
    uint32_t slot, step;
};

static struct preference preference_of(const struct member *member, uint32_t size)
{
    const struct hash_key key = {{member->port, 0}};
    uint64_t hash = siphash(&key, &member->addr, sizeof(member->addr));

    return (struct preference){hash_scale(hash, size), 1 + hash_scale(hash >> 32, size - 1)};
}

/* Maglev: at each of its turns a member takes the free slot that it likes best. */
static uint16_t *claim_slots(const struct member *members, uint32_t count, const uint16_t *turns,
                             uint32_t size)
{
    struct preference *preferences = xcalloc(count, sizeof(*preferences));
    uint64_t *taken = xcalloc(size / 64 + 1, sizeof(*taken));
    uint16_t *owners = xcalloc(size, sizeof(*owners));

    for (uint32_t i = 0; i < count; i++)
        preferences[i] = preference_of(&members[i], size);
    for (uint32_t turn = 0; turn < size; turn++) {
        struct preference *preference = &preferences[turns[turn]];
        uint32_t slot = preference->slot, step = preference->step;

        while (taken[slot / 64] >> slot % 64 & 1)
            slot = slot >= step ? slot - step : slot + (size - step);
        taken[slot / 64] |= 1ULL << slot % 64;
        owners[slot] = turns[turn];
        preference->slot = slot;
    }
    free(taken);
    free(preferences);
    return owners;
}

/* At most `size` slots: a Maglev table if `hashed`, else one cycle of turns. */
static struct slots fill_slots(const struct member *choices, uint32_t count, uint32_t size,
                               bool hashed)
{
    if (!size)
        return (struct slots){0};

    struct member *sorted = xmemdup(choices, count, sizeof(*sorted));

    for (uint32_t i = 0; i < count; i++)
        sorted[i].index = i;
    qsort(sorted, count, sizeof(*sorted), compare_weights);

    uint64_t weight = reduce_weights(sorted, count);

    if ((!hashed || count == 1) && weight < size)
        size = weight;

    uint16_t *owners = order_turns(sorted, count, weight, size);

    if (hashed) {
        uint16_t *turns = owners;

        owners = claim_slots(sorted, count, turns, size);
        free(turns);
    }
    for (uint32_t at = 0; at < size; at++)
        owners[at] = sorted[owners[at]].index;
    free(sorted);
    return (struct slots){size, owners};
}

/* `listed` also counts the choices that are left out for now. */
static struct maglev maglev_build(const struct member *choices, uint32_t count, uint32_t listed,
                                  const struct tier *tier)
{
    while (listed >= tier->choices * TIER_OVERLAP)
        tier++;

    struct maglev maglev = {.smaller = fill_slots(choices, count, tier->size, true)};

    if (listed > tier->choices) {
        maglev.larger = fill_slots(choices, count, tier[1].size, true);
        maglev.larger_share = 0x1p32 * log((double)listed / tier->choices) / log(TIER_OVERLAP);
    }
    return maglev;
}

static void maglev_free(struct maglev *maglev)
{
    free(maglev->smaller.owners);
    free(maglev->larger.owners);
}

static bool same_ports(const struct host *a, const struct host *b)
{
    bool same = a->count == b->count;

    for (uint32_t i = 0; same && i < a->count; i++)
        same = a->members[i].port == b->members[i].port &&
               a->members[i].weight == b->members[i].weight;
    return same;
}

static struct maglev *table_of_ports(const struct host *host, const struct host *before)
{
    if (host->count <= tiers[TIER_OF_PORTS].choices)
        return NULL;
    if (before && same_ports(host, before))
        return before->ports;

    struct member *ports = xcalloc(host->count, sizeof(*ports));

    for (uint32_t i = 0; i < host->count; i++)
        ports[i] =
            (struct member){.port = host->members[i].port, .weight = host->members[i].weight};

    struct maglev maglev = maglev_build(ports, host->count, host->count, &tiers[TIER_OF_PORTS]);

    free(ports);
    return xmemdup(&maglev, 1, sizeof(maglev));
}

static void group_by_address(struct schedule *schedule, const struct service *service,
                             const struct id_status *statuses)
{
    uint32_t count = schedule->member_count;
    struct member *sorted = xmemdup(schedule->members, count, sizeof(*sorted));

    qsort(sorted, count, sizeof(*sorted), compare_endpoints);
    schedule->by_address = sorted;
    schedule->hosts = xcalloc(count, sizeof(struct host));
    for (uint32_t first = 0, end = 0; first < count; first = end) {
        bool eligible = false;

        for (; end < count && addr_equal(&sorted[end].addr, &sorted[first].addr); end++)
            eligible |= statuses[service->backends[sorted[end].index].id].eligible;
        schedule->address_count++;
        if (eligible)
            schedule->hosts[schedule->host_count++] =
                (struct host){.members = &sorted[first], .count = end - first};
    }
}

/* The address is chosen first, and without its ports, so that services on the same hosts agree. */
static void fill_hashes(struct schedule *schedule)
{
    struct member *addresses = xcalloc(schedule->host_count, sizeof(*addresses));

    for (uint32_t i = 0; i < schedule->host_count; i++) {
        struct host *host = &schedule->hosts[i];

        host->ports = table_of_ports(host, i ? host - 1 : NULL);
        addresses[i].addr = host->members->addr;
        for (uint32_t j = 0; j < host->count; j++)
            addresses[i].weight += host->members[j].weight;
    }
    schedule->addresses = maglev_build(addresses, schedule->host_count, schedule->address_count,
                                       &tiers[TIER_OF_ADDRESSES]);
    free(addresses);
}

static void fill_turns(struct schedule *schedule)
{
    const struct tier *tier = &tiers[TIER_OF_ADDRESSES];

    while (schedule->eligible_count > tier->choices)
        tier++;
    schedule->turns = fill_slots(schedule->members, schedule->eligible_count, tier->size, false);
}

static void add_member(struct schedule *schedule, const struct backend *backends, uint32_t index,
                       uint32_t weight)
{
    const struct endpoint *endpoint = &backends[index].options.endpoint;

    if (weight)
        schedule->members[schedule->member_count++] =
            (struct member){endpoint->addr, endpoint->port, index, weight};
}

/* FAMILIES stands for both. */
static bool is_of_family(const struct backend *backend, enum family family)
{
    return family == FAMILIES || addr_family(&backend->options.endpoint.addr) == family;
}

static struct schedule inputs_of(const struct service *service, const struct id_status *statuses,
                                 enum family family)
{
    struct schedule inputs = {
        .references = 1,
        .hashed = scheduler_hashes(service->options.scheduler),
        .members = xcalloc(service->backend_count, sizeof(struct member)),
    };
    const struct backend *backends = service->backends;
    bool serving[2] = {false, false}; /* by `backup`: backups count only while they serve */

    for (uint32_t i = 0; i < service->backend_count; i++) {
        if (statuses[backends[i].id].eligible && is_of_family(&backends[i], family)) {
            serving[backends[i].options.backup] = true;
            add_member(&inputs, backends, i, statuses[backends[i].id].weight);
        }
    }
    inputs.eligible_count = inputs.member_count;
    for (uint32_t i = 0; inputs.hashed && i < service->backend_count; i++) {
        if (!statuses[backends[i].id].eligible && serving[backends[i].options.backup] &&
            is_of_family(&backends[i], family))
            add_member(&inputs, backends, i, statuses[backends[i].id].weight);
    }
    return inputs;
}

static bool same_inputs(const struct schedule *a, const struct schedule *b)
{
    return a->hashed == b->hashed && a->eligible_count == b->eligible_count &&
           a->member_count == b->member_count &&
           memcmp(a->members, b->members, a->member_count * sizeof(*a->members)) == 0;
}

static struct schedule *build(const struct service *service, const struct id_status *statuses,
                              struct schedule *previous, enum family family)
{
    struct schedule schedule = inputs_of(service, statuses, family);

    if (previous && !previous->of_family[IPV4] && same_inputs(&schedule, previous)) {
        free(schedule.members);
        schedule_share(previous);
        return previous;
    }
    if (schedule.eligible_count) {
        group_by_address(&schedule, service, statuses);
        (schedule.hashed ? fill_hashes : fill_turns)(&schedule);
    }
    return xmemdup(&schedule, 1, sizeof(schedule));
}

struct schedule *schedule_build(const struct service *service, const struct id_status *statuses,
                                struct schedule *previous)
{
    if (!service->by_family)
        return build(service, statuses, previous, FAMILIES);

    struct schedule both = {.references = 1};

    for (enum family family = IPV4; family < FAMILIES; family++)
        both.of_family[family] =
            build(service, statuses, previous ? previous->of_family[family] : NULL, family);
    return xmemdup(&both, 1, sizeof(both));
}

void schedule_share(struct schedule *schedule)
{
    schedule->references++;
}

void schedule_release(struct schedule *schedule)
{
    if (!schedule || --schedule->references)
        return;
    for (uint32_t i = 0; i < schedule->host_count; i++) {
        struct maglev *ports = schedule->hosts[i].ports;

        if (ports && (i + 1 == schedule->host_count || ports != schedule->hosts[i + 1].ports)) {
            maglev_free(ports);
            free(ports);
        }
    }
    for (enum family family = IPV4; family < FAMILIES; family++)
        schedule_release(schedule->of_family[family]);
    maglev_free(&schedule->addresses);
    free(schedule->turns.owners);
    free(schedule->hosts);
    free(schedule->by_address);
    free(schedule->members);
    free(schedule);
}
