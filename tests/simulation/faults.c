/* What goes wrong, and what operators do. */
#include "world.h"

enum {
    /* The longest that it takes to notice a silent peer, or to give up on one at a start. */
    NOTICE_MS = 3000,
    START_MS = 5000,
    MENDING_MS = 1000,
    BFD_MS = 1500,
    LINGER_MS = 1000,
    RELOADING_MS = 2000,
    REFRESH_MS = 1000, /* of the announcements of a master that suspects a rival */
};

static void disturb(struct world *world, uint64_t until_ms)
{
    world->calm_ms = RTE_MAX(world->calm_ms, until_ms + MENDING_MS);
}

static void lose_touch(struct world *world, uint64_t *mended_ms, uint64_t until_ms)
{
    excuse_open_questions(world);
    *mended_ms = RTE_MAX(*mended_ms, until_ms + MENDING_MS);
    disturb(world, *mended_ms);
}

static void separate(struct world *world, unsigned one, unsigned other, uint64_t until_ms)
{
    lose_touch(world, &world->paths[one][other].apart_until_ms, until_ms);
    world->paths[other][one].apart_until_ms = world->paths[one][other].apart_until_ms;
}

void faults_cut(struct world *world, unsigned from, unsigned to, uint64_t ms)
{
    world->paths[from][to].cut_until_ms = world->now_ms + ms;
    separate(world, from, to, world->now_ms + ms);
}

void faults_pause(struct node *node, uint64_t ms)
{
    node->paused_until_ms = node->world->now_ms + ms;
    node->routes_ms = node->world->now_ms + RTE_MIN(ms, (uint64_t)BFD_MS);
    lose_touch(node->world, &node->away_until_ms, node->paused_until_ms);
    /* It then waits for its peers anew. */
    if (!cluster_is_in_sync(node->cluster))
        disturb(node->world, node->paused_until_ms + START_MS);
}

/* The master cannot know that a rival which it never heard has had the neighbors' ear. */
static void lose_rival(struct world *world)
{
    if (world->now_ms < world->split_until_ms + MENDING_MS)
        disturb(world, world->now_ms + REFRESH_MS);
}

static void end(struct node *node, enum ending how)
{
    static const char *const words[] = {"stops", "is killed", "loses power"};
    struct world *world = node->world;

    check_holders(world);
    say(world, "%c %s", node_letter(node), words[how]);
    if (how == ENDS_CLEANLY)
        note_saved(node);
    node_end(node, how);
    excuse_unheld(world);
    excuse_unanswerable(world);
    /* What it could not tell a node comes from the others, once they miss it. */
    for (unsigned other = 0; other < world->node_count; other++)
        if (world->now_ms < world->paths[node->number][other].apart_until_ms)
            separate(world, node->number, other, world->now_ms + NOTICE_MS);
    lose_rival(world);
    node->routes_ms = world->now_ms + (how == LOSES_POWER ? BFD_MS : 0);
    disturb(world, world->now_ms + (how == LOSES_POWER ? NOTICE_MS : 0));
}

static void plan_return(struct node *node)
{
    struct world *world = node->world;

    if (!one_in(&world->rng, 4))
        node->start_ms =
            world->now_ms + LINGER_MS + between(world, 10, one_in(&world->rng, 2) ? 2000 : 12000);
}

static void crash(struct node *node)
{
    end(node, one_in(&node->world->rng, 2) ? IS_KILLED : LOSES_POWER);
    plan_return(node);
}

static void restart(struct node *node)
{
    say(node->world, "%c is told to stop", node_letter(node));
    node->stop_ms = node->world->now_ms + LINGER_MS;
    cluster_note_move(node->cluster);
    disturb(node->world, node->stop_ms);
    plan_return(node);
}

static void pause_node(struct node *node)
{
    struct world *world = node->world;
    unsigned ms = between(world, 100, 7000);

    say(world, "%c pauses for %u ms", node_letter(node), ms);
    faults_pause(node, ms);
}

static void drain(struct node *node)
{
    node->drained = !node->drained;
    say(node->world, "%c is %s", node_letter(node), node->drained ? "drained" : "enabled");
    cluster_note_move(node->cluster);
    disturb(node->world, node->world->now_ms);
}

static void cut(struct node *node)
{
    struct world *world = node->world;
    unsigned others = between(world, 1, (1u << world->node_count) - 1), ways = between(world, 1, 3);
    unsigned ms = between(world, 100, 10000);

    say(world, "%c is cut from nodes %#x, ways %u, for %u ms", node_letter(node), others, ways, ms);
    for (unsigned other = 0; other < world->node_count; other++) {
        if (others >> other & 1 && ways & 1)
            faults_cut(world, node->number, other, ms);
        if (others >> other & 1 && ways & 2)
            faults_cut(world, other, node->number, ms);
    }
}

static void slow_down(struct node *node)
{
    struct world *world = node->world;
    unsigned other = rng_below(&world->rng, world->node_count), ms = between(world, 100, 8000);
    struct path *path = &world->paths[node->number][other];

    path->slow_until_ms = world->now_ms + ms;
    path->delay_ms = between(world, 50, 2000);
    path->congested = one_in(&world->rng, 3);
    say(world, "%c takes %u ms to reach %c%s, for %u ms", node_letter(node), path->delay_ms,
        'a' + other, path->congested ? " and overflows" : "", ms);
    separate(world, node->number, other, path->slow_until_ms + path->delay_ms);
}

/* As when it has millions of flows to send. */
static void prolong_resends(struct node *node)
{
    struct world *world = node->world;
    unsigned ms = between(world, 1000, 10000);

    say(world, "%c ends no resend for %u ms", node_letter(node), ms);
    for (unsigned other = 0; other < world->node_count; other++)
        world->paths[node->number][other].busy_until_ms = world->now_ms + ms;
    disturb(world, world->now_ms + ms + MENDING_MS);
}

/* As when a router's other next hops change, or it has no resilient hashing. */
static void rehash(struct node *node)
{
    say(node->world, "the router hashes anew");
    node->world->salt++;
}

static void pull_cable(struct node *node)
{
    struct world *world = node->world;
    unsigned device = rng_below(&world->rng, 2), ms = between(world, 100, 8000);

    say(world, "%c is unplugged on side %u for %u ms", node_letter(node), device, ms);
    node->unplugged_until_ms[device] = world->now_ms + ms;
    lose_rival(world);
    disturb(world, world->now_ms + ms + MENDING_MS);
}

static void split(struct node *node)
{
    struct world *world = node->world;
    unsigned ms = between(world, 100, 8000);

    say(world, "the pair hears no adverts for %u ms", ms);
    world->split_until_ms = world->now_ms + ms;
    disturb(world, world->split_until_ms + MENDING_MS);
    if (one_in(&world->rng, 2))
        cut(node);
}

static void reload_all(struct world *world, unsigned within_ms)
{
    const struct settings *settings = &world->settings;

    say(world, "the files list %#x, with %c active and backups %u%u%u%u%u", settings->listed,
        'a' + settings->active, settings->backup[0], settings->backup[1], settings->backup[2],
        settings->backup[3], settings->backup[4]);
    FOR_EACH_NODE(node, world) {
        node->reload_ms = node->harness ? RTE_MAX(world->now_ms, node->paused_until_ms) +
                                              between(world, 1, within_ms)
                                        : 0;
        disturb(world, node->reload_ms);
    }
}

void faults_choose_backups(struct world *world)
{
    FOR_EACH_NODE(node, world) {
        unsigned backup = rng_below(&world->rng, world->node_count);

        world->settings.backup[node->number] = backup == node->number ? NOWHERE : backup;
    }
}

static void edit_files(struct node *node)
{
    struct world *world = node->world;

    if (one_in(&world->rng, 2))
        faults_choose_backups(world);
    if (one_in(&world->rng, 3))
        world->settings.active = node->number;
    world->settings.has_second_backend ^= one_in(&world->rng, 2);
    reload_all(world, RELOADING_MS);
}

/* It has the new file from its start, and the others read theirs some time. */
static void restart_as_active(struct node *node)
{
    node->world->settings.active = node->number;
    reload_all(node->world, 4 * RELOADING_MS);
    node->reload_ms = 0;
    restart(node);
}

/* As the manual says: a node is started after the others list it, and stopped before they do not.
 */
static void tend(struct node *node)
{
    struct world *world = node->world;
    unsigned bit = 1u << node->number;

    if (node->start_ms)
        return;
    if (!(world->settings.listed & bit)) {
        world->settings.listed |= bit;
        reload_all(world, RELOADING_MS);
        node->start_ms = world->calm_ms;
    } else if (!world->is_pair && world->settings.active != node->number &&
               one_in(&world->rng, 2)) {
        world->settings.listed &= ~bit;
        reload_all(world, RELOADING_MS);
    } else {
        node->start_ms = world->now_ms;
    }
}

void faults_inject(struct world *world)
{
    static void (*const faults[])(struct node *) = {
        crash, crash,     crash,  restart,    pause_node,        drain,
        cut,   slow_down, rehash, edit_files, restart_as_active, prolong_resends};
    static void (*const of_pairs[])(struct node *) = {pull_cable, split};
    struct node *node = &world->nodes[rng_below(&world->rng, world->node_count)];
    void (*fault)(struct node *) = world->is_pair && one_in(&world->rng, 3)
                                       ? PICK(&world->rng, of_pairs)
                                       : PICK(&world->rng, faults);

    if (!node->harness)
        tend(node);
    else if (node_runs(node) && !node->stop_ms)
        fault(node);
}

static bool is_listed_by_all(const struct node *node)
{
    FOR_EACH_NODE(other, node->world)
        if (other->harness && !(other->settings.listed >> node->number & 1))
            return false;
    return true;
}

void faults_step(struct world *world)
{
    FOR_EACH_NODE(node, world) {
        if (node->stop_ms && world->now_ms >= node->stop_ms)
            end(node, ENDS_CLEANLY);
        if (node->reload_ms && world->now_ms >= node->reload_ms && node_runs(node)) {
            node->reload_ms = 0;
            node_reload(node);
            disturb(world, world->now_ms);
        }
        if (node->start_ms && world->now_ms >= node->start_ms && !node->harness &&
            is_listed_by_all(node)) {
            node->start_ms = 0;
            node_start(node);
            node->away_until_ms = world->now_ms + MENDING_MS;
            disturb(world, world->now_ms + START_MS);
        }
    }
}
