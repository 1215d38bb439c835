#include "unresolved.h"

#include "engine/core/hold_queue.h"
#include "nexthop.h"

enum {
    HELD_FOR_ONE_MAX = 1024,
    HELD_FOR_ALL_MAX = HOLD_MAX / 2,
    /* So many of a hop's packets are held even if older ones must go. */
    HELD_FOR_ONE_MIN = 8,
};

static struct hop *linked(const struct engine *engine, uint16_t link)
{
    return link ? hop_at(engine, link - 1) : NULL;
}

static struct hop_list *list_of(struct engine *engine, const struct hop *hop)
{
    return hop->held ? &engine->hops.holding : &engine->hops.idle;
}

void unresolved_add(struct engine *engine, struct hop *hop)
{
    struct hop_list *list = list_of(engine, hop);
    uint16_t link = (hop->ref & HOP_SLOT_MASK) + 1;

    hop->older = list->newest;
    hop->newer = 0;
    *(hop->older ? &linked(engine, hop->older)->newer : &list->oldest) = link;
    list->newest = link;
    engine->hops.unresolved++;
}

void unresolved_remove(struct engine *engine, struct hop *hop)
{
    struct hop_list *list = list_of(engine, hop);

    *(hop->older ? &linked(engine, hop->older)->newer : &list->oldest) = hop->newer;
    *(hop->newer ? &linked(engine, hop->newer)->older : &list->newest) = hop->older;
    engine->hops.unresolved--;
}

void unresolved_drop_held(struct engine *engine, struct hop *hop, enum drop reason)
{
    unresolved_remove(engine, hop);
    engine->hops.held -= hold_length(engine, hop->held);
    hold_drop(engine, &hop->held, reason);
    unresolved_add(engine, hop);
}

void unresolved_hold(struct engine *engine, struct hop *hop, struct rte_mbuf *frame)
{
    struct hops *hops = &engine->hops;

    if (hops->held >= HELD_FOR_ALL_MAX && hold_length(engine, hop->held) < HELD_FOR_ONE_MIN)
        unresolved_drop_held(engine, linked(engine, hops->holding.oldest), DROP_HOLD_FULL);

    unsigned limit = hops->held < HELD_FOR_ALL_MAX ? HELD_FOR_ONE_MAX : 0;
    bool changes_list = !hop->held;

    if (changes_list)
        unresolved_remove(engine, hop);
    hops->held += hold_add(engine, &hop->held, limit, frame, "for its next hop");
    if (changes_list)
        unresolved_add(engine, hop);
}

/* Half of the table, or what the resolved hops have left of it. */
static uint32_t most_unresolved(const struct hops *hops)
{
    return RTE_MIN((hops->store.capacity + 1) / 2,
                   hops->store.capacity - hops->store.count + hops->unresolved);
}

bool unresolved_has_room(const struct engine *engine)
{
    return engine->hops.unresolved < most_unresolved(&engine->hops);
}

void unresolved_trim(struct engine *engine)
{
    struct hops *hops = &engine->hops;
    uint32_t most = most_unresolved(hops);

    while (hops->unresolved > most - most / 4)
        hop_remove(engine,
                   linked(engine, hops->idle.oldest ? hops->idle.oldest : hops->holding.oldest));
}
