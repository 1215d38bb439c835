/*
 * Frames under a virtio-net header, as the kernel's interfaces give and take them. Such a frame may
 * have an unfinished checksum, and may hold 64 KiB of TCP segments or UDP datagrams under one set
 * of headers (GSO, GRO). The engine sees only the packets that a wire would have carried.
 */
#pragma once

#include <linux/virtio_net.h>

#include "weir/net/packet.h"
#include "weir/net/tcp_options.h"

#ifndef VIRTIO_NET_HDR_GSO_UDP_L4
#define VIRTIO_NET_HDR_GSO_UDP_L4 5 /* since Linux 6.2 */
#endif

enum {
    GSO_FRAME_MAX =
        sizeof(struct ethernet) + 2 * (size_t)VLAN_TAG_SIZE + sizeof(struct ipv6) + IP_LENGTH_MAX,
};

/* Marks a packet that was cut from a larger frame. Its checksum is weir's own, and so is right. */
#define MBUF_WAS_SEGMENTED RTE_MBUF_F_RX_LRO

/* segmenter.c */

struct segmenter {
    unsigned left; /* packets still to come */
    const uint8_t *frame;
    uint32_t size;
    uint32_t header_size; /* of all that each segment repeats */
    uint32_t taken;       /* segments so far */
    struct virtio_net_hdr offload;
    /* None if the frame stays in one piece, and two if it is tunnelled. Outermost first. */
    unsigned layer_count;
    struct segmenter_layer {
        uint32_t ip, payload; /* offsets in the frame */
        enum family family;
        uint8_t protocol;
    } layers[2];
};

/*
 * The frame must last until `left` is zero. One that cannot be cut into packets of at most `room`
 * bytes gives one packet, with as much of it as fits.
 */
void segmenter_start(struct segmenter *segmenter, const struct virtio_net_hdr *offload,
                     const uint8_t *frame, uint32_t size, uint32_t room);
/* Copies the next packet into an empty mbuf that has that room, and finishes its checksums. */
void segmenter_next(struct segmenter *segmenter, struct rte_mbuf *mbuf);
/* For a frame from a veth that has come without its virtio-net header, as by XDP. */
void finish_unmarked_checksum(struct rte_mbuf *mbuf);

/* coalesce.c */

/* What goes before the data of packets that leave as one frame. */
struct coalesced {
    struct virtio_net_hdr offload;
    uint8_t headers[sizeof(struct ethernet) + sizeof(struct ipv6) + sizeof(struct tcp) +
                    TCP_OPTIONS_MAX];
    uint16_t header_size; /* which each packet leaves out; zero for one that goes alone */
};

/*
 * Returns how many packets from the front, at least one, can leave as one frame that the kernel
 * would cut into the same TCP segments again. It changes none of them.
 */
unsigned coalesce(struct coalesced *whole, struct rte_mbuf *const *frames, unsigned count);
