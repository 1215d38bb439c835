/*
 * Messages between workers, over one ring for each ordered pair. A worker has a bounded number of
 * requests unanswered at each peer, and that much of the ring is kept for answers, so an answer is
 * never lost and nothing needs a timeout.
 */
#pragma once

#include "state.h"

enum message_kind {
    /* Requests. Each comes back with `answered` set, and a verdict. */
    MESSAGE_RATE,    /* may this client open a flow? */
    MESSAGE_PERSIST, /* which backend has this client? */
    MESSAGE_MAP_OUT, /* which public endpoint has this inside one? */
    MESSAGE_MAP_IN,  /* and the reverse */
    MESSAGE_CLAIM,   /* reserve this tuple with a stub */
    /* Notices. */
    MESSAGE_UNCLAIM,
    MESSAGE_RELEASE, /* of a lease */
    MESSAGE_PACKET,
    MESSAGE_NEIGHBOR,
};

struct message {
    uint8_t kind;
    bool answered;
    int8_t verdict; /* enum drop */
    uint8_t lease_kind;
    uint32_t flow; /* the asker's record */
    uint32_t id;
    struct lease lease;
    union {
        struct tuple tuple;
        struct rte_mbuf *mbuf;
        struct {
            struct addr addr;
            struct mac mac;
            uint8_t port;
            bool overrides, invited;
        } neighbor;
    };
    int32_t kept_port; /* for an imported flow's mapping: its public port, plus one */
    bool rehearsed;    /* the asker is an understudy, so nothing may come of it */
    bool last_resort;  /* what a refused claim may be offered instead */
};

static_assert(sizeof(struct message) == 64, "a message is one cache line");

unsigned mail_ring_size(unsigned workers);

/* Whether the engine serves this worker's requests itself. An understudy serves none. */
static inline bool mail_is_own(const struct engine *engine, unsigned worker)
{
    return worker == engine->worker && !engine->rehearsal;
}

/* These are for other workers, and return false if there is no room. */
bool mail_notify(struct engine *engine, unsigned worker, const struct message *notice);
bool mail_request(struct engine *engine, unsigned worker, const struct message *request);

/* Whether every other worker could take a request, and still leave room for first packets. */
bool mail_can_ask_all(const struct engine *engine);

void mail_hand_off(struct engine *engine, unsigned worker, struct rte_mbuf *mbuf);

/* Acts on a request or a notice, which may be this worker's own, and fills in any answer. */
void mail_serve(struct engine *engine, unsigned from, struct message *message);
/* Reads a bounded number of messages from each peer. True if there were any. */
bool mail_read(struct engine *engine);
/* Frees the packets that are still on their way to this worker. */
void mail_discard(struct engine *engine);
