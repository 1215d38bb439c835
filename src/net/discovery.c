/* Parses and builds ARP packets, and neighbor solicitations and advertisements. */
#include "weir/net/discovery.h"

#include "weir/net/build.h"

enum { ARP_ETHERNET = 1, ARP_REQUEST = 1, ARP_REPLY = 2 };

struct arp {
    be16 hardware, protocol;
    uint8_t hardware_size, protocol_size;
    be16 operation;
    struct mac sender_mac;
    be32 sender;
    struct mac target_mac;
    be32 target;
} PACKED;

enum { FLAG_ROUTER = 0x80, FLAG_SOLICITED = 0x40, FLAG_OVERRIDE = 0x20 };
enum { SOURCE_MAC_OPTION = 1, TARGET_MAC_OPTION = 2, OPTION_UNIT = 8, LINK_ONLY_TTL = 255 };

struct mac_option {
    uint8_t type, length;
    struct mac mac;
} PACKED;

struct neighbor_message {
    uint8_t type, code;
    be16 checksum;
    uint8_t flags, reserved[3];
    uint8_t target[16];
    struct mac_option options[];
} PACKED;

bool discovery_parse_arp(const struct rte_mbuf *frame, struct discovery *message)
{
    const struct arp *arp = rte_pktmbuf_mtod_offset(frame, struct arp *, sizeof(struct ethernet));

    if (frame->data_len < sizeof(struct ethernet) + sizeof(*arp) ||
        arp->hardware != htons(ARP_ETHERNET) || arp->protocol != ether_type(IPV4) ||
        arp->hardware_size != sizeof(struct mac) || arp->protocol_size != sizeof(be32))
        return false;
    *message = (struct discovery){
        /* A request for one's own address is an announcement. */
        .request = arp->operation == htons(ARP_REQUEST) && arp->sender != arp->target,
        .overrides = true,
        .sender = arp->sender ? addr_from_ipv4(arp->sender) : (struct addr){.halves = {0}},
        .mac = arp->sender_mac,
        .target = addr_from_ipv4(arp->target),
    };
    return mac_is_station(&message->mac);
}

static bool read_mac_option(const struct packet *packet, uint8_t type, struct mac *mac)
{
    const uint8_t *at = packet->payload + sizeof(struct neighbor_message);

    for (; packet->end - at >= OPTION_UNIT; at += (size_t)at[1] * OPTION_UNIT) {
        if (!at[1] || (ptrdiff_t)at[1] * OPTION_UNIT > packet->end - at)
            return false;
        if (at[0] == type)
            *mac = ((const struct mac_option *)at)->mac;
    }
    return true;
}

bool discovery_parse_icmp(const struct packet *packet, struct discovery *message)
{
    const struct neighbor_message *icmp = (const struct neighbor_message *)packet->payload;
    bool request = icmp->type == ICMP6_SOLICITATION;
    struct addr subject;

    /* RFC 4861 and 6980: it crossed no router, and was never a fragment. */
    if (packet_payload_size(packet) < sizeof(*icmp) || icmp->code || packet->fragment_header_at ||
        packet->mbuf->next || packet_ipv6(packet)->hop_limit != LINK_ONLY_TTL ||
        checksum_of(packet_transport_sum(packet)))
        return false;
    memcpy(&subject, icmp->target, sizeof(subject));
    *message = (struct discovery){
        .request = request,
        .overrides = request || icmp->flags & FLAG_OVERRIDE,
        .sender = request ? packet->tuple.src : subject,
        .mac = packet_ethernet(packet)->src,
        .target = request ? subject : packet->tuple.dst,
    };
    return addr_family(&subject) == IPV6 &&
           read_mac_option(packet, request ? SOURCE_MAC_OPTION : TARGET_MAC_OPTION,
                           &message->mac) &&
           mac_is_station(&message->mac);
}

static struct mac build_arp(struct rte_mbuf *frame, const struct discovery *message,
                            const struct mac *to)
{
    struct ethernet *ethernet = rte_pktmbuf_mtod(frame, struct ethernet *);
    bool announcement = !message->request && !to;

    frame->pkt_len = frame->data_len = sizeof(*ethernet) + sizeof(struct arp);
    ethernet->type = htons(ETHER_ARP);
    *(struct arp *)(ethernet + 1) = (struct arp){
        .hardware = htons(ARP_ETHERNET),
        .protocol = ether_type(IPV4),
        .hardware_size = sizeof(struct mac),
        .protocol_size = sizeof(be32),
        .operation = htons(to ? ARP_REPLY : ARP_REQUEST),
        .sender_mac = message->mac,
        .sender = message->sender.words[3],
        .target_mac = to ? *to : (struct mac){{0}},
        .target = announcement ? message->sender.words[3] : message->target.words[3],
    };
    return to ? *to : (struct mac){{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}};
}

static struct addr icmp_destination(const struct discovery *message)
{
    const struct addr all_nodes = {.bytes = {0xff, 0x02, [15] = 1}};

    if (message->request)
        return addr_solicited_node(&message->target);
    return message->solicited ? message->target : all_nodes;
}

static struct mac build_icmp(struct rte_mbuf *frame, const struct discovery *message,
                             const struct mac *to)
{
    struct tuple tuple = {message->sender, icmp_destination(message), .protocol = IPPROTO_ICMP};
    bool request = message->request;
    struct packet packet;

    packet_build(&packet, frame, &tuple, sizeof(struct neighbor_message) + OPTION_UNIT,
                 LINK_ONLY_TTL);

    struct neighbor_message *icmp = (struct neighbor_message *)packet.payload;

    *icmp = (struct neighbor_message){
        .type = request ? ICMP6_SOLICITATION : ICMP6_ADVERTISEMENT,
        .flags =
            request ? 0 : FLAG_ROUTER | FLAG_OVERRIDE | (message->solicited ? FLAG_SOLICITED : 0),
    };
    memcpy(icmp->target, request ? &message->target : &message->sender, sizeof(icmp->target));
    icmp->options[0] =
        (struct mac_option){request ? SOURCE_MAC_OPTION : TARGET_MAC_OPTION, 1, message->mac};
    packet_seal(&packet);
    return to && message->solicited ? *to : mac_of_group(&tuple.dst);
}

void discovery_build(struct rte_mbuf *frame, const struct discovery *message, const struct mac *to)
{
    struct mac dst = addr_family(&message->sender) == IPV4 ? build_arp(frame, message, to)
                                                           : build_icmp(frame, message, to);
    struct ethernet *ethernet = rte_pktmbuf_mtod(frame, struct ethernet *);

    ethernet->dst = dst;
    ethernet->src = message->mac;
}
