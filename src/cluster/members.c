/* The list of nodes, which follows the configuration. */
#include <stdlib.h>

#include "weir/base/alloc.h"

#include "state.h"

uint32_t member_named(const struct cluster *cluster, const char *name)
{
    for (unsigned node = 0; node < cluster->member_count; node++)
        if (strcmp(cluster->members[node].name, name) == 0)
            return node;
    return NUMBER_UNKNOWN;
}

static void name_member(struct cluster *cluster, unsigned node, const char *name)
{
    free(cluster->members[node].name);
    cluster->members[node] =
        (struct cluster_node){.name = xstrdup(name), .node = node, .preferred = node};
}

uint32_t member_enrol(struct cluster *cluster, const char *name)
{
    uint32_t node = member_named(cluster, name);

    if (node == NUMBER_UNKNOWN && cluster->member_count < CLUSTER_NODES_MAX)
        name_member(cluster, node = cluster->member_count++, name);
    return node;
}

/* The nodes that are down, and whose flows the peer may have failed to pass on. */
static uint64_t kept_for_absent(const struct cluster *cluster, const struct peer_session *session)
{
    return session->status.keeps & ~cluster->connected & ~node_bit(NODE_SELF);
}

void member_hang_up(struct cluster *cluster, struct cluster_node *peer)
{
    if (peer->session) {
        peer_ids_forget(peer->session);
        free(peer->session->text.items);
        cluster->moved_ms = peer->lost_ms = cluster->now_ms;
        cluster->gone |= node_bit(peer->node) | kept_for_absent(cluster, peer->session);
        cluster->losses++;
    }
    free(peer->session);
    channel_free(peer->channel);
    peer->session = NULL;
    peer->channel = NULL;
    peer->greeted = false;
}

static bool is_still_listed(const struct config *config, const struct cluster_node *peer)
{
    for (size_t i = 0; i < config->cluster.nodes.count; i++) {
        const struct config_node *node = &config->cluster.nodes.items[i];

        if (strcmp(node->name, peer->name) == 0)
            return addr_equal(&node->address.addr, &peer->address.addr) &&
                   node->address.port == peer->address.port;
    }
    return false;
}

/* Without room, a new node takes an unlisted one's number, and what flows that one has left. */
static unsigned list_member(struct cluster *cluster, const struct config_node *settings)
{
    uint32_t node = member_enrol(cluster, settings->name);

    if (node == NUMBER_UNKNOWN) {
        for (node = 1; cluster->members[node].listed;)
            node++;
        name_member(cluster, node, settings->name);
    }
    cluster->members[node].listed = true;
    cluster->members[node].address = settings->address;
    return node;
}

void members_follow(struct cluster *cluster, const struct config *config)
{
    const struct config_node *nodes = config->cluster.nodes.items;

    FOR_EACH_PEER(peer, cluster) {
        if (!peer->listed || is_still_listed(config, peer))
            continue;
        member_hang_up(cluster, peer);
        peer->listed = false;
        peer->preferred = peer->node;
        peer->problem.text[0] = '\0';
    }
    list_member(cluster, &nodes[config->cluster.node]);
    cluster->listed_count = config->cluster.nodes.count;
    for (unsigned i = 0; i < cluster->listed_count; i++)
        cluster->numbers[i] = list_member(cluster, &nodes[i]);
    for (unsigned i = 0; i < cluster->listed_count; i++)
        cluster->members[cluster->numbers[i]].preferred = cluster->numbers[nodes[i].backup];
}
