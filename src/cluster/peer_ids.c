/* Translates ids, ports and nodes between a peer's numbers and this node's, by name. */
#include <stdio.h>
#include <stdlib.h>

#include <rte_common.h>

#include "weir/base/alloc.h"

#include "state.h"

static const char *describe_target(const struct snapshot *snapshot, uint32_t id, struct name *name)
{
    const struct target *target = &snapshot->targets[id < snapshot->target_count ? id : ID_NONE];

    if (target->backend) {
        name->kind = NAME_BACKEND;
        name->endpoint = target->backend->options.endpoint;
        return target->service->name;
    }
    if (target->rule)
        name->kind = target->rule->options.nat64 ? NAME_NAT64 : NAME_SNAT;
    return target->rule ? target->rule->name : "";
}

static const char *describe(const struct cluster *cluster, struct name *name)
{
    const struct snapshot *snapshot = cluster->snapshot;
    uint32_t port = name->number - FIRST_PORT;

    if (name->number >= FIRST_TARGET)
        return describe_target(snapshot, name->number - FIRST_TARGET, name);
    if (name->number < FIRST_PORT) {
        name->kind = NAME_NODE;
        return cluster->members[name->number - FIRST_NODE].name;
    }
    name->kind = NAME_PORT;
    return port < snapshot->port_count ? snapshot->ports[port].name : "";
}

static void send_name(const struct cluster *cluster, struct cluster_node *peer, uint32_t number)
{
    uint64_t *word = &peer->session->named[number / 64], bit = 1ULL << number % 64;

    if (*word & bit)
        return;
    *word |= bit;

    struct name name = {.number = number};

    snprintf(name.text, sizeof(name.text), "%s", describe(cluster, &name));
    name_code(channel_begin(peer->channel, FRAME_NAME), &name);
    channel_end(peer->channel);
}

void peer_ids_send(const struct cluster *cluster, struct cluster_node *peer,
                   const struct sync_message *message)
{
    if (message->kind == SYNC_CLIENT)
        send_name(cluster, peer, FIRST_TARGET + message->client.backend);
    if (!sync_message_has_flow(message))
        return;
    send_name(cluster, peer, FIRST_NODE + message->owner);
    send_name(cluster, peer, FIRST_TARGET + message->flow.id);
    if (message->flow.flags & WIRE_VIA_SENDER)
        send_name(cluster, peer, FIRST_PORT + message->flow.sender_port);
}

static void make_room_for(struct peer_session *session, uint32_t number)
{
    size_t count = session->peer_ids.count, wanted = rte_align32pow2(number + 1);

    if (number < count)
        return;
    session->peer_ids.items = xreallocarray(session->peer_ids.items, wanted, sizeof(void *));
    memset(session->peer_ids.items + count, 0, (wanted - count) * sizeof(void *));
    session->peer_ids.count = wanted;
}

void peer_ids_learn(struct peer_session *session, const struct name *name)
{
    size_t size = strlen(name->text) + 1;
    struct peer_id *peer_id = xcalloc(1, sizeof(*peer_id) + size);

    *peer_id = (struct peer_id){UINT64_MAX, NUMBER_UNKNOWN, name->kind, name->endpoint};
    memcpy(peer_id->text, name->text, size);
    make_room_for(session, name->number);
    free(session->peer_ids.items[name->number]);
    session->peer_ids.items[name->number] = peer_id;
}

void peer_ids_forget(struct peer_session *session)
{
    for (size_t i = 0; i < session->peer_ids.count; i++)
        free(session->peer_ids.items[i]);
    free(session->peer_ids.items);
}

static uint32_t find_port(const struct snapshot *snapshot, const struct peer_id *peer_id)
{
    unsigned port = snapshot_port_named(snapshot, peer_id->text);

    return port == PORT_NONE ? NUMBER_UNKNOWN : port;
}

static uint32_t find_target(const struct snapshot *snapshot, const struct peer_id *peer_id)
{
    uint32_t id = ID_NONE;

    if (peer_id->kind == NAME_BACKEND)
        id = snapshot_backend_id(snapshot, peer_id->text, &peer_id->endpoint);
    else if (peer_id->kind == NAME_SNAT || peer_id->kind == NAME_NAT64)
        id = snapshot_rule_id(snapshot, peer_id->text, peer_id->kind == NAME_NAT64);
    return id == ID_NONE ? NUMBER_UNKNOWN : id;
}

static uint32_t ours(const struct cluster *cluster, struct peer_session *session, uint64_t number)
{
    const struct snapshot *snapshot = cluster->snapshot;
    struct peer_id *peer_id =
        number < session->peer_ids.count ? session->peer_ids.items[number] : NULL;

    if (!peer_id)
        return NUMBER_UNKNOWN;
    if (peer_id->serial != cluster->config_serial)
        peer_id->ours = number >= FIRST_TARGET ? find_target(snapshot, peer_id)
                        : number >= FIRST_PORT ? find_port(snapshot, peer_id)
                                               : cluster_node_named(cluster, peer_id->text);
    peer_id->serial = cluster->config_serial;
    return peer_id->ours;
}

/* As after a reload, a flow whose backend or rule this node lacks runs to its end if it is TCP. */
static bool translate_flow(const struct cluster *cluster, struct peer_session *session,
                           struct sync_message *message)
{
    struct wire_flow *flow = &message->flow;
    uint32_t owner = ours(cluster, session, FIRST_NODE + message->owner);
    uint32_t id = ours(cluster, session, (uint64_t)FIRST_TARGET + flow->id);
    uint32_t port =
        flow->flags & WIRE_VIA_SENDER ? ours(cluster, session, FIRST_PORT + flow->sender_port) : 0;

    message->owner = owner;
    flow->id = id == NUMBER_UNKNOWN ? ID_NONE : id;
    /* Without that port, replies wait for the client's next packet to show the way. */
    flow->sender_port = port == NUMBER_UNKNOWN ? 0 : port;
    return owner != NUMBER_UNKNOWN && !(flow->flags & (WIRE_FROM_HOST | WIRE_CONNECTING)) &&
           (id != NUMBER_UNKNOWN || flow->tuples[ORIGINAL].protocol == IPPROTO_TCP);
}

bool peer_ids_translate(const struct cluster *cluster, struct peer_session *session,
                        struct sync_message *message)
{
    if (message->kind != SYNC_CLIENT)
        return !sync_message_has_flow(message) || translate_flow(cluster, session, message);
    message->client.backend =
        ours(cluster, session, (uint64_t)FIRST_TARGET + message->client.backend);
    return message->client.backend != NUMBER_UNKNOWN;
}
