/*
 * Copies frames from and to a memif client's rings. Their lines are in another core's cache, so a
 * burst first asks for all of them. The client may write anything there at any time: a descriptor
 * is read once, and checked.
 */
#include <sys/eventfd.h>

#include <rte_memcpy.h>

#include "memif_session.h"

struct memif_buffer {
    char *start; /* NULL if it lies outside its region */
    uint32_t length;
    bool continued;
};

/* Only the queue's thread comes here, so what it takes now is all that it uses from now on. */
static struct memif_session *session_of(const struct queue *queue)
{
    struct memif_session *offered = __atomic_load_n(&queue->memif->offered, __ATOMIC_ACQUIRE);

    if (unlikely(offered != queue->memif->taken))
        __atomic_store_n(&queue->memif->taken, offered, __ATOMIC_RELEASE);
    return offered;
}

static inline struct memif_buffer buffer_at(const struct memif_session *session,
                                            const struct memif_channel *channel, unsigned slot)
{
    const volatile struct memif_descriptor *descriptor =
        &channel->descriptors[slot & channel->mask];
    size_t region = descriptor->region, offset = descriptor->offset, length = descriptor->length;
    bool inside =
        region < session->region_count && offset + length <= session->regions[region].size;

    return (struct memif_buffer){inside ? session->regions[region].start + offset : NULL, length,
                                 descriptor->flags & MEMIF_CONTINUED};
}

static unsigned slots_known(const struct memif_channel *channel)
{
    return (uint16_t)(channel->head - channel->tail);
}

/* Reads the head only when it must, as that takes its line from the client. */
static unsigned slots_ready(struct memif_channel *channel, unsigned wanted)
{
    if (slots_known(channel) < wanted)
        channel->head = __atomic_load_n(&channel->ring->head, __ATOMIC_ACQUIRE);
    return RTE_MIN(slots_known(channel), wanted);
}

static void prefetch(const struct memif_session *session, const struct memif_channel *channel,
                     unsigned count)
{
    for (unsigned i = 0; i < count; i += MEMIF_LINE / sizeof(struct memif_descriptor))
        rte_prefetch0(&channel->descriptors[(channel->tail + i) & channel->mask]);
    for (unsigned i = 0; i < count; i++)
        rte_prefetch0(buffer_at(session, channel, channel->tail + i).start);
}

/* A longer frame is cut to the mbuf's room, where it is still over every MTU. */
static bool read_frame(struct memif_session *session, struct rte_mbuf *frame)
{
    struct memif_channel *channel = &session->in;
    uint32_t size = 0, room = rte_pktmbuf_tailroom(frame);
    struct memif_buffer buffer;
    bool whole = true;

    do {
        buffer = buffer_at(session, channel, channel->tail++);
        if (unlikely(!buffer.start)) {
            whole = false;
            continue;
        }

        uint32_t part = RTE_MIN(buffer.length, room - size);

        rte_memcpy(rte_pktmbuf_mtod_offset(frame, char *, size), buffer.start, part);
        size += part;
    } while (unlikely(buffer.continued) && slots_ready(channel, 1));
    frame->pkt_len = frame->data_len = size;
    return whole && !buffer.continued;
}

unsigned memif_receive(struct queue *queue, struct rte_mbuf **frames, unsigned count)
{
    struct memif_session *session = session_of(queue);
    unsigned received = 0, bytes = 0;

    count = session ? slots_ready(&session->in, count) : 0;
    if (count == 0)
        return 0;
    prefetch(session, &session->in, count);
    if (rte_pktmbuf_alloc_bulk(queue->mbufs, frames, count) != 0) {
        counter_add(&queue->counts.rx_no_buffer, 1);
        return 0;
    }
    for (unsigned i = 0; i < count && slots_known(&session->in); i++) {
        if (likely(read_frame(session, frames[received])))
            bytes += frames[received++]->data_len;
        else
            counter_add(&queue->memif->rx_errors, 1);
    }
    __atomic_store_n(&session->in.ring->tail, session->in.tail, __ATOMIC_RELEASE);
    if (received < count)
        rte_pktmbuf_free_bulk(frames + received, count - received);
    counter_add(&queue->counts.rx_packets, received);
    counter_add(&queue->counts.rx_bytes, bytes);
    return received;
}

static bool has_room(struct memif_session *session, uint32_t size)
{
    struct memif_channel *channel = &session->out;

    for (unsigned slots = 0; slots <= channel->mask && slots_ready(channel, slots + 1) > slots;
         slots++) {
        struct memif_buffer buffer = buffer_at(session, channel, channel->tail + slots);

        if (!buffer.start)
            return false;
        if (buffer.length >= size)
            return true;
        size -= buffer.length;
    }
    return false;
}

/* Whole or not at all, because a buffer's length is lost once it has been written to. */
static bool write_frame(struct memif_session *session, const struct rte_mbuf *frame)
{
    struct memif_channel *channel = &session->out;
    const char *data = rte_pktmbuf_mtod(frame, const char *);
    uint32_t left = frame->data_len;

    do {
        struct memif_descriptor *descriptor = &channel->descriptors[channel->tail & channel->mask];

        if (!slots_ready(channel, 1))
            return false;

        struct memif_buffer buffer = buffer_at(session, channel, channel->tail);
        uint32_t part = RTE_MIN(buffer.length, left);

        if (unlikely(!buffer.start || (part < left && !has_room(session, left))))
            return false;
        rte_memcpy(buffer.start, data, part);
        data += part;
        left -= part;
        descriptor->length = part;
        descriptor->flags = left ? MEMIF_CONTINUED : 0;
        channel->tail++;
    } while (unlikely(left > 0));
    return true;
}

unsigned memif_send(struct queue *queue, struct rte_mbuf **frames, unsigned count)
{
    struct memif_session *session = session_of(queue);
    unsigned sent = 0, bytes = 0;

    if (!session)
        return 0;

    struct memif_channel *channel = &session->out;
    bool interrupts =
        !(__atomic_load_n(&channel->ring->flags, __ATOMIC_RELAXED) & MEMIF_NO_INTERRUPTS);

    prefetch(session, channel, slots_ready(channel, count));
    while (sent < count && write_frame(session, frames[sent]))
        bytes += frames[sent++]->data_len;
    if (sent == 0)
        return 0;
    __atomic_store_n(&channel->ring->tail, channel->tail, __ATOMIC_RELEASE);
    if (interrupts)
        eventfd_write(channel->interrupt, 1);
    rte_pktmbuf_free_bulk(frames, sent);
    counter_add(&queue->counts.tx_packets, sent);
    counter_add(&queue->counts.tx_bytes, bytes);
    return sent;
}
