/* The fast path to the owner of a tuple that has no flow or stub here. */
#include "fastpath.h"

static __rte_always_inline struct rx_packet *
run_to_owner(struct worker_ctx *ctx, struct rx_packet *rx_packet, enum family family)
{
    for (; rx_packet->fastpath == FASTPATH_NO_FLOW + family; rx_packet++) {
        struct datagram_at at = rx_packet_datagram(rx_packet, family);
        unsigned owner = datagram_owner(ctx, at);
        struct tuple tuple = datagram_tuple(at);

        if (owner == ctx->worker || !datagram_is_sound(at) || !addresses_are_routable(&tuple) ||
            fastpath_may_have_flow(ctx, rx_packet))
            break;
        fastpath_hand_off(ctx, rx_packet, owner, family, 0);
    }
    return rx_packet;
}

FASTPATH_RUNS(owner_fastpath_runs, run_to_owner);
