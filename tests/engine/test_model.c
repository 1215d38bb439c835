/*
 * Well-behaved hosts talk through every mode at once, and a small model says what each must see.
 * The model knows only what the manual promises. Which port and backend a flow gets is weir's
 * choice: the first packet shows it, and the model then holds weir to it.
 */
#include "weir/engine/explain.h"
#include "weir/engine/transfer.h"

#include "modes.h"
#include "rig/flow_transfer.h"
#include "rig/peer.h"

enum { TALKS = 96, CLIENT_PORTS = 12, ROUNDS_TO_A_PAUSE = 8 };

struct talk {
    const struct mode *mode; /* NULL while the place is free */
    struct peer peers[SIDES];
};

struct variant {
    struct harness_plan plan;
    unsigned burst_size;
    bool lacks_rss;
    bool restarts; /* with another number of workers each time */
    bool clustered;
    bool explains; /* each first packet is explained, and must then fare so */
};

struct world {
    struct variant variant;
    struct harness *harness, *backup;
    struct rng rng;
    struct talk talks[TALKS];
    struct frames wire;
    uint64_t flows_opened;
    uint64_t backends, bytes; /* digests of the backends chosen, and of every frame */
    uint64_t modes_seen;
};

static struct peer *peer_sending(struct world *world, const struct tuple *tuple)
{
    for (struct talk *talk = world->talks; talk < world->talks + TALKS; talk++)
        for (enum side side = ORIGINAL; talk->mode && side < SIDES; side++)
            if (tuple_equal(&talk->peers[side].tuple, tuple))
                return &talk->peers[side];
    return NULL;
}

static uint64_t digest_of(const void *data, size_t size, uint64_t so_far)
{
    return siphash(&(struct hash_key){{so_far}}, data, size);
}

static void assert_among(const struct addr *seen, const char *prefix, const struct addr *sent)
{
    if (prefix ? !prefix_contains(PREFIX(prefix), seen) : !addr_equal(seen, sent))
        fail_msg("%s became %s", addr_text(sent).text, addr_text(seen).text);
}

static bool same_source(const struct tuple *a, const struct tuple *b)
{
    return addr_equal(&a->src, &b->src) && a->src_port == b->src_port;
}

static void assert_mapping_holds(const struct world *world, const struct tuple *sent,
                                 const struct tuple *seen)
{
    for (const struct talk *other = world->talks; other < world->talks + TALKS; other++) {
        struct tuple public = tuple_reversed(&other->peers[REPLY].tuple);

        if (other->mode && other->mode->tricks & MAPPED && public.protocol == seen->protocol)
            assert_int_equal(same_source(&other->peers[ORIGINAL].tuple, sent),
                             same_source(&public, seen));
    }
}

/* A first packet has reached a server. */
static struct peer *admit(struct world *world, const struct packet_spec *first)
{
    unsigned number = peer_number_in(first);

    assert_in_range(number, 0, TALKS - 1);

    struct talk *talk = &world->talks[number];
    const struct mode *mode = talk->mode;
    const struct tuple *sent = &talk->peers[ORIGINAL].tuple, *seen = &first->tuple;
    struct peer *server = &talk->peers[REPLY];

    if (!mode || server->tuple.protocol)
        fail_msg("a packet for %s belongs to no talk", addr_text(&seen->dst).text);
    assert_among(&seen->src, mode->sources, &sent->src);
    assert_among(&seen->dst, mode->servers, &sent->dst);
    assert_int_equal(seen->dst_port, mode->server_port ? htons(mode->server_port) : sent->dst_port);
    assert_true(mode->source_ports.last ? port_range_has(mode->source_ports, ntohs(seen->src_port))
                                        : seen->src_port == sent->src_port);
    if (mode->tricks & MAPPED)
        assert_mapping_holds(world, sent, seen);
    server->tuple = tuple_reversed(seen);
    world->flows_opened += !(mode->tricks & NO_FLOW);
    world->backends += digest_of(&seen->dst, sizeof(seen->dst), digest_of(sent, sizeof(*sent), 0));
    world->modes_seen |= 1ULL << (mode - modes);
    return server;
}

/*
 * A host takes only the exact reverse of what it sends, so replies must restore the original. If
 * two live flows had one reply tuple, the second's packets would reach the first's peer.
 */
static void deliver(struct world *world, const struct frame *frame)
{
    struct packet_spec packet, inner;

    if (!frame_read(frame, &packet) || !packet_spec_is_sound(&packet)) {
        frame_print("sent", frame);
        fail_msg("this frame is malformed, or has a wrong checksum");
    }
    if (packet_spec_is_error(&packet)) {
        assert_true(packet_spec_inner(&packet, &inner));
        assert_true(addr_equal(&packet.tuple.dst, &inner.tuple.src));
        assert_non_null(peer_sending(world, &inner.tuple));
        peer_hear_error(peer_sending(world, &inner.tuple), &inner);
        return;
    }
    if (packet_spec_inner(&packet, &inner))
        packet = inner;

    struct peer *peer = peer_sending(world, (struct tuple[]){tuple_reversed(&packet.tuple)});

    /* A connection that has ended gives up its tuple at once. */
    if (peer && peer->closed && packet.flags == TCP_SYN) {
        peer->tuple.src_port = 0;
        peer = NULL;
    }
    peer_hear(peer ? peer : admit(world, &packet), &packet);
}

/* Without RSS a tuple still comes to one worker, as its packets could otherwise overtake. */
static unsigned receiver_of(const struct world *world, const struct frame *frame)
{
    struct packet_spec packet;

    assert_true(frame_read(frame, &packet));
    return !world->variant.lacks_rss
               ? engines_owner(world->harness->engines, &packet.tuple)
               : digest_of(&packet.tuple, sizeof(packet.tuple), 0) % world->harness->workers;
}

static void give_bursts(struct world *world, const struct frames *wave, unsigned worker,
                        unsigned device)
{
    static struct frame burst[BURST_MAX];
    unsigned count = 0;

    for (const struct frame *frame = wave->items; frame < wave->items + wave->count; frame++) {
        if (frame->device == device && receiver_of(world, frame) == worker)
            frame_copy(&burst[count++], frame);
        if (count == world->variant.burst_size ||
            (count && frame == &wave->items[wave->count - 1])) {
            harness_give(world->harness, worker, burst, count);
            count = 0;
        }
    }
}

/* Carries all that the hosts have sent, and their answers to it, until they are silent. */
static void carry(struct world *world)
{
    struct harness *harness = world->harness;
    struct frame whole = {0};

    while (world->wire.count) {
        struct frames wave = world->wire;

        world->wire = (struct frames){0};
        harness->sent.count = 0;
        for (unsigned i = 0; i < 2 * harness->workers; i++)
            give_bursts(world, &wave, i / 2, i % 2);
        /* Or the size of the last burst would decide which packets are handed off a turn later. */
        for (unsigned worker = 0; worker < harness->workers; worker++)
            engine_receive(harness_engine(harness, worker), 0, NULL, 0);
        harness_settle(harness, 0);
        if (world->backup)
            harnesses_exchange(harness, world->backup);
        for (unsigned i = 0; i < harness->sent.count; i++) {
            const struct frame *frame = &harness->sent.items[i];

            world->bytes = digest_of(frame->bytes, frame->size, world->bytes);
            if (frame_join(&whole, frame))
                deliver(world, &whole);
        }
        for (unsigned i = 0; i < wave.count; i++)
            if (wave.items[i].device == BYPASS && frame_join(&whole, &wave.items[i]))
                deliver(world, &whole);
        free(wave.items);
    }
}

static struct explanation explain(struct harness *harness, const struct tuple *tuple)
{
    struct explainer *explainer =
        explainer_create(tuple, snapshot_route(harness->snapshot, &tuple->src)->port);
    unsigned worker;

    while (explainer_next(explainer, &worker))
        explainer_step(harness_engine(harness, worker), explainer);

    struct explanation explanation = *explainer_result(explainer);

    free(explainer);
    return explanation;
}

static void open_as_explained(struct world *world, struct talk *talk)
{
    const struct peer *peers = talk->peers;
    unsigned tricks = talk->mode->tricks;

    carry(world);

    struct explanation before = explain(world->harness, &peers[ORIGINAL].tuple);

    peer_open(talk->peers);
    carry(world);
    assert_int_equal(before.fate, PACKET_FORWARDED);
    assert_int_equal(before.cookie, !!(tricks & COOKIES));
    assert_int_equal(before.has_flow, !(tricks & NO_FLOW));
    if (tricks & (NO_FLOW | ONE_WAY))
        return;
    assert_memory_equal(&before.flow.tuples[REPLY], &peers[REPLY].tuple, sizeof(struct tuple));

    struct explanation after = explain(world->harness, &peers[REPLY].tuple);

    assert_true(after.fate == PACKET_FORWARDED && after.flow_exists);
    assert_memory_equal(after.flow.tuples, before.flow.tuples, sizeof(after.flow.tuples));
}

static void begin(struct world *world, struct talk *talk)
{
    static const uint8_t protocols[] = {IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP};
    struct rng *rng = &world->rng;
    const struct mode *mode = &PICK(rng, modes);
    unsigned kind = one_in(rng, 2) ? rng_below(rng, 3) : 0;
    struct tuple tuple = {addr_add(ADDR(mode->clients), rng_below(rng, 2)), addr_of(mode->to),
                          .protocol = protocols[kind]};

    tuple.src_port = htons(1000 + rng_below(rng, CLIENT_PORTS));
    if (tuple.protocol != IPPROTO_ICMP)
        tuple.dst_port = htons(mode->port ? mode->port : 80 + rng_below(rng, 2));
    if (!(mode->protocols & 1 << kind) || peer_sending(world, &tuple))
        return;
    talk->mode = mode;
    for (enum side side = ORIGINAL; side < SIDES; side++) {
        struct peer *peer = &talk->peers[side];

        *peer = peer_make(talk - world->talks, side, rng_below(rng, UINT32_MAX), &world->wire);
        peer->may_complain = !(mode->tricks & ONE_WAY);
        /* A RST that weir never sees, or that a stale copy cannot judge, leaves a flow open. */
        peer->may_reset =
            !world->variant.clustered && (side == ORIGINAL || !(mode->tricks & ONE_WAY));
    }
    talk->peers[ORIGINAL].tuple = tuple;
    talk->peers[REPLY].bypasses = mode->tricks & ONE_WAY;
    talk->peers[REPLY].wants_header = mode->tricks & HEADER;
    talk->peers[REPLY].wants_toa = mode->tricks & TOA;
    talk->peers[REPLY].client = tuple;
    if (world->variant.explains)
        open_as_explained(world, talk);
    else
        peer_open(talk->peers);
}

/* While a node is `asking` for its flows, none is opened. It asks about no DNAT backend's reply. */
static void play_round(struct world *world, bool asking)
{
    for (struct talk *talk = world->talks; talk < world->talks + TALKS; talk++) {
        if (!talk->mode && !asking)
            begin(world, talk);
        else if (talk->mode)
            peer_act(&talk->peers[asking ? !!(talk->mode->tricks & MAPPED)
                                         : rng_below(&world->rng, SIDES)]);
    }
    carry(world);
    for (struct talk *talk = world->talks; talk < world->talks + TALKS; talk++) {
        if (talk->mode)
            peers_assert_even(talk->peers);
        if (talk->peers[ORIGINAL].closed)
            *talk = (struct talk){0};
    }
    harness_settle(world->harness, 100);
}

/* Only open TCP connections outlast it, and each as exactly one flow. */
static void pause_and_count(struct world *world)
{
    unsigned expected = 0, count;

    harness_settle(world->harness, MINUTE_MS);
    if (world->backup)
        harnesses_exchange(world->harness, world->backup);
    for (struct talk *talk = world->talks; talk < world->talks + TALKS; talk++) {
        if (talk->peers[ORIGINAL].tuple.protocol != IPPROTO_TCP)
            *talk = (struct talk){0};
        expected += talk->mode && !(talk->mode->tricks & NO_FLOW);
    }

    const struct flow_view *flows = harness_flows(world->harness, &count);

    assert_int_equal(count, expected);
    for (const struct flow_view *flow = flows; flow < flows + count; flow++) {
        const struct peer *client = peer_sending(world, &flow->tuples[ORIGINAL]);

        assert_int_equal(flow->state, STATE_TCP_ESTABLISHED);
        assert_true(client && (client[REPLY].bypasses ||
                               tuple_equal(&client[REPLY].tuple, &flow->tuples[REPLY])));
    }
}

static struct harness *start_harness(const struct world *world, unsigned workers)
{
    struct harness_plan plan = world->variant.plan;

    plan.settings = settings;
    plan.workers = workers;
    plan.start_ms = world->harness ? world->harness->now_ms : plan.start_ms;

    struct harness *harness = harness_start(&plan);

    if (world->variant.clustered)
        harness_join(harness);
    return harness;
}

static void stop_harness(struct harness *harness)
{
    assert_int_equal(counters_dropped((struct counters[]){harness_counters(harness)}), 0);
    harness_assert_drains(harness);
    harness_stop(harness);
}

static void restart(struct world *world)
{
    struct harness *next = start_harness(world, world->harness->workers % 4 + 1);

    harness_restore(next, world->harness);
    stop_harness(world->harness);
    world->harness = next;
}

static void swap_nodes(struct world *world)
{
    struct harness *harness = world->harness;

    harnesses_exchange(harness, world->backup);
    world->harness = world->backup;
    world->backup = harness;
}

/* The backup starts again empty. Either it asks for each flow as it meets it, or it is sent all. */
static void replace_backup(struct world *world, bool asks)
{
    stop_harness(world->backup);
    world->backup = start_harness(world, world->harness->workers % 4 + 1);
    if (asks) {
        swap_nodes(world);
        play_round(world, true);
        swap_nodes(world);
    }
    harness_resend(world->harness);
}

struct outcome {
    uint64_t flows, backends, bytes;
};

static struct outcome play(struct variant variant)
{
    struct world *world = xcalloc(1, sizeof(*world));

    world->variant = variant;
    world->rng.state = setting("WEIR_SEED", 1);
    world->harness = start_harness(world, variant.plan.workers);
    world->backup = variant.clustered ? start_harness(world, 1) : NULL;
    for (unsigned round = 1; round <= 8 * ROUNDS_TO_A_PAUSE; round++) {
        play_round(world, false);
        if (round % ROUNDS_TO_A_PAUSE == 0)
            pause_and_count(world);
        if (variant.restarts && round % 5 == 0)
            restart(world);
        if (variant.clustered && round % ROUNDS_TO_A_PAUSE == 0)
            replace_backup(world, round / ROUNDS_TO_A_PAUSE % 2);
        if (variant.clustered)
            swap_nodes(world);
    }

    struct outcome outcome = {world->flows_opened, world->backends, world->bytes};

    assert_int_equal(world->modes_seen, (1ULL << RTE_DIM(modes)) - 1);
    if (variant.clustered)
        stop_harness(world->backup);
    else if (!variant.restarts)
        assert_int_equal(harness_counters(world->harness).flows_created, world->flows_opened);
    stop_harness(world->harness);
    free(world);
    return outcome;
}

#define PLAY(...) play((struct variant){__VA_ARGS__})

TEST(bursts_and_traces_change_no_byte)
{
    static const unsigned sizes[] = {1, 7, BURST_MAX};

    for (unsigned workers = 1; workers <= 3; workers += 2) {
        uint64_t bytes = PLAY({.workers = workers, .traced = true}, .burst_size = 1).bytes;

        for (size_t i = 0; i < RTE_DIM(sizes); i++)
            assert_int_equal(
                PLAY({.workers = workers, .hands_off_replies = true}, .burst_size = sizes[i]).bytes,
                bytes);
    }
}

TEST(workers_change_only_the_choice_of_ports)
{
    static const unsigned engine_sets[] = {2, 2, 3, 4, 7};
    struct outcome alone = PLAY({.workers = 1}, .burst_size = 32);

    for (size_t i = 0; i < RTE_DIM(engine_sets); i++) {
        struct outcome outcome = PLAY({.workers = engine_sets[i]}, 32, .lacks_rss = i % 2 == 0);

        assert_int_equal(outcome.flows, alone.flows);
        assert_int_equal(outcome.backends, alone.backends);
    }
}

TEST(hosts_do_not_notice_the_clock_wrap)
{
    for (unsigned bit = 31; bit <= 32; bit++)
        PLAY({.workers = 2, .start_ms = (1ULL << bit) - 2 * MINUTE_MS - 2000}, .burst_size = 32);
}

TEST(hosts_do_not_notice_restarts)
{
    PLAY({.workers = 1}, 32, .restarts = true);
}

TEST(hosts_do_not_notice_which_node_carries_them)
{
    PLAY({.workers = 2}, 32, .clustered = true);
}

TEST(explain_foretells_each_flow_and_changes_nothing)
{
    PLAY({.workers = 3}, 32, .explains = true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bursts_and_traces_change_no_byte),
        cmocka_unit_test(workers_change_only_the_choice_of_ports),
        cmocka_unit_test(hosts_do_not_notice_the_clock_wrap),
        cmocka_unit_test(hosts_do_not_notice_restarts),
        cmocka_unit_test(hosts_do_not_notice_which_node_carries_them),
        cmocka_unit_test(explain_foretells_each_flow_and_changes_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
