/* Forged SYNs, and real connections that open through the SYN proxy among them. */
#include <netinet/tcp.h>

#include "load.h"

enum { FORGED_A_REAL = 9, REAL_A_BATCH = BATCH / (FORGED_A_REAL + 1) };

/* weir answers each side itself, so the handshake has one packet in and one of note out. */
static const struct step {
    enum side sender;
    uint8_t flags;
    enum side receiver;
    uint8_t answer;
} handshake[] = {
    {ORIGINAL, TH_SYN, ORIGINAL, TH_SYN | TH_ACK},
    {ORIGINAL, TH_ACK, REPLY, TH_SYN},
    {REPLY, TH_SYN | TH_ACK, REPLY, TH_ACK},
};

struct tally {
    unsigned cookies;
    bool answered;
};

static struct bench_packet forged_syn(const struct traffic *traffic, struct end forger)
{
    struct bench_packet syn =
        conversation_sends(traffic, &(struct conversation){0}, ORIGINAL, TH_SYN);

    syn.src = forger;
    syn.seq = forger.address * 31 + forger.port;
    return syn;
}

static bool forge(struct traffic *traffic, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        struct end forger = {FORGERS + (traffic_random(traffic) >> (32 - FORGER_BITS)),
                             (uint16_t)traffic_random(traffic) | 1024};
        struct bench_packet syn = forged_syn(traffic, forger);

        if (!rig_put(&traffic->rig, ORIGINAL, &syn))
            return false;
    }
    return true;
}

static bool check_cookie(struct traffic *traffic, const struct bench_packet *cookie)
{
    struct bench_packet syn = forged_syn(traffic, cookie->dst), wanted = syn;

    wanted.src_mac = syn.dst_mac;
    wanted.dst_mac = syn.src_mac;
    wanted.src = syn.dst;
    wanted.dst = syn.src;
    wanted.flags = TH_SYN | TH_ACK;
    wanted.ack = syn.seq + 1;
    wanted.seq = cookie->seq;
    wanted.ttl = cookie->ttl;
    return traffic_compare(traffic, cookie, &wanted);
}

static struct conversation *newcomer(const struct traffic *traffic)
{
    return &traffic->conversations[traffic->count - 1];
}

/* A SYN counts in `sent` from the step on that acknowledges it; until then it is yet to come. */
static struct conversation with_syns(const struct conversation *conversation, bool client,
                                     bool server)
{
    struct conversation seen = *conversation;

    seen.sent[ORIGINAL] = client;
    seen.sent[REPLY] = server;
    return seen;
}

static bool put_step(struct traffic *traffic)
{
    const struct step *step = &handshake[traffic->handshake_step];

    if (traffic->handshake_step == 0)
        conversation_create(traffic);

    struct conversation seen =
        with_syns(newcomer(traffic), step->flags & TH_ACK, step->flags == TH_ACK);
    struct bench_packet packet = conversation_sends(traffic, &seen, step->sender, step->flags);

    return rig_put(&traffic->rig, step->sender, &packet);
}

static bool check_step(struct traffic *traffic, const struct bench_packet *answer)
{
    const struct step *step = &handshake[traffic->handshake_step];
    struct conversation *conversation = newcomer(traffic);
    enum side speaker = OTHER_SIDE(step->receiver);

    *conversation = with_syns(conversation, step->answer & TH_ACK, step->answer == TH_ACK);
    if ((step->answer & TH_SYN) && !conversation_learn(traffic, conversation, speaker, answer))
        return false;

    struct bench_packet wanted =
        conversation_delivers(traffic, conversation, speaker, step->answer);

    wanted.ttl = answer->ttl;
    return traffic_compare(traffic, answer, &wanted);
}

static bool sort_output(struct traffic *traffic, enum side side, const struct bench_packet *packet,
                        struct tally *tally)
{
    const struct step *step = &handshake[traffic->handshake_step];

    if (side == ORIGINAL && packet->dst.address >= FORGERS) {
        tally->cookies++;
        return check_cookie(traffic, packet);
    }
    if (packet->payload_size > 0)
        return traffic_receive(traffic, side, packet);
    /* Once the backend has answered, the client may be told of its window. */
    if (side == ORIGINAL && step->sender == REPLY && packet->flags == TH_ACK)
        return true;
    if (tally->answered || side != step->receiver)
        return fail(traffic->rig.error, "a packet came out that nothing called for");
    tally->answered = true;
    return check_step(traffic, packet);
}

static bool exchange(struct traffic *traffic, unsigned forged, bool opening)
{
    struct rig *rig = &traffic->rig;
    struct tally tally = {.answered = !opening};

    if (!rig_exchange(rig))
        return false;
    for (enum side side = ORIGINAL; side < SIDES; side++)
        for (unsigned i = 0; i < rig->ports[side].count; i++)
            if (!sort_output(traffic, side, &rig->ports[side].output[i], &tally))
                return false;
    if (!tally.answered)
        return fail(rig->error, "a real connection got no answer to its handshake");
    if (opening)
        traffic->handshake_step = (traffic->handshake_step + 1) % RTE_DIM(handshake);
    return rig_expect(rig, ORIGINAL, rig->ports[ORIGINAL].count + forged - tally.cookies) &&
           traffic_settle(traffic);
}

static bool take_step(struct traffic *traffic)
{
    return put_step(traffic) && exchange(traffic, 0, true);
}

static bool finish_handshake(struct traffic *traffic)
{
    while (traffic->handshake_step > 0)
        if (!take_step(traffic))
            return false;
    return true;
}

static bool open_all(struct traffic *traffic)
{
    while (traffic->count < traffic->layout.flows)
        if (!take_step(traffic) || !finish_handshake(traffic))
            return false;
    return true;
}

static bool send_cookies(struct traffic *traffic)
{
    return forge(traffic, BATCH) && exchange(traffic, BATCH, false);
}

/* Connections that have opened join those that talk. */
static bool flood(struct traffic *traffic)
{
    bool opening = traffic->handshake_step > 0 || traffic->count < traffic->layout.capacity;
    unsigned talking = REAL_A_BATCH - opening;
    struct conversation *conversations =
        traffic_next(traffic, traffic->count - (traffic->handshake_step > 0), &talking);
    unsigned forged = 0;

    for (unsigned i = 0; i < talking + opening; i++) {
        bool put = i < talking ? traffic_send(traffic, &conversations[i],
                                              traffic_random(traffic) % SIDES, TH_ACK | TH_PUSH)
                               : put_step(traffic);

        if (!put || !forge(traffic, FORGED_A_REAL))
            return false;
        forged += FORGED_A_REAL;
    }
    return exchange(traffic, forged, opening);
}

static bool conclude(struct traffic *traffic)
{
    return finish_handshake(traffic) && table_holds_conversations(traffic);
}

const struct load cookie_load = {
    .unit = "cookie",
    .batch = send_cookies,
    .conclude = conclude,
};

const struct load flood_load = {
    .unit = "packet",
    .prepare = open_all,
    .batch = flood,
    .conclude = conclude,
};

const struct load proxied_load = {
    .unit = "packet",
    .prepare = open_all,
    .batch = conversations_talk,
    .conclude = conclude,
};
