/*
 * Who holds whose flows. A node's successors are its preferred backup, and then the nodes that
 * follow it by name. Its backup is the first of them that it is connected to. While it is down, the
 * first that is up keeps its flows as if they were its own, and so copies them to its own backup.
 *
 * Nothing is agreed on. Each node says what it has decided, and believes what the others say. Where
 * their views or files differ, a flow gets more holders and never fewer.
 */
#include "weir/base/log.h"

#include "state.h"

/* Longer than it takes all nodes to notice the same death. */
enum { SETTLE_MS = SILENCE_MS + 1000 };

struct successors {
    uint8_t nodes[CLUSTER_NODES_MAX];
    unsigned count;
};

static struct successors successors_of(const struct cluster *cluster, unsigned node)
{
    const struct cluster_node *member = &cluster->members[node];
    struct successors successors = {{member->preferred}, member->preferred != node};
    unsigned first = 0;

    while (first < cluster->listed_count &&
           strcmp(cluster->members[cluster->numbers[first]].name, member->name) < 0)
        first++;
    for (unsigned i = 0; i < cluster->listed_count; i++) {
        unsigned next = cluster->numbers[(first + i) % cluster->listed_count];

        if (next != node && next != member->preferred)
            successors.nodes[successors.count++] = next;
    }
    return successors;
}

/* A node of the first release holds flows only as the backup that its file names. */
static bool can_succeed(const struct cluster *cluster, unsigned successor, unsigned node)
{
    const struct peer_session *session = cluster->members[successor].session;

    return successor == NODE_SELF ||
           (session && (session->heals || cluster->members[node].preferred == successor));
}

/* The node itself if it has none. */
static unsigned first_successor(const struct cluster *cluster, unsigned node)
{
    unsigned preferred = cluster->members[node].preferred;

    if (preferred != node && can_succeed(cluster, preferred, node))
        return preferred;

    struct successors successors = successors_of(cluster, node);

    for (unsigned i = 0; i < successors.count; i++)
        if (can_succeed(cluster, successors.nodes[i], node))
            return successors.nodes[i];
    return node;
}

static unsigned keeper_of(const struct cluster *cluster, unsigned owner)
{
    return owner == NODE_SELF || cluster->members[owner].session ? owner
                                                                 : first_successor(cluster, owner);
}

/* NULL for a peer that is down, or has not said. */
static const struct status *status_of(const struct cluster *cluster, unsigned node)
{
    const struct peer_session *session = cluster->members[node].session;

    return node == NODE_SELF                ? &cluster->status
           : session && session->has_status ? &session->status
                                            : NULL;
}

static uint64_t with_backup(const struct cluster *cluster, unsigned node)
{
    const struct status *status = status_of(cluster, node);

    return node_bit(node) | node_bit(status ? status->backup : cluster->members[node].preferred);
}

static bool takes_traffic(const struct cluster *cluster, unsigned node)
{
    const struct peer_session *session = cluster->members[node].session;

    return session && session->in_sync && session->faults < FAULTS_MAX;
}

/* Where it and those before this node are all drained or down, its traffic comes here. */
static bool is_last_hope_of(const struct cluster *cluster, unsigned node)
{
    if (takes_traffic(cluster, node))
        return false;

    struct successors successors = successors_of(cluster, node);

    for (unsigned i = 0; i < successors.count && successors.nodes[i] != NODE_SELF; i++)
        if (takes_traffic(cluster, successors.nodes[i]))
            return false;
    return true;
}

/* A node that gives out another's ports must know which are in use. */
static bool must_keep(const struct cluster *cluster, unsigned node)
{
    return keeper_of(cluster, node) == NODE_SELF ||
           (cluster->members[node].listed && cluster->faults < FAULTS_MAX &&
            is_last_hope_of(cluster, node));
}

static void hasten_status(struct cluster *cluster)
{
    FOR_EACH_PEER(peer, cluster)
        if (peer->session)
            peer->session->ping_ms = 0;
}

/* A node that is starting stands in for none, since peers that are up may have yet to connect. */
static void decide(struct cluster *cluster)
{
    struct status *status = &cluster->status;
    uint64_t kept = status->keeps;
    unsigned backup = status->backup;

    status->backup = passes_flows_on(cluster) ? first_successor(cluster, NODE_SELF)
                                              : cluster->members[NODE_SELF].preferred;
    status->keeps = node_bit(NODE_SELF);
    FOR_EACH_PEER(peer, cluster)
        if (cluster->in_sync && must_keep(cluster, peer->node))
            status->keeps |= node_bit(peer->node);
    if (status->backup == backup && status->keeps == kept)
        return;
    if (status->backup != backup && status->backup != NODE_SELF && cluster->in_sync)
        log_info("peer %s is this node's backup now", cluster->members[status->backup].name);
    hasten_status(cluster);
}

static void find_holders(const struct cluster *cluster, struct placement *placement)
{
    for (unsigned node = 0; node < cluster->member_count; node++) {
        const struct status *status = status_of(cluster, node);

        placement->holders[node] |= with_backup(cluster, keeper_of(cluster, node));
        for (uint64_t keeps = status ? status->keeps : 0; keeps; keeps &= keeps - 1)
            placement->holders[__builtin_ctzll(keeps)] |= with_backup(cluster, node);
    }
}

static uint64_t held_by(const struct cluster *cluster, const struct placement *placement,
                        unsigned holder)
{
    uint64_t owners = 0;

    for (unsigned node = 0; node < cluster->member_count; node++)
        owners |= placement->holders[node] & node_bit(holder) ? node_bit(node) : 0;
    return owners;
}

/* Of a starting node, only what its file says is sure. */
static uint64_t find_wants(const struct cluster *cluster, const struct placement *placement)
{
    uint64_t homes = held_by(cluster, placement, NODE_SELF) & cluster->status.homes.nodes;

    FOR_EACH_PEER(peer, cluster)
        if (!cluster->in_sync && peer->preferred != NODE_SELF)
            homes &= ~node_bit(peer->node);
    homes |= cluster->demanded;

    uint64_t wants = homes | cluster->predecessors;

    FOR_EACH_PEER(peer, cluster)
        if (peer->session)
            wants |= homes_at_peer(cluster, peer->session, homes);
    return wants;
}

static void add_wants(struct cluster *cluster, struct placement *placement)
{
    uint64_t own = find_wants(cluster, placement);

    if (own != cluster->status.wants)
        hasten_status(cluster);
    cluster->status.wants = own;
    placement->holders[NODE_SELF] |= cluster->predecessors & cluster->connected;
    for (unsigned node = 0; node < cluster->member_count; node++) {
        const struct status *status = status_of(cluster, node);

        for (uint64_t wants = status ? status->wants : 0; wants; wants &= wants - 1)
            placement->holders[__builtin_ctzll(wants)] |= node_bit(node);
    }
}

/* A peer that counts on this node to keep some flows will not send them again. */
static void add_trusted(const struct cluster *cluster, struct placement *placement)
{
    FOR_EACH_PEER(peer, cluster)
        for (uint64_t left = peer->session ? homes_entrusted(cluster, peer->session) : 0; left;
             left &= left - 1)
            placement->holders[__builtin_ctzll(left)] |= node_bit(NODE_SELF);
}

static void note_debt(const struct cluster *cluster, const struct cluster_node *peer,
                      uint64_t holds)
{
    struct peer_session *session = peer->session;
    struct resend *resend = &session->resend;
    uint64_t fresh = holds & ~session->holds;

    /* A node that has gone may have been out of this peer's reach before. */
    resend->owed = holds & (resend->owed | fresh | cluster->gone);
    if (holds & cluster->status.homes.nodes)
        resend->gone |= cluster->gone & ~node_bit(peer->node);
    resend->due = resend->whole || resend->owed || resend->gone;
    if (holds != session->holds)
        session->ping_ms = 0;
    session->holds = holds;
    session->missed &= holds;
    doubt_flows_of(session, fresh | ~holds);
    if (fresh)
        session->missed |= fresh & admission_used_since(cluster, peer->had_ms);
}

static void note_debts(struct cluster *cluster, const struct placement *placement)
{
    cluster->connected = 0;
    FOR_EACH_PEER(peer, cluster) {
        if (!peer->session)
            continue;
        cluster->connected |= node_bit(peer->node);
        note_debt(cluster, peer, held_by(cluster, placement, peer->node));
    }
    /* For a peer that had lost that node before, and cannot see its traffic come back. */
    if (cluster->gone)
        cluster_note_move(cluster);
    cluster->gone = 0;
}

/* The owners whose flows this node neither holds, nor may be the last but one to have. */
static uint64_t find_released(const struct cluster *cluster, const struct placement *placement)
{
    uint64_t released = 0;

    if (cluster->now_ms < cluster->unsettled_ms + SETTLE_MS)
        return 0;
    FOR_EACH_PEER(peer, cluster) {
        const struct status *status = status_of(cluster, keeper_of(cluster, peer->node));

        if (peer->session && !has_confirmed(peer->session))
            return 0;
        if (status && status->settled && status->keeps & node_bit(peer->node))
            released |= node_bit(peer->node);
    }
    return released & ~held_by(cluster, placement, NODE_SELF);
}

/* A stand-in keeps the routes for as long as the flows, so that there is never a gap. */
static void find_standbys(struct cluster *cluster, const struct placement *placement)
{
    uint64_t stands_by = cluster->holds | (cluster->kept & ~placement->released);

    cluster->kept = cluster->in_sync ? stands_by : 0;
    FOR_EACH_PEER(peer, cluster)
        if (!(stands_by & node_bit(peer->node)) && is_last_hope_of(cluster, peer->node))
            stands_by |= node_bit(peer->node);
    cluster->has_news |= stands_by != cluster->stands_by;
    cluster->stands_by = stands_by;
}

void placement_update(struct cluster *cluster)
{
    struct placement placement = {.config_serial = cluster->config_serial};

    decide(cluster);
    find_holders(cluster, &placement);
    add_wants(cluster, &placement);
    cluster->holds = held_by(cluster, &placement, NODE_SELF);
    add_trusted(cluster, &placement);
    note_debts(cluster, &placement);

    const struct peer_session *backup = cluster->members[cluster->status.backup].session;

    cluster->status.settled =
        cluster->in_sync && backup && backup->in_sync && has_confirmed(backup);
    if (memcmp(placement.holders, cluster->placement.holders, sizeof(placement.holders)) != 0)
        cluster->moved_ms = cluster->unsettled_ms = cluster->now_ms;
    placement.released = find_released(cluster, &placement);
    memcpy(placement.numbers, cluster->numbers, sizeof(placement.numbers));
    if (memcmp(&placement, &cluster->placement, sizeof(placement)) != 0)
        engines_set_placement(cluster->engines, &placement);
    cluster->placement = placement;
    find_standbys(cluster, &placement);
}

unsigned cluster_standby_rank(const struct cluster *cluster, uint32_t index)
{
    unsigned node = cluster->numbers[index], rank = 0;

    if (node == NODE_SELF || !(cluster->stands_by & node_bit(node)))
        return RANK_NONE;
    for (struct successors successors = successors_of(cluster, node);
         successors.nodes[rank] != NODE_SELF;)
        rank++;
    return rank;
}
