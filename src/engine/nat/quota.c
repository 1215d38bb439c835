#include "quota.h"

size_t quotas_bytes(uint32_t capacity)
{
    return store_bytes(capacity, sizeof(struct quota));
}

bool quotas_provide(struct engine *engine, uint32_t capacity, int socket, struct random *random)
{
    return store_create(&engine->quotas, capacity, sizeof(struct quota), socket, random);
}

struct quota *quota_find(const struct engine *engine, const struct addr *addr, uint32_t id)
{
    return store_find(&engine->quotas, &(struct store_key){.addr = *addr, .scope = id});
}

struct quota *quota_take(struct engine *engine, const struct addr *addr, uint32_t id)
{
    struct store_key key = {.addr = *addr, .scope = id};
    struct quota *quota = store_find(&engine->quotas, &key);

    if (!quota && (quota = store_add(&engine->quotas, &key)))
        *quota = (struct quota){.key = key};
    if (quota)
        quota->users++;
    return quota;
}

void quota_put(struct engine *engine, struct quota *quota)
{
    if (quota && !--quota->users)
        store_remove(&engine->quotas, quota);
}

bool quota_is_spent(const struct quota *host, const struct nat_rule *rule, bool takes_port)
{
    const struct nat_options *options = &rule->options;

    return host && ((options->host_flows && host->flows >= options->host_flows) ||
                    (takes_port && options->host_ports &&
                     host->ports[0] + host->ports[1] + host->ports[2] >= options->host_ports));
}

/* It stops at zero: the table may have been full when the flow opened. */
static void count(uint32_t *counter, bool was_open, bool is_open)
{
    *counter += is_open - (was_open && *counter);
}

void quota_serve_change(struct engine *engine, const struct message *notice)
{
    const struct tuple *inside = &notice->tuple;
    struct quota *host =
        (notice->before == LEASE_ABSENT ? quota_take(engine, &inside->src, notice->id)
                                        : quota_find(engine, &inside->src, notice->id));
    bool was_open = notice->before < LEASE_CLOSED, is_open = notice->after < LEASE_CLOSED;

    if (!host)
        return;
    count(&host->flows, was_open, is_open);
    count(&host->ports[quota_protocol(inside->protocol)], was_open, is_open);
    if (notice->after == LEASE_ABSENT)
        quota_put(engine, host);
}

enum drop quota_serve(struct engine *engine, struct message *request)
{
    const struct nat_rule *rule = engine_target(engine, request->id)->rule;

    if (!rule)
        return DROP_FLOW_ENDED;
    if (!request->imported &&
        quota_is_spent(quota_find(engine, &request->tuple.src, rule->id), rule, true))
        return DROP_HOST_LIMIT;
    request->before = LEASE_ABSENT;
    if (!request->dry_run)
        quota_serve_change(engine, request);
    request->lease_kind = LEASE_HOST;
    request->lease = (struct lease){0, engine->worker};
    return DROP_NONE;
}
