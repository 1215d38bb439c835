/*
 * A sender that heeds the error sends the same bytes again in smaller segments. Only TCP is judged,
 * since QUIC and others send datagrams that are too big on purpose, to measure the path.
 */
#include "too_big.h"

#include "engine/core/symptom.h"
#include "output.h"

/* One error may be lost, or withheld by `icmp-rate`, and a link may duplicate a frame. */
enum { REPEATS = 3, REPEAT_GAP_MS = 100 };
/* Longer than TCP backs off, so that a connection counts once. */
enum { FORGET_MS = 130000, GIVE_WAY_MS = 10000 };

static bool is_later_segment(const struct packet *packet)
{
    ptrdiff_t known = packet->end - packet->payload;

    return packet->kind == KIND_TCP && known > (ptrdiff_t)offsetof(struct tcp, flags) &&
           !(packet_tcp(packet)->flags & TCP_SYN);
}

static uint32_t hash_of(const struct worker_ctx *ctx, const struct packet *packet)
{
    return siphash(&ctx->client_key, &packet->tuple, sizeof(packet->tuple));
}

void too_big_note(struct worker_ctx *ctx, const struct packet *packet, uint32_t mtu)
{
    if (!is_later_segment(packet))
        return;

    uint32_t hash = hash_of(ctx, packet), seq = packet_tcp(packet)->seq;
    struct too_big *entry = &ctx->output->too_big[hash % TOO_BIG_SLOTS];
    bool is_same = entry->hash == hash && entry->seq == seq;
    uint64_t gap_ms = ctx->now_ms - entry->last_ms;

    if (gap_ms >= (is_same ? FORGET_MS : GIVE_WAY_MS)) {
        *entry = (struct too_big){ctx->now_ms, hash, seq, .repeats = 0};
    } else if (is_same && gap_ms >= REPEAT_GAP_MS) {
        entry->last_ms = ctx->now_ms;
        if (entry->repeats < REPEATS && ++entry->repeats == REPEATS)
            symptom_report(ctx, SYMPTOM_TOO_BIG,
                           (struct symptom){.tuple = packet->tuple,
                                            .port = packet_meta(packet->mbuf)->port,
                                            .size = packet->size,
                                            .mtu = mtu});
    }
}
