/* Reads a frame's addresses, ports and flags, and describes them in words. */
#include "weir/net/dissect.h"

#include <stdio.h>

#include <rte_arp.h>
#include <rte_ip.h>

#include "weir/base/alloc.h"

static void read_numbers(struct dissection *dissection, const struct tcp *tcp, ptrdiff_t length)
{
    dissection->has_numbers = true;
    dissection->seq = ntohl(tcp->seq);
    dissection->ack = ntohl(tcp->ack);
    dissection->window = ntohs(tcp->window);
    dissection->data_size = RTE_MAX(length - (ptrdiff_t)tcp_header_size(tcp), (ptrdiff_t)0);
}

/* `length` is by the IP header, since the frame may be padded or cut short. */
static void read_transport(struct dissection *dissection, const uint8_t *bytes, size_t size,
                           ptrdiff_t length)
{
    const struct tcp *tcp = (const struct tcp *)bytes;
    uint32_t protocol = dissection->tuple.protocol;

    if (dissection->fragment || (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP) ||
        size < 2 * sizeof(be16))
        return;
    dissection->has_ports = true;
    dissection->tuple.src_port = tcp->src_port;
    dissection->tuple.dst_port = tcp->dst_port;
    if (protocol == IPPROTO_TCP && size > offsetof(struct tcp, flags))
        dissection->tcp_flags = tcp->flags;
    if (protocol == IPPROTO_TCP && size >= sizeof(*tcp))
        read_numbers(dissection, tcp, length);
}

static void read_addresses(struct dissection *dissection, const void *src, const void *dst,
                           enum family family)
{
    dissection->has_addresses = true;
    dissection->tuple.src = addr_of_wire(src, family);
    dissection->tuple.dst = addr_of_wire(dst, family);
}

static void read_ipv4(struct dissection *dissection, const uint8_t *bytes, size_t size)
{
    const struct ipv4 *ip = (const struct ipv4 *)bytes;
    size_t header_size = (ip->version_length & 0xf) * (size_t)4;

    read_addresses(dissection, &ip->src, &ip->dst, IPV4);
    dissection->tuple.protocol = ip->protocol;
    dissection->fragment = ntohs(ip->fragment) & (IPV4_MORE_FRAGMENTS | IPV4_OFFSET_MASK);
    if (header_size <= size)
        read_transport(dissection, bytes + header_size, size - header_size,
                       ntohs(ip->length) - (ptrdiff_t)header_size);
}

static void read_ipv6(struct dissection *dissection, const uint8_t *bytes, size_t size)
{
    const struct ipv6 *ip = (const struct ipv6 *)bytes;
    size_t at = sizeof(*ip), length;

    read_addresses(dissection, ip->src, ip->dst, IPV6);
    dissection->tuple.protocol = ip->next_header;
    /* An extension header starts with a byte for the next one's type and one for its length. */
    while (!dissection->fragment && at + 2 <= size) {
        int next = rte_ipv6_get_next_ext(bytes + at, (int)dissection->tuple.protocol, &length);

        if (next < 0)
            break;
        dissection->fragment = dissection->tuple.protocol == IPPROTO_FRAGMENT;
        dissection->tuple.protocol = next;
        at += length;
    }
    if (at <= size)
        read_transport(dissection, bytes + at, size - at,
                       ntohs(ip->payload_length) - (ptrdiff_t)(at - sizeof(*ip)));
}

struct dissection dissect(uint16_t type, const uint8_t *payload, size_t size)
{
    struct dissection dissection = {.size = size};

    while ((type == ETHER_VLAN || type == ETHER_QINQ) && size >= VLAN_TAG_SIZE) {
        const any_u16 *tag = (const any_u16 *)payload;

        if (!dissection.vlan)
            dissection.vlan = ntohs(tag[0]) & VLAN_ID_MASK;
        type = ntohs(tag[1]);
        payload += VLAN_TAG_SIZE;
        size -= VLAN_TAG_SIZE;
    }
    dissection.ether_type = type;
    if (type == ETHER_IPV4 && size >= sizeof(struct ipv4))
        read_ipv4(&dissection, payload, size);
    else if (type == ETHER_IPV6 && size >= sizeof(struct ipv6))
        read_ipv6(&dissection, payload, size);
    else if (type == ETHER_ARP && size >= sizeof(struct rte_arp_hdr))
        read_addresses(&dissection, payload + offsetof(struct rte_arp_hdr, arp_data.arp_sip),
                       payload + offsetof(struct rte_arp_hdr, arp_data.arp_tip), IPV4);
    return dissection;
}

struct dissection dissect_frame(const uint8_t *frame, size_t size)
{
    const struct ethernet *ethernet = (const struct ethernet *)frame;

    if (size < sizeof(*ethernet))
        return (struct dissection){0};
    return dissect(ntohs(ethernet->type), frame + sizeof(*ethernet), size - sizeof(*ethernet));
}

struct dissection dissect_part(const uint8_t *frame, size_t kept, size_t size)
{
    struct dissection dissection = dissect_frame(frame, kept);

    dissection.size += size - kept;
    return dissection;
}

static void print_protocol(FILE *out, const struct dissection *dissection)
{
    static const char *const names[UINT8_MAX + 1] = {
        [IPPROTO_TCP] = "tcp",   [IPPROTO_UDP] = "udp",      [IPPROTO_ICMP] = "icmp",
        [IPPROTO_IPIP] = "ipip", [IPPROTO_ICMPV6] = "icmp6", [IPPROTO_IPV6] = "ipv6",
    };

    if (dissection->ether_type == ETHER_ARP)
        fputs("arp", out);
    else if (names[dissection->tuple.protocol])
        fputs(names[dissection->tuple.protocol], out);
    else
        fprintf(out, "protocol %u", dissection->tuple.protocol);
}

struct text dissection_end(const struct dissection *dissection, const struct addr *addr, be16 port)
{
    return dissection->has_ports ? endpoint_text(addr, ntohs(port)) : addr_text(addr);
}

static void print_packet(FILE *out, const struct dissection *dissection)
{
    static const char *const flags[] = {"FIN", "SYN", "RST", "PSH", "ACK", "URG", "ECE", "CWR"};
    const struct tuple *tuple = &dissection->tuple;

    print_protocol(out, dissection);
    fprintf(out, " %s > %s", dissection_end(dissection, &tuple->src, tuple->src_port).text,
            dissection_end(dissection, &tuple->dst, tuple->dst_port).text);
    for (size_t bit = 0; bit < ARRAY_SIZE(flags); bit++)
        if (dissection->tcp_flags & 1U << bit)
            fprintf(out, " %s", flags[bit]);
    if (dissection->fragment)
        fputs(" fragment", out);
}

static void print_numbers(FILE *out, const struct dissection *dissection)
{
    fprintf(out, ", seq %u", dissection->seq);
    if (dissection->tcp_flags & TCP_ACK)
        fprintf(out, " ack %u", dissection->ack);
    fprintf(out, " win %u len %u", dissection->window, dissection->data_size);
}

struct dissection_text dissection_text(const struct dissection *dissection)
{
    struct dissection_text text = {0};
    FILE *out = fmemopen(text.text, sizeof(text.text) - 1, "w");

    if (!out)
        return text;
    if (dissection->vlan)
        fprintf(out, "vlan %u ", dissection->vlan);
    if (dissection->has_addresses)
        print_packet(out, dissection);
    else
        fprintf(out, "ethertype 0x%04x", dissection->ether_type);
    fprintf(out, ", %zu bytes", sizeof(struct ethernet) + dissection->size);
    if (dissection->has_numbers)
        print_numbers(out, dissection);
    fclose(out);
    return text;
}
