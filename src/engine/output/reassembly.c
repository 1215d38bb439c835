/* Puts fragments together as a chain of mbufs, and refuses those that overlap. */
#include "reassembly.h"

#include "weir/net/fragment.h"
#include "weir/net/rewrite.h"

#include "engine/core/packet_count.h"
#include "output.h"

enum {
    TIMEOUT_MS = 10000,
    PIECES_MAX = 256, /* a full datagram over an MTU of 296 */
    EXPIRIES_A_TURN = 16,
    /* Brought into the first mbuf: all headers, and the whole of any ICMP error. */
    HEAD_SIZE = 1504,
};

struct datagram {
    struct store_key key;
    struct datagram *older, *newer;
    /* In order of offset. Only the first keeps its headers. */
    struct rte_mbuf *pieces;
    uint64_t expires_ms;
    uint32_t size; /* known once the last fragment has come */
    uint32_t have, first_size;
    uint16_t count, largest;
    bool congested;      /* a router's mark on any fragment must survive (RFC 3168) */
    enum drop condemned; /* what becomes of fragments that are still to come (RFC 5722) */
};

size_t reassembly_bytes(uint32_t fragments)
{
    return store_bytes(fragments, STORE_OF(struct datagram));
}

bool reassembly_create(struct reassembly *reassembly, uint32_t fragments, int socket,
                       struct random *random)
{
    return store_create(&reassembly->store, fragments, STORE_OF(struct datagram), socket, random);
}

void reassembly_free(struct reassembly *reassembly)
{
    for (struct datagram *datagram = reassembly->oldest; datagram; datagram = datagram->newer)
        rte_pktmbuf_free(datagram->pieces);
    store_free(&reassembly->store);
}

static struct rte_mbuf *take_pieces(struct worker_ctx *ctx, struct datagram *datagram)
{
    struct rte_mbuf *pieces = datagram->pieces;

    if (pieces)
        pieces->nb_segs = datagram->count;
    ctx->counters.held -= datagram->count;
    ctx->output->reassembly.fragments -= datagram->count;
    datagram->pieces = NULL;
    datagram->count = 0;
    return pieces;
}

static void condemn(struct worker_ctx *ctx, struct datagram *datagram, enum drop reason)
{
    datagram->condemned = reason;
    if (datagram->pieces)
        packet_drop(ctx, take_pieces(ctx, datagram), reason);
}

static void forget(struct reassembly *reassembly, struct datagram *datagram)
{
    *(datagram->older ? &datagram->older->newer : &reassembly->oldest) = datagram->newer;
    *(datagram->newer ? &datagram->newer->older : &reassembly->newest) = datagram->older;
    store_remove(&reassembly->store, datagram);
}

static void give_up_oldest(struct worker_ctx *ctx, enum drop reason)
{
    condemn(ctx, ctx->output->reassembly.oldest, reason);
    forget(&ctx->output->reassembly, ctx->output->reassembly.oldest);
}

/* The port is part of the key, so that nobody outside can add to a datagram from inside. */
static struct store_key key_of(const struct worker_ctx *ctx, const struct packet *fragment)
{
    const struct packet_meta *meta = packet_meta(fragment->mbuf);

    return (struct store_key){
        .addr = fragment->tuple.src,
        .scope = siphash(&ctx->output->fragment_key, &fragment->tuple.dst, sizeof(struct addr)),
        .number = fragment_id(fragment),
        .protocol = (fragment->family == IPV4 ? fragment->protocol : 0) | meta->port << 8 |
                    (meta->flags & META_FROM_HOST) << 16,
    };
}

static struct datagram *datagram_of(struct worker_ctx *ctx, const struct packet *fragment)
{
    struct reassembly *reassembly = &ctx->output->reassembly;
    struct store_key key = key_of(ctx, fragment);

    while (reassembly->fragments >= reassembly->store.capacity)
        give_up_oldest(ctx, DROP_FRAGMENT_LIMIT);

    struct datagram *datagram = store_find(&reassembly->store, &key);

    if (datagram)
        return datagram;
    if (reassembly->store.count == reassembly->store.capacity)
        give_up_oldest(ctx, DROP_FRAGMENT_LIMIT);
    datagram = store_add(&reassembly->store, &key);
    if (!datagram)
        return NULL;
    *datagram = (struct datagram){.key = key,
                                  .older = reassembly->newest,
                                  .expires_ms = ctx->now_ms + TIMEOUT_MS,
                                  .condemned = DROP_NONE};
    *(reassembly->newest ? &reassembly->newest->newer : &reassembly->oldest) = datagram;
    reassembly->newest = datagram;
    return datagram;
}

static uint32_t piece_start(struct rte_mbuf *piece)
{
    return packet_meta(piece)->fragment_offset;
}

static uint32_t piece_end(const struct datagram *datagram, struct rte_mbuf *piece)
{
    return piece_start(piece) ? piece_start(piece) + piece->data_len : datagram->first_size;
}

/* The link to put the fragment at, or NULL. A mere repeat does not condemn its datagram. */
static struct rte_mbuf **place_of(struct worker_ctx *ctx, struct datagram *datagram,
                                  const struct packet *fragment, uint32_t end)
{
    struct rte_mbuf **link = &datagram->pieces;
    uint32_t start = fragment->fragment_offset;

    while (*link && piece_end(datagram, *link) <= start)
        link = &(*link)->next;
    if (*link && piece_start(*link) == start && piece_end(datagram, *link) == end)
        return NULL;

    bool overlaps = *link && (piece_start(*link) < end || !fragment->more_fragments);
    bool disagrees = datagram->size && (end > datagram->size || !fragment->more_fragments);

    if (!overlaps && !disagrees)
        return link;
    condemn(ctx, datagram, DROP_FRAGMENT_OVERLAP);
    return NULL;
}

static enum drop insert(struct worker_ctx *ctx, struct datagram *datagram, struct packet *fragment,
                        uint32_t size)
{
    struct rte_mbuf *mbuf = fragment->mbuf;
    uint32_t end = fragment->fragment_offset + size;

    if (datagram->count == PIECES_MAX)
        condemn(ctx, datagram, DROP_FRAGMENT_LIMIT);
    if (datagram->condemned != DROP_NONE)
        return datagram->condemned;

    struct rte_mbuf **link = place_of(ctx, datagram, fragment, end);

    if (!link)
        return DROP_FRAGMENT_OVERLAP;
    trace_observe(ctx, PACKET_HELD, mbuf, "for reassembly");
    packet_meta(mbuf)->fragment_offset = fragment->fragment_offset;
    if (fragment->fragment_offset)
        rte_pktmbuf_adj(mbuf, mbuf->data_len - size);
    else
        datagram->first_size = size;
    mbuf->next = *link;
    *link = mbuf;
    if (!fragment->more_fragments)
        datagram->size = end;
    datagram->largest = RTE_MAX(datagram->largest, (uint16_t)fragment->size);
    datagram->congested |= (packet_tos(fragment) & IP_ECN_MASK) == IP_ECN_CONGESTED;
    datagram->have += size;
    datagram->count++;
    ctx->counters.held++;
    ctx->output->reassembly.fragments++;
    return DROP_NONE;
}

static void pull_up(struct rte_mbuf *head)
{
    for (struct rte_mbuf *piece = head->next; piece && head->data_len < HEAD_SIZE;
         piece = piece->next) {
        unsigned room = RTE_MIN(HEAD_SIZE - head->data_len, rte_pktmbuf_tailroom(head));
        unsigned size =
            piece->data_len <= room ? piece->data_len : RTE_ALIGN_FLOOR(room, FRAGMENT_UNIT);

        memcpy(rte_pktmbuf_mtod_offset(head, void *, head->data_len),
               rte_pktmbuf_mtod(piece, void *), size);
        head->data_len += size;
        piece->data_off += size;
        piece->data_len -= size;
        if (piece->data_len)
            break;
    }
}

static struct rte_mbuf *complete(struct worker_ctx *ctx, struct datagram *datagram)
{
    struct rte_mbuf *head = take_pieces(ctx, datagram);
    uint32_t size = datagram->size;
    bool congested = datagram->congested;
    struct packet first;

    packet_meta(head)->fragment_limit = datagram->largest;
    forget(&ctx->output->reassembly, datagram);
    packet_parse(&first, head, UINT32_MAX);
    packet_meta(head)->fragment_id = fragment_id(&first);

    uint32_t uncounted =
        first.family == IPV6 ? sizeof(struct ipv6) + sizeof(struct ipv6_fragment) : 0;

    if (fragment_data_at(&first) - uncounted + size > IP_LENGTH_MAX) {
        packet_drop(ctx, head, DROP_MALFORMED);
        return NULL;
    }
    if (congested && packet_tos(&first) & IP_ECN_MASK)
        packet_set_ecn(&first, IP_ECN_CONGESTED);
    fragment_make_whole(&first, size);
    pull_up(head);
    return head;
}

struct rte_mbuf *reassembly_add(struct worker_ctx *ctx, struct packet *fragment)
{
    uint32_t size = fragment->size - fragment_data_at(fragment);

    /* A chain is a datagram that was reassembled already, and held another fragment header. */
    if (!size || (fragment->more_fragments && size % FRAGMENT_UNIT) || fragment->mbuf->next ||
        fragment->fragment_offset + size > IP_LENGTH_MAX) {
        packet_drop(ctx, fragment->mbuf, DROP_MALFORMED);
        return NULL;
    }

    struct datagram *datagram = datagram_of(ctx, fragment);
    enum drop refusal = datagram ? insert(ctx, datagram, fragment, size) : DROP_FRAGMENT_LIMIT;

    if (refusal != DROP_NONE) {
        packet_drop(ctx, fragment->mbuf, refusal);
        return NULL;
    }
    return datagram->have == datagram->size ? complete(ctx, datagram) : NULL;
}

uint64_t reassembly_next_ms(const struct worker_ctx *ctx)
{
    return ctx->output->reassembly.oldest ? ctx->output->reassembly.oldest->expires_ms : UINT64_MAX;
}

bool reassembly_expire(struct worker_ctx *ctx)
{
    unsigned count = 0;

    for (; count < EXPIRIES_A_TURN && reassembly_next_ms(ctx) <= ctx->now_ms; count++)
        give_up_oldest(ctx, DROP_FRAGMENT_TIMEOUT);
    return count > 0;
}
