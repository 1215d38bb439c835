/* Sets, cancels and finds the timers of a wheel. */
#include "weir/flow/wheel.h"

void wheel_init(struct wheel *wheel, struct link *links, uint32_t heads)
{
    *wheel = (struct wheel){.links = links, .heads = heads};
    for (uint32_t head = heads; head < heads + WHEEL_SLOTS; head++)
        links[head] = (struct link){head, head};
}

void wheel_insert(struct wheel *wheel, uint32_t record, uint64_t now_ms, uint64_t due_ms)
{
    uint64_t tick = (due_ms + WHEEL_TICK_MS - 1) / WHEEL_TICK_MS;

    if (!wheel->count++)
        wheel->tick = now_ms / WHEEL_TICK_MS;
    if (tick < wheel->tick)
        tick = wheel->tick;
    if (tick >= wheel->tick + WHEEL_SLOTS)
        tick = wheel->tick + WHEEL_SLOTS - 1;

    uint32_t slot = tick % WHEEL_SLOTS, head = wheel->heads + slot;
    struct link *links = wheel->links;

    links[record] = (struct link){head, links[head].previous};
    links[links[head].previous].next = record;
    links[head].previous = record;
    wheel->occupied[slot / 64] |= 1ULL << slot % 64;
}

void wheel_remove(struct wheel *wheel, uint32_t record)
{
    struct link link = wheel->links[record];

    wheel->links[link.previous].next = link.next;
    wheel->links[link.next].previous = link.previous;
    wheel->count--;
}

/* Some bit is set, because the wheel is not empty. */
static uint64_t first_marked_tick(const struct wheel *wheel)
{
    for (uint64_t tick = wheel->tick;; tick += 64 - tick % 64) {
        uint64_t bits = wheel->occupied[tick % WHEEL_SLOTS / 64] >> tick % 64;

        if (bits)
            return tick + __builtin_ctzll(bits);
    }
}

static uint32_t first_record(struct wheel *wheel, uint64_t *tick)
{
    for (;;) {
        *tick = first_marked_tick(wheel);

        uint32_t slot = *tick % WHEEL_SLOTS, head = wheel->heads + slot;

        if (wheel->links[head].next != head)
            return wheel->links[head].next;
        wheel->occupied[slot / 64] &= ~(1ULL << slot % 64);
    }
}

uint32_t wheel_first(struct wheel *wheel)
{
    uint64_t tick;

    return wheel->count ? first_record(wheel, &tick) : WHEEL_NONE;
}

uint32_t wheel_due(struct wheel *wheel, uint64_t now_ms)
{
    uint64_t now = now_ms / WHEEL_TICK_MS, tick;

    if (!wheel->count || wheel->tick > now)
        return WHEEL_NONE;

    uint32_t record = first_record(wheel, &tick);

    wheel->tick = tick <= now ? tick : now + 1;
    return tick <= now ? record : WHEEL_NONE;
}

uint64_t wheel_next_ms(const struct wheel *wheel)
{
    return wheel->count ? first_marked_tick(wheel) * WHEEL_TICK_MS : UINT64_MAX;
}
