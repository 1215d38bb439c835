/* Addresses that weir has had, and keeps while connections use them. */
#include <stdlib.h>

#include "weir/base/alloc.h"

#include "compile_private.h"

struct retiring {
    const struct compilation *c;
    LIST(struct retired_address) list;
    struct key_map indexes;
};

void compiler_set_retired(struct compiler *compiler, const struct retired_address *addresses,
                          size_t count)
{
    compiler->retired = addresses;
    compiler->retired_count = count;
}

static void retire(struct retiring *retiring, struct retired_address address)
{
    uint32_t next = retiring->list.count;

    if (!snapshot_configures(retiring->c->snapshot, &address.addr) &&
        key_map_add(&retiring->indexes, (struct key){.addr = address.addr}, next) == next)
        *APPEND(retiring->list) = address;
}

static size_t count_own_addresses(const struct snapshot *snapshot)
{
    size_t count = snapshot->address_count + compiled_of(snapshot)->peer_shares.count;

    for (uint32_t i = 0; i < snapshot->pool_count; i++)
        count += snapshot->pools[i].address_count[IPV4] + snapshot->pools[i].address_count[IPV6];
    return count;
}

/* Which of them have connections is known only once the workers have looked. */
static void retire_all_that_left(struct retiring *retiring)
{
    const struct snapshot *previous = retiring->c->previous;

    for (uint32_t index = 0; index < previous->pool_count; index++) {
        const struct pool *pool = &previous->pools[index];

        for (enum family family = IPV4; family < FAMILIES; family++) {
            for (uint32_t i = 0; i < pool->address_count[family]; i++) {
                const struct addr *addr = &pool->addresses[family][i];
                uint32_t node = snapshot_pool_node(previous, addr);

                retire(retiring, (struct retired_address){
                                     *addr, pool->id, node == previous->node || node == NO_NODE});
            }
        }
    }
    for (size_t i = 0; i < compiled_of(previous)->peer_shares.count; i++)
        retire(retiring, compiled_of(previous)->peer_shares.items[i]);
    for (uint32_t i = 0; i < previous->address_count; i++)
        if (previous->addresses[i].listener_count)
            retire(retiring, (struct retired_address){.addr = previous->addresses[i].addr});
}

void compile_retired(struct compilation *c)
{
    const struct compiler *compiler = c->compiler;
    const struct retired_address *kept =
        compiler->retired ? compiler->retired : c->previous->retired;
    size_t count = compiler->retired ? compiler->retired_count : c->previous->retired_count;
    bool may_have_left = c->compiled->routing_digest != compiled_of(c->previous)->routing_digest;
    struct retiring retiring = {
        c,
        .indexes = key_map_create(count + (may_have_left ? count_own_addresses(c->previous) : 0))};

    for (size_t i = 0; i < count; i++)
        retire(&retiring, kept[i]);
    if (may_have_left)
        retire_all_that_left(&retiring);
    key_map_free(&retiring.indexes);

    struct prefix_entry *entries = xcalloc(retiring.list.count, sizeof(*entries));

    for (uint32_t i = 0; i < retiring.list.count; i++)
        entries[i] = (struct prefix_entry){{retiring.list.items[i].addr, 128}, i};
    c->snapshot->retired = own_block(c, retiring.list.items);
    c->snapshot->retired_count = retiring.list.count;
    c->snapshot->retired_table = table_from(c, entries, retiring.list.count);
}
