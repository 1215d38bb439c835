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

#include "link.h"

enum { VERSION = 0x200, COOKIE = 0x3e31f20, NO_INTERRUPTS = 1, TO_SERVER = 1, MESSAGE_SIZE = 128 };
enum message_type { ACK = 1, HELLO, INIT, ADD_REGION, ADD_RING, CONNECT, CONNECTED };

struct message {
    uint16_t type;
    union {
        struct {
            uint16_t version;
            uint32_t id;
        } __rte_packed init;
        struct {
            uint16_t index;
            uint64_t size;
        } __rte_packed region;
        struct {
            uint16_t flags, index, region;
            uint32_t offset;
            uint8_t log2_size;
        } __rte_packed ring;
        char rest[MESSAGE_SIZE - sizeof(uint16_t)];
    };
};

/* The client moves the head of both rings, and the server their tails. */
struct ring {
    uint32_t cookie;
    uint16_t flags, head;
    uint16_t tail __rte_cache_aligned;
    struct descriptor {
        uint16_t flags, region;
        uint32_t length, offset, metadata;
    } descriptors[RING_SIZE] __rte_cache_aligned;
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
    __atomic_store_n(&ring->head, self->sent, __ATOMIC_RELEASE);
}

static void offer_buffers(struct memif *self)
{
    __atomic_store_n(&self->region->in.head, self->received + RING_SIZE, __ATOMIC_RELEASE);
}

static unsigned receive_frames(struct link *link, struct frame *frames, unsigned *sizes,
                               unsigned most)
{
    struct memif *self = container_of(link, struct memif, link);
    struct ring *ring = &self->region->in;
    unsigned count = 0;

    if (self->received == self->arrived)
        self->arrived = __atomic_load_n(&ring->tail, __ATOMIC_ACQUIRE);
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

static void await(int control, enum message_type type)
{
    struct message message = {0};

    if (recv(control, &message, sizeof(message), 0) <= 0 || message.type != type)
        errx(EXIT_FAILURE, "the memif server answered %u, not %u", message.type, type);
}

/* `file` goes along unless it is negative. */
static void tell(int control, struct message message, int file, enum message_type answer)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(file))];
    } rights = {{CMSG_LEN(sizeof(file)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr envelope = {.msg_iov = &(struct iovec){&message, sizeof(message)},
                              .msg_iovlen = 1,
                              .msg_control = &rights,
                              .msg_controllen = file < 0 ? 0 : sizeof(rights)};

    memcpy(CMSG_DATA(&rights.header), &file, sizeof(file));
    if (sendmsg(control, &envelope, 0) < 0)
        err(EXIT_FAILURE, "cannot write to the memif server");
    await(control, answer);
}

static struct message blank(enum message_type type)
{
    return (struct message){type, .rest = ""};
}

static struct region *add_region(int control)
{
    struct message message = blank(ADD_REGION);
    int file = memfd_create("memif", 0);
    struct region *region = MAP_FAILED;

    if (file >= 0 && ftruncate(file, sizeof(*region)) == 0)
        region = mmap(NULL, sizeof(*region), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (region == MAP_FAILED)
        err(EXIT_FAILURE, "cannot make shared memory");
    message.region.size = sizeof(*region);
    tell(control, message, file, ACK);
    return region;
}

static void add_ring(int control, struct region *region, struct ring *ring)
{
    struct message message = blank(ADD_RING);

    ring->cookie = COOKIE;
    ring->flags = NO_INTERRUPTS;
    for (unsigned i = 0; i < RING_SIZE; i++)
        ring->descriptors[i] = (struct descriptor){
            .length = FRAME_SIZE, .offset = RTE_PTR_DIFF(&ring->frames[i], region)};
    message.ring.flags = ring == &region->out ? TO_SERVER : 0;
    message.ring.offset = RTE_PTR_DIFF(ring, region);
    message.ring.log2_size = rte_log2_u32(RING_SIZE);
    tell(control, message, eventfd(0, EFD_NONBLOCK), ACK);
}

struct link *memif_link(const char *path, uint32_t id)
{
    struct memif *self = calloc(1, sizeof(*self));
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval patience = {.tv_sec = PATIENCE_S};
    struct message init = blank(INIT);
    int control = socket(AF_UNIX, SOCK_SEQPACKET, 0);

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    if (!self || control < 0 ||
        setsockopt(control, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) != 0 ||
        connect(control, (struct sockaddr *)&address, sizeof(address)) != 0)
        err(EXIT_FAILURE, "cannot connect to %s", path);
    await(control, HELLO);
    init.init.version = VERSION;
    init.init.id = id;
    tell(control, init, -1, ACK);
    self->link = (struct link){send_frames, receive_frames};
    self->region = add_region(control);
    add_ring(control, self->region, &self->region->out);
    add_ring(control, self->region, &self->region->in);
    tell(control, blank(CONNECT), -1, CONNECTED);
    offer_buffers(self);
    return &self->link;
}
