/*
 * The copies that a node keeps over a restart, in case their other holders stop too. If one of
 * those has gone on meanwhile, the copies are out of date, and make way for what it sends.
 * The rest go only once it has sent everything, since it may fail before that.
 */
#include <stdio.h>

#include "state.h"

/* What was sent to a peer that has not answered since may never be read. */
static bool has_everything(const struct cluster *cluster, const struct cluster_node *peer)
{
    return peer_state_of(peer) == PEER_UP && has_confirmed(peer->session) &&
           cluster->now_ms < peer->heard_ms + QUIET_MS;
}

void cluster_remember(const struct cluster *cluster, struct cluster_memory *memory)
{
    uint64_t up = 0;

    FOR_EACH_PEER(peer, cluster)
        up |= has_everything(cluster, peer) ? node_bit(peer->node) : 0;
    memory->count = cluster->member_count;
    for (unsigned node = 0; node < cluster->member_count; node++) {
        const struct cluster_node *member = &cluster->members[node];
        struct node_memory *out = &memory->nodes[node];

        snprintf(out->name, sizeof(out->name), "%s", member->name);
        out->had_flows = member->ever_caught_up || member->is_remembered;
        out->witnesses = node_bit(node) | (cluster->placement.holders[node] & up);
        /* They have yet to be asked. */
        if (!cluster->in_sync && cluster->recalled & node_bit(node))
            out->witnesses |= member->witnesses;
    }
}

void cluster_recall(struct cluster *cluster, const struct cluster_memory *memory)
{
    for (unsigned i = 0; i < memory->count; i++) {
        uint32_t node = member_named(cluster, memory->nodes[i].name);

        if (node != NUMBER_UNKNOWN)
            cluster->members[node].is_remembered = memory->nodes[i].had_flows;
    }
}

bool cluster_recall_owner(struct cluster *cluster, const struct cluster_memory *memory,
                          uint8_t *owner)
{
    if (*owner >= memory->count)
        return false;

    const struct node_memory *stored = &memory->nodes[*owner];
    uint32_t node = member_enrol(cluster, stored->name);

    if (node == NUMBER_UNKNOWN)
        return false;
    for (unsigned i = 0; !(cluster->recalled & node_bit(node)) && i < memory->count; i++) {
        uint32_t witness = member_named(cluster, memory->nodes[i].name);

        if (stored->witnesses & node_bit(i) && witness != NUMBER_UNKNOWN)
            cluster->members[node].witnesses |= node_bit(witness);
    }
    cluster->recalled |= node_bit(node);
    *owner = node;
    return true;
}

/* Nothing is read from a peer until it is in the rings. */
static void tell_workers(struct cluster *cluster, enum sync_kind kind, uint64_t owners)
{
    struct sync_message message = {.kind = kind, .batch.owners = owners};

    for (; message.worker < engines_count(cluster->engines); message.worker++)
        evbuffer_add(cluster->detained, &message, sizeof(message));
}

static void forget(struct cluster *cluster, struct cluster_node *witness)
{
    for (unsigned node = 0; node < cluster->member_count; node++)
        cluster->members[node].is_remembered &= !(witness->vouches & node_bit(node));
    if (witness->vouches & cluster->recalled)
        tell_workers(cluster, SYNC_FORGET, witness->vouches & cluster->recalled);
    cluster->recalled &= ~witness->vouches;
    witness->vouches = 0;
}

void memory_update(struct cluster *cluster)
{
    uint64_t doubted = 0;

    FOR_EACH_PEER(peer, cluster) {
        if (peer->vouches && peer->ever_caught_up)
            forget(cluster, peer);
        doubted |= peer->session ? peer->vouches : 0;
    }
    doubted &= cluster->recalled;
    if (doubted == cluster->doubted)
        return;
    /* Their witness has gone too soon, and the other peers were not sent them meanwhile. */
    FOR_EACH_PEER(peer, cluster)
        if (peer->session && cluster->doubted & ~doubted & cluster->recalled)
            resend_everything(peer->session);
    cluster->doubted = doubted;
    tell_workers(cluster, SYNC_DOUBT, doubted);
}

bool memory_has_quiet_witness(const struct cluster *cluster)
{
    FOR_EACH_PEER(peer, cluster)
        if (peer->session && peer->vouches && cluster->now_ms >= peer->heard_ms + QUIET_MS)
            return true;
    return false;
}

/* Only a first meeting counts: by the next, the peer may know no more than this node told it. */
void memory_meet(struct cluster *cluster, struct cluster_node *peer)
{
    /* It has lost what it had, and must not pass for a witness at this node's next start. */
    if (!peer->session->is_witness && !peer->session->has_restored)
        for (unsigned node = 0; node < cluster->member_count; node++)
            cluster->members[node].witnesses &= ~node_bit(peer->node);
    if (cluster->in_sync || !peer->session->is_witness)
        peer->vouches = 0;
    else if (!peer->connections)
        for (unsigned node = 0; node < cluster->member_count; node++)
            if (cluster->members[node].witnesses & node_bit(peer->node))
                peer->vouches |= node_bit(node);
    memory_update(cluster);
}
