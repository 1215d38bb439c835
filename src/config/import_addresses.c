/* The forks' groups of addresses: local ones become pools, and the others allow and deny lists. */
#include <stdlib.h>
#include <string.h>

#include "import.h"
#include "scalars.h"

/* Groups are written out for each service that names them, so their product needs a limit. */
enum { ADDRESSES_MAX = 1000000 };

struct group_kind {
    const char *reference, *definition;
    const char *single; /* the keyword of one address in the service itself */
};

static const struct group_kind local_group = {"laddr_group_name", "local_address_group",
                                              "local_address"};
static const struct group_kind deny_group = {"daddr_group_name", "deny_address_group",
                                             "deny_address"};
static const struct group_kind allow_group = {"waddr_group_name", "allow_address_group",
                                              "allow_address"};

/* From the ranges for documentation, like the ports that the import makes up. */
static const char *const placeholder_addresses[] = {"192.0.2.100", "2001:db8::100"};

bool import_spend(struct import *import, const struct statement *statement, size_t addresses)
{
    import->addresses_read += addresses;
    return !addresses || import->addresses_read <= ADDRESSES_MAX ||
           note(import, statement->line,
                "%s is not carried over in full: groups give more than the limit of %d addresses",
                statement_text(statement).text, ADDRESSES_MAX);
}

static char *spell_out_range(const char *text)
{
    const char *dash = strchr(text, '-'), *last_part = dash;

    if (!dash || strpbrk(dash, ".:"))
        return xstrdup(text);
    while (last_part > text && !strchr(".:", last_part[-1]))
        last_part--;
    return xasprintf("%.*s%.*s%s", (int)(dash + 1 - text), text, (int)(last_part - text), text,
                     dash + 1);
}

bool convert_range(struct import *import, struct statement *statement, const char *text,
                   struct address_range *range)
{
    char *spelled = spell_out_range(text);
    struct error error;
    bool parsed = value_parse(NULL, &address_range_type, spelled, range, &error);

    free(spelled);
    statement->used = true;
    return parsed ? import_spend(import, statement, range->count - 1)
                  : import_skip(import, statement, error.text);
}

static void add_range(struct import *import, struct statement *statement, const char *text,
                      struct address_ranges *ranges)
{
    struct address_range range;

    if (convert_range(import, statement, text, &range))
        *APPEND(*ranges) = range;
}

/* Gives the group's name, or NULL if the addresses stand in the service itself. */
static const char *collect(struct import *import, const struct statement *virtual,
                           const struct group_kind *kind, struct address_ranges *ranges)
{
    struct statement *reference = take(virtual, kind->reference);
    struct statement *group = named_find(import, kind->definition, word(reference, 1));

    for (size_t i = 0; i < virtual->children.count; i++) {
        struct statement *child = virtual->children.items[i];

        if (is_one_of(word(child, 0), kind->single))
            add_range(import, child, word(child, 1), ranges);
    }
    if (reference && !group)
        import_skip(import, reference, "no such group is defined");
    if (!reference || !group)
        return NULL;
    group->used = true;
    for (size_t i = 0; i < group->children.count && import_spend(import, reference, 1); i++)
        add_range(import, group->children.items[i], word(group->children.items[i], 0), ranges);
    return word(group, 1);
}

static void convert_list(struct import *import, const struct statement *virtual,
                         const struct group_kind *kind, struct prefix_list *list)
{
    struct address_ranges ranges = {0};

    collect(import, virtual, kind, &ranges);
    for (size_t i = 0; i < ranges.count; i++) {
        const struct address_range *range = &ranges.items[i];

        /* Each step takes the largest aligned block that fits. */
        for (uint32_t done = 0, bits; done < range->count; done += 1u << bits) {
            struct addr first = addr_add(&range->first, done);

            bits = __builtin_ctz((uint32_t)addr_number(&first) | 1u << 31);
            while (1u << bits > range->count - done)
                bits--;
            *APPEND(*list) = (struct prefix){first, 128 - bits};
        }
    }
    free(ranges.items);
}

static int compare_ranges(const void *a, const void *b)
{
    return addr_compare(&((const struct address_range *)a)->first,
                        &((const struct address_range *)b)->first);
}

static void join_ranges(struct address_ranges *ranges)
{
    size_t last = 0;

    qsort(ranges->items, ranges->count, sizeof(*ranges->items), compare_ranges);
    for (size_t i = 1; i < ranges->count; i++) {
        struct address_range *kept = &ranges->items[last], next = ranges->items[i];
        unsigned __int128 offset = addr_number(&next.first) - addr_number(&kept->first);

        if (offset > kept->count)
            ranges->items[++last] = next;
        else if (offset + next.count > kept->count)
            kept->count = offset + next.count;
    }
    ranges->count = last + 1;
}

static bool has_ranges(const struct config_pool *pool, const struct address_ranges *ranges)
{
    for (size_t i = 0; pool->addresses.count == ranges->count && i < ranges->count; i++) {
        const struct address_range *own = &pool->addresses.items[i];

        if (own->count != ranges->items[i].count || compare_ranges(own, &ranges->items[i]) != 0)
            return false;
    }
    return pool->addresses.count == ranges->count;
}

/* Takes over the ranges. Services with the same addresses share a pool. */
static uint32_t find_or_add_pool(struct config *config, const char *name,
                                 struct address_ranges *ranges)
{
    join_ranges(ranges);
    for (size_t i = 0; i < config->pools.count; i++) {
        if (has_ranges(&config->pools.items[i], ranges)) {
            free(ranges->items);
            return i;
        }
        if (name && !strcmp(config->pools.items[i].name, name))
            name = NULL;
    }

    struct config_pool *pool = APPEND(config->pools);

    record_set_defaults(&pool_type, pool);
    pool->name = name ? xstrdup(name) : xasprintf("local-%zu", config->pools.count);
    pool->addresses.items = ranges->items;
    pool->addresses.count = ranges->count;
    return config->pools.count - 1;
}

static uint32_t convert_pool(struct import *import, const struct statement *virtual)
{
    struct address_ranges ranges = {0};
    const char *name = collect(import, virtual, &local_group, &ranges);

    if (!ranges.count) {
        name = "change-me";
        note(import, virtual->line,
             "FULLNAT has no local addresses here: put yours in the pool \"%s\"", name);
        for (size_t i = 0; i < ARRAY_SIZE(placeholder_addresses); i++) {
            struct address_range *range = APPEND(ranges);

            range->count = addr_parse(placeholder_addresses[i], &range->first);
        }
    }
    return find_or_add_pool(import->config, name, &ranges);
}

void convert_address_groups(struct import *import, const struct statement *virtual,
                            struct config_service *service)
{
    convert_list(import, virtual, &allow_group, &service->allow);
    convert_list(import, virtual, &deny_group, &service->deny);
    if (service->options.mode == MODE_FULLNAT)
        service->pool = convert_pool(import, virtual);
}
