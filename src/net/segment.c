/* Inserts TCP options, clamps the MSS, and splits segments. */
#include "weir/net/segment.h"

#include "weir/net/build.h"
#include "weir/net/rewrite.h"

static uint64_t header_sum(const struct packet *packet)
{
    return packet_pseudo_sum(packet) +
           sum_bytes(packet->payload, tcp_header_size(packet_tcp(packet)));
}

/* Writes the timestamp and as many of the first SACK blocks as fit, and returns their size. */
static unsigned keep_essentials(const struct tcp *tcp, uint8_t *at, unsigned room)
{
    enum { SACK_HEAD = 4, SACK_BLOCK = 8 };
    struct tcp_options all = tcp_options_read(tcp);
    struct tcp_options stamp = {all.tsval, all.tsecr, .scale = SCALE_NONE,
                                .has_timestamp = all.has_timestamp};
    unsigned size = tcp_options_size(&stamp);

    tcp_options_write(&stamp, at);
    FOR_EACH_TCP_OPTION(option, tcp) {
        unsigned blocks =
            RTE_MIN(option[1] - 2u, room - size - SACK_HEAD) / SACK_BLOCK * SACK_BLOCK;

        if (option[0] != OPTION_SACK || !blocks)
            continue;
        memcpy(at + size, (uint8_t[]){OPTION_NOP, OPTION_NOP, OPTION_SACK, 2 + blocks}, SACK_HEAD);
        memcpy(at + size + SACK_HEAD, option + 2, blocks);
        return size + SACK_HEAD + blocks;
    }
    return size;
}

void segment_insert_option(struct packet *packet, const uint8_t *option, unsigned size)
{
    const struct tcp *tcp = packet_tcp(packet);
    uint8_t options[TCP_OPTIONS_MAX];
    unsigned old_size = tcp_header_size(tcp) - sizeof(*tcp), kept_size = old_size;
    uint64_t before = header_sum(packet);

    memcpy(options, option, size);
    if (size + old_size <= sizeof(options))
        memcpy(options + size, tcp->options, old_size);
    else
        kept_size = keep_essentials(tcp, options + size, sizeof(options) - size);

    int growth = (int)(size + kept_size) - (int)old_size;

    memmove(packet->ip - growth, packet->ip, packet_header_size(packet) + sizeof(*tcp));
    packet->ip -= growth;
    packet->payload -= growth;
    memcpy(packet_tcp(packet)->options, options, size + kept_size);
    packet_tcp(packet)->offset += growth * 4;
    packet_set_size(packet, packet->size + growth);
    packet_reframe(packet);
    packet_change_checksum(packet, sum_change(before, header_sum(packet)));
}

void segment_clamp_mss(struct packet *packet, uint16_t mss)
{
    uint64_t before = header_sum(packet);

    FOR_EACH_TCP_OPTION(option, packet_tcp(packet)) {
        any_u16 *value = (any_u16 *)(option + 2);

        if (option[0] == OPTION_MSS && option[1] == 4 && ntohs(*value) > mss)
            *value = htons(mss);
    }
    packet_change_checksum(packet, sum_change(before, header_sum(packet)));
}

/* Any piece may hold the damage, so each comes to the sum of the whole, right or wrong. */
static void finish_piece(struct packet *packet, uint32_t data_size, uint64_t whole_sum)
{
    packet->end = packet->payload + tcp_header_size(packet_tcp(packet)) + data_size;
    packet_set_size(packet, packet->end - packet->ip);
    packet_reframe(packet);
    packet_change_checksum(packet, sum_change(whole_sum, packet_transport_sum(packet)));
}

void segment_truncate(struct packet *packet, uint32_t size)
{
    uint64_t sum = packet_transport_sum(packet);

    packet_tcp(packet)->flags &= ~(TCP_FIN | TCP_PSH);
    finish_piece(packet, size, sum);
}

void segment_split(struct packet *packet, uint32_t size, struct packet *rest, struct rte_mbuf *mbuf)
{
    uint32_t rest_size = packet_tcp_data_size(packet) - size;
    uint32_t headers = packet->size - packet_tcp_data_size(packet);

    *rest = *packet;
    rest->mbuf = mbuf;
    rest->ip = rte_pktmbuf_mtod_offset(mbuf, uint8_t *, sizeof(struct ethernet));
    rest->payload = rest->ip + packet_header_size(packet);
    memcpy(rest->ip, packet->ip, headers);
    memcpy(rest->ip + headers, packet->ip + headers + size, rest_size);

    struct tcp *tcp = packet_tcp(rest);

    tcp->seq = htonl(ntohl(tcp->seq) + size);
    tcp->flags &= ~TCP_CWR;
    if (ntohs(tcp->urgent) <= size)
        tcp->flags &= ~TCP_URG;
    tcp->urgent = tcp->flags & TCP_URG ? htons(ntohs(tcp->urgent) - size) : 0;
    finish_piece(rest, rest_size, packet_transport_sum(packet));
    segment_truncate(packet, size);
}
