/* `source-rate`: how fast each client may open flows. */
#include <rte_malloc.h>

#include "balance.h"

enum { RATE_SETS = 1 << 16, RATE_WAYS = 4, NS_PER_MS = 1000000 };

/* A source that owes nothing needs no memory, so a newcomer displaces the one that owes least. */
struct rate_set {
    struct {
        uint64_t tag;
        uint64_t paid_until_ns;
    } ways[RATE_WAYS];
};

size_t client_rates_bytes(unsigned features)
{
    return features & FEATURE_SOURCE_RATE ? RATE_SETS * sizeof(struct rate_set) : 0;
}

bool client_rates_allocate(struct worker_ctx *ctx, unsigned features, int socket)
{
    if (!(features & FEATURE_SOURCE_RATE) || ctx->balance->rates)
        return true;
    ctx->balance->rates = rte_calloc_socket("rates", RATE_SETS, sizeof(struct rate_set), 0, socket);
    return ctx->balance->rates;
}

static uint64_t *debt_of(struct rate_set *set, uint64_t tag)
{
    unsigned least = 0;

    for (unsigned way = 0; way < RATE_WAYS; way++) {
        if (set->ways[way].tag == tag)
            return &set->ways[way].paid_until_ns;
        if (set->ways[way].paid_until_ns < set->ways[least].paid_until_ns)
            least = way;
    }
    set->ways[least].tag = tag;
    set->ways[least].paid_until_ns = 0;
    return &set->ways[least].paid_until_ns;
}

enum drop client_rate_serve(struct worker_ctx *ctx, const struct message *request)
{
    const struct service *service = ctx_target(ctx, request->id)->service;

    if (!service || !service->options.source_rate.rate)
        return DROP_NONE;

    const struct source_rate *limit = &service->options.source_rate;
    struct store_key key = client_key(service, MESSAGE_RATE, &request->tuple.src);
    uint64_t tag = client_tag(ctx, &key);
    struct rate_set *set = &ctx->balance->rates[tag % RATE_SETS], copy = *set;
    uint64_t *paid_until = debt_of(ctx->dry_run ? &copy : set, tag);
    uint64_t now = ctx->now_ms * NS_PER_MS, cost = 1000ULL * NS_PER_MS / limit->rate;
    /* The clock moves by the millisecond, so a millisecond's worth must fit. */
    uint64_t credit = RTE_MAX(RTE_MAX(limit->burst, 1u) * cost, (uint64_t)NS_PER_MS);
    uint64_t after = RTE_MAX(*paid_until, now) + cost;

    if (after > now + credit)
        return DROP_SOURCE_RATE;
    *paid_until = after;
    return DROP_NONE;
}
