#include "quarantine.h"

#include <rte_malloc.h>

#include "lease.h"

/* All the ports of an address have places of their own, twice over. */
enum { ENTRIES_MIN = 1 << 17, ENTRIES_MAX = 1 << 26, CLOCKS_DIFFER_MS = 1000 };

union entry {
    struct {
        uint32_t until_ms;
        uint32_t tag : 18;
        uint32_t client : 14; /* a hash, or zero if it is not known */
    };
    uint64_t word;
};

struct place {
    uint64_t *word;
    uint32_t tag;
};

static uint32_t entries_for(uint32_t flows)
{
    return rte_align32pow2(RTE_MIN(RTE_MAX(flows, (uint32_t)ENTRIES_MIN), (uint32_t)ENTRIES_MAX));
}

size_t quarantine_bytes(uint32_t flows)
{
    return entries_for(flows) * sizeof(union entry);
}

bool quarantine_create(struct quarantine *quarantine, uint32_t flows, int socket)
{
    quarantine->entries = rte_zmalloc_socket("quarantine", quarantine_bytes(flows), 0, socket);
    quarantine->mask = entries_for(flows) - 1;
    return quarantine->entries;
}

static inline uint64_t mix(const struct engine *engine, const struct addr *addr, uint64_t more)
{
    const uint64_t *key = engine->client_key.words;

    return hash_fold(addr->halves[0] ^ key[0] ^ more, addr->halves[1] ^ key[1]) * GOLDEN_RATIO_64;
}

/* Neighboring ports lie side by side, so going round a pool in order seldom misses the cache. */
static inline struct place place_of(const struct engine *engine, const struct tuple *reply,
                                    enum port_scope scope)
{
    const struct quarantine *quarantine = &engine->live->quarantine;
    uint64_t remote = scope == PORT_OF_MAPPING
                          ? reply->protocol
                          : mix(engine, &reply->src, reply->src_port << 8 | reply->protocol);
    uint64_t hash = mix(engine, &reply->dst, remote);

    return (struct place){
        &quarantine->entries[((uint32_t)(hash >> 16) + ntohs(reply->dst_port)) & quarantine->mask],
        (uint32_t)(hash >> 46) | 1};
}

static uint32_t client_of(const struct engine *engine, const struct tuple *inside)
{
    return 1 + hash_scale(mix(engine, &inside->src, inside->src_port) >> 32, (1 << 14) - 1);
}

static inline uint32_t left_ms(const struct engine *engine, struct place place, union entry *entry)
{
    entry->word = __atomic_load_n(place.word, __ATOMIC_RELAXED);

    uint32_t left = entry->until_ms - (uint32_t)engine->now_ms;

    return entry->tag == place.tag && left <= QUARANTINE_MS + CLOCKS_DIFFER_MS ? left : 0;
}

static void enter(const struct engine *engine, struct place place, uint32_t client)
{
    union entry entry = {{engine->now_ms + QUARANTINE_MS, place.tag, client}};

    if (!engine->explainer)
        __atomic_store_n(place.word, entry.word, __ATOMIC_RELAXED);
}

static bool may_go_on(const struct flow *flow)
{
    if (flow->flags & (FLOW_PENDING | FLOW_ONE_WAY))
        return false;
    if (flow->protocol == IPPROTO_TCP)
        return flow_state_class(flow->state) == CLASS_ESTABLISHED &&
               flow->state != STATE_TCP_CONNECTING;
    return !flow->one_packet || flow->state != STATE_UDP_ANSWERED;
}

/* After a reload, the port's next holder may get it under the other kind of mapping. */
static bool may_change_scope(const struct target *target, enum port_scope scope)
{
    return target->translates_source &&
           (!target->rule || (target->rule->options.mapping == MAPPING_ENDPOINT_INDEPENDENT) !=
                                 (scope == PORT_OF_MAPPING));
}

void quarantine_flow(const struct engine *engine, const struct flow *flow)
{
    if (!may_go_on(flow))
        return;

    struct tuple inside = flow_inside(engine, flow), reply = flow_outside(engine, flow);
    enum port_scope scope = flow->lease_kind == LEASE_MAPPING ? PORT_OF_MAPPING : PORT_OF_FLOW;

    if (addr_equal(&inside.src, &reply.dst))
        return;
    enter(engine, place_of(engine, &reply, scope), client_of(engine, &inside));
    if (may_change_scope(engine_target(engine, flow->id), scope))
        enter(engine,
              place_of(engine, &reply, scope == PORT_OF_FLOW ? PORT_OF_MAPPING : PORT_OF_FLOW),
              client_of(engine, &inside));
}

void quarantine_stray(const struct engine *engine, const struct tuple *tuple, bool from_backend)
{
    for (enum port_scope scope = PORT_OF_FLOW; scope <= PORT_OF_MAPPING; scope++) {
        struct place place = place_of(engine, tuple, scope);
        union entry entry;

        if (left_ms(engine, place, &entry))
            enter(engine, place, entry.client);
        else if (from_backend && scope == PORT_OF_FLOW)
            enter(engine, place, 0);
    }
}

uint32_t quarantine_left_ms(const struct engine *engine, const struct tuple *reply,
                            enum port_scope scope, const struct tuple *inside)
{
    union entry entry;
    uint32_t left = left_ms(engine, place_of(engine, reply, scope), &entry);

    return left && !(inside && entry.client == client_of(engine, inside)) ? left : 0;
}
