/* Turns the kernel's frames into bursts of packets, and bursts into frames. */
#include "vnet.h"

#include "weir/base/alloc.h"

static_assert(offsetof(struct vnet_inbox, frame) ==
                  offsetof(struct vnet_inbox, offload) + sizeof(struct virtio_net_hdr),
              "one read fills both");
static_assert(offsetof(struct coalesced, headers) == sizeof(struct virtio_net_hdr),
              "one part holds both");

void vnet_open(struct queue *queue)
{
    queue->inbox = xcalloc(1, sizeof(*queue->inbox));
}

static bool refill(struct queue *queue, vnet_reader *read_frame)
{
    struct vnet_inbox *inbox = queue->inbox;
    uint32_t size = read_frame(queue);

    if (size)
        segmenter_start(&inbox->segmenter, &inbox->offload, inbox->frame, size,
                        rte_pktmbuf_data_room_size(queue->mbufs) - RTE_PKTMBUF_HEADROOM);
    return size > 0;
}

/* A packet that is longer than an mbuf is cut to it, where it is still over every MTU. */
unsigned vnet_receive(struct queue *queue, struct rte_mbuf **frames, unsigned count,
                      vnet_reader *read_frame)
{
    struct segmenter *segmenter = &queue->inbox->segmenter;

    for (unsigned i = 0; i < count; i++) {
        if (!segmenter->left && !refill(queue, read_frame))
            return i;
        /* Segments that share a burst can leave as one frame again. */
        if (i > 0 && !segmenter->taken && segmenter->left > count - i)
            return i;
        frames[i] = rte_pktmbuf_alloc(queue->mbufs);
        if (!frames[i]) {
            counter_add(&queue->counts.rx_no_buffer, 1);
            return i;
        }
        segmenter_next(segmenter, frames[i]);
        counter_add(&queue->counts.rx_packets, 1);
        counter_add(&queue->counts.rx_bytes, frames[i]->data_len);
    }
    return count;
}

void vnet_gather(struct vnet_outbox *outbox, struct rte_mbuf *const *packets, unsigned count)
{
    struct rte_mbuf *const *end = packets + RTE_MIN(count, (unsigned)BURST_MAX);
    struct iovec *part = outbox->parts;

    for (outbox->count = 0; packets < end; outbox->count++) {
        struct vnet_frame *frame = &outbox->frames[outbox->count];

        frame->packets = coalesce(&frame->whole, packets, end - packets);
        frame->parts = part;

        size_t skipped = frame->whole.header_size;

        *part++ = (struct iovec){&frame->whole, sizeof(frame->whole.offload) + skipped};
        for (unsigned i = 0; i < frame->packets; i++, packets++)
            *part++ = (struct iovec){rte_pktmbuf_mtod_offset(*packets, void *, skipped),
                                     (*packets)->data_len - skipped};
    }
}

unsigned vnet_sent(struct queue *queue, const struct vnet_outbox *outbox, unsigned sent,
                   struct rte_mbuf **packets)
{
    unsigned count = 0;

    for (unsigned i = 0; i < sent; i++)
        count += outbox->frames[i].packets;
    for (unsigned i = 0; i < count; i++)
        counter_add(&queue->counts.tx_bytes, packets[i]->data_len);
    counter_add(&queue->counts.tx_packets, count);
    rte_pktmbuf_free_bulk(packets, count);
    return count;
}
