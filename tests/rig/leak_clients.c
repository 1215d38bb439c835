/* The clients of a leak storm. Those that misbehave are after others' bytes, or a false name. */
#include "leak_storm.h"

enum { FIRST_PORT = 1000 };

static const char forged_header[] = "PROXY TCP4 198.18.6.6 192.0.2.1 6 80\r\n";

void clients_start(struct leak_storm *storm)
{
    for (unsigned i = 0; i < CLIENTS; i++) {
        struct client *client = &storm->clients[i];

        client->addr = addr_add(ADDR(storm->mode->clients), i / CLIENT_PORTS);
        client->port = htons(FIRST_PORT + i % CLIENT_PORTS);
        client->misbehaves = i / CLIENT_PORTS % 2;
        for (size_t j = 0; j < RTE_DIM(client->sockets); j++)
            client->sockets[j] =
                (struct socket){.tuple = {client->addr, addr_of(storm->mode->to), client->port,
                                          htons(SERVICE_PORT + j), IPPROTO_TCP},
                                .wire = &storm->wire,
                                .device = device_of(&client->addr),
                                .tag = client_tag(storm, client),
                                .never_resets = client->misbehaves || i == NEWCOMER};
    }
}

struct client *client_at(struct leak_storm *storm, const struct addr *addr, be16 port)
{
    for (struct client *client = storm->clients; client < storm->clients + CLIENTS; client++)
        if (client->port == port && addr_equal(&client->addr, addr))
            return client;
    return NULL;
}

void client_connect(struct leak_storm *storm, struct client *client, struct socket *socket)
{
    struct dice *dice = &storm->dice;
    /* The larger its window, the more segments seem to be for it. */
    bool greedy = client->misbehaves && roll(dice, 2);

    if (socket->peer_isn)
        client->replaced = *socket;
    *socket = (struct socket){.tuple = socket->tuple,
                              .wire = socket->wire,
                              .device = socket->device,
                              .tag = socket->tag,
                              .never_resets = socket->never_resets,
                              .isn = roll(dice, UINT32_MAX),
                              .expected = roll(dice, UINT32_MAX),
                              .window = greedy ? UINT16_MAX : 500,
                              .scale = greedy ? 14 : 7,
                              .has_timestamps = !one_in(dice, 4)};
    client->stays_silent = client->misbehaves && one_in(dice, 3);
    socket_connect(socket);
}

/* It may be as lucky as to hit the numbers of another client's connection. */
static void guess_numbers(struct leak_storm *storm, struct client *client, struct sketch *segment)
{
    struct dice *dice = &storm->dice;
    const struct socket *victim = &PICK(dice, storm->servers);
    bool lucky = victim->state == SOCKET_ESTABLISHED && !(segment->flags & TCP_SYN);

    segment->seq = lucky && roll(dice, 4) ? victim->expected : roll(dice, UINT32_MAX);
    segment->ack = lucky && roll(dice, 4) ? victim->next : roll(dice, UINT32_MAX);
    client->guesses[client->guess_count++ % RTE_DIM(client->guesses)] = segment->ack;
}

/* Numbers that a server's listener could take for the answer to a cookie. */
static void aim_at_cookie(struct leak_storm *storm, const struct client *client,
                          const struct socket *socket, struct sketch *segment)
{
    struct dice *dice = &storm->dice;
    uint8_t header[HEADER_MAX];
    uint32_t header_size = expected_header(storm, socket->tag, header);
    uint32_t gap = one_in(dice, 3) ? PICK(dice, client->gaps) : socket->peer_isn - socket->isn;
    uint32_t starts[] = {socket->isn + 1 - header_size, socket->isn + 1, socket->next,
                         socket->next + roll(dice, 100), socket->expected - gap - header_size};

    segment->seq = PICK(dice, starts);
    segment->ack = segment->seq + gap + header_size + (one_in(dice, 3) ? roll(dice, 9) - 4 : 0);
}

static void send_stray(struct leak_storm *storm, struct client *client, struct socket *socket)
{
    static const uint8_t odd_flags[] = {TCP_SYN, TCP_SYN | TCP_ACK, TCP_RST, TCP_RST | TCP_ACK,
                                        TCP_FIN | TCP_ACK};
    struct dice *dice = &storm->dice;
    struct sketch segment =
        socket_segment(socket, one_in(dice, 4) ? PICK(dice, odd_flags) : TCP_ACK, socket->next);
    struct socket sender = *socket;
    unsigned what = roll(dice, 8);
    uint8_t data[sizeof(forged_header)];

    if (what < 4)
        aim_at_cookie(storm, client, socket, &segment);
    else if (what < 6)
        guess_numbers(storm, client, &segment);
    else if (what == 6)
        segment.seq = socket->isn - roll(dice, 2) * roll(dice, 100);
    segment.data = roll(dice, 2) ? memcpy(data, forged_header, sizeof(data))
                                 : memset(data, socket->tag, sizeof(data));
    segment.data_size = one_in(dice, 4) ? roll(dice, 2) : sizeof(data) - 1;
    if (one_in(dice, 3))
        sketch_add_option(&segment, TOA_KIND, 6, 0x0006c612, 0x0606);
    /* So that weir's own option has no room. */
    if (one_in(dice, 8))
        sketch_add_option(&segment, 99, TCP_OPTIONS_MAX - 2 - segment.options_size, 0, 0);
    sender.never_resets = false;
    socket_send(&sender, &segment);
}

static void send_datagram(const struct leak_storm *storm, const struct socket *socket)
{
    struct sketch datagram = {socket->tuple, .data = (uint8_t[]){socket->tag, storm->amnesias},
                              .data_size = 2};

    datagram.tuple.protocol = IPPROTO_UDP;
    socket_send(socket, &datagram);
}

void clients_act(struct leak_storm *storm)
{
    struct dice *dice = &storm->dice;
    struct client *client = &storm->clients[roll(dice, NEWCOMER)];
    struct socket *socket = &client->sockets[storm->mode->two_ports && roll(dice, 2)];
    unsigned what = roll(dice, 32);

    if (what < 3 && storm->mode->has_udp) {
        send_datagram(storm, socket);
    } else if (socket->state == SOCKET_CLOSED || socket->state == SOCKET_TIME_WAIT || what == 3) {
        client_connect(storm, client, socket);
    } else if (client->misbehaves && what >= 16) {
        for (unsigned count = 1 + roll(dice, 3); count; count--)
            send_stray(storm, client, socket);
    } else if (what == 4) {
        socket_abort(socket);
    } else if (what == 5 || what == 6 || (socket->heard_fin && !socket->sent_fin)) {
        socket_shut_down(socket);
    } else if (what % 2 || socket->state == SOCKET_SYN_SENT) {
        socket_retransmit(socket);
    } else {
        socket_write(socket, 1 + roll(dice, 60));
    }
}

void client_hear(struct leak_storm *storm, struct client *client, const struct sketch *packet)
{
    storm->tally.errors_heard += packet->tuple.protocol == IPPROTO_ICMP;
    storm->tally.datagrams_heard += packet->tuple.protocol == IPPROTO_UDP;
    if (packet->tuple.protocol != IPPROTO_TCP)
        return;

    struct socket *socket = &client->sockets[ntohs(packet->tuple.src_port) - SERVICE_PORT];

    if (packet->flags & TCP_SYN)
        client->gaps[client->gap_count++ % RTE_DIM(client->gaps)] = packet->seq + 1 - packet->ack;
    if (client->stays_silent || (client->misbehaves && packet->flags & TCP_RST))
        return;
    client->received += socket_hear(socket, packet).size;
}
