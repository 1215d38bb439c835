/* Replaces the keys in which nodes differ. Unknown keys stay, so that they are reported. */
#include "shared_keys.h"

#include <string.h>

#include "config/schema/schema.h"

static const char *const own_keys[] = {"workers",   "idle",    "control", "memory", "eal-args",
                                       "announce",  "vrrp",    "ports",   "routes", "kernel-routes",
                                       "neighbors", "nat-log", NULL};
static const char *const own_cluster_keys[] = {"node", "key-file", NULL};

static bool is_among(const char *const *keys, const char *key)
{
    while (*keys && strcmp(*keys, key) != 0)
        keys++;
    return *keys;
}

/* A new mapping, since an alias may share the file's. */
static struct node *with_own_keys(struct writer *writer, const struct type *type,
                                  const struct node *given, const char *const *keys)
{
    struct node *mapping = node_create(&writer->document, NODE_MAPPING);
    const struct node *own = value_write(writer, type, writer->config);

    mapping->place = given->place;
    for (const struct node *from = given; from; from = from == own ? NULL : own) {
        for (uint32_t i = 0; i < from->count; i += 2) {
            if (is_among(keys, from->children[i]->text) == (from == own)) {
                node_append(mapping, from->children[i]);
                node_append(mapping, from->children[i + 1]);
            }
        }
    }
    return mapping;
}

bool document_keep_own_keys(struct document *document, const struct config *running)
{
    const struct node *cluster = node_get(document->root, "cluster");
    const struct node *node = node_get(cluster, "node");

    if (!config_has_cluster(running) || !cluster || cluster->kind != NODE_MAPPING ||
        (node && !strcmp(node->text, running->cluster.nodes.items[running->cluster.node].name)))
        return false;

    struct writer writer = {running, *document};
    struct node *root = with_own_keys(&writer, &config_type, document->root, own_keys);

    for (uint32_t i = 0; i < root->count; i += 2)
        if (!strcmp(root->children[i]->text, "cluster"))
            root->children[i + 1] =
                with_own_keys(&writer, &cluster_type, cluster, own_cluster_keys);
    *document = writer.document;
    document->root = root;
    return true;
}
