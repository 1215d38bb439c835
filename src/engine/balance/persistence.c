/* Keeps a client with its backend while it has flows, and for a time after them. */
#include <rte_malloc.h>

#include "balance.h"

enum { EXPIRY_LOOKS = 64 };

struct persistent {
    struct store_key key;
    uint64_t expires_ms; /* counts once it has no flows */
    uint32_t timeout_ms;
    uint32_t backend, flows;
    bool is_restored; /* and has not been back since, so a peer may know better */
};

size_t persistence_bytes(uint32_t capacity, unsigned features)
{
    return features & FEATURE_PERSISTENCE
               ? store_bytes(capacity, STORE_OF(struct persistent)) + capacity
               : 0;
}

bool persistence_allocate(struct worker_ctx *ctx, uint32_t capacity, unsigned features, int socket,
                          struct random *random)
{
    struct balance *balance = ctx->balance;

    if (!(features & FEATURE_PERSISTENCE))
        return true;
    if (!balance->persistence_marks)
        balance->persistence_marks =
            rte_zmalloc_socket("marks", capacity + sizeof(uint64_t), 0, socket);
    return balance->persistence_marks && store_create(&balance->persistence, capacity,
                                                      STORE_OF(struct persistent), socket, random);
}

static void note_change(struct worker_ctx *ctx, const struct persistent *client)
{
    ctx->balance->persistence_marks[store_slot(&ctx->balance->persistence, client)] =
        CLIENT_CHANGED;
}

static bool has_expired(const struct worker_ctx *ctx, const struct persistent *client)
{
    return !client->flows && client->expires_ms <= ctx->now_ms;
}

static bool has_backend(const struct worker_ctx *ctx, const struct persistent *client)
{
    const struct target *target = ctx_target(ctx, client->backend);

    return target->backend && target->service->id == client->key.scope;
}

static bool still_serves(const struct worker_ctx *ctx, const struct service *service,
                         const struct persistent *client)
{
    const struct target *target = ctx_target(ctx, client->backend);

    return !has_expired(ctx, client) && target->service == service && target->backend &&
           ctx_status(ctx, client->backend)->keeps_clients &&
           service_joins(service, &client->key.addr, &target->backend->options.endpoint.addr);
}

static void set_backend(struct worker_ctx *ctx, struct persistent *client, uint32_t backend)
{
    if (client->backend == backend)
        return;
    ctx->balance->backends[client->backend].clients -= client->backend != ID_NONE;
    ctx->balance->backends[backend].clients += backend != ID_NONE;
    client->backend = backend;
    note_change(ctx, client);
}

static struct persistent *remember(struct worker_ctx *ctx, const struct store_key *key,
                                   struct persistent *client, const struct service *service,
                                   uint32_t backend)
{
    if (!client && (client = store_add(&ctx->balance->persistence, key)))
        client->backend = client->flows = client->is_restored = 0;
    if (client) {
        if (!client->flows)
            note_change(ctx, client);
        set_backend(ctx, client, backend);
        client->timeout_ms = service->options.persistence.timeout_ms;
    }
    ctx->counters.persistent_clients = ctx->balance->persistence.count;
    return client;
}

enum drop persistence_serve(struct worker_ctx *ctx, struct message *request)
{
    const struct target *target = ctx_target(ctx, request->id);
    const struct service *service = target->service;

    if (!service)
        return DROP_FLOW_ENDED;

    struct store_key key = client_key(service, MESSAGE_PERSIST, &request->tuple.src);
    struct persistent *client = store_find(&ctx->balance->persistence, &key);
    const struct backend *backend = target->backend;

    if (client && !request->displaced && still_serves(ctx, service, client))
        backend = ctx_target(ctx, client->backend)->backend;
    else if (!backend)
        backend = service_pick(ctx, service, &request->tuple);
    /* A client's backend that is at its limit refuses it: moving it would break its session. */
    if (!backend || (!target->backend && service_backend_is_full(ctx, backend)))
        return DROP_NO_BACKEND;
    request->id = backend->id;
    if (ctx->dry_run)
        return DROP_NONE;
    client = remember(ctx, &key, client, service, backend->id);
    /* With the table full, the client is served but not remembered. */
    if (!client)
        return DROP_NONE;
    client->flows++;
    client->is_restored &= target->backend != NULL;
    request->ref_kind = REF_PERSISTENCE;
    request->ref = (struct slot_ref){store_slot(&ctx->balance->persistence, client), ctx->worker};
    return DROP_NONE;
}

unsigned persistence_export(const struct worker_ctx *ctx, uint32_t *cursor,
                            struct wire_client *clients, unsigned room)
{
    unsigned count = 0;

    for (; *cursor < ctx->balance->persistence.extent && count < room; ++*cursor) {
        const struct persistent *client = store_used_at(&ctx->balance->persistence, *cursor);
        const struct service *service = client ? ctx_target(ctx, client->key.scope)->service : NULL;

        if (service && still_serves(ctx, service, client))
            clients[count++] = (struct wire_client){
                client->key.addr, client->backend,
                client->flows ? client->timeout_ms : client->expires_ms - ctx->now_ms};
    }
    return count;
}

bool persistence_export_slot(const struct worker_ctx *ctx, uint32_t slot, struct wire_client *out)
{
    const struct persistent *client = store_used_at(&ctx->balance->persistence, slot);

    if (!client || has_expired(ctx, client) || !has_backend(ctx, client))
        return false;
    *out = (struct wire_client){client->key.addr, client->backend,
                                client->flows ? UINT32_MAX : client->expires_ms - ctx->now_ms};
    return true;
}

void persistence_import(struct worker_ctx *ctx, const struct wire_client *in, bool restored)
{
    const struct target *target = ctx_target(ctx, in->backend);
    const struct service *service = target->service;

    if (!target->backend || !service->options.persistence.timeout_ms ||
        client_owner(ctx, service, MESSAGE_PERSIST, &in->addr) != ctx->worker)
        return;

    struct store_key key = client_key(service, MESSAGE_PERSIST, &in->addr);
    struct persistent *client = store_find(&ctx->balance->persistence, &key);

    if (client && still_serves(ctx, service, client) && (restored || !client->is_restored))
        return;
    client = remember(ctx, &key, client, service, in->backend);
    if (!client)
        return;
    client->expires_ms = ctx->now_ms + RTE_MIN(in->remaining_ms, client->timeout_ms);
    client->is_restored = restored;
}

void persistence_release(struct worker_ctx *ctx, const struct message *notice)
{
    struct persistent *client = store_at(&ctx->balance->persistence, notice->ref.slot);

    if (!--client->flows)
        note_change(ctx, client);
    client->expires_ms = ctx->now_ms + client->timeout_ms;
}

void persistence_serve_move(struct worker_ctx *ctx, const struct message *notice)
{
    set_backend(ctx, store_at(&ctx->balance->persistence, notice->ref.slot), notice->id);
}

void persistence_follow(struct worker_ctx *ctx, const struct flow *flow)
{
    struct message notice = {.kind = MESSAGE_MOVE, .id = flow->id, .ref = flow->ref};

    /* If the ring is full, the client's next flow fails likewise, and tells again. */
    if (flow->ref.worker == ctx->worker)
        persistence_serve_move(ctx, &notice);
    else
        message_notify(ctx, flow->ref.worker, &notice);
}

void persistence_expire(struct worker_ctx *ctx)
{
    struct store *store = &ctx->balance->persistence;

    for (unsigned looks = RTE_MIN(store->count, (uint32_t)EXPIRY_LOOKS); looks; looks--) {
        if (ctx->balance->persistence_at >= store->extent)
            ctx->balance->persistence_at = 0;

        struct persistent *client = store_used_at(store, ctx->balance->persistence_at++);

        if (client && has_expired(ctx, client)) {
            ctx->balance->backends[client->backend].clients -= client->backend != ID_NONE;
            store_remove(store, client);
        } else if (client && client->backend != ID_NONE && !has_backend(ctx, client)) {
            /* Before the id can come to mean another backend. */
            set_backend(ctx, client, ID_NONE);
        }
    }
    ctx->counters.persistent_clients = store->count;
}
