/* Fragments and reassembles the frames of tests. */
#include <rte_common.h>

#include "frame.h"

enum { LINK = sizeof(struct ethernet) };

void frame_fragment(const struct frame *whole, unsigned mtu, uint32_t id, struct frames *pieces)
{
    struct packet_spec spec;
    struct frame piece;

    if (!frame_read(whole, &spec) || spec.size <= mtu) {
        frames_add(pieces, whole);
        return;
    }

    enum family family = tuple_family(&spec.tuple);
    unsigned header = ip_header_size(family), size = spec.size - header;
    unsigned share = RTE_ALIGN_FLOOR(mtu - header - (family == IPV6 ? 8 : 0), 8);

    spec.id = id;
    spec.may_fragment = true;
    for (spec.offset = 0; spec.offset < size; spec.offset += share) {
        spec.more = spec.offset + share < size;
        spec.data = spec.ip + header + spec.offset;
        spec.data_size = RTE_MIN(share, size - spec.offset);
        frame_write(&piece, whole->device, &spec);
        frames_add(pieces, &piece);
    }
}

/* While it is unfinished, `whole` is one growing first fragment. */
bool frame_join(struct frame *whole, const struct frame *piece)
{
    struct packet_spec next, so_far;

    if (!frame_read(piece, &next) || !is_fragment(&next)) {
        frame_copy(whole, piece);
        return true;
    }
    if (!next.offset) {
        frame_write(whole, piece->device, &next);
        return false;
    }
    if (!frame_read(whole, &so_far) || !so_far.more || so_far.data_size != next.offset ||
        so_far.id != next.id || !tuple_equal(&so_far.tuple, &next.tuple) ||
        whole->size + next.data_size > FRAME_MAX)
        return false;
    memcpy(whole->bytes + whole->size, next.data, next.data_size);
    whole->size += next.data_size;
    so_far.data_size += next.data_size;
    if (next.more) {
        frame_write(whole, piece->device, &so_far);
        return false;
    }

    uint8_t *ip = whole->bytes + LINK;

    if (tuple_family(&next.tuple) == IPV4) {
        put_number(ip + offsetof(struct ipv4, length), 2, whole->size - LINK);
        put_number(ip + offsetof(struct ipv4, fragment), 2, 0);
        frame_seal_header(whole);
    } else {
        memmove(ip + sizeof(struct ipv6), so_far.data, so_far.data_size);
        whole->size -= sizeof(struct ipv6_fragment);
        put_number(ip + offsetof(struct ipv6, payload_length), 2, so_far.data_size);
        ip[offsetof(struct ipv6, next_header)] = protocol_on_wire(&next.tuple);
    }
    return true;
}
