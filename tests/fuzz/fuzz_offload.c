/*
 * A frame from the kernel. An input is a virtio-net header, two bytes that say how many more bytes
 * of data follow, and the frame's start. What is cut must be sound, and must survive being joined
 * and cut again.
 */
#include "weir/engine/engine.h"
#include "weir/net/offload.h"

#include "fuzz.h"
#include "rig/buffers.h"

enum { ROOM = 2048, BURSTS_MAX = 4 };

static struct buffers buffers;

int LLVMFuzzerInitialize(int *argc __rte_unused, char ***argv __rte_unused)
{
    buffers_open(&buffers, 0xa5);
    return 0;
}

static struct rte_mbuf *next_packet(struct segmenter *segmenter)
{
    struct rte_mbuf *mbuf = buffers_take(&buffers);

    segmenter_next(segmenter, mbuf);
    REQUIRE(mbuf->data_len == mbuf->pkt_len && mbuf->data_len <= ROOM, "%u bytes", mbuf->pkt_len);
    return mbuf;
}

static void check_segment(const struct segmenter *segmenter, struct rte_mbuf *mbuf, uint32_t *at)
{
    uint32_t size = mbuf->data_len - segmenter->header_size;
    struct packet packet;

    REQUIRE(size > 0 && size <= segmenter->offload.gso_size, "%u bytes of data", size);
    REQUIRE(memcmp(rte_pktmbuf_mtod_offset(mbuf, void *, segmenter->header_size),
                   segmenter->frame + segmenter->header_size + *at, size) == 0,
            "the data at %u differs", *at);
    *at += size;
    if (packet_parse(&packet, mbuf, ROOM) != DEFECT_NONE ||
        (packet.kind != KIND_TCP && packet.kind != KIND_UDP))
        return;
    REQUIRE(mbuf->data_len == segmenter->header_size + size, "its length is too short");
    if (segmenter->layer_count == 1 || ((struct udp *)packet.payload)->checksum)
        REQUIRE(checksum_of(packet_transport_sum(&packet)) == 0, "its checksum is wrong");
}

static void check_joined(const struct coalesced *whole, struct rte_mbuf **packets, unsigned count)
{
    static uint8_t frame[UINT16_MAX];
    uint32_t size = whole->header_size;
    struct segmenter segmenter;

    memcpy(frame, whole->headers, size);
    for (unsigned i = 0; i < count; i++) {
        uint32_t more = packets[i]->data_len - whole->header_size;

        REQUIRE(size + more <= sizeof(frame), "the frame is too long");
        memcpy(frame + size, rte_pktmbuf_mtod_offset(packets[i], void *, whole->header_size), more);
        size += more;
    }
    segmenter_start(&segmenter, &whole->offload, frame, size, ROOM);
    REQUIRE(segmenter.left == count, "%u packets became %u", count, segmenter.left);
    for (unsigned i = 0; i < count; i++) {
        struct rte_mbuf *again = next_packet(&segmenter);
        uint8_t *bytes = rte_pktmbuf_mtod(again, uint8_t *);
        const uint8_t *before = rte_pktmbuf_mtod(packets[i], uint8_t *);
        struct ipv4 *ip = (struct ipv4 *)(bytes + sizeof(struct ethernet));
        be16 checksum = ((const struct ipv4 *)(before + sizeof(struct ethernet)))->checksum;

        /* Zero has two forms. */
        if (count > 1 && ip->version_length == IPV4_PLAIN_HEADER &&
            ip->checksum % 0xffff == checksum % 0xffff)
            ip->checksum = checksum;
        REQUIRE(again->data_len == packets[i]->data_len &&
                    memcmp(bytes, before, again->data_len) == 0,
                "packet %u of %u has changed", i, count);
        rte_pktmbuf_free(again);
    }
}

static void take_burst(struct segmenter *segmenter, uint32_t *at)
{
    struct rte_mbuf *packets[BURST_MAX];
    struct coalesced whole;
    unsigned count = 0;

    for (; count < BURST_MAX && segmenter->left; count++) {
        packets[count] = next_packet(segmenter);
        if (segmenter->layer_count)
            check_segment(segmenter, packets[count], at);
    }
    for (unsigned first = 0, joined; first < count; first += joined) {
        joined = coalesce(&whole, packets + first, count - first);
        REQUIRE(joined >= 1 && joined <= count - first, "%u of %u", joined, count - first);
        if (packets[first]->data_len)
            check_joined(&whole, packets + first, joined);
    }
    rte_pktmbuf_free_bulk(packets, count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { PREAMBLE = sizeof(struct virtio_net_hdr) + sizeof(be16) };
    struct virtio_net_hdr offload;
    struct segmenter segmenter;
    uint32_t at = 0;

    if (size <= PREAMBLE || size > GSO_FRAME_MAX)
        return 0;

    size_t given = size - PREAMBLE, more = ntohs(*(const any_u16 *)(data + sizeof(offload)));
    size_t frame_size = RTE_MIN(given + more, (size_t)GSO_FRAME_MAX);
    uint8_t *frame = malloc(frame_size);

    REQUIRE(frame, "no memory");
    memcpy(&offload, data, sizeof(offload));
    memcpy(frame, data + PREAMBLE, given);
    for (size_t i = given; i < frame_size; i++)
        frame[i] = i * i >> 3;
    segmenter_start(&segmenter, &offload, frame, frame_size, ROOM);
    REQUIRE(segmenter.left > 0, "a frame has vanished");
    for (unsigned bursts = 0; segmenter.left && bursts < BURSTS_MAX; bursts++)
        take_burst(&segmenter, &at);
    REQUIRE(segmenter.left || !segmenter.layer_count || segmenter.header_size + at == frame_size,
            "data is missing");
    REQUIRE(!buffers.in_use, "%u mbufs have leaked", buffers.in_use);
    free(frame);
    return 0;
}
