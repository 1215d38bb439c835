/* The network of the leak test, and the ways in which weir comes to forget. */
#include "leak_traffic.h"

#include <inttypes.h>

#include "weir/engine/transfer.h"

#include "flow_transfer.h"
#include "peer.h"

enum { LATE_MAX = 24, POOL_LAYOUTS = 3, LAYOUTS = 2 * POOL_LAYOUTS };

unsigned device_of(const struct addr *host)
{
    return (addr_family(host) == IPV4 ? host->bytes[12] == 10 : host->bytes[0] == 0xfd) ? LAN : WAN;
}

/* Layouts differ in the pools' addresses and in the way out. */
static char *settings_of(const struct leak_traffic *traffic)
{
    const char *ports = traffic->conditions.cramped ? "1000-1002" : "1000-9999";
    /* One address, another, or both. */
    const char *last = (const char *[]){"16", "17", "16/31"}[traffic->layout % POOL_LAYOUTS];
    const char *last6 = (const char *[]){"16", "17", "16/127"}[traffic->layout % POOL_LAYOUTS];
    unsigned router = 250 + traffic->layout / POOL_LAYOUTS;

    return xasprintf(
        "memory: {flows: %u}\n"
        "ports:\n"
        "  lan: {device: 'tap:lan', addresses: [10.0.0.1/16, 'fd00::1/48']}\n"
        "  wan: {device: 'tap:wan', addresses: [198.51.100.1/24, '2001:db8:1::1/64']}\n"
        "routes: [{to: 0.0.0.0/0, via: 198.51.100.%u}, {to: '::/0', via: '2001:db8:1::%u'}]\n"
        "timeouts: {tcp-established: 1m, tcp-close-wait: 1m, udp: 20s}\n"
        "pools:\n"
        "  local: {addresses: [10.0.9.%s, 'fd00::9:%s'], ports: %s}\n"
        "  public: {addresses: [198.51.100.%s, '2001:db8:1::%s'], ports: %s}\n"
        "%s",
        traffic->conditions.cramped ? 16 : 256, router, router, last, last6, ports, last, last6,
        ports, traffic->mode->rules);
}

static struct harness *start_harness(struct leak_traffic *traffic)
{
    char *settings = settings_of(traffic);
    struct harness *harness =
        harness_start(&(struct harness_plan){.settings = settings,
                                             .workers = traffic->conditions.workers,
                                             .traced = traffic->conditions.traced,
                                             .start_ms = traffic->wire.now_ms,
                                             .secret = rng_below(&traffic->rng, UINT32_MAX)});

    if (traffic->conditions.clustered)
        harness_join(harness);
    free(settings);
    return harness;
}

static uint8_t holder_at(struct leak_traffic *traffic, struct harness *harness,
                         const struct tuple *reply)
{
    unsigned count;
    const struct flow_view *flows = harness_flows(harness, &count);

    for (const struct flow_view *flow = flows; flow < flows + count; flow++) {
        const struct tuple *original = &flow->tuples[ORIGINAL];
        const struct client *client = client_at(traffic, &original->src, original->src_port);

        if (client && tuple_equal(&flow->tuples[REPLY], reply))
            return client_tag(traffic, client);
    }
    return NO_TAG;
}

uint8_t leak_traffic_holder(struct leak_traffic *traffic, const struct tuple *reply)
{
    return holder_at(traffic, traffic->harness, reply);
}

static void trace_text(const struct leak_traffic *traffic, const char *event,
                       const struct packet_spec *packet)
{
    if (!traffic->verbose)
        return;
    printf("%8" PRIu64 " %s", traffic->wire.now_ms, event);
    if (packet)
        printf(" %u %s > %s tag %u flags %02x seq %08x ack %08x size %u", packet->tuple.protocol,
               endpoint_text(&packet->tuple.src, ntohs(packet->tuple.src_port)).text,
               endpoint_text(&packet->tuple.dst, ntohs(packet->tuple.dst_port)).text,
               packet->urgent, packet->flags, packet->seq, packet->ack, packet->data_size);
    putchar('\n');
    fflush(stdout);
}

static bool befalls(struct leak_traffic *traffic, uint32_t odds)
{
    return !traffic->lossless && one_in(&traffic->rng, odds);
}

/* Nothing repeats a RST, so it is the loss of one that leaves a socket behind. */
static bool is_lost(struct leak_traffic *traffic, const struct packet_spec *packet)
{
    return befalls(traffic, packet->flags & TCP_RST ? 2 : 24);
}

static void delay(struct leak_traffic *traffic, const struct frame *frame)
{
    if (traffic->late.count < LATE_MAX)
        frames_add(&traffic->late, frame);
    else
        frame_copy(&traffic->late.items[rng_below(&traffic->rng, LATE_MAX)], frame);
}

/* A router near the packet's destination quotes it, at once or much later. */
static void complain(struct leak_traffic *traffic, const struct packet_spec *packet, bool refuses)
{
    struct frame offender, error;
    struct packet_spec quoted;

    frame_write(&offender, 0, packet);
    assert_true(frame_read(&offender, &quoted));
    quoted = packet_spec_error(&quoted);
    if (refuses)
        quoted.type = tuple_family(&packet->tuple) == IPV4 ? ICMP4_UNREACHABLE : ICMP6_UNREACHABLE;
    frame_write(&error, device_of(&packet->tuple.dst), &quoted);
    frames_add(&traffic->wire.frames, &error);
    delay(traffic, &error);
}

/* True if that is all that the packet's server does about it for now. */
static bool falls_on_ailing_server(struct leak_traffic *traffic, const struct packet_spec *packet)
{
    if (traffic->lossless || traffic->ailment == AILS_NOT || packet->tuple.dst.bytes[15] != 2 ||
        (packet->tuple.protocol == IPPROTO_TCP ? packet->flags != TCP_SYN || !packet->urgent
                                               : traffic->ailment != AILS_REFUSING))
        return false;

    if (traffic->ailment == AILS_REFUSING && (!packet->flags || one_in(&traffic->rng, 3))) {
        complain(traffic, packet, true);
    } else if (traffic->ailment == AILS_REFUSING) {
        socket_refuse(&(struct socket){.wire = &traffic->wire, .device = LAN}, packet);
    } else if (traffic->ailment == AILS_SLOWLY) {
        unsigned before = traffic->wire.frames.count;

        servers_hear(traffic, packet);
        while (traffic->wire.frames.count > before)
            delay(traffic, &traffic->wire.frames.items[--traffic->wire.frames.count]);
    }
    return true;
}

static void deliver(struct leak_traffic *traffic, const struct frame *frame, struct harness *from)
{
    struct packet_spec packet, inner;

    assert_true(frame_read(frame, &packet) && packet_spec_is_sound(&packet));

    bool has_inner = packet_spec_inner(&packet, &inner), is_error = packet_spec_is_error(&packet);
    struct client *client = client_at(traffic, &packet.tuple.dst,
                                      is_error ? inner.tuple.src_port : packet.tuple.dst_port);

    if (has_inner && !is_error)
        packet = inner;
    trace_text(traffic, is_error ? "out, quoting" : "out", has_inner ? &inner : &packet);
    /* What weir says to a server, it says for the client that has the tuple. */
    if (!client && packet.flags && !(packet.flags & TCP_RST) && packet.urgent == NO_TAG)
        packet.urgent = holder_at(traffic, from, (struct tuple[]){tuple_reversed(&packet.tuple)});
    if (!is_error && !traffic->mode->one_way && (client || packet.urgent || !packet.flags) &&
        befalls(traffic, 24))
        complain(traffic, &packet, false);
    /* A leak is one even if the packet is then lost. */
    if (client)
        check_for_client(traffic, client, &packet);
    if (is_lost(traffic, &packet) ||
        (!client && !is_error && falls_on_ailing_server(traffic, &packet)))
        return;
    if (client)
        client_hear(traffic, client, &packet);
    else if (packet.urgent || !packet.flags || packet.flags & TCP_RST)
        servers_hear(traffic, &packet);
}

/* After each turn, so that a segment of weir's own still has the flow that it was made for. */
static bool work(struct leak_traffic *traffic, struct harness *harness, unsigned worker)
{
    bool worked = harness_work(harness, worker);

    for (unsigned i = 0; i < harness->sent.count; i++)
        deliver(traffic, &harness->sent.items[i], harness);
    harness->sent.count = 0;
    return worked;
}

static void settle(struct leak_traffic *traffic, struct harness *harness)
{
    for (unsigned quiet = 0, worker = 0; quiet < 2 * harness->workers; worker++)
        quiet = work(traffic, harness, worker % harness->workers) ? 0 : quiet + 1;
}

static void give(struct leak_traffic *traffic, const struct frame *frame)
{
    struct harness *harness = traffic->backup && traffic->split && frame->device == LAN
                                  ? traffic->backup
                                  : traffic->harness;
    struct packet_spec packet;

    assert_true(frame_read(frame, &packet));
    if (packet.tuple.protocol == IPPROTO_TCP &&
        !client_at(traffic, &packet.tuple.src, packet.tuple.src_port))
        note_numbers(traffic, &packet);
    if (befalls(traffic, 16))
        delay(traffic, frame);
    if (is_lost(traffic, &packet))
        return;
    trace_text(traffic, "in ", &packet);
    if (frame->device == BYPASS) {
        deliver(traffic, frame, harness);
        return;
    }

    unsigned worker = befalls(traffic, 4) ? rng_below(&traffic->rng, harness->workers)
                                          : engines_owner(harness->engines, &packet.tuple);

    harness_give(harness, worker, frame, 1);
    work(traffic, harness, worker);
}

/* Carries what the hosts have sent one way. Their answers wait for the next call. */
static void carry(struct leak_traffic *traffic)
{
    struct harness *harness = traffic->harness;
    struct frames wave = traffic->wire.frames;

    traffic->wire.frames = (struct frames){0};
    harness->now_ms = traffic->wire.now_ms;
    if (traffic->backup)
        traffic->backup->now_ms = harness->now_ms;
    for (unsigned i = 0; i < wave.count; i++)
        give(traffic, &wave.items[i]);
    free(wave.items);
    settle(traffic, harness);
    if (!traffic->backup)
        return;
    settle(traffic, traffic->backup);
    harnesses_exchange(harness, traffic->backup);
    settle(traffic, harness);
    settle(traffic, traffic->backup);
}

static void flush(struct leak_traffic *traffic, unsigned worker)
{
    trace_text(traffic, "flush", NULL);
    harness_flush(traffic->harness, worker);
}

static void restart(struct leak_traffic *traffic, bool with_state)
{
    struct harness *next = start_harness(traffic);

    trace_text(traffic, with_state ? "restart" : "restart without state", NULL);
    if (with_state)
        harness_restore(next, traffic->harness);
    harness_stop(traffic->harness);
    traffic->harness = next;
    traffic->state_losses += !with_state;
    harness_settle_retired(next);
}

/* The traffic moves to the backup. The node that had it may start again, and be sent all flows. */
static void fail_over(struct leak_traffic *traffic, bool dies)
{
    struct harness *harness = traffic->harness;

    trace_text(traffic, "failover", NULL);
    traffic->harness = traffic->backup;
    traffic->backup = harness;
    traffic->split = one_in(&traffic->rng, 3);
    traffic->state_losses++;
    if (!dies)
        return;
    harness_stop(harness);
    traffic->backup = start_harness(traffic);
    harness_resend(traffic->harness);
}

static void change_layout(struct leak_traffic *traffic)
{
    enum teardown removed = rng_below(&traffic->rng, 2) ? TEARDOWN_NOW : TEARDOWN_GRACEFUL;

    trace_text(traffic, "new pools and routes", NULL);
    traffic->layout = rng_below(&traffic->rng, LAYOUTS);

    char *settings = settings_of(traffic);

    harness_reload(traffic->harness, settings, removed);
    if (traffic->backup)
        harness_reload(traffic->backup, settings, removed);
    free(settings);
}

static void change_verdicts(struct leak_traffic *traffic)
{
    struct config *config = traffic->harness->config;

    for (size_t i = 0; i < config->services.count; i++) {
        harness_set_attacked(traffic->harness, i, rng_below(&traffic->rng, 2));
        for (size_t j = 0; j < config->services.items[i].backends.count; j++)
            harness_set_failed(traffic->harness, i, j, j && one_in(&traffic->rng, 3));
    }
    harness_reload(traffic->harness, NULL, TEARDOWN_GRACEFUL);
}

static void lose_link(struct leak_traffic *traffic)
{
    traffic->harness->link_down = true;
    for (unsigned count = rng_below(&traffic->rng, 32); count; count--) {
        (count % 2 ? clients_act : servers_act)(traffic);
        carry(traffic);
    }
    traffic->harness->link_down = false;
}

static void meddle(struct leak_traffic *traffic)
{
    static const unsigned jumps_ms[] = {600, 1100, 11000, 31000, 61000};
    struct rng *rng = &traffic->rng;
    unsigned what = rng_below(rng, 16);

    traffic->totals.has_retried |=
        harness_events(traffic->harness, SERVICE_EVENT_RETRY_SUCCEEDED) > 0;
    traffic->ailment = rng_below(rng, AILMENTS);
    if (what < 6)
        traffic->wire.now_ms += PICK(rng, jumps_ms);
    else if (what < 9)
        flush(traffic, rng_below(rng, traffic->harness->workers));
    else if (what < 12 && traffic->backup)
        fail_over(traffic, what == 9);
    else if (what < 12)
        restart(traffic, what != 9);
    else if (what == 12)
        change_layout(traffic);
    else if (what == 13)
        lose_link(traffic);
    else
        change_verdicts(traffic);
}

void leak_traffic_step(struct leak_traffic *traffic)
{
    struct rng *rng = &traffic->rng;
    unsigned what = rng_below(rng, 128);

    traffic->wire.now_ms += what % 16;
    if (what < 56)
        clients_act(traffic);
    else if (what < 76)
        servers_act(traffic);
    else if (what < 84 && traffic->late.count)
        frames_add(&traffic->wire.frames,
                   &traffic->late.items[rng_below(rng, traffic->late.count)]);
    else if (what < 127)
        carry(traffic);
    else
        meddle(traffic);
}

struct leak_traffic *leak_traffic_start(const struct leak_mode *mode,
                                        const struct leak_conditions *conditions, struct rng rng)
{
    struct leak_traffic *traffic = xcalloc(1, sizeof(*traffic));

    traffic->mode = mode;
    traffic->conditions = *conditions;
    traffic->rng = rng;
    traffic->verbose = setting("WEIR_VERBOSE", 0);
    traffic->wire.now_ms = HOUR_MS;
    traffic->harness = start_harness(traffic);
    traffic->backup = conditions->clustered ? start_harness(traffic) : NULL;
    clients_start(traffic);
    return traffic;
}

static void carry_for_a_while(struct leak_traffic *traffic)
{
    for (unsigned waves = 0; waves < 8; waves++)
        carry(traffic);
}

/* The newcomer sends no RST, so weir must clear any old socket on the tuple that it gets. */
static void assert_newcomer_is_served(struct leak_traffic *traffic)
{
    struct client *client = &traffic->clients[NEWCOMER];
    struct socket *socket = &client->sockets[0];

    traffic->lossless = true;
    traffic->split = false;
    carry_for_a_while(traffic);
    for (unsigned worker = 0; worker < traffic->harness->workers; worker++)
        flush(traffic, worker);
    traffic->harness->sent.count = 0;
    traffic->wire.now_ms += SECOND_MS;
    traffic->wire.frames.count = 0;
    client_connect(traffic, client, socket);
    for (unsigned seconds = 0; seconds < 4 && !client->received; seconds++) {
        carry_for_a_while(traffic);
        socket_write(socket, 1);
        carry_for_a_while(traffic);
        traffic->wire.now_ms += SECOND_MS;
        socket_retransmit(socket);
    }
    assert_int_not_equal(client->received, 0);
}

void leak_traffic_stop(struct leak_traffic *traffic)
{
    assert_newcomer_is_served(traffic);
    harness_assert_drains(traffic->harness);
    harness_stop(traffic->harness);
    if (traffic->backup)
        harness_stop(traffic->backup);
    free(traffic->wire.frames.items);
    free(traffic->late.items);
    free(traffic);
}
