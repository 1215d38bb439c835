/* Opens a packet socket, and copies frames between its rings and mbufs. */
#include "packet_socket.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <rte_ether.h>

enum { SLOTS_A_BLOCK = 16, TX_SLOTS = 512, SEND_BUFFER_BYTES = 4 << 20 };

static struct tpacket2_hdr *slot_at(const struct packet_ring *ring, unsigned ahead)
{
    size_t slot = (ring->next + ahead) % ring->slots;

    return (struct tpacket2_hdr *)(ring->start + slot * ring->slot_size);
}

static uint32_t status_of(const struct tpacket2_hdr *slot)
{
    return __atomic_load_n(&slot->tp_status, __ATOMIC_ACQUIRE);
}

/* The kernel has cut a longer frame to the slot, where it is still over every MTU. */
static void copy_frame(const struct tpacket2_hdr *slot, struct rte_mbuf **frame)
{
    memcpy(rte_pktmbuf_append(*frame, slot->tp_snaplen), (const char *)slot + slot->tp_mac,
           slot->tp_snaplen);
    /* It has also taken the VLAN tag out. */
    if (slot->tp_status & TP_STATUS_VLAN_VALID) {
        (*frame)->vlan_tci = slot->tp_vlan_tci;
        rte_vlan_insert(frame);
    }
}

static unsigned receive_frames(struct queue *queue, struct rte_mbuf **frames, unsigned count)
{
    struct packet_ring *ring = &queue->rx_ring;

    for (unsigned i = 0; i < count; i++) {
        struct tpacket2_hdr *slot = slot_at(ring, 0);

        if (!(status_of(slot) & TP_STATUS_USER))
            return i;
        frames[i] = rte_pktmbuf_alloc(queue->mbufs);
        if (!frames[i]) {
            counter_add(&queue->counts.rx_no_buffer, 1);
            return i;
        }
        copy_frame(slot, &frames[i]);
        __atomic_store_n(&slot->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
        ring->next = (ring->next + 1) % ring->slots;
        counter_add(&queue->counts.rx_packets, 1);
        counter_add(&queue->counts.rx_bytes, frames[i]->data_len);
    }
    return count;
}

static unsigned fill_slots(const struct packet_ring *ring, struct rte_mbuf **frames, unsigned count)
{
    enum { DATA_OFFSET = TPACKET_ALIGN(sizeof(struct tpacket2_hdr)) };

    for (unsigned i = 0; i < count; i++) {
        struct tpacket2_hdr *slot = slot_at(ring, i);

        if (status_of(slot) != TP_STATUS_AVAILABLE)
            return i;
        slot->tp_len = frames[i]->data_len; /* the kernel refuses one that overfills the slot */
        memcpy((char *)slot + DATA_OFFSET, rte_pktmbuf_mtod(frames[i], void *),
               RTE_MIN(slot->tp_len, ring->slot_size - DATA_OFFSET));
        slot->tp_status = TP_STATUS_SEND_REQUEST;
    }
    return count;
}

static unsigned send_frames(struct queue *queue, struct rte_mbuf **frames, unsigned count)
{
    struct packet_ring *ring = &queue->tx_ring;
    unsigned filled = fill_slots(ring, frames, count), sent = 0;
    bool refused = filled && send(queue->descriptor, NULL, 0, MSG_DONTWAIT) < 0 && errno != EAGAIN;

    while (sent < filled &&
           !(status_of(slot_at(ring, sent)) & (TP_STATUS_SEND_REQUEST | TP_STATUS_WRONG_FORMAT)))
        counter_add(&queue->counts.tx_bytes, frames[sent++]->data_len);
    /* The kernel stops at a frame that it cannot send. Left there, it would block the ring. */
    for (unsigned i = sent; i < filled; i++)
        slot_at(ring, i)->tp_status = TP_STATUS_AVAILABLE;
    ring->next = (ring->next + sent) % ring->slots;
    refused &= sent < filled;
    counter_add(&queue->counts.tx_packets, sent);
    counter_add(&queue->counts.tx_errors, refused);
    rte_pktmbuf_free_bulk(frames, sent + refused);
    return sent + refused;
}

static const struct queue_driver packet_socket_driver = {receive_frames, send_frames};

static bool set_option(const struct queue *queue, int level, int name, int value)
{
    return setsockopt(queue->descriptor, level, name, &value, sizeof(value)) == 0;
}

/* PACKET_IGNORE_OUTGOING has no effect in a fanout group. */
static bool ignore_outgoing(const struct queue *queue)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_PKTTYPE),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PACKET_OUTGOING, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
    };
    struct sock_fprog filter = {RTE_DIM(code), code};

    return !setsockopt(queue->descriptor, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
}

static size_t ring_bytes(const struct packet_ring *ring)
{
    return (size_t)ring->slots * ring->slot_size;
}

static bool request_ring(const struct queue *queue, int option, const struct packet_ring *ring)
{
    struct tpacket_req shape = {ring->slot_size * SLOTS_A_BLOCK, ring->slots / SLOTS_A_BLOCK,
                                ring->slot_size, ring->slots};

    return !setsockopt(queue->descriptor, SOL_PACKET, option, &shape, sizeof(shape));
}

/* The pages are the kernel's and never swapped, so they need no locking and no `ulimit -l`. */
static bool map_rings(struct queue *queue, unsigned slot_size, unsigned slots)
{
    struct packet_ring *rx = &queue->rx_ring, *tx = &queue->tx_ring;

    *rx = (struct packet_ring){.slots = slots - slots % SLOTS_A_BLOCK, .slot_size = slot_size};
    *tx = (struct packet_ring){.slots = TX_SLOTS, .slot_size = slot_size};
    if (!set_option(queue, SOL_PACKET, PACKET_VERSION, TPACKET_V2) ||
        !request_ring(queue, PACKET_RX_RING, rx) || !request_ring(queue, PACKET_TX_RING, tx))
        return false;

    char *start = mmap(NULL, ring_bytes(rx) + ring_bytes(tx), PROT_READ | PROT_WRITE, MAP_SHARED,
                       queue->descriptor, 0);

    if (start == MAP_FAILED)
        return false;
    rx->start = start;
    tx->start = start + ring_bytes(rx);
    return true;
}

/* Without PACKET_FANOUT_FLAG_DEFRAG: a datagram that the kernel had reassembled fits no slot. */
static bool join_fanout(const struct queue *queue, const struct queue *first)
{
    int kind = PACKET_FANOUT_HASH | PACKET_FANOUT_FLAG_ROLLOVER, group = 0;

    if (queue == first)
        kind |= PACKET_FANOUT_FLAG_UNIQUEID;
    else
        getsockopt(first->descriptor, SOL_PACKET, PACKET_FANOUT, &group, &(socklen_t){sizeof(int)});
    return set_option(queue, SOL_PACKET, PACKET_FANOUT, kind << 16 | (uint16_t)group);
}

bool packet_socket_open(struct queue *queue, const struct queue *first, unsigned interface,
                        unsigned slot_size, unsigned slots, struct error *error)
{
    struct sockaddr_ll address = {AF_PACKET, RTE_BE16(ETH_P_ALL), .sll_ifindex = (int)interface};

    queue->driver = &packet_socket_driver;
    queue->descriptor = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
    if (queue->descriptor < 0)
        return fail(error, "cannot open a packet socket: %s",
                    errno == EPERM ? "that takes root or CAP_NET_RAW" : strerror(errno));
    if (!map_rings(queue, slot_size, slots))
        return fail(error, "cannot get a ring of %u frames: %s", slots, strerror(errno));
    if (!set_option(queue, SOL_SOCKET, SO_SNDBUF, SEND_BUFFER_BYTES) || !ignore_outgoing(queue) ||
        bind(queue->descriptor, (struct sockaddr *)&address, sizeof(address)) != 0 ||
        !join_fanout(queue, first))
        return fail(error, "cannot attach a packet socket to it: %s", strerror(errno));
    return true;
}

void packet_socket_close(struct queue *queue)
{
    if (queue->rx_ring.start)
        munmap(queue->rx_ring.start, ring_bytes(&queue->rx_ring) + ring_bytes(&queue->tx_ring));
    if (queue->descriptor >= 0)
        close(queue->descriptor);
}

bool packet_socket_join(const struct queue *queue, unsigned interface, unsigned short membership)
{
    struct packet_mreq wanted = {.mr_ifindex = (int)interface, .mr_type = membership};

    return !setsockopt(queue->descriptor, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &wanted,
                       sizeof(wanted));
}

unsigned packet_socket_take_missed(const struct queue *queue)
{
    struct tpacket_stats stats = {0};

    getsockopt(queue->descriptor, SOL_PACKET, PACKET_STATISTICS, &stats,
               &(socklen_t){sizeof(stats)});
    return stats.tp_drops;
}

void packet_socket_clear_error(const struct queue *queue)
{
    getsockopt(queue->descriptor, SOL_SOCKET, SO_ERROR, &(int){0}, &(socklen_t){sizeof(int)});
}
