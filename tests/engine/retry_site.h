/* A service whose backends accept, refuse or ignore a client as a test tells them to. */
#pragma once

#include "rig/flow_transfer.h"

enum { CLIENT_ISN = 1000, STEP_MS = 20, MSS = 1300, TSVAL = 4242, SCALE = 9 };

#define NETWORK                                                                             \
    "ports:\n"                                                                              \
    "  lan: {device: 'tap:lan', addresses: [10.0.0.1/16, 'fd00::1/64']}\n"                  \
    "  wan: {device: 'tap:wan', addresses: [198.51.100.1/24, '2001:db8:1::1/64']}\n"        \
    "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}, {to: '::/0', via: '2001:db8:1::fe'}]\n" \
    "forwarding: [[lan, wan]]\n"                                                            \
    "pools: {local: {addresses: [10.0.0.100, 'fd00::100']}}\n"
#define AT(listen, settings) NETWORK "services: {web: {listen: '" listen "', " settings "}}\n"
#define WEB(settings) AT("203.0.113.1:80-81", settings)
#define WEB6(settings) AT("[2001:db8::1]:80", settings)
#define THREE "backends: [10.0.0.11, 10.0.0.12, 10.0.0.13]"
#define THREE6 "backends: ['fd00::b', 'fd00::c', 'fd00::d']"
#define FULLNAT "pool: local, " THREE

static struct harness *harness;
static bool is_ipv6;

static inline void stop(void)
{
    if (!harness)
        return;
    harness_assert_drains(harness);
    harness_stop(harness);
    harness = NULL;
}

static inline int end(void **state)
{
    (void)state;
    stop();
    return 0;
}

static inline void start(const char *settings, unsigned workers)
{
    stop();
    is_ipv6 = strstr(settings, "listen: '[");
    harness = harness_start(&(struct harness_plan){.settings = settings, .workers = workers});
}

static inline struct packet_spec syn_from(uint16_t port)
{
    struct packet_spec syn = {{addr_of(is_ipv6 ? "2001:db8:7::7" : "192.0.2.7"),
                               addr_of(is_ipv6 ? "2001:db8::1" : "203.0.113.1"), htons(port),
                               htons(80), IPPROTO_TCP},
                              .seq = CLIENT_ISN,
                              .window = 1000,
                              .flags = TCP_SYN};

    packet_spec_add_option(&syn, OPTION_MSS, 2, MSS, 0);
    packet_spec_add_option(&syn, OPTION_SACK_PERMITTED, 0, 0, 0);
    packet_spec_add_option(&syn, OPTION_TIMESTAMP, 8, TSVAL, 0);
    packet_spec_add_option(&syn, OPTION_SCALE, 1, SCALE, 0);
    return syn;
}

static inline unsigned backend_of(struct packet_spec at_backend)
{
    return at_backend.tuple.dst.bytes[15] - 11;
}

static inline struct backend_account account_of(unsigned backend)
{
    return engines_backend_account(harness->engines,
                                   harness->snapshot->services->backends[backend].id);
}

static inline struct backend_runtime *state_of(unsigned backend)
{
    return &compiler_runtime(harness->compiler)
                ->backends[harness->snapshot->services->backends[backend].id];
}

static inline uint32_t streaks(void)
{
    return account_of(0).streak + account_of(1).streak + account_of(2).streak;
}

/* Each of these two returns the one packet that weir sends for it. */
static inline struct packet_spec refuse(struct packet_spec syn)
{
    return harness_pass(harness, LAN,
                        (struct packet_spec){tuple_reversed(&syn.tuple), .ack = syn.seq + 1,
                                             .flags = TCP_RST | TCP_ACK});
}

static inline unsigned send_unreachable(struct packet_spec packet, unsigned quoted)
{
    struct frame copy;

    frame_write(&copy, LAN, &packet);
    assert_true(frame_read(&copy, &packet));

    struct packet_spec error = packet_spec_error(&packet);
    bool ipv4 = tuple_family(&packet.tuple) == IPV4;

    error.type = ipv4 ? ICMP4_UNREACHABLE : ICMP6_UNREACHABLE;
    error.code = ipv4 ? 3 : 4;
    error.data_size = RTE_MIN(packet.size, quoted);
    return harness_send(harness, LAN, &error);
}

static inline struct packet_spec turn_away(struct packet_spec packet)
{
    assert_int_equal(send_unreachable(packet, UINT16_MAX), 1);
    return harness_sent(harness, 0);
}

static inline bool went_to(unsigned device)
{
    return harness->sent.items->device == device;
}

/* The backend answers, and the client gets that and completes its handshake. */
static inline void accept_syn(struct packet_spec syn, struct packet_spec client)
{
    struct packet_spec answer = harness_pass(harness, LAN, packet_spec_answer(syn));
    struct packet_spec ack = packet_spec_answer(answer);

    assert_true(tuple_equal(&ack.tuple, &client.tuple));
    assert_int_equal(answer.flags, TCP_SYN | TCP_ACK);
    assert_int_equal(answer.ack, client.seq + 1);
    assert_int_not_equal(harness_send(harness, WAN, &ack), 0);
    assert_int_equal(backend_of(harness_sent(harness, 0)), backend_of(syn));
}

static inline unsigned connect_from(uint16_t port)
{
    struct packet_spec syn = harness_pass(harness, WAN, syn_from(port));

    accept_syn(syn, syn_from(port));
    return backend_of(syn);
}

/*
 * Lets time pass, while the client repeats its SYN after 1, 3 and 7 s. Stops at a SYN to another
 * backend, and returns that or else the last one.
 */
static inline struct packet_spec ignore(struct packet_spec syn, struct packet_spec client,
                                        unsigned ms)
{
    for (unsigned age = STEP_MS; age <= ms; age += STEP_MS) {
        harness->sent.count = 0;
        harness->now_ms += STEP_MS;
        if (age == 1000 || age == 3000 || age == 7000)
            harness_send(harness, WAN, &client);
        harness_settle(harness, 0);
        for (unsigned i = 0; i < harness->sent.count; i++) {
            assert_int_equal(harness->sent.items[i].device, LAN);
            if (harness_sent(harness, i).flags & TCP_SYN &&
                backend_of(harness_sent(harness, i)) != backend_of(syn))
                return harness_sent(harness, i);
        }
    }
    return syn;
}
