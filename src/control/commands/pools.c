/* Pools: their size and use, and which of their addresses are full or retired. */
#include <stdlib.h>

#include "control/state/retired.h"
#include "handlers.h"

static json_t *range_json(const struct address_range *range)
{
    struct addr last = addr_add(&range->first, range->count - 1);

    if (range->count == 1)
        return json_string(addr_text(&last).text);
    return json_sprintf("%s-%s", addr_text(&range->first).text, addr_text(&last).text);
}

void json_add_full_addresses(json_t *list, const struct running *running, const struct pool *pool)
{
    struct addr full[FULL_ADDRESSES_MAX];
    unsigned count = engines_full_addresses(running->engines, running->snapshot, pool,
                                            dataplane_now_ms(running->dataplane), full);

    for (unsigned i = 0; i < count; i++)
        json_array_append_new(list, json_text(addr_text(&full[i]).text));
}

static json_t *pool_json(const struct running *running, size_t index, struct retired_uses uses)
{
    const struct config_pool *settings = &running->config->pools.items[index];
    const struct pool *pool = &running->snapshot->pools[index];
    uint32_t node = running->snapshot->node;
    json_t *addresses = json_array(), *full = json_array(), *retired = json_array();

    for (size_t i = 0; i < pool_share_count(settings); i++) {
        struct config_share share = pool_share(settings, i, node);

        for (size_t j = 0; share.node == node && j < share.addresses.count; j++)
            json_array_append_new(addresses, range_json(&share.addresses.items[j]));
    }
    json_add_full_addresses(full, running, pool);
    for (size_t i = 0; i < uses.count; i++)
        if (uses.items[i].address.pool == pool->id)
            json_array_append_new(retired, json_text(addr_text(&uses.items[i].address.addr).text));

    return OBJECT_OF({
        {"name", json_text(pool->name)},
        {"addresses", addresses},
        {"ports", json_sprintf("%u-%u", pool->ports.first, pool->ports.last)},
        {"size", json_count(pool->size)},
        {"ports_in_use", json_count(engines_account(running->engines, pool->id).flows)},
        {"full", full},
        {"retired", retired},
    });
}

static json_t *retired_json(const struct retired_use *use)
{
    return OBJECT_OF({
        {"address", json_text(addr_text(&use->address.addr).text)},
        {"connections", json_count(use->connections)},
    });
}

void handle_pools(struct running *running, struct call *call)
{
    struct retired_uses uses =
        running->snapshot->retired_count ? retired_collect(running) : (struct retired_uses){0};
    json_t *pools = json_array(), *retired = uses.count ? json_array() : NULL;

    for (size_t i = 0; i < running->snapshot->pool_count; i++)
        json_array_append_new(pools, pool_json(running, i, uses));
    for (size_t i = 0; i < uses.count; i++)
        json_array_append_new(retired, retired_json(&uses.items[i]));
    call->result = json_pack("{soso*}", "pools", pools, "retired", retired);
    free(uses.items);
}
