/* What the hosts around a storm's boxes send. */
#include "neighbor.h"
#include "storm.h"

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

static void damage(struct dice *dice, struct frame *frame)
{
    for (unsigned flips = 1 + roll(dice, 3); flips; flips--) {
        uint8_t *byte = &frame->bytes[roll(dice, RTE_MIN(frame->size, 128u))];

        *byte ^= one_in(dice, 2) ? 1u << roll(dice, 8) : roll(dice, 256);
    }
    /* So that most damage gets beyond the header's checksum. */
    if (!one_in(dice, 4))
        frame_seal_header(frame);
    frame->checked = one_in(dice, 2);
    if (one_in(dice, 8))
        frame->size = roll(dice, frame->size);
}

/* What links and NICs do to a frame without harming it. */
static void vary_link(struct dice *dice, struct frame *frame)
{
    unsigned what = roll(dice, 32), trailer = what == 31 ? roll(dice, 64) : 0;

    memset(frame->bytes + frame->size, 0xee, trailer);
    frame->size += trailer;
    frame->checked = what % 2;
    if (what == 30)
        frame->cut = 16 + roll(dice, 200);
    else if (what == 29)
        frame->bytes[0] ^= 1 << roll(dice, 3);
    else if (what == 28)
        frame_tag(frame, roll(dice, 2) * 9);
    else if (what == 27)
        frame->bytes[sizeof(struct mac) + 5] = roll(dice, 16);
}

static void send_frame(struct storm *storm, struct frame *frame, const struct addr *host)
{
    if (is_kernel(host)) {
        frame->port = frame->device;
        frame->device = HOST_DEVICE;
    } else {
        if (prefix_contains(PREFIX("10.7.0.0/16"), host))
            frame_tag(frame, STORM_VLAN);
        vary_link(&storm->dice, frame);
    }
    if (storm->weather.damages && one_in(&storm->dice, 6))
        damage(&storm->dice, frame);
    storm_arrive(storm, frame);
}

static void send_in_fragments(struct storm *storm, const struct frame *whole,
                              const struct addr *host)
{
    struct dice *dice = &storm->dice;
    struct frames *pieces = &storm->pieces;
    unsigned way = roll(dice, 8);
    struct frame piece;

    pieces->count = 0;
    frame_fragment(whole, 120 + 8 * roll(dice, 150), ++storm->fragment_id, pieces);
    /* The last is lost, the first is repeated, or they come backwards. */
    for (unsigned i = 0; i < pieces->count - (way == 7) + (way == 6); i++) {
        frame_copy(&piece, &pieces->items[way == 5 ? pieces->count - 1 - i : i % pieces->count]);
        send_frame(storm, &piece, host);
    }
}

static void send_packet(struct storm *storm, struct sketch *sketch)
{
    struct dice *dice = &storm->dice;
    const struct addr *host = &sketch->tuple.src;
    unsigned what = roll(dice, 64);
    struct frame frame;

    sketch->may_fragment = what % 2;
    sketch->ttl = what == 63 ? 1 : what == 62 ? 2 : 0;
    sketch->tos = what == 61 || what == 60 ? roll(dice, 256) : 0;
    sketch->padding = what / 2 == 29 && sketch->data_size < 1500 ? 8 + 8 * roll(dice, 2) : 0;
    frame_write(&frame, storm_is_inside(host) ? LAN : WAN, sketch);
    if (!sketch->padding && (what / 4 == 13 || sketch->data_size > 1500))
        send_in_fragments(storm, &frame, host);
    else
        send_frame(storm, &frame, host);
}

/* Small, or around the sizes at which a packet no longer fits. */
static unsigned any_size(struct dice *dice)
{
    unsigned kind = roll(dice, 16);

    return kind < 12       ? kind * kind
           : kind < 15     ? 1220 + roll(dice, 256)
           : roll(dice, 2) ? 1500 + roll(dice, 1500)
                           : roll(dice, 1220);
}

static void add_options(struct dice *dice, struct sketch *segment, const struct sketch *heard)
{
    static const uint8_t odd_kinds[] = {OPTION_NOP,       OPTION_END,  OPTION_MSS,
                                        OPTION_TIMESTAMP, OPTION_SACK, OPTION_MPTCP,
                                        OPTION_FAST_OPEN, 254};
    static const uint16_t sizes[] = {1460, 1360, 536, 1220, 9000, 100, 1, 0};
    const uint8_t *stamp = heard ? sketch_option(heard, OPTION_TIMESTAMP) : NULL;
    unsigned lacks = one_in(dice, 3) ? roll(dice, 64) : 0;

    if (segment->flags & TCP_SYN) {
        if (!(lacks & 1))
            sketch_add_option(segment, OPTION_MSS, 2, lacks ? PICK(dice, sizes) : 1460, 0);
        if (!(lacks & 2))
            sketch_add_option(segment, OPTION_SACK_PERMITTED, 0, 0, 0);
        if (!(lacks & 4))
            sketch_add_option(segment, OPTION_SCALE, 1, lacks ? roll(dice, 16) : 7, 0);
    } else if (!(lacks & 1)) {
        sketch_add_option(segment, OPTION_NOP, 0, 0, 0);
        sketch_add_option(segment, OPTION_NOP, 0, 0, 0);
    }
    if (!(lacks & 8) && (stamp || !heard || lacks & 2))
        sketch_add_option(segment, OPTION_TIMESTAMP, 8,
                          stamp ? number_at(stamp + 4, 4) + 1 : roll(dice, 256) << 24,
                          stamp ? number_at(stamp, 4) : 0);
    if (lacks & 16)
        sketch_add_option(segment, OPTION_SACK, 8 + 8 * roll(dice, 3), segment->ack + 9,
                          segment->ack + 99);
    if (lacks & 32) {
        uint8_t kind = PICK(dice, odd_kinds);

        sketch_add_option(segment, kind, roll(dice, 20), 0x01020304, 0x08020202);
    }
}

static void send_segment(struct storm *storm, struct sketch *segment, const struct sketch *heard)
{
    struct dice *dice = &storm->dice;

    add_options(dice, segment, heard);
    segment->window = ~(roll(dice, 256) * 0x101);
    if (segment->flags & TCP_SYN && one_in(dice, 4))
        segment->flags |= segment->flags & TCP_ACK ? TCP_ECE : TCP_ECE | TCP_CWR;
    if (one_in(dice, segment->flags & TCP_SYN ? 20 : 2))
        segment->data_size = any_size(dice);
    send_packet(storm, segment);
}

static void send_datagram(struct storm *storm, const struct tuple *tuple, bool reply)
{
    struct sketch datagram = {.tuple = *tuple,
                              .type = echo_type(tuple_family(tuple), reply),
                              .data_size = any_size(&storm->dice)};

    datagram.no_checksum =
        tuple->protocol == IPPROTO_UDP && tuple_family(tuple) == IPV4 && one_in(&storm->dice, 8);
    send_packet(storm, &datagram);
}

static void discover(struct storm *storm, bool question, const struct addr *host,
                     const struct addr *other)
{
    struct mac mac = {{2, one_in(&storm->dice, 16), 0, 0, host->bytes[14], host->bytes[15]}};
    struct frame frame;

    neighbor_write(&frame, storm_is_inside(host) ? LAN : WAN, question, host, &mac, other);
    send_frame(storm, &frame, host);
}

void hosts_begin_something(struct storm *storm)
{
    static const uint8_t protocols[] = {IPPROTO_TCP, IPPROTO_TCP, IPPROTO_TCP,  IPPROTO_TCP,
                                        IPPROTO_UDP, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_GRE};
    struct dice *dice = &storm->dice;
    const char *const *pair = PICK(dice, pairs);
    struct tuple tuple = {addr_of(pair[0]), addr_of(pair[1]), .protocol = PICK(dice, protocols)};

    if (one_in(dice, 32)) {
        discover(storm, true, &tuple.src, &tuple.dst);
        return;
    }
    tuple.dst_port = htons(1000 + roll(dice, 6));
    /* Several at once put new flows, and repeats of them, in one burst. */
    for (unsigned count = one_in(dice, 8) ? 2 + roll(dice, 16) : 1; count; count--) {
        tuple.src_port = htons(1000 + roll(dice, storm->weather.cramped ? 6 : 24));
        if (tuple.protocol == IPPROTO_TCP)
            send_segment(
                storm,
                &(struct sketch){tuple, .seq = ~0x80u + (roll(dice, 16) << 28), .flags = TCP_SYN},
                NULL);
        else
            send_datagram(storm, &tuple, false);
    }
}

static void answer_segment(struct storm *storm, const struct sketch *heard, struct sketch *segment)
{
    struct dice *dice = &storm->dice;
    unsigned what = roll(dice, 64);

    segment->seq = heard->flags & TCP_ACK ? heard->ack : ~0x80u + (roll(dice, 16) << 28);
    segment->ack = heard->seq + heard->data_size + !!(heard->flags & (TCP_SYN | TCP_FIN));
    segment->flags = heard->flags & TCP_ACK ? TCP_ACK : TCP_SYN | TCP_ACK;
    if (what == 63)
        segment->flags = roll(dice, 256);
    else if (what == 62)
        *(one_in(dice, 2) ? &segment->seq : &segment->ack) += 1u << roll(dice, 32);
    else if (what == 61)
        segment->flags = TCP_SYN;
    else if (what >= 59)
        segment->flags = TCP_RST | TCP_ACK;
    else if (what >= (heard->flags & TCP_FIN ? 24 : 54) && heard->flags & TCP_ACK)
        segment->flags |= TCP_FIN;
    send_segment(storm, segment, heard);
}

static void complain(struct storm *storm, const struct sketch *heard)
{
    static const uint8_t types[FAMILIES][4] = {{3, 3, 11, 12}, {1, 2, 3, 4}};
    static const uint32_t words[] = {0, 1300, 600, 6, 9 << 24, 32 << 16, 16 << 24, 70000};
    struct dice *dice = &storm->dice;
    struct sketch error = sketch_error(heard);

    error.type = PICK(dice, types[tuple_family(&heard->tuple)]);
    error.code = one_in(dice, 2) ? roll(dice, 17) : error.type == ICMP4_UNREACHABLE ? 4 : 0;
    error.word = PICK(dice, words);
    error.data_size = RTE_MIN(heard->size, 28 + 20 * roll(dice, 64));
    send_packet(storm, &error);
}

void hosts_answer(struct storm *storm, const struct frame *frame)
{
    struct dice *dice = &storm->dice;
    struct sketch heard, inner;
    struct addr sought, asker;

    if (neighbor_is_sought(frame, &sought, &asker)) {
        discover(storm, false, &sought, &asker);
        return;
    }
    if (!frame_read(frame, &heard) || sketch_is_error(&heard) || heard.flags & TCP_RST)
        return;
    if (sketch_inner(&heard, &inner))
        heard = inner;

    /* A backend's replies bypass weir, so the client speaks again as if it had been answered. */
    if (frame->device == LAN && !storm_is_inside(&heard.tuple.dst)) {
        uint32_t next = heard.seq + heard.data_size + !!(heard.flags & (TCP_SYN | TCP_FIN));

        heard = (struct sketch){tuple_reversed(&heard.tuple), .seq = heard.ack, .ack = next,
                                .flags = TCP_ACK};
    }

    struct tuple back = tuple_reversed(&heard.tuple);

    for (unsigned count = one_in(dice, 8) ? 2 : 1; count; count--) {
        if (heard.ip && one_in(dice, 24))
            complain(storm, &heard);
        else if (back.protocol == IPPROTO_TCP)
            answer_segment(storm, &heard, &(struct sketch){.tuple = back});
        else if (!one_in(dice, 4))
            send_datagram(storm, &back, heard.type == echo_type(tuple_family(&back), false));
    }
}
