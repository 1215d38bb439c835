/* `--trace`: one line for each thing that happens to a packet. */
#include <inttypes.h>

#include <rte_mbuf_dyn.h>

#include "weir/io/trace_text.h"

#include "replay_private.h"

enum { MADE_BY_WEIR = UINT16_MAX };

struct origin {
    uint64_t source : 16;
    uint64_t number : 48;
};

static struct origin *origin_of(const struct replay *replay, const struct rte_mbuf *frame)
{
    return RTE_MBUF_DYNFIELD(frame, replay->origin_offset, struct origin *);
}

static struct origin next_of(const struct replay *replay, const struct source *source)
{
    return (struct origin){source - replay->sources, source->capture.count};
}

static void print_origin(const struct replay *replay, struct origin origin)
{
    uint64_t elapsed = replay->now_ns - replay->start_ns;

    printf("%11.6f %s#%" PRIu64 " ", (double)elapsed / NANOSECONDS,
           origin.source < replay->options->inputs.count ? replay->sources[origin.source].label
                                                         : "weir",
           (uint64_t)origin.number);
}

static void observe(void *context, const struct observation *seen)
{
    struct replay *replay = context;
    struct origin *origin = origin_of(replay, seen->frame);
    struct dissection dissection =
        dissect_frame(rte_pktmbuf_mtod(seen->frame, const uint8_t *), seen->frame->data_len);

    if (seen->event == PACKET_GENERATED)
        *origin = (struct origin){MADE_BY_WEIR, ++replay->generated};
    print_origin(replay, *origin);
    trace_text(stdout, replay->engines.snapshot, engines_count(replay->engines.engines), seen,
               &dissection);
    putchar('\n');
}

bool trace_start(struct replay *replay, struct error *error)
{
    static const struct rte_mbuf_dynfield field = {
        .name = "weir_origin",
        .size = sizeof(struct origin),
        .align = alignof(struct origin),
    };

    replay->origin_offset = rte_mbuf_dynfield_register(&field);
    if (replay->origin_offset < 0)
        return fail(error, "packet buffers have no room for what --trace notes");
    for (unsigned worker = 0; worker < engines_count(replay->engines.engines); worker++)
        engine_observe(engines_at(replay->engines.engines, worker), observe, replay);
    return true;
}

void trace_arrival(const struct replay *replay, const struct source *source, struct rte_mbuf *frame)
{
    if (replay->options->trace)
        *origin_of(replay, frame) = next_of(replay, source);
}

void trace_loss(const struct replay *replay, const struct source *source,
                const struct dissection *dissection, enum drop reason)
{
    if (!replay->options->trace)
        return;
    print_origin(replay, next_of(replay, source));
    printf("dropped as %s: %s\n", drop_name(reason), dissection_text(dissection).text);
}
