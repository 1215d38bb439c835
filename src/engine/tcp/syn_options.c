/* Keeps the rarer parts of a client's SYN for a moment, in case it must go to another backend. */
#include "weir/net/segment.h"

#include "tcp.h"

static struct other_options *place_of(const struct worker_ctx *ctx, const struct flow *flow)
{
    return &ctx->tcp
                ->other_options[(flow->isn ^ flow->tuples[ORIGINAL].src_port) % OTHER_OPTIONS_KEPT];
}

static bool is_in_record(uint8_t kind)
{
    return kind == OPTION_MSS || kind == OPTION_SCALE || kind == OPTION_SACK_PERMITTED ||
           kind == OPTION_TIMESTAMP;
}

void syn_options_keep(struct worker_ctx *ctx, struct flow *flow, const struct tcp *syn)
{
    struct other_options others = {.isn = flow->isn, .port = syn->src_port};

    if ((syn->flags & (TCP_ECE | TCP_CWR)) == (TCP_ECE | TCP_CWR))
        flow->seen[ORIGINAL] |= SEEN_ECN;
    memset(others.bytes, OPTION_NOP, sizeof(others.bytes));
    FOR_EACH_TCP_OPTION(option, syn) {
        if (is_in_record(option[0]) || others.size + option[1] > OTHER_OPTIONS_MAX)
            continue;
        memcpy(others.bytes + others.size, option, option[1]);
        others.size += option[1];
    }
    others.size = RTE_ALIGN_CEIL(others.size, 4);
    if (others.size)
        *place_of(ctx, flow) = others;
}

void syn_options_restore(const struct worker_ctx *ctx, const struct flow *flow, struct packet *syn)
{
    const struct other_options *others = place_of(ctx, flow);

    if (others->size && others->isn == flow->isn && others->port == flow->tuples[ORIGINAL].src_port)
        segment_insert_option(syn, others->bytes, others->size);
}
