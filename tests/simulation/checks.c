/* What must hold, and the losses that the manual lists. */
#include "world.h"

/* A connection's first packets may be held up by several lookups. */
enum { YOUNG_MS = 3 * LAG_MS };

void excuse(struct world *world, struct connection *connection, const char *loss)
{
    if (connection->excuse)
        return;
    connection->excuse = loss;
    world->totals.excused += connection_is_open(connection);
    say(world, "connection %u may break: %s", connection->client.tag, loss);
}

static bool is_young(const struct world *world, const struct connection *connection)
{
    return !connection->established_ms || world->now_ms < connection->established_ms + YOUNG_MS;
}

struct holders {
    unsigned open[CONNECTIONS_MAX];               /* a bit for each node */
    uint64_t until_ms[CONNECTIONS_MAX][MACHINES]; /* when it times out there; or zero */
};

static struct holders find_holders(struct world *world)
{
    struct holders holders = {0};

    FOR_EACH_NODE(node, world) {
        unsigned count = 0;
        const struct flow_view *flows = node->harness ? harness_flows(node->harness, &count) : NULL;

        for (unsigned i = 0; i < count; i++) {
            const struct flow_view *flow = &flows[i];
            unsigned index = ((const uint8_t *)&flow->tuples[ORIGINAL].src)[15] - 1;
            const struct connection *connection = &world->connections[index % CONNECTIONS_MAX];

            if (tuple_equal(&flow->tuples[ORIGINAL], &connection->client.tuple) &&
                tuple_equal(&flow->tuples[REPLY], &connection->reply) &&
                (is_udp(connection) || flow_state_class(flow->state) == CLASS_ESTABLISHED)) {
                holders.open[index] |= 1u << node->number;
                /* A paused node counts from its last turn. */
                holders.until_ms[index][node->number] =
                    node->harness->now_ms - node->skew_ms + flow->expires_ms;
            }
        }
    }
    return holders;
}

static void check_routes(struct world *world)
{
    bool any = false;

    FOR_EACH_NODE(node, world)
        any |= node->routes.announcing;
    FOR_EACH_NODE(node, world) {
        unsigned ways = router_ways_to(world, node->number);

        if (any && world->settings.listed >> node->number & 1 && ways != 1)
            complain(world, "the addresses of node %c are routed to %u nodes", node_letter(node),
                     ways);
    }
}

void check_holders(struct world *world)
{
    unsigned living = 0;

    if (world->now_ms < world->calm_ms)
        return;
    FOR_EACH_NODE(node, world)
        living += node->harness != NULL;
    (world->is_pair ? check_one_master : check_routes)(world);

    struct holders holders = find_holders(world);

    FOR_EACH_CONNECTION(connection, world) {
        unsigned count = __builtin_popcount(holders.open[connection - world->connections]);

        if (!connection_is_open(connection) || connection->excuse || is_young(world, connection) ||
            is_timing_out(world, connection) || is_lapsing(world, connection) ||
            connection->is_stored)
            continue;
        world->totals.counts++;
        if (count < RTE_MIN(living, 2u))
            complain(world, "connection %u is held by %u of %u nodes", connection->client.tag,
                     count, living);
    }
}

void note_saved(struct node *node)
{
    struct holders holders = find_holders(node->world);

    for (unsigned index = 0; index < CONNECTIONS_MAX; index++)
        node->saved_until_ms[index] = holders.until_ms[index][node->number];
}

void note_restored(struct node *node)
{
    for (unsigned index = 0; index < CONNECTIONS_MAX; index++) {
        node->world->connections[index].is_stored &= !node->saved_until_ms[index];
        node->saved_until_ms[index] = 0;
    }
}

/* The oldest file may be the first to be read. Zero if none has it. */
static uint64_t stored_until_ms(struct world *world, size_t index)
{
    uint64_t until_ms = 0;

    FOR_EACH_NODE(node, world)
        if (node->saved_until_ms[index] && (!until_ms || node->saved_until_ms[index] < until_ms))
            until_ms = node->saved_until_ms[index];
    return until_ms;
}

void excuse_unheld(struct world *world)
{
    struct holders holders = find_holders(world);

    world->totals.crashes++;
    FOR_EACH_CONNECTION(connection, world) {
        size_t index = connection - world->connections;
        uint64_t until_ms = 0;

        FOR_EACH_NODE(node, world)
            until_ms = RTE_MAX(until_ms, holders.until_ms[index][node->number]);
        if (!until_ms) {
            until_ms = stored_until_ms(world, index);
            connection->is_stored = until_ms;
        }
        if (!until_ms)
            excuse(world, connection, "no other node had it yet");
        else if (connection->is_stored ||
                 (world->now_ms < world->calm_ms && until_ms <= world->now_ms + BRIEF_TIMEOUT / 2))
            connection->lapse_ms = until_ms;
        world->totals.survivals +=
            holders.open[index] && connection_is_open(connection) && !connection->excuse;
    }
}

void excuse_stored(struct world *world)
{
    FOR_EACH_CONNECTION(connection, world)
        if (connection->is_stored)
            excuse(world, connection, "a node served while only stopped ones had it");
}

unsigned holders_of(struct world *world, const struct connection *connection)
{
    return find_holders(world).open[connection - world->connections];
}

void excuse_open_questions(struct world *world)
{
    struct holders holders = find_holders(world);

    FOR_EACH_CONNECTION(connection, world)
        if (is_udp(connection) &&
            connection->carriers & ~holders.open[connection - world->connections] &&
            world->now_ms < connection->routed_ms + LAG_MS)
            excuse(world, connection, "a datagram met a node that could not ask for its flow");
}

void excuse_retired(const struct node *node)
{
    FOR_EACH_CONNECTION(connection, node->world) {
        unsigned share = ((const uint8_t *)&connection->reply.dst)[15];

        if (connection->mode == FULLNAT_UDP && share && !(node->settings.listed >> (share - 1) & 1))
            excuse(node->world, connection, "UDP moves off the addresses of a node that has left");
    }
}

static bool are_apart(const struct node *one, const struct node *other)
{
    const struct world *world = one->world;

    return world->now_ms < world->paths[one->number][other->number].apart_until_ms ||
           world->now_ms < one->away_until_ms || world->now_ms < other->away_until_ms;
}

/* A bit for each. */
static unsigned out_of_touch_with(const struct node *node)
{
    unsigned nodes = 0;

    FOR_EACH_NODE(other, node->world)
        nodes |= (other != node && are_apart(node, other)) << other->number;
    return nodes;
}

void excuse_unanswerable(struct world *world)
{
    struct holders holders = find_holders(world);

    FOR_EACH_CONNECTION(connection, world) {
        unsigned open = holders.open[connection - world->connections];

        FOR_EACH_NODE(node, world)
            if (is_udp(connection) && (connection->carriers & ~open) >> node->number & 1 &&
                world->now_ms < connection->routed_ms + LAG_MS &&
                !(open & ~out_of_touch_with(node)))
                excuse(world, connection, "a datagram met a node that could not ask for its flow");
    }
}

static void excuse_datagram(struct world *world, struct connection *connection, unsigned node)
{
    unsigned apart = out_of_touch_with(&world->nodes[node]);
    bool is_late = world->brief_timeouts && connection->mode == FULLNAT_UDP && world->salt &&
                   world->now_ms + SECOND_MS > world->moved_ms + BRIEF_TIMEOUT;
    bool moves = connection->carriers && !(connection->carriers >> node & 1);

    if (moves && is_young(world, connection))
        excuse(world, connection, "it moved within the lag");
    if (connection->excuse || !connection->carriers || (!apart && !is_late))
        return;

    unsigned holders = holders_of(world, connection);

    if (holders >> node & 1)
        return;
    if (is_late)
        excuse(world, connection, "UDP moved long after any node's routes had changed");
    if (!(holders & ~apart))
        excuse(world, connection, "a datagram met a node that could not ask for its flow");
}

void note_way(struct world *world, const struct packet_spec *packet, unsigned node)
{
    unsigned tag = packet->tuple.protocol == IPPROTO_UDP ? packet->data[0] : packet->urgent;

    if (!tag)
        return;

    struct connection *connection = &world->connections[tag - 1];

    if (is_udp(connection))
        excuse_datagram(world, connection, node);
    else if (!connection->established_ms && connection->mode >= PROXIED &&
             connection->carriers & out_of_touch_with(&world->nodes[node]))
        excuse(world, connection, "its handshake was split between nodes that were out of touch");
    connection->carriers |= 1u << node;
    connection->routed_ms = world->now_ms;
}

/* A node's own pause is no excuse, since it can wait for its peers afterwards. */
static bool could_not_hear_of(const struct node *node, const struct connection *connection)
{
    struct world *world = node->world;
    unsigned witnesses = connection->carriers | holders_of(world, connection);

    FOR_EACH_NODE(other, world)
        if (other != node && witnesses >> other->number & 1 &&
            (world->now_ms < world->paths[other->number][node->number].apart_until_ms ||
             world->now_ms < other->away_until_ms) &&
            !channels_have_met_since(node, other, connection->established_ms))
            return true;
    return false;
}

void check_second_syn(struct world *world, struct connection *older)
{
    enum { IDLE_MS = 5000 };

    if (is_udp(older) && world->pool_ports < CONNECTIONS_MAX &&
        world->now_ms >= older->heard_ms + IDLE_MS)
        excuse(world, older, "a full pool takes ports back from idle flows");
    if (!older->excuse && !is_young(world, older) && connection_is_open(older) &&
        !could_not_hear_of(current_node, older))
        complain(world, "node %c has given out the port of connection %u again",
                 node_letter(current_node), older->client.tag);
    excuse(world, older, "nodes that were out of touch gave out its port again");
}

/* Whether the node has given that reply tuple to another client. */
static bool has_rival(const struct node *node, const struct connection *connection,
                      const struct tuple *reply)
{
    unsigned count = 0;
    const struct flow_view *flows = node->harness ? harness_flows(node->harness, &count) : NULL;

    for (unsigned i = 0; i < count; i++)
        if (tuple_equal(&flows[i].tuples[REPLY], reply) &&
            !tuple_equal(&flows[i].tuples[ORIGINAL], &connection->client.tuple) &&
            flow_state_class(flows[i].state) != CLASS_CLOSED)
            return true;
    return false;
}

/* The SYN of the port's second user may have been lost on its way. */
void excuse_clearing(struct world *world, struct connection *connection)
{
    if (has_rival(current_node, connection, &connection->reply) &&
        could_not_hear_of(current_node, connection))
        excuse(world, connection, "nodes that were out of touch gave out its port twice");
}

void excuse_second_user(struct world *world, struct connection *connection,
                        const struct tuple *reply)
{
    FOR_EACH_NODE(node, world)
        if (out_of_touch_with(current_node) >> node->number & 1 &&
            has_rival(node, connection, reply))
            excuse(world, connection, "nodes that were out of touch gave it a port in use");
}

/* A datagram's flow outlasts its last use, on a node or in its state file. */
static bool lingers_out_of_reach(struct world *world, const struct connection *connection)
{
    FOR_EACH_NODE(node, world)
        for (size_t i = 0; i < node->saved.count; i++)
            if (tuple_equal(node->saved.items[i].flow.tuples, &connection->client.tuple))
                return true;
    return holders_of(world, connection) & out_of_touch_with(current_node);
}

bool check_new_user(struct world *world, struct connection *connection, const struct tuple *reply)
{
    /* A node that can ask nobody has only the cookie to go by. */
    if (connection->established_ms && connection->mode == PROXIED &&
        connection->carriers & out_of_touch_with(current_node)) {
        if (connection->client.acked - connection->client.isn <= 1 + MESSAGE_SIZE)
            excuse(world, connection, "its handshake was repeated on a node that was out of touch");
        return false;
    }
    if (connection->established_ms && !connection->excuse)
        complain(world, "connection %u has changed its port", connection->client.tag);
    FOR_EACH_CONNECTION(older, world) {
        if (older == connection || !tuple_equal(&older->reply, reply))
            continue;
        if (!older->ended_ms)
            check_second_syn(world, older);
        else if (!is_udp(older) || !lingers_out_of_reach(world, older))
            continue;
        excuse(world, connection, "nodes that were out of touch gave it a port in use");
    }
    return true;
}

/* A datagram says nothing of whose it is, so it follows its port. */
void check_stranger(struct world *world, const struct connection *connection, uint8_t tag)
{
    const struct connection *rightful = &world->connections[tag - 1];

    if (!is_udp(connection) || !(connection->excuse || rightful->excuse))
        complain(world, "the client of connection %u has been sent data of %u",
                 connection->client.tag, tag);
}

void check_no_leftovers(struct world *world)
{
    struct holders holders = find_holders(world);

    FOR_EACH_CONNECTION(connection, world) {
        unsigned nodes = holders.open[connection - world->connections];
        bool has_home =
            connection->mode == DNAT || connection->mode == SNAT || connection->mode == SNAT_UDP;

        if (connection->excuse)
            continue;
        if (connection->closed_in_calm && !is_udp(connection) && nodes)
            complain(world, "connection %u has closed, but is open on nodes %#x",
                     connection->client.tag, nodes);
        if (connection_is_open(connection) &&
            __builtin_popcount(nodes & ~connection->carriers) > (has_home ? 4 : 2))
            complain(world, "connection %u is still held by nodes %#x", connection->client.tag,
                     nodes);
    }
}
