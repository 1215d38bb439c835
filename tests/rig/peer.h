/*
 * One end of a conversation on a path that loses nothing: a strict little TCP, or a sender of
 * datagrams. It fails the test on any byte, number or option that its partner cannot have sent.
 */
#pragma once

#include "harness.h"
#include "rng.h"

/* The device of frames that reach their host without passing weir. */
enum { BYPASS = 2 };

struct peer {
    struct tuple tuple; /* as it sends it; a server's is set when its first packet comes */
    bool bypasses;
    bool may_complain; /* a router behind it sends ICMP errors now and then */
    bool may_reset;
    bool wants_header, has_header, wants_toa;
    struct tuple client; /* what those must say */
    bool closed;

    unsigned number;
    enum side side;
    struct rng rng; /* its own, so that the order of events changes none of its choices */
    struct frames *wire;
    uint32_t sent, received; /* bytes of data */
    unsigned errors_sent, errors_received;
    unsigned actions;

    uint32_t isn, next, acked, expected;
    uint32_t first_tsval, tsval, recent_tsval;
    uint16_t mss, partner_mss;
    bool has_timestamps, has_sack;
    bool synchronised, sent_fin;
};

struct peer peer_make(unsigned number, enum side side, uint32_t seed, struct frames *wire);
/* The number of the peer that sent this first packet. */
unsigned peer_number_in(const struct packet_spec *first);

void peer_open(struct peer *peer);
/* Sends some data, or ends the connection. */
void peer_act(struct peer *peer);
void peer_hear(struct peer *peer, const struct packet_spec *packet);
void peer_hear_error(struct peer *peer, const struct packet_spec *quote);

/* Once both are silent: all that one has sent has reached the other, exactly once. */
void peers_assert_even(const struct peer peers[SIDES]);
