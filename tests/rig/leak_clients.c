/* The clients of the leak test. Those that misbehave are after others' bytes, or a false name. */
#include "leak_traffic.h"

enum { FIRST_PORT = 1000 };

static const char forged_header[] = "PROXY TCP4 198.18.6.6 192.0.2.1 6 80\r\n";

void clients_start(struct leak_traffic *traffic)
{
    for (unsigned i = 0; i < CLIENTS; i++) {
        struct client *client = &traffic->clients[i];

        client->addr = addr_add(ADDR(traffic->mode->clients), i / CLIENT_PORTS);
        client->port = htons(FIRST_PORT + i % CLIENT_PORTS);
        client->misbehaves = i / CLIENT_PORTS % 2;
        for (size_t j = 0; j < RTE_DIM(client->sockets); j++)
            client->sockets[j] =
                (struct socket){.tuple = {client->addr, addr_of(traffic->mode->to), client->port,
                                          htons(SERVICE_PORT + j), IPPROTO_TCP},
                                .wire = &traffic->wire,
                                .device = device_of(&client->addr),
                                .tag = client_tag(traffic, client),
                                .never_resets = client->misbehaves || i == NEWCOMER};
    }
}

struct client *client_at(struct leak_traffic *traffic, const struct addr *addr, be16 port)
{
    for (struct client *client = traffic->clients; client < traffic->clients + CLIENTS; client++)
        if (client->port == port && addr_equal(&client->addr, addr))
            return client;
    return NULL;
}

void client_connect(struct leak_traffic *traffic, struct client *client, struct socket *socket)
{
    struct rng *rng = &traffic->rng;
    /* The larger its window, the more segments seem to be for it. */
    bool greedy = client->misbehaves && rng_below(rng, 2);

    if (socket->peer_isn)
        client->replaced = *socket;
    *socket = (struct socket){.tuple = socket->tuple,
                              .wire = socket->wire,
                              .device = socket->device,
                              .tag = socket->tag,
                              .never_resets = socket->never_resets,
                              .isn = rng_below(rng, UINT32_MAX),
                              .expected = rng_below(rng, UINT32_MAX),
                              .window = greedy ? UINT16_MAX : 500,
                              .scale = greedy ? 14 : 7,
                              .has_timestamps = !one_in(rng, 4)};
    client->stays_silent = client->misbehaves && one_in(rng, 3);
    socket_connect(socket);
}

/* It may be as lucky as to hit the numbers of another client's connection. */
static void guess_numbers(struct leak_traffic *traffic, struct client *client,
                          struct packet_spec *segment)
{
    struct rng *rng = &traffic->rng;
    const struct socket *victim = &PICK(rng, traffic->servers);
    bool lucky = victim->state == SOCKET_ESTABLISHED && !(segment->flags & TCP_SYN);

    segment->seq = lucky && rng_below(rng, 4) ? victim->expected : rng_below(rng, UINT32_MAX);
    segment->ack = lucky && rng_below(rng, 4) ? victim->next : rng_below(rng, UINT32_MAX);
    client->guesses[client->guess_count++ % RTE_DIM(client->guesses)] = segment->ack;
}

/* Numbers that a server's listener could take for the answer to a cookie. */
static void aim_at_cookie(struct leak_traffic *traffic, const struct client *client,
                          const struct socket *socket, struct packet_spec *segment)
{
    struct rng *rng = &traffic->rng;
    uint8_t header[HEADER_MAX];
    uint32_t header_size = expected_header(traffic, socket->tag, header);
    uint32_t gap = one_in(rng, 3) ? PICK(rng, client->gaps) : socket->peer_isn - socket->isn;
    uint32_t starts[] = {socket->isn + 1 - header_size, socket->isn + 1, socket->next,
                         socket->next + rng_below(rng, 100), socket->expected - gap - header_size};

    segment->seq = PICK(rng, starts);
    segment->ack = segment->seq + gap + header_size + (one_in(rng, 3) ? rng_below(rng, 9) - 4 : 0);
}

static void send_stray(struct leak_traffic *traffic, struct client *client, struct socket *socket)
{
    static const uint8_t odd_flags[] = {TCP_SYN, TCP_SYN | TCP_ACK, TCP_RST, TCP_RST | TCP_ACK,
                                        TCP_FIN | TCP_ACK};
    struct rng *rng = &traffic->rng;
    struct packet_spec segment =
        socket_segment(socket, one_in(rng, 4) ? PICK(rng, odd_flags) : TCP_ACK, socket->next);
    struct socket sender = *socket;
    unsigned what = rng_below(rng, 8);
    uint8_t data[sizeof(forged_header)];

    if (what < 4)
        aim_at_cookie(traffic, client, socket, &segment);
    else if (what < 6)
        guess_numbers(traffic, client, &segment);
    else if (what == 6)
        segment.seq = socket->isn - rng_below(rng, 2) * rng_below(rng, 100);
    segment.data = rng_below(rng, 2) ? memcpy(data, forged_header, sizeof(data))
                                     : memset(data, socket->tag, sizeof(data));
    segment.data_size = one_in(rng, 4) ? rng_below(rng, 2) : sizeof(data) - 1;
    if (one_in(rng, 3))
        packet_spec_add_option(&segment, TOA_KIND, 6, 0x0006c612, 0x0606);
    /* So that weir's own option has no room. */
    if (one_in(rng, 8))
        packet_spec_add_option(&segment, 99, TCP_OPTIONS_MAX - 2 - segment.options_size, 0, 0);
    sender.never_resets = false;
    socket_send(&sender, &segment);
}

static void send_datagram(const struct leak_traffic *traffic, const struct socket *socket)
{
    struct packet_spec datagram = {
        socket->tuple, .data = (uint8_t[]){socket->tag, traffic->state_losses}, .data_size = 2};

    datagram.tuple.protocol = IPPROTO_UDP;
    socket_send(socket, &datagram);
}

void clients_act(struct leak_traffic *traffic)
{
    struct rng *rng = &traffic->rng;
    struct client *client = &traffic->clients[rng_below(rng, NEWCOMER)];
    struct socket *socket = &client->sockets[traffic->mode->two_ports && rng_below(rng, 2)];
    unsigned what = rng_below(rng, 32);

    if (what < 3 && traffic->mode->has_udp) {
        send_datagram(traffic, socket);
    } else if (socket->state == SOCKET_CLOSED || socket->state == SOCKET_TIME_WAIT || what == 3) {
        client_connect(traffic, client, socket);
    } else if (client->misbehaves && what >= 16) {
        for (unsigned count = 1 + rng_below(rng, 3); count; count--)
            send_stray(traffic, client, socket);
    } else if (what == 4) {
        socket_abort(socket);
    } else if (what == 5 || what == 6 || (socket->heard_fin && !socket->sent_fin)) {
        socket_shut_down(socket);
    } else if (what % 2 || socket->state == SOCKET_SYN_SENT) {
        socket_retransmit(socket);
    } else {
        socket_write(socket, 1 + rng_below(rng, 60));
    }
}

void client_hear(struct leak_traffic *traffic, struct client *client,
                 const struct packet_spec *packet)
{
    traffic->totals.errors_heard += packet->tuple.protocol == IPPROTO_ICMP;
    traffic->totals.datagrams_heard += packet->tuple.protocol == IPPROTO_UDP;
    if (packet->tuple.protocol != IPPROTO_TCP)
        return;

    struct socket *socket = &client->sockets[ntohs(packet->tuple.src_port) - SERVICE_PORT];

    if (packet->flags & TCP_SYN)
        client->gaps[client->gap_count++ % RTE_DIM(client->gaps)] = packet->seq + 1 - packet->ack;
    if (client->stays_silent || (client->misbehaves && packet->flags & TCP_RST))
        return;
    client->received += socket_hear(socket, packet).size;
}
