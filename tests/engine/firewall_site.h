/* A site with two uplinks and two inside ports, and connections across it. */
#pragma once

#include "rig/by_workers.h"
#include "rig/flow_transfer.h"

enum { WAN2 = 2, WEB = 3, TCP = IPPROTO_TCP, UDP = IPPROTO_UDP, GRE = IPPROTO_GRE };

#define SITE_PORTS                                                                   \
    "memory: {flows: 4096}\n"                                                        \
    "ports:\n"                                                                       \
    "  lan: {device: 'tap:lan', addresses: [10.0.0.1/24, '2001:db8:10::1/64']}\n"    \
    "  wan: {device: 'tap:wan', addresses: [198.51.100.1/24, '2001:db8:1::1/64']}\n" \
    "  wan2: {device: 'tap:wan2', addresses: [198.51.101.1/24]}\n"                   \
    "  web: {device: 'tap:web', addresses: [10.0.1.1/24, '2001:db8:11::1/64']}\n"

#define SITE   \
    SITE_PORTS \
    "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}, {to: '::/0', via: '2001:db8:1::fe'}]\n"

#define NAT                                                                                \
    SITE "pools: {public: {addresses: [203.0.113.1]}, local: {addresses: [10.0.1.200]}}\n" \
         "snat: {all: {from: [10.0.0.0/24, 10.0.1.0/25], out: wan, pool: public,\n"        \
         "             filtering: endpoint-independent}}\n"                                \
         "nat64: {six: {out: wan, pool: public}}\n"                                        \
         "static-nat: {one: {inside: 10.0.1.130, outside: 203.0.113.130, out: wan}}\n"     \
         "services:\n"                                                                     \
         "  dnat: {listen: '203.0.113.10:2222', mode: dnat, backends: ['10.0.1.5:22']}\n"  \
         "  full: {listen: '203.0.113.10:80', pool: local, backends: ['10.0.1.6:8080']}\n" \
         "  dsr: {listen: '203.0.113.10:81', mode: dsr, backends: [10.0.1.7]}\n"           \
         "  proxy: {listen: '203.0.113.10:443', pool: local, synproxy: always,\n"          \
         "          scheduler: round-robin, backends: [10.0.1.8, 10.0.1.9]}\n"             \
         "  empty: {listen: '203.0.113.10:444', pool: local,\n"                            \
         "          backends: [{address: 10.0.1.10, weight: 0}]}\n"

#define RULES(text) "firewall: [" text "]\n"

#define OUTSIDER "192.0.2.7"
#define INSIDER "10.0.0.5"
#define SERVER "10.0.1.5"

static inline struct harness *start(void **state, const char *settings)
{
    return harness_start(&(struct harness_plan){settings, .workers = *(unsigned *)*state});
}

static inline void stop(struct harness *harness)
{
    harness_assert_drains(harness);
    harness_stop(harness);
}

static inline void reload(struct harness *harness, const char *settings)
{
    harness_reload(harness, settings, TEARDOWN_GRACEFUL);
    harness->sent.count = 0;
    harness_settle(harness, 0);
}

/* For a ping, the source port is its identifier. */
static inline struct packet_spec first(unsigned protocol, const char *src, uint16_t src_port,
                                       const char *dst, uint16_t dst_port)
{
    struct tuple tuple = {addr_of(src), addr_of(dst), htons(src_port), htons(dst_port), protocol};

    return (struct packet_spec){tuple,
                                .flags = TCP_SYN,
                                .seq = 1000,
                                .window = 1000,
                                .type = echo_type(tuple_family(&tuple), false),
                                .data_size = protocol == TCP ? 0 : 16};
}

static inline struct packet_spec answer(struct packet_spec heard)
{
    struct packet_spec packet = packet_spec_answer(heard);

    packet.window = 1000;
    packet.type = echo_type(tuple_family(&packet.tuple), true);
    packet.data_size = packet.tuple.protocol == TCP ? 0 : 16;
    return packet;
}

/* Each frame comes to the next worker, so that none can count on being its owner. */
static inline unsigned give(struct harness *harness, const struct frame *frames, unsigned count)
{
    static unsigned turn;

    harness->sent.count = 0;
    for (unsigned i = 0; i < count; i++)
        harness_give(harness, turn++ % harness->workers, &frames[i], 1);
    harness_settle(harness, 0);
    return harness->sent.count;
}

static inline unsigned send_on(struct harness *harness, unsigned device, struct packet_spec packet)
{
    struct frame frame;

    frame_write(&frame, device, &packet);
    return give(harness, &frame, 1);
}

static inline struct packet_spec pass(struct harness *harness, unsigned in, unsigned out,
                                      struct packet_spec packet)
{
    assert_int_equal(send_on(harness, in, packet), 1);
    assert_int_equal(harness->sent.items[0].device, out);
    return harness_sent(harness, 0);
}

/* In silence, and at whichever worker it comes to. */
static inline void assert_dropped(struct harness *harness, unsigned device,
                                  struct packet_spec packet, enum drop reason)
{
    uint64_t before = harness_counters(harness).drops[reason];

    for (unsigned i = 0; i < harness->workers; i++)
        assert_int_equal(send_on(harness, device, packet), 0);
    assert_int_equal(harness_counters(harness).drops[reason], before + harness->workers);
}

/* A packet from each end that the connection takes for as long as it lives. */
struct connection {
    unsigned in, out;
    struct packet_spec request, reply;
};

static inline void assert_carries(struct harness *harness, const struct connection *connection)
{
    for (unsigned i = 0; i < harness->workers; i++)
        pass(harness, connection->out, connection->in, connection->reply);
    for (unsigned i = 0; i < harness->workers; i++)
        pass(harness, connection->in, connection->out, connection->request);
}

static inline struct connection open_from(struct harness *harness, unsigned in, unsigned out,
                                          struct packet_spec packet)
{
    struct connection connection = {in, out, packet, answer(pass(harness, in, out, packet))};
    struct packet_spec heard = pass(harness, out, in, connection.reply);

    assert_true(tuple_equal(&heard.tuple, (struct tuple[]){tuple_reversed(&packet.tuple)}));
    if (packet.tuple.protocol == TCP) {
        connection.request = answer(heard);
        connection.reply = answer(pass(harness, in, out, connection.request));
    }
    assert_carries(harness, &connection);
    return connection;
}

static inline uint64_t hits(const struct harness *harness, unsigned number)
{
    return engines_firewall_hits(harness->engines,
                                 harness->snapshot->firewall->rules[number - 1].id);
}

static const struct {
    unsigned protocol;
    uint16_t src_port, dst_port;
} kinds[] = {
    {TCP, 4000, 80}, {UDP, 4000, 53}, {IPPROTO_ICMP, 7, 0}, {GRE, 0, 0}, {IPPROTO_ESP, 0, 0}};

static const char *const ends[FAMILIES][2] = {{INSIDER, OUTSIDER},
                                              {"2001:db8:10::5", "2001:db8:99::7"}};

enum { EVERY_KIND = ARRAY_SIZE(kinds) * FAMILIES };

static inline struct packet_spec outbound(unsigned i)
{
    unsigned kind = i / FAMILIES;

    return first(kinds[kind].protocol, ends[i % FAMILIES][0], kinds[kind].src_port,
                 ends[i % FAMILIES][1], kinds[kind].dst_port);
}
