#include "client.h"

#include <rte_malloc.h>

#include "weir/engine/transfer.h"

#include "service.h"

enum { RATE_SETS = 1 << 16, RATE_WAYS = 4, EXPIRY_LOOKS = 64, NS_PER_MS = 1000000 };

/* One IPv6 subscriber has a whole /64 to send from. */
enum { RATE_IPV6_PREFIX = 64 };

/* A source that owes nothing needs no memory, so a newcomer displaces the one that owes least. */
struct rate_set {
    struct {
        uint64_t tag;
        uint64_t paid_until_ns;
    } ways[RATE_WAYS];
};

struct persistent {
    struct store_key key;
    uint64_t expires_ms; /* counts once it has no flows */
    uint32_t timeout_ms;
    uint32_t backend, flows;
};

size_t clients_bytes(uint32_t capacity, unsigned needs)
{
    return (needs & NEED_PERSISTENCE ? store_bytes(capacity, sizeof(struct persistent)) : 0) +
           (needs & NEED_SOURCE_RATE ? RATE_SETS * sizeof(struct rate_set) : 0);
}

bool clients_provide(struct engine *engine, uint32_t capacity, unsigned needs, int socket,
                     struct random *random)
{
    if (needs & NEED_SOURCE_RATE && !engine->rates) {
        engine->rates = rte_calloc_socket("rates", RATE_SETS, sizeof(struct rate_set), 0, socket);
        if (!engine->rates)
            return false;
    }
    return !(needs & NEED_PERSISTENCE) ||
           store_create(&engine->persistence, capacity, sizeof(struct persistent), socket, random);
}

static struct store_key key_of(const struct service *service, enum message_kind kind,
                               const struct addr *client)
{
    enum family family = addr_family(client);
    unsigned length = kind == MESSAGE_PERSIST ? service->options.persistence.prefix[family]
                      : family == IPV4        ? 32
                                              : RATE_IPV6_PREFIX;

    return (struct store_key){
        .addr = addr_masked(client, length + (family == IPV4 ? IPV4_MAPPED_BITS : 0)),
        .scope = service->id};
}

static uint64_t tag_of(const struct engine *engine, const struct store_key *key)
{
    return siphash(&engine->client_key, key, offsetof(struct store_key, number));
}

unsigned client_owner(const struct engine *engine, const struct service *service,
                      enum message_kind kind, const struct addr *client)
{
    struct store_key key = key_of(service, kind, client);

    return engine->workers == 1 ? 0 : hash_scale(tag_of(engine, &key) >> 32, engine->workers);
}

static uint64_t *debt_of(struct rate_set *set, uint64_t tag)
{
    unsigned least = 0;

    for (unsigned way = 0; way < RATE_WAYS; way++) {
        if (set->ways[way].tag == tag)
            return &set->ways[way].paid_until_ns;
        if (set->ways[way].paid_until_ns < set->ways[least].paid_until_ns)
            least = way;
    }
    set->ways[least].tag = tag;
    set->ways[least].paid_until_ns = 0;
    return &set->ways[least].paid_until_ns;
}

enum drop client_rate_serve(struct engine *engine, const struct message *request)
{
    const struct service *service = engine_target(engine, request->id)->service;

    if (!service || !service->options.source_rate.rate)
        return DROP_NONE;

    const struct source_rate *limit = &service->options.source_rate;
    struct store_key key = key_of(service, MESSAGE_RATE, &request->tuple.src);
    uint64_t tag = tag_of(engine, &key);
    struct rate_set *set = &engine->rates[tag % RATE_SETS], copy = *set;
    uint64_t *paid_until = debt_of(request->rehearsed ? &copy : set, tag);
    uint64_t now = engine->now_ms * NS_PER_MS, cost = 1000ULL * NS_PER_MS / limit->rate;
    /* The clock moves by the millisecond, so a millisecond's worth must fit. */
    uint64_t credit = RTE_MAX(RTE_MAX(limit->burst, 1u) * cost, (uint64_t)NS_PER_MS);
    uint64_t after = RTE_MAX(*paid_until, now) + cost;

    if (after > now + credit)
        return DROP_SOURCE_RATE;
    *paid_until = after;
    return DROP_NONE;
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
           target->backend->eligible;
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

    struct store_key key = key_of(service, MESSAGE_PERSIST, &request->tuple.src);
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
    if (request->rehearsed)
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

    struct store_key key = key_of(service, MESSAGE_PERSIST, &in->addr);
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
