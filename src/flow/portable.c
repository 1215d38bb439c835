/* Encodes and decodes flows and persistent clients, for the state file and for peers. */
#include "weir/flow/portable.h"

#include "weir/net/tcp_options.h"

enum {
    TRAITS_OF_TCP = TRAIT_CONNECTING | TRAIT_SHIFTED | TRAIT_PROXIED | TRAIT_UNSCALED_BACKEND |
                    TRAIT_TOA | TRAIT_TOA_DUE | TRAIT_PROXY_V1 | TRAIT_PROXY_V2 | TRAIT_HEADER_DUE |
                    TRAIT_COOKIE_GAP,
};

static inline void code_tuple(struct codec *codec, struct tuple *tuple, enum family family)
{
    codec_addr(codec, &tuple->src, family);
    codec_addr(codec, &tuple->dst, family);
    codec_bytes(codec, &tuple->src_port, 2 * sizeof(be16));
}

static inline void code_side(struct codec *codec, struct portable_side *side, uint32_t traits)
{
    codec_u32(codec, &side->next);
    codec_u32(codec, &side->acked);
    codec_u32(codec, &side->ts_last);
    codec_u16(codec, &side->window);
    codec_u8(codec, &side->scale);
    codec_u8(codec, &side->marks);
    if (traits & TRAIT_SHIFTED) {
        codec_u32(codec, &side->seq_shift);
        codec_u32(codec, &side->ts_shift);
    }
    if (traits & TRAIT_PROXIED)
        codec_u16(codec, &side->mss);
}

static inline void code_tcp(struct codec *codec, struct portable_flow *flow)
{
    for (enum side side = ORIGINAL; side < SIDES; side++)
        code_side(codec, &flow->sides[side], flow->traits);
    codec_u32(codec, &flow->isn);
    if (flow->traits & TRAIT_PROXIED)
        codec_u8(codec, &flow->offered_scale);
    if (flow->traits & TRAIT_TOA)
        codec_u8(codec, &flow->toa_kind);
    if (flow->traits & TRAIT_COOKIE_GAP)
        codec_u32(codec, &flow->cookie_gap);
}

static bool implies(uint32_t traits, uint32_t any_of, uint32_t one_of)
{
    return !(traits & any_of) || traits & one_of;
}

static bool is_of_family(const struct tuple *tuple, bool ipv6)
{
    return (tuple_family(tuple) == IPV6) == ipv6 && (addr_family(&tuple->dst) == IPV6) == ipv6;
}

static bool makes_sense(const struct portable_flow *flow)
{
    uint32_t traits = flow->traits, protocol = flow->tuples[ORIGINAL].protocol;

    if (protocol != IPPROTO_TCP &&
        (traits & TRAITS_OF_TCP || (protocol != IPPROTO_UDP && protocol != IPPROTO_ICMP)))
        return false;
    if (traits & TRAIT_ONE_WAY ? traits & (TRAITS_OF_TCP | TRAIT_MAPPED)
                               : !is_of_family(&flow->tuples[REPLY], traits & TRAIT_IPV6_REPLY))
        return false;
    return is_of_family(&flow->tuples[ORIGINAL], traits & TRAIT_IPV6_ORIGINAL) &&
           implies(traits, TRAIT_CONNECTING, TRAIT_PROXIED) &&
           implies(traits, TRAIT_PROXIED, TRAIT_SHIFTED) &&
           implies(traits, TRAIT_TOA_DUE, TRAIT_TOA) &&
           implies(traits, TRAIT_COOKIE_GAP, TRAIT_TOA | TRAIT_PROXY_V1 | TRAIT_PROXY_V2) &&
           implies(traits, TRAIT_HEADER_DUE, TRAIT_PROXY_V1 | TRAIT_PROXY_V2) &&
           flow->offered_scale <= SCALE_MAX && flow->sides[ORIGINAL].scale <= SCALE_NONE &&
           flow->sides[REPLY].scale <= SCALE_NONE;
}

static inline __attribute__((always_inline)) void code_flow(struct codec *codec,
                                                            struct portable_flow *flow)
{
    uint8_t protocol = flow->tuples[ORIGINAL].protocol;

    codec_u32(codec, &flow->traits);
    codec_u32(codec, &flow->id);
    codec_u32(codec, &flow->age_ms);
    codec_u32(codec, &flow->idle_ms);
    codec_u8(codec, &protocol);
    for (enum side side = ORIGINAL; side < SIDES; side++) {
        code_tuple(codec, &flow->tuples[side],
                   flow->traits & TRAIT_IPV6_ORIGINAL << side ? IPV6 : IPV4);
        flow->tuples[side].protocol = protocol;
    }
    if (flow->traits & (TRAIT_FROM_HOST | TRAIT_VIA_SENDER)) {
        codec_u8(codec, &flow->sender_port);
        codec_bytes(codec, &flow->sender, sizeof(flow->sender));
    }
    if (protocol == IPPROTO_TCP)
        code_tcp(codec, flow);
}

void portable_flow_code(struct codec *codec, struct portable_flow *flow)
{
    /* A local copy stays in registers, and gives each branch a constant direction. */
    struct codec local = *codec;

    if (local.writing) {
        code_flow(&local, flow);
    } else {
        *flow = (struct portable_flow){0};
        code_flow(&local, flow);
        local.failed |= !makes_sense(flow);
    }
    *codec = local;
}

void portable_client_code(struct codec *codec, struct portable_client *client)
{
    codec_addr(codec, &client->addr, IPV6);
    codec_u32(codec, &client->backend);
    codec_u32(codec, &client->remaining_ms);
}
