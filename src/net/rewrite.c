/* Rewrites a packet's addresses, ports and family, and updates its checksums. */
#include "weir/net/rewrite.h"

#include "weir/net/build.h"

static bool is_all_zero(const struct packet *packet)
{
    return packet->mbuf && packet_transport_sum(packet) == 0;
}

void packet_change_checksum(struct packet *packet, int64_t change)
{
    any_u16 *checksum = packet_checksum(packet);

    /* ICMP of nothing but zeros must keep its form of zero, also in a fragment or a quote. */
    if (!checksum || (!change && packet->protocol == IPPROTO_ICMP))
        return;
    if (packet->protocol == IPPROTO_UDP || packet->protocol == IPPROTO_UDPLITE) {
        *checksum = udp_checksum_kept(*checksum, checksum_changed(*checksum, change));
        return;
    }
    *checksum = checksum_changed(*checksum, change);
    /* An echo reply of nothing but zeros is the one message whose checksum is the other zero. */
    if (!*checksum && packet->kind == KIND_ECHO_REPLY && is_all_zero(packet))
        *checksum = 0xffff;
}

/* Returns the change to the pseudo-header. */
static inline int64_t set_addresses(struct packet *packet, const struct addr *src,
                                    const struct addr *dst)
{
    uint8_t *at = ip_addresses(packet->ip, packet->family);

    if (packet->family == IPV6)
        return sum_replace(at, src, sizeof(*src)) +
               sum_replace(at + sizeof(*src), dst, sizeof(*dst));

    struct ipv4 *ip = packet_ipv4(packet);
    int64_t change = sum_replace(at, &src->words[3], sizeof(be32)) +
                     sum_replace(at + sizeof(be32), &dst->words[3], sizeof(be32));

    ip->checksum = checksum_changed(ip->checksum, change);
    return packet->protocol == IPPROTO_ICMP ? 0 : change;
}

void packet_readdress(struct packet *packet, const struct addr *src, const struct addr *dst)
{
    packet_change_checksum(packet, set_addresses(packet, src, dst));
}

static inline int64_t set_ports(struct packet *packet, const struct tuple *to)
{
    switch (packet->kind) {
    case KIND_TCP:
    case KIND_UDP:
        return sum_replace(packet->payload, &to->src_port, 2 * sizeof(be16));
    case KIND_ECHO_REQUEST:
        return sum_replace(&packet_icmp(packet)->id, &to->src_port, sizeof(be16));
    case KIND_ECHO_REPLY:
        return sum_replace(&packet_icmp(packet)->id, &to->dst_port, sizeof(be16));
    default:
        return 0;
    }
}

static int64_t set_echo_type(struct packet *packet)
{
    uint8_t start[] = {icmp_echo_type(packet->family, packet->kind == KIND_ECHO_REPLY),
                       packet_icmp(packet)->code};

    return sum_replace(packet->payload, start, sizeof(start));
}

/* Options and extension headers are left behind (RFC 7915). Returns the change to the checksum. */
static int64_t change_family(struct packet *packet, const struct tuple *to)
{
    bool echo = packet_is_icmp(packet), to_ipv6 = packet->family == IPV4;
    uint64_t before = packet_pseudo_sum(packet);
    uint32_t size = packet_payload_size(packet);

    packet_write_header(
        packet, packet->payload,
        &(struct ip_fields){.src = &to->src,
                            .dst = &to->dst,
                            .payload_size = size,
                            .protocol = echo && to_ipv6 ? IPPROTO_ICMPV6 : to->protocol,
                            .ttl = *ip_ttl(packet->ip, packet->family),
                            .tos = packet_tos(packet),
                            .dont_fragment = translated_dont_fragment(size + sizeof(struct ipv4))});
    if (packet->mbuf)
        packet_reframe(packet);
    return sum_change(before, packet_pseudo_sum(packet)) + (echo ? set_echo_type(packet) : 0);
}

/* The checksum ends where the UDP length does, which may be before the datagram. */
static void seal_udp(const struct packet *packet)
{
    struct packet covered = *packet;

    covered.size = packet_header_size(packet) + ntohs(((struct udp *)packet->payload)->length);
    packet_seal(&covered);
}

void packet_rewrite(struct packet *packet, const struct tuple *to)
{
    bool crosses = tuple_family(to) != packet->family;
    int64_t change =
        crosses ? change_family(packet, to) : set_addresses(packet, &to->src, &to->dst);

    change += set_ports(packet, to);
    packet->tuple = *to;
    packet_change_checksum(packet, change);
    /* IPv6 does not let UDP go without a checksum. */
    if (crosses && packet->family == IPV6 && packet->kind == KIND_UDP && packet->mbuf &&
        !((struct udp *)packet->payload)->checksum)
        seal_udp(packet);
}

/* Replaces one 16-bit word of an IPv4 header. */
static void set_ipv4_word(struct ipv4 *ip, void *word, be16 value)
{
    ip->checksum = checksum_changed(ip->checksum, sum_replace(word, &value, sizeof(value)));
}

void packet_decrement_ttl(struct packet *packet)
{
    struct ipv4 *ip = packet_ipv4(packet);

    if (packet->family == IPV4)
        set_ipv4_word(ip, &ip->ttl, htons((ip->ttl - 1) << 8 | ip->protocol));
    else
        packet_ipv6(packet)->hop_limit--;
}

void packet_set_ecn(struct packet *packet, uint8_t ecn)
{
    struct ipv4 *ip = packet_ipv4(packet);
    uint8_t change = (packet_tos(packet) & IP_ECN_MASK) ^ ecn;

    if (packet->family == IPV4)
        set_ipv4_word(ip, ip, htons(ip->version_length << 8 | (ip->tos ^ change)));
    else
        packet_ipv6(packet)->version_flow ^= htonl((uint32_t)change << 20);
}

void packet_set_ipv4_id(struct packet *packet, uint16_t id)
{
    set_ipv4_word(packet_ipv4(packet), packet->ip + offsetof(struct ipv4, id), htons(id));
}

void packet_allow_fragments(struct packet *packet)
{
    struct ipv4 *ip = packet_ipv4(packet);

    set_ipv4_word(ip, packet->ip + offsetof(struct ipv4, fragment),
                  ip->fragment & ~htons(IPV4_DONT_FRAGMENT));
}
