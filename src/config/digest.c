/* Hashes the shared sections of a configuration, as they would be written. */
#include "weir/config/digest.h"

#include "weir/net/keyed_hash.h"

#include "config/schema/schema.h"

/* Peers compare these by their place. */
const char *const digest_keys[DIGEST_SECTIONS] = {"cluster",  "forwarding", "pools", "services",
                                                  "snat",     "static-nat", "nat64", "timeouts",
                                                  "firewall", "protect"};

static uint64_t hash_of(const struct node *node, uint64_t seed)
{
    const struct hash_key key = {{seed, node->kind}};
    unsigned step = node->kind == NODE_MAPPING ? 2 : 1;
    uint64_t sum = 0;

    if (node->kind == NODE_SCALAR)
        return siphash(&key, node->text, node->count);
    for (uint32_t i = 0; i < node->count; i += step) {
        uint64_t first = hash_of(node->children[i], 0);

        sum += step == 2 && node->children[i + 1] ? hash_of(node->children[i + 1], first) : first;
    }
    return siphash(&key, &(uint64_t){htobe64(sum)}, sizeof(sum));
}

static uint64_t hash_in_order(const struct node *list)
{
    uint64_t hash = 0;

    for (uint32_t i = 0; i < list->count; i++)
        hash = hash_of(list->children[i], hash);
    return hash;
}

struct config_digest config_digest(const struct config *config)
{
    struct config_digest digest = {0};
    struct writer writer = {.config = config};
    struct error unused;

    for (unsigned i = 0; i < DIGEST_SECTIONS; i++) {
        /* The rest of `cluster` is each node's own. */
        const struct field *field = i ? field_find(&config_type, digest_keys[i], &unused)
                                      : field_find(&cluster_type, "nodes", &unused);
        const struct node *node = value_write(&writer, field->type, field_in(field, config));

        if (node)
            digest.sections[i] =
                field->type == &firewall_type ? hash_in_order(node) : hash_of(node, 0);
    }
    document_free(&writer.document);
    return digest;
}
