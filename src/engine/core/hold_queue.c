/* The queues are circular lists of nodes from one array. */
#include "hold_queue.h"

#include "packet_count.h"

void holds_init(struct holds *holds)
{
    holds->first_free = 1;
    for (unsigned node = 1; node < HOLD_MAX; node++)
        holds->nodes[node].next = node + 1;
}

void holds_free(struct holds *holds)
{
    for (unsigned node = 1; node <= HOLD_MAX; node++)
        rte_pktmbuf_free(holds->nodes[node].mbuf);
}

static void join(struct holds *holds, uint16_t *queue, uint16_t tail)
{
    struct hold_node *nodes = holds->nodes;

    if (*queue) {
        uint16_t first = nodes[*queue].next;

        nodes[*queue].next = nodes[tail].next;
        nodes[tail].next = first;
        nodes[tail].length += nodes[*queue].length;
    }
    *queue = tail;
}

bool hold_add(struct worker_ctx *ctx, uint16_t *queue, unsigned limit, struct rte_mbuf *mbuf,
              const char *note)
{
    struct holds *holds = &ctx->holds;
    uint16_t node = holds->first_free;

    /* A chain's every mbuf counts, so that holds cannot empty the pool. */
    if (!node || holds->mbufs >= HOLD_MAX || holds->nodes[*queue].length >= limit) {
        packet_drop(ctx, mbuf, DROP_HOLD_FULL);
        return false;
    }
    holds->first_free = holds->nodes[node].next;
    holds->nodes[node] = (struct hold_node){mbuf, node, 1};
    join(holds, queue, node);
    holds->mbufs += mbuf->nb_segs;
    ctx->counters.held += mbuf->nb_segs;
    trace_observe(ctx, PACKET_HELD, mbuf, note);
    return true;
}

struct rte_mbuf *hold_take(struct worker_ctx *ctx, uint16_t *queue)
{
    struct holds *holds = &ctx->holds;

    if (!*queue)
        return NULL;

    struct hold_node *last = &holds->nodes[*queue];
    uint16_t first = last->next;
    struct rte_mbuf *mbuf = holds->nodes[first].mbuf;

    last->next = holds->nodes[first].next;
    if (!--last->length)
        *queue = 0;
    holds->nodes[first] = (struct hold_node){.next = holds->first_free};
    holds->first_free = first;
    holds->mbufs -= mbuf->nb_segs;
    ctx->counters.held -= mbuf->nb_segs;
    return mbuf;
}

void hold_release(struct worker_ctx *ctx, uint16_t *queue)
{
    if (*queue)
        join(&ctx->holds, &ctx->holds.again, *queue);
    *queue = 0;
}

void hold_drop(struct worker_ctx *ctx, uint16_t *queue, enum drop reason)
{
    while (*queue)
        packet_drop(ctx, hold_take(ctx, queue), reason);
}
