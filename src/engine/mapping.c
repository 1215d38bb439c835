#include "mapping.h"

#include "weir/net/keyed_hash.h"
#include "weir/net/rewrite.h"

#include "port_search.h"
#include "quarantine.h"

/* A host's flows and ports under one rule, or the flows of a mapping to one remote address. */
struct tally {
    struct store_key key;
    uint32_t flows, ports;
};

struct mapping {
    struct store_key key; /* the inside endpoint, in the scope of its public address */
    struct public_port *public;
    struct tally *host; /* or NULL */
    uint32_t flows;
    uint32_t rule, pool;
    enum filtering filtering;
};

struct public_port {
    struct store_key key;
    struct mapping *mapping;
};

size_t mappings_bytes(uint32_t capacity, unsigned needs)
{
    size_t mappings = store_bytes(capacity, sizeof(struct mapping)) +
                      store_bytes(capacity, sizeof(struct public_port));

    return (needs & NEED_MAPPINGS ? mappings : 0) +
           (needs & NEED_TALLIES ? store_bytes(2 * capacity, sizeof(struct tally)) : 0);
}

bool mappings_provide(struct engine *engine, uint32_t capacity, unsigned needs, int socket,
                      struct random *random)
{
    if (needs & NEED_TALLIES &&
        !store_create(&engine->tallies, 2 * capacity, sizeof(struct tally), socket, random))
        return false;
    return !(needs & NEED_MAPPINGS) ||
           (store_create(&engine->mappings, capacity, sizeof(struct mapping), socket, random) &&
            store_create(&engine->public_ports, capacity, sizeof(struct public_port), socket,
                         random));
}

/* Only the operator chooses public addresses, so nobody can make two of them agree. */
static uint64_t scope_of(const struct addr *public)
{
    return public->halves[0] * GOLDEN_RATIO_64 ^ public->halves[1];
}

bool mapping_reply_for(const struct nat_rule *rule, const struct tuple *original,
                       struct tuple *reply)
{
    *reply = tuple_reversed(original);
    if (rule->options.nat64)
        reply->src = addr_extract(&rule->options.prefix, &original->dst);

    enum family family = tuple_family(reply);
    uint32_t count = rule->pool->address_count[family];
    /* Unkeyed, so that a host keeps its address over a restart. Neighbors get different ones. */
    uint64_t host =
        be64toh(original->src.halves[1]) + (original->src.halves[0] * GOLDEN_RATIO_64 >> 32);

    if (count)
        reply->dst = rule->pool->addresses[family][count == 1 ? 0 : host % count];
    return count > 0;
}

bool mapping_pairs(const struct nat_rule *rule, const struct tuple *inside,
                   const struct tuple *outside)
{
    struct tuple reply;

    return mapping_reply_for(rule, inside, &reply) && addr_equal(&reply.src, &outside->src) &&
           addr_equal(&reply.dst, &outside->dst);
}

static struct tally *tally_at(struct engine *engine, const struct store_key *key)
{
    struct tally *tally = store_find(&engine->tallies, key);

    if (!tally && (tally = store_add(&engine->tallies, key)))
        tally->flows = tally->ports = 0;
    return tally;
}

static void tally_tidy(struct engine *engine, struct tally *tally)
{
    if (tally && !tally->flows && !tally->ports)
        store_remove(&engine->tallies, tally);
}

static struct store_key permit_key(const struct mapping *mapping, const struct addr *remote)
{
    const struct store_key *public = &mapping->public->key;

    return (struct store_key){*remote, mapping->key.scope, public->number, public->protocol};
}

static bool over_limit(const struct nat_rule *rule, const struct tally *host, bool takes_port)
{
    const struct nat_options *options = &rule->options;

    return host && ((options->host_flows && host->flows >= options->host_flows) ||
                    (takes_port && options->host_ports && host->ports >= options->host_ports));
}

struct public_search {
    struct port_search place;
    const struct engine *engine;
    const struct pool *pool;
    const struct tuple *reply, *inside;
};

static struct store_key public_key(const struct tuple *reply, uint16_t port)
{
    return (struct store_key){.addr = reply->dst, .number = port, .protocol = reply->protocol};
}

static enum vacancy probe(struct port_search *place)
{
    const struct public_search *search = container_of(place, const struct public_search, place);
    struct store_key key = public_key(search->reply, place->port);

    if (search->pool->has_sites &&
        snapshot_reserves(search->engine->snapshot, &key.addr, key.protocol, place->port))
        return VACANCY_TAKEN;
    if (store_find(&search->engine->public_ports, &key))
        return VACANCY_TAKEN;

    struct tuple reply = *search->reply;

    reply.dst_port = htons(place->port);

    uint32_t left_ms = quarantine_left_ms(search->engine, &reply, PORT_OF_MAPPING, search->inside);

    place->rank = rank_of_quarantined(left_ms);
    return left_ms ? VACANCY_LAST_RESORT : VACANCY_FREE;
}

static uint64_t space(const struct port_search *place)
{
    const struct tuple *reply = container_of(place, const struct public_search, place)->reply;
    const uint64_t words[] = {reply->dst.halves[0], reply->dst.halves[1], reply->protocol,
                              place->ports.first};

    return siphash(&(struct hash_key){0}, words, sizeof(words));
}

/* The inside port if it is free; else a random one, likely of the same parity (RFC 4787). */
static int choose_port(struct engine *engine, const struct pool *pool, const struct store_key *key,
                       const struct message *request)
{
    const struct tuple *reply = &request->tuple;
    uint16_t wish = request->kept_port ? request->kept_port - 1 : ntohs(reply->dst_port);
    struct public_search search = {{.address_count = 1,
                                    .ports = pool->ports,
                                    .port = wish,
                                    .takes_last_resort = true,
                                    .probe = probe,
                                    .space = space},
                                   engine,
                                   pool,
                                   reply,
                                   &(struct tuple){.src = key->addr, .src_port = key->number}};

    if (port_range_has(pool->ports, wish) &&
        probe(&search.place) >= (request->kept_port ? VACANCY_LAST_RESORT : VACANCY_FREE))
        return wish;
    if (request->kept_port)
        return -1;
    port_search_randomise(engine, &search.place);
    if ((search.place.port ^ wish) & 1)
        port_search_step(&search.place);
    return port_search_run(engine, &search.place) > VACANCY_TAKEN ? (int)search.place.port : -1;
}

static enum drop create(struct engine *engine, const struct nat_rule *rule,
                        const struct store_key *key, const struct message *request,
                        struct tally *host, struct mapping **created)
{
    int port = choose_port(engine, rule->pool, key, request);

    if (port < 0)
        return DROP_PORTS_EXHAUSTED;

    struct store_key outside = public_key(&request->tuple, port);
    struct mapping *mapping = store_add(&engine->mappings, key);
    struct public_port *public = mapping ? store_add(&engine->public_ports, &outside) : NULL;

    if (!public) {
        if (mapping)
            store_remove(&engine->mappings, mapping);
        return DROP_FLOW_TABLE_FULL;
    }
    *mapping =
        (struct mapping){*key, public, host, 0, rule->id, rule->pool->id, rule->options.filtering};
    public->mapping = *created = mapping;
    if (host)
        host->ports++;
    engine->accounts[mapping->pool].flows++;
    engine->counters.mappings++;
    return DROP_NONE;
}

static void mapping_tidy(struct engine *engine, struct mapping *mapping)
{
    if (mapping->flows)
        return;
    if (mapping->host)
        mapping->host->ports--;
    tally_tidy(engine, mapping->host);
    engine->accounts[mapping->pool].flows--;
    engine->counters.mappings--;
    store_remove(&engine->public_ports, mapping->public);
    store_remove(&engine->mappings, mapping);
}

static void grant(const struct engine *engine, struct message *request, enum lease_kind kind,
                  uint32_t slot)
{
    request->lease_kind = kind;
    request->lease = (struct lease){slot, engine->worker};
}

static enum drop join(struct engine *engine, struct mapping *mapping, const struct addr *remote,
                      struct message *request)
{
    if (mapping->filtering == FILTERING_ADDRESS_DEPENDENT) {
        struct store_key key = permit_key(mapping, remote);
        struct tally *permit = tally_at(engine, &key);

        if (!permit) {
            mapping_tidy(engine, mapping);
            return DROP_FLOW_TABLE_FULL;
        }
        permit->flows++;
    }
    mapping->flows++;
    if (mapping->host)
        mapping->host->flows++;
    grant(engine, request, LEASE_MAPPING, store_slot(&engine->mappings, mapping));
    return DROP_NONE;
}

/* For a flow that needs a new port: a new mapping, or with `key` NULL, one of its own. */
static enum drop take_port(struct engine *engine, const struct nat_rule *rule,
                           const struct addr *inside, const struct store_key *key,
                           struct message *request, struct mapping **mapping)
{
    bool limited = rule->options.host_flows || rule->options.host_ports;
    struct tally *host =
        limited ? tally_at(engine, &(struct store_key){.addr = *inside, .scope = rule->id}) : NULL;
    enum drop verdict = DROP_NONE;

    if (limited && !host)
        return DROP_FLOW_TABLE_FULL;
    if (over_limit(rule, host, true)) {
        verdict = DROP_HOST_LIMIT;
    } else if (key) {
        verdict = create(engine, rule, key, request, host, mapping);
    } else if (host) {
        host->flows++;
        host->ports++;
        grant(engine, request, LEASE_HOST, store_slot(&engine->tallies, host));
    }
    tally_tidy(engine, host);
    return verdict;
}

enum drop mapping_serve_out(struct engine *engine, struct message *request)
{
    const struct nat_rule *rule = engine_target(engine, request->id)->rule;
    struct tuple original = request->tuple, *reply = &request->tuple;

    /* The two workers' snapshots differ for a moment during a reload. */
    if (!rule || !mapping_reply_for(rule, &original, reply) ||
        mapping_owner(engine, &reply->dst) != engine->worker)
        return DROP_FLOW_ENDED;
    if (rule->options.mapping == MAPPING_PER_DESTINATION)
        return take_port(engine, rule, &original.src, NULL, request, NULL);

    struct store_key key = {original.src, scope_of(&reply->dst), original.src_port,
                            original.protocol};
    struct mapping *mapping = store_find(&engine->mappings, &key);
    enum drop verdict = !mapping ? take_port(engine, rule, &original.src, &key, request, &mapping)
                        : over_limit(rule, mapping->host, false) ? DROP_HOST_LIMIT
                                                                 : DROP_NONE;

    if (verdict != DROP_NONE)
        return verdict;
    if (request->kept_port && request->kept_port != (int32_t)mapping->public->key.number + 1)
        return DROP_TUPLE_IN_USE;
    if (!request->rehearsed)
        mapping->rule = rule->id;
    reply->dst_port = htons(mapping->public->key.number);
    return join(engine, mapping, &reply->src, request);
}

static bool lets_in(const struct engine *engine, const struct mapping *mapping,
                    const struct nat_rule *rule, const struct addr *remote)
{
    struct store_key key = permit_key(mapping, remote);
    /* A reload tightens the filter at once, but loosens it only for new mappings. */
    enum filtering filtering = RTE_MIN(mapping->filtering, rule->options.filtering);

    return filtering == FILTERING_ENDPOINT_INDEPENDENT ||
           (filtering == FILTERING_ADDRESS_DEPENDENT && store_find(&engine->tallies, &key));
}

enum drop mapping_serve_in(struct engine *engine, struct message *request)
{
    struct tuple original = request->tuple;
    struct store_key key = public_key(&original, ntohs(original.dst_port));
    const struct public_port *public = store_find(&engine->public_ports, &key);
    struct mapping *mapping = public ? public->mapping : NULL;
    const struct nat_rule *rule = mapping ? engine_target(engine, mapping->rule)->rule : NULL;

    if (!rule || !lets_in(engine, mapping, rule, &original.src) ||
        rule->options.nat64 != (addr_family(&mapping->key.addr) != tuple_family(&original)))
        return DROP_FILTERED;
    if (over_limit(rule, mapping->host, false))
        return DROP_HOST_LIMIT;
    request->id = rule->id;
    request->tuple = (struct tuple){
        .src = mapping->key.addr,
        .dst =
            rule->options.nat64 ? addr_embed(&rule->options.prefix, &original.src) : original.src,
        .src_port = mapping->key.number,
        .dst_port = original.src_port,
        .protocol = original.protocol,
    };
    return join(engine, mapping, &original.src, request);
}

void mapping_release(struct engine *engine, const struct message *notice)
{
    if (notice->lease_kind == LEASE_HOST) {
        struct tally *host = store_at(&engine->tallies, notice->lease.slot);

        host->flows--;
        host->ports--;
        tally_tidy(engine, host);
        return;
    }

    struct mapping *mapping = store_at(&engine->mappings, notice->lease.slot);

    if (mapping->filtering == FILTERING_ADDRESS_DEPENDENT) {
        struct store_key key = permit_key(mapping, &notice->tuple.src);
        struct tally *permit = store_find(&engine->tallies, &key);

        permit->flows--;
        tally_tidy(engine, permit);
    }
    if (mapping->host)
        mapping->host->flows--;
    mapping->flows--;
    mapping_tidy(engine, mapping);
}
