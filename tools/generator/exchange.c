/* Sends batches of packets, and matches each that comes out to its flow. */
#include "exchange.h"

#include <err.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include <rte_cycles.h>
#include <rte_pause.h>
#include <rte_prefetch.h>

/* The window lets one batch wait, one be worked on and one be read. */
enum { BURST = 128, WINDOW = 3 * BATCH };
/* RSS splits this unevenly, but seldom so that a worker gets more than one batch. */
enum { SHARED_BATCH = QUEUES_MOST * BATCH * 7 / 8 };
/* Longer than two workers take over that, so that waking interrupts only their polling. */
enum { NAP_US = 600 };

static unsigned batch_size(const struct exchange *exchange)
{
    return exchange->workers > 1 ? SHARED_BATCH : BATCH;
}

static enum side other(enum side side)
{
    return side == CLIENTS ? SERVERS : CLIENTS;
}

static struct frame blank_frame(enum side side, bool from_device)
{
    struct rte_ether_addr device = {{2, 0, 0, 0, 0, side + 1}};
    struct rte_ether_addr router = {{2, 0, 0, 0, 1, side + 1}};

    return (struct frame){
        .ether = {from_device ? router : device, from_device ? device : router,
                  RTE_BE16(RTE_ETHER_TYPE_IPV4)},
        .ip.time_to_live = TTL - from_device,
    };
}

void exchange_init(struct exchange *exchange)
{
    for (enum side side = CLIENTS; side < SIDES; side++) {
        struct direction *direction = &exchange->from[side];

        direction->blank_sent = blank_frame(side, false);
        direction->blank_delivered =
            exchange->flows.kind->routed ? blank_frame(other(side), true) : direction->blank_sent;
    }
}

static struct segment segment_of(const struct exchange *exchange, const struct flight *flight,
                                 struct tuple tuple, uint16_t id)
{
    return (struct segment){
        tuple, flight->seq, flight->ack, id, exchange->flows.kind->protocol, flight->flags};
}

static void expect(struct exchange *exchange, enum side sender, const struct frame *got,
                   struct frame *wanted)
{
    struct direction *direction = &exchange->from[sender];
    struct flight *flight = &direction->flights[got->ip.packet_id % RING_SIZE];
    struct flow *flow = flight->flow;

    if (!flow)
        reject(got, FRAME_SIZE, "twice, or unasked");
    if (unlikely(flight->flags == TH_SYN) && !flows_learn(&exchange->flows, flow, frame_tuple(got)))
        reject(got, FRAME_SIZE, "with addresses that its rule does not name");

    struct segment segment = segment_of(
        exchange, flight, tuple_reversed(flow->tuples[other(sender)]), got->ip.packet_id);

    frame_write(wanted, &direction->blank_delivered, &segment);
    flow->delivered[sender] = flight->seq + sequence_space(flight->flags);
    flight->flow = NULL;
}

static void check_delivered(struct exchange *exchange, enum side sender, const struct frame *got,
                            unsigned count)
{
    struct frame wanted[BURST];

    for (unsigned i = 0; i < count; i++)
        expect(exchange, sender, &got[i], &wanted[i]);
    for (unsigned i = 0; i < count; i++)
        if (memcmp((const char *)&got[i], (const char *)&wanted[i], FRAME_SIZE) != 0 &&
            !frame_is_equivalent(got[i], &wanted[i]))
            reject(&got[i], FRAME_SIZE, "wrong");
    exchange->from[sender].in_flight -= count;
}

static void check_cookies(struct exchange *exchange, enum side side, const struct frame *frames,
                          unsigned count)
{
    for (const struct frame *got = frames; got < frames + count; got++) {
        uint32_t ack = forged_seq(tuple_reversed(frame_tuple(got))) + 1;

        if (side != CLIENTS || got->tcp.tcp_flags != (TH_SYN | TH_ACK) ||
            got->tcp.recv_ack != rte_cpu_to_be_32(ack))
            reject(got, FRAME_SIZE, "that answers no forged SYN");
    }
    exchange->from[CLIENTS].in_flight -= count;
}

static unsigned receive(struct exchange *exchange, enum side side)
{
    struct link *link = exchange->links[side];
    struct frame frames[BURST];
    unsigned sizes[BURST], count = 0, received = link->receive(link, frames, sizes, BURST);

    for (unsigned i = 0; i < received; i++) {
        if (frames[i].ether.ether_type != RTE_BE16(RTE_ETHER_TYPE_IPV4))
            continue; /* ARP */
        if (sizes[i] < frame_size(&frames[i]))
            reject(&frames[i], FRAME_SIZE, "cut short");
        if (count++ != i)
            frames[count - 1] = frames[i];
    }
    if (exchange->flooding)
        check_cookies(exchange, side, frames, count);
    else
        check_delivered(exchange, other(side), frames, count);
    return count;
}

/* Receives until no side has more than that in flight. */
static void settle(struct exchange *exchange, unsigned most)
{
    const struct direction *from = exchange->from;
    time_t deadline = time(NULL) + PATIENCE_S;

    while (from[CLIENTS].in_flight > most || from[SERVERS].in_flight > most) {
        uint64_t start = rte_rdtsc();

        if (receive(exchange, CLIENTS) + receive(exchange, SERVERS) > 0)
            continue;
        if (time(NULL) > deadline)
            errx(EXIT_FAILURE, "%u packets from the clients and %u from the servers never came out",
                 from[CLIENTS].in_flight, from[SERVERS].in_flight);
        if (exchange->workers > 1)
            usleep(NAP_US);
        rte_pause();
        exchange->idle_cycles += rte_rdtsc() - start;
    }
}

static void transmit(struct exchange *exchange, enum side side, const struct frame *frames,
                     unsigned count)
{
    uint64_t start = rte_rdtsc();

    exchange->links[side]->send(exchange->links[side], frames, count);
    exchange->send_cycles += rte_rdtsc() - start;
    exchange->from[side].in_flight += count;
    exchange->packets += count;
    if (exchange->workers > 1)
        usleep(NAP_US);
}

static void send_for(struct exchange *exchange, enum side side, struct flow **flows, unsigned count,
                     uint8_t flags)
{
    struct direction *direction = &exchange->from[side];
    struct frame frames[SHARED_BATCH];

    for (unsigned i = 0; i < count; i++) {
        struct flow *flow = flows[i];
        uint16_t id = direction->next_id++;
        struct flight *flight = &direction->flights[id % RING_SIZE];

        if (flight->flow)
            errx(EXIT_FAILURE, "a packet was lost");
        *flight = (struct flight){flow, flow->sent[side], flow->delivered[other(side)], flags};
        flow->sent[side] += sequence_space(flags);

        struct segment segment = segment_of(exchange, flight, flow->tuples[side], id);

        frame_write(&frames[i], &direction->blank_sent, &segment);
    }
    transmit(exchange, side, frames, count);
}

static void send_in_order(struct exchange *exchange, enum side side, uint32_t first, uint32_t end,
                          uint8_t flags)
{
    struct flow *flows[SHARED_BATCH];

    while (first < end) {
        unsigned count = 0;

        for (; first < end && count < batch_size(exchange); first++)
            if (may_send(&exchange->flows, &exchange->flows.items[first], side))
                flows[count++] = &exchange->flows.items[first];
        send_for(exchange, side, flows, count, flags);
        settle(exchange, 0);
    }
}

/* UDP has no flags, so there the same packets make an answered flow. */
void exchange_open(struct exchange *exchange, uint32_t flows)
{
    uint32_t first = exchange->flows.opened;

    exchange->flows.opened += RTE_MIN(flows, exchange->flows.count - first);
    send_in_order(exchange, CLIENTS, first, exchange->flows.opened, TH_SYN);
}

void exchange_answer(struct exchange *exchange, uint32_t flows)
{
    uint32_t end = exchange->flows.opened, first = end - RTE_MIN(flows, end);

    if (!exchange->flows.kind->one_way)
        send_in_order(exchange, SERVERS, first, end, TH_SYN | TH_ACK);
    if (exchange->flows.kind->protocol == IPPROTO_TCP)
        send_in_order(exchange, CLIENTS, first, end, TH_ACK);
}

static void choose(struct flows *flows, enum side side, struct flow **chosen, unsigned count)
{
    for (unsigned kept = 0; kept < count;) {
        unsigned first = kept;

        for (unsigned i = first; i < count; i++) {
            chosen[i] = flows_next(flows);
            rte_prefetch0(chosen[i]);
            rte_prefetch0(&chosen[i]->displaced);
        }
        for (unsigned i = first; i < count; i++)
            if (may_send(flows, chosen[i], side))
                chosen[kept++] = chosen[i];
    }
}

/* The sides take turns. As flows come in random order, so does each flow's direction. */
static void converse(struct exchange *exchange, uint32_t packets, unsigned step, unsigned backlog)
{
    struct flow *flows[SHARED_BATCH];
    bool one_way = exchange->flows.kind->one_way;

    if (exchange->flows.opened == 0)
        errx(EXIT_FAILURE, "no flow is open");
    for (enum side side = CLIENTS; packets > 0; side = one_way ? side : other(side)) {
        unsigned count = RTE_MIN(packets, step);

        choose(&exchange->flows, side, flows, count);
        settle(exchange, backlog);
        send_for(exchange, side, flows, count, TH_ACK | TH_PUSH);
        packets -= count;
    }
    settle(exchange, 0);
}

void exchange_talk(struct exchange *exchange, uint32_t packets)
{
    converse(exchange, packets, batch_size(exchange), 0);
}

void exchange_stream(struct exchange *exchange, uint32_t packets)
{
    converse(exchange, packets, BURST, WINDOW - BURST);
}

void exchange_flood(struct exchange *exchange, uint32_t packets)
{
    struct frame frames[BATCH];

    exchange->flooding = true;
    while (packets > 0) {
        unsigned count = RTE_MIN(packets, (uint32_t)BATCH);

        for (unsigned i = 0; i < count; i++) {
            struct segment syn = forged_syn(exchange->forged++);

            frame_write(&frames[i], &exchange->from[CLIENTS].blank_sent, &syn);
        }
        transmit(exchange, CLIENTS, frames, count);
        settle(exchange, 0);
        packets -= count;
    }
    exchange->flooding = false;
}
