#include "schedule_table.h"

#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/net/keyed_hash.h"

/*
 * Sizes are prime, and few, because a change of size moves nearly every key. For that reason too
 * backends count whether or not they are eligible.
 */
static uint32_t tier_for(uint32_t backends)
{
    return backends <= 128 ? 8191 : backends <= 2048 ? 65521 : 655373;
}

static int compare_members(const void *left, const void *right)
{
    const struct member *a = left, *b = right;
    int order = addr_compare(&a->addr, &b->addr);

    if (a->weight != b->weight)
        return a->weight < b->weight ? -1 : 1;
    return order ? order : a->port - b->port;
}

static uint32_t greatest_divisor(uint32_t a, uint32_t b)
{
    while (b) {
        uint32_t rest = a % b;

        a = b;
        b = rest;
    }
    return a;
}

/* Brings the weights to their lowest terms, and returns their sum. */
static uint64_t reduce_weights(struct member *members, uint32_t count)
{
    uint32_t divisor = 0;
    uint64_t total = 0;

    for (uint32_t i = 0; i < count; i++)
        divisor = greatest_divisor(members[i].weight, divisor);
    for (uint32_t i = 0; i < count; i++) {
        members[i].weight /= divisor;
        total += members[i].weight;
    }
    return total;
}

/* Divides the slots by weight, lightest member first, so that even that one gets a slot. */
static uint32_t *apportion(const struct member *members, uint32_t count, uint64_t weight,
                           uint32_t slots)
{
    uint32_t *quotas = xcalloc(count, sizeof(*quotas));

    for (uint32_t i = 0; i < count && weight; i++) {
        uint32_t share = ((uint64_t)slots * members[i].weight + weight / 2) / weight;

        quotas[i] = share ? share : 1;
        slots -= quotas[i];
        weight -= members[i].weight;
    }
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

static void fill_slots(struct schedule *schedule)
{
    uint32_t count = schedule->member_count;
    struct member *sorted = xmemdup(schedule->members, count, sizeof(*sorted));

    qsort(sorted, count, sizeof(*sorted), compare_members);

    uint64_t weight = reduce_weights(sorted, count);
    bool whole_tier = (schedule->hashed && count > 1) || weight > schedule->tier;
    uint32_t size = whole_tier ? schedule->tier : weight;
    uint16_t *slots = order_turns(sorted, count, weight, size);

    if (schedule->hashed) {
        uint16_t *turns = slots;

        slots = claim_slots(sorted, count, turns, size);
        free(turns);
    }
    for (uint32_t at = 0; at < size; at++)
        slots[at] = sorted[slots[at]].index;
    schedule->slots = slots;
    schedule->size = size;
    free(sorted);
}

static struct schedule inputs_of(const struct service *service)
{
    struct schedule inputs = {
        .references = 1,
        .hashed = scheduler_hashes(service->options.scheduler),
        .tier = tier_for(service->backend_count),
        .members = xcalloc(service->backend_count, sizeof(struct member)),
    };

    for (uint32_t i = 0; i < service->backend_count; i++) {
        const struct backend_options *options = &service->backends[i].options;

        if (service->backends[i].eligible && options->weight)
            inputs.members[inputs.member_count++] =
                (struct member){options->endpoint.addr, options->endpoint.port, i, options->weight};
    }
    return inputs;
}

static bool same_inputs(const struct schedule *a, const struct schedule *b)
{
    return a->hashed == b->hashed && a->tier == b->tier && a->member_count == b->member_count &&
           memcmp(a->members, b->members, a->member_count * sizeof(*a->members)) == 0;
}

struct schedule *schedule_build(const struct service *service, struct schedule *previous)
{
    struct schedule schedule = inputs_of(service);

    if (previous && same_inputs(&schedule, previous)) {
        free(schedule.members);
        previous->references++;
        return previous;
    }
    if (schedule.member_count)
        fill_slots(&schedule);
    return xmemdup(&schedule, 1, sizeof(schedule));
}

void schedule_release(struct schedule *schedule)
{
    if (!schedule || --schedule->references)
        return;
    free(schedule->members);
    free(schedule->slots);
    free(schedule);
}
