/* Names that stand for a port, a pool or a node. */
#include <string.h>

#include "scalars.h"

/* Ports, pools and nodes all start with their name. */
struct names {
    const void *items;
    size_t count, size;
    const uint32_t *order; /* their indexes by name, unless they stand in that order */
};

static const char *name_at(struct names names, size_t index)
{
    const char *name = *(char *const *)((const char *)names.items + index * names.size);

    return name ? name : "";
}

static bool find_exactly(const char *name, struct names names, uint32_t *index)
{
    for (size_t low = 0, high = names.count; low < high;) {
        size_t middle = (low + high) / 2;

        *index = names.order ? names.order[middle] : middle;

        int order = strcmp(name, name_at(names, *index));

        if (!order)
            return true;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return false;
}

/* Case matters only among names that differ in nothing else. */
static bool find_name(const struct scalar *scalar, struct names names, uint32_t *index)
{
    struct guess guess = {.typed = scalar->text};
    size_t alike = 0;

    if (find_exactly(scalar->text, names, index))
        return true;
    for (size_t i = 0; i < names.count; i++) {
        if (!strcasecmp(name_at(names, i), scalar->text)) {
            *index = i;
            alike++;
        }
    }
    if (alike == 1)
        return true;
    for (size_t i = 0; i < names.count && i < PORTS_MAX; i++)
        guess_consider(&guess, name_at(names, i));
    return fail(scalar->error, "no %s is named %s%s", scalar->type->noun, quote(scalar->text).text,
                guess_text(&guess).text);
}

#define NAMES(list) ((struct names){(list).items, (list).count, sizeof(*(list).items), NULL})

static char *format_name(struct names names, const uint32_t *index)
{
    return xstrdup(*index == INDEX_NONE ? "" : name_at(names, *index));
}

static bool parse_port_reference(const struct scalar *scalar, void *value)
{
    return find_name(scalar, NAMES(scalar->config->ports), value);
}

static bool parse_pool_reference(const struct scalar *scalar, void *value)
{
    struct names names = NAMES(scalar->config->pools);

    names.order = scalar->config->pools.by_name;
    return find_name(scalar, names, value);
}

static bool parse_node_reference(const struct scalar *scalar, void *value)
{
    if (!config_has_cluster(scalar->config))
        return fail(scalar->error, "naming a node needs \"cluster\" with its \"nodes\"");
    return find_name(scalar, NAMES(scalar->config->cluster.nodes), value);
}

static char *format_node_reference(const struct type *type, const struct config *config,
                                   const void *value)
{
    return format_name(NAMES(config->cluster.nodes), value);
}

static char *format_port_reference(const struct type *type, const struct config *config,
                                   const void *value)
{
    return format_name(NAMES(config->ports), value);
}

static char *format_pool_reference(const struct type *type, const struct config *config,
                                   const void *value)
{
    return format_name(NAMES(config->pools), value);
}

static void finish_reference(const struct node *node, void *value)
{
    if (!node)
        *(uint32_t *)value = INDEX_NONE;
}

const struct type port_reference_type =
    SCALAR(uint32_t, port_reference, .noun = "port", .reference = true, .finish = finish_reference);
const struct type node_reference_type =
    SCALAR(uint32_t, node_reference, .noun = "node", .reference = true, .finish = finish_reference);
const struct type pool_reference_type =
    SCALAR(uint32_t, pool_reference, .noun = "pool", .reference = true, .finish = finish_reference);
