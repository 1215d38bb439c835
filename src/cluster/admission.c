/*
 * Which flows this node may open. To give out a port it must know the flows that have one, and it
 * can get the traffic sooner than those. So it is ready for a home only once every peer that it can
 * reach has sent that home's flows. It stays ready until it stops holding them, or a peer says that
 * it has opened some which this node has missed.
 */
#include "state.h"

enum {
    /* Of ticks and lag, between a flow's opening and a peer's having it. */
    OPENING_SLACK_MS = 1000,
    /* Longer than a client waits between its first tries. */
    DEMAND_MS = 10000,
    /* A peer that gave this node up while it stood still is back within this time. */
    RETURN_MS = 1000,
};

uint64_t admission_used_since(const struct cluster *cluster, uint64_t since_ms)
{
    uint64_t homes = 0;

    for (unsigned node = 0; node < cluster->member_count; node++) {
        uint64_t used_ms = cluster->members[node].used_ms;

        homes |= used_ms && used_ms + OPENING_SLACK_MS >= since_ms ? node_bit(node) : 0;
    }
    return homes;
}

/* Routers may send a home's traffic to any node, whatever it announces. */
static void note_use(struct cluster *cluster)
{
    uint64_t used = engines_take_used_homes(cluster->engines);

    for (unsigned index = 0; used && index < cluster->listed_count; index++) {
        unsigned node = cluster->numbers[index];

        if (!(used >> index & 1))
            continue;
        cluster->members[node].used_ms = cluster->now_ms;
        cluster->demanded |= node_bit(node) & ~cluster->holds;
    }
    if (cluster->demanded)
        cluster->demanded &= admission_used_since(cluster, cluster->now_ms - DEMAND_MS);
}

/* Whether it is down, or has started again since it was lost. */
static bool has_ended(const struct cluster_node *peer)
{
    return peer->lost_ms && !(peer->session && peer->session->has_own);
}

/* It may have had the last flows of a node that this one lost while it could not hear this peer. */
void admission_meet(const struct cluster *cluster, const struct cluster_node *peer)
{
    FOR_EACH_PEER(other, cluster)
        if (other != peer && has_ended(other) && other->lost_ms + SILENCE_MS >= peer->lost_ms &&
            peer->session->heals)
            peer->session->doubted = cluster->ready;
}

/* A node of the first release sends its backup everything, and says no more than that. */
static bool has_sent(const struct peer_session *session, uint64_t homes)
{
    return session->heals ? !(homes & ~session->status.sent) : session->caught_up;
}

static bool is_ready_for(const struct cluster *cluster, unsigned home, bool workers_have_read)
{
    bool was_ready = cluster->ready & node_bit(home);

    if (!was_ready && !workers_have_read)
        return false;
    FOR_EACH_PEER(peer, cluster) {
        const struct peer_session *session = peer->session;

        if (!session || session->status.stuck)
            continue;

        uint64_t missed = session->status.missed | session->doubted;

        if (was_ready && !missed)
            continue;

        uint64_t homes = homes_at_peer(cluster, session, node_bit(home));

        if (was_ready ? missed & homes : !has_sent(session, homes))
            return false;
    }
    return true;
}

/* This node has gone on without a peer that has flows from before this node started. */
static bool was_gone_without(const struct cluster_node *peer)
{
    const struct peer_session *session = peer->session;

    return session && !peer->ever_caught_up && !session->status.stuck &&
           (session->is_witness || (session->has_restored && !peer->is_remembered));
}

static bool lacks_own_flows(const struct cluster *cluster)
{
    FOR_EACH_PEER(peer, cluster)
        if (was_gone_without(peer))
            return true;
    return false;
}

static bool has_flows_of_share(const struct cluster *cluster)
{
    FOR_EACH_PEER(peer, cluster)
        if (peer->session && !peer->session->status.stuck &&
            !has_sent(peer->session, node_bit(NODE_SELF) | cluster->predecessors))
            return false;
    return true;
}

/* While this node stood still, even a peer that was down may have come back and taken over. */
static void note_pause(struct cluster *cluster)
{
    if (cluster->looked_ms && cluster->now_ms >= cluster->looked_ms + SILENCE_MS)
        cluster->resumed_ms = cluster->now_ms;
    cluster->looked_ms = cluster->now_ms;
}

static uint64_t find_heard_ms(const struct cluster *cluster)
{
    uint64_t heard_ms = cluster->now_ms;

    FOR_EACH_PEER(peer, cluster) {
        uint64_t lost_ms = RTE_MAX(peer->lost_ms, cluster->resumed_ms);

        if (peer->session || (peer->listed && cluster->now_ms < lost_ms + RETURN_MS))
            heard_ms = RTE_MIN(heard_ms, RTE_MAX(peer->answered_ms, cluster->started_ms));
    }
    return heard_ms;
}

void admission_update(struct cluster *cluster)
{
    bool have_read =
        !evbuffer_get_length(cluster->detained) && engines_has_read_sync(cluster->engines);
    uint64_t ready = 0;

    note_use(cluster);
    note_pause(cluster);
    for (uint64_t left = cluster->in_sync ? cluster->holds : 0; left; left &= left - 1)
        if (is_ready_for(cluster, __builtin_ctzll(left), have_read))
            ready |= node_bit(__builtin_ctzll(left));
    cluster->ready = ready;
    if (cluster->awaits_share && have_read && has_flows_of_share(cluster))
        cluster->awaits_share = false;
    cluster->admitting = cluster->in_sync && (cluster->admitting || have_read) &&
                         !cluster->awaits_share && !lacks_own_flows(cluster);
    if (have_read)
        cluster->heard_ms = find_heard_ms(cluster);
}

uint64_t admission_unready(const struct cluster *cluster)
{
    uint64_t indexes = 0;

    for (unsigned index = 0; index < cluster->listed_count; index++)
        indexes |= cluster->ready & node_bit(cluster->numbers[index]) ? 0 : 1ULL << index;
    return indexes;
}
