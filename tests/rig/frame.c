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

static bool is_echo(const struct sketch *sketch, bool reply)
{
    return sketch->type == echo_type(tuple_family(&sketch->tuple), reply);
}

static unsigned write_transport_header(uint8_t *at, const struct sketch *sketch)
{
    const struct tuple *tuple = &sketch->tuple;
    unsigned tcp_size = sizeof(struct tcp) + RTE_ALIGN_CEIL(sketch->options_size, 4);
    uint32_t word = is_echo(sketch, false)  ? (uint32_t)ntohs(tuple->src_port) << 16
                    : is_echo(sketch, true) ? (uint32_t)ntohs(tuple->dst_port) << 16
                                            : sketch->word;

    switch (is_fragment(sketch) ? IPPROTO_NONE : tuple->protocol) {
    case IPPROTO_TCP:
        *(struct tcp *)at = (struct tcp){tuple->src_port,
                                         tuple->dst_port,
                                         htonl(sketch->seq),
                                         htonl(sketch->ack),
                                         tcp_size << 2,
                                         sketch->flags,
                                         .window = htons(sketch->window),
                                         .urgent = htons(sketch->urgent)};
        memcpy(at + sizeof(struct tcp), sketch->options, tcp_size - sizeof(struct tcp));
        return tcp_size;
    case IPPROTO_UDP:
        *(struct udp *)at = (struct udp){tuple->src_port, tuple->dst_port,
                                         htons(sizeof(struct udp) + sketch->data_size), 0};
        return sizeof(struct udp);
    case IPPROTO_ICMP:
        *(struct icmp_header *)at =
            (struct icmp_header){sketch->type, sketch->code, .word = htonl(word)};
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

static unsigned write_transport(uint8_t *at, const struct sketch *sketch)
{
    unsigned header = write_transport_header(at, sketch), size = header + sketch->data_size;

    for (unsigned i = 0; i < sketch->data_size; i++)
        at[header + i] = sketch->data ? sketch->data[i] : i % 251;
    if (header && !sketch->no_checksum)
        seal_transport(&sketch->tuple, at, size);
    return size;
}

static unsigned write_ipv4(uint8_t *ip, const struct sketch *sketch, uint8_t ttl)
{
    unsigned header = sizeof(struct ipv4) + sketch->padding;
    unsigned size = header + write_transport(ip + header, sketch);
    uint16_t fragment = sketch->offset / 8 | (sketch->more ? IPV4_MORE_FRAGMENTS : 0) |
                        (sketch->may_fragment ? 0 : IPV4_DONT_FRAGMENT);

    *(struct ipv4 *)ip = (struct ipv4){.version_length = 0x40 | header / 4,
                                       .tos = sketch->tos,
                                       .length = htons(size),
                                       .id = htons(sketch->id),
                                       .fragment = htons(fragment),
                                       .ttl = ttl,
                                       .protocol = sketch->tuple.protocol,
                                       .src = sketch->tuple.src.words[3],
                                       .dst = sketch->tuple.dst.words[3]};
    /* A router alert, which every fragment repeats, and an empty route record, which none does. */
    for (unsigned at = sizeof(struct ipv4); at < header; at += 8)
        memcpy(ip + at, (uint8_t[]){148, 4, 0, 0, 1, 7, 3, 4}, 8);
    return size;
}

static unsigned write_ipv6(uint8_t *ip, const struct sketch *sketch, uint8_t ttl)
{
    struct ipv6 *header = (struct ipv6 *)ip;
    uint8_t *link = &header->next_header, *at = ip + sizeof(*header);

    *header = (struct ipv6){htonl(6u << 28 | sketch->tos << 20), .hop_limit = ttl};
    memcpy(header->src, &sketch->tuple.src, sizeof(header->src));
    memcpy(header->dst, &sketch->tuple.dst, sizeof(header->dst));
    if (sketch->padding) {
        *link = sketch->padding == 8 ? IPPROTO_HOPOPTS : IPPROTO_DSTOPTS;
        link = memset(at, 0, sketch->padding);
        link[1] = sketch->padding / 8 - 1;
        at += sketch->padding;
    }
    if (is_fragment(sketch)) {
        *link = IPPROTO_FRAGMENT;
        *(struct ipv6_fragment *)at =
            (struct ipv6_fragment){0, 0, htons(sketch->offset | sketch->more), htonl(sketch->id)};
        link = at;
        at += sizeof(struct ipv6_fragment);
    }
    *link = protocol_on_wire(&sketch->tuple);
    at += write_transport(at, sketch);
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
    struct sketch sketch;

    frame_seal_header(frame);
    if (frame_read(frame, &sketch) && sketch.transport && !sketch.no_checksum)
        seal_transport(&sketch.tuple, (uint8_t *)sketch.transport,
                       sketch.data + sketch.data_size - sketch.transport);
}

void frame_begin(struct frame *frame, unsigned device, be16 type)
{
    memset(frame, 0, offsetof(struct frame, bytes));
    frame->device = device;
    *(struct ethernet *)frame->bytes =
        (struct ethernet){{{2, 'w', 'e', 'i', 'r', device}}, {{2, 'h', 'o', 's', 't', 0}}, type};
}

void frame_write(struct frame *frame, unsigned device, const struct sketch *sketch)
{
    enum family family = tuple_family(&sketch->tuple);

    frame_begin(frame, device, ether_type(family));
    frame->size = LINK + (family == IPV4 ? write_ipv4 : write_ipv6)(
                             frame->bytes + LINK, sketch, sketch->ttl ? sketch->ttl : DEFAULT_TTL);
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
static unsigned read_ipv4(struct sketch *sketch, unsigned present)
{
    const struct ipv4 *ip = (const struct ipv4 *)sketch->ip;
    unsigned header = (ip->version_length & 0xf) * 4u, fragment = ntohs(ip->fragment);

    if (header < sizeof(*ip) || header > present)
        return 0;
    sketch->tuple =
        (struct tuple){addr_from_ipv4(ip->src), addr_from_ipv4(ip->dst), .protocol = ip->protocol};
    sketch->size = ntohs(ip->length);
    sketch->ttl = ip->ttl;
    sketch->tos = ip->tos;
    sketch->id = ntohs(ip->id);
    sketch->may_fragment = !(fragment & IPV4_DONT_FRAGMENT);
    sketch->more = fragment & IPV4_MORE_FRAGMENTS;
    sketch->offset = (fragment & IPV4_OFFSET_MASK) * 8;
    sketch->sound = add_up(0, sketch->ip, header) == 0xffff;
    return header;
}

static unsigned read_ipv6(struct sketch *sketch, unsigned present)
{
    const struct ipv6 *ip = (const struct ipv6 *)sketch->ip;
    unsigned header = sizeof(*ip), next = ip->next_header;

    memcpy(&sketch->tuple.src, ip->src, sizeof(ip->src));
    memcpy(&sketch->tuple.dst, ip->dst, sizeof(ip->dst));
    sketch->size = header + ntohs(ip->payload_length);
    sketch->ttl = ip->hop_limit;
    sketch->tos = ntohl(ip->version_flow) >> 20;
    sketch->sound = true;
    while (!is_fragment(sketch) && header + 8 <= present &&
           (next == IPPROTO_HOPOPTS || next == IPPROTO_DSTOPTS || next == IPPROTO_FRAGMENT)) {
        const uint8_t *at = sketch->ip + header;

        if (next == IPPROTO_FRAGMENT) {
            sketch->offset = number_at(at + 2, 2) & ~7;
            sketch->more = at[3] & 1;
            sketch->id = number_at(at + 4, 4);
        }
        header += next == IPPROTO_FRAGMENT ? 8 : (at[1] + 1) * 8;
        next = at[0];
    }
    sketch->tuple.protocol = next == IPPROTO_ICMPV6 ? IPPROTO_ICMP : next;
    return header;
}

static unsigned read_tcp(struct sketch *sketch, const struct tcp *tcp, unsigned present)
{
    sketch->seq = ntohl(tcp->seq);
    /* A quote may end after 8 bytes. */
    if (present < sizeof(*tcp) || present < tcp_header_size(tcp) ||
        tcp_header_size(tcp) < sizeof(*tcp))
        return present;
    sketch->ack = ntohl(tcp->ack);
    sketch->flags = tcp->flags;
    sketch->window = ntohs(tcp->window);
    sketch->urgent = ntohs(tcp->urgent);
    sketch->options_size = tcp_header_size(tcp) - sizeof(*tcp);
    memcpy(sketch->options, tcp->options, sketch->options_size);
    return tcp_header_size(tcp);
}

static bool read_transport(struct sketch *sketch, bool whole)
{
    const uint8_t *at = sketch->data;
    struct tuple *tuple = &sketch->tuple;
    unsigned header = 8, covered = sketch->data_size;

    if (covered < header)
        return false;
    sketch->transport = at;
    if (tuple->protocol == IPPROTO_ICMP) {
        sketch->type = at[0];
        sketch->code = at[1];
        sketch->word = number_at(at + 4, 4);
        tuple->src_port = is_echo(sketch, false) ? htons(sketch->word >> 16) : 0;
        tuple->dst_port = is_echo(sketch, true) ? htons(sketch->word >> 16) : 0;
    } else {
        tuple->src_port = ((const struct udp *)at)->src_port;
        tuple->dst_port = ((const struct udp *)at)->dst_port;
    }
    if (tuple->protocol == IPPROTO_TCP)
        header = read_tcp(sketch, (const struct tcp *)at, covered);
    if (tuple->protocol == IPPROTO_UDP)
        sketch->no_checksum = !((const struct udp *)at)->checksum;
    if (sketch->no_checksum)
        sketch->sound &= tuple_family(tuple) == IPV4 || !whole;
    else if (whole)
        sketch->sound &= transport_sum(tuple, at, covered) == 0xffff;
    sketch->data += header;
    sketch->data_size -= header;
    return true;
}

bool sketch_read(struct sketch *sketch, const uint8_t *ip, unsigned size)
{
    enum family family = size && ip[0] >> 4 == 4 ? IPV4 : IPV6;

    *sketch = (struct sketch){.ip = ip};
    if (size < ip_header_size(family))
        return false;

    unsigned header = (family == IPV4 ? read_ipv4 : read_ipv6)(sketch, size);
    unsigned protocol = sketch->tuple.protocol;

    if (!header || header > RTE_MIN(size, sketch->size) ||
        addr_family(&sketch->tuple.src) != family || addr_family(&sketch->tuple.dst) != family)
        return false;
    sketch->data = ip + header;
    sketch->data_size = RTE_MIN(size, sketch->size) - header;
    if (is_fragment(sketch) ||
        (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP && protocol != IPPROTO_ICMP))
        return true;
    return read_transport(sketch, size >= sketch->size);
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

bool frame_read(const struct frame *frame, struct sketch *sketch)
{
    return (frame_type(frame) == ETHER_IPV4 || frame_type(frame) == ETHER_IPV6) &&
           sketch_read(sketch, frame->bytes + frame_link_size(frame),
                       frame->size - frame_link_size(frame));
}

bool sketch_is_error(const struct sketch *sketch)
{
    if (sketch->tuple.protocol != IPPROTO_ICMP || is_fragment(sketch))
        return false;
    if (tuple_family(&sketch->tuple) == IPV6)
        return sketch->type >= ICMP6_UNREACHABLE && sketch->type <= ICMP6_PARAMETER_PROBLEM;
    return sketch->type == ICMP4_UNREACHABLE || sketch->type == ICMP4_TIME_EXCEEDED ||
           sketch->type == ICMP4_PARAMETER_PROBLEM;
}

bool sketch_inner(const struct sketch *sketch, struct sketch *inner)
{
    unsigned protocol = is_fragment(sketch) ? IPPROTO_NONE : sketch->tuple.protocol;

    if (protocol == IPPROTO_UDP && sketch->tuple.dst_port == htons(GUE_PORT))
        return sketch->data_size > GUE_SIZE &&
               sketch_read(inner, sketch->data + GUE_SIZE, sketch->data_size - GUE_SIZE);
    return (protocol == IPPROTO_IPIP || protocol == IPPROTO_IPV6 || sketch_is_error(sketch)) &&
           sketch_read(inner, sketch->data, sketch->data_size);
}

bool sketch_is_sound(const struct sketch *sketch)
{
    struct sketch inner;

    /* A quoted datagram that had no checksum cannot be given one. */
    return sketch->sound && (!sketch_inner(sketch, &inner) || inner.sound ||
                             (inner.no_checksum && sketch_is_error(sketch)));
}

struct sketch sketch_error(const struct sketch *offender)
{
    bool ipv4 = tuple_family(&offender->tuple) == IPV4;

    return (struct sketch){
        .tuple = {offender->tuple.dst, offender->tuple.src, .protocol = IPPROTO_ICMP},
        .type = ipv4 ? ICMP4_TIME_EXCEEDED : ICMP6_TIME_EXCEEDED,
        .data = offender->ip,
        .data_size = RTE_MIN(offender->size, (unsigned)QUOTE_MAX)};
}

void sketch_add_option(struct sketch *sketch, uint8_t kind, unsigned size, uint32_t first,
                       uint32_t second)
{
    uint8_t *at = sketch->options + sketch->options_size;

    if (sketch->options_size + 2 + size > TCP_OPTIONS_MAX)
        return;
    at[0] = kind;
    if (kind == OPTION_NOP) {
        sketch->options_size++;
        return;
    }
    at[1] = 2 + size;
    put_number(at + 2, RTE_MIN(size, 4u), first);
    if (size > 4)
        put_number(at + 6, size - 4, second);
    sketch->options_size += 2 + size;
}

const uint8_t *sketch_option(const struct sketch *sketch, uint8_t kind)
{
    const uint8_t *at = sketch->options, *end = at + sketch->options_size;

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
