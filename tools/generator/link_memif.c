/*
 * A memif client for frames of one size. With DPDK's, the generator is slower than what it
 * measures. Here the buffers lie end to end, and their descriptors are written once.
 */
#include <err.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "weir/io/memif.h"

#include "link.h"

struct ring {
    struct memif_ring state;
    struct memif_descriptor descriptors[RING_SIZE];
    struct frame frames[RING_SIZE];
};

struct region {
    struct ring out, in;
};

struct memif {
    struct link link;
    struct region *region;
    uint16_t sent, received, arrived;
};

static void send_frames(struct link *link, const struct frame *frames, unsigned count)
{
    struct memif *self = container_of(link, struct memif, link);
    struct ring *ring = &self->region->out;

    for (unsigned i = 0; i < count; i++)
        ring->frames[self->sent++ % RING_SIZE] = frames[i];
    __atomic_store_n(&ring->state.head, self->sent, __ATOMIC_RELEASE);
}

static void offer_buffers(struct memif *self)
{
    __atomic_store_n(&self->region->in.state.head, self->received + RING_SIZE, __ATOMIC_RELEASE);
}

static unsigned receive_frames(struct link *link, struct frame *frames, unsigned *sizes,
                               unsigned most)
{
    struct memif *self = container_of(link, struct memif, link);
    struct ring *ring = &self->region->in;
    unsigned count = 0;

    if (self->received == self->arrived)
        self->arrived = __atomic_load_n(&ring->state.tail, __ATOMIC_ACQUIRE);
    for (; self->received != self->arrived && count < most; count++) {
        unsigned slot = self->received++ % RING_SIZE;

        frames[count] = ring->frames[slot];
        sizes[count] = ring->descriptors[slot].length;
        if (unlikely(sizes[count] != FRAME_SIZE))
            ring->descriptors[slot].length = FRAME_SIZE;
    }
    if (count > 0)
        offer_buffers(self);
    return count;
}

static void await(int control, enum memif_type type)
{
    struct memif_message message;
    int file;

    if (!memif_receive_message(control, &message, &file) || message.type != type)
        errx(EXIT_FAILURE, "the memif server broke off: %.96s",
             message.type == MEMIF_DISCONNECT ? message.disconnect.reason : "no reason given");
}

static void tell(int control, struct memif_message message, int file, enum memif_type answer)
{
    if (!memif_send_message(control, &message, file))
        err(EXIT_FAILURE, "cannot write to the memif server");
    await(control, answer);
}

static struct region *add_region(int control)
{
    struct memif_message message = {.type = MEMIF_ADD_REGION};
    int file = memfd_create("memif", 0);
    struct region *region = MAP_FAILED;

    if (file >= 0 && ftruncate(file, sizeof(*region)) == 0)
        region = mmap(NULL, sizeof(*region), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (region == MAP_FAILED)
        err(EXIT_FAILURE, "cannot make shared memory");
    message.region.size = sizeof(*region);
    tell(control, message, file, MEMIF_ACK);
    return region;
}

static void add_ring(int control, struct region *region, struct ring *ring)
{
    struct memif_message message = {.type = MEMIF_ADD_RING};

    ring->state.cookie = MEMIF_COOKIE;
    ring->state.flags = MEMIF_NO_INTERRUPTS;
    for (unsigned i = 0; i < RING_SIZE; i++)
        ring->descriptors[i] = (struct memif_descriptor){
            .length = FRAME_SIZE, .offset = RTE_PTR_DIFF(&ring->frames[i], region)};
    message.ring.flags = ring == &region->out ? MEMIF_TO_SERVER : 0;
    message.ring.offset = RTE_PTR_DIFF(ring, region);
    message.ring.log2_size = rte_log2_u32(RING_SIZE);
    tell(control, message, eventfd(0, EFD_NONBLOCK), MEMIF_ACK);
}

struct link *memif_link(const char *path)
{
    struct memif *self = calloc(1, sizeof(*self));
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval patience = {.tv_sec = PATIENCE_S};
    struct memif_message init = {.type = MEMIF_INIT};
    int control = socket(AF_UNIX, SOCK_SEQPACKET, 0);

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    if (!self || control < 0 ||
        setsockopt(control, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) != 0 ||
        connect(control, (struct sockaddr *)&address, sizeof(address)) != 0)
        err(EXIT_FAILURE, "cannot connect to %s", path);
    await(control, MEMIF_HELLO);
    init.init.version = MEMIF_VERSION;
    tell(control, init, -1, MEMIF_ACK);
    self->link = (struct link){send_frames, receive_frames};
    self->region = add_region(control);
    add_ring(control, self->region, &self->region->out);
    add_ring(control, self->region, &self->region->in);
    tell(control, (struct memif_message){.type = MEMIF_CONNECT}, -1, MEMIF_CONNECTED);
    offer_buffers(self);
    return &self->link;
}
