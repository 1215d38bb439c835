#include "weir/net/dissect.h"

#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <stdio.h>

#include <rte_arp.h>
#include <rte_ip.h>

#include "weir/base/alloc.h"

static uint16_t word_at(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

static void read_transport(struct dissection *dissection, const uint8_t *bytes, size_t size)
{
    enum { FLAGS_AT = offsetof(struct tcphdr, th_flags) };
    uint32_t protocol = dissection->tuple.protocol;

    if (dissection->fragment || (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP) ||
        size < 2 * sizeof(be16))
        return;
    dissection->has_ports = true;
    dissection->tuple.src_port = htons(word_at(bytes));
    dissection->tuple.dst_port = htons(word_at(bytes + sizeof(be16)));
    if (protocol == IPPROTO_TCP && size > FLAGS_AT)
        dissection->tcp_flags = bytes[FLAGS_AT];
}

static void read_ipv4(struct dissection *dissection, const uint8_t *bytes, size_t size)
{
    struct ip ip;

    memcpy(&ip, bytes, sizeof(ip));

    size_t header_size = (size_t)ip.ip_hl * 4;

    dissection->tuple.src = addr_from_ipv4(ip.ip_src.s_addr);
    dissection->tuple.dst = addr_from_ipv4(ip.ip_dst.s_addr);
    dissection->tuple.protocol = ip.ip_p;
    dissection->fragment = ntohs(ip.ip_off) & (IP_MF | IP_OFFMASK);
    if (header_size <= size)
        read_transport(dissection, bytes + header_size, size - header_size);
}

static void read_ipv6(struct dissection *dissection, const uint8_t *bytes, size_t size)
{
    size_t at = sizeof(struct ip6_hdr), length;
    struct ip6_hdr ip;

    memcpy(&ip, bytes, sizeof(ip));
    memcpy(&dissection->tuple.src, &ip.ip6_src, sizeof(struct addr));
    memcpy(&dissection->tuple.dst, &ip.ip6_dst, sizeof(struct addr));
    dissection->tuple.protocol = ip.ip6_nxt;
    while (!dissection->fragment && at + sizeof(struct ip6_ext) <= size) {
        int next = rte_ipv6_get_next_ext(bytes + at, (int)dissection->tuple.protocol, &length);

        if (next < 0)
            break;
        dissection->fragment = dissection->tuple.protocol == IPPROTO_FRAGMENT;
        dissection->tuple.protocol = next;
        at += length;
    }
    if (at <= size)
        read_transport(dissection, bytes + at, size - at);
}

static void read_arp(struct dissection *dissection, const uint8_t *bytes, size_t size __rte_unused)
{
    struct rte_arp_hdr arp;

    memcpy(&arp, bytes, sizeof(arp));
    dissection->tuple.src = addr_from_ipv4(arp.arp_data.arp_sip);
    dissection->tuple.dst = addr_from_ipv4(arp.arp_data.arp_tip);
}

struct dissection dissect(uint16_t ether_type, const uint8_t *payload, size_t size)
{
    static const struct {
        uint16_t type;
        size_t size;
        void (*read)(struct dissection *dissection, const uint8_t *bytes, size_t size);
    } readers[] = {
        {ETHERTYPE_IP, sizeof(struct ip), read_ipv4},
        {ETHERTYPE_IPV6, sizeof(struct ip6_hdr), read_ipv6},
        {ETHERTYPE_ARP, sizeof(struct rte_arp_hdr), read_arp},
    };
    struct dissection dissection = {.size = size};

    while ((ether_type == ETH_P_8021Q || ether_type == ETH_P_8021AD) && size >= VLAN_TAG_SIZE) {
        if (!dissection.vlan)
            dissection.vlan = word_at(payload) & VLAN_ID_MASK;
        ether_type = word_at(payload + sizeof(be16));
        payload += VLAN_TAG_SIZE;
        size -= VLAN_TAG_SIZE;
    }
    dissection.ether_type = ether_type;
    for (size_t i = 0; i < ARRAY_SIZE(readers); i++) {
        if (readers[i].type == ether_type && size >= readers[i].size) {
            dissection.has_addresses = true;
            readers[i].read(&dissection, payload, size);
        }
    }
    return dissection;
}

struct dissection dissect_frame(const uint8_t *frame, size_t size)
{
    if (size < ETH_HLEN)
        return (struct dissection){0};
    return dissect(word_at(frame + offsetof(struct ether_header, ether_type)), frame + ETH_HLEN,
                   size - ETH_HLEN);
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

    if (dissection->ether_type == ETHERTYPE_ARP)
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
    fprintf(out, ", %zu bytes", ETH_HLEN + dissection->size);
    fclose(out);
    return text;
}
