/* The servers of a leak storm: Linux listeners, whose programs write whenever they like. */
#include "weir/net/keyed_hash.h"

#include "leak_storm.h"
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

static bool bears_cookie(const struct leak_storm *storm, const struct sketch *segment)
{
    uint32_t minute = storm->wire.now_ms / MINUTE_MS;

    if ((segment->flags & (TCP_SYN | TCP_RST | TCP_ACK)) != TCP_ACK ||
        storm->weather.cookies == COOKIES_NEVER)
        return false;
    for (unsigned age = 0; age < COOKIE_MINUTES; age++)
        if (segment->ack - segment->seq - cookie_base(&segment->tuple, minute - age) < MSS_CHOICES)
            return true;
    return false;
}

static struct socket socket_for(struct leak_storm *storm, const struct sketch *heard)
{
    return (struct socket){.tuple = tuple_reversed(&heard->tuple),
                           .wire = &storm->wire,
                           .device = storm->mode->one_way ? BYPASS : device_of(&heard->tuple.dst),
                           .tag = heard->urgent,
                           .window = 500,
                           .scale = 7,
                           .has_timestamps = sketch_option(heard, OPTION_TIMESTAMP),
                           .heard_ms = storm->wire.now_ms};
}

/* With no place left, some other socket is gone without a word. */
static struct socket *keep(struct leak_storm *storm, const struct socket *socket)
{
    struct socket *place = &PICK(&storm->dice, storm->servers);

    for (size_t i = 0; i < SERVER_SOCKETS && place->state != SOCKET_CLOSED; i++)
        place = &storm->servers[i];
    *place = *socket;
    return place;
}

static struct socket *find(struct leak_storm *storm, const struct sketch *heard)
{
    struct tuple tuple = tuple_reversed(&heard->tuple);

    for (struct socket *socket = storm->servers; socket < storm->servers + SERVER_SOCKETS; socket++)
        if (socket->state != SOCKET_CLOSED && tuple_equal(&socket->tuple, &tuple))
            return socket;
    return NULL;
}

static void answer_syn(struct leak_storm *storm, const struct sketch *syn, uint32_t isn)
{
    struct dice *dice = &storm->dice;
    struct socket socket = socket_for(storm, syn);
    enum cookies cookies = storm->weather.cookies;
    const uint8_t *scale = sketch_option(syn, OPTION_SCALE);
    bool with_cookie = cookies == COOKIES_ALWAYS ||
                       (cookies == COOKIES_SOMETIMES && !storm->calm && roll(dice, 2));
    uint32_t base = cookie_base(&syn->tuple, storm->wire.now_ms / MINUTE_MS);

    socket.isn = with_cookie ? base + syn->seq + syn->urgent % MSS_CHOICES : isn;
    /* The low bits of a cookie's timestamp hold the client's window scale. */
    socket.clock_offset =
        with_cookie ? ((scale ? *scale : SCALE_NONE) - storm->wire.now_ms) % 16 : 0;
    socket_answer_syn(&socket, syn);
    if (!with_cookie)
        keep(storm, &socket);
}

/* Returns the socket that the segment is for, if the listener has made one. */
static struct socket *hear_as_listener(struct leak_storm *storm, const struct sketch *segment)
{
    struct socket socket = socket_for(storm, segment);

    if (segment->flags == TCP_SYN) {
        answer_syn(storm, segment, roll(&storm->dice, UINT32_MAX));
    } else if (bears_cookie(storm, segment)) {
        socket.state = SOCKET_SYN_RECEIVED;
        socket.isn = socket.acked = segment->ack - 1;
        socket.next = segment->ack;
        socket.peer_isn = segment->seq - 1;
        socket.expected = segment->seq;
        storm->tally.cookies_accepted++;
        return keep(storm, &socket);
    } else {
        socket_refuse(&socket, segment);
    }
    return NULL;
}

static void hear_segment(struct leak_storm *storm, const struct sketch *segment)
{
    struct socket *socket = find(storm, segment);

    /* RFC 1122 lets a later SYN end TIME_WAIT, and Linux then goes on from its old numbers. */
    if (socket && socket->state == SOCKET_TIME_WAIT && segment->flags == TCP_SYN &&
        serial_after(segment->seq, socket->expected)) {
        socket->state = SOCKET_CLOSED;
        answer_syn(storm, segment, socket->next + UINT16_MAX + 2);
        return;
    }
    if (!socket && !(socket = hear_as_listener(storm, segment)))
        return;

    bool was_half_open = socket->state == SOCKET_SYN_RECEIVED;
    struct delivery delivery = socket_hear(socket, segment);

    if (was_half_open && socket->state == SOCKET_ESTABLISHED) {
        storm->tally.connections++;
        check_accepted(storm, socket, segment);
    }
    check_read_by_server(storm, socket, delivery);
    if (delivery.size && (storm->calm || roll(&storm->dice, 2)))
        socket_write(socket, 1 + roll(&storm->dice, 200));
}

/* Its second byte says when the server last heard from the client. */
static void write_datagram(const struct session *session)
{
    const struct socket *socket = &session->socket;

    socket_send(socket, &(struct sketch){socket->tuple, .data_size = 2,
                                         .data = (uint8_t[]){socket->tag, session->amnesias}});
}

static void hear_datagram(struct leak_storm *storm, const struct sketch *datagram)
{
    struct session *session = &PICK(&storm->dice, storm->sessions);

    *session = (struct session){socket_for(storm, datagram), datagram->data[1]};
    session->socket.tag = datagram->data[0];
    write_datagram(session);
}

void servers_hear(struct leak_storm *storm, const struct sketch *packet)
{
    if (packet->tuple.protocol == IPPROTO_TCP)
        hear_segment(storm, packet);
    else if (packet->tuple.protocol == IPPROTO_UDP)
        hear_datagram(storm, packet);
}

static void act_on_socket(struct leak_storm *storm, struct socket *socket)
{
    unsigned what = roll(&storm->dice, 32);

    if (what < 16) {
        uint8_t holder = leak_storm_holder(storm, &socket->tuple);

        storm->tally.stale_writes += holder != NO_TAG && holder != socket->tag;
        socket_write(socket, 1 + roll(&storm->dice, 200));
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

void servers_act(struct leak_storm *storm)
{
    struct dice *dice = &storm->dice;
    struct session *session = &PICK(dice, storm->sessions);
    unsigned first = roll(dice, SERVER_SOCKETS), open = 0;
    struct socket *chosen = NULL;

    if (one_in(dice, 4) && session->socket.tag &&
        storm->wire.now_ms - session->socket.heard_ms < SESSION_MS) {
        write_datagram(session);
        return;
    }
    for (unsigned i = 0; i < SERVER_SOCKETS; i++) {
        struct socket *socket = &storm->servers[(first + i) % SERVER_SOCKETS];

        if (socket->state != SOCKET_CLOSED && !roll(dice, ++open))
            chosen = socket;
    }
    if (chosen)
        act_on_socket(storm, chosen);
}
