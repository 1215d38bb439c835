#include "weir/net/segment.h"

#include "weir/net/build.h"
#include "weir/net/rewrite.h"

static uint64_t header_sum(const struct packet *packet)
{
    return packet_pseudo_sum(packet) +
           sum_bytes(packet->payload, tcp_header_size(packet_tcp(packet)));
}

void segment_insert_option(struct packet *packet, const uint8_t *option, unsigned size)
{
    const struct tcp *tcp = packet_tcp(packet);
    uint8_t options[TCP_OPTIONS_MAX];
    unsigned old_size = tcp_header_size(tcp) - sizeof(*tcp), kept_size = old_size;
    uint64_t before = header_sum(packet);

    memcpy(options, option, size);
    if (size + old_size <= sizeof(options)) {
        memcpy(options + size, tcp->options, old_size);
    } else {
        struct tcp_options all = tcp_options_read(tcp);
        struct tcp_options kept = {all.tsval, all.tsecr, .scale = SCALE_NONE,
                                   .has_timestamp = all.has_timestamp};

        kept_size = tcp_options_size(&kept);
        tcp_options_write(&kept, options + size);
    }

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
