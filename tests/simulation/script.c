/* The steps that scripts are made of. */
#include "script.h"

struct world *world;

void script_begin(struct site site)
{
    script_end(NULL);
    world = world_create(1);
    world->node_count = site.nodes;
    world->pool_ports = site.pool_ports ? site.pool_ports : 1000;
    world->brief_timeouts = site.brief_timeouts;
    world->is_pair = site.is_pair;
    world->has_firewall = site.has_firewall;
    world->settings.listed = ((1u << site.nodes) - 1) & ~site.unlisted;
    world->settings.active = site.active;
    world_begin(world);
}

int script_end(void **state __rte_unused)
{
    if (world)
        world_free(world);
    world = NULL;
    return 0;
}

void pass(uint64_t ms)
{
    world_pass(world, ms);
    if (world->failure.text[0])
        fail_msg("%s", world->failure.text);
}

void steer(char requests, char replies)
{
    world->steered[ORIGINAL] = requests;
    world->steered[REPLY] = replies;
}

void cut(unsigned one, unsigned other, unsigned ms)
{
    faults_cut(world, one, other, ms);
    faults_cut(world, other, one, ms);
}

void hold_resends(unsigned from, unsigned to, unsigned ms)
{
    world->paths[from][to].busy_until_ms = world->now_ms + ms;
}

void kill_node(unsigned node)
{
    node_end(&world->nodes[node], IS_KILLED);
}

void flush_untold(unsigned node, unsigned other)
{
    world->paths[node][other] =
        (struct path){.slow_until_ms = world->now_ms + MOMENT_MS, .congested = true};
    for (unsigned worker = 0; worker < world->nodes[node].harness->workers; worker++)
        harness_flush(world->nodes[node].harness, worker);
}

void reload_all(void)
{
    FOR_EACH_NODE(node, world)
        if (node->harness)
            node_reload(node);
}

bool works(struct connection *connection)
{
    pass(MOMENT_MS);

    uint64_t since_ms = connection->next_ms = world->now_ms;

    connection->pause_ms = MOMENT_MS;
    pass(3 * SECOND_MS);
    return !connection->ended_ms && connection->heard_ms > since_ms;
}

struct connection *open_one(enum way mode)
{
    struct connection *connection = hosts_open(world, mode);

    assert_true(works(connection));
    return connection;
}

struct connection *open_idle(enum way mode)
{
    struct connection *connection = open_one(mode);

    connection->next_ms = UINT64_MAX;
    return connection;
}
