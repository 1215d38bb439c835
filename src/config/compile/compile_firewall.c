/* The firewall's rules, the ids of their counters, and the backends that they can tell apart. */
#include <string.h>

#include "weir/base/alloc.h"

#include "compile_private.h"
#include "firewall_index.h"

/* By name, since a reload may give a port another index. */
static void absorb_ports(uint64_t *digest, const struct config *config, const uint32_t *ports,
                         size_t count)
{
    absorb(digest, &count, sizeof(count));
    for (size_t i = 0; i < count; i++)
        absorb(digest, config->ports.items[ports[i]].name,
               strlen(config->ports.items[ports[i]].name));
}

static uint64_t digest_of(const struct config *config, const struct config_firewall_rule *rule)
{
    uint64_t digest = 0;

    absorb_ports(&digest, config, rule->from.items, rule->from.count);
    absorb_ports(&digest, config, rule->to.items, rule->to.count);
    absorb_prefixes(&digest, rule->source.items, rule->source.count);
    absorb_prefixes(&digest, rule->destination.items, rule->destination.count);
    absorb(&digest, rule->allow.items, rule->allow.count * sizeof(struct traffic_kind));
    absorb(&digest, rule->deny.items, rule->deny.count * sizeof(struct traffic_kind));
    return digest;
}

static void compile_rules(struct compilation *c, struct firewall *firewall)
{
    const struct config *config = c->config;

    firewall->rule_count = config->firewall.count;
    firewall->rules = own_block(c, xcalloc(firewall->rule_count, sizeof(struct firewall_rule)));
    for (size_t i = 0; i < config->ports.count; i++)
        absorb(&firewall->digest, config->ports.items[i].name, strlen(config->ports.items[i].name));
    for (uint32_t i = 0; i < firewall->rule_count; i++) {
        const struct config_firewall_rule *source = &config->firewall.items[i];
        uint64_t digest = digest_of(config, source);

        absorb(&firewall->digest, &digest, sizeof(digest));
        firewall->rules[i] = (struct firewall_rule){
            .name = own_block(c, source->name ? xstrdup(source->name) : xasprintf("%u", i + 1)),
            .key = source->name ? key_of_name(source->name, 0).addr
                                : (struct addr){.halves = {digest}},
            .allows = source->allow.count,
            .names_source = source->source.count};
    }
}

/* A rule keeps its id if it keeps its name, or without one, all that it says. */
static void assign_ids(struct firewall *firewall, const struct firewall *previous)
{
    struct key_map ids = key_map_create(previous->rule_count);
    uint32_t unused = 1;

    for (uint32_t i = 0; i < previous->rule_count; i++)
        key_map_add(&ids, (struct key){.addr = previous->rules[i].key}, previous->rules[i].id);
    for (uint32_t i = 0; i < firewall->rule_count; i++) {
        uint32_t id = key_map_find(&ids, (struct key){.addr = firewall->rules[i].key});

        if (id == INDEX_NONE || firewall->by_id[id]) {
            while (previous->by_id[unused])
                unused++;
            id = unused++;
        }
        firewall->rules[i].id = id;
        firewall->by_id[id] = &firewall->rules[i];
    }
    key_map_free(&ids);
}

static void sample_backends(struct compilation *c, struct service *service)
{
    struct key_map seen = key_map_create(service->backend_count);
    LIST(struct endpoint) samples = {0};

    for (uint32_t i = 0; i < service->backend_count; i++) {
        struct endpoint endpoint = service->backends[i].options.endpoint;
        const struct route *route = snapshot_route(c->snapshot, &endpoint.addr);
        struct addr class = {
            .words = {firewall_destination_class(c->snapshot->firewall, &endpoint.addr),
                      route ? route->port : PORT_NONE, snapshot_owns(c->snapshot, &endpoint.addr),
                      addr_family(&endpoint.addr)}};

        /* Learned routes may part any two backends later. */
        if (c->config->kernel_routes.table && !(route && addr_is_unset(&route->via)))
            class = endpoint.addr;
        if (key_map_add(&seen, (struct key){class, endpoint.port}, i) == i)
            *APPEND(samples) = endpoint;
    }
    service->firewall_samples = own_block(c, samples.items);
    service->firewall_sample_count = samples.count;
    key_map_free(&seen);
}

void compile_firewall(struct compilation *c)
{
    static struct firewall none;
    const struct firewall *previous = c->previous->firewall ? c->previous->firewall : &none;

    if (!c->config->firewall.count)
        return;

    struct firewall *firewall = own_block(c, xcalloc(1, sizeof(*firewall)));

    compile_rules(c, firewall);
    assign_ids(firewall, previous);
    if (previous->index && previous->digest == firewall->digest)
        (firewall->index = previous->index)->references++;
    else
        firewall->index = firewall_index_build(c->config);
    c->snapshot->firewall = firewall;
    for (uint32_t i = 0; i < c->snapshot->service_count; i++)
        sample_backends(c, &c->snapshot->services[i]);
}
