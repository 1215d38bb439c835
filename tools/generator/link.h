/* The generator's end of a cable. Any fault ends the program. */
#pragma once

#include "frame.h"

/* A batch is VPP's largest vector. */
enum { RING_SIZE = 1024, BATCH = 256, PATIENCE_S = 20 };
/* The widest buffer also holds what a router sends unasked, such as an MLD report. */
enum { QUEUES_MOST = 2, WIDTH_MAX = 4 };

struct link {
    /* The caller keeps fewer than RING_SIZE frames in flight, so there is always room. */
    void (*send)(struct link *link, const struct frame *frames, unsigned count);
    /* Does not wait. */
    unsigned (*receive)(struct link *link, struct frame *frames, unsigned *sizes, unsigned most);
};

struct memif_shape {
    unsigned queues; /* among which it spreads plain frames as RSS does */
    unsigned width;  /* each frame takes the room of so many, also in `send` and `receive` */
    unsigned sent_size;
};

/* A client of the memif server at that socket. */
struct link *memif_link(const char *path, struct memif_shape shape);
/* A packet socket on that interface. */
struct link *packet_link(const char *interface);

_Noreturn void reject(const void *frame, size_t size, const char *fault);
