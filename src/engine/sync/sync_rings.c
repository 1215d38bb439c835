/* The memory that a cluster takes, and the worker's end of the ring to the control core. */
#include <rte_malloc.h>

#include "weir/engine/ring.h"

#include "engine/conntrack/flow_life.h"
#include "sync.h"

enum { SYNC_RING_IN = 8192, SYNC_RING_OUT = 32768 };

static size_t ring_bytes(unsigned size)
{
    return rte_ring_get_memsize_elem(sizeof(struct sync_message), size);
}

static size_t copies_bytes(uint32_t records)
{
    return sizeof(struct copies) + records * sizeof(struct sync_state);
}

size_t sync_bytes(uint32_t records, unsigned features)
{
    if (!(features & FEATURE_CLUSTER))
        return 0;
    return sizeof(struct session_sync) + copies_bytes(records) + ring_bytes(SYNC_RING_IN) +
           ring_bytes(SYNC_RING_OUT) + hash_index_bytes(PEER_LOOKUPS_MAX, sizeof(struct tuple));
}

bool sync_allocate(struct worker_ctx *ctx, unsigned features, int socket, struct random *random)
{
    if (!(features & FEATURE_CLUSTER) || ctx->session_sync)
        return true;

    struct session_sync *sync = ctx->session_sync =
        rte_zmalloc_socket("sync", sizeof(*sync), 0, socket);

    ctx->copies = rte_zmalloc_socket("copies", copies_bytes(ctx->flows.size), 0, socket);
    if (!sync || !ctx->copies ||
        !(sync->in = ring_create(sizeof(struct sync_message), SYNC_RING_IN, socket)) ||
        !(sync->out = ring_create(sizeof(struct sync_message), SYNC_RING_OUT, socket)) ||
        !hash_index_create(&sync->peer_lookups.index, PEER_LOOKUPS_MAX, sizeof(struct tuple),
                           socket, random)) {
        sync_free(ctx);
        return false;
    }
    /* Replay and the benchmark never join, and act as a node whose peers are all down. */
    ctx->copies->membership.admitting = true;
    ctx->conntrack->events.wanted |= 1 << FLOW_EVENT_PACKET | 1 << FLOW_EVENT_CUT_SHORT;
    return true;
}

void sync_free(struct worker_ctx *ctx)
{
    if (ctx->session_sync) {
        hash_index_free(&ctx->session_sync->peer_lookups.index);
        rte_free(ctx->session_sync->in);
        rte_free(ctx->session_sync->out);
    }
    rte_free(ctx->session_sync);
    rte_free(ctx->copies);
    ctx->session_sync = NULL;
    ctx->copies = NULL;
}

bool sync_enqueue(struct worker_ctx *ctx, struct sync_message *message)
{
    message->at_ms = ctx->now_ms;
    return rte_ring_sp_enqueue_elem(ctx->session_sync->out, message, sizeof(*message)) == 0;
}

unsigned sync_room(const struct worker_ctx *ctx)
{
    return rte_ring_free_count(ctx->session_sync->out);
}
