/* Remembers which ends are still to be reset, and answers their segments. */
#include "owed_resets.h"

#include "icmp_reset.h"
#include "output.h"

/* Longer than the two minutes to which a sender backs off. */
enum { OWED_MS = 150000, CLOCKS_DIFFER_MS = 1000, BITS_A_TUPLE = 4 };

union word {
    struct {
        uint32_t until_ms, bits;
    };
    uint64_t whole;
};

struct place {
    uint64_t *word;
    uint32_t bits;
};

static struct place place_of(const struct worker_ctx *ctx, const struct tuple *tuple)
{
    const uint64_t parts[] = {tuple->src.halves[0], tuple->src.halves[1], tuple->dst.halves[0],
                              tuple->dst.halves[1],
                              (uint64_t)tuple->src_port << 16 | tuple->dst_port};
    uint64_t hash = siphash(&ctx->output->fragment_key, parts, sizeof(parts));
    struct place place = {&ctx->output->owed_resets->words[(hash >> 32) % OWED_WORDS], 0};

    for (unsigned i = 0; i < BITS_A_TUPLE; i++, hash /= 32)
        place.bits |= 1u << hash % 32;
    return place;
}

static uint32_t bits_in_force(const struct worker_ctx *ctx, union word word)
{
    return word.until_ms - (uint32_t)ctx->now_ms <= OWED_MS + CLOCKS_DIFFER_MS ? word.bits : 0;
}

void owed_resets_add(struct worker_ctx *ctx, const struct tuple *tuple)
{
    struct place place = place_of(ctx, tuple);
    union word old = {.whole = __atomic_load_n(place.word, __ATOMIC_RELAXED)}, next;

    do
        next = (union word){{ctx->now_ms + OWED_MS, bits_in_force(ctx, old) | place.bits}};
    while (!__atomic_compare_exchange_n(place.word, &old.whole, next.whole, false, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED));
    __atomic_store_n(&ctx->output->owed_resets->until_ms, ctx->now_ms + OWED_MS, __ATOMIC_RELAXED);
}

/* After other drops, a connection may be alive and the segment come again. */
static bool is_final(const struct worker_ctx *ctx, const struct packet *packet, enum drop reason)
{
    /* Data may have overtaken its handshake, and a protected server may know its client. */
    if (reason == DROP_BAD_COOKIE)
        return !packet_tcp_data_size(packet) && snapshot_service(ctx->snapshot, &packet->tuple);
    return reason == DROP_NO_FLOW || reason == DROP_NO_RULE || reason == DROP_FIREWALL ||
           reason == DROP_DENIED || reason == DROP_NOT_ALLOWED || reason == DROP_FILTERED;
}

/* At no limited rate, since all the probed ends answer at once. */
void owed_resets_answer(struct worker_ctx *ctx, const struct packet *packet, enum drop reason,
                        bool to_sender)
{
    if (ctx->now_ms >= __atomic_load_n(&ctx->output->owed_resets->until_ms, __ATOMIC_RELAXED) ||
        packet->kind != KIND_TCP || packet->is_fragment || !is_final(ctx, packet, reason) ||
        (packet_tcp(packet)->flags & (TCP_SYN | TCP_ACK)) != TCP_ACK ||
        packet_meta(packet->mbuf)->flags & META_UNSURE)
        return;

    struct place place = place_of(ctx, &packet->tuple);
    union word word = {.whole = __atomic_load_n(place.word, __ATOMIC_RELAXED)};

    if ((bits_in_force(ctx, word) & place.bits) == place.bits)
        answer_refuse(ctx, packet, to_sender);
}
