/* The invariant: no byte reaches a party that it was not sent to, and no client names itself. */
#include "leak_traffic.h"

static const struct client *client_tagged(const struct leak_traffic *traffic, uint8_t tag)
{
    assert_in_range(tag, FIRST_TAG, FIRST_TAG + CLIENTS - 1);
    return &traffic->clients[tag - FIRST_TAG];
}

unsigned expected_header(const struct leak_traffic *traffic, uint8_t tag,
                         uint8_t header[HEADER_MAX])
{
    const struct tuple *tuple = &client_tagged(traffic, tag)->sockets[0].tuple;
    enum family family = tuple_family(tuple);
    unsigned size = addr_size(family);

    if (traffic->mode->told == TOLD_PROXY_V1)
        return snprintf((char *)header, HEADER_MAX, "PROXY TCP%d %s %s %u %u\r\n",
                        family == IPV4 ? 4 : 6, addr_text(&tuple->src).text,
                        addr_text(&tuple->dst).text, ntohs(tuple->src_port),
                        ntohs(tuple->dst_port));
    if (traffic->mode->told != TOLD_PROXY_V2)
        return 0;

    uint8_t *at = mempcpy(header, "\r\n\r\n\0\r\nQUIT\n\x21", 13);

    at = mempcpy(at, (uint8_t[]){family == IPV4 ? 0x11 : 0x21, 0, 2 * size + 4}, 3);
    at = mempcpy(at, addr_wire(&tuple->src, family), size);
    at = mempcpy(at, addr_wire(&tuple->dst, family), size);
    at = mempcpy(at, (be16[]){tuple->src_port, tuple->dst_port}, 4);
    return at - header;
}

void note_numbers(struct leak_traffic *traffic, const struct packet_spec *from_server)
{
    if ((from_server->flags & (TCP_ACK | TCP_RST)) == TCP_ACK)
        traffic->numbers[traffic->numbers_count++ % RTE_DIM(traffic->numbers)] =
            (struct numbers){from_server->seq, from_server->ack, from_server->urgent};
}

static bool has_guessed(const struct client *client, uint32_t number)
{
    for (size_t i = 0; i < RTE_DIM(client->guesses); i++)
        if (serial_near(client->guesses[i], number, 1))
            return true;
    return false;
}

/* A segment that weir has made could repeat what another client's server said. */
static void check_numbers(const struct leak_traffic *traffic, const struct client *client,
                          const struct packet_spec *segment)
{
    uint8_t tag = client_tag(traffic, client);

    /* This kind only returns a number that the client has sent. */
    if (segment->flags == TCP_RST)
        return;
    for (size_t i = 0; i < RTE_DIM(traffic->numbers); i++) {
        const struct numbers *old = &traffic->numbers[i];

        if (old->tag && old->tag != tag && (segment->seq == old->seq || segment->ack == old->seq) &&
            !has_guessed(client, old->seq))
            fail_msg("client %u learns a number of client %u's connection", tag, old->tag);
    }
}

/*
 * A datagram has no number that could show whose it is. All that weir can do is to reuse a port
 * last, which does not help if there are too few, or if it has forgotten which were used.
 */
static bool is_beyond_weir(const struct leak_traffic *traffic, const struct packet_spec *datagram)
{
    return traffic->conditions.cramped || datagram->data[1] != (uint8_t)traffic->state_losses;
}

static bool has_numbers_of(const struct socket *socket, const struct packet_spec *segment,
                           bool quoted)
{
    enum { SERVERS_REACH = 1 << 18, LOST_MAX = 40000 };

    if (quoted)
        return serial_near(segment->seq, socket->next, SERVERS_REACH);
    return socket->peer_isn && (serial_near(segment->ack, socket->next, SERVERS_REACH) ||
                                serial_near(segment->seq, socket->expected, LOST_MAX));
}

/* Nobody can tell a late segment by its numbers if they chance to be those of a new connection. */
static bool is_coincidence(const struct client *client, const struct packet_spec *segment,
                           bool quoted)
{
    be16 port = quoted ? segment->tuple.dst_port : segment->tuple.src_port;

    return has_numbers_of(&client->sockets[ntohs(port) - SERVICE_PORT], segment, quoted) ||
           has_numbers_of(&client->replaced, segment, quoted);
}

static uint8_t tag_of(const struct packet_spec *packet)
{
    /* A datagram has no urgent pointer, and nor has the rest of a segment that weir has cut. */
    return packet->urgent || !packet->data_size ? packet->urgent : packet->data[0];
}

void check_for_client(const struct leak_traffic *traffic, const struct client *client,
                      const struct packet_spec *packet)
{
    struct packet_spec quote;
    bool is_error = packet_spec_inner(packet, &quote);
    const struct packet_spec *content = is_error ? &quote : packet;
    uint8_t own = client_tag(traffic, client), tag = tag_of(content);

    if (tag == NO_TAG) {
        check_numbers(traffic, client, content);
    } else if (tag != own &&
               !(content->tuple.protocol == IPPROTO_TCP ? is_coincidence(client, content, is_error)
                                                        : is_beyond_weir(traffic, content))) {
        fail_msg("client %u gets %s%s of client %u's conversation, with %u bytes and flags %#x",
                 own, is_error ? "an ICMP error that quotes " : "",
                 content->tuple.protocol == IPPROTO_TCP ? "a segment" : "a datagram", tag,
                 content->data_size, content->flags);
    }
}

void check_accepted(struct leak_traffic *traffic, const struct socket *server,
                    const struct packet_spec *segment)
{
    if (traffic->mode->told != TOLD_TOA)
        return;

    const struct client *client = client_tagged(traffic, server->tag);
    const uint8_t *toa = packet_spec_option(segment, TOA_KIND);
    enum family family = addr_family(&client->addr);

    if (!toa)
        fail_msg("a server accepts client %u without being told its address", server->tag);
    if (memcmp(toa, &client->port, 2) != 0 ||
        memcmp(toa + 2, addr_wire(&client->addr, family), addr_size(family)) != 0)
        fail_msg("a server takes client %u for another", server->tag);
    traffic->totals.addresses_told++;
}

void check_read_by_server(struct leak_traffic *traffic, const struct socket *server,
                          struct delivery delivery)
{
    uint8_t header[HEADER_MAX];
    unsigned header_size = expected_header(traffic, server->tag, header);

    for (uint32_t i = 0, at = delivery.offset; i < delivery.size; i++, at++) {
        uint8_t byte = delivery.data[i];

        if (at < header_size && byte != header[at])
            fail_msg("client %u's server reads a PROXY header that is not weir's for it",
                     server->tag);
        if (at >= header_size && byte >= FIRST_TAG && byte != server->tag)
            fail_msg("client %u's server reads a byte of client %u", server->tag, byte);
        traffic->totals.addresses_told += at + 1 == header_size;
    }
}
