/*
 * Messages between workers, over a ring for each ordered pair. A worker has a bounded number of
 * requests unanswered at each peer, and that much of the ring is kept for answers, so an answer is
 * never lost and nothing needs a timeout.
 */
#pragma once

#include "handoff.h"

enum { MESSAGES_A_TURN = 2 * BURST_MAX };

enum message_kind {
    /* Requests. Each comes back with `answered` set, and a verdict. */
    MESSAGE_RATE,    /* may this client open a flow? */
    MESSAGE_PERSIST, /* which backend has this client? */
    MESSAGE_PAIR,    /* which public address has this inside host? */
    MESSAGE_QUOTA,   /* may it open a flow with a port of its own? */
    MESSAGE_MAP_OUT, /* which public endpoint has this inside one? */
    MESSAGE_MAP_IN,  /* and the reverse */
    MESSAGE_EVICT,   /* end the flow that holds this tuple, if it gives way */
    MESSAGE_CLAIM,   /* reserve this tuple with a stub */
    /* Notices. */
    MESSAGE_UNCLAIM,
    MESSAGE_UNPAIR,
    MESSAGE_REF,  /* its flow has changed, or ended */
    MESSAGE_MOVE, /* its persistent client has another backend now */
    MESSAGE_NEIGHBOR,
};

struct message {
    uint8_t kind;
    bool answered;
    int8_t verdict; /* enum drop */
    uint8_t ref_kind;
    uint32_t flow; /* the asker's record */
    uint32_t id;
    union {
        struct slot_ref ref;
        uint32_t remote;     /* in a request for a mapping */
        uint32_t created_ms; /* in one for a pairing */
    };
    union {
        struct tuple tuple;
        struct {
            struct addr addr;
            struct mac mac;
            uint8_t port;
            bool overrides, may_create;
        } neighbor;
    };
    union {
        uint32_t generation; /* as in `struct nat_references` */
        uint32_t scope;      /* of a pairing */
        uint32_t opened_ms;  /* the flow, in a request for a mapping */
    };
    uint8_t attempt;                /* of a host that seeks an address with room, or of a claim */
    uint8_t holder;                 /* of a refused claim's stub, plus one */
    uint16_t before : 3, after : 3; /* enum ref_state */

    uint16_t imported : 1, displaced : 1, last_resort : 1; /* as in the asker's record */
    uint16_t keeps_copy : 1;                               /* of the pairing */
    uint16_t permitted : 1; /* the flow has a permit, which it now gets or gives back */
    uint16_t in_block : 1;  /* the mapping's port is of a block, or for an import it was */
};

static_assert(sizeof(struct message) == 64, "a message is one cache line");

unsigned message_ring_size(unsigned workers);

/* These are for other workers, and return false if there is no room. */
bool message_notify(struct worker_ctx *ctx, unsigned worker, const struct message *notice);
bool message_request(struct worker_ctx *ctx, unsigned worker, const struct message *request);

/* For an answer, for which there always is. */
void message_enqueue(struct worker_ctx *ctx, unsigned worker, const struct message *message);

/* Whether every other worker could take a request, and still leave room for first packets. */
bool message_can_ask_all(const struct worker_ctx *ctx);

unsigned messages_receive(const struct peer *peer, struct message messages[MESSAGES_A_TURN]);
