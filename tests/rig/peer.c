/* The strict TCP and UDP endpoint of the model test. */
#include "peer.h"

enum { SCALE = 6, FIRST_NUMBER = 256, TOA_KIND = 254, DATAGRAM_MAX = 3000, PIECE_MAX = 1200 };

struct peer peer_make(unsigned number, enum side side, uint32_t seed, struct frames *wire)
{
    struct peer peer = {.number = number, .side = side, .rng = {.state = seed}, .wire = wire};
    struct rng *rng = &peer.rng;

    /* Half of the numbers wrap during the connection. */
    peer.isn = one_in(rng, 2) ? -rng_below(rng, 2000) : rng_below(rng, UINT32_MAX);
    peer.next = peer.acked = peer.isn;
    peer.first_tsval = peer.tsval =
        one_in(rng, 2) ? -rng_below(rng, 9) : rng_below(rng, UINT32_MAX);
    peer.mss = one_in(rng, 8) ? 536 : 1400;
    peer.has_timestamps = !one_in(rng, side == ORIGINAL ? 4 : 64);
    peer.has_sack = !one_in(rng, side == ORIGINAL ? 4 : 64);
    return peer;
}

/* It is in a SYN's window, the one field that reaches a server unchanged even through cookies. */
unsigned peer_number_in(const struct packet_spec *first)
{
    if (first->tuple.protocol == IPPROTO_TCP)
        return (first->window >> SCALE) - FIRST_NUMBER;
    return first->data_size ? first->data[0] : UINT32_MAX;
}

static uint8_t byte_at(const struct peer *peer, enum side side, uint32_t at)
{
    return peer->number + side * 128 + at % 251;
}

static void fill(const struct peer *peer, uint8_t *data, uint32_t at, unsigned size)
{
    for (unsigned i = 0; i < size; i++)
        data[i] = byte_at(peer, peer->side, at + i);
}

static void take_data(struct peer *peer, const uint8_t *data, uint32_t at, unsigned size)
{
    for (unsigned i = 0; i < size; i++)
        if (data[i] != byte_at(peer, !peer->side, at + i))
            fail_msg("peer %u got a byte that its partner did not send", peer->number);
    peer->received += size;
}

static void transmit(struct peer *peer, const struct packet_spec *packet)
{
    const struct addr *host = &packet->tuple.src;
    bool inside = addr_family(host) == IPV4 ? host->bytes[12] == 10 : host->bytes[0] == 0xfd;
    struct frame frame;

    frame_write(&frame, peer->bypasses ? BYPASS : inside ? LAN : WAN, packet);
    frame_fragment(&frame, packet->tuple.protocol == IPPROTO_TCP ? 1500 : PIECE_MAX,
                   peer->number << 8 | (peer->actions & 0xff), peer->wire);
}

static void send_datagram(struct peer *peer, unsigned size)
{
    uint8_t data[DATAGRAM_MAX];

    fill(peer, data, 0, size);
    peer->sent += size;
    peer->actions++;
    transmit(peer, &(struct packet_spec){peer->tuple, .tos = 0x28,
                                         .type = echo_type(tuple_family(&peer->tuple), peer->side),
                                         .data = data, .data_size = size});
}

static void send_datagrams(struct peer *peer)
{
    for (unsigned count = 1 + rng_below(&peer->rng, 3); count; count--)
        send_datagram(peer, 1 + rng_below(&peer->rng, one_in(&peer->rng, 8) ? DATAGRAM_MAX : 100));
}

static void send_segment(struct peer *peer, uint8_t flags, unsigned size)
{
    uint8_t data[PIECE_MAX];
    struct packet_spec segment = {peer->tuple,    .seq = peer->next, .ack = peer->expected,
                                  .flags = flags, .data = data,      .data_size = size};

    segment.window = (FIRST_NUMBER + peer->number) << (flags & TCP_SYN ? SCALE : 0);
    if (flags & TCP_SYN) {
        packet_spec_add_option(&segment, OPTION_MSS, 2, peer->mss, 0);
        packet_spec_add_option(&segment, OPTION_SCALE, 1, SCALE, 0);
    }
    if (peer->has_timestamps)
        packet_spec_add_option(&segment, OPTION_TIMESTAMP, 8, peer->tsval++, peer->recent_tsval);
    if (peer->has_sack && flags & TCP_SYN)
        packet_spec_add_option(&segment, OPTION_SACK_PERMITTED, 0, 0, 0);
    /* As if the last byte had come twice (RFC 2883). */
    else if (peer->has_sack && peer->received && flags == TCP_ACK && !size)
        packet_spec_add_option(&segment, OPTION_SACK, 8, peer->expected - 1, peer->expected);
    fill(peer, data, peer->sent, size);
    peer->sent += size;
    peer->next += size + !!(flags & (TCP_SYN | TCP_FIN));
    peer->sent_fin |= flags & TCP_FIN;
    transmit(peer, &segment);
}

static void send_data(struct peer *peer)
{
    for (unsigned size = rng_below(&peer->rng, 3) ? rng_below(&peer->rng, 100)
                                                  : rng_below(&peer->rng, 4000);
         size;) {
        unsigned share = RTE_MIN(size, RTE_MIN(peer->partner_mss - 12u, (unsigned)PIECE_MAX));

        send_segment(peer, TCP_ACK, share);
        size -= share;
    }
}

void peer_open(struct peer *peer)
{
    if (peer->tuple.protocol == IPPROTO_TCP)
        send_segment(peer, TCP_SYN, 0);
    else
        send_datagrams(peer);
}

void peer_act(struct peer *peer)
{
    unsigned what = rng_below(&peer->rng, 16);

    if (peer->tuple.protocol != IPPROTO_TCP) {
        send_datagrams(peer);
    } else if (what < 4) {
        send_segment(peer, TCP_FIN | TCP_ACK, 0);
    } else if (what == 4 && peer->may_reset) {
        send_segment(peer, TCP_RST | TCP_ACK, 0);
        peer->closed = true;
    } else {
        send_data(peer);
    }
}

static void hear_syn(struct peer *peer, const struct packet_spec *syn)
{
    const uint8_t *stamp = packet_spec_option(syn, OPTION_TIMESTAMP);

    assert_false(peer->synchronised);
    assert_non_null(packet_spec_option(syn, OPTION_MSS));
    peer->synchronised = true;
    peer->expected = syn->seq + 1;
    peer->partner_mss = number_at(packet_spec_option(syn, OPTION_MSS), 2);
    peer->has_sack &= packet_spec_option(syn, OPTION_SACK_PERMITTED) != NULL;
    peer->has_timestamps &= stamp != NULL;
    peer->recent_tsval = stamp ? number_at(stamp, 4) : 0;
    if (peer->side == REPLY) {
        send_segment(peer, TCP_SYN | TCP_ACK, 0);
        return;
    }
    assert_int_equal(syn->ack, peer->isn + 1);
    peer->acked = syn->ack;
    send_segment(peer, TCP_ACK, 0);
    send_data(peer);
}

static void check_options(struct peer *peer, const struct packet_spec *segment)
{
    const uint8_t *stamp = packet_spec_option(segment, OPTION_TIMESTAMP);
    const uint8_t *sack = packet_spec_option(segment, OPTION_SACK);

    if (sack) {
        assert_true(peer->has_sack);
        assert_int_equal(number_at(sack, 4), segment->ack - 1);
        assert_int_equal(number_at(sack + 4, 4), segment->ack);
    }
    if (segment->flags & TCP_RST)
        return;
    assert_int_equal(stamp != NULL, peer->has_timestamps);
    if (!stamp)
        return;
    assert_false(serial_after(peer->recent_tsval, number_at(stamp, 4)));
    assert_true(serial_between(number_at(stamp + 4, 4), peer->first_tsval, peer->tsval - 1));
    peer->recent_tsval = number_at(stamp, 4);
}

static void check_toa(struct peer *peer, const struct packet_spec *segment)
{
    const uint8_t *toa = packet_spec_option(segment, TOA_KIND);
    enum family family = tuple_family(&peer->client);

    assert_non_null(toa);
    assert_int_equal(number_at(toa, 2), ntohs(peer->client.src_port));
    assert_memory_equal(toa + 2, addr_wire(&peer->client.src, family), addr_size(family));
    peer->wants_toa = false;
}

static void check_header(struct peer *peer, const struct packet_spec *segment)
{
    const struct tuple *client = &peer->client;
    char *header = xasprintf("PROXY TCP%d %s %s %u %u\r\n", tuple_family(client) == IPV4 ? 4 : 6,
                             addr_text(&client->src).text, addr_text(&client->dst).text,
                             ntohs(client->src_port), ntohs(client->dst_port));

    assert_int_equal(segment->data_size, strlen(header));
    assert_memory_equal(segment->data, header, segment->data_size);
    peer->wants_header = false;
    peer->has_header = true;
    free(header);
}

/* After a PROXY header, weir moves one of the numbers a little if they would make a cookie. */
static uint32_t cookie_slack(const struct peer *peer)
{
    return peer->has_header ? 15 : 0;
}

static void hear_segment(struct peer *peer, const struct packet_spec *segment)
{
    uint32_t slack = cookie_slack(peer);
    bool bare = !segment->data_size && !(segment->flags & (TCP_FIN | TCP_RST));

    assert_in_range(segment->seq - peer->expected, 0, bare ? slack : 0);
    assert_true(serial_between(segment->ack, peer->acked - (bare ? 0 : slack), peer->next));
    assert_in_range(segment->data_size, 0, peer->mss);
    check_options(peer, segment);
    if (peer->wants_toa)
        check_toa(peer, segment);
    if (peer->wants_header)
        check_header(peer, segment);
    else
        take_data(peer, segment->data, peer->received, segment->data_size);
    if (serial_after(segment->ack, peer->acked))
        peer->acked = segment->ack;
    peer->expected += segment->data_size + !!(segment->flags & TCP_FIN);
    peer->closed |= segment->flags & (TCP_FIN | TCP_RST);
    if (segment->flags & TCP_FIN)
        send_segment(peer, peer->sent_fin ? TCP_ACK : TCP_FIN | TCP_ACK, 0);
    else if (segment->data_size)
        send_segment(peer, TCP_ACK, 0);
}

void peer_hear(struct peer *peer, const struct packet_spec *packet)
{
    if (peer->tuple.protocol != IPPROTO_TCP) {
        /* Replies that bypass weir are the only ones that it does not count a hop for. */
        assert_in_range(packet->ttl, DEFAULT_TTL - 1, DEFAULT_TTL - peer->may_complain);
        assert_int_equal(packet->tos, 0x28);
        take_data(peer, packet->data, 0, packet->data_size);
    } else if (packet->flags & TCP_SYN) {
        hear_syn(peer, packet);
    } else {
        hear_segment(peer, packet);
    }
    /* Not by its rng, because how many packets come depends on what weir has learned. */
    if (peer->may_complain && packet->data_size % 8 == 5) {
        transmit(peer, (struct packet_spec[]){packet_spec_error(packet)});
        peer->errors_sent++;
    }
}

void peer_hear_error(struct peer *peer, const struct packet_spec *quote)
{
    /* What lies before its first byte is weir's PROXY header. */
    if (quote->tuple.protocol == IPPROTO_TCP)
        assert_true(serial_between(quote->seq, peer->isn - 108, peer->next));
    peer->errors_received++;
}

void peers_assert_even(const struct peer peers[SIDES])
{
    for (enum side side = ORIGINAL; side < SIDES; side++) {
        const struct peer *peer = &peers[side], *partner = &peers[!side];

        assert_int_equal(partner->tuple.protocol, peer->tuple.protocol);
        assert_int_equal(partner->received, peer->sent);
        assert_int_equal(partner->errors_received, peer->errors_sent);
        assert_int_equal(partner->closed, peer->closed);
        assert_in_range(peer->next - peer->acked, 0, cookie_slack(peer));
        assert_false(peer->wants_header || peer->wants_toa);
    }
}
