/* A node's life: its file, its start, its turns, its reloads and its end. */
#include <stdio.h>

#include "weir/engine/addresses.h"
#include "weir/engine/transfer.h"
#include "weir/engine/vrrp.h"

#include "world.h"

enum { HANDSHAKE_MS = 1000, WAITING_MAX = 256 };

const struct node *current_node;

static bool is_listed(const struct node *node, unsigned number)
{
    return node->settings.listed >> number & 1;
}

static void write_cluster(FILE *file, const struct node *node)
{
    fprintf(file, "cluster:\n  node: %c\n  key-file: /dev/null\n  nodes:\n", node_letter(node));
    for (unsigned i = 0; i < MACHINES; i++) {
        if (!is_listed(node, i))
            continue;
        fprintf(file, "    %c:\n      address: '10.9.0.%u:7400'\n", 'a' + i, i + 1);
        if (is_listed(node, node->settings.backup[i]))
            fprintf(file, "      backup: %c\n", 'a' + node->settings.backup[i]);
    }
}

static void write_pools(FILE *file, const struct node *node)
{
    unsigned last = 5000 + node->world->pool_ports - 1;

    fprintf(file, "pools:\n  public: {addresses: [203.0.113.99], ports: 5000-%u}\n", last);
    fprintf(file, "  local:\n    ports: 5000-%u\n    %s\n", last,
            node->world->is_pair ? "addresses: [10.1.0.1, 'fd00:1::1']" : "nodes:");
    for (unsigned i = 0; i < MACHINES && !node->world->is_pair; i++)
        if (is_listed(node, i))
            fprintf(file, "      %c: [10.1.0.%u, 'fd00:1::%u'%s]\n", 'a' + i, i + 1, i + 1,
                    node->settings.has_spare >> i & 1 ? ", 10.1.0.9" : "");
}

/* All hosts are behind a router on each side, so no node has to ask for a MAC. */
static void write_ports(FILE *file, const struct node *node)
{
    bool is_pair = node->world->is_pair;

    fprintf(
        file,
        "ports:\n"
        "  lan: {device: 'tap:lan', addresses: [10.8.0.%1$u/24, 'fd00:8::%1$u/64']%2$s}\n"
        "  wan: {device: 'tap:wan', addresses: [198.51.100.%1$u/24, '2001:db8:1::%1$u/64']%3$s}\n"
        "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}, {to: '::/0', via: '2001:db8:1::fe'},\n"
        "         {to: 10.0.0.0/16, via: 10.8.0.254}, {to: 'fd00:2::/64', via: 'fd00:8::fe'}]\n",
        node->number + 1, is_pair ? ", virtual-addresses: [10.8.0.100]" : "",
        is_pair ? ", virtual-addresses: [198.51.100.100]" : "");
    if (is_pair)
        fprintf(
            file,
            "vrrp: {id: 51, priority: %u, preempt: %s}\n"
            "neighbors: {198.51.100.254: '02:00:00:00:00:01', 10.8.0.254: '02:00:00:00:00:02',\n"
            "  '2001:db8:1::fe': '02:00:00:00:00:01', 'fd00:8::fe': '02:00:00:00:00:02'}\n",
            node->settings.active == node->number ? 150 : 100,
            node->world->preempts ? "true" : "false");
}

/* The caller frees it. */
static char *file_of(const struct node *node)
{
    char *text, active[16] = "";
    size_t size;
    FILE *file = open_memstream(&text, &size);

    write_cluster(file, node);
    write_pools(file, node);
    write_ports(file, node);
    if (!node->world->is_pair)
        snprintf(active, sizeof(active), "active: %c,", 'a' + node->settings.active);
    fprintf(file,
            "memory: {flows: 512, neighbors: 32, fragments: 1}\n"
            "snat: {office: {%1$s from: [10.0.2.0/24], out: wan, pool: public}}\n"
            "services:\n"
            "  web: {listen: '203.0.113.10:80', pool: local, backends: [10.0.1.1%2$s]}\n"
            "  six: {listen: '[2001:db8::10]:80', pool: local, backends: ['fd00:2::101']}\n"
            "  tls: {listen: '203.0.113.10:443', pool: local, synproxy: always,\n"
            "        backends: [10.0.1.1]}\n"
            "  dns: {listen: '203.0.113.10:53', protocol: udp, pool: local, backends: [10.0.1.1]}\n"
            "  direct: {listen: '203.0.113.20:80', mode: dnat, %1$s persistence: 1m,\n"
            "           backends: [10.0.3.1, 10.0.3.2]}\n",
            active, node->settings.has_second_backend ? ", 10.0.1.2" : "");
    if (node->world->has_firewall)
        fprintf(file, "firewall: [{from: lan, to: wan, source: 10.0.4.0/24, allow: tcp/80}]\n");
    if (node->world->brief_timeouts)
        fprintf(file, "timeouts: {tcp-established: %1$ums, udp: %1$ums}\n", BRIEF_TIMEOUT);
    fclose(file);
    return text;
}

static void share_digest(const struct node *node)
{
    cluster_set_digest(node->cluster,
                       (struct config_digest){{node->settings.listed, node->settings.active,
                                               node->settings.has_spare}});
}

static uint64_t clock_of(const struct node *node)
{
    return node->world->now_ms + node->skew_ms;
}

static void save_flow(struct node *node, struct saved_flow saved)
{
    const struct target *target = &node->harness->snapshot->targets[saved.flow.id];

    if (target->backend)
        saved.backend = target->backend->options.endpoint;
    snprintf(saved.owner, sizeof(saved.owner), "%s",
             target->backend ? target->service->name
             : target->rule  ? target->rule->name
                             : "");
    *APPEND(node->saved) = saved;
}

static void save(struct node *node)
{
    struct harness *harness = node->harness;
    struct saved_flow own = {0}, copy = {.is_copy = true};
    uint32_t lag_ms;

    node->saved_ms = node->world->now_ms;
    node->backed_up_ms =
        cluster_backup_lag(node->cluster, &lag_ms) ? node->saved_ms - lag_ms - HANDSHAKE_MS : 0;
    cluster_remember(node->cluster, &node->memory);
    for (unsigned worker = 0; worker < harness->workers; worker++)
        for (uint32_t at = 0;
             engine_export_flows(engines_at(harness->engines, worker), &at, &own.flow, 1);)
            save_flow(node, own);
    for (unsigned worker = 0; worker < harness->workers; worker++)
        for (uint32_t at = 0; engine_export_copies(engines_at(harness->engines, worker), &at,
                                                   &copy.flow, &copy.origin, 1);)
            save_flow(node, copy);
}

static void restore(struct node *node)
{
    struct harness *harness = node->harness;
    uint32_t downtime_ms = node->world->now_ms - node->saved_ms;

    for (size_t i = 0; i < node->saved.count; i++) {
        struct saved_flow *saved = &node->saved.items[i];
        struct wire_flow *flow = &saved->flow;

        flow->id = addr_is_unset(&saved->backend.addr)
                       ? snapshot_rule_id(harness->snapshot, saved->owner, false)
                       : snapshot_backend_id(harness->snapshot, saved->owner, &saved->backend);
        flow->age_ms += downtime_ms;
        flow->idle_ms += downtime_ms;

        struct engine *engine =
            harness_engine(harness, engines_owner(harness->engines, flow->tuples));

        if (!saved->is_copy)
            engine_import_flows(engine, flow, 1);
        else if (cluster_recall_owner(node->cluster, &node->memory, &saved->origin.owner))
            engine_import_copies(engine, flow, &saved->origin, 1);
        harness_settle(harness, 0);
    }
    cluster_recall(node->cluster, &node->memory);
    node->memory.count = 0;
    if (node->backed_up_ms)
        cluster_note_backed_up(node->cluster, node->backed_up_ms + node->skew_ms);
    node->saved.count = node->backed_up_ms = 0;
}

void node_start(struct node *node)
{
    struct world *world = node->world;

    node->settings = world->settings;
    node->skew_ms = (int)between(world, 0, 4000) - 2000;
    node->powered = true;
    node->was_master = false;
    node->retired_changes = 0;

    char *file = file_of(node);
    struct harness *harness = node->harness =
        harness_start(&(struct harness_plan){.settings = file,
                                             .workers = one_in(&world->rng, 3) ? 2 : 1,
                                             .online = world->is_pair,
                                             .start_ms = clock_of(node),
                                             .secret = rng_below(&world->rng, UINT32_MAX)});

    free(file);
    say(world, "%c starts with %u workers and %zu flows", node_letter(node), harness->workers,
        node->saved.count);
    current_node = node;
    node->cluster = cluster_begin(harness->engines, harness->config, harness->snapshot,
                                  channels_dial, harness->now_ms);
    cluster_listen(node->cluster, NULL, node);
    share_digest(node);
    for (unsigned worker = 0; worker < harness->workers; worker++)
        engine_set_cookie_secret(harness_engine(harness, worker), &(struct hash_key){{1, 2}});
    restore(node);
    note_restored(node);
    excuse_retired(node);
}

void node_end(struct node *node, enum ending how)
{
    current_node = node;
    if (how == ENDS_CLEANLY)
        save(node);
    if (how == LOSES_POWER)
        channels_lose_power(node);
    cluster_end(node->cluster);
    harness_stop(node->harness);
    node->cluster = NULL;
    node->harness = NULL;
    node->powered = how != LOSES_POWER;
    node->said.count = node->waiting.count = node->paused_until_ms = node->reload_ms =
        node->stop_ms = 0;
}

void node_reload(struct node *node)
{
    node->settings = node->world->settings;

    char *file = file_of(node);

    say(node->world, "%c reloads", node_letter(node));
    current_node = node;
    harness_reload(node->harness, file, TEARDOWN_GRACEFUL);
    /* The workers have a snapshot before the cluster layer hears of it. */
    harness_settle(node->harness, 0);
    cluster_follow(node->cluster, node->harness->config, node->harness->snapshot);
    share_digest(node);
    if (node->harness->snapshot->retired_count)
        node->retired_changes = UINT64_MAX;
    excuse_retired(node);
    free(file);
}

/* As src/control/state/retired.c does. */
static void settle_retired(struct node *node)
{
    static struct retired_use uses[RETIRED_MAX];
    struct retired_address addresses[4 * MACHINES];
    struct harness *harness = node->harness;
    size_t count = 0;

    if (node->retired_changes == engines_retired_changes(harness->engines))
        return;
    node->retired_changes = engines_retired_changes(harness->engines);
    for (unsigned worker = 0; worker < harness->workers; worker++)
        for (unsigned i = engine_list_retired(engines_at(harness->engines, worker), uses); i--;)
            addresses[count++] = uses[i].address;
    compiler_set_retired(harness->compiler, addresses, count);
    harness_reload(harness, NULL, TEARDOWN_GRACEFUL);
    compiler_set_retired(harness->compiler, NULL, 0);
    cluster_follow(node->cluster, harness->config, harness->snapshot);
}

static void take_packets(struct node *node)
{
    struct harness *harness = node->harness;

    for (unsigned i = 0; i < RTE_MIN(node->waiting.count, (unsigned)WAITING_MAX); i++) {
        unsigned worker = rng_below(&node->world->rng, harness->workers);

        harness_give(harness, worker, &node->waiting.items[i], 1);
        harness_work(harness, worker);
    }
    node->waiting.count = 0;
}

void node_step(struct node *node)
{
    struct harness *harness = node->harness;
    struct world *world = node->world;
    struct packet_spec packet;

    current_node = node;
    harness->now_ms = clock_of(node);
    if (node->is_stalled) {
        cluster_tick(node->cluster, harness->now_ms);
        return;
    }
    if (world->is_pair)
        switches_tell_facts(node);
    /* A step is many ticks long. But after a pause the workers may well be first. */
    if (node->waiting.count && world->now_ms >= node->away_until_ms)
        cluster_tick(node->cluster, harness->now_ms);
    take_packets(node);
    cluster_set_faults(node->cluster,
                       node->drained || node->stop_ms || !node->cluster->in_sync ? FAULTS_MAX : 0);
    /* A second tick sends what the workers have answered. */
    for (bool again = true; again;) {
        cluster_tick(node->cluster, harness->now_ms);
        again = !engines_has_read_sync(harness->engines);
        harness_settle(harness, 0);
    }
    settle_retired(node);
    say_flows(node);
    if (cluster_is_in_sync(node->cluster))
        excuse_stored(world);
    for (unsigned i = 0; i < harness->sent.count; i++) {
        if ((world->is_pair && switches_take(node, &harness->sent.items[i])) ||
            !frame_read(&harness->sent.items[i], &packet))
            continue;
        if (!packet_spec_is_sound(&packet))
            complain(world, "node %c has sent a wrong checksum", node_letter(node));
        say_packet(world, &packet, node_letter(node), "sends");
        hosts_hear(world, &packet);
    }
    harness->sent.count = 0;
    /* As src/control/ha/pair.c does. */
    if (world->is_pair &&
        engines_are_master(harness->engines, harness->now_ms) != node->was_master) {
        node->was_master = !node->was_master;
        say(world, "%c is %s", node_letter(node), node->was_master ? "master" : "backup");
        cluster_note_move(node->cluster);
    }
}
