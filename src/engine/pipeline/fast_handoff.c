/* The fast paths to other workers: by a stub, or to the owner of a tuple that has no flow here. */
#include "engine/handoff/packet_ring.h"
#include "engine/handoff/stub.h"
#include "fastpath.h"

static __rte_always_inline void stage(struct worker_ctx *ctx, const struct rx_packet *rx_packet,
                                      unsigned worker, enum family family, uint8_t flags)
{
    packet_stage(
        &engine_of(ctx)->handoff, worker,
        (struct handed_packet){rx_packet->frame, rx_packet->size, rx_packet->port, family, flags});
}

static __rte_always_inline struct rx_packet *
run_by_stub(struct worker_ctx *ctx, struct rx_packet *rx_packet, enum family family)
{
    for (; rx_packet->fastpath == FASTPATH_STUB + family; rx_packet++) {
        const struct stub *stub = stub_at(ctx, rx_packet->candidate);
        struct tuple tuple = datagram_tuple(rx_packet_datagram(rx_packet, family));

        if (unlikely(!datagram_is_sound(rx_packet_datagram(rx_packet, family)) ||
                     !tuple_equal(&tuple, &stub->tuple)))
            break;
        stage(ctx, rx_packet, stub->worker, family, META_AT_FLOW);
    }
    return rx_packet;
}

FASTPATH_RUNS(stub_fastpath_runs, run_by_stub);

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
        stage(ctx, rx_packet, owner, family, 0);
    }
    return rx_packet;
}

FASTPATH_RUNS(owner_fastpath_runs, run_to_owner);
