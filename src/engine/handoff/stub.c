/* Adds, finds and removes stubs. */
#include "stub.h"

#include <rte_malloc.h>

size_t stubs_bytes(uint32_t capacity)
{
    return capacity * sizeof(struct stub);
}

bool stubs_create(struct stubs *stubs, uint32_t capacity, int socket)
{
    stubs->capacity = capacity;
    stubs->entries = capacity ? rte_malloc_socket("stubs", stubs_bytes(capacity), 0, socket) : NULL;
    return !capacity || stubs->entries;
}

/* Its value in the index, or TAG_ABSENT. */
static uint32_t find(const struct worker_ctx *ctx, const struct tuple *tuple, struct hash_slot slot)
{
    struct tag_search search = tag_search_begin(&ctx->flows.index, slot);
    uint32_t value;

    do
        value = tag_search_next(&ctx->flows.index, &search);
    while (value != TAG_ABSENT &&
           !(value & INDEX_STUB && tuple_equal(&stub_at(ctx, value)->tuple, tuple)));
    return value;
}

struct stub *stub_find(const struct worker_ctx *ctx, const struct tuple *tuple)
{
    uint32_t value =
        ctx->counters.stubs ? find(ctx, tuple, flow_table_slot_of(&ctx->flows, tuple)) : TAG_ABSENT;

    return value == TAG_ABSENT ? NULL : stub_at(ctx, value);
}

unsigned stub_worker(const struct worker_ctx *ctx, const struct tuple *tuple)
{
    const struct stub *stub = stub_find(ctx, tuple);

    return stub ? stub->worker : WORKER_NONE;
}

bool stub_add(struct worker_ctx *ctx, unsigned from, const struct message *request)
{
    struct stubs *stubs = &ctx->handoff->stubs;
    struct hash_slot slot = flow_table_slot_of(&ctx->flows, &request->tuple);
    uint32_t value = find(ctx, &request->tuple, slot);

    if (value == TAG_ABSENT) {
        if (ctx->counters.stubs == stubs->capacity)
            return false;
        if (ctx->counters.stubs++ == stubs->extent) {
            value = INDEX_STUB + stubs->extent++;
        } else {
            value = stubs->first_free;
            stubs->first_free = stub_at(ctx, value)->flow;
        }
        tag_index_add(&ctx->flows.index, slot, value);
    }
    *stub_at(ctx, value) = (struct stub){request->tuple, request->flow, .worker = from};
    return true;
}

void stub_unclaim(struct worker_ctx *ctx, unsigned from, const struct message *notice)
{
    struct hash_slot slot = flow_table_slot_of(&ctx->flows, &notice->tuple);
    uint32_t value = find(ctx, &notice->tuple, slot);
    struct stub *stub = value == TAG_ABSENT ? NULL : stub_at(ctx, value);

    if (!stub || stub->worker != from || stub->flow != notice->flow)
        return;
    tag_index_remove(&ctx->flows.index, slot, value);
    stub->flow = ctx->handoff->stubs.first_free;
    ctx->handoff->stubs.first_free = value;
    ctx->counters.stubs--;
}

/* A waiting record's `previous` link holds how far the peer must have read. */
void stub_await_removal(struct worker_ctx *ctx, unsigned worker, uint32_t record)
{
    struct peer *peer = &ctx->handoff->peers[worker];
    struct link *links = ctx->flows.links;

    links[record] = (struct link){WHEEL_NONE, peer->to->prod.tail};
    if (ctx->handoff->unclaiming >> worker & 1)
        links[peer->last_unclaimed].next = record;
    else
        peer->first_unclaimed = record;
    peer->last_unclaimed = record;
    ctx->handoff->unclaiming |= 1ULL << worker;
}

/* A worker acts on all the messages that it has taken before it takes another burst. */
void stubs_reclaim_records(struct worker_ctx *ctx)
{
    const struct link *links = ctx->flows.links;

    for (uint64_t workers = ctx->handoff->unclaiming; workers; workers &= workers - 1) {
        struct peer *peer = &ctx->handoff->peers[rte_bsf64(workers)];
        uint32_t read = __atomic_load_n(&peer->to->cons.tail, __ATOMIC_ACQUIRE), record;

        while ((record = peer->first_unclaimed) != WHEEL_NONE &&
               !serial_after(links[record].previous, read)) {
            peer->first_unclaimed = links[record].next;
            flow_table_give_back(&ctx->flows, &ctx->flows.records[record]);
        }
        if (record == WHEEL_NONE)
            ctx->handoff->unclaiming &= ~(1ULL << rte_bsf64(workers));
    }
}
