/* Asks the workers which retired addresses they use, and commits that list. */
#include "retired.h"

#include <stdlib.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"

enum { PATIENCE_MS = 50 };

static void collect_from(struct engine *engine, void *context)
{
    struct retired_uses *uses = context;

    uses->count += engine_list_retired(engine, uses->items + uses->count);
}

static int compare_uses(const void *left, const void *right)
{
    const struct retired_use *a = left, *b = right;

    return addr_compare(&a->address.addr, &b->address.addr);
}

struct retired_uses retired_collect(const struct running *running)
{
    struct retired_uses uses = {0};
    size_t kept = 0;

    for (unsigned worker = 0; worker < engines_count(running->engines); worker++) {
        uses.items = xreallocarray(uses.items, uses.count + RETIRED_MAX, sizeof(*uses.items));
        dataplane_call(running->dataplane, worker, collect_from, &uses);
    }
    SORT(uses, compare_uses);
    for (size_t i = 0; i < uses.count; i++) {
        struct retired_use use = uses.items[i], *sum = &uses.items[kept ? kept - 1 : 0];

        if (!kept || compare_uses(sum, &use)) {
            uses.items[kept++] = use;
            continue;
        }
        sum->connections += use.connections;
        sum->address.active |= use.address.active;
        sum->address.pool = sum->address.pool == ID_NONE ? use.address.pool : sum->address.pool;
    }
    uses.count = kept;
    return uses;
}

static bool is_listed(const struct snapshot *snapshot, const struct retired_address *address)
{
    uint32_t index = prefix_table_find(snapshot->retired_table, &address->addr);

    return index != PREFIX_NONE && snapshot->retired[index].active == address->active;
}

static void log_changes(const struct snapshot *snapshot, struct retired_uses uses, size_t before)
{
    if (uses.count > before)
        log_info("keeping %zu retired address%s, such as %s, until the last connection ends",
                 uses.count, uses.count == 1 ? "" : "es",
                 addr_text(&snapshot->retired[0].addr).text);
    else if (before && !uses.count)
        log_info("no connection uses a retired address any more");
}

void retired_settle(struct running *running)
{
    struct retired_watch *watch = &running->retired;

    if (!engines_has_reviewed(running->engines, running->snapshot))
        return;

    uint64_t changes = engines_retired_changes(running->engines);

    if (changes == watch->changes && running->snapshot->retired_count == watch->count)
        return;

    struct retired_uses uses = retired_collect(running);
    struct retired_address *addresses = xcalloc(uses.count + 1, sizeof(*addresses));
    bool settled = uses.count == running->snapshot->retired_count;
    struct error error;

    for (size_t i = 0; i < uses.count; i++) {
        addresses[i] = uses.items[i].address;
        settled &= is_listed(running->snapshot, &addresses[i]);
    }
    compiler_set_retired(running->compiler, addresses, uses.count);
    watch->settling = true;
    settled = settled || running_commit(running, NULL, TEARDOWN_GRACEFUL, &error);
    watch->settling = false;
    compiler_set_retired(running->compiler, NULL, 0);
    if (settled && running->snapshot->retired_count == uses.count) {
        log_changes(running->snapshot, uses, watch->count);
        *watch = (struct retired_watch){.changes = changes, .count = uses.count};
    }
    free(addresses);
    free(uses.items);
}

void retired_settle_soon(struct running *running)
{
    if (running->retired.settling || running->snapshot->retired_count == running->retired.count)
        return;
    for (unsigned ms = 0;
         ms < PATIENCE_MS && !engines_has_reviewed(running->engines, running->snapshot); ms++)
        usleep(1000);
    retired_settle(running);
}
