/* Sizes every worker's tables, creates its engine, and connects the engines by rings. */
#include "weir/engine/engines.h"

#include <math.h>
#include <stdlib.h>

#include <rte_malloc.h>

#include "weir/base/alloc.h"
#include "weir/engine/ring.h"

#include "engine/conntrack/retired.h"
#include "engine/core/hold_queue.h"
#include "engine/handoff/packet_ring.h"
#include "engine/handoff/stub.h"
#include "engine/nat/block.h"
#include "engine/nat/mapping.h"
#include "engine/nat/pairing.h"
#include "engine/nat/quarantine.h"
#include "engine/nat/quota.h"
#include "engine/output/owed_resets.h"
#include "engine/pipeline/pipeline.h"
#include "engine/sync/sync.h"
#include "engine/synproxy/protect.h"

enum {
    /* TCP, UDP and ping on one public address, all of which one worker keeps. */
    MAPPINGS_OF_AN_ADDRESS = 3 * 65536,
    REF_SLOTS_MAX = (1 << 25) - 1,
    ALLOCATION_OVERHEAD = 1 << 20,
    /* Records that have ended but cannot be used again before the burst is over. */
    RETIRING_RESERVE = 256,
    UNCLAIMING_RESERVE = 8192,
    FLOWS_A_HOST = 4,
    HOSTS_MIN = 4096,
};

struct engines {
    struct engines_setup setup;
    struct random random;
    unsigned features; /* all that were ever provided */
    struct accounts accounts;
    struct quarantine quarantine;
    struct owed_resets *owed_resets;
    struct engine *by_worker[WORKERS_MAX];
};

static unsigned reta_size_of(const struct engines_setup *setup)
{
    return setup->reta_size ? setup->reta_size : RETA_SIZE;
}

/* The worker's share of the RETA, and enough more that an even hash fills the whole table. */
static uint32_t capacity_of(const struct engines_setup *setup, unsigned worker)
{
    unsigned size = reta_size_of(setup);
    unsigned slots = size / setup->workers + (worker < size % setup->workers);
    double share = (double)setup->flows * slots / size;
    double slack = setup->workers == 1 ? 0 : fmin(5 * sqrt(share), 0.9 * share);

    return (uint32_t)ceil(share + slack);
}

static uint32_t host_reserve_of(uint32_t capacity)
{
    return RTE_MIN(capacity / 8 + 64, (uint32_t)HOST_RESERVE_MAX);
}

static uint32_t records_for(const struct engines_setup *setup, uint32_t capacity)
{
    /* Ended records that wait for other workers to read of it. */
    uint32_t unclaiming = setup->workers > 1 ? RTE_MIN(capacity, (uint32_t)UNCLAIMING_RESERVE) : 0;

    return capacity + host_reserve_of(capacity) + RETIRING_RESERVE + unclaiming;
}

static uint32_t stubs_for(const struct engines_setup *setup, uint32_t records)
{
    return setup->workers > 1 ? records : 0;
}

/* For what spans flows, which one worker may keep for all of them. */
static uint32_t shared_capacity_of(const struct engines_setup *setup, uint32_t capacity)
{
    uint64_t all = (uint64_t)records_for(setup, capacity_of(setup, 0)) * setup->workers;

    return RTE_MIN(RTE_MIN(all, (uint64_t)capacity + MAPPINGS_OF_AN_ADDRESS),
                   (uint64_t)REF_SLOTS_MAX);
}

/* An inside host beyond these is served, but neither pinned to its address nor limited. */
static uint32_t hosts_for(uint32_t shared_capacity)
{
    return shared_capacity / FLOWS_A_HOST + HOSTS_MIN;
}

static_assert(REF_SLOTS_MAX / FLOWS_A_HOST + HOSTS_MIN < 1 << PAIRING_BITS, "a flow names any");

static size_t ring_bytes(const struct engines_setup *setup)
{
    return rte_ring_get_memsize_elem(sizeof(struct message), message_ring_size(setup->workers)) +
           rte_ring_get_memsize_elem(sizeof(struct handed_packet),
                                     message_ring_size(setup->workers));
}

/* The journal's marks are read eight at a time. */
static size_t bytes_by_record(uint32_t records)
{
    return RTE_ALIGN_CEIL((size_t)records, sizeof(uint64_t));
}

static size_t table_bytes(const struct engines_setup *setup, unsigned worker, unsigned features)
{
    uint32_t capacity = capacity_of(setup, worker), records = records_for(setup, capacity);
    uint32_t shared = shared_capacity_of(setup, capacity);

    return flow_table_bytes(records, stubs_for(setup, records), features & FEATURE_IPV6) +
           stubs_bytes(stubs_for(setup, records)) + mappings_bytes(shared, features) +
           (features & FEATURE_HOSTS
                ? pairings_bytes(hosts_for(shared)) + quotas_bytes(hosts_for(shared))
                : 0) +
           blocks_bytes(hosts_for(shared), features) + nat_log_bytes(features) +
           retired_bytes(records) + 2 * bytes_by_record(records) +
           persistence_bytes(shared, features) + client_rates_bytes(features) +
           protect_bytes(features) + sync_bytes(records, features);
}

size_t engines_worker_bytes(const struct engines_setup *setup, unsigned features)
{
    return table_bytes(setup, 0, features) + sizeof(struct engine) + sizeof(struct ownership) +
           IDS_MAX * (sizeof(struct account) + sizeof(struct backend_account)) +
           store_bytes(setup->neighbors, STORE_OF(struct hop)) +
           reassembly_bytes(setup->fragments) +
           (quarantine_bytes(setup->flows) + sizeof(struct owed_resets)) / setup->workers +
           (setup->workers - 1) * ring_bytes(setup) + ALLOCATION_OVERHEAD;
}

unsigned engines_worker_mbufs(const struct engines_setup *setup)
{
    /* Rings that are all full at once would mean that every other worker has stalled. */
    unsigned rings = RTE_MIN(setup->workers - 1, 2u) * message_ring_size(setup->workers);

    return HOLD_MAX + setup->fragments + rings + OUTPUT_MAX;
}

static void derive_keys(struct engines *engines, struct engine *engine)
{
    struct random common = {engines->setup.secret, UINT64_MAX / 2};
    struct hash_key cookie_secret = random_key(&common);

    cookie_keys_init(&engine->synproxy.keys, &cookie_secret);
    engine->output.fragment_key = random_key(&common);
    engine->ctx.client_key = random_key(&common);
    output_init(&engine->ctx, &common);
    engine->nat.port_key = random_key(&common);
    engine->ctx.random.key = random_key(&engines->random);
    engine->hops.random = (struct random){engine->ctx.random.key, UINT64_MAX / 2};
}

static bool create_tables(struct engines *engines, struct engine *engine, int socket)
{
    const struct engines_setup *setup = &engines->setup;
    uint32_t capacity = capacity_of(setup, engine->ctx.worker),
             records = records_for(setup, capacity);
    struct ownership *ownership = rte_malloc_socket("ownership", sizeof(*ownership), 0, socket);

    engine->ctx.ownership = ownership;
    engine->ctx.accounts =
        rte_calloc_socket("accounts", IDS_MAX, sizeof(struct account), 0, socket);
    engine->balance.backends =
        rte_calloc_socket("backends", IDS_MAX, sizeof(struct backend_account), 0, socket);
    engine->ctx.journal_marks = rte_zmalloc_socket("marks", bytes_by_record(records), 0, socket);
    engine->ctx.recovered = rte_zmalloc_socket("recovered", bytes_by_record(records), 0, socket);

    if (!ownership || !engine->ctx.accounts || !engine->balance.backends ||
        !engine->ctx.journal_marks || !engine->ctx.recovered)
        return false;
    ownership_init(ownership, setup->workers);
    ownership_narrow(ownership, reta_size_of(setup));
    engine->ctx.counters.flows_capacity = capacity;
    engine->conntrack.host_reserve = host_reserve_of(capacity);
    return flow_table_create(&engine->ctx.flows, records, stubs_for(setup, records), socket,
                             &engines->random) &&
           stubs_create(&engine->handoff.stubs, stubs_for(setup, records), socket) &&
           store_create(&engine->hops.store, setup->neighbors, STORE_OF(struct hop), socket,
                        &engines->random) &&
           retired_create(&engine->ctx, records, socket, &engines->random) &&
           reassembly_create(&engine->output.reassembly, setup->fragments, socket,
                             &engines->random);
}

static void lend_state(struct engine *engine)
{
    struct worker_ctx *ctx = &engine->ctx;

    ctx->handoff = &engine->handoff;
    ctx->hops = &engine->hops;
    ctx->output = &engine->output;
    ctx->balance = &engine->balance;
    ctx->nat = &engine->nat;
    ctx->conntrack = &engine->conntrack;
    ctx->tcp = &engine->tcp;
    ctx->synproxy = &engine->synproxy;
    ctx->review = &engine->review;
    ctx->vrrp = &engine->vrrp;
}

static bool create_engine(struct engines *engines, unsigned worker)
{
    const struct engines_setup *setup = &engines->setup;
    struct engine *engine =
        rte_zmalloc_socket("engine", sizeof(*engine), 0, setup->worker[worker].socket);

    engines->by_worker[worker] = engine;
    if (!engine)
        return false;
    lend_state(engine);
    engine->ctx.worker = worker;
    engine->ctx.workers = setup->workers;
    engine->ctx.offline = setup->offline;
    engine->ctx.mbufs = setup->worker[worker].mbufs;
    engine->ctx.all_accounts = &engines->accounts;
    engine->all_engines = engines->by_worker;
    engine->vrrp.first = &engines->by_worker[0]->vrrp;
    engine->ctx.role = &engine->vrrp.first->role;
    engine->nat.quarantine = engines->quarantine;
    engine->output.owed_resets = engines->owed_resets;
    engine->conntrack.first_ended = WHEEL_NONE;
    engine->handoff.requests_max = message_ring_size(setup->workers) / 4;
    derive_keys(engines, engine);
    holds_init(&engine->ctx.holds);
    if (!create_tables(engines, engine, setup->worker[worker].socket))
        return false;
    hops_init(&engine->ctx);
    engines->accounts.of_worker[worker] = engine->ctx.accounts;
    engines->accounts.of_backends[worker] = engine->balance.backends;
    return true;
}

/* On the reader's node. */
static bool connect_engines(struct engines *engines, unsigned from, unsigned to)
{
    const struct engines_setup *setup = &engines->setup;
    struct peer *writer = &engines->by_worker[from]->handoff.peers[to];
    struct peer *reader = &engines->by_worker[to]->handoff.peers[from];
    unsigned size = message_ring_size(setup->workers);
    int socket = setup->worker[to].socket;

    writer->flows = &engines->by_worker[to]->ctx.flows;
    writer->its_packets_done = &reader->packets_done;
    writer->to = reader->from = ring_create(sizeof(struct message), size, socket);
    writer->packets_to = reader->packets_from =
        ring_create(sizeof(struct handed_packet), size, socket);
    return writer->to && writer->packets_to;
}

static bool no_memory(const struct engines *engines, unsigned features, struct error *error)
{
    return fail(error,
                "no memory for the flow tables, which take %zu MiB for each worker: "
                "lower memory.flows, add workers or reserve more hugepages",
                engines_worker_bytes(&engines->setup, features) >> 20);
}

struct engines *engines_create(const struct engines_setup *setup, struct error *error)
{
    struct engines *engines = xcalloc(1, sizeof(*engines));
    int socket = setup->worker[0].socket;

    engines->owed_resets = rte_zmalloc_socket("owed resets", sizeof(struct owed_resets), 0, socket);

    bool made =
        engines->owed_resets && quarantine_create(&engines->quarantine, setup->flows, socket);

    engines->setup = *setup;
    engines->random.key = setup->secret;
    engines->accounts.workers = setup->workers;
    for (unsigned worker = 0; made && worker < setup->workers; worker++)
        made = create_engine(engines, worker);
    for (unsigned from = 0; from < setup->workers; from++)
        for (unsigned to = 0; made && to < setup->workers; to++)
            made = from == to || connect_engines(engines, from, to);
    if (made && engines_allocate(engines, 0, error))
        return engines;
    no_memory(engines, 0, error);
    engines_free(engines);
    return NULL;
}

static bool allocate(struct engines *engines, struct engine *engine, unsigned features)
{
    int socket = engines->setup.worker[engine->ctx.worker].socket;
    uint32_t shared = shared_capacity_of(&engines->setup, engine->ctx.counters.flows_capacity);

    return (!(features & FEATURE_IPV6) || flow_table_add_ipv6(&engine->ctx.flows, socket)) &&
           mappings_allocate(&engine->ctx, shared, features, socket, &engines->random) &&
           (!(features & FEATURE_HOSTS) ||
            (pairings_allocate(&engine->ctx, hosts_for(shared), socket, &engines->random) &&
             quotas_allocate(&engine->ctx, hosts_for(shared), socket, &engines->random))) &&
           blocks_allocate(&engine->ctx, hosts_for(shared), features, socket, &engines->random) &&
           nat_log_allocate(&engine->ctx, features, socket) &&
           persistence_allocate(&engine->ctx, shared, features, socket, &engines->random) &&
           client_rates_allocate(&engine->ctx, features, socket) &&
           protect_allocate(&engine->ctx, features, socket, &engine->ctx.client_key) &&
           sync_allocate(&engine->ctx, features, socket, &engines->random);
}

bool engines_allocate(struct engines *engines, unsigned features, struct error *error)
{
    features |= engines->features;
    for (unsigned worker = 0; worker < engines->setup.workers; worker++) {
        struct engine *engine = engines->by_worker[worker];

        if (!allocate(engines, engine, features))
            return no_memory(engines, features, error);
        __atomic_store_n(&engine->ctx.counters.memory_bytes,
                         table_bytes(&engines->setup, worker, features), __ATOMIC_RELAXED);
    }
    engines->features = features;
    return true;
}

static void free_engine(struct engine *engine)
{
    for (unsigned from = 0; from < engine->ctx.workers; from++) {
        packets_discard(&engine->handoff, from);
        rte_free(engine->handoff.peers[from].packets_from);
        rte_free(engine->handoff.peers[from].from);
    }
    for (unsigned device = 0; device <= HOST_DEVICE; device++)
        rte_pktmbuf_free_bulk(engine->ctx.outputs[device], engine->ctx.output_counts[device]);
    holds_free(&engine->ctx.holds);
    reassembly_free(&engine->output.reassembly);
    flow_table_free(&engine->ctx.flows);
    rte_free(engine->handoff.stubs.entries);
    store_free(&engine->hops.store);
    store_free(&engine->nat.mappings);
    store_free(&engine->nat.public_ports);
    store_free(&engine->nat.permits);
    store_free(&engine->nat.pairings);
    store_free(&engine->nat.quotas);
    store_free(&engine->nat.blocks);
    store_free(&engine->nat.block_lists);
    rte_free(engine->nat.log.ring);
    store_free(&engine->conntrack.retired);
    store_free(&engine->balance.persistence);
    sync_free(&engine->ctx);
    rte_free(engine->balance.persistence_marks);
    rte_free(engine->balance.rates);
    rte_free(engine->synproxy.servers);
    rte_free(engine->ctx.journal_marks);
    rte_free(engine->ctx.recovered);
    rte_free(engine->ctx.accounts);
    rte_free(engine->balance.backends);
    rte_free((void *)engine->ctx.ownership);
    rte_free(engine);
}

void engines_free(struct engines *engines)
{
    for (unsigned worker = 0; engines && worker < engines->setup.workers; worker++)
        if (engines->by_worker[worker])
            free_engine(engines->by_worker[worker]);
    if (engines) {
        rte_free(engines->quarantine.entries);
        rte_free(engines->owed_resets);
    }
    free(engines);
}

unsigned engines_count(const struct engines *engines)
{
    return engines->setup.workers;
}

struct engine *engines_at(const struct engines *engines, unsigned worker)
{
    return engines->by_worker[worker];
}

const struct accounts *engines_accounts(const struct engines *engines)
{
    return &engines->accounts;
}

int engines_socket(const struct engines *engines, unsigned worker)
{
    return engines->setup.worker[worker].socket;
}
