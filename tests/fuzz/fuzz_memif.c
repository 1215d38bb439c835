/*
 * A memif client: what it says on the socket, and what it writes to its memory between a worker's
 * turns. An input is a list of deeds, each a byte and its arguments.
 */
#include <fcntl.h>
#include <limits.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fuzz.h"
#include "io/device/memif/memif_session.h"
#include "rig/buffers.h"
#include "rig/rng.h"

enum deed { SAY, WRITE, RECEIVE, SEND, STARVE, DEEDS };
enum attachment { NOTHING, MEMORY, INTERRUPT, ATTACHMENTS };
enum { CLIENT, SERVER };
enum { MEMORY_SIZE = 1 << 19, DEEDS_MAX = 256, FRAMES_MAX = 32, FRAME_SIZE_MAX = 2048 };

struct link {
    struct memif_session *session;
    struct memif_handover handover;
    struct queue queue;
    int files[ATTACHMENTS];
    char *mappings[MEMIF_REGIONS_MAX];
    uint64_t received, sent;
};

static struct buffers buffers;
static int sockets[2];

int LLVMFuzzerInitialize(int *argc __rte_unused, char ***argv __rte_unused)
{
    buffers_open(&buffers, 0);
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0, "%m");
    return 0;
}

/* A count and as many bytes, of which `to` takes what it has room for. */
static void take_bytes(struct rng *rng, void *to, size_t room)
{
    size_t count = rng_below(rng, 256);

    count = RTE_MIN(count, rng->left);
    memcpy(to, rng->bytes, RTE_MIN(count, room));
    rng->bytes += count;
    rng->left -= count;
}

/* ASan does not know where a mapping ends, so a block of the heap takes its place. */
static void move_to_heap(struct link *link, unsigned index)
{
    size_t size = link->session->regions[index].size;
    void *block = NULL;

    REQUIRE(size <= MEMORY_SIZE, "a region of %zu bytes is larger than its file", size);
    REQUIRE(posix_memalign(&block, MEMIF_LINE, size) == 0, "no memory");
    link->mappings[index] = link->session->regions[index].start;
    link->session->regions[index].start = memset(block, 0, size);
}

/* False if the client is sent away. */
static bool say(struct link *link, struct rng *rng)
{
    struct memif_session *session = link->session;
    int attached = link->files[rng_below(rng, ATTACHMENTS)], file;
    unsigned regions = session->region_count;
    struct memif_message message = {0};
    struct error cause = {""};

    take_bytes(rng, &message, sizeof(message));
    REQUIRE(memif_send_message(sockets[CLIENT], &message, attached), "%m");
    REQUIRE(memif_receive_message(sockets[SERVER], &message, &file) && (file < 0) == (attached < 0),
            "%m");

    bool accepted = memif_session_answer(session, &message, file, &cause);

    if (file >= 0)
        close(file);
    REQUIRE(accepted == !cause.text[0], "a refusal, and nothing else, has a cause");
    REQUIRE(!accepted || message.type == (session->connected ? MEMIF_CONNECTED : MEMIF_ACK),
            "the answer has type %u", message.type);
    if (session->region_count > regions)
        move_to_heap(link, regions);
    link->handover.offered = session->connected ? session : NULL;
    return accepted;
}

static void write_memory(struct memif_session *session, struct rng *rng)
{
    if (!session->region_count)
        return;

    unsigned index = rng_below(rng, session->region_count);
    size_t size = session->regions[index].size, offset = rng_below(rng, MEMORY_SIZE) % size;

    take_bytes(rng, session->regions[index].start + offset, size - offset);
}

static void receive(struct link *link, unsigned wanted)
{
    struct rte_mbuf *frames[FRAMES_MAX];
    unsigned count = memif_receive(&link->queue, frames, wanted);

    REQUIRE(count <= wanted, "%u frames for %u", count, wanted);
    for (unsigned i = 0; i < count; i++)
        REQUIRE(frames[i]->pkt_len == frames[i]->data_len &&
                    frames[i]->data_off + frames[i]->data_len <= frames[i]->buf_len,
                "a frame of %u bytes", frames[i]->pkt_len);
    rte_pktmbuf_free_bulk(frames, count);
    link->received += count;
}

/* Buffers may lie over the rings, so these bytes also stand for a client that writes meanwhile. */
static void send_frames(struct link *link, struct rng *rng)
{
    struct rte_mbuf *frames[FRAMES_MAX];
    unsigned count = 1 + rng_below(rng, FRAMES_MAX), size = 1 + rng_below(rng, FRAME_SIZE_MAX);

    buffers.garbage = rng_below(rng, 256);
    for (unsigned i = 0; i < count; i++) {
        frames[i] = buffers_take(&buffers);
        rte_pktmbuf_append(frames[i], size);
    }

    unsigned sent = memif_send(&link->queue, frames, count);

    REQUIRE(sent <= count, "%u frames of %u", sent, count);
    rte_pktmbuf_free_bulk(frames + sent, count - sent);
    link->sent += sent;
}

static bool act(struct link *link, struct rng *rng)
{
    enum deed deed = rng_below(rng, DEEDS);

    if (deed == WRITE)
        write_memory(link->session, rng);
    else if (deed == RECEIVE)
        receive(link, 1 + rng_below(rng, FRAMES_MAX));
    else if (deed == SEND)
        send_frames(link, rng);
    else if (deed == STARVE)
        buffers.allowance = rng_below(rng, 256);
    return deed != SAY || say(link, rng);
}

static void hang_up(struct link *link)
{
    for (unsigned i = 0; i < link->session->region_count; i++) {
        free(link->session->regions[i].start);
        link->session->regions[i].start = link->mappings[i];
    }
    memif_session_free(link->session);
    close(link->files[MEMORY]);
    close(link->files[INTERRUPT]);
}

/* A leaked one would be among the first few, as the lowest that is free is always taken. */
static unsigned open_descriptors(void)
{
    unsigned count = 0;

    for (int descriptor = sockets[SERVER]; descriptor < sockets[SERVER] + 8; descriptor++)
        count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    unsigned descriptors = open_descriptors();
    struct rng rng = {.bytes = data, .left = size};
    struct link link = {.session = memif_session_create(),
                        .queue = {.memif = &link.handover, .mbufs = buffers.pool},
                        .files = {-1, memfd_create("memory", 0), eventfd(0, 0)}};

    REQUIRE(ftruncate(link.files[MEMORY], MEMORY_SIZE) == 0, "%m");
    buffers.allowance = UINT_MAX;
    for (unsigned deeds = 0; deeds < DEEDS_MAX && rng.left && act(&link, &rng); deeds++)
        continue;
    hang_up(&link);
    REQUIRE(link.queue.counts.rx_packets == link.received &&
                link.queue.counts.tx_packets == link.sent,
            "the counters are wrong");
    REQUIRE(!buffers.in_use, "%u mbufs have leaked", buffers.in_use);
    REQUIRE(open_descriptors() == descriptors, "a descriptor has leaked");
    return 0;
}
