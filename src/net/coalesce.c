/* Joins TCP segments into a GSO frame again, which the kernel carries for the price of one. */
#include "weir/net/offload.h"

/* The kernel cuts a larger frame at once. */
enum { COALESCED_MAX = UINT16_MAX };

/* A frame's first bytes. */
struct headers {
    uint8_t *ip;
    struct tcp *tcp;
    enum family family;
};

static struct headers headers_at(uint8_t *frame)
{
    enum family family = ((struct ethernet *)frame)->type == ether_type(IPV4) ? IPV4 : IPV6;
    uint8_t *ip = frame + sizeof(struct ethernet);

    return (struct headers){ip, (struct tcp *)(ip + ip_header_size(family)), family};
}

/*
 * Of an untagged segment that has data and a plain IP header; else zero. A GSO frame gets new
 * checksums, so a packet that may be damaged must stay out of it.
 */
static uint32_t joinable_header_size(const struct rte_mbuf *frame)
{
    if (!(frame->ol_flags & MBUF_WAS_SEGMENTED) || frame->data_len < sizeof(struct ethernet))
        return 0;

    struct headers at = headers_at(rte_pktmbuf_mtod(frame, uint8_t *));
    const struct ipv4 *ipv4 = (const struct ipv4 *)at.ip;
    uint32_t size = frame->data_len - sizeof(struct ethernet), ip_size = ip_header_size(at.family);

    if (rte_pktmbuf_mtod(frame, struct ethernet *)->type != ether_type(at.family) ||
        size <= ip_size + sizeof(struct tcp) || *ip_protocol(at.ip, at.family) != IPPROTO_TCP)
        return 0;
    if (at.family == IPV4
            ? ipv4->version_length != IPV4_PLAIN_HEADER ||
                  ipv4->fragment & ~htons(IPV4_DONT_FRAGMENT) || ntohs(ipv4->length) != size
            : ntohs(((struct ipv6 *)at.ip)->payload_length) != size - ip_size)
        return 0;
    if ((at.tcp->flags & ~(TCP_PSH | TCP_ECE)) != TCP_ACK ||
        !tcp_header_fits(at.tcp, size - ip_size - 1))
        return 0;
    return sizeof(struct ethernet) + ip_size + tcp_header_size(at.tcp);
}

/* Whether its headers are what the kernel would write for the segment at this place. */
static bool continues(const struct coalesced *whole, const struct rte_mbuf *frame, unsigned index)
{
    uint8_t bytes[sizeof(whole->headers)];
    const uint8_t *actual = rte_pktmbuf_mtod(frame, const uint8_t *);
    struct headers wanted = headers_at(memcpy(bytes, whole->headers, sizeof(bytes)));
    const struct tcp *tcp = (const struct tcp *)(actual + ((uint8_t *)wanted.tcp - bytes));
    const uint8_t *ip = actual + sizeof(struct ethernet);

    if (wanted.family == IPV4) {
        struct ipv4 *ipv4 = (struct ipv4 *)wanted.ip;
        const struct ipv4 *its = (const struct ipv4 *)ip;

        ipv4->length = its->length;
        ipv4->checksum = its->checksum;
        /* Under DF the identification means nothing (RFC 6864). */
        ipv4->id = ipv4->fragment ? its->id : htons(ntohs(ipv4->id) + index);
    } else {
        ((struct ipv6 *)wanted.ip)->payload_length = ((const struct ipv6 *)ip)->payload_length;
    }
    wanted.tcp->seq = htonl(ntohl(wanted.tcp->seq) + index * whole->offload.gso_size);
    wanted.tcp->flags |= tcp->flags & TCP_PSH;
    wanted.tcp->checksum = tcp->checksum;
    return memcmp(bytes, actual, whole->header_size) == 0;
}

static void finish(struct coalesced *whole, uint32_t frame_size)
{
    struct headers at = headers_at(whole->headers);
    struct ipv4 *ipv4 = (struct ipv4 *)at.ip;
    uint32_t start = (uint8_t *)at.tcp - whole->headers, size = frame_size - start;

    if (at.family == IPV4) {
        be16 length = htons(sizeof(*ipv4) + size);

        ipv4->checksum = checksum_changed(ipv4->checksum, sum_change(ipv4->length, length));
        ipv4->length = length;
    } else {
        ((struct ipv6 *)at.ip)->payload_length = htons(size);
    }
    at.tcp->checksum =
        sum_fold(sum_bytes(ip_addresses(at.ip, at.family), 2 * (size_t)addr_size(at.family)) +
                 htonl(size + IPPROTO_TCP));
    whole->offload.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM;
    whole->offload.gso_type =
        at.family == IPV4 ? VIRTIO_NET_HDR_GSO_TCPV4 : VIRTIO_NET_HDR_GSO_TCPV6;
    whole->offload.hdr_len = whole->header_size;
    whole->offload.csum_start = start;
    whole->offload.csum_offset = offsetof(struct tcp, checksum);
}

static unsigned join(struct coalesced *whole, struct rte_mbuf *const *frames, unsigned count,
                     uint32_t header_size)
{
    uint32_t full = frames[0]->data_len, size = full;
    unsigned joined = 1;

    *whole = (struct coalesced){.offload.gso_size = full - header_size, .header_size = header_size};
    memcpy(whole->headers, rte_pktmbuf_mtod(frames[0], void *), header_size);

    struct tcp *tcp = headers_at(whole->headers).tcp;

    /* Only the last segment may be short, or have PSH. */
    for (; joined < count && frames[joined - 1]->data_len == full && !(tcp->flags & TCP_PSH);
         joined++) {
        const struct rte_mbuf *next = frames[joined];

        if (joinable_header_size(next) != header_size || next->data_len > full ||
            size + next->data_len - header_size > COALESCED_MAX || !continues(whole, next, joined))
            break;
        size += next->data_len - header_size;
        tcp->flags = headers_at(rte_pktmbuf_mtod(next, uint8_t *)).tcp->flags;
    }
    finish(whole, size);
    return joined;
}

unsigned coalesce(struct coalesced *whole, struct rte_mbuf *const *frames, unsigned count)
{
    uint32_t header_size = count > 1 ? joinable_header_size(frames[0]) : 0;
    unsigned joined = header_size ? join(whole, frames, count, header_size) : 1;

    if (joined == 1) {
        whole->offload = (struct virtio_net_hdr){0};
        whole->header_size = 0;
    }
    return joined;
}
