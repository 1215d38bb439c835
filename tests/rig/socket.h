/*
 * A TCP socket for paths that lose, delay and forget. It answers odd segments as Linux does (RFC
 * 9293 and RFC 5961), and has no timer: it retransmits when it is told to.
 */
#pragma once

#include "frame.h"

enum socket_state {
    SOCKET_CLOSED,
    SOCKET_SYN_SENT,
    SOCKET_SYN_RECEIVED,
    SOCKET_ESTABLISHED, /* also while it closes */
    SOCKET_TIME_WAIT,
};

/* Where sockets send to. */
struct wire {
    struct frames frames;
    uint64_t now_ms;
};

struct socket {
    enum socket_state state;
    struct tuple tuple; /* as it sends it */
    struct wire *wire;
    unsigned device;
    /* The value of every byte that it writes, and of each segment's unused urgent pointer. */
    uint8_t tag;
    bool never_resets;

    uint32_t isn, acked, next;
    uint32_t peer_isn, expected;
    uint16_t window;
    uint8_t scale;
    bool has_timestamps;
    uint32_t clock_offset, recent_tsval;
    bool sent_fin, heard_fin;
    bool orphaned; /* its program has closed it, so more data draws a RST */
    uint64_t challenged_ms, heard_ms;
};

/* Bytes that a socket has accepted, in order. */
struct delivery {
    const uint8_t *data;
    unsigned size;
    uint32_t offset; /* in the stream */
};

/* Sends the SYN, once `tuple`, `isn` and the options are set. */
void socket_connect(struct socket *socket);
/* Takes on what a SYN offers, and answers it. */
void socket_answer_syn(struct socket *socket, const struct packet_spec *syn);
void socket_write(struct socket *socket, unsigned size);
void socket_shut_down(struct socket *socket);
void socket_abort(struct socket *socket);
/* Sends again whatever has not been acknowledged, or else a keep-alive. */
void socket_retransmit(struct socket *socket);
struct delivery socket_hear(struct socket *socket, const struct packet_spec *segment);

/* A segment with the socket's window and options, for the caller to change. */
struct packet_spec socket_segment(const struct socket *socket, uint8_t flags, uint32_t seq);
void socket_send(const struct socket *socket, const struct packet_spec *packet);
/* The RST for a segment that has no connection. It bears that segment's tag. */
void socket_refuse(const struct socket *socket, const struct packet_spec *segment);
