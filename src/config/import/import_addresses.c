/* The forks' groups of addresses: local ones become pools, and the others allow and deny lists. */
#include <stdlib.h>
#include <string.h>

#include "config/types/scalars.h"
#include "import.h"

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
    return parsed || import_skip(import, statement, error.text);
}

/* Takes one line's addresses into a list of its own kind. */
typedef void add_addresses(struct import *import, struct statement *statement, const char *text,
                           void *list);

static void add_range(struct import *import, struct statement *statement, const char *text,
                      void *ranges)
{
    struct address_range range;

    if (convert_range(import, statement, text, &range))
        *APPEND(*(struct address_ranges *)ranges) = range;
}

static void add_prefixes(struct import *import, struct statement *statement, const char *text,
                         void *prefixes)
{
    struct prefix_list *list = prefixes;
    struct address_range range;
    struct prefix prefix;
    struct error error;

    /* As a range it would be cut to what a pool takes of it. */
    if (value_parse(NULL, &network_type, text, &prefix, &error)) {
        statement->used = true;
        *APPEND(*list) = prefix;
        return;
    }
    if (!convert_range(import, statement, text, &range))
        return;
    /* Each step takes the largest aligned block that fits. */
    for (uint32_t done = 0, bits; done < range.count; done += 1u << bits) {
        struct addr first = addr_add(&range.first, done);

        bits = __builtin_ctz((uint32_t)addr_number(&first) | 1u << 31);
        while (1u << bits > range.count - done)
            bits--;
        if (import_spend(import, statement, done > 0))
            *APPEND(*list) = (struct prefix){first, 128 - bits};
    }
}

/* Gives the group's name, or NULL if the addresses stand in the service itself. */
static const char *collect(struct import *import, const struct statement *virtual,
                           const struct group_kind *kind, add_addresses *add, void *list)
{
    struct statement *reference = statement_take(virtual, kind->reference);
    struct statement *group =
        named_statement(import, kind->definition, statement_word(reference, 1));

    for (size_t i = 0; i < virtual->children.count; i++) {
        struct statement *child = virtual->children.items[i];

        if (is_one_of(statement_word(child, 0), kind->single))
            add(import, child, statement_word(child, 1), list);
    }
    if (reference && !group)
        import_skip(import, reference, "no such group is defined");
    if (!reference || !group)
        return NULL;
    group->used = true;
    for (size_t i = 0; i < group->children.count && import_spend(import, reference, 1); i++)
        add(import, group->children.items[i], statement_word(group->children.items[i], 0), list);
    return statement_word(group, 1);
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

        if (offset > kept->count || offset + next.count > POOL_ADDRESSES_MAX)
            ranges->items[++last] = next;
        else if (offset + next.count > kept->count)
            kept->count = offset + next.count;
    }
    ranges->count = last + 1;
}

/* Keywords of the index. No statement's can have a line break. */
#define POOL_NAMED "pool\nnamed"
#define POOL_HOLDING "pool\nholding"

static char *free_pool_name(const struct import *import, const char *preferred)
{
    struct error error;
    char *name = NULL;
    bool valid = preferred && value_parse(NULL, &name_type, preferred, &name, &error);

    for (size_t number = import->config->pools.count + 1;
         !valid || named_find(import, POOL_NAMED, name) != INDEX_NONE; number++) {
        free(name);
        name = xasprintf("local-%zu", number);
        valid = true;
    }
    return name;
}

/* Takes over the ranges. Services with the same addresses share a pool. */
static uint32_t find_or_add_pool(struct import *import, const char *name,
                                 struct address_ranges *ranges)
{
    join_ranges(ranges);

    char *addresses = value_line(LIST_OF(&address_range_type), (struct operand){.value = ranges});
    uint32_t index = named_find(import, POOL_HOLDING, addresses);

    if (index == INDEX_NONE) {
        struct config_pool pool = {.name = free_pool_name(import, name)};

        record_set_defaults(&pool_type, &pool);
        pool.addresses = *ranges;
        index = import->config->pools.count;
        *APPEND(import->config->pools) = pool;
        named_add(import, POOL_NAMED, pool.name, index);
        named_add(import, POOL_HOLDING, addresses, index);
    } else {
        free(ranges->items);
    }
    free(addresses);
    return index;
}

static uint32_t convert_pool(struct import *import, const struct statement *virtual)
{
    struct address_ranges ranges = {0};
    const char *name = collect(import, virtual, &local_group, add_range, &ranges);
    bool made_up = !ranges.count;

    if (made_up) {
        name = "change-me";
        for (size_t i = 0; i < ARRAY_SIZE(placeholder_addresses); i++) {
            struct address_range *range = APPEND(ranges);

            range->count = addr_parse(placeholder_addresses[i], &range->first);
        }
    }

    uint32_t index = find_or_add_pool(import, name, &ranges);

    import_within(import, virtual->line, import->config->pools.count, POOLS_MAX, "pools");
    if (made_up)
        note(import, virtual->line, "FULLNAT has no local addresses here: put yours in the pool %s",
             quote(import->config->pools.items[index].name).text);
    return index;
}

void convert_address_groups(struct import *import, const struct statement *virtual,
                            struct config_service *service)
{
    collect(import, virtual, &allow_group, add_prefixes, &service->allow);
    collect(import, virtual, &deny_group, add_prefixes, &service->deny);
    if (service->options.mode == MODE_FULLNAT)
        service->pool = convert_pool(import, virtual);
}
