/*
 * Finishes checksums, and cuts GSO frames into packets. rte_gso cannot: it has no IPv6, leaves
 * checksums undone, and takes UDP segmentation for IP fragmentation.
 */
#include <rte_hash_crc.h>

#include "weir/net/offload.h"

enum { SCTP_CHECKSUM_AT = 8 };

static uint16_t word_at(const struct segmenter *segmenter, uint32_t at)
{
    return ntohs(*(const any_u16 *)(segmenter->frame + at));
}

/* Returns the size that the header gives its datagram, or zero for a fragment. */
static uint32_t read_ipv4(const struct segmenter *segmenter, struct segmenter_layer *layer)
{
    const struct ipv4 *ip = (const struct ipv4 *)(segmenter->frame + layer->ip);
    uint32_t header_size = (ip->version_length & 0xf) * 4U;

    layer->payload = layer->ip + header_size;
    layer->protocol = ip->protocol;
    if (ip->version_length >> 4 != 4 || header_size < sizeof(*ip) ||
        ip->fragment & ~htons(IPV4_DONT_FRAGMENT))
        return 0;
    return ntohs(ip->length);
}

static uint32_t read_ipv6(const struct segmenter *segmenter, struct segmenter_layer *layer)
{
    const uint8_t *frame = segmenter->frame;
    const struct ipv6 *ip = (const struct ipv6 *)(frame + layer->ip);

    layer->payload = layer->ip + sizeof(*ip);
    layer->protocol = ip->next_header;
    /* A routing header with segments left changes the pseudo-header, but the engine drops those. */
    while ((layer->protocol == IPPROTO_HOPOPTS || layer->protocol == IPPROTO_DSTOPTS ||
            layer->protocol == IPPROTO_ROUTING) &&
           layer->payload + 8 <= segmenter->size) {
        layer->protocol = frame[layer->payload];
        layer->payload += (frame[layer->payload + 1] + 1) * 8U;
    }
    return frame[layer->ip] >> 4 == 6 ? sizeof(*ip) + ntohs(ip->payload_length) : 0;
}

/* True if a whole datagram starts there and fills the rest of the frame. */
static bool read_layer(const struct segmenter *segmenter, struct segmenter_layer *layer,
                       uint32_t at, enum family family)
{
    *layer = (struct segmenter_layer){.ip = at, .family = family};
    if (at + ip_header_size(family) > segmenter->size)
        return false;

    uint32_t size = family == IPV4 ? read_ipv4(segmenter, layer) : read_ipv6(segmenter, layer);

    return at + size == segmenter->size && layer->payload + sizeof(struct udp) <= segmenter->size;
}

static bool read_outer_layer(struct segmenter *segmenter)
{
    for (uint32_t at = offsetof(struct ethernet, type); at + sizeof(be16) <= segmenter->size;
         at += VLAN_TAG_SIZE) {
        uint16_t type = word_at(segmenter, at);

        if (type == ETHER_IPV4 || type == ETHER_IPV6)
            return read_layer(segmenter, &segmenter->layers[0], at + sizeof(be16),
                              type == ETHER_IPV4 ? IPV4 : IPV6);
        if (type != ETHER_VLAN && type != ETHER_QINQ)
            break;
    }
    return false;
}

/* The kernel does not say that a frame is tunnelled. Only its checksum starts further in. */
static bool read_inner_layer(struct segmenter *segmenter)
{
    const struct segmenter_layer *outer = &segmenter->layers[0];
    struct segmenter_layer *inner = &segmenter->layers[1];
    uint32_t start = segmenter->offload.csum_start, first = outer->payload;

    if (outer->protocol == IPPROTO_UDP)
        first += sizeof(struct udp);
    else if (outer->protocol != IPPROTO_IPIP && outer->protocol != IPPROTO_IPV6)
        return false;
    for (enum family family = IPV4; family < FAMILIES; family++)
        if (start >= first + ip_header_size(family) &&
            read_layer(segmenter, inner, start - ip_header_size(family), family) &&
            inner->payload == start)
            return true;
    return false;
}

/* Of TCP or UDP, if it is what the virtio-net header says; else zero. */
static uint32_t transport_header_size(const struct segmenter *segmenter,
                                      const struct segmenter_layer *layer)
{
    const struct tcp *tcp = (const struct tcp *)(segmenter->frame + layer->payload);
    unsigned type = segmenter->offload.gso_type & ~VIRTIO_NET_HDR_GSO_ECN;
    uint32_t size = segmenter->size - layer->payload;

    if (layer->protocol == IPPROTO_UDP)
        return type == VIRTIO_NET_HDR_GSO_UDP_L4 ? sizeof(struct udp) : 0;
    if (layer->protocol != IPPROTO_TCP ||
        type != (layer->family == IPV4 ? VIRTIO_NET_HDR_GSO_TCPV4 : VIRTIO_NET_HDR_GSO_TCPV6))
        return 0;
    return size >= sizeof(*tcp) && tcp_header_fits(tcp, size) ? tcp_header_size(tcp) : 0;
}

void segmenter_start(struct segmenter *segmenter, const struct virtio_net_hdr *offload,
                     const uint8_t *frame, uint32_t size, uint32_t room)
{
    *segmenter = (struct segmenter){.left = 1, .frame = frame, .size = size, .offload = *offload};
    if (offload->gso_type == VIRTIO_NET_HDR_GSO_NONE || !offload->gso_size ||
        !read_outer_layer(segmenter))
        return;

    bool tunnelled = offload->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM &&
                     offload->csum_start != segmenter->layers[0].payload;

    if (tunnelled && !read_inner_layer(segmenter))
        return;

    const struct segmenter_layer *last = &segmenter->layers[tunnelled];
    uint32_t header_size = last->payload + transport_header_size(segmenter, last);

    if (header_size == last->payload || header_size == size ||
        RTE_MIN(header_size + offload->gso_size, size) > room)
        return;
    segmenter->layer_count = 1 + tunnelled;
    segmenter->header_size = header_size;
    segmenter->left = (size - header_size + offload->gso_size - 1) / offload->gso_size;
}

/* Sums what it copies, four lanes at a time. */
static uint64_t copy_and_sum(uint8_t *to, const uint8_t *from, uint32_t size)
{
    typedef uint32_t lanes __attribute__((vector_size(16), aligned(1), may_alias));
    lanes wrapped = {0}, high = {0};
    uint64_t sum = 0;

    for (; size >= sizeof(lanes); size -= sizeof(lanes), to += sizeof(lanes)) {
        lanes words = *(const lanes *)from;

        *(lanes *)to = words;
        wrapped += words;
        high += words >> 16;
        from += sizeof(lanes);
    }
    /* Within 1 MiB the sum of the low halves fits its lane, so the wrapped sum still has it. */
    for (unsigned i = 0; i < sizeof(lanes) / sizeof(uint32_t); i++)
        sum += (uint64_t)high[i] + (uint32_t)(wrapped[i] - (high[i] << 16));
    memcpy(to, from, size);
    return sum + sum_bytes(to, size);
}

static void finish_sctp(uint8_t *sctp, uint32_t size)
{
    any_u32 *checksum = (any_u32 *)(sctp + SCTP_CHECKSUM_AT);
    uint32_t crc = UINT32_MAX;

    *checksum = 0;
    for (uint32_t i = 0; i < size; i++)
        crc = rte_hash_crc_1byte(sctp[i], crc);
    *checksum = htole32(~crc);
}

/* The sender has left the pseudo-header's sum where the checksum belongs. */
static void copy_whole(const struct segmenter *segmenter, struct rte_mbuf *mbuf)
{
    uint32_t size = RTE_MIN(segmenter->size, (uint32_t)rte_pktmbuf_tailroom(mbuf));
    uint32_t start = segmenter->offload.csum_start, offset = segmenter->offload.csum_offset;
    uint8_t *to = rte_pktmbuf_mtod(mbuf, uint8_t *);
    bool sctp = offset == SCTP_CHECKSUM_AT;

    mbuf->pkt_len = mbuf->data_len = size;
    if (!(segmenter->offload.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM) ||
        start + offset + (sctp ? sizeof(be32) : sizeof(be16)) > size) {
        memcpy(to, segmenter->frame, size);
        return;
    }
    memcpy(to, segmenter->frame, start);

    be16 checksum = checksum_of(copy_and_sum(to + start, segmenter->frame + start, size - start));

    if (sctp)
        finish_sctp(to + start, size - start);
    else
        *(any_u16 *)(to + start + offset) =
            checksum || offset != offsetof(struct udp, checksum) ? checksum : 0xffff;
}

static void finish_ip(const struct segmenter *segmenter, uint8_t *at, enum family family,
                      uint32_t size)
{
    struct ipv4 *ip = (struct ipv4 *)at;

    if (family == IPV6) {
        ((struct ipv6 *)at)->payload_length = htons(size - sizeof(struct ipv6));
        return;
    }

    be16 words[] = {htons(size), htons(ntohs(ip->id) + segmenter->taken)};

    ip->checksum = checksum_changed(
        ip->checksum, sum_replace(at + offsetof(struct ipv4, length), words, sizeof(words)));
}

static void finish_tcp(const struct segmenter *segmenter, struct tcp *tcp, uint64_t sum)
{
    tcp->seq = htonl(ntohl(tcp->seq) + segmenter->taken * segmenter->offload.gso_size);
    if (segmenter->left > 1)
        tcp->flags &= ~(TCP_FIN | TCP_PSH);
    /* Without this bit, CWR is part of a counter that every segment repeats (Accurate ECN). */
    if (segmenter->taken && segmenter->offload.gso_type & VIRTIO_NET_HDR_GSO_ECN)
        tcp->flags &= ~TCP_CWR;
    tcp->checksum = 0;
    tcp->checksum = checksum_of(sum + sum_bytes(tcp, tcp_header_size(tcp)));
}

static uint64_t pseudo_header_sum(uint8_t *frame, const struct segmenter_layer *layer,
                                  uint32_t size)
{
    return sum_bytes(ip_addresses(frame + layer->ip, layer->family),
                     2 * (size_t)addr_size(layer->family)) +
           htonl(size + layer->protocol);
}

/* `data_sum` is that of all behind the segment's headers. */
static void finish_layer(const struct segmenter *segmenter, unsigned index, struct rte_mbuf *mbuf,
                         uint64_t data_sum)
{
    const struct segmenter_layer *layer = &segmenter->layers[index];
    uint8_t *frame = rte_pktmbuf_mtod(mbuf, uint8_t *);
    struct udp *udp = (struct udp *)(frame + layer->payload);
    uint32_t size = mbuf->data_len - layer->payload;
    uint32_t headers = segmenter->header_size - layer->payload;
    uint64_t sum = pseudo_header_sum(frame, layer, size);

    finish_ip(segmenter, frame + layer->ip, layer->family, mbuf->data_len - layer->ip);
    if (layer->protocol == IPPROTO_TCP)
        finish_tcp(segmenter, (struct tcp *)udp, sum + data_sum);
    if (layer->protocol != IPPROTO_UDP)
        return;
    udp->length = htons(size);
    /* A tunnel may go without a checksum. */
    if (!udp->checksum && index + 1 < segmenter->layer_count)
        return;
    udp->checksum = 0;
    sum += headers % 2 ? sum_bytes(udp, size) : sum_bytes(udp, headers) + data_sum;
    udp->checksum = checksum_of(sum) ? checksum_of(sum) : 0xffff;
}

static void copy_segment(const struct segmenter *segmenter, struct rte_mbuf *mbuf)
{
    uint32_t step = segmenter->offload.gso_size, header_size = segmenter->header_size;
    uint32_t at = header_size + segmenter->taken * step, size = RTE_MIN(step, segmenter->size - at);
    uint8_t *to = rte_pktmbuf_mtod(mbuf, uint8_t *);
    uint64_t data_sum = copy_and_sum(to + header_size, segmenter->frame + at, size);

    memcpy(to, segmenter->frame, header_size);
    mbuf->pkt_len = mbuf->data_len = header_size + size;
    mbuf->ol_flags |= MBUF_WAS_SEGMENTED;
    /* A tunnel's checksum covers the one within it. */
    for (unsigned index = segmenter->layer_count; index-- > 0;)
        finish_layer(segmenter, index, mbuf, data_sum);
}

void segmenter_next(struct segmenter *segmenter, struct rte_mbuf *mbuf)
{
    if (segmenter->layer_count)
        copy_segment(segmenter, mbuf);
    else
        copy_whole(segmenter, mbuf);
    segmenter->taken++;
    segmenter->left--;
}

/*
 * An unfinished checksum is the pseudo-header's sum. A right one that happens to be the same comes
 * out of this unchanged.
 */
void finish_unmarked_checksum(struct rte_mbuf *mbuf)
{
    uint8_t *frame = rte_pktmbuf_mtod(mbuf, uint8_t *);
    struct segmenter whole = {.frame = frame, .size = mbuf->data_len};
    const struct segmenter_layer *layer = &whole.layers[0];

    if (!read_outer_layer(&whole))
        return;

    uint8_t *transport = frame + layer->payload;
    uint32_t size = whole.size - layer->payload;
    bool udp = layer->protocol == IPPROTO_UDP;

    if (!udp && (layer->protocol != IPPROTO_TCP || size < sizeof(struct tcp)))
        return;

    any_u16 *field = (any_u16 *)(transport + (udp ? offsetof(struct udp, checksum)
                                                  : offsetof(struct tcp, checksum)));

    if ((*field ^ checksum_of(pseudo_header_sum(frame, layer, size))) != 0xffff)
        return;
    *field = checksum_of(sum_bytes(transport, size));
    if (udp && !*field)
        *field = 0xffff;
}
