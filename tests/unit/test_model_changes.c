/*
 * Hosts talk steadily while pools, routes, links and health verdicts change under them. A small
 * model says, after each change, which talks must go on as they were, which move, and which end.
 */
#include "weir/engine/transfer.h"

#include "rig/dice.h"
#include "rig/handover.h"
#include "rig/neighbor.h"
#include "rig/socket.h"

enum { WAN2 = WAN + 1, POOL_SIZE = 4, BACKENDS = 3, TALKS = 64, ROUNDS = 60 };
/* The longest that a failed backend may leave a client unanswered. */
enum { PATIENCE_SECONDS = 8 };
/* These sockets set no PSH, without which a single byte looks like a keep-alive. */
enum { WRITE_MIN = 2 };

enum change { POOLS = 1, ROUTES = 2, LINKS = 4, VERDICTS = 8, RESTARTS = 16, FAILOVERS = 32 };
enum pool_name { NO_POOL, LOCAL, MAPPED, REUSED, POOL_NAMES };

static const struct mode {
    const char *clients, *to;
    enum pool_name pool;
} modes[] = {
    {"203.0.113.1", "192.0.2.1", LOCAL},  {"203.0.113.1", "192.0.2.2", NO_POOL},
    {"203.0.113.1", "192.0.2.3", LOCAL},  {"10.0.1.1", "203.0.113.99", MAPPED},
    {"10.0.2.1", "203.0.113.99", REUSED}, {"fd00::1:1", "64:ff9b::cb00:7163", MAPPED},
};

struct talk {
    const struct mode *mode; /* NULL while the place is free */
    struct socket sockets[SIDES];
    unsigned uplink; /* that it last left by */
    unsigned datagrams[SIDES];
    bool outlasted; /* its address has been out of the pool */
};

struct world {
    unsigned changes, workers;
    struct dice dice;
    struct box *box, *backup;
    struct wire wire;
    unsigned pools[POOL_NAMES]; /* a bit for each address that they have now */
    unsigned uplink;
    bool failed[BACKENDS], silent[BACKENDS];
    struct talk talks[TALKS];
    unsigned ports_used;
    unsigned moved, reset;
};

static bool is_tcp(const struct talk *talk)
{
    return talk->sockets[ORIGINAL].tuple.protocol == IPPROTO_TCP;
}

static bool goes_out(const struct talk *talk)
{
    return talk->mode->pool >= MAPPED;
}

/* As the server sees it. Its protocol is zero until the first packet has come. */
static struct tuple seen_of(const struct talk *talk)
{
    return tuple_reversed(&talk->sockets[REPLY].tuple);
}

static unsigned backend_of(const struct tuple *seen)
{
    assert_in_range(seen->dst.bytes[15], 0, BACKENDS - 1);
    return seen->dst.bytes[15];
}

static struct addr pool_address(enum pool_name pool, unsigned uplink, unsigned index)
{
    const char *subnet = pool == LOCAL ? "10.0.9.0" : uplink == WAN ? "198.51.100.0" : "198.18.0.0";

    return addr_add(ADDR(subnet), 16 * pool + index);
}

static bool is_in_pool(const struct world *world, enum pool_name pool, const struct addr *addr)
{
    for (unsigned i = 0; i < POOL_SIZE; i++)
        if (world->pools[pool] >> i & 1 &&
            addr_equal(addr, (struct addr[]){pool_address(pool, world->uplink, i)}))
            return true;
    return pool == NO_POOL;
}

static void print_pool(FILE *out, const struct world *world, enum pool_name pool, unsigned uplink)
{
    const char *comma = "";

    fprintf(out, "  pool%u-%u: {addresses: [", pool, uplink);
    for (unsigned i = 0; i < POOL_SIZE; i++) {
        if (world->pools[pool] >> i & 1) {
            fprintf(out, "%s%s", comma,
                    addr_text((struct addr[]){pool_address(pool, uplink, i)}).text);
            comma = ", ";
        }
    }
    fputs("]}\n", out);
}

static char *settings_of(const struct world *world)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    fprintf(out,
            "memory: {flows: 4096}\n"
            "ports:\n"
            "  lan: {device: 'tap:lan', addresses: [10.0.0.1/16, 'fd00::1/48']}\n"
            "  wan: {device: 'tap:wan', addresses: [198.51.100.1/24]}\n"
            "  wan2: {device: 'tap:wan2', addresses: [198.18.0.1/24]}\n"
            "routes: [{to: 0.0.0.0/0, via: %s}]\n"
            "x-backends: &backends {backends: [10.0.5.0, 10.0.5.1, 10.0.5.2]}\n"
            "services:\n"
            "  a: {<<: *backends, listen: '192.0.2.1:80', pool: pool1-0}\n"
            "  b: {<<: *backends, listen: '192.0.2.1:80', pool: pool1-0, protocol: udp}\n"
            "  c: {<<: *backends, listen: '192.0.2.2:80', mode: dnat}\n"
            "  d: {<<: *backends, listen: '192.0.2.2:80', mode: dnat, protocol: udp}\n"
            "  e: {<<: *backends, listen: '192.0.2.3:80', pool: pool1-0, synproxy: always}\n"
            "  f: {<<: *backends, listen: '192.0.2.3:80', pool: pool1-0, protocol: udp}\n"
            "snat:\n"
            "  a: {from: [10.0.1.0/24], out: wan, pool: pool2-1}\n"
            "  b: {from: [10.0.1.0/24], out: wan2, pool: pool2-2}\n"
            "  c: {from: [10.0.2.0/24], out: wan, pool: pool3-1, mapping: per-destination}\n"
            "  d: {from: [10.0.2.0/24], out: wan2, pool: pool3-2, mapping: per-destination}\n"
            "nat64: {six: {prefix: '64:ff9b::/96', %s}}\n"
            "pools:\n",
            world->uplink == WAN ? "198.51.100.254" : "198.18.0.254",
            world->uplink == WAN ? "out: wan, pool: pool2-1" : "out: wan2, pool: pool2-2");
    print_pool(out, world, LOCAL, LAN);
    for (unsigned uplink = WAN; uplink <= WAN2; uplink++) {
        print_pool(out, world, MAPPED, uplink);
        print_pool(out, world, REUSED, uplink);
    }
    fclose(out);
    return text;
}

static void configure(const struct world *world, struct box *box)
{
    char *settings = settings_of(world);

    config_free(box->config);
    box->config = config_of(settings);
    for (size_t i = 0; i < box->config->services.count; i++)
        for (size_t j = 0; j < BACKENDS; j++)
            box->config->services.items[i].backends.items[j].failed = world->failed[j];
    box_reload(box, NULL, FATE_FINISH);
    free(settings);
}

static struct box *start_box(const struct world *world)
{
    char *settings = settings_of(world);
    struct box *box = box_start(
        &(struct box_plan){settings, world->workers, .start_ms = world->wire.now_ms, .secret = 1});

    if (world->changes & FAILOVERS)
        box_join(box);
    configure(world, box);
    free(settings);
    return box;
}

static bool has_valid_address(const struct world *world, const struct talk *talk)
{
    struct tuple seen = seen_of(talk);

    return seen.protocol && is_in_pool(world, talk->mode->pool, &seen.src);
}

/*
 * A host keeps its public address for as long as it has a flow and the pool has the address. It
 * has two only if a connection has outlasted its address's absence from the pool.
 */
static void assert_paired(const struct world *world, const struct talk *talk,
                          const struct addr *public)
{
    const struct addr *host = &talk->sockets[ORIGINAL].tuple.src;
    const struct talk *bound = NULL;

    for (const struct talk *other = world->talks; other < world->talks + TALKS; other++) {
        if (other == talk || other->mode != talk->mode || !has_valid_address(world, other) ||
            !addr_equal(&other->sockets[ORIGINAL].tuple.src, host))
            continue;
        if (addr_equal(&other->sockets[REPLY].tuple.dst, public))
            return;
        bound = other->outlasted ? bound : other;
    }
    if (bound)
        fail_msg("%s has both %s and %s", addr_text(host).text,
                 addr_text(&bound->sockets[REPLY].tuple.dst).text, addr_text(public).text);
}

static bool is_outdated(const struct world *world, const struct talk *talk,
                        const struct tuple *seen)
{
    return !is_in_pool(world, talk->mode->pool, &seen->src) ||
           (!goes_out(talk) && world->failed[backend_of(seen)]);
}

/* Only TCP keeps a choice that is out of date, and nothing gives up one that is not. */
static void judge_tuple(struct world *world, struct talk *talk, const struct tuple *seen)
{
    struct tuple before = seen_of(talk);
    bool stays = tuple_equal(&before, seen);

    if (before.protocol && !stays && (is_tcp(talk) || !is_outdated(world, talk, &before)))
        fail_msg("a talk has moved from %s to %s without cause", addr_text(&before.src).text,
                 addr_text(&seen->src).text);
    if (!(stays && is_tcp(talk)) && is_outdated(world, talk, seen))
        fail_msg("a packet goes from %s to %s, which is out of date", addr_text(&seen->src).text,
                 addr_text(&seen->dst).text);
    if (!stays && goes_out(talk))
        assert_paired(world, talk, &seen->src);
    world->moved += before.protocol && !stays;
    talk->sockets[REPLY].tuple = tuple_reversed(seen);
}

static void send_datagram(const struct socket *socket)
{
    socket_send(socket, &(struct sketch){socket->tuple, .data = &socket->tag, .data_size = 1});
}

static void hear_at_server(struct world *world, struct talk *talk, unsigned device,
                           const struct sketch *packet)
{
    struct socket *server = &talk->sockets[REPLY];

    assert_int_equal(device, goes_out(talk) ? world->uplink : LAN);
    judge_tuple(world, talk, &packet->tuple);
    if (goes_out(talk) && is_tcp(talk) && packet->flags != TCP_SYN)
        assert_int_equal(device, talk->uplink);
    server->device = talk->uplink = device;
    if (!goes_out(talk) && world->silent[backend_of(&packet->tuple)])
        return;
    if (!is_tcp(talk)) {
        talk->datagrams[REPLY]++;
        send_datagram(server);
    } else if (packet->flags == TCP_SYN && server->state == SOCKET_CLOSED) {
        socket_answer_syn(server, packet);
    } else {
        socket_hear(server, packet);
    }
}

/* Weir's own SYN has no tag, but it has the client's window, which is as good. */
static struct talk *talk_to_server(struct world *world, const struct sketch *packet)
{
    if (packet->tuple.protocol == IPPROTO_UDP)
        return &world->talks[packet->data[0] - 1];
    if (packet->urgent || packet->flags == TCP_SYN)
        return &world->talks[(packet->urgent ? packet->urgent : packet->window & 0xff) - 1];
    for (struct talk *talk = world->talks; talk < world->talks + TALKS; talk++)
        if (talk->mode && tuple_equal((struct tuple[]){seen_of(talk)}, &packet->tuple))
            return talk;
    return NULL;
}

static void deliver(struct world *world, const struct frame *frame)
{
    struct sketch packet;

    assert_true(frame_read(frame, &packet) && sketch_is_sound(&packet));

    struct tuple back = tuple_reversed(&packet.tuple);

    for (struct talk *talk = world->talks; talk < world->talks + TALKS; talk++) {
        if (!talk->mode || !tuple_equal(&talk->sockets[ORIGINAL].tuple, &back))
            continue;
        assert_int_equal(frame->device, goes_out(talk) ? LAN : world->uplink);
        if (is_tcp(talk))
            socket_hear(&talk->sockets[ORIGINAL], &packet);
        else
            talk->datagrams[ORIGINAL]++;
        return;
    }
    /* What is left of a connection that has ended matters to nobody. */
    if (packet.flags & TCP_RST)
        return;

    struct talk *talk = talk_to_server(world, &packet);

    assert_true(talk && talk->mode);
    hear_at_server(world, talk, frame->device, &packet);
}

static void deliver_output(struct world *world, struct box *box)
{
    for (unsigned i = 0; i < box->sent.count; i++)
        if (frame_type(&box->sent.items[i]) != ETHER_ARP)
            deliver(world, &box->sent.items[i]);
    box->sent.count = 0;
}

/* Lets time pass, and then carries all that the hosts send until they are silent. */
static void carry(struct world *world, unsigned pause_ms)
{
    struct box *box = world->box;
    struct sketch packet;

    box->now_ms = world->wire.now_ms += pause_ms;
    do {
        struct frames wave = world->wire.frames;

        world->wire.frames = (struct frames){0};
        for (unsigned i = 0; i < wave.count; i++) {
            const struct frame *frame = &wave.items[i];

            assert_true(frame_read(frame, &packet));
            box_give(box, engines_owner(box->engines, &packet.tuple), frame, 1);
            box_settle(box, 0);
        }
        free(wave.items);
        box_settle(box, 0);
        if (world->backup)
            boxes_exchange(box, world->backup);
        deliver_output(world, box);
        /* A flow's owner resets it, wherever its packets pass. */
        if (world->backup)
            deliver_output(world, world->backup);
    } while (world->wire.frames.count);
}

static void begin(struct world *world, struct talk *talk)
{
    struct dice *dice = &world->dice;
    const struct mode *mode = &PICK(dice, modes);
    uint8_t tag = 1 + (talk - world->talks);

    *talk = (struct talk){.mode = mode};
    for (enum side side = ORIGINAL; side < SIDES; side++)
        talk->sockets[side] = (struct socket){.wire = &world->wire,
                                              .tag = tag,
                                              .isn = roll(dice, UINT32_MAX),
                                              .window = 0xf000 + tag};
    talk->sockets[ORIGINAL].tuple = (struct tuple){
        addr_add(ADDR(mode->clients), roll(dice, 6)), addr_of(mode->to),
        htons(2000 + world->ports_used++), htons(80), roll(dice, 2) ? IPPROTO_TCP : IPPROTO_UDP};
    talk->sockets[ORIGINAL].device = goes_out(talk) ? LAN : world->uplink;
    if (is_tcp(talk))
        socket_connect(&talk->sockets[ORIGINAL]);
}

static bool has_silent_server(const struct world *world, const struct talk *talk)
{
    struct tuple seen = seen_of(talk);

    return is_tcp(talk) && !goes_out(talk) && world->silent[backend_of(&seen)];
}

static bool cannot_go_on(const struct world *world, const struct talk *talk)
{
    return has_silent_server(world, talk) ||
           (is_tcp(talk) && goes_out(talk) && talk->uplink != world->uplink);
}

static void speak(struct world *world)
{
    for (struct talk *talk = world->talks; talk < world->talks + TALKS; talk++) {
        talk->sockets[ORIGINAL].device = goes_out(talk) ? LAN : world->uplink;
        talk->datagrams[ORIGINAL] = talk->datagrams[REPLY] = 0;
        if (!is_tcp(talk))
            send_datagram(&talk->sockets[ORIGINAL]);
        for (enum side side = ORIGINAL; is_tcp(talk) && side < SIDES; side++)
            if (side == ORIGINAL || !cannot_go_on(world, talk))
                socket_write(&talk->sockets[side], WRITE_MIN + roll(&world->dice, 20));
    }
}

static void retransmit(struct world *world)
{
    for (struct talk *talk = world->talks; talk < world->talks + TALKS; talk++)
        for (struct socket *socket = talk->sockets; socket < talk->sockets + SIDES; socket++)
            if (socket->acked != socket->next &&
                (socket == talk->sockets || !cannot_go_on(world, talk)))
                socket_retransmit(socket);
}

/* A server can answer only while weir answers ARP for the address that it sees. */
static void assert_resolves(struct world *world, const struct talk *talk)
{
    struct tuple seen = seen_of(talk);
    struct addr asker = goes_out(talk) ? pool_address(NO_POOL, talk->uplink, 254) : seen.dst;
    struct frame question;

    neighbor_write(&question, talk->uplink, true, &asker, &(struct mac){{2, 0, 0, 0, 0, 1}},
                   &seen.src);
    box_give(world->box, 0, &question, 1);
    box_settle(world->box, 0);
    if (!world->box->sent.count)
        fail_msg("nobody answers for %s", addr_text(&seen.src).text);
    world->box->sent.count = 0;
}

static void judge(struct world *world, struct talk *talk)
{
    const struct socket *client = &talk->sockets[ORIGINAL], *server = &talk->sockets[REPLY];

    if (cannot_go_on(world, talk)) {
        assert_int_equal(client->state, SOCKET_CLOSED);
        world->reset++;
        talk->mode = NULL;
        return;
    }
    if (is_tcp(talk)) {
        assert_int_equal(client->state, SOCKET_ESTABLISHED);
        assert_int_equal(client->acked, client->next);
        assert_int_equal(server->acked, server->next);
    } else {
        assert_int_equal(talk->datagrams[REPLY], 1);
        assert_int_equal(talk->datagrams[ORIGINAL], 1);
    }
    talk->outlasted |= !has_valid_address(world, talk);
    if (talk->mode->pool != NO_POOL)
        assert_resolves(world, talk);
}

static void change_pool(struct world *world)
{
    world->pools[LOCAL + roll(&world->dice, POOL_NAMES - LOCAL)] =
        1 + roll(&world->dice, (1 << POOL_SIZE) - 1);
}

/* The first backend never fails. One that does may serve on, as while it drains. */
static void change_verdict(struct world *world)
{
    unsigned backend = 1 + roll(&world->dice, BACKENDS - 1);

    world->failed[backend] = !world->failed[backend];
    world->silent[backend] = world->failed[backend] && roll(&world->dice, 2);
}

static void lose_link(struct world *world)
{
    world->box->link_down = true;
    speak(world);
    for (unsigned seconds = 0; seconds < 3; seconds++) {
        carry(world, SECOND_MS);
        retransmit(world);
    }
    world->box->link_down = false;
    carry(world, 0);
}

static void restart(struct world *world)
{
    struct box *next = start_box(world);

    box_restore(next, world->box);
    box_stop(world->box);
    world->box = next;
}

static void change_something(struct world *world)
{
    struct box *box = world->box;
    unsigned change;

    do
        change = 1u << roll(&world->dice, 6);
    while (!(change & world->changes));
    if (change == POOLS)
        change_pool(world);
    else if (change == ROUTES)
        world->uplink = world->uplink == WAN ? WAN2 : WAN;
    else if (change == VERDICTS)
        change_verdict(world);
    else if (change == LINKS)
        lose_link(world);
    else if (change == RESTARTS)
        restart(world);
    if (change == FAILOVERS) {
        world->box = world->backup;
        world->backup = box;
    }
    configure(world, world->box);
    if (world->backup)
        configure(world, world->backup);
    carry(world, 1);
    box_settle_retired(world->box);
}

static void play_round(struct world *world)
{
    for (struct talk *talk = world->talks; talk < world->talks + TALKS; talk++)
        if (!talk->mode)
            begin(world, talk);
    carry(world, 100);
    speak(world);
    carry(world, 100);
    change_something(world);
    speak(world);
    for (unsigned seconds = 0; seconds < PATIENCE_SECONDS; seconds++) {
        carry(world, 0);
        carry(world, SECOND_MS / 2);
        carry(world, SECOND_MS / 2);
        retransmit(world);
    }
    carry(world, 0);
    for (struct talk *talk = world->talks; talk < world->talks + TALKS; talk++) {
        judge(world, talk);
        if (talk->mode && one_in(&world->dice, 8)) {
            socket_abort(&talk->sockets[ORIGINAL]);
            carry(world, 0);
            talk->mode = NULL;
        }
    }
}

static void play_with(unsigned changes, unsigned workers)
{
    struct world *world = xcalloc(1, sizeof(*world));

    *world = (struct world){changes,
                            workers,
                            {.state = setting("WEIR_SEED", 1)},
                            .wire.now_ms = HOUR_MS,
                            .pools = {0, 1, 3, 3},
                            .uplink = WAN};
    world->box = start_box(world);
    world->backup = changes & FAILOVERS ? start_box(world) : NULL;
    for (unsigned round = 0; round < ROUNDS; round++)
        play_round(world);
    assert_int_equal(world->moved > 0, !!(changes & (POOLS | ROUTES | VERDICTS)));
    assert_int_equal(world->reset > 0, !!(changes & (ROUTES | VERDICTS)));
    box_assert_drains(world->box);
    box_stop(world->box);
    if (world->backup)
        box_stop(world->backup);
    free(world);
}

static void play(void **state)
{
    play_with(*(unsigned *)*state, 1);
    play_with(*(unsigned *)*state, 3);
}

#define CHANGING(changes)                             \
    {                                                 \
#changes, play, .initial_state = (unsigned[]) \
        {                                             \
            changes                                   \
        }                                             \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        CHANGING(LINKS | RESTARTS),
        CHANGING(LINKS | FAILOVERS),
        CHANGING(POOLS),
        CHANGING(ROUTES),
        CHANGING(VERDICTS),
        CHANGING(POOLS | ROUTES | LINKS | VERDICTS | RESTARTS),
        CHANGING(POOLS | ROUTES | LINKS | VERDICTS | FAILOVERS),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
