/* The hosts that send and answer random traffic. */
#include "neighbor.h"
#include "random_traffic.h"

/* The host that begins, and whom it turns to. */
static const char *const pairs[][2] = {
    {"203.0.113.1", "192.0.2.1"},       {"203.0.113.2", "192.0.2.1"},
    {"203.0.113.3", "192.0.2.1"},       {"10.0.5.1", "192.0.2.1"},
    {"2001:db8:7::1", "2001:db8::1"},   {"2001:db8:7::2", "2001:db8::1"},
    {"10.0.1.1", "203.0.113.1"},        {"10.0.1.2", "203.0.113.1"},
    {"10.0.1.1", "198.51.100.16"},      {"10.0.2.1", "203.0.113.1"},
    {"10.7.2.1", "203.0.113.1"},        {"fd00::2:1", "2001:db8:7::1"},
    {"203.0.113.1", "198.51.100.16"},   {"fd00::7", "64:ff9b::cb00:7101"},
    {"fd00::7", "64:ff9b::c633:6410"},  {"fd00::7", "64:ff9b::c000:201"},
    {"10.0.3.1", "203.0.113.1"},        {"203.0.113.1", "192.0.2.9"},
    {"10.0.1.1", "192.0.2.9"},          {"10.0.3.1", "198.51.100.16"},
    {"fd00:0:0:3::1", "2001:db8:7::1"}, {"2001:db8:7::1", "2001:db8:3::1"},
    {"10.0.1.1", "10.0.0.1"},           {"fd00::7", "fd00::1"},
    {"10.0.1.1", "10.7.0.9"},           {"10.0.0.1", "10.0.5.1"},
    {"10.0.0.1", "192.0.2.1"},          {"198.51.100.1", "203.0.113.1"},
};

static bool is_kernel(const struct addr *addr)
{
    return addr_equal(addr, ADDR("10.0.0.1")) || addr_equal(addr, ADDR("198.51.100.1"));
}

static void damage(struct rng *rng, struct frame *frame)
{
    for (unsigned flips = 1 + rng_below(rng, 3); flips; flips--) {
        uint8_t *byte = &frame->bytes[rng_below(rng, RTE_MIN(frame->size, 128u))];

        *byte ^= one_in(rng, 2) ? 1u << rng_below(rng, 8) : rng_below(rng, 256);
    }
    /* So that most damage gets beyond the header's checksum. */
    if (!one_in(rng, 4))
        frame_seal_header(frame);
    frame->checked = one_in(rng, 2);
    if (one_in(rng, 8))
        frame->size = rng_below(rng, frame->size);
}

/* What links and NICs do to a frame without harming it. */
static void vary_link(struct rng *rng, struct frame *frame)
{
    unsigned what = rng_below(rng, 32), trailer = what == 31 ? rng_below(rng, 64) : 0;

    memset(frame->bytes + frame->size, 0xee, trailer);
    frame->size += trailer;
    frame->checked = what % 2;
    if (what == 30)
        frame->cut = 16 + rng_below(rng, 200);
    else if (what == 29)
        frame->bytes[0] ^= 1 << rng_below(rng, 3);
    else if (what == 28)
        frame_tag(frame, rng_below(rng, 2) * 9);
    else if (what == 27)
        frame->bytes[sizeof(struct mac) + 5] = rng_below(rng, 16);
}

static void send_frame(struct traffic *traffic, struct frame *frame, const struct addr *host)
{
    if (is_kernel(host)) {
        frame->port = frame->device;
        frame->device = HOST_DEVICE;
    } else {
        if (prefix_contains(PREFIX("10.7.0.0/16"), host))
            frame_tag(frame, TRAFFIC_VLAN);
        vary_link(&traffic->rng, frame);
    }
    if (traffic->conditions.damages && one_in(&traffic->rng, 6))
        damage(&traffic->rng, frame);
    traffic_arrive(traffic, frame);
}

static void send_in_fragments(struct traffic *traffic, const struct frame *whole,
                              const struct addr *host)
{
    struct rng *rng = &traffic->rng;
    struct frames *pieces = &traffic->pieces;
    unsigned way = rng_below(rng, 8);
    struct frame piece;

    pieces->count = 0;
    frame_fragment(whole, 120 + 8 * rng_below(rng, 150), ++traffic->fragment_id, pieces);
    /* The last is lost, the first is repeated, or they come backwards. */
    for (unsigned i = 0; i < pieces->count - (way == 7) + (way == 6); i++) {
        frame_copy(&piece, &pieces->items[way == 5 ? pieces->count - 1 - i : i % pieces->count]);
        send_frame(traffic, &piece, host);
    }
}

static void send_packet(struct traffic *traffic, struct packet_spec *spec)
{
    struct rng *rng = &traffic->rng;
    const struct addr *host = &spec->tuple.src;
    unsigned what = rng_below(rng, 64);
    struct frame frame;

    spec->may_fragment = what % 2;
    spec->ttl = what == 63 ? 1 : what == 62 ? 2 : 0;
    spec->tos = what == 61 || what == 60 ? rng_below(rng, 256) : 0;
    spec->padding = what / 2 == 29 && spec->data_size < 1500 ? 8 + 8 * rng_below(rng, 2) : 0;
    frame_write(&frame, traffic_is_inside(host) ? LAN : WAN, spec);
    if (!spec->padding && (what / 4 == 13 || spec->data_size > 1500))
        send_in_fragments(traffic, &frame, host);
    else
        send_frame(traffic, &frame, host);
}

/* Small, or around the sizes at which a packet no longer fits. */
static unsigned any_size(struct rng *rng)
{
    unsigned kind = rng_below(rng, 16);

    return kind < 12           ? kind * kind
           : kind < 15         ? 1220 + rng_below(rng, 256)
           : rng_below(rng, 2) ? 1500 + rng_below(rng, 1500)
                               : rng_below(rng, 1220);
}

static void add_options(struct rng *rng, struct packet_spec *segment,
                        const struct packet_spec *heard)
{
    static const uint8_t odd_kinds[] = {OPTION_NOP,       OPTION_END,  OPTION_MSS,
                                        OPTION_TIMESTAMP, OPTION_SACK, OPTION_MPTCP,
                                        OPTION_FAST_OPEN, 254};
    static const uint16_t sizes[] = {1460, 1360, 536, 1220, 9000, 100, 1, 0};
    const uint8_t *stamp = heard ? packet_spec_option(heard, OPTION_TIMESTAMP) : NULL;
    unsigned lacks = one_in(rng, 3) ? rng_below(rng, 64) : 0;

    if (segment->flags & TCP_SYN) {
        if (!(lacks & 1))
            packet_spec_add_option(segment, OPTION_MSS, 2, lacks ? PICK(rng, sizes) : 1460, 0);
        if (!(lacks & 2))
            packet_spec_add_option(segment, OPTION_SACK_PERMITTED, 0, 0, 0);
        if (!(lacks & 4))
            packet_spec_add_option(segment, OPTION_SCALE, 1, lacks ? rng_below(rng, 16) : 7, 0);
    } else if (!(lacks & 1)) {
        packet_spec_add_option(segment, OPTION_NOP, 0, 0, 0);
        packet_spec_add_option(segment, OPTION_NOP, 0, 0, 0);
    }
    if (!(lacks & 8) && (stamp || !heard || lacks & 2))
        packet_spec_add_option(segment, OPTION_TIMESTAMP, 8,
                               stamp ? number_at(stamp + 4, 4) + 1 : rng_below(rng, 256) << 24,
                               stamp ? number_at(stamp, 4) : 0);
    if (lacks & 16)
        packet_spec_add_option(segment, OPTION_SACK, 8 + 8 * rng_below(rng, 3), segment->ack + 9,
                               segment->ack + 99);
    if (lacks & 32) {
        uint8_t kind = PICK(rng, odd_kinds);

        packet_spec_add_option(segment, kind, rng_below(rng, 20), 0x01020304, 0x08020202);
    }
}

static void send_segment(struct traffic *traffic, struct packet_spec *segment,
                         const struct packet_spec *heard)
{
    struct rng *rng = &traffic->rng;

    add_options(rng, segment, heard);
    segment->window = ~(rng_below(rng, 256) * 0x101);
    if (segment->flags & TCP_SYN && one_in(rng, 4))
        segment->flags |= segment->flags & TCP_ACK ? TCP_ECE : TCP_ECE | TCP_CWR;
    if (one_in(rng, segment->flags & TCP_SYN ? 20 : 2))
        segment->data_size = any_size(rng);
    send_packet(traffic, segment);
}

static void send_datagram(struct traffic *traffic, const struct tuple *tuple, bool reply)
{
    struct packet_spec datagram = {.tuple = *tuple,
                                   .type = echo_type(tuple_family(tuple), reply),
                                   .data_size = any_size(&traffic->rng)};

    datagram.no_checksum =
        tuple->protocol == IPPROTO_UDP && tuple_family(tuple) == IPV4 && one_in(&traffic->rng, 8);
    send_packet(traffic, &datagram);
}

static void discover(struct traffic *traffic, bool question, const struct addr *host,
                     const struct addr *other)
{
    struct mac mac = {{2, one_in(&traffic->rng, 16), 0, 0, host->bytes[14], host->bytes[15]}};
    struct frame frame;

    neighbor_write(&frame, traffic_is_inside(host) ? LAN : WAN, question, host, &mac, other);
    send_frame(traffic, &frame, host);
}

/* Some are repeated, which is what makes weir look for a silent backend. */
static void send_syn(struct traffic *traffic, const struct tuple *tuple)
{
    struct rng *rng = &traffic->rng;
    struct packet_spec *kept = &PICK(rng, traffic->syns), repeat = *kept;
    struct packet_spec syn = {*tuple, .seq = ~0x80u + (rng_below(rng, 16) << 28), .flags = TCP_SYN};

    if (repeat.flags && one_in(rng, 2))
        send_segment(traffic, &repeat, NULL);
    *kept = syn;
    send_segment(traffic, &syn, NULL);
}

void hosts_begin_something(struct traffic *traffic)
{
    static const uint8_t protocols[] = {IPPROTO_TCP, IPPROTO_TCP, IPPROTO_TCP,  IPPROTO_TCP,
                                        IPPROTO_UDP, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_GRE};
    struct rng *rng = &traffic->rng;
    const char *const *pair = PICK(rng, pairs);
    struct tuple tuple = {addr_of(pair[0]), addr_of(pair[1]), .protocol = PICK(rng, protocols)};

    if (one_in(rng, 32)) {
        discover(traffic, true, &tuple.src, &tuple.dst);
        return;
    }
    tuple.dst_port = htons(1000 + rng_below(rng, 6));
    /* Several at once put new flows, and repeats of them, in one burst. */
    for (unsigned count = one_in(rng, 8) ? 2 + rng_below(rng, 16) : 1; count; count--) {
        tuple.src_port = htons(1000 + rng_below(rng, traffic->conditions.cramped ? 6 : 24));
        if (tuple.protocol == IPPROTO_TCP)
            send_syn(traffic, &tuple);
        else
            send_datagram(traffic, &tuple, false);
    }
}

static void answer_segment(struct traffic *traffic, const struct packet_spec *heard,
                           struct packet_spec *segment)
{
    struct rng *rng = &traffic->rng;
    unsigned what = rng_below(rng, 64);

    segment->seq = heard->flags & TCP_ACK ? heard->ack : ~0x80u + (rng_below(rng, 16) << 28);
    segment->ack = heard->seq + heard->data_size + !!(heard->flags & (TCP_SYN | TCP_FIN));
    segment->flags = heard->flags & TCP_ACK ? TCP_ACK : TCP_SYN | TCP_ACK;
    if (what == 63)
        segment->flags = rng_below(rng, 256);
    else if (what == 62)
        *(one_in(rng, 2) ? &segment->seq : &segment->ack) += 1u << rng_below(rng, 32);
    else if (what == 61)
        segment->flags = TCP_SYN;
    else if (what >= 59)
        segment->flags = TCP_RST | TCP_ACK;
    else if (what >= (heard->flags & TCP_FIN ? 24 : 54) && heard->flags & TCP_ACK)
        segment->flags |= TCP_FIN;
    send_segment(traffic, segment, heard);
}

static void complain(struct traffic *traffic, const struct packet_spec *heard)
{
    static const uint8_t types[FAMILIES][4] = {{3, 3, 11, 12}, {1, 2, 3, 4}};
    static const uint32_t words[] = {0, 1300, 600, 6, 9 << 24, 32 << 16, 16 << 24, 70000};
    struct rng *rng = &traffic->rng;
    struct packet_spec error = packet_spec_error(heard);

    error.type = PICK(rng, types[tuple_family(&heard->tuple)]);
    error.code = one_in(rng, 2) ? rng_below(rng, 17) : error.type == ICMP4_UNREACHABLE ? 4 : 0;
    error.word = PICK(rng, words);
    error.data_size = RTE_MIN(heard->size, 28 + 20 * rng_below(rng, 64));
    send_packet(traffic, &error);
}

/* One backend of each family ignores some SYNs, and refuses others. */
static bool fails_syn(struct traffic *traffic, const struct packet_spec *heard)
{
    if ((heard->flags & TCP_CONTROL) != TCP_SYN || one_in(&traffic->rng, 3) ||
        !(addr_equal(&heard->tuple.dst, ADDR("10.0.5.1")) ||
          addr_equal(&heard->tuple.dst, ADDR("fd00::5:2"))))
        return false;
    if (one_in(&traffic->rng, 2))
        send_packet(traffic,
                    &(struct packet_spec){tuple_reversed(&heard->tuple), .ack = heard->seq + 1,
                                          .flags = TCP_RST | TCP_ACK});
    return true;
}

void hosts_answer(struct traffic *traffic, const struct frame *frame)
{
    struct rng *rng = &traffic->rng;
    struct packet_spec heard, inner;
    struct addr sought, asker;

    if (neighbor_is_sought(frame, &sought, &asker)) {
        discover(traffic, false, &sought, &asker);
        return;
    }
    if (!frame_read(frame, &heard) || packet_spec_is_error(&heard) || heard.flags & TCP_RST)
        return;
    if (packet_spec_inner(&heard, &inner))
        heard = inner;
    if (fails_syn(traffic, &heard))
        return;

    /* A backend's replies bypass weir, so the client speaks again as if it had been answered. */
    if (frame->device == LAN && !traffic_is_inside(&heard.tuple.dst)) {
        uint32_t next = heard.seq + heard.data_size + !!(heard.flags & (TCP_SYN | TCP_FIN));

        heard = (struct packet_spec){tuple_reversed(&heard.tuple), .seq = heard.ack, .ack = next,
                                     .flags = TCP_ACK};
    }

    struct tuple back = tuple_reversed(&heard.tuple);

    for (unsigned count = one_in(rng, 8) ? 2 : 1; count; count--) {
        if (heard.ip && one_in(rng, 24))
            complain(traffic, &heard);
        else if (back.protocol == IPPROTO_TCP)
            answer_segment(traffic, &heard, &(struct packet_spec){.tuple = back});
        else if (!one_in(rng, 4))
            send_datagram(traffic, &back, heard.type == echo_type(tuple_family(&back), false));
    }
}
