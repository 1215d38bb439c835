/* What packet sockets and taps share: every frame has a virtio-net header before it. */
#pragma once

#include <sys/uio.h>

#include "weir/engine/engine.h"
#include "weir/io/queue.h"
#include "weir/net/offload.h"

/* The frame that a queue has last read. Its packets may take more than one burst. */
struct vnet_inbox {
    struct segmenter segmenter;
    struct virtio_net_hdr offload;
    uint8_t frame[GSO_FRAME_MAX];
};

enum { VNET_READ_MAX = sizeof(struct virtio_net_hdr) + GSO_FRAME_MAX };

/* Where a read of up to VNET_READ_MAX bytes puts the header and the frame. */
static inline void *vnet_read_buffer(const struct queue *queue)
{
    return (char *)queue->inbox + offsetof(struct vnet_inbox, offload);
}

/* Reads a frame and its header into the inbox. Returns the frame's size, or zero if none waits. */
typedef uint32_t vnet_reader(struct queue *queue);

/* Gives the queue an inbox, which is the caller's to free(). */
void vnet_open(struct queue *queue);
unsigned vnet_receive(struct queue *queue, struct rte_mbuf **frames, unsigned count,
                      vnet_reader *read_frame);

/* A burst's packets as frames for the kernel. */
struct vnet_outbox {
    unsigned count;
    struct vnet_frame {
        struct coalesced whole;
        struct iovec *parts; /* the headers, and then one for each packet */
        unsigned packets;
    } frames[BURST_MAX];
    struct iovec parts[2 * BURST_MAX];
};

/* Takes up to BURST_MAX of the packets, which stay the caller's. */
void vnet_gather(struct vnet_outbox *outbox, struct rte_mbuf *const *packets, unsigned count);
/* Counts and frees the packets of the first `sent` frames, and returns how many those are. */
unsigned vnet_sent(struct queue *queue, const struct vnet_outbox *outbox, unsigned sent,
                   struct rte_mbuf **packets);
