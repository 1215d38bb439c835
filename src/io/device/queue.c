#include "weir/io/queue.h"

#include <unistd.h>

#include <rte_ethdev.h>

#include "io/memif/memif_session.h"
#include "rss.h"

static struct rte_mbuf *read_frame(struct queue *queue)
{
    struct rte_mbuf *frame = rte_pktmbuf_alloc(queue->mbufs);

    if (!frame) {
        counter_add(&queue->counts.rx_no_buffer, 1);
        return NULL;
    }

    /* A longer frame is cut to the mbuf's room, where it is still over every MTU. */
    ssize_t size = read(queue->tap, rte_pktmbuf_mtod(frame, void *), rte_pktmbuf_tailroom(frame));

    if (size <= 0) {
        rte_pktmbuf_free(frame);
        return NULL;
    }
    frame->pkt_len = frame->data_len = size;
    frame->port = queue->port;
    counter_add(&queue->counts.rx_packets, 1);
    counter_add(&queue->counts.rx_bytes, size);
    return frame;
}

static bool write_frame(struct queue *queue, struct rte_mbuf *frame)
{
    if (write(queue->tap, rte_pktmbuf_mtod(frame, void *), frame->data_len) < 0) {
        counter_add(&queue->counts.tx_errors, 1);
        return false;
    }
    counter_add(&queue->counts.tx_packets, 1);
    counter_add(&queue->counts.tx_bytes, frame->data_len);
    rte_pktmbuf_free(frame);
    return true;
}

static bool is_paused(const struct queue *queue)
{
    return unlikely(__atomic_load_n(&queue->paused, __ATOMIC_ACQUIRE));
}

static unsigned receive_from_port(struct queue *queue, struct rte_mbuf **frames, unsigned count)
{
    if (is_paused(queue))
        return 0;
    count = rte_eth_rx_burst(queue->port, queue->index, frames, count);
    if (unlikely(counter_read(&queue->samples.wanted) != queue->samples.taken))
        rss_sample(queue, frames, count);
    return count;
}

unsigned queue_receive(struct queue *queue, struct rte_mbuf **frames, unsigned count)
{
    if (queue->memif)
        return memif_receive(queue, frames, count);
    if (queue->tap < 0)
        return receive_from_port(queue, frames, count);
    for (unsigned i = 0; i < count; i++) {
        frames[i] = read_frame(queue);
        if (!frames[i])
            return i;
    }
    return count;
}

unsigned queue_send(struct queue *queue, struct rte_mbuf **frames, unsigned count)
{
    if (queue->memif)
        return memif_send(queue, frames, count);
    if (queue->tap < 0)
        return is_paused(queue) ? 0 : rte_eth_tx_burst(queue->port, queue->index, frames, count);
    for (unsigned i = 0; i < count; i++)
        if (!write_frame(queue, frames[i]))
            return i;
    return count;
}
