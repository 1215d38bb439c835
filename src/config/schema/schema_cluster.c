/* The keys of the cluster, and of what weir tells the routing daemon. */

#include "schema.h"

#define NODE(...) FIELD(config_node, __VA_ARGS__)
static const struct field node_fields[] = {
    NODE("address", address, &kernel_endpoint_type, .required = true),
    NODE("backup", backup_name, &name_type),
    {0},
};

static const struct type node_type =
    RECORD(config_node, node_fields, .noun = "a node", PLACED(config_node));

#define TOP(...) FIELD(config, __VA_ARGS__)
/* The nodes come first, because `node` names one. */
static const struct field cluster_fields[] = {
    TOP("nodes", cluster.nodes,
        MAP_OF(&node_type, .noun = "node",
               .key = &(const struct field)NODE("name", name, &name_type), .min = 1,
               .max = CLUSTER_NODES_MAX, .keeps_broken = true, .sorted = true),
        .required = true),
    TOP("node", cluster.node, &node_reference_type, .required = true),
    TOP("key-file", cluster.key_file, &path_type, .required = true),
    {0},
};

const struct type cluster_type = RECORD(config, cluster_fields);

static bool follows_cluster(const struct config *config, const void *record)
{
    return config->announce.enabled == config_has_routed_cluster(config);
}

static void finish_announce(const struct node *node, void *value)
{
    struct config *config = value;

    if (!node)
        config->announce.enabled = config_has_routed_cluster(config);
}

static const struct field announce_fields[] = {
    TOP("enabled", announce.enabled, &flag_type, .required = true, .implied = follows_cluster),
    /* The kernel's own tables have numbers below these. */
    TOP("table", announce.table, NUMBER(256, INT32_MAX), .fallback = "7400"),
    TOP("stall", announce.stall_ms, DURATION(200, 60000), .fallback = "1s"),
    TOP("linger", announce.linger_ms, DURATION(0, 60000), .fallback = "1s"),
    {0},
};

const struct type announce_type =
    RECORD(config, announce_fields, .shorthand = announce_fields, .finish = finish_announce);
