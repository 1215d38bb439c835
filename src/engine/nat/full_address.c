/* A short list that its worker writes and the control core reads, with no lock. */
#include "full_address.h"

#define READ(value) __atomic_load_n(&(value), __ATOMIC_RELAXED)
#define WRITE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELAXED)

void full_address_note(struct worker_ctx *ctx, const struct pool *pool, const struct addr *addr)
{
    struct full_note *chosen = ctx->nat->full_notes;

    if (ctx->dry_run)
        return;
    for (struct full_note *note = chosen; note < ctx->nat->full_notes + FULL_NOTES; note++) {
        if (note->pool == pool->id && addr_equal(&note->addr, addr)) {
            chosen = note;
            break;
        }
        if (note->until_ms < chosen->until_ms)
            chosen = note;
    }
    WRITE(chosen->addr.halves[0], addr->halves[0]);
    WRITE(chosen->addr.halves[1], addr->halves[1]);
    WRITE(chosen->pool, pool->id);
    WRITE(chosen->until_ms, ctx->now_ms + FULL_FOR_MS);
}

static bool is_among(const struct addr *addr, const struct addr *addresses, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (addr_equal(addr, &addresses[i]))
            return true;
    return false;
}

unsigned full_addresses_add(const struct nat *nat, const struct snapshot *snapshot,
                            const struct pool *pool, uint64_t now_ms,
                            struct addr addresses[FULL_ADDRESSES_MAX], unsigned count)
{
    const struct full_note *notes = nat->full_notes;

    for (unsigned i = 0; i < FULL_NOTES && count < FULL_ADDRESSES_MAX; i++) {
        if (READ(notes[i].pool) != pool->id || READ(notes[i].until_ms) <= now_ms)
            continue;

        struct addr addr = {
            .halves = {READ(notes[i].addr.halves[0]), READ(notes[i].addr.halves[1])}};

        /* A note may be half rewritten, or older than a reload. */
        if (pool_has(snapshot, pool, &addr) && !is_among(&addr, addresses, count))
            addresses[count++] = addr;
    }
    return count;
}
