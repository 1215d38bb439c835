/*
 * The way out: TTL and MTU, the MSS clamp, fragmenting, and turning back in. Beside it:
 * icmp_reset.h for errors, RSTs and ping replies, and reassembly.h for the fragments that come in.
 */
#pragma once

#include "weir/net/tcp_options.h"

#include "engine/neighbor/transmit.h"
#include "reassembly.h"
#include "too_big.h"

/* NAT64 to a service whose backend is behind static NAT is the longest that makes sense. */
enum { LOOPS_MAX = 3 };

struct output {
    struct reassembly reassembly;
    struct hash_key fragment_key; /* the same on every worker */
    struct hash_key id_key;
    uint32_t id_offsets[3][256];
    /* The top bits of its low half are set, so that it carries across them. They name a worker. */
    uint32_t last_id, worker_bits;
    struct bucket icmp_bucket, reset_bucket;
    struct too_big too_big[TOO_BIG_SLOTS];
    struct owed_resets *owed_resets;
};

/* Every worker must get the same random stream. */
void output_init(struct worker_ctx *ctx, struct random *common);

/* Whether weir is the packet's router, rather than its source or its host's way out. */
static inline bool output_counts_as_hop(const struct packet *packet)
{
    const struct packet_meta *meta = packet_meta(packet->mbuf);

    return !meta->loops && !(meta->flags & (META_FROM_HOST | META_GENERATED));
}

void output_expire(struct worker_ctx *ctx, struct packet *packet);
bool output_check_unusual_size(struct worker_ctx *ctx, struct packet *packet, const struct hop *hop,
                               enum family family, int growth);

/*
 * These two run before a packet is changed, so that an ICMP error quotes it as it was sent. They
 * return false once they have dropped it.
 */
static inline bool output_check_ttl(struct worker_ctx *ctx, struct packet *packet)
{
    if (likely(*ip_ttl(packet->ip, packet->family) > 1) || !output_counts_as_hop(packet))
        return true;
    output_expire(ctx, packet);
    return false;
}

/* It will leave in `family`, longer by `growth` bytes. */
static inline bool output_check_size(struct worker_ctx *ctx, struct packet *packet,
                                     const struct hop *hop, enum family family, int growth)
{
    return (packet->size <= hop->fast_mtu && family == packet->family && !growth) ||
           output_check_unusual_size(ctx, packet, hop, family, growth);
}

/* Does what a router does to a packet that it passes on: TTL and MSS clamp. */
void output_pass(struct worker_ctx *ctx, struct packet *packet, const struct hop *hop);
void output_clamp_syn(const struct worker_ctx *ctx, struct packet *packet, const struct hop *hop);

/*
 * An identification that no other datagram of weir's to this address has had lately. RFC 7739: a
 * counter that no other worker shares, from an offset that only the receiver learns.
 */
static inline uint32_t output_fresh_id(struct worker_ctx *ctx, const struct addr *dst)
{
    struct output *output = ctx->output;
    const uint64_t *key = output->id_key.words;
    uint64_t hash = hash_fold(dst->halves[0] ^ key[0], dst->halves[1] ^ key[1]) * GOLDEN_RATIO_64;

    output->last_id = (output->last_id + 1) | output->worker_bits;
    /* The hash is weak, so it only chooses among random offsets, and never shows. */
    return output->last_id + output->id_offsets[0][hash >> 56] +
           output->id_offsets[1][(uint8_t)(hash >> 48)] +
           output->id_offsets[2][(uint8_t)(hash >> 40)];
}

/* Takes those that follow the last fresh identification, unless another worker has some of them. */
static inline bool output_reserve_ids(struct worker_ctx *ctx, unsigned count)
{
    struct output *output = ctx->output;

    if (output->worker_bits && (uint16_t)output->last_id + count > UINT16_MAX)
        return false;
    output->last_id += count;
    return true;
}

/* The size above which the packet leaves in fragments. */
static inline uint32_t output_piece_size(const struct worker_ctx *ctx, const struct hop *hop,
                                         const struct packet *packet)
{
    uint32_t limit = packet_meta(packet->mbuf)->fragment_limit, mtu = hop_mtu(ctx, hop);
    /* Tiny fragments on the way in must not make thousands on the way out. */
    uint32_t floor = packet->family == IPV4 ? IPV4_USUAL_MIN_MTU : IPV6_MIN_MTU;

    return limit ? RTE_MIN(mtu, RTE_MAX(limit, floor)) : mtu;
}

/* Sends a packet, in fragments if it must be. */
void output_packet(struct worker_ctx *ctx, struct hop *hop, struct packet *packet, uint32_t id,
                   const char *note);

static inline uint32_t output_clamp(const struct worker_ctx *ctx, unsigned port, enum family family)
{
    const struct port_options *options = &ctx_port(ctx, port)->options;

    if (options->clamp_mss == CLAMP_MSS_TO_MTU)
        return tcp_mss_for_mtu(family, options->mtu);
    return options->clamp_mss ? options->clamp_mss : UINT16_MAX;
}

/* For a SYN between two ports. UINT16_MAX if neither clamps. */
static inline uint32_t output_syn_mss(const struct worker_ctx *ctx, unsigned in, unsigned out,
                                      enum family family)
{
    return RTE_MIN(output_clamp(ctx, in, family), output_clamp(ctx, out, family));
}

/* The largest segment that a port's MTU and its `clamp-mss` allow. */
static inline uint16_t output_port_mss(const struct worker_ctx *ctx, unsigned port,
                                       enum family family)
{
    return RTE_MIN(tcp_mss_for_mtu(family, ctx_port(ctx, port)->options.mtu),
                   output_clamp(ctx, port, family));
}
