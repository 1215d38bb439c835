/* Takes a memif client through its handshake, and maps its memory. */
#include "memif_session.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "weir/base/alloc.h"

enum { LOG2_RING_SIZE_MAX = 14 };

struct memif_session *memif_session_create(void)
{
    struct memif_session *session = xcalloc(1, sizeof(*session));

    session->in.interrupt = session->out.interrupt = -1;
    return session;
}

void memif_session_free(struct memif_session *session)
{
    for (unsigned i = 0; i < session->region_count; i++)
        munmap(session->regions[i].start, session->regions[i].size);
    if (session->out.interrupt >= 0)
        close(session->out.interrupt);
    free(session);
}

struct memif_message memif_hello(void)
{
    struct memif_message message = {.type = MEMIF_HELLO};

    strcpy(message.hello.name, "weir");
    message.hello.min_version = message.hello.max_version = MEMIF_VERSION;
    message.hello.last_region = MEMIF_REGIONS_MAX - 1;
    message.hello.log2_size_max = LOG2_RING_SIZE_MAX;
    return message;
}

static bool introduce(struct memif_session *session, const struct memif_message *message,
                      struct error *error)
{
    if (message->init.version != MEMIF_VERSION)
        return fail(error, "its version of memif is not 2.0");
    if (message->init.mode != MEMIF_ETHERNET)
        return fail(error, "its mode is not Ethernet");
    session->introduced = true;
    return true;
}

static bool add_region(struct memif_session *session, const struct memif_message *message, int file,
                       struct error *error)
{
    size_t size = message->region.size;
    struct stat status;

    if (message->region.index != session->region_count ||
        session->region_count == MEMIF_REGIONS_MAX)
        return fail(error, "its regions are out of order, or more than %d", MEMIF_REGIONS_MAX);
    if (fstat(file, &status) != 0 || size > (size_t)status.st_size)
        return fail(error, "a region has no file of its size");

    char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

    if (start == MAP_FAILED)
        return fail(error, "a region cannot be mapped: %m");
    session->regions[session->region_count].start = start;
    session->regions[session->region_count++].size = size;
    return true;
}

static bool add_ring(struct memif_session *session, const struct memif_message *message, int file,
                     struct error *error)
{
    bool inward = message->ring.flags & MEMIF_TO_SERVER;
    struct memif_channel *channel = inward ? &session->in : &session->out;
    size_t offset = message->ring.offset;
    unsigned region = message->ring.region, log2_size = message->ring.log2_size;

    if (message->ring.index != 0 || channel->ring)
        return fail(error, "it has more than one ring in a direction");
    if (region >= session->region_count || log2_size > LOG2_RING_SIZE_MAX || offset % MEMIF_LINE ||
        offset + sizeof(*channel->ring) + (sizeof(*channel->descriptors) << log2_size) >
            session->regions[region].size)
        return fail(error, "a ring is too large, misaligned, or outside its region");
    channel->ring = (struct memif_ring *)(session->regions[region].start + offset);
    channel->descriptors = (struct memif_descriptor *)(channel->ring + 1);
    channel->mask = RTE_BIT32(log2_size) - 1;
    /* A worker writes to it, and must not be kept waiting. */
    if (!inward && fcntl(file, F_SETFL, O_NONBLOCK) == 0)
        channel->interrupt = fcntl(file, F_DUPFD_CLOEXEC, 0);
    return true;
}

static bool is_ready(const struct memif_channel *channel)
{
    return channel->ring && channel->ring->cookie == MEMIF_COOKIE;
}

static bool complete(struct memif_session *session, struct error *error)
{
    if (!is_ready(&session->in) || !is_ready(&session->out))
        return fail(error, "a ring is missing, or lacks memif's cookie");
    session->in.ring->flags = MEMIF_NO_INTERRUPTS;
    session->connected = true;
    return true;
}

bool memif_session_answer(struct memif_session *session, struct memif_message *message, int file,
                          struct error *error)
{
    struct memif_message heard = *message;

    *message = (struct memif_message){.type = MEMIF_ACK};
    if (!session->introduced && heard.type == MEMIF_INIT)
        return introduce(session, &heard, error);
    if (session->introduced && !session->connected) {
        if (heard.type == MEMIF_ADD_REGION)
            return add_region(session, &heard, file, error);
        if (heard.type == MEMIF_ADD_RING)
            return add_ring(session, &heard, file, error);
        message->type = MEMIF_CONNECTED;
        if (heard.type == MEMIF_CONNECT)
            return complete(session, error);
    }
    return fail(error, "it sent a message of type %u out of turn", heard.type);
}
