/* One memif client: its handshake, and the frames in its rings. */
#pragma once

#include "weir/base/error.h"
#include "weir/io/memif.h"
#include "weir/io/queue.h"

enum { MEMIF_REGIONS_MAX = 64 };

struct memif_channel {
    struct memif_ring *ring;
    struct memif_descriptor *descriptors;
    uint16_t mask, head, tail; /* `head` as it was last read */
    int interrupt;
};

struct memif_session {
    struct memif_channel in, out;
    unsigned region_count;
    struct {
        char *start;
        size_t size;
    } regions[MEMIF_REGIONS_MAX];
    bool introduced, connected;
};

/* The device's thread sets `offered`. It frees a session once `taken` shows that none uses it. */
struct memif_handover {
    struct memif_session *offered, *taken;
    uint64_t rx_errors;
};

struct memif_session *memif_session_create(void);
void memif_session_free(struct memif_session *session);
struct memif_message memif_hello(void);
/* Acts on a message and turns it into the answer. `file` stays the caller's. */
bool memif_session_answer(struct memif_session *session, struct memif_message *message, int file,
                          struct error *error);

/* Those of its queue_driver. */
unsigned memif_receive(struct queue *queue, struct rte_mbuf **frames, unsigned count);
unsigned memif_send(struct queue *queue, struct rte_mbuf **frames, unsigned count);
