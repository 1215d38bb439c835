/* Which packets are joined into one frame, and the checksums that a sender leaves undone. */
#include "weir/net/build.h"
#include "weir/net/offload.h"

#include "unit.h"

enum { ROOM = 2048, SEGMENTS = 3, MSS = 500 };

struct buffer {
    struct rte_mbuf mbuf;
    uint8_t bytes[RTE_PKTMBUF_HEADROOM + ROOM];
};

static struct rte_mbuf *emptied(struct buffer *buffer)
{
    buffer->mbuf = (struct rte_mbuf){.buf_addr = buffer->bytes,
                                     .buf_len = sizeof(buffer->bytes),
                                     .data_off = RTE_PKTMBUF_HEADROOM};
    return &buffer->mbuf;
}

/* Returns the size of each one's headers. */
static unsigned cut(struct rte_mbuf **packets, const char *src, const char *dst)
{
    static struct buffer whole, pieces[SEGMENTS];
    static const uint8_t data[SEGMENTS * MSS];
    struct tuple tuple = {addr_of(src), addr_of(dst), htons(1), htons(2), IPPROTO_TCP};
    struct tcp_options stamp = {.tsval = 1, .scale = SCALE_NONE, .has_timestamp = true};
    struct segmenter segmenter;
    struct packet packet;

    packet_build_tcp(
        &packet, emptied(&whole), &tuple,
        &(struct segment){UINT32_MAX - MSS, 7, 100, TCP_ACK, &stamp, data, sizeof(data)});

    struct virtio_net_hdr offload = {.gso_type = packet.family == IPV4 ? VIRTIO_NET_HDR_GSO_TCPV4
                                                                       : VIRTIO_NET_HDR_GSO_TCPV6,
                                     .gso_size = MSS};

    segmenter_start(&segmenter, &offload, rte_pktmbuf_mtod(&whole.mbuf, uint8_t *),
                    whole.mbuf.data_len, ROOM);
    assert_int_equal(segmenter.left, SEGMENTS);
    for (unsigned i = 0; i < SEGMENTS; i++)
        segmenter_next(&segmenter, packets[i] = emptied(&pieces[i]));
    return segmenter.header_size;
}

static bool is_in_word(unsigned at, size_t word)
{
    return at == word || at == word + 1;
}

/* The kernel writes these anew. */
static bool may_differ(unsigned at, enum family family)
{
    size_t ip = sizeof(struct ethernet), tcp = ip + ip_header_size(family);

    return is_in_word(at, tcp + offsetof(struct tcp, checksum)) ||
           (family == IPV4 && (is_in_word(at, ip + offsetof(struct ipv4, id)) ||
                               is_in_word(at, ip + offsetof(struct ipv4, checksum))));
}

static void flip_every_bit(const char *src, const char *dst, enum family family)
{
    struct rte_mbuf *packets[SEGMENTS];
    unsigned header_size = cut(packets, src, dst);
    size_t flags = sizeof(struct ethernet) + ip_header_size(family) + offsetof(struct tcp, flags);
    uint8_t *second = rte_pktmbuf_mtod(packets[1], uint8_t *);
    struct coalesced whole;

    for (unsigned at = 0; at < header_size; at++) {
        for (unsigned bit = 1; bit <= UINT8_MAX; bit <<= 1) {
            unsigned wanted = at == flags && bit == TCP_PSH ? 2 : 1;

            second[at] ^= bit;
            assert_int_equal(coalesce(&whole, packets, SEGMENTS),
                             may_differ(at, family) ? SEGMENTS : wanted);
            second[at] ^= bit;
        }
    }
}

static void segments_whose_headers_differ_stay_apart(void **state __rte_unused)
{
    flip_every_bit("10.0.0.1", "10.0.0.2", IPV4);
    flip_every_bit("fd00::1", "fd00::2", IPV6);
}

static void a_segment_that_may_be_damaged_goes_alone(void **state __rte_unused)
{
    struct rte_mbuf *packets[SEGMENTS];
    struct coalesced whole;

    cut(packets, "10.0.0.1", "10.0.0.2");
    packets[1]->ol_flags = 0;
    for (unsigned i = 0; i < SEGMENTS; i++) {
        assert_int_equal(coalesce(&whole, packets + i, SEGMENTS - i), 1);
        assert_int_equal(whole.offload.flags, 0);
    }
}

static const uint8_t *finished(const uint8_t *frame, uint32_t size, uint16_t offset)
{
    static struct buffer buffer;
    struct virtio_net_hdr offload = {.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM, .csum_offset = offset};
    struct segmenter segmenter;

    segmenter_start(&segmenter, &offload, frame, size, ROOM);
    segmenter_next(&segmenter, emptied(&buffer));
    return rte_pktmbuf_mtod_offset(&buffer.mbuf, uint8_t *, offset);
}

static void each_protocol_gets_its_own_kind_of_checksum(void **state __rte_unused)
{
    static const uint8_t zeros[32], sums_to_zero[32] = {0xff, 0xff};

    /* The CRC of RFC 3720, B.4. */
    assert_memory_equal(finished(zeros, sizeof(zeros), 8), "\xaa\x36\x91\x8a", 4);
    assert_memory_equal(finished(sums_to_zero, 32, offsetof(struct udp, checksum)), "\xff\xff", 2);
    assert_memory_equal(finished(sums_to_zero, 32, offsetof(struct tcp, checksum)), "\0\0", 2);
}

static void finish_unmarked(const char *src, const char *dst, enum family family)
{
    struct rte_mbuf *packets[SEGMENTS];
    unsigned header_size = cut(packets, src, dst);
    uint8_t *ip = rte_pktmbuf_mtod_offset(packets[0], uint8_t *, sizeof(struct ethernet));
    struct tcp *tcp = (struct tcp *)(ip + ip_header_size(family));
    be16 right = tcp->checksum;

    tcp->checksum = right ^ 1;
    finish_unmarked_checksum(packets[0]);
    assert_int_equal(tcp->checksum, right ^ 1);

    header_size -= sizeof(struct ethernet) + ip_header_size(family);
    tcp->checksum =
        ~checksum_of(sum_bytes(ip_addresses(ip, family), 2 * (size_t)addr_size(family)) +
                     htonl(header_size + MSS + IPPROTO_TCP));
    finish_unmarked_checksum(packets[0]);
    assert_int_equal(tcp->checksum, right);
}

static void an_unmarked_checksum_is_finished_but_a_wrong_one_stays(void **state __rte_unused)
{
    finish_unmarked("10.0.0.1", "10.0.0.2", IPV4);
    finish_unmarked("fd00::1", "fd00::2", IPV6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(segments_whose_headers_differ_stay_apart),
        cmocka_unit_test(a_segment_that_may_be_damaged_goes_alone),
        cmocka_unit_test(each_protocol_gets_its_own_kind_of_checksum),
        cmocka_unit_test(an_unmarked_checksum_is_finished_but_a_wrong_one_stays),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
