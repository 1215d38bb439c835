/* Reads and writes the tap of a host interface. */
#include "host_tap.h"

#include <unistd.h>

/* A longer frame is cut to the mbuf's room, where it is still over every MTU. */
static unsigned read_frames(struct queue *queue, struct rte_mbuf **frames, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *frame = frames[i] = rte_pktmbuf_alloc(queue->mbufs);

        if (!frame)
            return i;

        ssize_t size =
            read(queue->descriptor, rte_pktmbuf_mtod(frame, void *), rte_pktmbuf_tailroom(frame));

        if (size <= 0) {
            rte_pktmbuf_free(frame);
            return i;
        }
        frame->pkt_len = frame->data_len = size;
    }
    return count;
}

static unsigned write_frames(struct queue *queue, struct rte_mbuf **frames, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *frame = frames[i];

        if (write(queue->descriptor, rte_pktmbuf_mtod(frame, void *), frame->data_len) < 0)
            return i;
        rte_pktmbuf_free(frame);
    }
    return count;
}

const struct queue_driver host_tap_driver = {read_frames, write_frames};
