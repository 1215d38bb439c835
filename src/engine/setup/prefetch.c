/*
 * A new mapping touches half a dozen tables at random places. Guessing those places for a whole
 * burst first lets the cache misses overlap. A wrong guess costs only time.
 */
#include "weir/net/rewrite.h"

#include "engine/nat/mapping.h"
#include "engine/nat/pairing.h"
#include "flow_setup.h"

static __rte_always_inline const struct nat_rule *likely_rule(const struct snapshot *snapshot,
                                                              const struct tuple *inside)
{
    uint32_t index = prefix_table_find(snapshot->nat64_table, &inside->dst);

    if (index == PREFIX_NONE)
        index = prefix_table_find(snapshot->snat_table, &inside->src);
    return index == PREFIX_NONE ? NULL : &snapshot->nat_rules[index];
}

static __rte_always_inline void prefetch_replies(struct prefetches *list,
                                                 const struct flow_table *table, struct tuple reply,
                                                 be16 second_port, enum family family)
{
    prefetch_bucket_later(list, &table->index, flow_table_slot(table, tuple_key(&reply, family)));
    tuple_set_ports(&reply, reply.src_port, second_port);
    prefetch_bucket_later(list, &table->index, flow_table_slot(table, tuple_key(&reply, family)));
}

bool snat_prefetch(const struct worker_ctx *ctx, struct prefetches *list,
                   const struct tuple *inside)
{
    const struct nat_rule *rule = likely_rule(ctx->snapshot, inside);

    if (!rule || rule->options.mapping != MAPPING_ENDPOINT_INDEPENDENT)
        return rule;

    const struct addr *address = pairing_prefetch(ctx, list, rule, &inside->src);

    if (!address || mapping_owner(ctx, address) != ctx->worker)
        return true;

    struct tuple asked = {inside->src, *address, inside->src_port, 0, inside->protocol};
    struct tuple reply = tuple_reversed(inside);
    be16 second_port = htons(mapping_prefetch(ctx, list, rule, &asked));

    if (rule->options.nat64)
        reply.src = addr_extract(&rule->options.prefix, &inside->dst);
    reply.dst = *address;
    BY_FAMILY(&reply, prefetch_replies, list, &ctx->flows, reply, second_port);
    return true;
}

static void prefetch_tuple(const struct worker_ctx *ctx, struct prefetches *list,
                           const struct tuple *tuple)
{
    prefetch_bucket_later(list, &ctx->flows.index, flow_table_slot_of(&ctx->flows, tuple));
}

/* A pending flow's record is in the cache still. */
static void prefetch_for(const struct worker_ctx *ctx, struct prefetches *list,
                         const struct message *message)
{
    const struct nat_rule *rule = ctx_target(ctx, message->id)->rule;

    if (message->kind == MESSAGE_MAP_OUT && message->answered) {
        struct tuple reply = ctx_tuple(ctx, &ctx->flows.records[message->flow], REPLY);

        tuple_set_ports(&reply, reply.src_port, message->tuple.dst_port);
        prefetch_tuple(ctx, list, &reply);
    } else if (message->kind == MESSAGE_MAP_OUT && rule &&
               ctx->snapshot->features & FEATURE_MAPPINGS) {
        mapping_prefetch(ctx, list, rule, &message->tuple);
    } else if (!message->answered &&
               (message->kind == MESSAGE_CLAIM || message->kind == MESSAGE_UNCLAIM)) {
        prefetch_tuple(ctx, list, &message->tuple);
    }
}

void flow_setup_prefetch(const struct worker_ctx *ctx, const struct message *messages,
                         unsigned count)
{
    struct prefetches list;

    list.count = 0;
    for (unsigned i = 0; i < count; i++)
        prefetch_for(ctx, &list, &messages[i]);
    prefetch_all(&list);
}
