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

static void introduce(const struct cluster *cluster, struct member *peer, uint32_t number)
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

void names_introduce(const struct cluster *cluster, struct member *peer, const struct note *note)
{
    if (note->kind == NOTE_CLIENT)
        introduce(cluster, peer, FIRST_TARGET + note->client.backend);
    if (!note_has_flow(note))
        return;
    introduce(cluster, peer, FIRST_NODE + note->owner);
    introduce(cluster, peer, FIRST_TARGET + note->flow.id);
    if (note->flow.traits & TRAIT_VIA_SENDER)
        introduce(cluster, peer, FIRST_PORT + note->flow.sender_port);
}

static void make_room_for(struct session *session, uint32_t number)
{
    size_t count = session->meanings.count, wanted = rte_align32pow2(number + 1);

    if (number < count)
        return;
    session->meanings.items = xreallocarray(session->meanings.items, wanted, sizeof(void *));
    memset(session->meanings.items + count, 0, (wanted - count) * sizeof(void *));
    session->meanings.count = wanted;
}

void names_learn(struct session *session, const struct name *name)
{
    size_t size = strlen(name->text) + 1;
    struct meaning *meaning = xcalloc(1, sizeof(*meaning) + size);

    *meaning = (struct meaning){UINT64_MAX, NUMBER_UNKNOWN, name->kind, name->endpoint};
    memcpy(meaning->text, name->text, size);
    make_room_for(session, name->number);
    free(session->meanings.items[name->number]);
    session->meanings.items[name->number] = meaning;
}

void names_forget(struct session *session)
{
    for (size_t i = 0; i < session->meanings.count; i++)
        free(session->meanings.items[i]);
    free(session->meanings.items);
}

static uint32_t find_port(const struct snapshot *snapshot, const struct meaning *meaning)
{
    unsigned port = snapshot_port_named(snapshot, meaning->text);

    return port == PORT_NONE ? NUMBER_UNKNOWN : port;
}

static uint32_t find_target(const struct snapshot *snapshot, const struct meaning *meaning)
{
    uint32_t id = ID_NONE;

    if (meaning->kind == NAME_BACKEND)
        id = snapshot_backend_id(snapshot, meaning->text, &meaning->endpoint);
    else if (meaning->kind == NAME_SNAT || meaning->kind == NAME_NAT64)
        id = snapshot_rule_id(snapshot, meaning->text, meaning->kind == NAME_NAT64);
    return id == ID_NONE ? NUMBER_UNKNOWN : id;
}

static uint32_t ours(const struct cluster *cluster, struct session *session, uint64_t number)
{
    const struct snapshot *snapshot = cluster->snapshot;
    struct meaning *meaning =
        number < session->meanings.count ? session->meanings.items[number] : NULL;

    if (!meaning)
        return NUMBER_UNKNOWN;
    if (meaning->serial != cluster->config_serial)
        meaning->ours = number >= FIRST_TARGET ? find_target(snapshot, meaning)
                        : number >= FIRST_PORT ? find_port(snapshot, meaning)
                                               : node_named(cluster, meaning->text);
    meaning->serial = cluster->config_serial;
    return meaning->ours;
}

/* As after a reload, a flow whose backend or rule this node lacks runs to its end if it is TCP. */
static bool translate_flow(const struct cluster *cluster, struct session *session,
                           struct note *note)
{
    struct portable_flow *flow = &note->flow;
    uint32_t owner = ours(cluster, session, FIRST_NODE + note->owner);
    uint32_t id = ours(cluster, session, (uint64_t)FIRST_TARGET + flow->id);
    uint32_t port = flow->traits & TRAIT_VIA_SENDER
                        ? ours(cluster, session, FIRST_PORT + flow->sender_port)
                        : 0;

    note->owner = owner;
    flow->id = id == NUMBER_UNKNOWN ? ID_NONE : id;
    /* Without that port, replies wait for the client's next packet to show the way. */
    flow->sender_port = port == NUMBER_UNKNOWN ? 0 : port;
    return owner != NUMBER_UNKNOWN && !(flow->traits & (TRAIT_FROM_HOST | TRAIT_CONNECTING)) &&
           (id != NUMBER_UNKNOWN || flow->tuples[ORIGINAL].protocol == IPPROTO_TCP);
}

bool names_translate(const struct cluster *cluster, struct session *session, struct note *note)
{
    if (note->kind != NOTE_CLIENT)
        return !note_has_flow(note) || translate_flow(cluster, session, note);
    note->client.backend = ours(cluster, session, (uint64_t)FIRST_TARGET + note->client.backend);
    return note->client.backend != NUMBER_UNKNOWN;
}
