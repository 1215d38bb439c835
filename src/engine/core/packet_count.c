#include "packet_count.h"

enum { EXAMPLE_EVERY_MS = 1000 };

void trace_emit(struct engine *engine, struct observation observation)
{
    observation.worker = engine->worker;
    if (observation.event != PACKET_DROPPED)
        observation.reason = DROP_NONE;
    for (; observation.frame; observation.frame = observation.frame->next)
        engine->observer(engine->observer_context, &observation);
}

static __rte_noinline void keep_example(struct engine *engine, struct rte_mbuf *mbuf,
                                        enum drop reason)
{
    struct drop_example *example = &engine->examples[reason];

    example->at_ms = engine->now_ms;
    example->size = mbuf->pkt_len;
    example->kept = RTE_MIN(mbuf->data_len, sizeof(example->bytes));
    /* What the device refuses may have come by the fast path, which writes no metadata. */
    example->port = reason == DROP_TX_FULL ? PORT_NONE : packet_meta(mbuf)->port;
    memcpy(example->bytes, rte_pktmbuf_mtod(mbuf, void *), example->kept);
}

void packet_drop(struct engine *engine, struct rte_mbuf *mbuf, enum drop reason)
{
    engine->counters.drops[reason] += mbuf->nb_segs;
    if (unlikely(engine->now_ms - engine->examples[reason].at_ms >= EXAMPLE_EVERY_MS))
        keep_example(engine, mbuf, reason);
    if (engine->observer)
        trace_emit(engine,
                   (struct observation){.event = PACKET_DROPPED, .frame = mbuf, .reason = reason});
    rte_pktmbuf_free(mbuf);
}

void packet_consume(struct engine *engine, struct rte_mbuf *mbuf, const char *note)
{
    packet_recycle(engine, mbuf, note);
    rte_pktmbuf_free(mbuf);
}

struct rte_mbuf *packet_allocate(struct engine *engine)
{
    struct rte_mbuf *mbuf = rte_pktmbuf_alloc(engine->mbufs);

    if (!mbuf) {
        engine->counters.generated++;
        engine->counters.drops[DROP_NO_BUFFER]++;
    }
    return mbuf;
}
