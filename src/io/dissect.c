#include "weir/io/dissect.h"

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

static void read_transport(struct glance *glance, const uint8_t *bytes, size_t size)
{
    enum { FLAGS_AT = offsetof(struct tcphdr, th_flags) };
    uint32_t protocol = glance->tuple.protocol;

    if (glance->fragment || (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP) ||
        size < 2 * sizeof(be16))
        return;
    glance->has_ports = true;
    glance->tuple.src_port = htons(word_at(bytes));
    glance->tuple.dst_port = htons(word_at(bytes + sizeof(be16)));
    if (protocol == IPPROTO_TCP && size > FLAGS_AT)
        glance->tcp_flags = bytes[FLAGS_AT];
}

static void read_ipv4(struct glance *glance, const uint8_t *bytes, size_t size)
{
    struct ip ip;

    memcpy(&ip, bytes, sizeof(ip));

    size_t header_size = (size_t)ip.ip_hl * 4;

    glance->tuple.src = addr_from_ipv4(ip.ip_src.s_addr);
    glance->tuple.dst = addr_from_ipv4(ip.ip_dst.s_addr);
    glance->tuple.protocol = ip.ip_p;
    glance->fragment = ntohs(ip.ip_off) & (IP_MF | IP_OFFMASK);
    if (header_size <= size)
        read_transport(glance, bytes + header_size, size - header_size);
}

static void read_ipv6(struct glance *glance, const uint8_t *bytes, size_t size)
{
    size_t at = sizeof(struct ip6_hdr), length;
    struct ip6_hdr ip;

    memcpy(&ip, bytes, sizeof(ip));
    memcpy(&glance->tuple.src, &ip.ip6_src, sizeof(struct addr));
    memcpy(&glance->tuple.dst, &ip.ip6_dst, sizeof(struct addr));
    glance->tuple.protocol = ip.ip6_nxt;
    while (!glance->fragment && at + sizeof(struct ip6_ext) <= size) {
        int next = rte_ipv6_get_next_ext(bytes + at, (int)glance->tuple.protocol, &length);

        if (next < 0)
            break;
        glance->fragment = glance->tuple.protocol == IPPROTO_FRAGMENT;
        glance->tuple.protocol = next;
        at += length;
    }
    if (at <= size)
        read_transport(glance, bytes + at, size - at);
}

static void read_arp(struct glance *glance, const uint8_t *bytes, size_t size __rte_unused)
{
    struct rte_arp_hdr arp;

    memcpy(&arp, bytes, sizeof(arp));
    glance->tuple.src = addr_from_ipv4(arp.arp_data.arp_sip);
    glance->tuple.dst = addr_from_ipv4(arp.arp_data.arp_tip);
}

struct glance glance_at(uint16_t ether_type, const uint8_t *payload, size_t size)
{
    static const struct {
        uint16_t type;
        size_t size;
        void (*read)(struct glance *glance, const uint8_t *bytes, size_t size);
    } readers[] = {
        {ETHERTYPE_IP, sizeof(struct ip), read_ipv4},
        {ETHERTYPE_IPV6, sizeof(struct ip6_hdr), read_ipv6},
        {ETHERTYPE_ARP, sizeof(struct rte_arp_hdr), read_arp},
    };
    struct glance glance = {.size = size};

    while ((ether_type == ETH_P_8021Q || ether_type == ETH_P_8021AD) && size >= VLAN_TAG_SIZE) {
        if (!glance.vlan)
            glance.vlan = word_at(payload) & VLAN_ID_MASK;
        ether_type = word_at(payload + sizeof(be16));
        payload += VLAN_TAG_SIZE;
        size -= VLAN_TAG_SIZE;
    }
    glance.ether_type = ether_type;
    for (size_t i = 0; i < ARRAY_SIZE(readers); i++) {
        if (readers[i].type == ether_type && size >= readers[i].size) {
            glance.has_addresses = true;
            readers[i].read(&glance, payload, size);
        }
    }
    return glance;
}

struct glance glance_at_frame(const uint8_t *frame, size_t size)
{
    if (size < ETH_HLEN)
        return (struct glance){0};
    return glance_at(word_at(frame + offsetof(struct ether_header, ether_type)), frame + ETH_HLEN,
                     size - ETH_HLEN);
}

struct glance glance_at_part(const uint8_t *frame, size_t kept, size_t size)
{
    struct glance glance = glance_at_frame(frame, kept);

    glance.size += size - kept;
    return glance;
}

static void print_protocol(FILE *out, const struct glance *glance)
{
    static const char *const names[UINT8_MAX + 1] = {
        [IPPROTO_TCP] = "tcp",   [IPPROTO_UDP] = "udp",      [IPPROTO_ICMP] = "icmp",
        [IPPROTO_IPIP] = "ipip", [IPPROTO_ICMPV6] = "icmp6", [IPPROTO_IPV6] = "ipv6",
    };

    if (glance->ether_type == ETHERTYPE_ARP)
        fputs("arp", out);
    else if (names[glance->tuple.protocol])
        fputs(names[glance->tuple.protocol], out);
    else
        fprintf(out, "protocol %u", glance->tuple.protocol);
}

struct text glance_end(const struct glance *glance, const struct addr *addr, be16 port)
{
    return glance->has_ports ? endpoint_text(addr, ntohs(port)) : addr_text(addr);
}

static void print_packet(FILE *out, const struct glance *glance)
{
    static const char *const flags[] = {"FIN", "SYN", "RST", "PSH", "ACK", "URG", "ECE", "CWR"};
    const struct tuple *tuple = &glance->tuple;

    print_protocol(out, glance);
    fprintf(out, " %s > %s", glance_end(glance, &tuple->src, tuple->src_port).text,
            glance_end(glance, &tuple->dst, tuple->dst_port).text);
    for (size_t bit = 0; bit < ARRAY_SIZE(flags); bit++)
        if (glance->tcp_flags & 1U << bit)
            fprintf(out, " %s", flags[bit]);
    if (glance->fragment)
        fputs(" fragment", out);
}

struct glance_text glance_text(const struct glance *glance)
{
    struct glance_text text = {0};
    FILE *out = fmemopen(text.text, sizeof(text.text) - 1, "w");

    if (!out)
        return text;
    if (glance->vlan)
        fprintf(out, "vlan %u ", glance->vlan);
    if (glance->has_addresses)
        print_packet(out, glance);
    else
        fprintf(out, "ethertype 0x%04x", glance->ether_type);
    fprintf(out, ", %zu bytes", ETH_HLEN + glance->size);
    fclose(out);
    return text;
}
