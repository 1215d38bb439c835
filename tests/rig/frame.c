/* Builds frames from packet specs, and parses them back. */
#include "frame.h"

#include <stdio.h>
#include <stdlib.h>

#include <rte_common.h>

#include "weir/base/alloc.h"

enum { LINK = sizeof(struct ethernet), GUE_SIZE = 4, QUOTE_MAX = 128 };

void frame_copy(struct frame *to, const struct frame *from)
{
    memcpy(to, from, offsetof(struct frame, bytes) + from->size);
}

struct frame *frames_add(struct frames *frames, const struct frame *frame)
{
    if (frames->count == frames->room) {
        frames->room = 2 * frames->room + 8;
        frames->items = xreallocarray(frames->items, frames->room, sizeof(*frame));
    }
    frame_copy(&frames->items[frames->count], frame);
    return &frames->items[frames->count++];
}

void frame_print(const char *title, const struct frame *frame)
{
    fprintf(stderr, "%s, %u bytes on device %u:", title, frame->size, frame->device);
    for (unsigned i = 0; i < RTE_MIN(frame->size, 160u); i++)
        fprintf(stderr, "%s%02x", i % 4 == 2 ? " " : "", frame->bytes[i]);
    fputc('\n', stderr);
}

/* RFC 1071, the slow way. */
static uint32_t add_up(uint32_t sum, const uint8_t *at, unsigned size)
{
    for (unsigned i = 0; i < size; i++)
        sum += i % 2 ? at[i] : at[i] << 8;
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return sum;
}

static uint16_t transport_sum(const struct tuple *tuple, const uint8_t *at, unsigned size)
{
    enum family family = tuple_family(tuple);
    uint32_t pseudo =
        add_up(size + protocol_on_wire(tuple), addr_wire(&tuple->src, family), addr_size(family));

    pseudo = add_up(pseudo, addr_wire(&tuple->dst, family), addr_size(family));
    return add_up(protocol_on_wire(tuple) == IPPROTO_ICMP ? 0 : pseudo, at, size);
}

uint8_t echo_type(enum family family, bool reply)
{
    return family == IPV6 ? ICMP6_ECHO_REQUEST + reply : reply ? 0 : ICMP4_ECHO_REQUEST;
}

static bool is_echo(const struct packet_spec *spec, bool reply)
{
    return spec->type == echo_type(tuple_family(&spec->tuple), reply);
}

static unsigned write_transport_header(uint8_t *at, const struct packet_spec *spec)
{
    const struct tuple *tuple = &spec->tuple;
    unsigned tcp_size = sizeof(struct tcp) + RTE_ALIGN_CEIL(spec->options_size, 4);
    uint32_t word = is_echo(spec, false)  ? (uint32_t)ntohs(tuple->src_port) << 16
                    : is_echo(spec, true) ? (uint32_t)ntohs(tuple->dst_port) << 16
                                          : spec->word;

    switch (is_fragment(spec) ? IPPROTO_NONE : tuple->protocol) {
    case IPPROTO_TCP:
        *(struct tcp *)at = (struct tcp){tuple->src_port,
                                         tuple->dst_port,
                                         htonl(spec->seq),
                                         htonl(spec->ack),
                                         tcp_size << 2,
                                         spec->flags,
                                         .window = htons(spec->window),
                                         .urgent = htons(spec->urgent)};
        memcpy(at + sizeof(struct tcp), spec->options, tcp_size - sizeof(struct tcp));
        return tcp_size;
    case IPPROTO_UDP:
        *(struct udp *)at = (struct udp){tuple->src_port, tuple->dst_port,
                                         htons(sizeof(struct udp) + spec->data_size), 0};
        return sizeof(struct udp);
    case IPPROTO_ICMP:
        *(struct icmp_header *)at =
            (struct icmp_header){spec->type, spec->code, .word = htonl(word)};
        return sizeof(struct icmp_header);
    default:
        return 0;
    }
}

static void seal_transport(const struct tuple *tuple, uint8_t *at, unsigned size)
{
    bool udp = tuple->protocol == IPPROTO_UDP;
    unsigned place = udp                              ? offsetof(struct udp, checksum)
                     : tuple->protocol == IPPROTO_TCP ? offsetof(struct tcp, checksum)
                                                      : offsetof(struct icmp_header, checksum);

    if (place + sizeof(be16) > size)
        return;
    put_number(at + place, 2, 0);

    uint16_t checksum = ~transport_sum(tuple, at, size);

    put_number(at + place, 2, udp && !checksum ? 0xffff : checksum);
}

static unsigned write_transport(uint8_t *at, const struct packet_spec *spec)
{
    unsigned header = write_transport_header(at, spec), size = header + spec->data_size;

    for (unsigned i = 0; i < spec->data_size; i++)
        at[header + i] = spec->data ? spec->data[i] : i % 251;
    if (header && !spec->no_checksum)
        seal_transport(&spec->tuple, at, size);
    return size;
}

static unsigned write_ipv4(uint8_t *ip, const struct packet_spec *spec, uint8_t ttl)
{
    unsigned header = sizeof(struct ipv4) + spec->padding;
    unsigned size = header + write_transport(ip + header, spec);
    uint16_t fragment = spec->offset / 8 | (spec->more ? IPV4_MORE_FRAGMENTS : 0) |
                        (spec->may_fragment ? 0 : IPV4_DONT_FRAGMENT);

    *(struct ipv4 *)ip = (struct ipv4){.version_length = 0x40 | header / 4,
                                       .tos = spec->tos,
                                       .length = htons(size),
                                       .id = htons(spec->id),
                                       .fragment = htons(fragment),
                                       .ttl = ttl,
                                       .protocol = spec->tuple.protocol,
                                       .src = spec->tuple.src.words[3],
                                       .dst = spec->tuple.dst.words[3]};
    /* A router alert, which every fragment repeats, and an empty route record, which none does. */
    for (unsigned at = sizeof(struct ipv4); at < header; at += 8)
        memcpy(ip + at, (uint8_t[]){148, 4, 0, 0, 1, 7, 3, 4}, 8);
    return size;
}

static unsigned write_ipv6(uint8_t *ip, const struct packet_spec *spec, uint8_t ttl)
{
    struct ipv6 *header = (struct ipv6 *)ip;
    uint8_t *link = &header->next_header, *at = ip + sizeof(*header);

    *header = (struct ipv6){htonl(6u << 28 | spec->tos << 20), .hop_limit = ttl};
    memcpy(header->src, &spec->tuple.src, sizeof(header->src));
    memcpy(header->dst, &spec->tuple.dst, sizeof(header->dst));
    if (spec->padding) {
        *link = spec->padding == 8 ? IPPROTO_HOPOPTS : IPPROTO_DSTOPTS;
        link = memset(at, 0, spec->padding);
        link[1] = spec->padding / 8 - 1;
        at += spec->padding;
    }
    if (is_fragment(spec)) {
        *link = IPPROTO_FRAGMENT;
        *(struct ipv6_fragment *)at =
            (struct ipv6_fragment){0, 0, htons(spec->offset | spec->more), htonl(spec->id)};
        link = at;
        at += sizeof(struct ipv6_fragment);
    }
    *link = protocol_on_wire(&spec->tuple);
    at += write_transport(at, spec);
    header->payload_length = htons(at - ip - sizeof(*header));
    return at - ip;
}

void frame_seal_header(struct frame *frame)
{
    struct ipv4 *ip = (struct ipv4 *)(frame->bytes + frame_link_size(frame));

    if (frame_type(frame) != ETHER_IPV4)
        return;
    ip->checksum = 0;
    ip->checksum = htons(~add_up(0, (uint8_t *)ip, (ip->version_length & 0xf) * 4));
}

void frame_seal(struct frame *frame)
{
    struct packet_spec spec;

    frame_seal_header(frame);
    if (frame_read(frame, &spec) && spec.transport && !spec.no_checksum)
        seal_transport(&spec.tuple, (uint8_t *)spec.transport,
                       spec.data + spec.data_size - spec.transport);
}

void frame_begin(struct frame *frame, unsigned device, be16 type)
{
    memset(frame, 0, offsetof(struct frame, bytes));
    frame->device = device;
    *(struct ethernet *)frame->bytes =
        (struct ethernet){{{2, 'w', 'e', 'i', 'r', device}}, {{2, 'h', 'o', 's', 't', 0}}, type};
}

void frame_write(struct frame *frame, unsigned device, const struct packet_spec *spec)
{
    enum family family = tuple_family(&spec->tuple);

    frame_begin(frame, device, ether_type(family));
    frame->size = LINK + (family == IPV4 ? write_ipv4 : write_ipv6)(
                             frame->bytes + LINK, spec, spec->ttl ? spec->ttl : DEFAULT_TTL);
    frame_seal_header(frame);
}

void frame_tag(struct frame *frame, uint16_t vlan)
{
    uint8_t *type = frame->bytes + offsetof(struct ethernet, type);

    memmove(type + VLAN_TAG_SIZE, type, frame->size - offsetof(struct ethernet, type));
    put_number(type, VLAN_TAG_SIZE, (uint32_t)ETHER_VLAN << 16 | vlan);
    frame->size += VLAN_TAG_SIZE;
}

/* Each of these returns the size of the headers, or zero. */
static unsigned read_ipv4(struct packet_spec *spec, unsigned present)
{
    const struct ipv4 *ip = (const struct ipv4 *)spec->ip;
    unsigned header = (ip->version_length & 0xf) * 4u, fragment = ntohs(ip->fragment);

    if (header < sizeof(*ip) || header > present)
        return 0;
    spec->tuple =
        (struct tuple){addr_from_ipv4(ip->src), addr_from_ipv4(ip->dst), .protocol = ip->protocol};
    spec->size = ntohs(ip->length);
    spec->ttl = ip->ttl;
    spec->tos = ip->tos;
    spec->id = ntohs(ip->id);
    spec->may_fragment = !(fragment & IPV4_DONT_FRAGMENT);
    spec->more = fragment & IPV4_MORE_FRAGMENTS;
    spec->offset = (fragment & IPV4_OFFSET_MASK) * 8;
    spec->sound = add_up(0, spec->ip, header) == 0xffff;
    return header;
}

static unsigned read_ipv6(struct packet_spec *spec, unsigned present)
{
    const struct ipv6 *ip = (const struct ipv6 *)spec->ip;
    unsigned header = sizeof(*ip), next = ip->next_header;

    memcpy(&spec->tuple.src, ip->src, sizeof(ip->src));
    memcpy(&spec->tuple.dst, ip->dst, sizeof(ip->dst));
    spec->size = header + ntohs(ip->payload_length);
    spec->ttl = ip->hop_limit;
    spec->tos = ntohl(ip->version_flow) >> 20;
    spec->sound = true;
    while (!is_fragment(spec) && header + 8 <= present &&
           (next == IPPROTO_HOPOPTS || next == IPPROTO_DSTOPTS || next == IPPROTO_FRAGMENT)) {
        const uint8_t *at = spec->ip + header;

        if (next == IPPROTO_FRAGMENT) {
            spec->offset = number_at(at + 2, 2) & ~7;
            spec->more = at[3] & 1;
            spec->id = number_at(at + 4, 4);
        }
        header += next == IPPROTO_FRAGMENT ? 8 : (at[1] + 1) * 8;
        next = at[0];
    }
    spec->tuple.protocol = next == IPPROTO_ICMPV6 ? IPPROTO_ICMP : next;
    return header;
}

static unsigned read_tcp(struct packet_spec *spec, const struct tcp *tcp, unsigned present)
{
    spec->seq = ntohl(tcp->seq);
    /* A quote may end after 8 bytes. */
    if (present < sizeof(*tcp) || present < tcp_header_size(tcp) ||
        tcp_header_size(tcp) < sizeof(*tcp))
        return present;
    spec->ack = ntohl(tcp->ack);
    spec->flags = tcp->flags;
    spec->window = ntohs(tcp->window);
    spec->urgent = ntohs(tcp->urgent);
    spec->options_size = tcp_header_size(tcp) - sizeof(*tcp);
    memcpy(spec->options, tcp->options, spec->options_size);
    return tcp_header_size(tcp);
}

static bool read_transport(struct packet_spec *spec, bool whole)
{
    const uint8_t *at = spec->data;
    struct tuple *tuple = &spec->tuple;
    unsigned header = 8, covered = spec->data_size;

    if (covered < header)
        return false;
    spec->transport = at;
    if (tuple->protocol == IPPROTO_ICMP) {
        spec->type = at[0];
        spec->code = at[1];
        spec->word = number_at(at + 4, 4);
        tuple->src_port = is_echo(spec, false) ? htons(spec->word >> 16) : 0;
        tuple->dst_port = is_echo(spec, true) ? htons(spec->word >> 16) : 0;
    } else {
        tuple->src_port = ((const struct udp *)at)->src_port;
        tuple->dst_port = ((const struct udp *)at)->dst_port;
    }
    if (tuple->protocol == IPPROTO_TCP)
        header = read_tcp(spec, (const struct tcp *)at, covered);
    if (tuple->protocol == IPPROTO_UDP)
        spec->no_checksum = !((const struct udp *)at)->checksum;
    if (spec->no_checksum)
        spec->sound &= tuple_family(tuple) == IPV4 || !whole;
    else if (whole)
        spec->sound &= transport_sum(tuple, at, covered) == 0xffff;
    spec->data += header;
    spec->data_size -= header;
    return true;
}

bool packet_spec_read(struct packet_spec *spec, const uint8_t *ip, unsigned size)
{
    enum family family = size && ip[0] >> 4 == 4 ? IPV4 : IPV6;

    *spec = (struct packet_spec){.ip = ip};
    if (size < ip_header_size(family))
        return false;

    unsigned header = (family == IPV4 ? read_ipv4 : read_ipv6)(spec, size);
    unsigned protocol = spec->tuple.protocol;

    if (!header || header > RTE_MIN(size, spec->size) || addr_family(&spec->tuple.src) != family ||
        addr_family(&spec->tuple.dst) != family)
        return false;
    spec->data = ip + header;
    spec->data_size = RTE_MIN(size, spec->size) - header;
    if (is_fragment(spec) ||
        (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP && protocol != IPPROTO_ICMP))
        return true;
    return read_transport(spec, size >= spec->size);
}

unsigned frame_link_size(const struct frame *frame)
{
    return number_at(frame->bytes + LINK - 2, 2) == ETHER_VLAN ? LINK + VLAN_TAG_SIZE : LINK;
}

unsigned frame_type(const struct frame *frame)
{
    if (frame->size < LINK || frame->size < frame_link_size(frame))
        return 0;
    return number_at(frame->bytes + frame_link_size(frame) - 2, 2);
}

bool frame_read(const struct frame *frame, struct packet_spec *spec)
{
    return (frame_type(frame) == ETHER_IPV4 || frame_type(frame) == ETHER_IPV6) &&
           packet_spec_read(spec, frame->bytes + frame_link_size(frame),
                            frame->size - frame_link_size(frame));
}

bool packet_spec_is_error(const struct packet_spec *spec)
{
    if (spec->tuple.protocol != IPPROTO_ICMP || is_fragment(spec))
        return false;
    if (tuple_family(&spec->tuple) == IPV6)
        return spec->type >= ICMP6_UNREACHABLE && spec->type <= ICMP6_PARAMETER_PROBLEM;
    return spec->type == ICMP4_UNREACHABLE || spec->type == ICMP4_TIME_EXCEEDED ||
           spec->type == ICMP4_PARAMETER_PROBLEM;
}

bool packet_spec_inner(const struct packet_spec *spec, struct packet_spec *inner)
{
    unsigned protocol = is_fragment(spec) ? IPPROTO_NONE : spec->tuple.protocol;

    if (protocol == IPPROTO_UDP && spec->tuple.dst_port == htons(GUE_PORT))
        return spec->data_size > GUE_SIZE &&
               packet_spec_read(inner, spec->data + GUE_SIZE, spec->data_size - GUE_SIZE);
    return (protocol == IPPROTO_IPIP || protocol == IPPROTO_IPV6 || packet_spec_is_error(spec)) &&
           packet_spec_read(inner, spec->data, spec->data_size);
}

bool packet_spec_is_sound(const struct packet_spec *spec)
{
    struct packet_spec inner;

    /* A quoted datagram that had no checksum cannot be given one. */
    return spec->sound && (!packet_spec_inner(spec, &inner) || inner.sound ||
                           (inner.no_checksum && packet_spec_is_error(spec)));
}

struct packet_spec packet_spec_error(const struct packet_spec *offender)
{
    bool ipv4 = tuple_family(&offender->tuple) == IPV4;

    return (struct packet_spec){
        .tuple = {offender->tuple.dst, offender->tuple.src, .protocol = IPPROTO_ICMP},
        .type = ipv4 ? ICMP4_TIME_EXCEEDED : ICMP6_TIME_EXCEEDED,
        .data = offender->ip,
        .data_size = RTE_MIN(offender->size, (unsigned)QUOTE_MAX)};
}

void packet_spec_add_option(struct packet_spec *spec, uint8_t kind, unsigned size, uint32_t first,
                            uint32_t second)
{
    uint8_t *at = spec->options + spec->options_size;

    if (spec->options_size + 2 + size > TCP_OPTIONS_MAX)
        return;
    at[0] = kind;
    if (kind == OPTION_NOP) {
        spec->options_size++;
        return;
    }
    at[1] = 2 + size;
    put_number(at + 2, RTE_MIN(size, 4u), first);
    if (size > 4)
        put_number(at + 6, size - 4, second);
    spec->options_size += 2 + size;
}

const uint8_t *packet_spec_option(const struct packet_spec *spec, uint8_t kind)
{
    const uint8_t *at = spec->options, *end = at + spec->options_size;

    while (at + 1 < end && *at != OPTION_END) {
        if (*at == OPTION_NOP)
            at++;
        else if (at[1] < 2 || at + at[1] > end)
            break;
        else if (*at == kind)
            return at + 2;
        else
            at += at[1];
    }
    return NULL;
}
