/*
 * Asks a protected server whether it has the connection of a segment that has no flow. If it has,
 * it answers with an ACK, which gets the connection its flow.
 */
#include "weir/net/build.h"

#include "engine/core/packet_count.h"
#include "engine/output/output.h"
#include "protect.h"

/* For each worker. A flood of one server must leave the others some. */
enum { CHALLENGES_A_SECOND = 10000, CHALLENGE_BURST = 1000, SERVERS_SHARE = 10 };

/* How often the segment has come before, up to twice. A client repeats it, and most floods do not.
 */
static unsigned count_repeats(struct protected_servers *servers, const struct packet *segment)
{
    uint64_t hash = hash_fold(siphash(&servers->key, &segment->tuple, sizeof(segment->tuple)) ^
                                  packet_tcp(segment)->seq,
                              GOLDEN_RATIO_64);
    struct stray *stray = &servers->strays[hash % RTE_DIM(servers->strays)];
    struct stray fresh = {.tag = hash >> 34};

    if (stray->tag == fresh.tag)
        stray->repeats += stray->repeats < 2;
    else
        *stray = fresh;
    return stray->repeats;
}

static bool spend_challenge(const struct worker_ctx *ctx, const struct addr *server)
{
    struct protected_servers *servers = ctx->synproxy->servers;
    size_t slot = protect_slot(ctx, server).server - servers->slots;
    struct bucket *share = &servers->challenge_shares[slot % RTE_DIM(servers->challenge_shares)];

    if (!bucket_fill(share, ctx->now_ms, CHALLENGES_A_SECOND / SERVERS_SHARE,
                     CHALLENGE_BURST / SERVERS_SHARE) ||
        !bucket_fill(&servers->challenges, ctx->now_ms, CHALLENGES_A_SECOND, CHALLENGE_BURST))
        return false;
    bucket_spend(share, 1);
    bucket_spend(&servers->challenges, 1);
    return true;
}

/*
 * It is numbered as a keep-alive, which every TCP answers. A server without the connection sends a
 * RST with the number that it acknowledges. At first that lies just below the client's window: this
 * may be the tail probe of a client whose answer to a cookie was lost. Later it is exact, which a
 * server that is still in its handshake insists on.
 */
static struct segment challenge_for(const struct tcp *tcp, bool is_first,
                                    struct tcp_options *options)
{
    struct tcp_options sent = tcp_options_read(tcp);

    *options = (struct tcp_options){sent.tsval, sent.tsecr, .scale = SCALE_NONE,
                                    .has_timestamp = sent.has_timestamp};
    return (struct segment){.seq = ntohl(tcp->seq) - 1,
                            .ack = ntohl(tcp->ack) - is_first,
                            .window = ntohs(tcp->window),
                            .flags = TCP_ACK,
                            .options = options};
}

void protect_challenge(struct worker_ctx *ctx, const struct packet *stray,
                       const struct route *route)
{
    const struct packet_meta *meta = packet_meta(stray->mbuf);
    unsigned repeats = count_repeats(ctx->synproxy->servers, stray);

    if (!repeats || meta->flags & META_UNSURE || !spend_challenge(ctx, &stray->tuple.dst))
        return;

    struct hop *hop = hop_by_route(ctx, route, &stray->tuple.dst).hop;
    struct rte_mbuf *mbuf = hop ? packet_allocate(ctx) : NULL;
    struct tcp_options options;
    struct packet challenge;

    if (!mbuf)
        return;
    packet_build_tcp(&challenge, mbuf, &stray->tuple,
                     (struct segment[]){challenge_for(packet_tcp(stray), repeats == 1, &options)});
    packet_generate(ctx, mbuf, meta->port, "challenge");
    output_packet(ctx, hop, &challenge, ID_NONE, NULL);
}
