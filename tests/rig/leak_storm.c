/* The network of a leak storm, and the ways in which weir comes to forget. */
#include "leak_storm.h"

#include <inttypes.h>

#include "weir/engine/transfer.h"

#include "handover.h"
#include "peer.h"

enum { LATE_MAX = 24, POOL_LAYOUTS = 3, LAYOUTS = 2 * POOL_LAYOUTS };

unsigned device_of(const struct addr *host)
{
    return (addr_family(host) == IPV4 ? host->bytes[12] == 10 : host->bytes[0] == 0xfd) ? LAN : WAN;
}

/* Layouts differ in the pools' addresses and in the way out. */
static char *settings_of(const struct leak_storm *storm)
{
    const char *ports = storm->weather.cramped ? "1000-1002" : "1000-9999";
    /* One address, another, or both. */
    const char *last = (const char *[]){"16", "17", "16/31"}[storm->layout % POOL_LAYOUTS];
    const char *last6 = (const char *[]){"16", "17", "16/127"}[storm->layout % POOL_LAYOUTS];
    unsigned router = 250 + storm->layout / POOL_LAYOUTS;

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
        storm->weather.cramped ? 16 : 256, router, router, last, last6, ports, last, last6, ports,
        storm->mode->rules);
}

static struct box *start_box(struct leak_storm *storm)
{
    char *settings = settings_of(storm);
    struct box *box = box_start(&(struct box_plan){.settings = settings,
                                                   .workers = storm->weather.workers,
                                                   .traced = storm->weather.traced,
                                                   .start_ms = storm->wire.now_ms,
                                                   .secret = roll(&storm->dice, UINT32_MAX)});

    if (storm->weather.clustered)
        box_join(box);
    free(settings);
    return box;
}

static uint8_t holder_at(struct leak_storm *storm, struct box *box, const struct tuple *reply)
{
    unsigned count;
    const struct flow_view *flows = box_flows(box, &count);

    for (const struct flow_view *flow = flows; flow < flows + count; flow++) {
        const struct tuple *original = &flow->tuples[ORIGINAL];
        const struct client *client = client_at(storm, &original->src, original->src_port);

        if (client && tuple_equal(&flow->tuples[REPLY], reply))
            return client_tag(storm, client);
    }
    return NO_TAG;
}

uint8_t leak_storm_holder(struct leak_storm *storm, const struct tuple *reply)
{
    return holder_at(storm, storm->box, reply);
}

static void trace_text(const struct leak_storm *storm, const char *event,
                       const struct sketch *packet)
{
    if (!storm->verbose)
        return;
    printf("%8" PRIu64 " %s", storm->wire.now_ms, event);
    if (packet)
        printf(" %u %s > %s tag %u flags %02x seq %08x ack %08x size %u", packet->tuple.protocol,
               endpoint_text(&packet->tuple.src, ntohs(packet->tuple.src_port)).text,
               endpoint_text(&packet->tuple.dst, ntohs(packet->tuple.dst_port)).text,
               packet->urgent, packet->flags, packet->seq, packet->ack, packet->data_size);
    putchar('\n');
    fflush(stdout);
}

static bool befalls(struct leak_storm *storm, uint32_t odds)
{
    return !storm->calm && one_in(&storm->dice, odds);
}

/* Nothing repeats a RST, so it is the loss of one that leaves a socket behind. */
static bool is_lost(struct leak_storm *storm, const struct sketch *packet)
{
    return befalls(storm, packet->flags & TCP_RST ? 2 : 24);
}

static void delay(struct leak_storm *storm, const struct frame *frame)
{
    if (storm->late.count < LATE_MAX)
        frames_add(&storm->late, frame);
    else
        frame_copy(&storm->late.items[roll(&storm->dice, LATE_MAX)], frame);
}

/* A router near the packet's destination quotes it, at once or much later. */
static void complain(struct leak_storm *storm, const struct sketch *packet)
{
    struct frame offender, error;
    struct sketch quoted;

    frame_write(&offender, 0, packet);
    assert_true(frame_read(&offender, &quoted));
    frame_write(&error, device_of(&packet->tuple.dst), (struct sketch[]){sketch_error(&quoted)});
    frames_add(&storm->wire.frames, &error);
    delay(storm, &error);
}

static void deliver(struct leak_storm *storm, const struct frame *frame, struct box *from)
{
    struct sketch packet, inner;

    assert_true(frame_read(frame, &packet) && sketch_is_sound(&packet));

    bool has_inner = sketch_inner(&packet, &inner), is_error = sketch_is_error(&packet);
    struct client *client = client_at(storm, &packet.tuple.dst,
                                      is_error ? inner.tuple.src_port : packet.tuple.dst_port);

    if (has_inner && !is_error)
        packet = inner;
    trace_text(storm, is_error ? "out, quoting" : "out", has_inner ? &inner : &packet);
    /* What weir says to a server, it says for the client that has the tuple. */
    if (!client && packet.flags && !(packet.flags & TCP_RST) && packet.urgent == NO_TAG)
        packet.urgent = holder_at(storm, from, (struct tuple[]){tuple_reversed(&packet.tuple)});
    if (!is_error && !storm->mode->one_way && (client || packet.urgent || !packet.flags) &&
        befalls(storm, 24))
        complain(storm, &packet);
    /* A leak is one even if the packet is then lost. */
    if (client)
        check_for_client(storm, client, &packet);
    if (is_lost(storm, &packet))
        return;
    if (client)
        client_hear(storm, client, &packet);
    else if (packet.urgent || !packet.flags || packet.flags & TCP_RST)
        servers_hear(storm, &packet);
}

/* After each turn, so that a segment of weir's own still has the flow that it was made for. */
static bool work(struct leak_storm *storm, struct box *box, unsigned worker)
{
    bool worked = box_work(box, worker);

    for (unsigned i = 0; i < box->sent.count; i++)
        deliver(storm, &box->sent.items[i], box);
    box->sent.count = 0;
    return worked;
}

static void settle(struct leak_storm *storm, struct box *box)
{
    for (unsigned quiet = 0, worker = 0; quiet < 2 * box->workers; worker++)
        quiet = work(storm, box, worker % box->workers) ? 0 : quiet + 1;
}

static void give(struct leak_storm *storm, const struct frame *frame)
{
    struct box *box =
        storm->backup && storm->split && frame->device == LAN ? storm->backup : storm->box;
    struct sketch packet;

    assert_true(frame_read(frame, &packet));
    if (packet.tuple.protocol == IPPROTO_TCP &&
        !client_at(storm, &packet.tuple.src, packet.tuple.src_port))
        note_numbers(storm, &packet);
    if (befalls(storm, 16))
        delay(storm, frame);
    if (is_lost(storm, &packet))
        return;
    trace_text(storm, "in ", &packet);
    if (frame->device == BYPASS) {
        deliver(storm, frame, box);
        return;
    }

    unsigned worker = befalls(storm, 4) ? roll(&storm->dice, box->workers)
                                        : engines_owner(box->engines, &packet.tuple);

    box_give(box, worker, frame, 1);
    work(storm, box, worker);
}

/* Carries what the hosts have sent one way. Their answers wait for the next call. */
static void carry(struct leak_storm *storm)
{
    struct box *box = storm->box;
    struct frames wave = storm->wire.frames;

    storm->wire.frames = (struct frames){0};
    box->now_ms = storm->wire.now_ms;
    if (storm->backup)
        storm->backup->now_ms = box->now_ms;
    for (unsigned i = 0; i < wave.count; i++)
        give(storm, &wave.items[i]);
    free(wave.items);
    settle(storm, box);
    if (!storm->backup)
        return;
    settle(storm, storm->backup);
    boxes_exchange(box, storm->backup);
    settle(storm, box);
    settle(storm, storm->backup);
}

static void flush(struct leak_storm *storm, unsigned worker)
{
    trace_text(storm, "flush", NULL);
    box_flush(storm->box, worker);
}

static void restart(struct leak_storm *storm, bool with_state)
{
    struct box *next = start_box(storm);

    trace_text(storm, with_state ? "restart" : "restart without state", NULL);
    if (with_state)
        box_restore(next, storm->box);
    box_stop(storm->box);
    storm->box = next;
    storm->amnesias += !with_state;
    box_settle_retired(next);
}

/* The traffic moves to the backup. The node that had it may start again, and be sent all flows. */
static void fail_over(struct leak_storm *storm, bool dies)
{
    struct box *box = storm->box;

    trace_text(storm, "failover", NULL);
    storm->box = storm->backup;
    storm->backup = box;
    storm->split = one_in(&storm->dice, 3);
    storm->amnesias++;
    if (!dies)
        return;
    box_stop(box);
    storm->backup = start_box(storm);
    box_resend(storm->box);
}

static void change_layout(struct leak_storm *storm)
{
    enum fate removed = roll(&storm->dice, 2) ? FATE_END : FATE_FINISH;

    trace_text(storm, "new pools and routes", NULL);
    storm->layout = roll(&storm->dice, LAYOUTS);

    char *settings = settings_of(storm);

    box_reload(storm->box, settings, removed);
    if (storm->backup)
        box_reload(storm->backup, settings, removed);
    free(settings);
}

static void change_verdicts(struct leak_storm *storm)
{
    struct config *config = storm->box->config;

    for (size_t i = 0; i < config->services.count; i++) {
        struct config_service *service = &config->services.items[i];

        service->under_attack = roll(&storm->dice, 2);
        for (size_t j = 0; j < service->backends.count; j++)
            service->backends.items[j].failed = j && one_in(&storm->dice, 3);
    }
    box_reload(storm->box, NULL, FATE_FINISH);
}

static void lose_link(struct leak_storm *storm)
{
    storm->box->link_down = true;
    for (unsigned count = roll(&storm->dice, 32); count; count--) {
        (count % 2 ? clients_act : servers_act)(storm);
        carry(storm);
    }
    storm->box->link_down = false;
}

static void meddle(struct leak_storm *storm)
{
    static const unsigned jumps_ms[] = {600, 1100, 11000, 31000, 61000};
    struct dice *dice = &storm->dice;
    unsigned what = roll(dice, 16);

    if (what < 6)
        storm->wire.now_ms += PICK(dice, jumps_ms);
    else if (what < 9)
        flush(storm, roll(dice, storm->box->workers));
    else if (what < 12 && storm->backup)
        fail_over(storm, what == 9);
    else if (what < 12)
        restart(storm, what != 9);
    else if (what == 12)
        change_layout(storm);
    else if (what == 13)
        lose_link(storm);
    else
        change_verdicts(storm);
}

void leak_storm_step(struct leak_storm *storm)
{
    struct dice *dice = &storm->dice;
    unsigned what = roll(dice, 128);

    storm->wire.now_ms += what % 16;
    if (what < 56)
        clients_act(storm);
    else if (what < 76)
        servers_act(storm);
    else if (what < 84 && storm->late.count)
        frames_add(&storm->wire.frames, &storm->late.items[roll(dice, storm->late.count)]);
    else if (what < 127)
        carry(storm);
    else
        meddle(storm);
}

struct leak_storm *leak_storm_start(const struct leak_mode *mode,
                                    const struct leak_weather *weather, struct dice dice)
{
    struct leak_storm *storm = xcalloc(1, sizeof(*storm));

    storm->mode = mode;
    storm->weather = *weather;
    storm->dice = dice;
    storm->verbose = setting("WEIR_VERBOSE", 0);
    storm->wire.now_ms = HOUR_MS;
    storm->box = start_box(storm);
    storm->backup = weather->clustered ? start_box(storm) : NULL;
    clients_start(storm);
    return storm;
}

static void carry_for_a_while(struct leak_storm *storm)
{
    for (unsigned waves = 0; waves < 8; waves++)
        carry(storm);
}

/* The newcomer sends no RST, so weir must clear any old socket on the tuple that it gets. */
static void assert_newcomer_is_served(struct leak_storm *storm)
{
    struct client *client = &storm->clients[NEWCOMER];
    struct socket *socket = &client->sockets[0];

    storm->calm = true;
    storm->split = false;
    carry_for_a_while(storm);
    for (unsigned worker = 0; worker < storm->box->workers; worker++)
        flush(storm, worker);
    storm->box->sent.count = 0;
    storm->wire.now_ms += SECOND_MS;
    storm->wire.frames.count = 0;
    client_connect(storm, client, socket);
    for (unsigned seconds = 0; seconds < 4 && !client->received; seconds++) {
        carry_for_a_while(storm);
        socket_write(socket, 1);
        carry_for_a_while(storm);
        storm->wire.now_ms += SECOND_MS;
        socket_retransmit(socket);
    }
    assert_int_not_equal(client->received, 0);
}

void leak_storm_stop(struct leak_storm *storm)
{
    assert_newcomer_is_served(storm);
    box_assert_drains(storm->box);
    box_stop(storm->box);
    if (storm->backup)
        box_stop(storm->backup);
    free(storm->wire.frames.items);
    free(storm->late.items);
    free(storm);
}
