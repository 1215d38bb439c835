/* Writes and answers ARP and neighbor discovery frames for tests. */
#include "neighbor.h"

enum { ARP_OPERATION = 6, ARP_MAC = 8, ARP_SENDER = 14, ARP_TARGET = 24, ARP_SIZE = 28 };
enum { SOLICITED_AND_OVERRIDES = 0x60000000 };

bool neighbor_is_sought(const struct frame *frame, struct addr *sought, struct addr *asker)
{
    const uint8_t *arp = frame->bytes + frame_link_size(frame);
    struct packet_spec spec;

    if (frame_type(frame) == ETHER_ARP) {
        *asker = addr_from_ipv4(htonl(number_at(arp + ARP_SENDER, 4)));
        *sought = addr_from_ipv4(htonl(number_at(arp + ARP_TARGET, 4)));
        return number_at(arp + ARP_OPERATION, 2) == 1 && !addr_equal(asker, sought);
    }
    if (!frame_read(frame, &spec) || spec.type != ICMP6_SOLICITATION ||
        tuple_family(&spec.tuple) != IPV6 || spec.data_size < sizeof(*sought))
        return false;
    *asker = spec.tuple.src;
    memcpy(sought, spec.data, sizeof(*sought));
    return true;
}

static void write_arp(struct frame *frame, unsigned device, bool question, const struct addr *host,
                      const struct mac *mac, const struct addr *other)
{
    uint8_t *arp = frame->bytes + sizeof(struct ethernet);

    frame_begin(frame, device, htons(ETHER_ARP));
    memcpy(arp, (uint8_t[ARP_SIZE]){0, 1, 8, 0, 6, 4, 0, question ? 1 : 2}, ARP_SIZE);
    memcpy(arp + ARP_MAC, mac, sizeof(*mac));
    memcpy(arp + ARP_SENDER, &host->words[3], sizeof(be32));
    memcpy(arp + ARP_TARGET, &other->words[3], sizeof(be32));
    frame->size = sizeof(struct ethernet) + ARP_SIZE;
}

void neighbor_write(struct frame *frame, unsigned device, bool question, const struct addr *host,
                    const struct mac *mac, const struct addr *other)
{
    struct {
        struct addr subject;
        uint8_t option, length;
        struct mac mac;
    } body = {question ? *other : *host, question ? 1 : 2, 1, *mac};

    if (addr_family(host) == IPV4) {
        write_arp(frame, device, question, host, mac, other);
        return;
    }
    frame_write(frame, device,
                &(struct packet_spec){.tuple = {*host, *other, .protocol = IPPROTO_ICMP},
                                      .ttl = UINT8_MAX,
                                      .type = question ? ICMP6_SOLICITATION : ICMP6_ADVERTISEMENT,
                                      .word = question ? 0 : SOLICITED_AND_OVERRIDES,
                                      .data = (const uint8_t *)&body,
                                      .data_size = sizeof(body)});
}
