/* A small model of a Linux TCP socket. */
#include "socket.h"

#include <rte_common.h>

enum { MSS = 1400, SEGMENT_MAX = 200, CHALLENGE_PAUSE_MS = 500, RECEIVE_WINDOW = 65535 };

struct packet_spec socket_segment(const struct socket *socket, uint8_t flags, uint32_t seq)
{
    struct packet_spec segment = {socket->tuple,
                                  .seq = seq,
                                  .ack = flags & TCP_ACK ? socket->expected : 0,
                                  .window = socket->window,
                                  .urgent = socket->tag,
                                  .flags = flags};

    if (flags & TCP_SYN) {
        packet_spec_add_option(&segment, OPTION_MSS, 2, MSS, 0);
        packet_spec_add_option(&segment, OPTION_SCALE, 1, socket->scale, 0);
    }
    if (socket->has_timestamps && !(flags & TCP_RST))
        packet_spec_add_option(&segment, OPTION_TIMESTAMP, 8,
                               socket->wire->now_ms + socket->clock_offset, socket->recent_tsval);
    return segment;
}

void socket_send(const struct socket *socket, const struct packet_spec *packet)
{
    struct frame frame;

    if (packet->flags & TCP_RST && socket->never_resets)
        return;
    frame_write(&frame, socket->device, packet);
    frames_add(&socket->wire->frames, &frame);
}

static void send_segment(const struct socket *socket, uint8_t flags, uint32_t seq, unsigned size)
{
    struct packet_spec segment = socket_segment(socket, flags, seq);
    uint8_t data[SEGMENT_MAX];

    segment.data = memset(data, socket->tag, size);
    segment.data_size = size;
    socket_send(socket, &segment);
}

static void acknowledge(const struct socket *socket)
{
    send_segment(socket, TCP_ACK, socket->next, 0);
}

static uint32_t end_of(const struct packet_spec *segment)
{
    return segment->seq + segment->data_size + !!(segment->flags & (TCP_SYN | TCP_FIN));
}

void socket_refuse(const struct socket *socket, const struct packet_spec *segment)
{
    struct packet_spec reset = {tuple_reversed(&segment->tuple), .seq = segment->ack,
                                .urgent = segment->urgent, .flags = TCP_RST};

    if (!(segment->flags & TCP_ACK)) {
        reset.seq = 0;
        reset.ack = end_of(segment);
        reset.flags |= TCP_ACK;
    }
    if (!(segment->flags & TCP_RST))
        socket_send(socket, &reset);
}

static void begin(struct socket *socket, enum socket_state state)
{
    socket->state = state;
    socket->acked = socket->isn;
    socket->next = socket->isn + 1;
    socket_retransmit(socket);
}

static void learn_syn(struct socket *socket, const struct packet_spec *syn)
{
    const uint8_t *stamp = packet_spec_option(syn, OPTION_TIMESTAMP);

    socket->peer_isn = syn->seq;
    socket->expected = syn->seq + 1;
    socket->has_timestamps &= stamp != NULL;
    socket->recent_tsval = stamp ? number_at(stamp, 4) : 0;
}

void socket_connect(struct socket *socket)
{
    begin(socket, SOCKET_SYN_SENT);
}

void socket_answer_syn(struct socket *socket, const struct packet_spec *syn)
{
    learn_syn(socket, syn);
    begin(socket, SOCKET_SYN_RECEIVED);
}

void socket_write(struct socket *socket, unsigned size)
{
    if (socket->state != SOCKET_ESTABLISHED || socket->sent_fin)
        return;
    size = RTE_MIN(size, (unsigned)SEGMENT_MAX);
    send_segment(socket, TCP_ACK, socket->next, size);
    socket->next += size;
}

void socket_shut_down(struct socket *socket)
{
    if (socket->state != SOCKET_ESTABLISHED || socket->sent_fin)
        return;
    socket->sent_fin = true;
    send_segment(socket, TCP_FIN | TCP_ACK, socket->next++, 0);
}

void socket_abort(struct socket *socket)
{
    if (socket->state == SOCKET_ESTABLISHED)
        send_segment(socket, TCP_RST | TCP_ACK, socket->next, 0);
    socket->state = SOCKET_CLOSED;
}

void socket_retransmit(struct socket *socket)
{
    uint32_t unacknowledged = socket->next - socket->acked;
    uint32_t size = RTE_MIN(unacknowledged - socket->sent_fin, (uint32_t)SEGMENT_MAX);
    bool ends = socket->sent_fin && size + 1 == unacknowledged;

    if (socket->state == SOCKET_SYN_SENT)
        send_segment(socket, TCP_SYN, socket->isn, 0);
    else if (socket->state == SOCKET_SYN_RECEIVED)
        send_segment(socket, TCP_SYN | TCP_ACK, socket->isn, 0);
    else if (socket->state == SOCKET_ESTABLISHED && !unacknowledged)
        send_segment(socket, TCP_ACK, socket->next - 1, 0);
    else if (socket->state == SOCKET_ESTABLISHED)
        send_segment(socket, TCP_ACK | (ends ? TCP_FIN : 0), socket->acked, size);
}

/* The pause keeps two sockets that disagree from answering each other for ever. */
static void challenge(struct socket *socket, const struct packet_spec *segment)
{
    bool has_data = end_of(segment) != segment->seq && !(segment->flags & TCP_SYN);

    if (!has_data && socket->wire->now_ms - socket->challenged_ms < CHALLENGE_PAUSE_MS)
        return;
    socket->challenged_ms = socket->wire->now_ms;
    acknowledge(socket);
}

static bool is_in_window(const struct socket *socket, const struct packet_spec *segment)
{
    return !serial_after(socket->expected, end_of(segment)) &&
           !serial_after(segment->seq, socket->expected + RECEIVE_WINDOW);
}

static void hear_in_syn_sent(struct socket *socket, const struct packet_spec *segment)
{
    if (!(segment->flags & TCP_ACK))
        return;
    if (segment->ack != socket->next) {
        socket_refuse(socket, segment);
    } else if (segment->flags & TCP_RST) {
        socket->state = SOCKET_CLOSED;
    } else if (segment->flags & TCP_SYN) {
        learn_syn(socket, segment);
        socket->state = SOCKET_ESTABLISHED;
        socket->acked = segment->ack;
        acknowledge(socket);
    }
}

static void hear_in_syn_received(struct socket *socket, const struct packet_spec *segment)
{
    if (segment->flags == TCP_SYN && segment->seq == socket->peer_isn) {
        socket_retransmit(socket);
    } else if (segment->flags & TCP_ACK && segment->ack != socket->next) {
        socket_refuse(socket, segment);
    } else if (!is_in_window(socket, segment)) {
        if (!(segment->flags & TCP_RST))
            challenge(socket, segment);
    } else if (segment->flags & (TCP_SYN | TCP_RST)) {
        socket_refuse(socket, segment);
        socket->state = SOCKET_CLOSED;
    } else if (segment->flags & TCP_ACK) {
        socket->state = SOCKET_ESTABLISHED;
    }
}

/* What is out of order is dropped, and comes again. */
static struct delivery take_data(struct socket *socket, const struct packet_spec *segment)
{
    uint32_t skipped = socket->expected - segment->seq;
    struct delivery delivery = {0};

    if (skipped <= segment->data_size && !socket->heard_fin) {
        delivery = (struct delivery){segment->data + skipped, segment->data_size - skipped,
                                     socket->expected - socket->peer_isn - 1};
        socket->heard_fin = segment->flags & TCP_FIN;
        socket->expected = end_of(segment);
    }
    if (delivery.size && socket->orphaned) {
        socket_abort(socket);
        return (struct delivery){0};
    }
    if (end_of(segment) != segment->seq)
        acknowledge(socket);
    return delivery;
}

static struct delivery hear_in_established(struct socket *socket, const struct packet_spec *segment)
{
    struct delivery delivery = {0};
    const uint8_t *stamp = packet_spec_option(segment, OPTION_TIMESTAMP);
    bool closed_first = socket->sent_fin && !socket->heard_fin;

    if (segment->flags & TCP_RST && segment->seq == socket->expected) {
        socket->state = SOCKET_CLOSED;
    } else if (segment->flags & TCP_RST && !is_in_window(socket, segment)) {
        return delivery;
    } else if ((segment->flags & (TCP_SYN | TCP_RST | TCP_ACK)) != TCP_ACK ||
               !is_in_window(socket, segment) ||
               !serial_between(segment->ack, socket->acked - RECEIVE_WINDOW, socket->next)) {
        challenge(socket, segment);
    } else {
        socket->heard_ms = socket->wire->now_ms;
        socket->recent_tsval = stamp ? number_at(stamp, 4) : socket->recent_tsval;
        socket->acked = serial_after(segment->ack, socket->acked) ? segment->ack : socket->acked;
        delivery = take_data(socket, segment);
        if (socket->heard_fin && socket->sent_fin && socket->acked == socket->next)
            socket->state = closed_first ? SOCKET_TIME_WAIT : SOCKET_CLOSED;
    }
    return delivery;
}

struct delivery socket_hear(struct socket *socket, const struct packet_spec *segment)
{
    if (socket->state == SOCKET_CLOSED)
        socket_refuse(socket, segment);
    else if (socket->state == SOCKET_SYN_SENT)
        hear_in_syn_sent(socket, segment);
    else if (socket->state == SOCKET_TIME_WAIT && segment->flags & TCP_RST)
        socket->state = segment->seq == socket->expected ? SOCKET_CLOSED : SOCKET_TIME_WAIT;
    else if (socket->state == SOCKET_TIME_WAIT && segment->seq != socket->expected)
        challenge(socket, segment);
    else if (socket->state == SOCKET_ESTABLISHED)
        return hear_in_established(socket, segment);
    else if (socket->state == SOCKET_SYN_RECEIVED) {
        hear_in_syn_received(socket, segment);
        if (socket->state == SOCKET_ESTABLISHED)
            return hear_in_established(socket, segment);
    }
    return (struct delivery){0};
}
