/* The 64-byte IPv4 frames that the generator sends, and expects back. */
#pragma once

#include <netinet/tcp.h>
#include <stdbool.h>

#include <rte_ether.h>
#include <rte_ip.h>
#include <rte_tcp.h>
#include <rte_udp.h>

enum side { CLIENTS, SERVERS, SIDES };

enum { FRAME_SIZE = 64, PAYLOAD_SIZE = 10, TTL = 64, RECEIVE_WINDOW = 65535, MSS = 1400 };

/* In network order. */
struct tuple {
    rte_be32_t src, dst;
    rte_be16_t src_port, dst_port;
};

struct segment {
    struct tuple tuple;
    uint32_t seq, ack;
    uint16_t id; /* tells which packet has come back, as no NAT changes it */
    uint8_t protocol, flags;
};

struct frame {
    struct rte_ether_hdr ether;
    struct rte_ipv4_hdr ip;
    union {
        struct rte_udp_hdr udp;
        struct {
            struct rte_tcp_hdr tcp;
            rte_be32_t mss_option;
        } __attribute__((packed));
    } __attribute__((packed));
    uint8_t zeros[PAYLOAD_SIZE - sizeof(rte_be32_t)];
} __attribute__((packed)) __rte_aligned(2);

enum { UDP_PAYLOAD_AT = offsetof(struct frame, udp) + sizeof(struct rte_udp_hdr) };

_Static_assert(sizeof(struct frame) == FRAME_SIZE, "the headers leave room for the payload");

static inline struct tuple tuple_reversed(struct tuple tuple)
{
    return (struct tuple){tuple.dst, tuple.src, tuple.dst_port, tuple.src_port};
}

static inline struct tuple frame_tuple(const struct frame *frame)
{
    return (struct tuple){frame->ip.src_addr, frame->ip.dst_addr, frame->udp.src_port,
                          frame->udp.dst_port};
}

static inline unsigned frame_size(const struct frame *frame)
{
    return sizeof(frame->ether) + rte_be_to_cpu_16(frame->ip.total_length);
}

/* The sequence numbers that a segment uses up. */
static inline unsigned sequence_space(uint8_t flags)
{
    return flags & TH_PUSH ? PAYLOAD_SIZE : !!(flags & TH_SYN);
}

/* Never 0, which to UDP means none. */
static inline uint16_t checksum_of(uint64_t sum)
{
    return 0xffff - sum % 0xffff;
}

/* Checksums come from the values, because reading back what was just stored would stall. */
static inline uint64_t write_tcp(struct frame *frame, const struct segment *segment, unsigned *size)
{
    bool syn = segment->flags & TH_SYN;
    rte_be32_t seq = rte_cpu_to_be_32(segment->seq), ack = rte_cpu_to_be_32(segment->ack);
    rte_be32_t option = syn ? RTE_BE32(TCPOPT_MAXSEG << 24 | TCPOLEN_MAXSEG << 16 | MSS) : 0;
    unsigned header = sizeof(frame->tcp) + (syn ? TCPOLEN_MAXSEG : 0);

    frame->tcp.sent_seq = seq;
    frame->tcp.recv_ack = ack;
    frame->tcp.data_off = header << 2;
    frame->tcp.tcp_flags = segment->flags;
    frame->tcp.rx_win = RTE_BE16(RECEIVE_WINDOW);
    frame->mss_option = option;
    *size = header + (segment->flags & TH_PUSH ? PAYLOAD_SIZE : 0);
    return (uint64_t)seq + ack + option + rte_cpu_to_be_16(header << 10 | segment->flags) +
           RTE_BE16(RECEIVE_WINDOW);
}

/* `blank` has the MACs and the TTL, and is otherwise zero. */
static inline void frame_write(struct frame *frame, const struct frame *blank,
                               const struct segment *segment)
{
    const struct tuple *tuple = &segment->tuple;
    uint64_t shared = (uint64_t)tuple->src + tuple->dst + rte_cpu_to_be_16(segment->protocol);
    uint64_t sum = shared + tuple->src_port + tuple->dst_port;
    unsigned size = FRAME_SIZE - sizeof(frame->ether) - sizeof(frame->ip);

    *frame = *blank;
    frame->udp.src_port = tuple->src_port;
    frame->udp.dst_port = tuple->dst_port;
    if (segment->protocol == IPPROTO_TCP) {
        sum += write_tcp(frame, segment, &size);
        frame->tcp.cksum = checksum_of(sum + rte_cpu_to_be_16(size));
    } else {
        frame->udp.dgram_len = rte_cpu_to_be_16(size);
        frame->udp.dgram_cksum = checksum_of(sum + 2 * rte_cpu_to_be_16(size));
    }

    rte_be16_t length = rte_cpu_to_be_16(sizeof(frame->ip) + size);

    frame->ip.version_ihl = RTE_IPV4_VHL_DEF;
    frame->ip.total_length = length;
    frame->ip.packet_id = segment->id;
    frame->ip.fragment_offset = RTE_BE16(RTE_IPV4_HDR_DF_FLAG);
    frame->ip.next_proto_id = segment->protocol;
    frame->ip.src_addr = tuple->src;
    frame->ip.dst_addr = tuple->dst;
    frame->ip.hdr_checksum =
        checksum_of(shared + RTE_BE16(RTE_IPV4_VHL_DEF << 8) + length + segment->id +
                    RTE_BE16(RTE_IPV4_HDR_DF_FLAG) + rte_cpu_to_be_16(blank->ip.time_to_live << 8));
}

/* Allows for padding, and for the two ways to write a checksum of zero. */
static inline bool frame_is_equivalent(struct frame got, const struct frame *wanted)
{
    bool tcp = wanted->ip.next_proto_id == IPPROTO_TCP;

    if (got.ip.hdr_checksum == 0)
        got.ip.hdr_checksum = 0xffff;
    if (tcp && got.tcp.cksum == 0)
        got.tcp.cksum = 0xffff;
    if (!tcp && got.udp.dgram_cksum == 0 && wanted->udp.dgram_cksum == 0xffff)
        got.udp.dgram_cksum = 0xffff;
    return memcmp(&got, wanted, frame_size(wanted)) == 0;
}
