/* Parses and validates a packet's headers, and those that an ICMP error quotes. */
#include "weir/net/packet.h"

enum { IPV4_OPTION_END, IPV4_OPTION_NOP, IPV4_LOOSE_ROUTE = 131, IPV4_STRICT_ROUTE = 137 };
enum { QUOTED_PAYLOAD_MIN = 8 };

static enum defect check_ipv4_options(const uint8_t *at, const uint8_t *end)
{
    while (at < end && *at != IPV4_OPTION_END) {
        if (*at == IPV4_OPTION_NOP) {
            at++;
            continue;
        }
        if (end - at < 2 || at[1] < 2 || at[1] > end - at)
            return DEFECT_MALFORMED;
        if (*at == IPV4_LOOSE_ROUTE || *at == IPV4_STRICT_ROUTE)
            return DEFECT_SOURCE_ROUTE;
        at += at[1];
    }
    return DEFECT_NONE;
}

static inline enum defect parse_ipv4(struct packet *packet)
{
    const struct ipv4 *ip = packet_ipv4(packet);
    unsigned header_size = (ip->version_length & 0xf) * 4u;
    uint16_t fragment = ntohs(ip->fragment);

    if (header_size < sizeof(*ip) || header_size > packet->end - packet->ip)
        return DEFECT_MALFORMED;
    packet->payload = packet->ip + header_size;
    packet->protocol = ip->protocol;
    packet->more_fragments = fragment & IPV4_MORE_FRAGMENTS;
    packet->fragment_offset = (fragment & IPV4_OFFSET_MASK) * 8;
    if (!packet->mbuf)
        return DEFECT_NONE;

    uint64_t verdict = packet->mbuf->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK;

    if (verdict != RTE_MBUF_F_RX_IP_CKSUM_GOOD && checksum_of(sum_bytes(ip, header_size)))
        return DEFECT_IP_CHECKSUM;
    return check_ipv4_options((const uint8_t *)(ip + 1), packet->payload);
}

static bool is_extension_header(uint8_t protocol)
{
    return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
           protocol == IPPROTO_FRAGMENT || protocol == IPPROTO_DSTOPTS;
}

static enum defect parse_ipv6(struct packet *packet)
{
    uint8_t *link = &packet_ipv6(packet)->next_header;
    uint8_t *at = packet->ip + sizeof(struct ipv6);

    /* What follows a later fragment's header is data, whatever the header names. */
    while (is_extension_header(*link) && !packet->fragment_offset) {
        if (packet->end - at < 8)
            return DEFECT_MALFORMED;

        unsigned size = *link == IPPROTO_FRAGMENT ? 8 : (at[1] + 1) * 8u;

        if (size > packet->end - at || (*link == IPPROTO_FRAGMENT && packet->fragment_header_at))
            return DEFECT_MALFORMED;
        if (*link == IPPROTO_ROUTING && at[3] && packet->mbuf)
            return DEFECT_SOURCE_ROUTE;
        if (*link == IPPROTO_FRAGMENT) {
            uint16_t offset = ntohs(((struct ipv6_fragment *)at)->offset);

            packet->more_fragments = offset & 1;
            packet->fragment_offset = offset & ~7;
            packet->fragment_header_at = at - packet->ip;
            packet->fragment_link_at = link - packet->ip;
        }
        link = at;
        at += size;
    }
    packet->payload = at;
    packet->protocol = *link;
    if (addr_family(&packet->tuple.src) == IPV4 || addr_family(&packet->tuple.dst) == IPV4)
        return DEFECT_MAPPED_ADDRESS;
    return DEFECT_NONE;
}

static bool icmp_type_is_error(enum family family, uint8_t type)
{
    if (family == IPV6)
        return type >= ICMP6_UNREACHABLE && type <= ICMP6_PARAMETER_PROBLEM;
    return type == ICMP4_UNREACHABLE || type == ICMP4_TIME_EXCEEDED ||
           type == ICMP4_PARAMETER_PROBLEM;
}

bool packet_quotes_another(const struct packet *packet)
{
    if (!packet_is_icmp(packet) || packet->fragment_offset || packet->payload == packet->end)
        return false;

    uint8_t type = packet_icmp(packet)->type;

    return icmp_type_is_error(packet->family, type) ||
           (packet->family == IPV4 ? type == ICMP4_SOURCE_QUENCH || type == ICMP4_REDIRECT
                                   : type == ICMP6_REDIRECT);
}

/* Between two other hosts, a message is no business of this link's. */
static bool is_routed(const struct packet *packet)
{
    return addr_is_routable(&packet->tuple.src) && addr_is_routable(&packet->tuple.dst);
}

static void classify_icmp(struct packet *packet)
{
    const struct icmp_header *icmp = packet_icmp(packet);
    bool ipv4 = packet->family == IPV4;

    packet->tuple.protocol = IPPROTO_ICMP;
    if (icmp->type == icmp_echo_type(packet->family, false)) {
        packet->kind = KIND_ECHO_REQUEST;
        packet->tuple.src_port = icmp->id;
        packet->trackable = true;
    } else if (icmp->type == icmp_echo_type(packet->family, true)) {
        packet->kind = KIND_ECHO_REPLY;
        packet->tuple.dst_port = icmp->id;
        packet->trackable = true;
    } else if (icmp_type_is_error(packet->family, icmp->type)) {
        packet->kind = KIND_ICMP_ERROR;
    } else if (!ipv4 && (icmp->type == ICMP6_SOLICITATION || icmp->type == ICMP6_ADVERTISEMENT ||
                         (icmp->type == ICMP6_LISTENER_QUERY && !is_routed(packet)))) {
        packet->kind = KIND_DISCOVERY;
    }
}

static inline bool transport_lengths_fit(const struct packet *packet)
{
    size_t present = packet->end - packet->payload;

    if (packet->kind == KIND_UDP) {
        unsigned length = ntohs(((const struct udp *)packet->payload)->length);

        return length >= sizeof(struct udp) && length <= packet_payload_size(packet);
    }
    return present >= sizeof(struct tcp) && tcp_header_fits(packet_tcp(packet), present);
}

static inline enum defect parse_transport(struct packet *packet)
{
    bool has_ports = packet->protocol == IPPROTO_TCP || packet->protocol == IPPROTO_UDP;

    packet->tuple.protocol = packet->protocol;
    /* A quoted first fragment has all that is needed to find its flow. */
    if (packet->mbuf ? packet->is_fragment : packet->fragment_offset)
        return DEFECT_NONE;
    if (!has_ports && !packet_is_icmp(packet))
        return DEFECT_NONE;
    if (packet->end - packet->payload < QUOTED_PAYLOAD_MIN)
        return DEFECT_MALFORMED;
    if (!has_ports) {
        classify_icmp(packet);
        return DEFECT_NONE;
    }
    packet->kind = packet->protocol == IPPROTO_TCP ? KIND_TCP : KIND_UDP;
    packet->trackable = true;
    memcpy(&packet->tuple.src_port, packet->payload, 2 * sizeof(be16));
    return !packet->mbuf || transport_lengths_fit(packet) ? DEFECT_NONE : DEFECT_MALFORMED;
}

static inline enum defect read_size(struct packet *packet)
{
    if (packet->end - packet->ip < ip_header_size(packet->family))
        return DEFECT_TRUNCATED;
    if (packet->ip[0] >> 4 != (packet->family == IPV4 ? 4 : 6))
        return DEFECT_MALFORMED;
    packet->size = packet->family == IPV4
                       ? ntohs(packet_ipv4(packet)->length)
                       : ntohs(packet_ipv6(packet)->payload_length) + sizeof(struct ipv6);
    if (packet->size < packet->end - packet->ip)
        packet->end = packet->ip + packet->size;
    return DEFECT_NONE;
}

static inline enum defect parse_headers(struct packet *packet)
{
    packet->tuple.src = packet_src(packet);
    packet->tuple.dst = packet_dst(packet);

    enum defect defect = packet->family == IPV4 ? parse_ipv4(packet) : parse_ipv6(packet);

    packet->is_fragment = packet->more_fragments || packet->fragment_offset;
    return defect ? defect : parse_transport(packet);
}

enum defect packet_quote(const struct packet *error, struct packet *quote)
{
    *quote = (struct packet){.ip = error->payload + sizeof(struct icmp_header),
                             .end = error->end,
                             .family = error->family};
    return read_size(quote) || parse_headers(quote) ? DEFECT_MALFORMED : DEFECT_NONE;
}

bool packet_quote_inner(const struct packet *quote, struct packet *inner)
{
    bool gue = quote->kind == KIND_UDP;
    ptrdiff_t shim = gue ? sizeof(struct udp) + GUE_HEADER_SIZE : 0;

    if (quote->fragment_offset || quote->end - quote->payload <= shim)
        return false;

    uint8_t protocol = gue ? quote->payload[sizeof(struct udp) + 1] : quote->protocol;

    *inner = (struct packet){.ip = quote->payload + shim,
                             .end = quote->end,
                             .family = protocol == IPPROTO_IPIP ? IPV4 : IPV6};
    return (protocol == IPPROTO_IPIP || protocol == IPPROTO_IPV6) && !read_size(inner) &&
           !parse_headers(inner);
}

static enum defect adopt_quoted_tuple(struct packet *error)
{
    struct packet quote;

    if (packet_quote(error, &quote) || !addr_equal(&quote.tuple.src, &error->tuple.dst))
        return DEFECT_MALFORMED;
    error->tuple = tuple_reversed(&quote.tuple);
    error->trackable = quote.trackable;
    return DEFECT_NONE;
}

enum defect packet_parse(struct packet *packet, struct rte_mbuf *mbuf, uint32_t mtu)
{
    struct ethernet *ethernet = rte_pktmbuf_mtod(mbuf, struct ethernet *);
    uint32_t carried = mbuf->pkt_len - sizeof(*ethernet);

    if (ethernet->type != ether_type(IPV4) && ethernet->type != ether_type(IPV6))
        return DEFECT_NOT_IP;
    *packet = (struct packet){.mbuf = mbuf,
                              .ip = (uint8_t *)(ethernet + 1),
                              .end = (uint8_t *)ethernet + mbuf->data_len,
                              .family = ethernet->type == ether_type(IPV4) ? IPV4 : IPV6};

    enum defect defect = read_size(packet);

    if (defect)
        return defect;
    /* A sender that leaves segmentation to its NIC may leave the length zero. */
    if (packet->size > mtu || (packet->size <= ip_header_size(packet->family) && carried > mtu))
        return DEFECT_OVER_MTU;
    if (packet->size > carried)
        return DEFECT_TRUNCATED;
    if (packet->size < carried)
        mbuf->pkt_len = mbuf->data_len = packet->size + sizeof(*ethernet);
    defect = parse_headers(packet);
    return !defect && packet->kind == KIND_ICMP_ERROR ? adopt_quoted_tuple(packet) : defect;
}

uint64_t packet_transport_sum(const struct packet *packet)
{
    size_t left = packet_payload_size(packet);
    size_t size = RTE_MIN(left, (size_t)(packet->end - packet->payload));
    uint64_t sum = packet_pseudo_sum(packet) + sum_bytes(packet->payload, size);

    /* Every segment of a reassembled datagram but the last has an even size. */
    for (const struct rte_mbuf *piece = packet->mbuf->next; piece; piece = piece->next) {
        left -= size;
        size = RTE_MIN(left, (size_t)piece->data_len);
        sum += sum_bytes(rte_pktmbuf_mtod(piece, const void *), size);
    }
    return sum;
}
