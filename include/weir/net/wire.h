/* Headers as they lie in a frame, at any alignment. */
#pragma once

#include "weir/net/address.h"

#define PACKED __attribute__((packed))

typedef uint16_t any_u16 __attribute__((aligned(1)));
typedef uint32_t any_u32 __attribute__((aligned(1)));
typedef uint64_t any_u64 __attribute__((aligned(1)));

enum { ETHER_IPV4 = 0x0800, ETHER_ARP = 0x0806, ETHER_VLAN = 0x8100, ETHER_IPV6 = 0x86dd };
enum { ETHER_QINQ = 0x88a8, VLAN_TAG_SIZE = 4, VLAN_ID_MASK = 0xfff };

struct ethernet {
    struct mac dst, src;
    be16 type;
} PACKED;

enum { IPV4_DONT_FRAGMENT = 0x4000, IPV4_MORE_FRAGMENTS = 0x2000, IPV4_OFFSET_MASK = 0x1fff };
enum { IPV4_PLAIN_HEADER = 0x45, IPV4_USUAL_MIN_MTU = 576, IPV6_MIN_MTU = 1280 };
enum { GUE_HEADER_SIZE = 4 };
/* So many IPv6 addresses in an advert fit the least MTU. */
enum { VRRP_PROTOCOL = 112, VRRP_ADDRESSES_MAX = 64, VRRP_PASSWORD_SIZE = 8 };
enum { IP_LENGTH_MAX = 65535, IP_ECN_MASK = 3, IP_ECN_CONGESTED = 3, DEFAULT_TTL = 64 };

struct ipv4 {
    uint8_t version_length, tos;
    be16 length, id, fragment;
    uint8_t ttl, protocol;
    be16 checksum;
    be32 src, dst;
} PACKED;

struct ipv6 {
    be32 version_flow;
    be16 payload_length;
    uint8_t next_header, hop_limit;
    uint8_t src[16], dst[16];
} PACKED;

struct ipv6_fragment {
    uint8_t next_header, reserved;
    be16 offset; /* in bytes, with "more" as the lowest bit */
    be32 id;
} PACKED;

enum {
    TCP_FIN = 0x01,
    TCP_SYN = 0x02,
    TCP_RST = 0x04,
    TCP_PSH = 0x08,
    TCP_ACK = 0x10,
    TCP_URG = 0x20,
    TCP_ECE = 0x40,
    TCP_CWR = 0x80,
    TCP_CONTROL = TCP_FIN | TCP_SYN | TCP_RST | TCP_ACK,
};

struct tcp {
    be16 src_port, dst_port;
    be32 seq, ack;
    uint8_t offset, flags;
    be16 window, checksum, urgent;
    uint8_t options[];
} PACKED;

struct udp {
    be16 src_port, dst_port, length, checksum;
} PACKED;

enum {
    ICMP4_ECHO_REPLY = 0,
    ICMP4_UNREACHABLE = 3,
    ICMP4_SOURCE_QUENCH = 4,
    ICMP4_REDIRECT = 5,
    ICMP4_ECHO_REQUEST = 8,
    ICMP4_TIME_EXCEEDED = 11,
    ICMP4_PARAMETER_PROBLEM = 12,
    ICMP6_UNREACHABLE = 1,
    ICMP6_TOO_BIG = 2,
    ICMP6_TIME_EXCEEDED = 3,
    ICMP6_PARAMETER_PROBLEM = 4,
    ICMP6_ECHO_REQUEST = 128,
    ICMP6_ECHO_REPLY = 129,
    ICMP6_LISTENER_QUERY = 130,
    ICMP6_LISTENER_REPORT = 131,
    ICMP6_LISTENER_DONE = 132,
    ICMP6_SOLICITATION = 135,
    ICMP6_ADVERTISEMENT = 136,
    ICMP6_REDIRECT = 137,
    ICMP6_LISTENER_REPORT_V2 = 143,
    ICMP6_MULTICAST_ROUTER_ADVERTISEMENT = 151,
};

struct icmp_header {
    uint8_t type, code;
    be16 checksum;
    union {
        be16 id;
        be32 word;
    } PACKED;
} PACKED;

static inline unsigned ip_header_size(enum family family)
{
    return family == IPV4 ? sizeof(struct ipv4) : sizeof(struct ipv6);
}

static inline unsigned addr_size(enum family family)
{
    return family == IPV4 ? 4 : 16;
}

/* The bytes of an address that a header holds. */
static inline const uint8_t *addr_wire(const struct addr *addr, enum family family)
{
    return addr->bytes + sizeof(*addr) - addr_size(family);
}

/* For a constant family. Unlike addr_from_ipv4(), it leaves the compiler knowing the family. */
static inline struct addr addr_of_wire(const void *wire, enum family family)
{
    const any_u64 *halves = wire;

    if (family == IPV6)
        return (struct addr){.halves = {halves[0], halves[1]}};
    return (struct addr){
        .halves = {0, htobe64(0xffffULL << 32) | (uint64_t) * (const any_u32 *)wire << IPV4_SHIFT}};
}

/* The source address, which the destination follows. */
static inline uint8_t *ip_addresses(uint8_t *ip, enum family family)
{
    return ip + ip_header_size(family) - 2 * (size_t)addr_size(family);
}

static inline uint8_t *ip_ttl(uint8_t *ip, enum family family)
{
    return family == IPV4 ? &((struct ipv4 *)ip)->ttl : &((struct ipv6 *)ip)->hop_limit;
}

static inline uint8_t *ip_protocol(uint8_t *ip, enum family family)
{
    return family == IPV4 ? &((struct ipv4 *)ip)->protocol : &((struct ipv6 *)ip)->next_header;
}

static inline be16 ether_type(enum family family)
{
    return htons(family == IPV4 ? ETHER_IPV4 : ETHER_IPV6);
}

/* For an IPv6 multicast address. */
static inline struct mac mac_of_group(const struct addr *group)
{
    const uint8_t *low = group->bytes + 12;

    return (struct mac){{0x33, 0x33, low[0], low[1], low[2], low[3]}};
}

static inline uint8_t icmp_echo_type(enum family family, bool reply)
{
    if (family == IPV4)
        return reply ? ICMP4_ECHO_REPLY : ICMP4_ECHO_REQUEST;
    return reply ? ICMP6_ECHO_REPLY : ICMP6_ECHO_REQUEST;
}

static inline unsigned tcp_header_size(const struct tcp *tcp)
{
    return (tcp->offset >> 4) * 4u;
}

/* Whether a segment of `size` bytes holds the header that it claims. */
static inline bool tcp_header_fits(const struct tcp *tcp, uint32_t size)
{
    return tcp_header_size(tcp) >= sizeof(*tcp) && tcp_header_size(tcp) <= size;
}

/* Sequence numbers, timestamps and 32-bit times compare around their wrap. */
static inline bool serial_after(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) > 0;
}

static inline bool serial_near(uint32_t a, uint32_t b, uint32_t reach)
{
    return a - b + reach <= 2 * reach;
}

static inline bool serial_between(uint32_t value, uint32_t first, uint32_t last)
{
    return value - first <= last - first;
}
