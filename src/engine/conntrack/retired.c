#include "retired.h"

#include "weir/engine/addresses.h"
#include "weir/net/rewrite.h"

#include "engine/setup/revalidate.h"
#include "engine/sync/sync.h"

struct entry {
    struct store_key key;
    struct retired_use use;
};

static uint32_t capacity_for(uint32_t records)
{
    return RTE_MIN(records, (uint32_t)RETIRED_MAX);
}

size_t retired_bytes(uint32_t records)
{
    return store_bytes(capacity_for(records), sizeof(struct entry));
}

bool retired_create(struct engine *engine, uint32_t records, int socket, struct random *random)
{
    return store_create(&engine->retired, capacity_for(records), sizeof(struct entry), socket,
                        random);
}

/* Whether it is the other as NAT64 writes it, behind a prefix of any length. */
static bool embeds(const struct addr *addr, const struct addr *other)
{
    static const uint8_t lengths[] = {32, 40, 48, 56, 64, 96};

    if (addr_family(addr) != IPV6 || addr_family(other) != IPV4)
        return false;
    for (size_t i = 0; i < RTE_DIM(lengths); i++) {
        struct addr embedded = addr_extract(&(struct prefix){*addr, lengths[i]}, addr);

        if (addr_equal(&embedded, other))
            return true;
    }
    return false;
}

/* What a side sends to is weir's if it is not the other side itself. The rule may be long gone. */
static bool sends_to_retired(const struct engine *engine, const struct flow *flow, enum side side)
{
    struct addr dst = engine_tuple(engine, flow, side).dst;
    struct addr other = engine_tuple(engine, flow, side_other(side)).src;

    return !(side == REPLY && flow->flags & FLOW_ONE_WAY) && !addr_equal(&dst, &other) &&
           !snapshot_configures(engine->snapshot, &dst) && !embeds(&dst, &other);
}

static void note_change(struct engine *engine)
{
    __atomic_store_n(&engine->retired_changes, engine->retired_changes + 1, __ATOMIC_RELAXED);
}

static void count_in(struct engine *engine, struct flow *flow, enum side side)
{
    struct store_key key = {.addr = engine_tuple(engine, flow, side).dst};
    struct entry *entry = store_find(&engine->retired, &key);
    const struct target *target = engine_target(engine, flow->id);
    bool is_source = side == (flow->inbound ? ORIGINAL : REPLY);
    const struct pool *pool = target->rule      ? target->rule->pool
                              : target->service ? target->service->pool
                                                : NULL;

    if (!entry && (entry = store_add(&engine->retired, &key))) {
        entry->use = (struct retired_use){.address.addr = key.addr};
        note_change(engine);
    }
    if (!entry)
        return;
    if (is_source && pool)
        entry->use.address.pool = pool->id;
    if (is_source && !flow_is_copy(engine, flow) && !entry->use.address.active) {
        entry->use.address.active = true;
        note_change(engine);
    }
    entry->use.connections++;
    flow->retired |= 1 << side;
}

static void count_out(struct engine *engine, struct flow *flow, enum side side)
{
    struct entry *entry = store_find(
        &engine->retired, &(struct store_key){.addr = engine_tuple(engine, flow, side).dst});

    flow->retired &= ~(1 << side);
    if (--entry->use.connections)
        return;
    store_remove(&engine->retired, entry);
    note_change(engine);
}

void retired_review(struct engine *engine, struct flow *flow)
{
    bool open = flow->protocol == IPPROTO_TCP && flow_state_class(flow->state) != CLASS_CLOSED;

    for (enum side side = ORIGINAL; side < SIDES; side++) {
        bool counted = flow->retired & 1 << side;

        if (counted != (open && sends_to_retired(engine, flow, side)))
            (counted ? count_out : count_in)(engine, flow, side);
    }
}

void retired_forget(struct engine *engine, struct flow *flow)
{
    for (enum side side = ORIGINAL; side < SIDES; side++)
        if (flow->retired & 1 << side)
            count_out(engine, flow, side);
}

bool engines_has_reviewed(const struct engines *engines, const struct snapshot *snapshot)
{
    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        if (!engine_has_reviewed(engines_at(engines, worker), snapshot))
            return false;
    return true;
}

uint64_t engines_retired_changes(const struct engines *engines)
{
    uint64_t changes = 0;

    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        changes += __atomic_load_n(&engines_at(engines, worker)->retired_changes, __ATOMIC_RELAXED);
    return changes;
}

unsigned engine_list_retired(const struct engine *engine, struct retired_use uses[RETIRED_MAX])
{
    unsigned count = 0;

    for (uint32_t slot = 0; slot < engine->retired.extent; slot++) {
        const struct entry *entry = store_used_at(&engine->retired, slot);

        if (entry)
            uses[count++] = entry->use;
    }
    return count;
}
