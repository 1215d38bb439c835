/* `--trace`: one line for each thing that happens to a packet. */
#include <inttypes.h>

#include <rte_mbuf_dyn.h>

#include "weir/io/trace_text.h"

#include "replay_private.h"

enum { MADE_BY_WEIR = UINT16_MAX };

struct packet_origin {
    uint64_t source : 16;
    uint64_t number : 48;
};

static struct packet_origin *origin_of(const struct replay *replay, const struct rte_mbuf *frame)
{
    return RTE_MBUF_DYNFIELD(frame, replay->origin_offset, struct packet_origin *);
}

static struct packet_origin next_of(const struct replay *replay, const struct replay_source *source)
{
    return (struct packet_origin){source - replay->sources, source->capture.count};
}

static void print_origin(const struct replay *replay, struct packet_origin origin)
{
    uint64_t elapsed = replay->now_ns - replay->start_ns;

    printf("%11.6f %s#%" PRIu64 " ", (double)elapsed / NS_A_SECOND,
           origin.source < replay->options->inputs.count ? replay->sources[origin.source].label
                                                         : "weir",
           (uint64_t)origin.number);
}

static void observe(void *context, const struct observation *seen)
{
    struct replay *replay = context;
    struct packet_origin *origin = origin_of(replay, seen->frame);
    struct dissection dissection =
        dissect_frame(rte_pktmbuf_mtod(seen->frame, const uint8_t *), seen->frame->data_len);

    if (seen->event == PACKET_GENERATED)
        *origin = (struct packet_origin){MADE_BY_WEIR, ++replay->generated};
    print_origin(replay, *origin);
    trace_text(stdout, replay->standalone.snapshot, engines_count(replay->standalone.engines), seen,
               &dissection);
    putchar('\n');
}

bool replay_trace_start(struct replay *replay, struct error *error)
{
    static const struct rte_mbuf_dynfield field = {
        .name = "weir_origin",
        .size = sizeof(struct packet_origin),
        .align = alignof(struct packet_origin),
    };

    replay->origin_offset = rte_mbuf_dynfield_register(&field);
    if (replay->origin_offset < 0)
        return fail(error, "packet buffers have no room for what --trace notes");
    for (unsigned worker = 0; worker < engines_count(replay->standalone.engines); worker++)
        engine_observe(engines_at(replay->standalone.engines, worker), observe, NULL, replay);
    return true;
}

void replay_trace_arrival(const struct replay *replay, const struct replay_source *source,
                          struct rte_mbuf *frame)
{
    if (replay->options->trace)
        *origin_of(replay, frame) = next_of(replay, source);
}

void replay_trace_loss(const struct replay *replay, const struct replay_source *source,
                       const struct dissection *dissection, enum drop reason)
{
    if (!replay->options->trace)
        return;
    print_origin(replay, next_of(replay, source));
    printf("dropped as %s: %s\n", drop_name(reason), dissection_text(dissection).text);
}
