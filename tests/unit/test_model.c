/*
 * Well-behaved hosts talk through every mode at once, and a small model says what each must see.
 * The model knows only what the manual promises. Which port and backend a flow gets is weir's
 * choice: the first packet shows it, and the model then holds weir to it.
 */
#include "weir/engine/transfer.h"

#include "rig/peer.h"

enum { TALKS = 96, CLIENT_PORTS = 12, ROUNDS_TO_A_PAUSE = 8 };

static const char settings[] =
    "memory: {flows: 8192}\n"
    "ports:\n"
    "  lan: {device: 'tap:lan', addresses: [10.0.0.1/16, 'fd00::1/48']}\n"
    "  wan: {device: 'tap:wan', addresses: [198.51.100.1/24, '2001:db8:1::1/64']}\n"
    "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}, {to: '::/0', via: '2001:db8:1::fe'}]\n"
    "timeouts: {tcp-time-wait: 20s, udp: 20s, icmp: 20s}\n"
    "pools:\n"
    "  local: {addresses: [10.0.9.0/31, 'fd00::9:0/127'], ports: 2000-2023}\n"
    "  mapped: {addresses: [198.51.100.16/31, '2001:db8:1::16/127'], ports: 1000-1099}\n"
    "  reused: {addresses: [198.51.100.20, '2001:db8:1::20'], ports: 1000-1015}\n"
    "x-four: &four {pool: local, backends: ['10.0.5.0:80', '10.0.5.1:80']}\n"
    "x-six: &six {pool: local, backends: ['[fd00::5:0]:80', '[fd00::5:1]:80']}\n"
    "x-dnat4: &dnat4 {mode: dnat, backends: ['10.0.5.0:80', '10.0.5.1:80']}\n"
    "x-dnat6: &dnat6 {mode: dnat, backends: ['[fd00::5:0]:80', '[fd00::5:1]:80']}\n"
    "services:\n"
    "  a: {<<: *four, listen: '192.0.2.1:1'}\n"
    "  b: {<<: *four, listen: '192.0.2.1:1', protocol: udp}\n"
    "  c: {<<: *six, listen: '[2001:db8::1]:1'}\n"
    "  d: {<<: *six, listen: '[2001:db8::1]:1', protocol: udp}\n"
    "  e: {<<: *six, listen: '192.0.2.1:2'}\n"
    "  f: {<<: *six, listen: '192.0.2.1:2', protocol: udp}\n"
    "  g: {<<: *four, listen: '[2001:db8::1]:2'}\n"
    "  h: {<<: *four, listen: '[2001:db8::1]:2', protocol: udp}\n"
    "  i: {<<: *four, listen: '192.0.2.1:3', synproxy: always}\n"
    "  j: {<<: *six, listen: '[2001:db8::1]:3', synproxy: always}\n"
    "  k: {<<: *four, listen: '192.0.2.1:4', client-address: proxy-v1}\n"
    "  l: {<<: *four, listen: '[2001:db8::1]:4', client-address: proxy-v1, synproxy: always}\n"
    "  m: {<<: *four, listen: '192.0.2.1:5', client-address: toa, synproxy: always}\n"
    "  n: {<<: *six, listen: '[2001:db8::1]:5', client-address: toa}\n"
    "  o: {<<: *dnat4, listen: '192.0.2.1:6-7'}\n"
    "  p: {<<: *dnat4, listen: '192.0.2.1:6-7', protocol: udp}\n"
    "  q: {<<: *dnat6, listen: '[2001:db8::1]:6', synproxy: always}\n"
    "  r: {<<: *dnat6, listen: '[2001:db8::1]:6', protocol: udp}\n"
    "  s: {listen: '192.0.2.1:8', mode: dsr, backends: [10.0.6.1]}\n"
    "  t: {listen: '[2001:db8::1]:8', mode: dsr, protocol: udp, backends: ['fd00::6:1']}\n"
    "  u: {listen: '[2001:db8::1]:9', mode: ipip, backends: [10.0.6.1]}\n"
    "  v: {listen: '192.0.2.1:9', mode: gue, protocol: udp, backends: ['fd00::6:1']}\n"
    "snat:\n"
    "  open: {from: [10.0.1.0/24, 'fd00::1:0/112'], out: wan, pool: mapped}\n"
    "  tight: {from: [10.0.2.0/24, 'fd00::2:0/112'], out: wan, pool: reused,\n"
    "          mapping: per-destination}\n"
    "nat64: {six: {prefix: '64:ff9b::/96', out: wan, pool: mapped}}\n"
    "static-nat:\n"
    "  four: {inside: 10.0.3.0/24, outside: 198.18.3.0/24, out: wan}\n"
    "  six: {inside: 'fd00::3:0/112', outside: '2001:db8:3::/112', out: wan}\n";

enum { TCP = 1, UDP = 2, PING = 4, ANY = TCP | UDP | PING };

enum trick {
    COOKIES = 1,
    HEADER = 2,
    TOA = 4,
    ONE_WAY = 8,
    MAPPED = 16, /* one public endpoint for each inside one, whatever the destination */
    NO_FLOW = 32,
};

/* Where NULL or zero stands for what the server sees, it is what the client sent. */
struct mode {
    const char *clients; /* this address and the next */
    const char *to;
    uint16_t port; /* or any of two */
    unsigned protocols;
    const char *sources; /* prefixes, as are the servers */
    struct port_range source_ports;
    const char *servers;
    uint16_t server_port;
    unsigned tricks;
};

#define CLIENT4 "203.0.113.2", "192.0.2.1"
#define CLIENT6 "2001:db8:7::2", "2001:db8::1"
#define FULLNAT4 "10.0.9.0/31", {2000, 2023}, "10.0.5.0/31", 80
#define FULLNAT6 "fd00::9:0/127", {2000, 2023}, "fd00::5:0/127", 80
#define KEPT \
    NULL,    \
    {        \
        0, 0 \
    }

static const struct mode modes[] = {
    {CLIENT4, 1, TCP | UDP, FULLNAT4, 0},
    {CLIENT6, 1, TCP | UDP, FULLNAT6, 0},
    {CLIENT4, 2, TCP | UDP, FULLNAT6, 0},
    {CLIENT6, 2, TCP | UDP, FULLNAT4, 0},
    {CLIENT4, 3, TCP, FULLNAT4, COOKIES},
    {CLIENT6, 3, TCP, FULLNAT6, COOKIES},
    {CLIENT4, 4, TCP, FULLNAT4, HEADER},
    {CLIENT6, 4, TCP, FULLNAT4, HEADER | COOKIES},
    {CLIENT4, 5, TCP, FULLNAT4, TOA | COOKIES},
    {CLIENT6, 5, TCP, FULLNAT6, TOA},
    /* These two lead to the same backends, so a client's port cannot always stay. */
    {CLIENT4, 6, TCP | UDP, NULL, {1000, UINT16_MAX}, "10.0.5.0/31", 80, 0},
    {CLIENT4, 7, TCP | UDP, NULL, {1000, UINT16_MAX}, "10.0.5.0/31", 80, 0},
    {"10.0.4.2", "192.0.2.1", 6, TCP | UDP, "192.0.2.1", {1000, UINT16_MAX}, "10.0.5.0/31", 80, 0},
    {CLIENT6, 6, TCP, KEPT, "fd00::5:0/127", 80, COOKIES},
    {CLIENT6, 6, UDP, KEPT, "fd00::5:0/127", 80, 0},
    {CLIENT4, 8, TCP, KEPT, NULL, 0, ONE_WAY},
    {CLIENT6, 8, UDP, KEPT, NULL, 0, ONE_WAY},
    {CLIENT6, 9, TCP, KEPT, NULL, 0, ONE_WAY},
    {CLIENT4, 9, UDP, KEPT, NULL, 0, ONE_WAY},
    {"10.0.1.2", "203.0.113.9", 0, ANY, "198.51.100.16/31", {1000, 1099}, NULL, 0, MAPPED},
    {"fd00::1:2", "2001:db8:7::9", 0, ANY, "2001:db8:1::16/127", {1000, 1099}, NULL, 0, MAPPED},
    {"fd00::4:2",
     "64:ff9b::cb00:7109",
     0,
     ANY,
     "198.51.100.16/31",
     {1000, 1099},
     "203.0.113.9",
     0,
     MAPPED},
    {"10.0.2.2", "203.0.113.9", 0, ANY, "198.51.100.20", {1000, 1015}, NULL, 0, 0},
    {"fd00::2:2", "2001:db8:7::9", 0, ANY, "2001:db8:1::20", {1000, 1015}, NULL, 0, 0},
    {"10.0.3.2", "203.0.113.9", 0, ANY, "198.18.3.2/31", {0, 0}, NULL, 0, NO_FLOW},
    {"fd00::3:2", "2001:db8:7::9", 0, ANY, "2001:db8:3::2/127", {0, 0}, NULL, 0, NO_FLOW},
    {"203.0.113.2", "198.18.3.7", 0, ANY, KEPT, "10.0.3.7", 0, NO_FLOW},
    {"2001:db8:7::2", "2001:db8:3::7", 0, ANY, KEPT, "fd00::3:7", 0, NO_FLOW},
};

struct talk {
    const struct mode *mode; /* NULL while the place is free */
    struct peer peers[SIDES];
};

struct world {
    struct box *box;
    unsigned burst_size;
    bool has_rss;
    struct dice dice;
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
static struct peer *admit(struct world *world, const struct sketch *first)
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
    struct sketch packet, inner;

    if (!frame_read(frame, &packet) || !sketch_is_sound(&packet)) {
        frame_print("sent", frame);
        fail_msg("this frame is malformed, or has a wrong checksum");
    }
    if (sketch_is_error(&packet)) {
        assert_true(sketch_inner(&packet, &inner));
        assert_true(addr_equal(&packet.tuple.dst, &inner.tuple.src));
        assert_non_null(peer_sending(world, &inner.tuple));
        peer_hear_error(peer_sending(world, &inner.tuple), &inner);
        return;
    }
    if (sketch_inner(&packet, &inner))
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
    struct sketch packet;

    assert_true(frame_read(frame, &packet));
    return world->has_rss ? crew_owner(world->box->crew, &packet.tuple)
                          : digest_of(&packet.tuple, sizeof(packet.tuple), 0) % world->box->workers;
}

static void give_bursts(struct world *world, const struct frames *wave, unsigned worker,
                        unsigned device)
{
    static struct frame burst[BURST_MAX];
    unsigned count = 0;

    for (const struct frame *frame = wave->items; frame < wave->items + wave->count; frame++) {
        if (frame->device == device && receiver_of(world, frame) == worker)
            frame_copy(&burst[count++], frame);
        if (count == world->burst_size || (count && frame == &wave->items[wave->count - 1])) {
            box_give(world->box, worker, burst, count);
            count = 0;
        }
    }
}

/* Carries all that the hosts have sent, and their answers to it, until they are silent. */
static void carry(struct world *world)
{
    struct box *box = world->box;
    struct frame whole = {0};

    while (world->wire.count) {
        struct frames wave = world->wire;

        world->wire = (struct frames){0};
        box->sent.count = 0;
        for (unsigned i = 0; i < 2 * box->workers; i++)
            give_bursts(world, &wave, i / 2, i % 2);
        box_settle(box, 0);
        for (unsigned i = 0; i < box->sent.count; i++) {
            const struct frame *frame = &box->sent.items[i];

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

static void begin(struct world *world, struct talk *talk)
{
    static const uint8_t protocols[] = {IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP};
    struct dice *dice = &world->dice;
    const struct mode *mode = &PICK(dice, modes);
    unsigned kind = one_in(dice, 2) ? roll(dice, 3) : 0;
    struct tuple tuple = {addr_add(ADDR(mode->clients), roll(dice, 2)), addr_of(mode->to),
                          .protocol = protocols[kind]};

    tuple.src_port = htons(1000 + roll(dice, CLIENT_PORTS));
    if (tuple.protocol != IPPROTO_ICMP)
        tuple.dst_port = htons(mode->port ? mode->port : 80 + roll(dice, 2));
    if (!(mode->protocols & 1 << kind) || peer_sending(world, &tuple))
        return;
    talk->mode = mode;
    for (enum side side = ORIGINAL; side < SIDES; side++)
        talk->peers[side] =
            peer_make(talk - world->talks, side, roll(dice, UINT32_MAX), &world->wire);
    talk->peers[ORIGINAL].tuple = tuple;
    talk->peers[ORIGINAL].may_complain = talk->peers[REPLY].may_complain =
        !(mode->tricks & ONE_WAY);
    talk->peers[REPLY].bypasses = mode->tricks & ONE_WAY;
    talk->peers[REPLY].wants_header = mode->tricks & HEADER;
    talk->peers[REPLY].wants_toa = mode->tricks & TOA;
    talk->peers[REPLY].client = tuple;
    peer_open(&talk->peers[ORIGINAL]);
}

static void play_round(struct world *world)
{
    for (struct talk *talk = world->talks; talk < world->talks + TALKS; talk++) {
        if (!talk->mode)
            begin(world, talk);
        else
            peer_act(&talk->peers[roll(&world->dice, SIDES)]);
    }
    carry(world);
    for (struct talk *talk = world->talks; talk < world->talks + TALKS; talk++) {
        if (talk->mode)
            peers_assert_even(talk->peers);
        if (talk->peers[ORIGINAL].closed)
            *talk = (struct talk){0};
    }
    box_settle(world->box, 100);
}

/* Only open TCP connections outlast it, and each as exactly one flow. */
static void pause_and_count(struct world *world)
{
    unsigned expected = 0, count;

    box_settle(world->box, MINUTE_MS);
    for (struct talk *talk = world->talks; talk < world->talks + TALKS; talk++) {
        if (talk->peers[ORIGINAL].tuple.protocol != IPPROTO_TCP)
            *talk = (struct talk){0};
        expected += talk->mode && !(talk->mode->tricks & NO_FLOW);
    }

    const struct flow_view *flows = box_flows(world->box, &count);

    assert_int_equal(count, expected);
    for (const struct flow_view *flow = flows; flow < flows + count; flow++) {
        const struct peer *client = peer_sending(world, &flow->tuples[ORIGINAL]);

        assert_int_equal(flow->state, STATE_TCP_ESTABLISHED);
        assert_true(client && (client[REPLY].bypasses ||
                               tuple_equal(&client[REPLY].tuple, &flow->tuples[REPLY])));
    }
}

struct outcome {
    uint64_t flows, backends, bytes;
};

static struct outcome play(struct box_plan plan, unsigned burst_size, bool has_rss)
{
    struct world *world = xcalloc(1, sizeof(*world));
    struct box *box;

    plan.settings = settings;
    world->box = box = box_start(&plan);

    world->burst_size = burst_size;
    world->has_rss = has_rss;
    world->dice.state = setting("WEIR_SEED", 1);
    for (unsigned round = 1; round <= 8 * ROUNDS_TO_A_PAUSE; round++) {
        play_round(world);
        if (round % ROUNDS_TO_A_PAUSE == 0)
            pause_and_count(world);
    }

    struct counters counters = box_counters(box);
    struct outcome outcome = {world->flows_opened, world->backends, world->bytes};

    assert_int_equal(world->modes_seen, (1ULL << RTE_DIM(modes)) - 1);
    assert_int_equal(counters.flows_created, world->flows_opened);
    assert_int_equal(counters_dropped(&counters), 0);
    box_assert_drains(box);
    box_stop(box);
    free(world);
    return outcome;
}

TEST(bursts_and_traces_change_no_byte)
{
    for (unsigned workers = 1; workers <= 3; workers += 2) {
        uint64_t bytes = play((struct box_plan){.workers = workers, .traced = true}, 1, true).bytes;

        assert_int_equal(play((struct box_plan){.workers = workers}, 1, true).bytes, bytes);
        assert_int_equal(play((struct box_plan){.workers = workers}, 7, true).bytes, bytes);
        assert_int_equal(play((struct box_plan){.workers = workers}, BURST_MAX, true).bytes, bytes);
    }
}

TEST(workers_change_only_the_choice_of_ports)
{
    static const unsigned crews[] = {2, 3, 4, 7};
    struct outcome alone = play((struct box_plan){.workers = 1}, 32, true);

    for (unsigned i = 0; i < 2 * RTE_DIM(crews); i++) {
        struct outcome outcome = play((struct box_plan){.workers = crews[i / 2]}, 32, i % 2);

        assert_int_equal(outcome.flows, alone.flows);
        assert_int_equal(outcome.backends, alone.backends);
    }
}

TEST(the_model_holds_while_the_clock_passes_each_power_of_two)
{
    static const unsigned bits[] = {31, 32, 33, 38};

    for (size_t i = 0; i < RTE_DIM(bits); i++)
        play((struct box_plan){.workers = 2, .start_ms = (1ULL << bits[i]) - 2 * MINUTE_MS - 2000},
             32, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bursts_and_traces_change_no_byte),
        cmocka_unit_test(workers_change_only_the_choice_of_ports),
        cmocka_unit_test(the_model_holds_while_the_clock_passes_each_power_of_two),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
