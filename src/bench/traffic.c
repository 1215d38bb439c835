#include "traffic.h"

#include <netinet/tcp.h>

enum { TTL = 64, FIRST_CLIENT_PORT = 1024 };

uint32_t traffic_random(struct traffic *traffic)
{
    traffic->random += GOLDEN_RATIO_64;
    return (uint32_t)hash_fold(traffic->random, traffic->random ^ 0xe7037ed1a0b428dbULL);
}

struct conversation *conversation_create(struct traffic *traffic)
{
    struct conversation *conversation = &traffic->conversations[traffic->count];

    *conversation = (struct conversation){.index = traffic->count++};
    return conversation;
}

static void shuffle(struct traffic *traffic, uint32_t count)
{
    for (uint32_t left = count; left > 1; left--) {
        struct conversation *last = &traffic->conversations[left - 1];
        struct conversation *other =
            &traffic->conversations[hash_scale(traffic_random(traffic), left)];
        struct conversation swapped = *last;

        *last = *other;
        *other = swapped;
    }
}

struct conversation *traffic_next(struct traffic *traffic, uint32_t count, unsigned *most)
{
    if (traffic->cursor >= count)
        traffic->cursor = 0;
    if (traffic->cursor == 0)
        shuffle(traffic, count);
    *most = RTE_MIN(*most, count - traffic->cursor);
    traffic->cursor += *most;
    return &traffic->conversations[traffic->cursor - *most];
}

static uint32_t next_seq(const struct conversation *conversation, enum side side)
{
    uint64_t initial = (2ULL * conversation->index + side + 1) * GOLDEN_RATIO_64 >> 32;

    return (uint32_t)initial + conversation->sent[side];
}

/* A packet from `sender`, with the addresses and numbers that it has on the side `seen`. */
static struct bench_packet packet_on(const struct traffic *traffic,
                                     const struct conversation *conversation, enum side sender,
                                     enum side seen, uint8_t flags)
{
    const struct layout *layout = &traffic->layout;
    enum side receiver = OTHER_SIDE(sender);
    uint32_t index = conversation->index;
    struct end ends[SIDES][SIDES] = {
        {{CLIENTS + index % layout->clients, FIRST_CLIENT_PORT + index / layout->clients},
         {SERVERS + index % layout->servers, SERVER_PORT}},
        {{conversation->source, conversation->source_port},
         {conversation->destination, conversation->destination_port}},
    };
    bool through = seen != sender;
    struct bench_packet packet = {
        .src_mac = through ? port_macs[seen] : router_macs[seen],
        .dst_mac = through ? router_macs[seen] : port_macs[seen],
        .family = layout->scenario->family,
        .protocol = layout->scenario->protocol,
        .ttl = TTL - through,
        .src = ends[seen][sender],
        .dst = ends[seen][receiver],
    };

    if (packet.protocol == IPPROTO_TCP) {
        packet.flags = flags;
        packet.seq = next_seq(conversation, sender) + (through ? conversation->shift[sender] : 0);
        if (flags & TH_ACK)
            packet.ack =
                next_seq(conversation, receiver) + (through ? 0 : conversation->shift[receiver]);
    }
    if (packet.protocol == IPPROTO_UDP || (flags & TH_PUSH))
        packet.payload_size = small_payload_size(packet.family, packet.protocol);
    return packet;
}

struct bench_packet conversation_sends(const struct traffic *traffic,
                                       const struct conversation *conversation, enum side side,
                                       uint8_t flags)
{
    return packet_on(traffic, conversation, side, side, flags);
}

struct bench_packet conversation_delivers(const struct traffic *traffic,
                                          const struct conversation *conversation, enum side side,
                                          uint8_t flags)
{
    return packet_on(traffic, conversation, side, OTHER_SIDE(side), flags);
}

static bool among(struct addresses addresses, uint32_t address)
{
    return address - addresses.first < addresses.count;
}

static bool is_allowed(const struct layout *layout, const struct bench_packet *sent,
                       const struct bench_packet *first)
{
    if (layout->stateless && (first->src.address - POOL != sent->src.address - CLIENTS ||
                              first->src.port != sent->src.port))
        return false;
    if (!among(layout->sources, first->src.address))
        return false;
    if (layout->backends.count)
        return among(layout->backends, first->dst.address) && first->dst.port == BACKEND_PORT;
    return first->dst.address == sent->dst.address && first->dst.port == sent->dst.port;
}

bool conversation_learn(struct traffic *traffic, struct conversation *conversation, enum side side,
                        const struct bench_packet *first)
{
    struct bench_packet sent = conversation_sends(traffic, conversation, side, first->flags);

    conversation->shift[side] = first->seq - sent.seq;
    if (side == REPLY)
        return true;
    conversation->source = first->src.address;
    conversation->source_port = first->src.port;
    conversation->destination = first->dst.address;
    conversation->destination_port = first->dst.port;
    return is_allowed(&traffic->layout, &sent, first) ||
           fail(traffic->rig.error, "a flow was given addresses that its rule does not name");
}

bool traffic_send(struct traffic *traffic, struct conversation *conversation, enum side side,
                  uint8_t flags)
{
    struct bench_packet packet = conversation_sends(traffic, conversation, side, flags);

    packet.tag = traffic->flight_count++;
    traffic->flights[packet.tag] = (struct flight){conversation, side, flags, packet.payload_size};
    traffic->flights_to[OTHER_SIDE(side)]++;
    return rig_put(&traffic->rig, side, &packet);
}

bool traffic_compare(struct traffic *traffic, const struct bench_packet *got,
                     const struct bench_packet *wanted)
{
    const char *wrong = bench_packet_difference(got, wanted);

    return !wrong || fail(traffic->rig.error, "a packet came out with a wrong %s", wrong);
}

bool traffic_receive(struct traffic *traffic, enum side side, const struct bench_packet *packet)
{
    struct flight *flight = &traffic->flights[packet->tag % BATCH];
    struct conversation *conversation = flight->conversation;

    if (!conversation || flight->side == side)
        return fail(traffic->rig.error, "a packet came out twice, or on the wrong port");
    if (conversation->sent[flight->side] == 0 &&
        !conversation_learn(traffic, conversation, flight->side, packet))
        return false;

    struct bench_packet wanted =
        conversation_delivers(traffic, conversation, flight->side, flight->flags);

    conversation->sent[flight->side] += flight->payload_size + !!(flight->flags & TH_SYN);
    flight->conversation = NULL;
    traffic->flights_to[side]--;
    return traffic_compare(traffic, packet, &wanted);
}

bool traffic_settle(struct traffic *traffic)
{
    struct rig *rig = &traffic->rig;

    traffic->flight_count = 0;
    for (enum side side = ORIGINAL; side < SIDES; side++)
        if (!rig_expect(rig, side, rig->ports[side].count + traffic->flights_to[side]))
            return false;
    return true;
}
