/* One seed's run: faults under traffic, then calm, and then every connection must still work. */
#include "world.h"

enum { STORM_MS = 30000, RELEASE_MS = 6000, PROOF_MS = 8000 };

uint32_t between(struct world *world, uint32_t least, uint32_t most)
{
    return least + rng_below(&world->rng, most - least + 1);
}

/* Time takes short steps while packets are under way. */
static void step(struct world *world)
{
    unsigned first = rng_below(&world->rng, world->node_count);

    world->now_ms += between(world, 1, world->wire.frames.count ? 20 : world->is_pair ? 40 : 80);
    world->wire.now_ms = world->now_ms;
    faults_step(world);
    channels_step(world);
    router_learn(world);
    hosts_step(world);
    router_forward(world);
    for (unsigned i = 0; i < world->node_count; i++) {
        struct node *node = &world->nodes[(first + i) % world->node_count];

        if (node_runs(node))
            node_step(node);
    }
}

static bool has_failed(const struct world *world)
{
    return world->failure.text[0];
}

void world_pass(struct world *world, uint64_t ms)
{
    for (uint64_t until_ms = world->now_ms + ms; world->now_ms < until_ms && !has_failed(world);)
        step(world);
}

static void open_any(struct world *world)
{
    enum way mode = rng_below(&world->rng, MODES);

    hosts_open(world, mode == ROUTED && !world->has_firewall ? SNAT : mode);
}

static void close_one(struct world *world)
{
    struct connection *connection =
        &world->connections[rng_below(&world->rng, world->connection_count)];

    if (connection_is_open(connection))
        connection_close(connection);
}

static void storm(struct world *world)
{
    unsigned odds = between(world, 4, 24);

    for (unsigned round = 0; world->now_ms < BEGINNING_MS + STORM_MS && !has_failed(world);
         round++) {
        if ((round < 8 || one_in(&world->rng, 4)) && world->connection_count < CONNECTIONS_MAX)
            open_any(world);
        if (one_in(&world->rng, 5))
            close_one(world);
        if (one_in(&world->rng, odds))
            faults_inject(world);
        world_pass(world, between(world, 1, 400));
        if (round % 4 == 0)
            check_holders(world);
    }
}

static bool is_calm(const struct world *world)
{
    bool calm = world->now_ms >= world->calm_ms + RELEASE_MS;

    for (unsigned i = 0; i < world->node_count; i++)
        calm &= !world->nodes[i].start_ms && !world->nodes[i].stop_ms;
    return calm || has_failed(world);
}

static void heal(struct world *world)
{
    struct node *active = &world->nodes[world->settings.active];
    bool any = false;

    FOR_EACH_NODE(node, world) {
        if (node->drained && node_runs(node))
            cluster_note_move(node->cluster);
        node->drained = false;
        any |= (node->harness && !node->stop_ms) || node->start_ms;
    }
    if (!any)
        active->start_ms = world->now_ms;
    world->calm_ms = RTE_MAX(world->calm_ms, world->now_ms + SECOND_MS);
    for (; !is_calm(world); check_holders(world)) {
        world_pass(world, SECOND_MS);
        /* A node that was sent stray traffic holds its flows for a while. */
        FOR_EACH_NODE(node, world)
            if (node->harness && node->cluster->demanded)
                world->calm_ms = RTE_MAX(world->calm_ms, world->now_ms);
    }
    check_no_leftovers(world);
}

static bool has_proved(const struct connection *connection, uint64_t since_ms)
{
    return !connection_is_open(connection) || connection->excuse || connection->heard_ms > since_ms;
}

static void prove(struct world *world)
{
    uint64_t since_ms = world->now_ms;

    FOR_EACH_CONNECTION(connection, world) {
        connection->next_ms = world->now_ms;
        connection->pause_ms = SECOND_MS;
    }
    FOR_EACH_CONNECTION(connection, world) {
        while (!has_proved(connection, since_ms) && world->now_ms < since_ms + PROOF_MS &&
               !has_failed(world))
            step(world);
        if (!has_proved(connection, since_ms))
            complain(world, "connection %u is stuck", connection->client.tag);
    }
    FOR_EACH_CONNECTION(connection, world) {
        if (!connection_is_open(connection))
            continue;
        connection->closed_in_calm = true;
        connection_close(connection);
    }
    world_pass(world, 3 * SECOND_MS);
    check_no_leftovers(world);
}

struct world *world_create(uint64_t seed)
{
    struct world *world = xcalloc(1, sizeof(*world));

    world->rng.state = seed;
    world->verbose = setting("WEIR_VERBOSE", 0);
    world->now_ms = BEGINNING_MS;
    for (unsigned i = 0; i < MACHINES; i++) {
        world->nodes[i] = (struct node){.world = world, .number = i};
        world->settings.backup[i] = NOWHERE;
    }
    return world;
}

static void choose_site(struct world *world)
{
    static const unsigned pool_sizes[] = {6, 12, 40, 5000};

    world->is_pair = one_in(&world->rng, 4);
    world->preempts = one_in(&world->rng, 2);
    world->node_count = world->is_pair ? 2 : between(world, 2, MACHINES);
    world->pool_ports = PICK(&world->rng, pool_sizes);
    world->brief_timeouts = one_in(&world->rng, 3);
    world->has_firewall = one_in(&world->rng, 3);
    world->settings.listed = (1u << world->node_count) - 1;
    if (world->node_count > 2 && one_in(&world->rng, 4))
        world->settings.listed &= ~1u;
    world->settings.active = between(world, 1, world->node_count - 1);
    faults_choose_backups(world);
}

void world_begin(struct world *world)
{
    FOR_EACH_NODE(node, world)
        node->start_ms = world->settings.listed >> node->number & 1;
    say(world, "%u %s, %u ports, %s timeouts, %c active, backups %u%u%u%u%u", world->node_count,
        !world->is_pair   ? "routed nodes"
        : world->preempts ? "preempting nodes"
                          : "paired nodes",
        world->pool_ports, world->brief_timeouts ? "brief" : "long", 'a' + world->settings.active,
        world->settings.backup[0], world->settings.backup[1], world->settings.backup[2],
        world->settings.backup[3], world->settings.backup[4]);
    world_pass(world, 2 * SECOND_MS);
    world->calm_ms = world->now_ms;
}

void world_free(struct world *world)
{
    FOR_EACH_NODE(node, world) {
        if (node->harness)
            node_end(node, IS_KILLED);
        free(node->waiting.items);
        free(node->saved.items);
        free(node->said.items);
    }
    current_node = NULL;
    channels_free(world);
    free(world->wire.frames.items);
    free(world->syns.items);
    free(world);
}

bool world_run(uint64_t seed, struct totals *totals, struct error *failure)
{
    struct world *world = world_create(seed);

    world->totals = *totals;
    choose_site(world);
    world_begin(world);
    storm(world);
    heal(world);
    prove(world);
    *totals = world->totals;
    *failure = world->failure;
    world_free(world);
    return !failure->text[0];
}
