/* The listing of peers and of replication's counters. */
#include "weir/cluster/cluster.h"

#include "weir/engine/replication.h"

#include "control/commands/handlers.h"
#include "control/util/json.h"

static json_t *differences_json(const struct peer_status *peer)
{
    json_t *keys = peer->has_digest ? json_array() : json_null();

    for (unsigned i = 0; i < DIGEST_SECTIONS; i++)
        if (peer->differences >> i & 1)
            json_array_append_new(keys, json_text(digest_keys[i]));
    return keys;
}

static json_t *peer_json(const struct peer_status *peer)
{
    static const char *const states[] = {
        [PEER_DOWN] = "down", [PEER_SYNCING] = "syncing", [PEER_UP] = "up"};
    bool connected = peer->state != PEER_DOWN;

    return OBJECT_OF({
        {"name", json_text(peer->name)},
        {"address", json_text(backend_text(&peer->address).text)},
        {"state", json_text(states[peer->state])},
        {"problem", json_text(peer->problem)},
        {"is_backup", json_boolean(peer->is_backup)},
        {"is_backed_up", json_boolean(peer->is_backed_up)},
        {"in_sync", connected ? json_boolean(peer->in_sync) : json_null()},
        {"config_differs", peer->has_digest ? json_boolean(peer->differences) : json_null()},
        {"differs_in", differences_json(peer)},
        {"lag_ms", connected ? json_count(peer->lag_ms) : json_null()},
        {"queued_bytes", json_count(peer->queued_bytes)},
        {"sent", json_count(peer->sent)},
        {"received", json_count(peer->received)},
        {"overflows", json_count(peer->overflows)},
        {"connections", json_count(peer->connections)},
    });
}

static json_t *counters_json(const struct running *running)
{
    struct replication_counters counters = engines_replication_counters(running->engines);
    json_t *object =
        json_pack("{so}", "connections_refused", json_count(cluster_refusals(running->cluster)));

#define X(member, help) json_object_set_new(object, #member, json_count(counters.member));
    REPLICATION_COUNTERS(X)
#undef X
    return object;
}

void handle_cluster(struct running *running, struct call *call)
{
    const struct config *config = running->config;

    if (!running->cluster) {
        call_refuse(call, REFUSAL_NOT_CONFIGURED,
                    "this node is in no cluster: its file has no `cluster`");
        return;
    }

    json_t *peers = json_array();

    for (size_t i = 0; i < cluster_peer_count(running->cluster); i++) {
        struct peer_status peer = cluster_peer(running->cluster, i);

        json_array_append_new(peers, peer_json(&peer));
    }

    call->result = OBJECT_OF({
        {"node", json_text(config->cluster.nodes.items[config->cluster.node].name)},
        {"in_sync", json_boolean(cluster_is_in_sync(running->cluster))},
        {"peers", peers},
        {"counters", counters_json(running)},
    });
}
