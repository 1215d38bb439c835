/*
 * Hosts talk steadily while pools, routes, links and health verdicts change under them. A small
 * model says, after each change, which connections must go on as they were, move, or end.
 */
#include "weir/engine/transfer.h"

#include "rig/flow_transfer.h"
#include "rig/neighbor.h"
#include "rig/rng.h"
#include "rig/socket.h"

enum { WAN2 = WAN + 1, POOL_SIZE = 4, BACKENDS = 3, CONNS = 64, ROUNDS = 60 };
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

struct conn {
    const struct mode *mode; /* NULL while the place is free */
    struct socket sockets[SIDES];
    unsigned uplink; /* that it last left by */
    unsigned datagrams[SIDES];
    bool outlasted; /* its address has been out of the pool */
};

struct world {
    unsigned changes, workers;
    struct rng rng;
    struct harness *harness, *backup;
    struct wire wire;
    unsigned pools[POOL_NAMES]; /* a bit for each address that they have now */
    unsigned uplink;
    bool failed[BACKENDS], silent[BACKENDS];
    struct conn conns[CONNS];
    unsigned ports_used;
    unsigned moved, reset;
};

static bool is_tcp(const struct conn *conn)
{
    return conn->sockets[ORIGINAL].tuple.protocol == IPPROTO_TCP;
}

static bool goes_out(const struct conn *conn)
{
    return conn->mode->pool >= MAPPED;
}

/* As the server sees it. Its protocol is zero until the first packet has come. */
static struct tuple seen_of(const struct conn *conn)
{
    return tuple_reversed(&conn->sockets[REPLY].tuple);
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

static void configure(const struct world *world, struct harness *harness)
{
    char *settings = settings_of(world);

    config_free(harness->config);
    harness->config = config_of(settings);
    for (size_t i = 0; i < harness->config->services.count; i++)
        for (size_t j = 0; j < BACKENDS; j++)
            harness_set_failed(harness, i, j, world->failed[j]);
    harness_reload(harness, NULL, TEARDOWN_GRACEFUL);
    free(settings);
}

static struct harness *start_harness(const struct world *world)
{
    char *settings = settings_of(world);
    struct harness *harness = harness_start(&(struct harness_plan){
        settings, world->workers, .start_ms = world->wire.now_ms, .secret = 1});

    if (world->changes & FAILOVERS)
        harness_join(harness);
    configure(world, harness);
    free(settings);
    return harness;
}

static bool has_valid_address(const struct world *world, const struct conn *conn)
{
    struct tuple seen = seen_of(conn);

    return seen.protocol && is_in_pool(world, conn->mode->pool, &seen.src);
}

/*
 * A host keeps its public address for as long as it has a flow and the pool has the address. It
 * has two only if a connection has outlasted its address's absence from the pool.
 */
static void assert_paired(const struct world *world, const struct conn *conn,
                          const struct addr *public)
{
    const struct addr *host = &conn->sockets[ORIGINAL].tuple.src;
    const struct conn *bound = NULL;

    for (const struct conn *other = world->conns; other < world->conns + CONNS; other++) {
        if (other == conn || other->mode != conn->mode || !has_valid_address(world, other) ||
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

static bool is_outdated(const struct world *world, const struct conn *conn,
                        const struct tuple *seen)
{
    return !is_in_pool(world, conn->mode->pool, &seen->src) ||
           (!goes_out(conn) && world->failed[backend_of(seen)]);
}

/* Only TCP keeps a choice that is out of date, and nothing gives up one that is not. */
static void judge_tuple(struct world *world, struct conn *conn, const struct tuple *seen)
{
    struct tuple before = seen_of(conn);
    bool stays = tuple_equal(&before, seen);

    if (before.protocol && !stays && (is_tcp(conn) || !is_outdated(world, conn, &before)))
        fail_msg("a connection has moved from %s to %s without cause", addr_text(&before.src).text,
                 addr_text(&seen->src).text);
    if (!(stays && is_tcp(conn)) && is_outdated(world, conn, seen))
        fail_msg("a packet goes from %s to %s, which is out of date", addr_text(&seen->src).text,
                 addr_text(&seen->dst).text);
    if (!stays && goes_out(conn))
        assert_paired(world, conn, &seen->src);
    world->moved += before.protocol && !stays;
    conn->sockets[REPLY].tuple = tuple_reversed(seen);
}

static void send_datagram(const struct socket *socket)
{
    socket_send(socket, &(struct packet_spec){socket->tuple, .data = &socket->tag, .data_size = 1});
}

static void hear_at_server(struct world *world, struct conn *conn, unsigned device,
                           const struct packet_spec *packet)
{
    struct socket *server = &conn->sockets[REPLY];

    assert_int_equal(device, goes_out(conn) ? world->uplink : LAN);
    judge_tuple(world, conn, &packet->tuple);
    if (goes_out(conn) && is_tcp(conn) && packet->flags != TCP_SYN)
        assert_int_equal(device, conn->uplink);
    server->device = conn->uplink = device;
    if (!goes_out(conn) && world->silent[backend_of(&packet->tuple)])
        return;
    if (!is_tcp(conn)) {
        conn->datagrams[REPLY]++;
        send_datagram(server);
    } else if (packet->flags == TCP_SYN && server->state == SOCKET_CLOSED) {
        socket_answer_syn(server, packet);
    } else {
        socket_hear(server, packet);
    }
}

/* Weir's own SYN has no tag, but it has the client's window, which is as good. */
static struct conn *conn_to_server(struct world *world, const struct packet_spec *packet)
{
    if (packet->tuple.protocol == IPPROTO_UDP)
        return &world->conns[packet->data[0] - 1];
    if (packet->urgent || packet->flags == TCP_SYN)
        return &world->conns[(packet->urgent ? packet->urgent : packet->window & 0xff) - 1];
    for (struct conn *conn = world->conns; conn < world->conns + CONNS; conn++)
        if (conn->mode && tuple_equal((struct tuple[]){seen_of(conn)}, &packet->tuple))
            return conn;
    return NULL;
}

static void deliver(struct world *world, const struct frame *frame)
{
    struct packet_spec packet;

    assert_true(frame_read(frame, &packet) && packet_spec_is_sound(&packet));

    struct tuple back = tuple_reversed(&packet.tuple);

    for (struct conn *conn = world->conns; conn < world->conns + CONNS; conn++) {
        if (!conn->mode || !tuple_equal(&conn->sockets[ORIGINAL].tuple, &back))
            continue;
        assert_int_equal(frame->device, goes_out(conn) ? LAN : world->uplink);
        if (is_tcp(conn))
            socket_hear(&conn->sockets[ORIGINAL], &packet);
        else
            conn->datagrams[ORIGINAL]++;
        return;
    }
    /* What is left of a connection that has ended matters to nobody. */
    if (packet.flags & TCP_RST)
        return;

    struct conn *conn = conn_to_server(world, &packet);

    assert_true(conn && conn->mode);
    hear_at_server(world, conn, frame->device, &packet);
}

static void deliver_output(struct world *world, struct harness *harness)
{
    for (unsigned i = 0; i < harness->sent.count; i++)
        if (frame_type(&harness->sent.items[i]) != ETHER_ARP)
            deliver(world, &harness->sent.items[i]);
    harness->sent.count = 0;
}

/* Lets time pass, and then carries all that the hosts send until they are silent. */
static void carry(struct world *world, unsigned pause_ms)
{
    struct harness *harness = world->harness;
    struct packet_spec packet;

    harness->now_ms = world->wire.now_ms += pause_ms;
    do {
        struct frames wave = world->wire.frames;

        world->wire.frames = (struct frames){0};
        for (unsigned i = 0; i < wave.count; i++) {
            const struct frame *frame = &wave.items[i];

            assert_true(frame_read(frame, &packet));
            harness_give(harness, engines_owner(harness->engines, &packet.tuple), frame, 1);
            harness_settle(harness, 0);
        }
        free(wave.items);
        harness_settle(harness, 0);
        if (world->backup)
            harnesses_exchange(harness, world->backup);
        deliver_output(world, harness);
        /* A flow's owner resets it, wherever its packets pass. */
        if (world->backup)
            deliver_output(world, world->backup);
    } while (world->wire.frames.count);
}

static void begin(struct world *world, struct conn *conn)
{
    struct rng *rng = &world->rng;
    const struct mode *mode = &PICK(rng, modes);
    uint8_t tag = 1 + (conn - world->conns);

    *conn = (struct conn){.mode = mode};
    for (enum side side = ORIGINAL; side < SIDES; side++)
        conn->sockets[side] = (struct socket){.wire = &world->wire,
                                              .tag = tag,
                                              .isn = rng_below(rng, UINT32_MAX),
                                              .window = 0xf000 + tag};
    conn->sockets[ORIGINAL].tuple =
        (struct tuple){addr_add(ADDR(mode->clients), rng_below(rng, 6)), addr_of(mode->to),
                       htons(2000 + world->ports_used++), htons(80),
                       rng_below(rng, 2) ? IPPROTO_TCP : IPPROTO_UDP};
    conn->sockets[ORIGINAL].device = goes_out(conn) ? LAN : world->uplink;
    if (is_tcp(conn))
        socket_connect(&conn->sockets[ORIGINAL]);
}

static bool has_silent_server(const struct world *world, const struct conn *conn)
{
    struct tuple seen = seen_of(conn);

    return is_tcp(conn) && !goes_out(conn) && world->silent[backend_of(&seen)];
}

static bool cannot_go_on(const struct world *world, const struct conn *conn)
{
    return has_silent_server(world, conn) ||
           (is_tcp(conn) && goes_out(conn) && conn->uplink != world->uplink);
}

static void speak(struct world *world)
{
    for (struct conn *conn = world->conns; conn < world->conns + CONNS; conn++) {
        conn->sockets[ORIGINAL].device = goes_out(conn) ? LAN : world->uplink;
        conn->datagrams[ORIGINAL] = conn->datagrams[REPLY] = 0;
        if (!is_tcp(conn))
            send_datagram(&conn->sockets[ORIGINAL]);
        for (enum side side = ORIGINAL; is_tcp(conn) && side < SIDES; side++)
            if (side == ORIGINAL || !cannot_go_on(world, conn))
                socket_write(&conn->sockets[side], WRITE_MIN + rng_below(&world->rng, 20));
    }
}

static void retransmit(struct world *world)
{
    for (struct conn *conn = world->conns; conn < world->conns + CONNS; conn++)
        for (struct socket *socket = conn->sockets; socket < conn->sockets + SIDES; socket++)
            if (socket->acked != socket->next &&
                (socket == conn->sockets || !cannot_go_on(world, conn)))
                socket_retransmit(socket);
}

/* A server can answer only while weir answers ARP for the address that it sees. */
static void assert_resolves(struct world *world, const struct conn *conn)
{
    struct tuple seen = seen_of(conn);
    struct addr asker = goes_out(conn) ? pool_address(NO_POOL, conn->uplink, 254) : seen.dst;
    struct frame question;

    neighbor_write(&question, conn->uplink, true, &asker, &(struct mac){{2, 0, 0, 0, 0, 1}},
                   &seen.src);
    harness_give(world->harness, 0, &question, 1);
    harness_settle(world->harness, 0);
    if (!world->harness->sent.count)
        fail_msg("nobody answers for %s", addr_text(&seen.src).text);
    world->harness->sent.count = 0;
}

static void judge(struct world *world, struct conn *conn)
{
    const struct socket *client = &conn->sockets[ORIGINAL], *server = &conn->sockets[REPLY];

    if (cannot_go_on(world, conn)) {
        assert_int_equal(client->state, SOCKET_CLOSED);
        world->reset++;
        conn->mode = NULL;
        return;
    }
    if (is_tcp(conn)) {
        assert_int_equal(client->state, SOCKET_ESTABLISHED);
        assert_int_equal(client->acked, client->next);
        assert_int_equal(server->acked, server->next);
    } else {
        assert_int_equal(conn->datagrams[REPLY], 1);
        assert_int_equal(conn->datagrams[ORIGINAL], 1);
    }
    conn->outlasted |= !has_valid_address(world, conn);
    if (conn->mode->pool != NO_POOL)
        assert_resolves(world, conn);
}

static void change_pool(struct world *world)
{
    world->pools[LOCAL + rng_below(&world->rng, POOL_NAMES - LOCAL)] =
        1 + rng_below(&world->rng, (1 << POOL_SIZE) - 1);
}

/* The first backend never fails. One that does may serve on, as while it drains. */
static void change_verdict(struct world *world)
{
    unsigned backend = 1 + rng_below(&world->rng, BACKENDS - 1);

    world->failed[backend] = !world->failed[backend];
    world->silent[backend] = world->failed[backend] && rng_below(&world->rng, 2);
}

static void lose_link(struct world *world)
{
    world->harness->link_down = true;
    speak(world);
    for (unsigned seconds = 0; seconds < 3; seconds++) {
        carry(world, SECOND_MS);
        retransmit(world);
    }
    world->harness->link_down = false;
    carry(world, 0);
}

static void restart(struct world *world)
{
    struct harness *next = start_harness(world);

    harness_restore(next, world->harness);
    harness_stop(world->harness);
    world->harness = next;
}

static void change_something(struct world *world)
{
    struct harness *harness = world->harness;
    unsigned change;

    do
        change = 1u << rng_below(&world->rng, 6);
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
        world->harness = world->backup;
        world->backup = harness;
    }
    configure(world, world->harness);
    if (world->backup)
        configure(world, world->backup);
    carry(world, 1);
    harness_settle_retired(world->harness);
}

static void play_round(struct world *world)
{
    for (struct conn *conn = world->conns; conn < world->conns + CONNS; conn++)
        if (!conn->mode)
            begin(world, conn);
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
    for (struct conn *conn = world->conns; conn < world->conns + CONNS; conn++) {
        judge(world, conn);
        if (conn->mode && one_in(&world->rng, 8)) {
            socket_abort(&conn->sockets[ORIGINAL]);
            carry(world, 0);
            conn->mode = NULL;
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
    world->harness = start_harness(world);
    world->backup = changes & FAILOVERS ? start_harness(world) : NULL;
    for (unsigned round = 0; round < ROUNDS; round++)
        play_round(world);
    assert_int_equal(world->moved > 0, !!(changes & (POOLS | ROUTES | VERDICTS)));
    assert_int_equal(world->reset > 0, !!(changes & (ROUTES | VERDICTS)));
    harness_assert_drains(world->harness);
    harness_stop(world->harness);
    if (world->backup)
        harness_stop(world->backup);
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
