#include "weir/net/build.h"

#include "weir/net/rewrite.h"

enum { GUE_HEADER_SIZE = 4 };

void packet_write_header(struct packet *packet, uint8_t *payload, const struct ip_fields *fields)
{
    enum family family = addr_family(fields->src);

    packet->family = family;
    packet->protocol = fields->protocol;
    packet->payload = payload;
    packet->ip = payload - ip_header_size(family);
    packet->size = ip_header_size(family) + fields->payload_size;
    packet->fragment_header_at = 0;
    if (family == IPV6) {
        struct ipv6 *ip = packet_ipv6(packet);

        ip->version_flow = htonl(6u << 28 | (uint32_t)fields->tos << 20);
        ip->payload_length = htons(fields->payload_size);
        ip->next_header = fields->protocol;
        ip->hop_limit = fields->ttl;
        memcpy(ip->src, fields->src, sizeof(ip->src));
        memcpy(ip->dst, fields->dst, sizeof(ip->dst));
        return;
    }

    /* Whole words, summed before they are stored: reading back small stores would stall. */
    be32 words[] = {
        htonl((uint32_t)IPV4_PLAIN_HEADER << 24 | (uint32_t)fields->tos << 16 | packet->size),
        htonl((uint32_t)fields->id << 16 | (fields->dont_fragment ? IPV4_DONT_FRAGMENT : 0)),
        htonl((uint32_t)fields->ttl << 24 | (uint32_t)fields->protocol << 16),
        fields->src->words[3],
        fields->dst->words[3],
    };

    for (size_t i = 0; i < RTE_DIM(words); i++)
        ((any_u32 *)packet->ip)[i] = words[i];
    packet_ipv4(packet)->checksum =
        checksum_of((uint64_t)words[0] + words[1] + words[2] + words[3] + words[4]);
}

void packet_reframe(struct packet *packet)
{
    struct ethernet *ethernet = packet_ethernet(packet);
    struct rte_mbuf *mbuf = packet->mbuf;

    ethernet->type = ether_type(packet->family);
    mbuf->data_off = (uint8_t *)ethernet - (uint8_t *)mbuf->buf_addr;
    mbuf->data_len = packet->end - (uint8_t *)ethernet;
    mbuf->pkt_len = sizeof(*ethernet) + packet->size;
}

void packet_set_size(struct packet *packet, uint32_t size)
{
    struct ipv4 *ip = packet_ipv4(packet);

    packet->size = size;
    if (packet->family == IPV6) {
        packet_ipv6(packet)->payload_length = htons(size - sizeof(struct ipv6));
        return;
    }
    ip->checksum = checksum_changed(ip->checksum, sum_change(ip->length, htons(size)));
    ip->length = htons(size);
}

static uint8_t wire_protocol(const struct tuple *tuple)
{
    bool icmpv6 = tuple->protocol == IPPROTO_ICMP && tuple_family(tuple) == IPV6;

    return icmpv6 ? IPPROTO_ICMPV6 : tuple->protocol;
}

void packet_build(struct packet *packet, struct rte_mbuf *mbuf, const struct tuple *tuple,
                  uint32_t size, uint8_t ttl)
{
    uint8_t *payload = (uint8_t *)mbuf->buf_addr + RTE_PKTMBUF_HEADROOM + sizeof(struct ethernet) +
                       ip_header_size(tuple_family(tuple));

    *packet = (struct packet){.tuple = *tuple, .mbuf = mbuf, .end = payload + size};
    packet_write_header(packet, payload,
                        &(struct ip_fields){.src = &tuple->src,
                                            .dst = &tuple->dst,
                                            .payload_size = size,
                                            .protocol = wire_protocol(tuple),
                                            .ttl = ttl,
                                            .dont_fragment = true});
    packet_reframe(packet);
}

static int checksum_offset(const struct packet *packet)
{
    switch (packet->protocol) {
    case IPPROTO_TCP:
        return offsetof(struct tcp, checksum);
    case IPPROTO_UDP:
    case IPPROTO_UDPLITE:
    case IPPROTO_DCCP:
        return offsetof(struct udp, checksum);
    default:
        return packet_is_icmp(packet) ? (int)offsetof(struct icmp_header, checksum) : -1;
    }
}

any_u16 *packet_checksum(const struct packet *packet)
{
    int offset = checksum_offset(packet) - packet->fragment_offset;

    if (offset < 0 || offset + 2 > packet->end - packet->payload)
        return NULL;
    return (any_u16 *)(packet->payload + offset);
}

void packet_seal(struct packet *packet)
{
    any_u16 *checksum = (any_u16 *)(packet->payload + checksum_offset(packet));

    *checksum = 0;
    *checksum = checksum_of(packet_transport_sum(packet));
    if (!*checksum && packet->protocol == IPPROTO_UDP)
        *checksum = 0xffff;
}

void packet_build_tcp(struct packet *packet, struct rte_mbuf *mbuf, const struct tuple *tuple,
                      const struct segment *segment)
{
    unsigned header_size =
        sizeof(struct tcp) + (segment->options ? tcp_options_size(segment->options) : 0);

    packet_build(packet, mbuf, tuple, header_size + segment->data_size, DEFAULT_TTL);
    packet->kind = KIND_TCP;
    packet->trackable = true;

    struct tcp *tcp = packet_tcp(packet);
    be32 words[] = {
        htonl((uint32_t)ntohs(tuple->src_port) << 16 | ntohs(tuple->dst_port)),
        htonl(segment->seq),
        htonl(segment->ack),
        htonl(header_size << 26 | (uint32_t)segment->flags << 16 | segment->window),
        0,
    };
    uint64_t sum = packet_pseudo_sum(packet);

    for (size_t i = 0; i < RTE_DIM(words); i++) {
        ((any_u32 *)tcp)[i] = words[i];
        sum += words[i];
    }
    if (segment->options)
        sum += tcp_options_write(segment->options, tcp->options);
    if (segment->data_size) {
        memcpy(packet->payload + header_size, segment->data, segment->data_size);
        sum += sum_bytes(segment->data, segment->data_size);
    }
    tcp->checksum = checksum_of(sum);
}

void packet_build_error(struct packet *packet, struct rte_mbuf *mbuf, const struct addr *src,
                        const struct packet *offender, enum icmp_complaint complaint, uint32_t mtu)
{
    static const struct icmp_header headers[FAMILIES][3] = {
        [IPV4] = {[COMPLAINT_TTL] = {.type = ICMP4_TIME_EXCEEDED},
                  [COMPLAINT_TOO_BIG] = {.type = ICMP4_UNREACHABLE, .code = 4},
                  [COMPLAINT_PORT] = {.type = ICMP4_UNREACHABLE, .code = 3}},
        [IPV6] = {[COMPLAINT_TTL] = {.type = ICMP6_TIME_EXCEEDED},
                  [COMPLAINT_TOO_BIG] = {.type = ICMP6_TOO_BIG},
                  [COMPLAINT_PORT] = {.type = ICMP6_UNREACHABLE, .code = 4}},
    };
    enum family family = offender->family;
    struct tuple tuple = {*src, packet_src(offender), .protocol = IPPROTO_ICMP};
    size_t room = icmp_error_room(family) - sizeof(struct icmp_header);
    size_t quoted = RTE_MIN(room, (size_t)(offender->end - offender->ip));

    packet_build(packet, mbuf, &tuple, sizeof(struct icmp_header) + quoted, DEFAULT_TTL);
    *packet_icmp(packet) = headers[family][complaint];
    packet_icmp(packet)->word = htonl(mtu);
    memcpy(packet_icmp(packet) + 1, offender->ip, quoted);
    packet_seal(packet);
}

void packet_reflect_echo(struct packet *packet)
{
    struct icmp_header reply = {.type =
                                    packet->family == IPV4 ? ICMP4_ECHO_REPLY : ICMP6_ECHO_REPLY};

    packet->tuple = tuple_reversed(&packet->tuple);
    packet->kind = KIND_ECHO_REPLY;
    packet_write_header(packet, packet->payload,
                        &(struct ip_fields){.src = &packet->tuple.src,
                                            .dst = &packet->tuple.dst,
                                            .payload_size = packet_payload_size(packet),
                                            .protocol = packet->protocol,
                                            .ttl = DEFAULT_TTL,
                                            .tos = packet_tos(packet) & ~IP_ECN_MASK,
                                            .id = ntohs(packet_ipv4(packet)->id)});
    packet_reframe(packet);
    packet_change_checksum(packet, sum_replace(packet->payload, &reply, 2));
}

unsigned tunnel_overhead(enum family family, bool gue)
{
    return ip_header_size(family) + (gue ? sizeof(struct udp) + GUE_HEADER_SIZE : 0);
}

void packet_encapsulate(struct packet *packet, const struct tuple *tunnel, bool dont_fragment,
                        uint16_t id)
{
    uint8_t inner = packet->family == IPV4 ? IPPROTO_IPIP : IPPROTO_IPV6;
    unsigned shim = tunnel->dst_port ? sizeof(struct udp) + GUE_HEADER_SIZE : 0;

    packet_write_header(packet, packet->ip - shim,
                        &(struct ip_fields){.src = &tunnel->src,
                                            .dst = &tunnel->dst,
                                            .payload_size = packet->size + shim,
                                            .protocol = shim ? IPPROTO_UDP : inner,
                                            .ttl = DEFAULT_TTL,
                                            .tos = packet_tos(packet),
                                            .dont_fragment = dont_fragment,
                                            .id = id});
    packet->tuple = *tunnel;
    packet->kind = KIND_OTHER;
    packet_reframe(packet);
    if (!shim)
        return;

    struct udp *udp = (struct udp *)packet->payload;

    *udp = (struct udp){tunnel->src_port, tunnel->dst_port, htons(packet_payload_size(packet)), 0};
    memcpy(udp + 1, (uint8_t[GUE_HEADER_SIZE]){0, inner}, GUE_HEADER_SIZE);
    /* IPv4 needs no checksum, and the inner packet has its own. */
    if (packet->family == IPV6)
        packet_seal(packet);
}
