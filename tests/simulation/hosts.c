/* Clients and the servers that echo them. Every byte is the tag of its connection. */
#include "world.h"

enum { WINDOW = 65535, LEAP = 60000, DATAGRAM_SIZE = 8 };

/* The network of its clients, what they ask for, and from which side. */
static const struct {
    const char *clients, *to;
    uint16_t port;
    unsigned device;
} ways[MODES] = {
    [FULLNAT] = {"192.0.2.0", "203.0.113.10", 80, WAN},
    [FULLNAT6] = {"2001:db8:c::", "2001:db8::10", 80, WAN},
    [PROXIED] = {"192.0.2.0", "203.0.113.10", 443, WAN},
    [DNAT] = {"192.0.2.0", "203.0.113.20", 80, WAN},
    [SNAT] = {"10.0.2.0", "198.18.0.1", 80, LAN},
    [ROUTED] = {"10.0.4.0", "198.18.0.2", 80, LAN},
    [FULLNAT_UDP] = {"192.0.2.0", "203.0.113.10", 53, WAN},
    [SNAT_UDP] = {"10.0.2.0", "198.18.0.1", 53, LAN},
};

static struct socket socket_of(struct world *world, struct tuple tuple, unsigned device)
{
    return (struct socket){.tuple = tuple,
                           .wire = &world->wire,
                           .device = device,
                           .isn = rng_below(&world->rng, UINT32_MAX),
                           .window = WINDOW,
                           .has_timestamps = true};
}

static void send_datagram(struct socket *socket, uint8_t tag)
{
    uint8_t data[DATAGRAM_SIZE];

    socket_send(socket,
                &(struct packet_spec){socket->tuple, .data = memset(data, tag, sizeof(data)),
                                      .data_size = sizeof(data)});
}

struct connection *hosts_open(struct world *world, enum way mode)
{
    assert_true(world->connection_count < CONNECTIONS_MAX);

    struct connection *connection = &world->connections[world->connection_count++];
    struct tuple tuple = {addr_add(ADDR(ways[mode].clients), world->connection_count),
                          addr_of(ways[mode].to),
                          htons(LOWEST_PORT + rng_below(&world->rng, world->pool_ports)),
                          htons(ways[mode].port), mode >= FULLNAT_UDP ? IPPROTO_UDP : IPPROTO_TCP};

    *connection = (struct connection){.mode = mode,
                                      .client = socket_of(world, tuple, ways[mode].device),
                                      .heard_ms = world->now_ms,
                                      .pause_ms = !one_in(&world->rng, 3) ? 1500
                                                  : world->brief_timeouts ? 7000
                                                                          : 25000};
    connection->client.tag = world->connection_count;
    connection->next_ms = world->now_ms + between(world, 50, 500);
    world->totals.connections++;
    if (is_udp(connection))
        send_datagram(&connection->client, connection->client.tag);
    else
        socket_connect(&connection->client);
    return connection;
}

bool connection_is_open(const struct connection *connection)
{
    return connection->established_ms && !connection->ended_ms && !connection->closing;
}

static bool is_idle(const struct socket *socket)
{
    return socket->state == SOCKET_ESTABLISHED && socket->acked == socket->next;
}

/* As if a window's worth had gone by, so that numbers which a node last heard of no longer fit. */
static void leap(struct socket *from, struct socket *to)
{
    from->acked = from->next += LEAP;
    to->expected += LEAP;
}

void connection_act(struct world *world, struct connection *connection)
{
    struct socket *client = &connection->client, *server = connection->server;
    bool idle = is_idle(client) && (!server || is_idle(server));

    connection->next_ms =
        world->now_ms + between(world, 100, idle && server ? connection->pause_ms : 1000);
    if (is_udp(connection)) {
        send_datagram(client, client->tag);
    } else if (!idle) {
        socket_retransmit(client);
        if (server && !is_idle(server))
            socket_retransmit(server);
    } else if (server && !connection->closing) {
        if (one_in(&world->rng, 2))
            leap(client, server);
        if (one_in(&world->rng, 2))
            leap(server, client);
        socket_write(one_in(&world->rng, 3) ? server : client, MESSAGE_SIZE);
    } else {
        socket_write(client, MESSAGE_SIZE);
    }
}

void connection_close(struct connection *connection)
{
    connection->closing = true;
    if (is_udp(connection))
        connection->ended_ms = connection->client.wire->now_ms;
    else
        socket_shut_down(&connection->client);
}

void hosts_step(struct world *world)
{
    FOR_EACH_CONNECTION(connection, world) {
        if (is_lapsing(world, connection))
            excuse(world, connection, "its copies had missed its last traffic, and timed out");
        if (connection->ended_ms || world->now_ms < connection->next_ms)
            continue;
        if (is_timing_out(world, connection))
            excuse(world, connection, "it was idle for its timeout");
        connection_act(world, connection);
    }
}

static void client_hear(struct world *world, struct connection *connection,
                        const struct packet_spec *packet)
{
    struct socket *client = &connection->client;

    if (packet->data_size && packet->data[0] != client->tag)
        check_stranger(world, connection, packet->data[0]);
    else if (packet->data_size)
        connection->established_ms = connection->established_ms ?: world->now_ms;
    if (is_udp(connection) || socket_hear(client, packet).size) {
        connection->heard_ms = world->now_ms;
        connection->lapse_ms = 0;
    }
    if (is_udp(connection) || connection->ended_ms ||
        (client->state != SOCKET_CLOSED && client->state != SOCKET_TIME_WAIT))
        return;
    if (connection_is_open(connection) && !connection->excuse)
        complain(world, "the client of connection %u has been reset", client->tag);
    connection->ended_ms = world->now_ms;
}

static struct socket *server_for(struct world *world, const struct tuple *reply)
{
    for (struct socket *server = world->servers; server < world->servers + world->server_count;
         server++)
        if (tuple_equal(&server->tuple, reply))
            return server;
    assert_true(world->server_count < SERVERS_MAX);
    world->servers[world->server_count] =
        socket_of(world, *reply, ((const uint8_t *)&reply->src)[12] == 198 ? WAN : LAN);
    return &world->servers[world->server_count++];
}

static void server_read(struct world *world, struct socket *server, uint8_t tag)
{
    struct connection *connection = &world->connections[tag - 1];

    if (server->tag && server->tag != tag && !is_udp(connection))
        complain(world, "the server of connection %u has read data of %u", server->tag, tag);
    server->tag = tag;
    if (!tuple_equal(&connection->reply, &server->tuple) &&
        !check_new_user(world, connection, &server->tuple))
        return;
    connection->reply = server->tuple;
    connection->server = server;
}

static void forget_server(struct world *world, struct socket *server)
{
    struct connection *connection = server->tag ? &world->connections[server->tag - 1] : NULL;

    if (connection && connection->server == server) {
        if (connection_is_open(connection) && !connection->excuse)
            complain(world, "the server of connection %u has been reset", server->tag);
        connection->server = NULL;
    }
    *server = socket_of(world, server->tuple, server->device);
}

static bool is_new_syn(struct world *world, const struct packet_spec *packet)
{
    if (packet->flags != TCP_SYN)
        return false;
    for (size_t i = 0; i < world->syns.count; i++)
        if (world->syns.items[i] == packet->seq)
            return false;
    *APPEND(world->syns) = packet->seq;
    /* A starting node opens nothing, so that is a restored flow's. */
    return cluster_is_in_sync(current_node->cluster);
}

static void server_hear(struct world *world, const struct packet_spec *packet)
{
    struct tuple reply = tuple_reversed(&packet->tuple);
    struct socket *server = server_for(world, &reply);

    if (reply.protocol == IPPROTO_UDP) {
        server_read(world, server, packet->data[0]);
        send_datagram(server, server->tag);
        return;
    }
    if (is_new_syn(world, packet) && server->state != SOCKET_CLOSED && server->tag &&
        server->tag != packet->urgent)
        check_second_syn(world, &world->connections[server->tag - 1]);
    if (packet->flags == TCP_SYN && packet->urgent)
        excuse_second_user(world, &world->connections[packet->urgent - 1], &reply);
    if (packet->flags & TCP_RST && server->tag)
        excuse_clearing(world, &world->connections[server->tag - 1]);
    if (packet->flags == TCP_SYN && server->state == SOCKET_CLOSED) {
        socket_answer_syn(server, packet);
        return;
    }

    struct delivery delivery = socket_hear(server, packet);

    if (delivery.size) {
        server_read(world, server, delivery.data[0]);
        socket_write(server, delivery.size);
    }
    if (server->heard_fin)
        socket_shut_down(server);
    if (server->state == SOCKET_CLOSED || server->state == SOCKET_TIME_WAIT)
        forget_server(world, server);
}

void hosts_hear(struct world *world, const struct packet_spec *packet)
{
    struct tuple reply = tuple_reversed(&packet->tuple);
    unsigned index = ((const uint8_t *)&reply.src)[15] - 1;

    if (reply.protocol == IPPROTO_ICMP)
        return;
    if (index < world->connection_count &&
        tuple_equal(&world->connections[index].client.tuple, &reply))
        client_hear(world, &world->connections[index], packet);
    else if (ntohs(reply.src_port) < LOWEST_PORT)
        server_hear(world, packet);
    else
        complain(world, "a packet has gone to %s, which has no such socket",
                 addr_text(&reply.src).text);
}
