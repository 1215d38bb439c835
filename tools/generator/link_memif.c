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

#include <rte_thash.h>

#include "weir/io/memif.h"

#include "link.h"

struct ring {
    struct memif_ring state;
    struct memif_descriptor descriptors[RING_SIZE];
    struct frame frames[RING_SIZE * WIDTH_MAX];
};

struct region {
    struct ring out[QUEUES_MOST], in[QUEUES_MOST];
};

struct memif {
    struct link link;
    struct memif_shape shape;
    struct region *region;
    uint16_t sent[QUEUES_MOST], received[QUEUES_MOST], arrived[QUEUES_MOST];
};

static unsigned queue_of(const struct memif *self, const struct frame *frame)
{
    /* Any key spreads them, and the device does not depend on which. */
    static const uint32_t key[] = {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344};
    struct tuple tuple = frame_tuple(frame);
    uint32_t words[] = {tuple.src, tuple.dst, (uint32_t)tuple.src_port << 16 | tuple.dst_port};

    return rte_softrss(words, RTE_DIM(words), (const uint8_t *)key) % self->shape.queues;
}

static void send_frames(struct link *link, const struct frame *frames, unsigned count)
{
    struct memif *self = container_of(link, struct memif, link);
    const struct memif_shape shape = self->shape;
    struct ring *rings = self->region->out;

    for (unsigned i = 0; i < count; i++) {
        unsigned queue = shape.queues > 1 ? queue_of(self, frames) : 0;
        unsigned first = self->sent[queue]++ % RING_SIZE * shape.width;

        for (unsigned part = 0; part < shape.width; part++)
            rings[queue].frames[first + part] = *frames++;
    }
    for (unsigned queue = 0; queue < shape.queues; queue++)
        __atomic_store_n(&rings[queue].state.head, self->sent[queue], __ATOMIC_RELEASE);
}

static void offer_buffers(struct memif *self, unsigned queue)
{
    __atomic_store_n(&self->region->in[queue].state.head, self->received[queue] + RING_SIZE,
                     __ATOMIC_RELEASE);
}

static unsigned receive_from(struct memif *self, unsigned queue, struct frame *frames,
                             unsigned *sizes, unsigned most)
{
    struct ring *ring = &self->region->in[queue];
    unsigned width = self->shape.width;

    if (self->received[queue] == self->arrived[queue])
        self->arrived[queue] = __atomic_load_n(&ring->state.tail, __ATOMIC_ACQUIRE);

    unsigned first = self->received[queue];
    unsigned count = RTE_MIN((uint16_t)(self->arrived[queue] - first), (uint16_t)most);

    for (unsigned i = 0; i < count; i++) {
        unsigned slot = (first + i) % RING_SIZE;

        for (unsigned part = 0; part < width; part++)
            *frames++ = ring->frames[slot * width + part];
        sizes[i] = ring->descriptors[slot].length;
        if (unlikely(sizes[i] != width * FRAME_SIZE))
            ring->descriptors[slot].length = width * FRAME_SIZE;
    }
    self->received[queue] += count;
    if (count > 0)
        offer_buffers(self, queue);
    return count;
}

static unsigned receive_frames(struct link *link, struct frame *frames, unsigned *sizes,
                               unsigned most)
{
    struct memif *self = container_of(link, struct memif, link);
    unsigned count = 0;

    for (unsigned queue = 0; queue < self->shape.queues && count == 0; queue++)
        count = receive_from(self, queue, frames, sizes, most);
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

static void add_ring(int control, const struct memif *self, unsigned queue, bool out)
{
    struct memif_message message = {.type = MEMIF_ADD_RING};
    struct region *region = self->region;
    struct ring *ring = out ? &region->out[queue] : &region->in[queue];
    size_t width = self->shape.width;

    ring->state.cookie = MEMIF_COOKIE;
    ring->state.flags = MEMIF_NO_INTERRUPTS;
    for (unsigned i = 0; i < RING_SIZE; i++)
        ring->descriptors[i] =
            (struct memif_descriptor){.length = out ? self->shape.sent_size : width * FRAME_SIZE,
                                      .offset = RTE_PTR_DIFF(&ring->frames[i * width], region)};
    message.ring.flags = out ? MEMIF_TO_SERVER : 0;
    message.ring.index = queue;
    message.ring.offset = RTE_PTR_DIFF(ring, region);
    message.ring.log2_size = rte_log2_u32(RING_SIZE);
    tell(control, message, eventfd(0, EFD_NONBLOCK), MEMIF_ACK);
}

struct link *memif_link(const char *path, struct memif_shape shape)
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
    self->shape = shape;
    self->region = add_region(control);
    for (unsigned queue = 0; queue < shape.queues; queue++) {
        add_ring(control, self, queue, true);
        add_ring(control, self, queue, false);
    }
    tell(control, (struct memif_message){.type = MEMIF_CONNECT}, -1, MEMIF_CONNECTED);
    for (unsigned queue = 0; queue < shape.queues; queue++)
        offer_buffers(self, queue);
    return &self->link;
}
