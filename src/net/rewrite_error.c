/* ICMP errors, translated inside and out (RFC 5508, 7915). */
#include "weir/net/build.h"
#include "weir/net/rewrite.h"

enum { HEADER_GROWTH = sizeof(struct ipv6) - sizeof(struct ipv4), NONE = 0xff };
enum { ICMP4_PROTOCOL = 2, ICMP4_PORT = 3, ICMP4_NEEDS_FRAGMENTING = 4, ICMP6_NEXT_HEADER = 1 };

/* Indexed by the family that the error comes from. */
static const uint8_t unreachable_codes[FAMILIES][16] = {
    [IPV4] = {0, 0, NONE, 4, NONE, 0, 0, 0, 0, 1, 1, 0, 0, 1, NONE, 1},
    [IPV6] = {1, 10, 1, 1, ICMP4_PORT, NONE, NONE, NONE, NONE, NONE, NONE, NONE, NONE, NONE, NONE,
              NONE},
};

/* Where the field that a parameter problem points at lies in the other family's header. */
static uint8_t moved_pointer(enum family from, uint32_t pointer)
{
    static const uint8_t ipv4[] = {0, 1, 4, 4, NONE, NONE, NONE, NONE, 7, 6, NONE, NONE};
    static const uint8_t ipv6[] = {0, 1, NONE, NONE, 2, 2, 9, 8};

    if (pointer >= ip_header_size(from))
        return NONE;
    if (from == IPV4)
        return pointer < sizeof(ipv4) ? ipv4[pointer] : pointer < 16 ? 8 : 24;
    return pointer < sizeof(ipv6) ? ipv6[pointer] : pointer < 24 ? 12 : 16;
}

static struct icmp_header header_of(uint8_t type, uint8_t code, uint32_t word)
{
    return (struct icmp_header){.type = type, .code = code, .word = htonl(word)};
}

/* A code of NONE means that there is no such error. */
static struct icmp_header to_icmp6(const struct icmp_header *icmp)
{
    uint32_t word = ntohl(icmp->word);
    uint8_t pointer = moved_pointer(IPV4, word >> 24);

    if (icmp->type == ICMP4_TIME_EXCEEDED)
        return header_of(ICMP6_TIME_EXCEEDED, icmp->code, 0);
    if (icmp->type == ICMP4_PARAMETER_PROBLEM)
        return header_of(ICMP6_PARAMETER_PROBLEM, pointer == NONE || icmp->code & ~2 ? NONE : 0,
                         pointer);
    if (icmp->code == ICMP4_PROTOCOL)
        return header_of(ICMP6_PARAMETER_PROBLEM, ICMP6_NEXT_HEADER,
                         offsetof(struct ipv6, next_header));
    if (icmp->code == ICMP4_NEEDS_FRAGMENTING)
        return header_of(ICMP6_TOO_BIG, 0,
                         RTE_MAX((word & 0xffff) + HEADER_GROWTH, (uint32_t)IPV6_MIN_MTU));
    return header_of(ICMP6_UNREACHABLE,
                     icmp->code < 16 ? unreachable_codes[IPV4][icmp->code] : NONE, 0);
}

static struct icmp_header to_icmp4(const struct icmp_header *icmp, const struct packet *quote)
{
    uint32_t word = ntohl(icmp->word);
    uint8_t pointer = moved_pointer(IPV6, word);
    uint32_t growth =
        HEADER_GROWTH + (quote->fragment_header_at ? sizeof(struct ipv6_fragment) : 0);

    if (icmp->type == ICMP6_TIME_EXCEEDED)
        return header_of(ICMP4_TIME_EXCEEDED, icmp->code, 0);
    if (icmp->type == ICMP6_TOO_BIG) {
        word = RTE_MIN(RTE_MAX(word, (uint32_t)IPV6_MIN_MTU), (uint32_t)IP_LENGTH_MAX);
        return header_of(ICMP4_UNREACHABLE, ICMP4_NEEDS_FRAGMENTING, word - growth);
    }
    if (icmp->type == ICMP6_UNREACHABLE)
        return header_of(ICMP4_UNREACHABLE,
                         icmp->code < 16 ? unreachable_codes[IPV6][icmp->code] : NONE, 0);
    if (icmp->code == ICMP6_NEXT_HEADER)
        return header_of(ICMP4_UNREACHABLE, ICMP4_PROTOCOL, 0);
    return header_of(ICMP4_PARAMETER_PROBLEM, pointer == NONE || icmp->code ? NONE : 0,
                     (uint32_t)pointer << 24);
}

uint32_t packet_error_mtu(const struct packet *error)
{
    const struct icmp_header *icmp = packet_icmp(error);

    if (error->family == IPV6)
        return icmp->type == ICMP6_TOO_BIG ? ntohl(icmp->word) : 0;
    return icmp->type == ICMP4_UNREACHABLE && icmp->code == ICMP4_NEEDS_FRAGMENTING
               ? ntohl(icmp->word) & 0xffff
               : 0;
}

static void rewrite_quote(struct packet *quote, const struct tuple *to, uint32_t seq_offset)
{
    struct tuple quoted = tuple_reversed(to);

    if (quote->kind == KIND_TCP && seq_offset) {
        be32 seq = htonl(ntohl(packet_tcp(quote)->seq) - seq_offset);

        packet_change_checksum(
            quote, sum_replace(quote->payload + offsetof(struct tcp, seq), &seq, sizeof(seq)));
    }
    packet_rewrite(quote, &quoted);
}

/* Where extensions follow the quote, the header gives its length (RFC 4884). */
static void leave_extensions(const struct packet *packet, struct packet *quote)
{
    const uint8_t *word = packet->payload + offsetof(struct icmp_header, word);
    bool has_length = packet->family == IPV4 || packet_icmp(packet)->type == ICMP6_UNREACHABLE ||
                      packet_icmp(packet)->type == ICMP6_TIME_EXCEEDED;
    ptrdiff_t length = packet->family == IPV4 ? word[1] * 4 : word[0] * 8;

    if (has_length && length >= packet_header_size(quote) + 8 && length < quote->end - quote->ip)
        quote->end = quote->ip + length;
}

/* Both headers change size, so they are written anew in front of the quoted payload. */
static bool change_family(struct packet *packet, struct packet *quote, const struct tuple *to,
                          const struct addr *sender, uint32_t seq_offset)
{
    bool to_ipv6 = packet->family == IPV4;
    struct icmp_header icmp =
        to_ipv6 ? to_icmp6(packet_icmp(packet)) : to_icmp4(packet_icmp(packet), quote);
    struct ip_fields fields = {.src = sender,
                               .dst = &to->dst,
                               .protocol = to_ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP,
                               .ttl = *ip_ttl(packet->ip, packet->family),
                               .tos = packet_tos(packet)};

    if (icmp.code == NONE)
        return false;
    leave_extensions(packet, quote);
    rewrite_quote(quote, to, seq_offset);

    uint8_t *start = quote->ip - sizeof(icmp);
    ptrdiff_t room = icmp_error_room(tuple_family(to));

    packet->end = start + RTE_MIN(quote->end - start, room);
    fields.payload_size = packet->end - start;
    memcpy(start, &icmp, sizeof(icmp));
    packet_write_header(packet, start, &fields);
    packet_reframe(packet);
    return true;
}

bool packet_rewrite_error(struct packet *packet, const struct tuple *to, const struct addr *sender,
                          uint32_t seq_offset)
{
    uint64_t sum = packet_transport_sum(packet);
    struct packet quote;

    if (packet->end - packet->ip < packet->size || packet_quote(packet, &quote))
        return false;
    if (tuple_family(to) == packet->family) {
        rewrite_quote(&quote, to, seq_offset);
        packet_readdress(packet, sender, &to->dst);
    } else if (!change_family(packet, &quote, to, sender, seq_offset)) {
        return false;
    }
    /* The whole comes to the same sum as before, whether that was right or wrong. */
    packet_change_checksum(packet, sum_change(sum, packet_transport_sum(packet)));
    packet->tuple = *to;
    return true;
}
