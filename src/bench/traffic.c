/* Sends batches of packets, and matches each that comes out to its sender. */
#include "traffic.h"

enum { SHUFFLE_AHEAD = 64 };

uint32_t traffic_random(struct traffic *traffic)
{
    traffic->random += GOLDEN_RATIO_64;
    return (uint32_t)hash_fold(traffic->random, traffic->random ^ 0xe7037ed1a0b428dbULL);
}

struct conversation *traffic_begin(struct traffic *traffic)
{
    struct conversation *conversation = &traffic->conversations[traffic->count++];

    *conversation = (struct conversation){.index = traffic->begun++};
    return conversation;
}

const struct step *traffic_opening(const struct traffic *traffic)
{
    static const struct step plain[OPENING_STEPS] = {
        {ORIGINAL, TH_SYN, 0},
        {REPLY, TH_SYN | TH_ACK, 0},
        {ORIGINAL, TH_ACK, 0},
    };
    static const struct step proxied[OPENING_STEPS] = {
        {ORIGINAL, TH_SYN, TH_SYN | TH_ACK},
        {ORIGINAL, TH_ACK, TH_SYN},
        {REPLY, TH_SYN | TH_ACK, TH_ACK},
    };

    return traffic->rule->rule->proxied ? proxied : plain;
}

/* Fisher and Yates, with the choices for many places made ahead so that they can be prefetched. */
static void shuffle(struct traffic *traffic, uint32_t count)
{
    struct conversation *others[SHUFFLE_AHEAD];

    for (uint32_t left = count; left > 0;) {
        unsigned ahead = RTE_MIN(left, (uint32_t)SHUFFLE_AHEAD);

        for (unsigned i = 0; i < ahead; i++) {
            others[i] = &traffic->conversations[hash_scale(traffic_random(traffic), left - i)];
            __builtin_prefetch(others[i], 1);
        }
        for (unsigned i = 0; i < ahead; i++) {
            struct conversation last = traffic->conversations[--left];

            traffic->conversations[left] = *others[i];
            *others[i] = last;
        }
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

static uint16_t choose_payload_size(struct traffic *traffic, struct step step)
{
    /* The usual IMIX, without Ethernet's checksum. */
    static const uint16_t frame_sizes[] = {60, 60, 60, 60, 60, 60, 60, 590, 590, 590, 590, 1514};
    const struct rule_layout *rule = traffic->rule;

    if (rule->rule->protocol == IPPROTO_TCP && !(step.flags & TH_PUSH))
        return 0;

    uint16_t size = bench_small_payload(rule->families[step.sender], rule->rule->protocol);

    if (traffic->layout.scenario->mixed_sizes)
        size += frame_sizes[traffic_random(traffic) % RTE_DIM(frame_sizes)] - SMALL_FRAME;
    return size;
}

/* The SYN proxy holds two handshakes. In each, a packet's flags tell which SYNs lie behind it. */
static void place_in_handshake(struct conversation *conversation, uint8_t flags)
{
    conversation->sent[ORIGINAL] = !!(flags & TH_ACK);
    conversation->sent[REPLY] = flags == TH_ACK;
}

static void advance(const struct flight *flight)
{
    flight->conversation->sent[flight->step.sender] +=
        flight->payload_size + !!(flight->step.flags & (TH_SYN | TH_FIN));
}

/* A flow lives with the owner of its client's packets, so a stub hands such a first reply on. */
static bool reply_has_other_owner(const struct traffic *traffic,
                                  const struct conversation *conversation,
                                  const struct bench_packet *reply)
{
    struct bench_packet original;

    conversation_packet(traffic->rule, conversation, ORIGINAL, ORIGINAL, 0, &original);
    return testbed_owner(&traffic->testbed, &original) != testbed_owner(&traffic->testbed, reply);
}

void traffic_send(struct traffic *traffic, struct conversation *conversation, struct step step)
{
    unsigned percent = traffic->layout.scenario->misdirected_percent;
    struct flight *flight = &traffic->flights[traffic->flight_count];
    struct bench_packet packet;

    *flight = (struct flight){conversation, step, choose_payload_size(traffic, step)};
    if (step.sender == REPLY && traffic->rule->rule->by == BY_DSR) {
        advance(flight);
        return;
    }
    if (traffic->flight_count == 0)
        traffic->first_index = conversation->index;
    if (step.answer)
        place_in_handshake(conversation, step.flags);
    conversation_packet(traffic->rule, conversation, step.sender, step.sender, step.flags, &packet);
    packet.payload_size = flight->payload_size;
    packet.tag = traffic->flight_count++;
    traffic->due++;
    if (step.sender == REPLY && traffic->testbed.worker_count > 1 &&
        traffic->rule->rule->by != BY_FULLNAT && !conversation->sent[REPLY])
        traffic->testbed.misdirected += reply_has_other_owner(traffic, conversation, &packet);
    testbed_put(&traffic->testbed, step.sender, &packet,
                percent && traffic_random(traffic) % 100 < percent);
}

bool traffic_compare(struct traffic *traffic, const struct bench_packet *got,
                     const struct bench_packet *wanted)
{
    const char *wrong = bench_packet_difference(got, wanted);

    return !wrong || fail(traffic->testbed.error, "a packet came out with a wrong %s", wrong);
}

static struct flight *flight_of(struct traffic *traffic, enum side side,
                                const struct bench_packet *packet)
{
    uint16_t tag = packet->tag;

    /* A cookie has weir's own window, so it goes by its client. */
    if (traffic->rule->rule->proxied && side == ORIGINAL && (packet->flags & TH_SYN))
        tag = (uint8_t)(conversation_index_of(traffic->rule, packet->dst) - traffic->first_index);
    return tag < traffic->flight_count ? &traffic->flights[tag] : NULL;
}

/* For the SYN proxy's own packets, the end in whose name it speaks. */
static enum side speaker_of(struct step step)
{
    if (!step.answer)
        return step.sender;
    return step.answer == (TH_SYN | TH_ACK) ? REPLY : ORIGINAL;
}

static bool check_flight(struct traffic *traffic, const struct flight *flight,
                         const struct bench_packet *packet)
{
    struct conversation *conversation = flight->conversation;
    struct step step = flight->step;
    enum side speaker = speaker_of(step);
    struct bench_packet wanted;

    if (step.answer)
        place_in_handshake(conversation, step.answer);
    if (conversation->sent[speaker] == 0 &&
        !conversation_learn(traffic->rule, conversation, speaker, packet))
        return fail(traffic->testbed.error,
                    "a flow was given addresses that its rule does not name");
    conversation_packet(traffic->rule, conversation, speaker, side_other(speaker),
                        step.answer ? step.answer : step.flags, &wanted);
    wanted.payload_size = flight->payload_size;
    if (step.answer)
        wanted.ttl = packet->ttl;
    else
        advance(flight);
    return traffic_compare(traffic, packet, &wanted);
}

bool traffic_receive(void *context, enum side side, const struct bench_packet *packet)
{
    struct traffic *traffic = context;
    struct flight *flight = flight_of(traffic, side, packet);

    if (!flight || !flight->conversation || speaker_of(flight->step) == side)
        return fail(traffic->testbed.error,
                    "a packet came out unasked, twice, or on the wrong port");
    if (!check_flight(traffic, flight, packet))
        return false;
    flight->conversation = NULL;
    traffic->due--;
    return true;
}

bool traffic_exchange(struct traffic *traffic, testbed_receiver *receiver)
{
    if (!testbed_exchange(&traffic->testbed, receiver, traffic))
        return false;
    traffic->flight_count = 0;
    return traffic->due == 0 || testbed_miss(&traffic->testbed, traffic->due);
}

bool traffic_play(struct traffic *traffic, uint32_t first, const struct step *steps, size_t count)
{
    for (const struct step *step = steps; step < steps + count; step++) {
        for (uint32_t i = first; i < traffic->count; i++)
            traffic_send(traffic, &traffic->conversations[i], *step);
        if (!traffic_exchange(traffic, traffic_receive))
            return false;
    }
    return true;
}

void digest_add(struct digest *digest, enum side side, const struct bench_packet *packet, int sign)
{
    uint64_t addresses = (uint64_t)packet->src.address << 32 | packet->dst.address;
    uint64_t rest =
        (uint64_t)packet->src.port << 48 | (uint64_t)packet->dst.port << 32 | packet->seq;

    digest->count += sign;
    digest->sum += sign * hash_fold(addresses ^ GOLDEN_RATIO_64, rest + side);
}

void traffic_abandon(struct traffic *traffic)
{
    struct bench_packet reset;

    /* A NAT rule gives up in silence. */
    if (!rule_is_service(traffic->rule->rule))
        return;
    for (uint32_t i = 0; i < traffic->count; i++) {
        const struct conversation *conversation = &traffic->conversations[i];

        for (enum side speaker = ORIGINAL; speaker < SIDES; speaker++) {
            conversation_packet(traffic->rule, conversation, speaker, side_other(speaker), TH_RST,
                                &reset);
            if (conversation->sent[speaker] == 0)
                reset.seq = 0;
            digest_add(&traffic->resets_due, side_other(speaker), &reset, 1);
        }
    }
}

static bool receive_reset(void *context, enum side side, const struct bench_packet *packet)
{
    struct traffic *traffic = context;

    if (!(packet->flags & TH_RST) || traffic->resets_due.count == 0)
        return fail(traffic->testbed.error, "a packet came out that nothing called for");
    digest_add(&traffic->resets_due, side, packet, -1);
    return true;
}

bool traffic_wait(struct traffic *traffic, uint64_t microseconds)
{
    traffic->testbed.now_us += microseconds;
    return traffic_exchange(traffic, receive_reset);
}
