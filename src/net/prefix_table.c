/* Builds longest-prefix tables, and probes their hash. */
#include "weir/net/prefix_table.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "weir/base/alloc.h"
#include "weir/base/list.h"
#include "weir/net/keyed_hash.h"
#include "weir/net/wire.h"

struct slot {
    struct addr network;
    uint32_t value;
    uint8_t length;
    uint32_t used : 1;
    uint32_t more : 23; /* the prefix's next value, in `repeats`; zero if it has none */
};

/* In slots of their own, a prefix's many values would make a run that each insertion walks. */
struct repeat {
    uint32_t value, more;
};

struct level {
    struct addr mask;
    uint8_t length;
};

struct prefix_table {
    struct prefix_summary summaries[FAMILIES];
    unsigned references;
    uint32_t slot_mask, slot_shift;
    uint32_t level_count[FAMILIES];
    struct level *levels[FAMILIES]; /* longest first */
    LIST(struct repeat) repeats;    /* the first is not used */
    struct slot slots[];
};

static inline struct addr network_at(const struct level *level, const struct addr *addr)
{
    return (struct addr){.halves = {addr->halves[0] & level->mask.halves[0],
                                    addr->halves[1] & level->mask.halves[1]}};
}

/* Unkeyed: only the operator chooses what is stored. A run of addresses has no collisions. */
static inline uint32_t home_of(const struct prefix_table *table, const struct addr *network,
                               unsigned length, enum family family)
{
    uint64_t high = be64toh(network->halves[0]), low = be64toh(network->halves[1]);
    uint64_t number = family == IPV4 ? (uint64_t)ntohl(addr_ipv4(network)) >> (128 - length)
                      : length > 64  ? (low >> (128 - length)) + high * GOLDEN_RATIO_64
                      : length       ? high >> (64 - length)
                                     : 0;

    return (number + ((uint64_t)length << 40)) * GOLDEN_RATIO_64 >> table->slot_shift;
}

static void list_levels(struct prefix_table *table, enum family family, const bool present[129])
{
    for (int length = 128; length >= 0; length--) {
        if (!present[length])
            continue;

        uint32_t at = table->level_count[family]++;

        table->levels[family] = xreallocarray(table->levels[family], at + 1, sizeof(struct level));
        table->levels[family][at] = (struct level){addr_mask(length), length};
    }
}

static void list(struct prefix_summary *summary, unsigned at, const struct prefix_entry *entry)
{
    struct addr mask = addr_mask(entry->prefix.length);

    for (unsigned i = 0; i < ARRAY_SIZE(mask.words); i++) {
        summary->networks[i][at] = entry->prefix.addr.words[i] & mask.words[i];
        summary->masks[i][at] = mask.words[i];
    }
    summary->values[at] = entry->value;
    summary->lengths[at] = entry->prefix.length;
}

static unsigned common_length(const struct addr *a, const struct addr *b)
{
    uint64_t high = be64toh(a->halves[0] ^ b->halves[0]),
             low = be64toh(a->halves[1] ^ b->halves[1]);

    return high ? __builtin_clzll(high) : low ? 64 + __builtin_clzll(low) : 128;
}

/* Among equals the earlier entry comes first, as it does in the slots. */
static void summarise(struct prefix_summary *summary, enum family family,
                      const struct prefix_entry *entries, size_t count)
{
    const struct prefix_entry *sorted[PREFIX_LIST_MAX];
    struct prefix cover = {0};
    size_t seen = 0;

    for (const struct prefix_entry *entry = entries; entry < entries + count; entry++) {
        const struct prefix *prefix = &entry->prefix;
        size_t at = seen;

        if (addr_family(&prefix->addr) != family)
            continue;
        if (!seen++)
            cover = *prefix;
        cover.length =
            MIN(MIN(cover.length, prefix->length), common_length(&cover.addr, &prefix->addr));
        if (seen > PREFIX_LIST_MAX)
            continue;
        for (; at && sorted[at - 1]->prefix.length < prefix->length; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = entry;
    }
    memset(summary->networks, 0xff, sizeof(summary->networks));
    if (seen > PREFIX_LIST_MAX)
        list(summary, 0, &(struct prefix_entry){cover, PREFIX_NONE});
    for (unsigned at = 0; seen <= PREFIX_LIST_MAX && at < seen; at++)
        list(summary, at, sorted[at]);
}

/* The value goes before those that the prefix has already. */
static void prepend(struct prefix_table *table, const struct prefix_entry *entry)
{
    uint8_t length = entry->prefix.length;
    struct addr network = addr_masked(&entry->prefix.addr, length);
    uint32_t at = home_of(table, &network, length, addr_family(&entry->prefix.addr));

    while (table->slots[at].used &&
           !(table->slots[at].length == length && addr_equal(&table->slots[at].network, &network)))
        at = (at + 1) & table->slot_mask;

    struct slot *slot = &table->slots[at];

    if (slot->used && slot->value != entry->value) {
        *APPEND(table->repeats) = (struct repeat){slot->value, slot->more};
        slot->more = table->repeats.count - 1;
    }
    *slot = (struct slot){network, entry->value, length, true, slot->more};
}

struct prefix_table *prefix_table_build(const struct prefix_entry *entries, size_t count)
{
    bool present[FAMILIES][129] = {0};
    size_t slots = 8;

    if (!count)
        return NULL;
    while (slots < 2 * count)
        slots *= 2;

    struct prefix_table *table = xalloc_for_workers(sizeof(*table) + slots * sizeof(struct slot));

    table->references = 1;
    table->slot_mask = slots - 1;
    table->slot_shift = 64 - __builtin_ctzll(slots);
    *APPEND(table->repeats) = (struct repeat){0};
    for (size_t i = count; i-- > 0;) {
        prepend(table, &entries[i]);
        present[addr_family(&entries[i].prefix.addr)][entries[i].prefix.length] = true;
    }
    for (enum family family = IPV4; family < FAMILIES; family++) {
        list_levels(table, family, present[family]);
        summarise(&table->summaries[family], family, entries, count);
    }
    return table;
}

struct prefix_table *prefix_table_share(struct prefix_table *table)
{
    if (table)
        table->references++;
    return table;
}

void prefix_table_release(struct prefix_table *table)
{
    if (!table || --table->references)
        return;
    free(table->levels[IPV4]);
    free(table->levels[IPV6]);
    free(table->repeats.items);
    free(table);
}

static inline __attribute__((always_inline)) uint32_t next_match(const struct prefix_table *table,
                                                                 const struct addr *addr,
                                                                 struct prefix_cursor *cursor,
                                                                 enum family family)
{
    while (cursor->level < table->level_count[family]) {
        const struct level *level = &table->levels[family][cursor->level++];
        struct addr network = network_at(level, addr);
        uint32_t at = home_of(table, &network, level->length, family);
        const struct slot *slot;

        while ((slot = &table->slots[at++ & table->slot_mask])->used) {
            if (slot->length == level->length && addr_equal(&slot->network, &network)) {
                cursor->length = slot->length;
                cursor->more = slot->more;
                return slot->value;
            }
        }
    }
    return PREFIX_NONE;
}

uint32_t prefix_table_probe_next(const struct prefix_table *table, const struct addr *addr,
                                 struct prefix_cursor *cursor)
{
    if (cursor->behind)
        next_match(table, addr, cursor, addr_family(addr));
    cursor->behind = false;
    if (!cursor->more)
        return next_match(table, addr, cursor, addr_family(addr));

    const struct repeat *repeat = &table->repeats.items[cursor->more];

    cursor->more = repeat->more;
    return repeat->value;
}

static __attribute__((noinline)) uint32_t search_ipv4(const struct prefix_table *table, be32 addr)
{
    return next_match(table, (struct addr[]){addr_of_wire(&addr, IPV4)}, &(struct prefix_cursor){0},
                      IPV4);
}

uint32_t prefix_table_probe_ipv4(const struct prefix_table *table, be32 addr)
{
    const struct level *longest = table->levels[IPV4];
    struct addr network = network_at(longest, (struct addr[]){addr_of_wire(&addr, IPV4)});
    const struct slot *home = &table->slots[home_of(table, &network, longest->length, IPV4)];

    /* Most hits are in the first slot that is tried, and this spares them the loops' set-up. */
    if (home->length == longest->length && addr_equal(&home->network, &network))
        return home->value;
    return search_ipv4(table, addr);
}

uint32_t prefix_table_probe_ipv6(const struct prefix_table *table, struct addr addr)
{
    return next_match(table, &addr, &(struct prefix_cursor){0}, IPV6);
}

void prefix_table_prefetch(const struct prefix_table *table, struct addr addr)
{
    enum family family = addr_family(&addr);

    if (!table || !table->level_count[family])
        return;

    const struct level *level = table->levels[family];
    struct addr network = network_at(level, &addr);
    const struct slot *home = &table->slots[home_of(table, &network, level->length, family)];

    __builtin_prefetch(home);
    __builtin_prefetch((const char *)(home + 1) - 1);
}

void prefix_table_visit(const struct prefix_table *table,
                        void (*visit)(void *context, const struct prefix *prefix), void *context)
{
    for (size_t i = 0; table && i <= table->slot_mask; i++)
        if (table->slots[i].used)
            visit(context, &(struct prefix){table->slots[i].network, table->slots[i].length});
}
