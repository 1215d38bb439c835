/* The servers of the leak test: Linux listeners, whose programs write whenever they like. */
#include "weir/net/keyed_hash.h"

#include "leak_traffic.h"
#include "peer.h"

enum { COOKIE_BITS = 24, COOKIE_MINUTES = 2, MSS_CHOICES = 4, SESSION_MS = 3 * MINUTE_MS };

static uint32_t cookie_hash(const struct tuple *tuple, uint64_t salt)
{
    return siphash(&(struct hash_key){{salt}}, tuple, offsetof(struct tuple, protocol));
}

/*
 * Linux adds the client's ISN and the index of an MSS to a keyed value, and does not hash them. So
 * a cookie is good for any segment whose two numbers lie as far apart as its own, within three.
 */
static uint32_t cookie_base(const struct tuple *tuple, uint32_t minute)
{
    return cookie_hash(tuple, 0) + (minute << COOKIE_BITS) +
           (cookie_hash(tuple, minute + 1) >> (32 - COOKIE_BITS));
}

static bool bears_cookie(const struct leak_traffic *traffic, const struct packet_spec *segment)
{
    uint32_t minute = traffic->wire.now_ms / MINUTE_MS;

    if ((segment->flags & (TCP_SYN | TCP_RST | TCP_ACK)) != TCP_ACK ||
        traffic->conditions.cookies == COOKIES_NEVER)
        return false;
    for (unsigned age = 0; age < COOKIE_MINUTES; age++)
        if (segment->ack - segment->seq - cookie_base(&segment->tuple, minute - age) < MSS_CHOICES)
            return true;
    return false;
}

static struct socket socket_for(struct leak_traffic *traffic, const struct packet_spec *heard)
{
    return (struct socket){.tuple = tuple_reversed(&heard->tuple),
                           .wire = &traffic->wire,
                           .device = traffic->mode->one_way ? BYPASS : device_of(&heard->tuple.dst),
                           .tag = heard->urgent,
                           .window = 500,
                           .scale = 7,
                           .has_timestamps = packet_spec_option(heard, OPTION_TIMESTAMP),
                           .heard_ms = traffic->wire.now_ms};
}

/* With no place left, some other socket is gone without a word. */
static struct socket *keep(struct leak_traffic *traffic, const struct socket *socket)
{
    struct socket *place = &PICK(&traffic->rng, traffic->servers);

    for (size_t i = 0; i < SERVER_SOCKETS && place->state != SOCKET_CLOSED; i++)
        place = &traffic->servers[i];
    *place = *socket;
    return place;
}

static struct socket *find(struct leak_traffic *traffic, const struct packet_spec *heard)
{
    struct tuple tuple = tuple_reversed(&heard->tuple);

    for (struct socket *socket = traffic->servers; socket < traffic->servers + SERVER_SOCKETS;
         socket++)
        if (socket->state != SOCKET_CLOSED && tuple_equal(&socket->tuple, &tuple))
            return socket;
    return NULL;
}

static void answer_syn(struct leak_traffic *traffic, const struct packet_spec *syn, uint32_t isn)
{
    struct rng *rng = &traffic->rng;
    struct socket socket = socket_for(traffic, syn);
    enum cookies cookies = traffic->conditions.cookies;
    const uint8_t *scale = packet_spec_option(syn, OPTION_SCALE);
    bool with_cookie = cookies == COOKIES_ALWAYS ||
                       (cookies == COOKIES_SOMETIMES && !traffic->lossless && rng_below(rng, 2));
    uint32_t base = cookie_base(&syn->tuple, traffic->wire.now_ms / MINUTE_MS);

    socket.isn = with_cookie ? base + syn->seq + syn->urgent % MSS_CHOICES : isn;
    /* The low bits of a cookie's timestamp hold the client's window scale. */
    socket.clock_offset =
        with_cookie ? ((scale ? *scale : SCALE_NONE) - traffic->wire.now_ms) % 16 : 0;
    socket_answer_syn(&socket, syn);
    if (!with_cookie)
        keep(traffic, &socket);
}

/* Returns the socket that the segment is for, if the listener has made one. */
static struct socket *hear_as_listener(struct leak_traffic *traffic,
                                       const struct packet_spec *segment)
{
    struct socket socket = socket_for(traffic, segment);

    if (segment->flags == TCP_SYN) {
        answer_syn(traffic, segment, rng_below(&traffic->rng, UINT32_MAX));
    } else if (bears_cookie(traffic, segment)) {
        socket.state = SOCKET_SYN_RECEIVED;
        socket.isn = socket.acked = segment->ack - 1;
        socket.next = segment->ack;
        socket.peer_isn = segment->seq - 1;
        socket.expected = segment->seq;
        traffic->totals.cookies_accepted++;
        return keep(traffic, &socket);
    } else {
        socket_refuse(&socket, segment);
    }
    return NULL;
}

static void hear_segment(struct leak_traffic *traffic, const struct packet_spec *segment)
{
    struct socket *socket = find(traffic, segment);

    /* RFC 1122 lets a later SYN end TIME_WAIT, and Linux then goes on from its old numbers. */
    if (socket && socket->state == SOCKET_TIME_WAIT && segment->flags == TCP_SYN &&
        serial_after(segment->seq, socket->expected)) {
        socket->state = SOCKET_CLOSED;
        answer_syn(traffic, segment, socket->next + UINT16_MAX + 2);
        return;
    }
    if (!socket && !(socket = hear_as_listener(traffic, segment)))
        return;

    bool was_half_open = socket->state == SOCKET_SYN_RECEIVED;
    struct delivery delivery = socket_hear(socket, segment);

    if (was_half_open && socket->state == SOCKET_ESTABLISHED) {
        traffic->totals.connections++;
        check_accepted(traffic, socket, segment);
    }
    check_read_by_server(traffic, socket, delivery);
    if (delivery.size && (traffic->lossless || rng_below(&traffic->rng, 2)))
        socket_write(socket, 1 + rng_below(&traffic->rng, 200));
}

/* Its second byte says when the server last heard from the client. */
static void write_datagram(const struct session *session)
{
    const struct socket *socket = &session->socket;

    socket_send(socket,
                &(struct packet_spec){socket->tuple, .data_size = 2,
                                      .data = (uint8_t[]){socket->tag, session->state_losses}});
}

static void hear_datagram(struct leak_traffic *traffic, const struct packet_spec *datagram)
{
    struct session *session = &PICK(&traffic->rng, traffic->sessions);

    *session = (struct session){socket_for(traffic, datagram), datagram->data[1]};
    session->socket.tag = datagram->data[0];
    write_datagram(session);
}

void servers_hear(struct leak_traffic *traffic, const struct packet_spec *packet)
{
    if (packet->tuple.protocol == IPPROTO_TCP)
        hear_segment(traffic, packet);
    else if (packet->tuple.protocol == IPPROTO_UDP)
        hear_datagram(traffic, packet);
}

static void act_on_socket(struct leak_traffic *traffic, struct socket *socket)
{
    unsigned what = rng_below(&traffic->rng, 32);

    if (what < 16) {
        uint8_t holder = leak_traffic_holder(traffic, &socket->tuple);

        traffic->totals.stale_writes += holder != NO_TAG && holder != socket->tag;
        socket_write(socket, 1 + rng_below(&traffic->rng, 200));
    } else if (what < 26) {
        socket_retransmit(socket);
    } else if (what < 30) {
        socket->orphaned = what % 2;
        socket_shut_down(socket);
    } else if (what == 30) {
        socket_abort(socket);
    } else {
        socket->state = SOCKET_CLOSED;
    }
}

void servers_act(struct leak_traffic *traffic)
{
    struct rng *rng = &traffic->rng;
    struct session *session = &PICK(rng, traffic->sessions);
    unsigned first = rng_below(rng, SERVER_SOCKETS), open = 0;
    struct socket *chosen = NULL;

    if (one_in(rng, 4) && session->socket.tag &&
        traffic->wire.now_ms - session->socket.heard_ms < SESSION_MS) {
        write_datagram(session);
        return;
    }
    for (unsigned i = 0; i < SERVER_SOCKETS; i++) {
        struct socket *socket = &traffic->servers[(first + i) % SERVER_SOCKETS];

        if (socket->state != SOCKET_CLOSED && !rng_below(rng, ++open))
            chosen = socket;
    }
    if (chosen)
        act_on_socket(traffic, chosen);
}
