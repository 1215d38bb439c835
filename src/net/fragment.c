/* Fragments IPv4 and IPv6 datagrams, and mends the header of a reassembled one. */
#include "weir/net/fragment.h"

#include "weir/net/build.h"

enum { OPTION_COPIED = 0x80 };

uint32_t fragment_data_at(const struct packet *fragment)
{
    return fragment->family == IPV4 ? packet_header_size(fragment)
                                    : fragment->fragment_header_at + sizeof(struct ipv6_fragment);
}

static struct ipv6_fragment *fragment_header(const struct packet *fragment)
{
    return (struct ipv6_fragment *)(fragment->ip + fragment->fragment_header_at);
}

uint32_t fragment_id(const struct packet *fragment)
{
    return fragment->family == IPV4 ? ntohs(packet_ipv4(fragment)->id)
                                    : ntohl(fragment_header(fragment)->id);
}

static void seal_ipv4(struct ipv4 *ip)
{
    ip->checksum = 0;
    ip->checksum = checksum_of(sum_bytes(ip, (ip->version_length & 0xf) * (size_t)4));
}

void fragment_make_whole(struct packet *first, uint32_t data_size)
{
    uint32_t headers =
        first->family == IPV4 ? packet_header_size(first) : first->fragment_header_at;

    if (first->family == IPV4) {
        packet_ipv4(first)->fragment &= htons(IPV4_DONT_FRAGMENT);
        seal_ipv4(packet_ipv4(first));
    } else {
        first->ip[first->fragment_link_at] = fragment_header(first)->next_header;
        memmove((uint8_t *)packet_ethernet(first) + sizeof(struct ipv6_fragment),
                packet_ethernet(first), sizeof(struct ethernet) + headers);
        first->ip += sizeof(struct ipv6_fragment);
    }
    packet_set_size(first, headers + data_size);
    packet_reframe(first);
}

struct repeated {
    uint32_t size;
    uint32_t link_at; /* IPv6: the last next-header byte among them */
};

/* The headers that every fragment has: for IPv6, up to the last that routers read. */
static struct repeated repeated_headers(const struct packet *packet)
{
    struct repeated walked = {sizeof(struct ipv6), offsetof(struct ipv6, next_header)};
    struct repeated repeated = walked;

    if (packet->family == IPV4)
        return (struct repeated){.size = packet_header_size(packet)};
    while (walked.size < packet_header_size(packet)) {
        uint8_t type = packet->ip[walked.link_at];

        if (type == IPPROTO_FRAGMENT)
            break;
        walked =
            (struct repeated){walked.size + (packet->ip[walked.size + 1] + 1) * 8u, walked.size};
        if (type != IPPROTO_DSTOPTS)
            repeated = walked;
    }
    return repeated;
}

/* With less room, one long header on the way in would make thousands of fragments. */
bool fragmenter_fits(const struct fragmenter *fragmenter)
{
    return fragmenter->packet->size <= fragmenter->mtu ||
           repeated_headers(fragmenter->packet).size <= fragmenter->mtu / 2;
}

static void blank_uncopied_options(uint8_t *at, const uint8_t *end)
{
    while (at < end && *at) {
        unsigned length = *at == 1 ? 1 : at[1];

        if (!(*at & OPTION_COPIED))
            memset(at, 1, length);
        at += length;
    }
}

static void mark_ipv4(struct packet *piece, uint32_t offset, bool more)
{
    struct ipv4 *ip = packet_ipv4(piece);

    /* Added, not set, because the packet may be a fragment already. */
    ip->fragment =
        htons((ntohs(ip->fragment) + offset / FRAGMENT_UNIT) | (more ? IPV4_MORE_FRAGMENTS : 0));
    if (offset)
        blank_uncopied_options((uint8_t *)(ip + 1), piece->payload);
    seal_ipv4(ip);
}

static void mark_ipv6(struct packet *piece, struct repeated repeated, uint16_t offset, uint32_t id)
{
    *(struct ipv6_fragment *)(piece->ip + repeated.size) =
        (struct ipv6_fragment){piece->ip[repeated.link_at], 0, htons(offset), htonl(id)};
    piece->ip[repeated.link_at] = IPPROTO_FRAGMENT;
}

bool fragmenter_next(struct fragmenter *fragmenter, struct rte_mbuf *mbuf)
{
    const struct packet *packet = fragmenter->packet;
    struct repeated repeated = repeated_headers(packet);
    bool has_header = packet->family == IPV6 && packet->size > fragmenter->mtu;
    uint32_t headers = repeated.size + (has_header ? sizeof(struct ipv6_fragment) : 0);
    uint32_t size = packet->size - repeated.size - fragmenter->done;
    bool more = headers + size > fragmenter->mtu;
    struct packet piece = {.mbuf = mbuf, .family = packet->family};

    if (more)
        size = RTE_ALIGN_FLOOR(fragmenter->mtu - headers, FRAGMENT_UNIT);
    piece.ip = rte_pktmbuf_mtod_offset(mbuf, uint8_t *, sizeof(struct ethernet));
    piece.payload = piece.ip + headers;
    piece.end = piece.payload + size;
    memcpy(piece.ip, packet->ip, repeated.size);

    const void *data =
        rte_pktmbuf_read(packet->mbuf, sizeof(struct ethernet) + repeated.size + fragmenter->done,
                         size, piece.payload);

    if (data != piece.payload)
        memcpy(piece.payload, data, size);
    packet_set_size(&piece, headers + size);
    packet_reframe(&piece);
    if (packet->family == IPV4)
        mark_ipv4(&piece, fragmenter->done, more);
    else if (has_header)
        mark_ipv6(&piece, repeated, fragmenter->done | more, fragmenter->ipv6_id);
    fragmenter->done += size;
    return more;
}
