#include "weir/engine/transfer.h"

#include "balance.h"
#include "service.h"

enum { EXPIRY_LOOKS = 64 };

struct persistent {
    struct store_key key;
    uint64_t expires_ms; /* counts once it has no flows */
    uint32_t timeout_ms;
    uint32_t backend, flows;
};

size_t persistence_bytes(uint32_t capacity, unsigned needs)
{
    return needs & NEED_PERSISTENCE ? store_bytes(capacity, sizeof(struct persistent)) : 0;
}

bool persistence_provide(struct engine *engine, uint32_t capacity, unsigned needs, int socket,
                         struct random *random)
{
    return !(needs & NEED_PERSISTENCE) ||
           store_create(&engine->persistence, capacity, sizeof(struct persistent), socket, random);
}

static bool has_expired(const struct engine *engine, const struct persistent *client)
{
    return !client->flows && client->expires_ms <= engine->now_ms;
}

static bool still_serves(const struct engine *engine, const struct service *service,
                         const struct persistent *client)
{
    const struct target *target = engine_target(engine, client->backend);

    return !has_expired(engine, client) && target->service == service && target->backend &&
           engine_status(engine, client->backend)->keeps_clients;
}

static struct persistent *remember(struct engine *engine, const struct store_key *key,
                                   struct persistent *client, const struct service *service,
                                   uint32_t backend)
{
    if (!client && (client = store_add(&engine->persistence, key)))
        client->flows = 0;
    if (client) {
        client->backend = backend;
        client->timeout_ms = service->options.persistence.timeout_ms;
    }
    engine->counters.persistent_clients = engine->persistence.count;
    return client;
}

enum drop persistence_serve(struct engine *engine, struct message *request)
{
    const struct target *target = engine_target(engine, request->id);
    const struct service *service = target->service;

    if (!service)
        return DROP_FLOW_ENDED;

    struct store_key key = client_key(service, MESSAGE_PERSIST, &request->tuple.src);
    struct persistent *client = store_find(&engine->persistence, &key);
    const struct backend *backend = target->backend;

    if (client && still_serves(engine, service, client))
        backend = engine_target(engine, client->backend)->backend;
    else if (!backend)
        backend = service_pick(engine, service, &request->tuple, ID_NONE);
    /* A client's backend that is at its limit refuses it: moving it would break its session. */
    if (!backend || (!target->backend && service_backend_is_full(engine, backend)))
        return DROP_NO_BACKEND;
    request->id = backend->id;
    if (request->dry_run)
        return DROP_NONE;
    client = remember(engine, &key, client, service, backend->id);
    /* With the table full, the client is served but not remembered. */
    if (!client)
        return DROP_NONE;
    client->flows++;
    request->lease_kind = LEASE_PERSISTENCE;
    request->lease = (struct lease){store_slot(&engine->persistence, client), engine->worker};
    return DROP_NONE;
}

unsigned engine_export_clients(const struct engine *engine, uint32_t *cursor,
                               struct portable_client *clients, unsigned room)
{
    unsigned count = 0;

    for (; *cursor < engine->persistence.extent && count < room; ++*cursor) {
        const struct persistent *client = store_used_at(&engine->persistence, *cursor);
        const struct service *service =
            client ? engine_target(engine, client->key.scope)->service : NULL;

        if (service && still_serves(engine, service, client))
            clients[count++] = (struct portable_client){
                client->key.addr, client->backend,
                client->flows ? client->timeout_ms : client->expires_ms - engine->now_ms};
    }
    return count;
}

void engine_import_client(struct engine *engine, const struct portable_client *in)
{
    const struct target *target = engine_target(engine, in->backend);
    const struct service *service = target->service;

    if (!target->backend || !service->options.persistence.timeout_ms ||
        client_owner(engine, service, MESSAGE_PERSIST, &in->addr) != engine->worker)
        return;

    struct store_key key = client_key(service, MESSAGE_PERSIST, &in->addr);
    struct persistent *client = store_find(&engine->persistence, &key);

    if (client && still_serves(engine, service, client))
        return;
    client = remember(engine, &key, client, service, in->backend);
    if (client)
        client->expires_ms = engine->now_ms + RTE_MIN(in->remaining_ms, client->timeout_ms);
}

void persistence_release(struct engine *engine, const struct message *notice)
{
    struct persistent *client = store_at(&engine->persistence, notice->lease.slot);

    client->flows--;
    client->expires_ms = engine->now_ms + client->timeout_ms;
}

void persistence_expire(struct engine *engine)
{
    struct store *store = &engine->persistence;

    for (unsigned looks = RTE_MIN(store->count, (uint32_t)EXPIRY_LOOKS); looks; looks--) {
        if (engine->persistence_at >= store->extent)
            engine->persistence_at = 0;

        struct persistent *client = store_used_at(store, engine->persistence_at++);

        if (client && has_expired(engine, client))
            store_remove(store, client);
    }
    engine->counters.persistent_clients = store->count;
}
