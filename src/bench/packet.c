/* Writes the benchmark's frames, and reads and compares those that come out. */
#include "packet.h"

#include <netinet/tcp.h>

#include <rte_tcp.h>
#include <rte_udp.h>

#define IPV6_PREFIX 0x20010db8

enum { WINDOW = UINT16_MAX + 1 - TAGS, MSS = 1460, NAT64_SUBNET = 0x640000 };

struct addr bench_addr(enum family family, uint32_t address)
{
    if (family == IPV4)
        return addr_from_ipv4(htonl(address));

    uint32_t subnet = address - SERVERS < SERVER_COUNT ? NAT64_SUBNET : 0;

    return (struct addr){.words = {htonl(IPV6_PREFIX), htonl(subnet), 0, htonl(address)}};
}

static size_t ip_size(enum family family)
{
    return family == IPV4 ? sizeof(struct rte_ipv4_hdr) : sizeof(struct rte_ipv6_hdr);
}

static size_t transport_size(uint8_t protocol, uint8_t flags)
{
    if (protocol == IPPROTO_UDP)
        return sizeof(struct rte_udp_hdr);
    return sizeof(struct rte_tcp_hdr) + (flags & TH_SYN ? TCPOLEN_MAXSEG : 0);
}

unsigned bench_frame_size(const struct bench_packet *packet)
{
    size_t headers = ip_size(packet->family) + transport_size(packet->protocol, packet->flags);

    return RTE_MAX((size_t)SMALL_FRAME, RTE_ETHER_HDR_LEN + headers + packet->payload_size);
}

uint16_t bench_small_payload(enum family family, uint8_t protocol)
{
    int room =
        SMALL_FRAME - RTE_ETHER_HDR_LEN - (int)(ip_size(family) + transport_size(protocol, 0));

    return RTE_MAX(room, 2);
}

/* DPDK's checksums add two bytes at a time, which is slow. */
static uint64_t add_bytes(uint64_t sum, const void *start, size_t size)
{
    const uint8_t *bytes = start;
    uint32_t word;

    for (; size >= sizeof(word); bytes += sizeof(word), size -= sizeof(word)) {
        memcpy(&word, bytes, sizeof(word));
        sum += word;
    }
    for (size_t i = 0; i < size; i++)
        sum += htons(i % 2 ? bytes[i] : bytes[i] << 8);
    return sum;
}

/* Zero over bytes whose checksum is right. */
static uint16_t complement(uint64_t sum)
{
    sum = (sum >> 32) + (uint32_t)sum;
    for (int fold = 0; fold < 3; fold++)
        sum = (sum >> 16) + (uint16_t)sum;
    return ~sum;
}

static uint16_t transport_sum(const struct bench_packet *packet, const uint8_t *segment,
                              size_t size)
{
    /* In both families, the header ends with the addresses. */
    size_t addresses = packet->family == IPV4 ? 2 * sizeof(be32) : 2 * sizeof(struct addr);

    return complement(
        add_bytes(htons(packet->protocol) + htons(size), segment - addresses, addresses + size));
}

static void write_ipv4(const struct bench_packet *packet, struct rte_ipv4_hdr *ip, size_t size)
{
    *ip = (struct rte_ipv4_hdr){
        .version_ihl = RTE_IPV4_VHL_DEF,
        .total_length = htons(sizeof(*ip) + size),
        .fragment_offset = htons(RTE_IPV4_HDR_DF_FLAG),
        .time_to_live = packet->ttl,
        .next_proto_id = packet->protocol,
        .src_addr = htonl(packet->src.address),
        .dst_addr = htonl(packet->dst.address),
    };
}

static void write_ipv6(const struct bench_packet *packet, struct rte_ipv6_hdr *ip, size_t size)
{
    struct addr src = bench_addr(IPV6, packet->src.address);
    struct addr dst = bench_addr(IPV6, packet->dst.address);

    ip->vtc_flow = htonl(6U << 28);
    ip->payload_len = htons(size);
    ip->proto = packet->protocol;
    ip->hop_limits = packet->ttl;
    memcpy(&ip->src_addr, &src, sizeof(src));
    memcpy(&ip->dst_addr, &dst, sizeof(dst));
}

static void write_tcp(const struct bench_packet *packet, struct rte_tcp_hdr *tcp)
{
    static const uint8_t mss[] = {TCPOPT_MAXSEG, TCPOLEN_MAXSEG, MSS >> 8, MSS & 0xff};

    *tcp = (struct rte_tcp_hdr){
        .src_port = htons(packet->src.port),
        .dst_port = htons(packet->dst.port),
        .sent_seq = htonl(packet->seq),
        .recv_ack = htonl(packet->ack),
        .data_off = transport_size(IPPROTO_TCP, packet->flags) << 2,
        .tcp_flags = packet->flags,
        .rx_win = htons(WINDOW + (packet->payload_size ? 0 : packet->tag)),
    };
    if (packet->flags & TH_SYN)
        memcpy(tcp + 1, mss, sizeof(mss));
}

static void write_frame(const struct bench_packet *packet, struct rte_mbuf *frame)
{
    struct rte_ether_hdr *ether = rte_pktmbuf_mtod(frame, struct rte_ether_hdr *);
    void *ip = ether + 1;
    uint8_t *segment = (uint8_t *)ip + ip_size(packet->family);
    size_t header_size = transport_size(packet->protocol, packet->flags);
    size_t size = header_size + packet->payload_size;

    memset(ether, 0, SMALL_FRAME);
    memcpy(&ether->src_addr, &packet->src_mac, sizeof(struct mac));
    memcpy(&ether->dst_addr, &packet->dst_mac, sizeof(struct mac));
    ether->ether_type = htons(packet->family == IPV4 ? RTE_ETHER_TYPE_IPV4 : RTE_ETHER_TYPE_IPV6);
    if (packet->family == IPV4)
        write_ipv4(packet, ip, size);
    else
        write_ipv6(packet, ip, size);
    memset(segment + header_size, packet->tag, packet->payload_size);
    if (packet->payload_size)
        segment[header_size] = packet->tag >> 8;
    if (packet->protocol == IPPROTO_TCP)
        write_tcp(packet, (void *)segment);
    else
        *(struct rte_udp_hdr *)segment =
            (struct rte_udp_hdr){htons(packet->src.port), htons(packet->dst.port), htons(size), 0};
    frame->pkt_len = frame->data_len = bench_frame_size(packet);
}

static void write_checksums(const struct bench_packet *packet, struct rte_mbuf *frame)
{
    struct rte_ipv4_hdr *ip = rte_pktmbuf_mtod_offset(frame, void *, RTE_ETHER_HDR_LEN);
    uint8_t *segment = (uint8_t *)ip + ip_size(packet->family);
    uint16_t sum = transport_sum(
        packet, segment, transport_size(packet->protocol, packet->flags) + packet->payload_size);

    if (packet->family == IPV4)
        ip->hdr_checksum = complement(add_bytes(0, ip, sizeof(*ip)));
    if (packet->protocol == IPPROTO_TCP)
        ((struct rte_tcp_hdr *)segment)->cksum = sum;
    else
        ((struct rte_udp_hdr *)segment)->dgram_cksum = sum ? sum : UINT16_MAX;
}

/* In two passes, because loads stall on fields that were stored a moment ago. */
void bench_packets_write(const struct bench_packet *packets, struct rte_mbuf **frames,
                         unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        write_frame(&packets[i], frames[i]);
    for (unsigned i = 0; i < count; i++)
        write_checksums(&packets[i], frames[i]);
}

static const char *read_ipv4(const struct rte_ipv4_hdr *ip, struct bench_packet *packet,
                             size_t *size)
{
    packet->protocol = ip->next_proto_id;
    packet->ttl = ip->time_to_live;
    packet->src.address = ntohl(ip->src_addr);
    packet->dst.address = ntohl(ip->dst_addr);
    *size = (uint16_t)(ntohs(ip->total_length) - sizeof(*ip));
    if (ip->version_ihl != RTE_IPV4_VHL_DEF)
        return "IP version or header length";
    return complement(add_bytes(0, ip, sizeof(*ip))) == 0 ? NULL : "IP checksum";
}

/* The outer header has been read. Moves on past the inner one. */
static const char *read_tunnelled(const uint8_t **at, struct bench_packet *packet, size_t *size)
{
    const struct rte_ipv4_hdr *inner = (const void *)*at;

    packet->tunnel_src = packet->src.address;
    packet->tunnel_dst = packet->dst.address;
    *at += sizeof(*inner);
    return ntohs(inner->total_length) == *size ? read_ipv4(inner, packet, size) : "outer length";
}

static bool read_ipv6_address(const void *bytes, uint32_t *address)
{
    struct addr addr;

    memcpy(&addr, bytes, sizeof(addr));
    *address = ntohl(addr.words[3]);

    struct addr ours = bench_addr(IPV6, *address);

    return addr_equal(&addr, &ours);
}

static const char *read_ipv6(const struct rte_ipv6_hdr *ip, struct bench_packet *packet,
                             size_t *size)
{
    packet->protocol = ip->proto;
    packet->ttl = ip->hop_limits;
    *size = ntohs(ip->payload_len);
    if (!read_ipv6_address(&ip->src_addr, &packet->src.address) ||
        !read_ipv6_address(&ip->dst_addr, &packet->dst.address))
        return "address prefix";
    return NULL;
}

static const char *read_segment(const uint8_t *segment, size_t size, struct bench_packet *packet)
{
    const struct rte_tcp_hdr *tcp = (const void *)segment;
    size_t header_size = sizeof(struct rte_udp_hdr);

    packet->src.port = ntohs(tcp->src_port);
    packet->dst.port = ntohs(tcp->dst_port);
    if (packet->protocol == IPPROTO_TCP) {
        packet->seq = ntohl(tcp->sent_seq);
        packet->ack = ntohl(tcp->recv_ack);
        packet->flags = tcp->tcp_flags;
        header_size = (size_t)(tcp->data_off >> 4) * 4;
    }
    if (header_size > size)
        return "header length";
    packet->payload_size = size - header_size;
    if (packet->payload_size == 0) {
        packet->tag = ntohs(tcp->rx_win) - WINDOW;
        return NULL;
    }
    packet->tag = segment[header_size] << 8 | segment[header_size + 1];
    if (packet->protocol == IPPROTO_TCP && tcp->rx_win != htons(WINDOW))
        return "window";
    /* After the first, each byte equals the next. */
    return packet->payload_size >= 2 && !memcmp(segment + header_size + 1,
                                                segment + header_size + 2, packet->payload_size - 2)
               ? NULL
               : "payload";
}

const char *bench_packet_read(const struct rte_mbuf *frame, struct bench_packet *packet)
{
    const struct rte_ether_hdr *ether = rte_pktmbuf_mtod(frame, const struct rte_ether_hdr *);
    const void *ip = ether + 1;
    size_t size;

    *packet = (struct bench_packet){
        .family = ether->ether_type == htons(RTE_ETHER_TYPE_IPV4) ? IPV4 : IPV6};
    if (packet->family == IPV6 && ether->ether_type != htons(RTE_ETHER_TYPE_IPV6))
        return "EtherType";
    memcpy(&packet->src_mac, &ether->src_addr, sizeof(struct mac));
    memcpy(&packet->dst_mac, &ether->dst_addr, sizeof(struct mac));

    const char *wrong =
        packet->family == IPV4 ? read_ipv4(ip, packet, &size) : read_ipv6(ip, packet, &size);
    const uint8_t *segment = (const uint8_t *)ip + ip_size(packet->family);

    if (!wrong && packet->protocol == IPPROTO_IPIP)
        wrong = read_tunnelled(&segment, packet, &size);
    if (wrong)
        return wrong;
    if (frame->pkt_len != RTE_MAX((size_t)SMALL_FRAME, segment + size - (const uint8_t *)ether))
        return "length";
    if (transport_sum(packet, segment, size) != 0)
        return "transport checksum";
    return read_segment(segment, size, packet);
}

const char *bench_packet_difference(const struct bench_packet *a, const struct bench_packet *b)
{
    if (!mac_equal(&a->src_mac, &b->src_mac) || !mac_equal(&a->dst_mac, &b->dst_mac))
        return "MAC";
    if (a->family != b->family || a->protocol != b->protocol)
        return "protocol";
    if (a->tunnel_src != b->tunnel_src || a->tunnel_dst != b->tunnel_dst)
        return "tunnel";
    if (!same_end(a->src, b->src))
        return "source";
    if (!same_end(a->dst, b->dst))
        return "destination";
    if (a->seq != b->seq || a->ack != b->ack)
        return "sequence or acknowledgment number";
    if (a->flags != b->flags)
        return "set of flags";
    if (a->ttl != b->ttl)
        return "TTL";
    return a->payload_size == b->payload_size ? NULL : "payload size";
}

bool bench_is_announcement(const struct rte_mbuf *frame)
{
    const struct rte_ether_hdr *ether = rte_pktmbuf_mtod(frame, const struct rte_ether_hdr *);

    return !rte_is_unicast_ether_addr(&ether->dst_addr);
}
