/* The rings of messages. pipeline/message_dispatch.c acts on what they carry. */
#include "message.h"

/* Smaller with many workers, because the number of rings grows with their square. */
unsigned message_ring_size(unsigned workers)
{
    return workers <= 4 ? 8192 : workers <= 16 ? 2048 : 512;
}

void message_enqueue(struct worker_ctx *ctx, unsigned worker, const struct message *message)
{
    rte_ring_sp_enqueue_elem(ctx->handoff->peers[worker].to, (void *)message, sizeof(*message));
}

bool message_notify(struct worker_ctx *ctx, unsigned worker, const struct message *notice)
{
    if (rte_ring_free_count(ctx->handoff->peers[worker].to) <= ctx->handoff->requests_max)
        return false;
    message_enqueue(ctx, worker, notice);
    return true;
}

bool message_request(struct worker_ctx *ctx, unsigned worker, const struct message *request)
{
    struct peer *peer = &ctx->handoff->peers[worker];

    if (peer->unanswered == ctx->handoff->requests_max || !message_notify(ctx, worker, request))
        return false;
    peer->unanswered++;
    return true;
}

bool message_can_ask_all(const struct worker_ctx *ctx)
{
    for (unsigned worker = 0; worker < ctx->workers; worker++) {
        const struct peer *peer = &ctx->handoff->peers[worker];

        if (peer->to && (peer->unanswered >= ctx->handoff->requests_max / 4 ||
                         rte_ring_free_count(peer->to) <= 2 * ctx->handoff->requests_max))
            return false;
    }
    return true;
}

unsigned messages_receive(const struct peer *peer, struct message messages[MESSAGES_A_TURN])
{
    return rte_ring_sc_dequeue_burst_elem(peer->from, messages, sizeof(*messages), MESSAGES_A_TURN,
                                          NULL);
}
