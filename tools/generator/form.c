/* Turns plain frames into IPv6 and GRE, and back. */
#include "form.h"

#include <err.h>
#include <stdlib.h>

#include "layout.h"

enum { PREFIX_SIZE = 12, TUNNEL_TTL = 127 };

struct form_link {
    struct link link, *memif;
    const struct form *form;
};

static void write_plain(struct frame *plain, const struct rte_ether_hdr *ether, uint8_t ttl,
                        struct segment segment)
{
    frame_write(plain, &(struct frame){.ether = *ether, .ip.time_to_live = ttl}, &segment);
    plain->ether.ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4);
}

static struct segment segment_in(const struct frame *frame)
{
    return (struct segment){frame_tuple(frame),
                            rte_be_to_cpu_32(frame->tcp.sent_seq),
                            rte_be_to_cpu_32(frame->tcp.recv_ack),
                            frame->ip.packet_id,
                            frame->ip.next_proto_id,
                            frame->tcp.tcp_flags};
}

static void finish_header(struct rte_ipv4_hdr *ip)
{
    ip->hdr_checksum = 0;
    ip->hdr_checksum = checksum_of(rte_raw_cksum(ip, sizeof(*ip)));
}

/* Clients lie in 2001:db8::/96, and servers in 2001:db8:64::/96. */
static void embed(uint8_t *ipv6, rte_be32_t ipv4)
{
    bool client = rte_be_to_cpu_32(ipv4) >> 24 == CLIENT_FIRST >> 24;

    memcpy(ipv6, (uint8_t[PREFIX_SIZE]){0x20, 0x01, 0x0d, 0xb8, 0, client ? 0 : 0x64}, PREFIX_SIZE);
    memcpy(ipv6 + PREFIX_SIZE, &ipv4, sizeof(ipv4));
}

static unsigned write_ipv6(union wide_frame *wide, const struct frame *plain)
{
    struct rte_ipv6_hdr ip = {RTE_BE32(6 << 28), plain->udp.dgram_len, IPPROTO_UDP,
                              .hop_limits = plain->ip.time_to_live};

    embed(ip.src_addr, plain->ip.src_addr);
    embed(ip.dst_addr, plain->ip.dst_addr);
    wide->six.ether = plain->ether;
    wide->six.ether.ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV6);
    wide->six.ip = ip;
    wide->six.udp = plain->udp;
    wide->six.id = plain->ip.packet_id;
    wide->six.udp.dgram_cksum = checksum_of(
        (uint64_t)rte_raw_cksum(ip.src_addr, sizeof(ip.src_addr)) +
        rte_raw_cksum(ip.dst_addr, sizeof(ip.dst_addr)) + RTE_BE16(IPPROTO_UDP) +
        plain->udp.src_port + plain->udp.dst_port + 2ULL * ip.payload_len + wide->six.id);
    return ipv6_form.sent_size;
}

static bool read_ipv6(const union wide_frame *wide, struct frame *plain)
{
    struct tuple tuple = {.src_port = wide->six.udp.src_port, .dst_port = wide->six.udp.dst_port};

    memcpy(&tuple.src, wide->six.ip.src_addr + PREFIX_SIZE, sizeof(tuple.src));
    memcpy(&tuple.dst, wide->six.ip.dst_addr + PREFIX_SIZE, sizeof(tuple.dst));
    write_plain(plain, &wide->six.ether, wide->six.ip.hop_limits,
                (struct segment){tuple, .id = wide->six.id, .protocol = IPPROTO_UDP});
    /* Router advertisements and MLD. */
    return !rte_is_multicast_ether_addr(&wide->six.ether.dst_addr);
}

/* VPP's NAT64 sets neither an ID nor DF. */
static unsigned write_from_ipv6(union wide_frame *wide, const struct frame *plain)
{
    uint16_t id = plain->ip.packet_id;

    wide->plain = *plain;
    wide->plain.ip.packet_id = wide->plain.ip.fragment_offset = 0;
    finish_header(&wide->plain.ip);
    memcpy((char *)wide + UDP_PAYLOAD_AT, &id, sizeof(id));
    wide->plain.udp.dgram_cksum = checksum_of(0xffffULL - plain->udp.dgram_cksum + id);
    return FRAME_SIZE;
}

static bool read_from_ipv6(const union wide_frame *wide, struct frame *plain)
{
    struct segment segment = {frame_tuple(&wide->plain), .protocol = IPPROTO_UDP};

    memcpy(&segment.id, (const char *)wide + UDP_PAYLOAD_AT, sizeof(segment.id));
    write_plain(plain, &wide->plain.ether, wide->plain.ip.time_to_live, segment);
    return wide->plain.ether.ether_type == RTE_BE16(RTE_ETHER_TYPE_IPV4);
}

static unsigned write_gre(union wide_frame *wide, const struct frame *plain)
{
    struct segment segment = segment_in(plain);
    unsigned size = frame_size(plain) + offsetof(union wide_frame, gre.inner) - RTE_ETHER_HDR_LEN;
    struct frame inner;

    segment.tuple.dst = RTE_BE32(SERVER_FIRST);
    segment.tuple.dst_port = RTE_BE16(SERVER_PORT);
    write_plain(&inner, &plain->ether, TTL, segment);
    memcpy(wide->gre.inner, (const char *)&inner + RTE_ETHER_HDR_LEN, sizeof(wide->gre.inner));
    wide->gre.ether = plain->ether;
    wide->gre.ip = (struct rte_ipv4_hdr){
        .version_ihl = RTE_IPV4_VHL_DEF,
        .total_length = rte_cpu_to_be_16(size - RTE_ETHER_HDR_LEN),
        .time_to_live = TUNNEL_TTL,
        .next_proto_id = IPPROTO_GRE,
        .src_addr = RTE_BE32(TUNNEL_SOURCE),
        .dst_addr = plain->ip.dst_addr,
    };
    finish_header(&wide->gre.ip);
    wide->gre.protocol = RTE_BE16(RTE_ETHER_TYPE_IPV4);
    return size;
}

static bool read_gre(const union wide_frame *wide, struct frame *plain)
{
    memcpy((char *)plain + RTE_ETHER_HDR_LEN, wide->gre.inner, sizeof(wide->gre.inner));

    struct segment segment = segment_in(plain);

    segment.tuple.dst = wide->gre.ip.dst_addr;
    segment.tuple.dst_port = RTE_BE16(BACKEND_PORT);
    write_plain(plain, &wide->gre.ether, TTL - 1, segment);
    return wide->gre.ether.ether_type == RTE_BE16(RTE_ETHER_TYPE_IPV4);
}

#define AT(field) offsetof(union wide_frame, field)

const struct form ipv6_form = {
    write_ipv6, read_ipv6, FRAME_SIZE + sizeof(struct rte_ipv6_hdr) - sizeof(struct rte_ipv4_hdr),
    .checksum_at = AT(six.udp.dgram_cksum)};
const struct form from_ipv6_form = {write_from_ipv6, read_from_ipv6, FRAME_SIZE,
                                    AT(plain.ip.hdr_checksum), .clears_udp_checksum = true};
const struct form gre_form = {write_gre, read_gre, .checksum_at = AT(gre.ip.hdr_checksum)};

static void send_frames(struct link *link, const struct frame *frames, unsigned count)
{
    struct form_link *self = container_of(link, struct form_link, link);
    union wide_frame wide[BATCH];

    memset(wide, 0, count * sizeof(*wide));
    for (unsigned i = 0; i < count; i++)
        self->form->write(&wide[i], &frames[i]);
    self->memif->send(self->memif, (const struct frame *)wide, count);
}

static void check(const struct form *form, union wide_frame got, unsigned size,
                  const struct frame *plain)
{
    union wide_frame wanted = {.room = {{.zeros = {0}}}};
    unsigned wanted_size = form->write(&wanted, plain);

    if (memcmp((char *)&got + form->checksum_at, "\0\0", sizeof(uint16_t)) == 0)
        memset((char *)&got + form->checksum_at, 0xff, sizeof(uint16_t));
    if (form->clears_udp_checksum)
        wanted.plain.udp.dgram_cksum = 0;
    if (size < wanted_size || memcmp((char *)&got, (char *)&wanted, wanted_size) != 0)
        reject(&got, RTE_MIN(size, sizeof(got)), "wrong");
}

static unsigned receive_frames(struct link *link, struct frame *frames, unsigned *sizes,
                               unsigned most)
{
    struct form_link *self = container_of(link, struct form_link, link);
    union wide_frame wide[BATCH];
    unsigned count = 0;
    unsigned received = self->memif->receive(self->memif, (struct frame *)wide, sizes, most);

    for (unsigned i = 0; i < received; i++) {
        if (!self->form->read(&wide[i], &frames[count]))
            continue;
        check(self->form, wide[i], sizes[i], &frames[count]);
        sizes[count++] = FRAME_SIZE;
    }
    return count;
}

struct link *form_link(const struct form *form, const char *path)
{
    struct form_link *self = malloc(sizeof(*self));

    if (!self)
        errx(EXIT_FAILURE, "no memory for a link");
    *self =
        (struct form_link){{send_frames, receive_frames},
                           memif_link(path, (struct memif_shape){1, WIDTH_MAX, form->sent_size}),
                           form};
    return &self->link;
}
