#include "weir/engine/engines.h"

#include <math.h>
#include <stdlib.h>

#include <rte_malloc.h>

#include "weir/base/alloc.h"
#include "weir/engine/ring.h"

#include "engine/balance/client.h"
#include "engine/conntrack/retired.h"
#include "engine/core/hold_queue.h"
#include "engine/nat/quarantine.h"
#include "engine/neighbor/nexthop.h"
#include "engine/output/reassembly.h"
#include "engine/snat/mapping.h"
#include "engine/snat/pairing.h"
#include "engine/snat/quota.h"
#include "engine/sync/sync.h"

enum {
    /* TCP, UDP and ping on one public address, all of which one worker keeps. */
    MAPPINGS_OF_AN_ADDRESS = 3 * 65536,
    LEASE_SLOTS_MAX = (1 << 25) - 1,
    ALLOCATION_OVERHEAD = 1 << 20,
    FLOWS_A_HOST = 4,
    HOSTS_MIN = 4096,
};

struct crew {
    struct crew_setup setup;
    struct random random;
    unsigned needs; /* all that were ever provided */
    struct accounts accounts;
    struct quarantine quarantine;
    struct engine *engines[WORKERS_MAX];
};

static unsigned reta_size_of(const struct crew_setup *setup)
{
    return setup->reta_size ? setup->reta_size : RETA_SIZE;
}

/* The worker's share of the RETA, and enough more that an even hash fills the whole table. */
static uint32_t capacity_of(const struct crew_setup *setup, unsigned worker)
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

static uint32_t records_for(uint32_t capacity)
{
    return capacity + host_reserve_of(capacity) + RETIRING_RESERVE;
}

/* For what spans flows, which one worker may keep for all of them. */
static uint32_t shared_capacity_of(const struct crew_setup *setup, uint32_t capacity)
{
    uint64_t all = (uint64_t)records_for(capacity_of(setup, 0)) * setup->workers;

    return RTE_MIN(RTE_MIN(all, (uint64_t)capacity + MAPPINGS_OF_AN_ADDRESS),
                   (uint64_t)LEASE_SLOTS_MAX);
}

/* An inside host beyond these is served, but neither pinned to its address nor limited. */
static uint32_t hosts_for(uint32_t shared_capacity)
{
    return shared_capacity / FLOWS_A_HOST + HOSTS_MIN;
}

static_assert(LEASE_SLOTS_MAX / FLOWS_A_HOST + HOSTS_MIN < 1 << PAIRING_BITS, "a flow names any");

static size_t ring_bytes(const struct crew_setup *setup)
{
    return rte_ring_get_memsize_elem(sizeof(struct message), mail_ring_size(setup->workers));
}

static size_t table_bytes(const struct crew_setup *setup, unsigned worker, unsigned needs)
{
    uint32_t capacity = capacity_of(setup, worker), records = records_for(capacity);
    uint32_t shared = shared_capacity_of(setup, capacity);

    return flow_table_bytes(records, needs & NEED_IPV6) +
           (setup->workers > 1 ? index_bytes(records) : 0) + mappings_bytes(shared, needs) +
           (needs & NEED_HOSTS ? pairings_bytes(hosts_for(shared)) + quotas_bytes(hosts_for(shared))
                               : 0) +
           retired_bytes(records) + persistence_bytes(shared, needs) + client_rates_bytes(needs) +
           sharing_bytes(records, needs);
}

size_t crew_worker_bytes(const struct crew_setup *setup, unsigned needs)
{
    return table_bytes(setup, 0, needs) + sizeof(struct engine) + sizeof(struct ownership) +
           IDS_MAX * sizeof(struct account) + SERVICE_IDS_MAX * sizeof(struct service_state) +
           store_bytes(setup->neighbors, sizeof(struct hop)) + reassembly_bytes(setup->fragments) +
           quarantine_bytes(setup->flows) / setup->workers +
           (setup->workers - 1) * ring_bytes(setup) + ALLOCATION_OVERHEAD;
}

unsigned crew_worker_mbufs(const struct crew_setup *setup)
{
    /* Rings that are all full at once would mean that every other worker has stalled. */
    unsigned rings = RTE_MIN(setup->workers - 1, 2u) * mail_ring_size(setup->workers);

    return HOLD_MAX + setup->fragments + rings + OUTPUT_MAX;
}

static struct hash_key next_key(struct random *random)
{
    struct hash_key key;

    for (size_t i = 0; i < ARRAY_SIZE(key.words); i++)
        key.words[i] = random_next(random);
    return key;
}

static void derive_keys(struct crew *crew, struct engine *engine)
{
    struct random common = {crew->setup.secret, UINT64_MAX / 2};
    struct hash_key cookie_secret = next_key(&common);

    cookie_keys_init(&engine->cookie_keys, &cookie_secret);
    engine->fragment_key = next_key(&common);
    engine->client_key = next_key(&common);
    engine->random.key = next_key(&crew->random);
}

static bool create_tables(struct crew *crew, struct engine *engine, int socket)
{
    const struct crew_setup *setup = &crew->setup;
    uint32_t capacity = capacity_of(setup, engine->worker);
    struct ownership *ownership = rte_malloc_socket("ownership", sizeof(*ownership), 0, socket);

    engine->ownership = ownership;
    engine->accounts = rte_calloc_socket("accounts", IDS_MAX, sizeof(struct account), 0, socket);
    engine->services =
        rte_calloc_socket("services", SERVICE_IDS_MAX, sizeof(struct service_state), 0, socket);
    if (!ownership || !engine->accounts || !engine->services)
        return false;
    ownership_init(ownership, setup->workers);
    ownership_narrow(ownership, reta_size_of(setup));
    engine->counters.flows_capacity = capacity;
    engine->host_reserve = host_reserve_of(capacity);
    return flow_table_create(&engine->flows, records_for(capacity), socket, &crew->random) &&
           store_create(&engine->hops.store, setup->neighbors, sizeof(struct hop), socket,
                        &crew->random) &&
           retired_create(engine, records_for(capacity), socket, &crew->random) &&
           reassembly_create(&engine->reassembly, setup->fragments, socket, &crew->random);
}

static bool create_engine(struct crew *crew, unsigned worker)
{
    const struct crew_setup *setup = &crew->setup;
    struct engine *engine =
        rte_zmalloc_socket("engine", sizeof(*engine), 0, setup->worker[worker].socket);

    crew->engines[worker] = engine;
    if (!engine)
        return false;
    engine->actual = engine;
    engine->worker = worker;
    engine->workers = setup->workers;
    engine->offline = setup->offline;
    engine->mbufs = setup->worker[worker].mbufs;
    engine->all_accounts = &crew->accounts;
    engine->all_engines = crew->engines;
    engine->quarantine = crew->quarantine;
    engine->first_retired = WHEEL_NONE;
    engine->requests_max = mail_ring_size(setup->workers) / 4;
    derive_keys(crew, engine);
    holds_init(&engine->holds);
    if (!create_tables(crew, engine, setup->worker[worker].socket))
        return false;
    hops_init(engine);
    crew->accounts.of_worker[worker] = engine->accounts;
    return true;
}

/* On the reader's node. */
static bool connect_engines(struct crew *crew, unsigned from, unsigned to)
{
    const struct crew_setup *setup = &crew->setup;
    struct rte_ring *ring = ring_create(sizeof(struct message), mail_ring_size(setup->workers),
                                        setup->worker[to].socket);

    crew->engines[from]->peers[to].to = crew->engines[to]->peers[from].from = ring;
    return ring != NULL;
}

static bool no_memory(const struct crew *crew, unsigned needs, struct error *error)
{
    return fail(error,
                "no memory for the flow tables, which take %zu MiB for each worker: "
                "lower memory.flows, add workers or reserve more hugepages",
                crew_worker_bytes(&crew->setup, needs) >> 20);
}

struct crew *crew_create(const struct crew_setup *setup, struct error *error)
{
    struct crew *crew = xcalloc(1, sizeof(*crew));
    bool made = quarantine_create(&crew->quarantine, setup->flows, setup->worker[0].socket);

    crew->setup = *setup;
    crew->random.key = setup->secret;
    crew->accounts.workers = setup->workers;
    for (unsigned worker = 0; made && worker < setup->workers; worker++)
        made = create_engine(crew, worker);
    for (unsigned from = 0; from < setup->workers; from++)
        for (unsigned to = 0; made && to < setup->workers; to++)
            made = from == to || connect_engines(crew, from, to);
    if (made && crew_provide(crew, 0, error))
        return crew;
    no_memory(crew, 0, error);
    crew_free(crew);
    return NULL;
}

static bool provide(struct crew *crew, struct engine *engine, unsigned needs)
{
    int socket = crew->setup.worker[engine->worker].socket;
    uint32_t shared = shared_capacity_of(&crew->setup, engine->counters.flows_capacity);

    return (!(needs & NEED_IPV6) || flow_table_add_ipv6(&engine->flows, socket)) &&
           (crew->setup.workers == 1 ||
            index_create(&engine->stubs, engine->flows.size, socket, &crew->random)) &&
           mappings_provide(engine, shared, needs, socket, &crew->random) &&
           (!(needs & NEED_HOSTS) ||
            (pairings_provide(engine, hosts_for(shared), socket, &crew->random) &&
             quotas_provide(engine, hosts_for(shared), socket, &crew->random))) &&
           persistence_provide(engine, shared, needs, socket, &crew->random) &&
           client_rates_provide(engine, needs, socket) &&
           sharing_provide(engine, needs, socket, &crew->random);
}

bool crew_provide(struct crew *crew, unsigned needs, struct error *error)
{
    needs |= crew->needs;
    for (unsigned worker = 0; worker < crew->setup.workers; worker++) {
        struct engine *engine = crew->engines[worker];

        if (!provide(crew, engine, needs))
            return no_memory(crew, needs, error);
        __atomic_store_n(&engine->counters.memory_bytes, table_bytes(&crew->setup, worker, needs),
                         __ATOMIC_RELAXED);
    }
    crew->needs = needs;
    return true;
}

static void free_engine(struct engine *engine)
{
    mail_discard(engine);
    for (unsigned from = 0; from < engine->workers; from++)
        rte_free(engine->peers[from].from);
    for (unsigned device = 0; device <= HOST_DEVICE; device++)
        rte_pktmbuf_free_bulk(engine->outputs[device], engine->output_counts[device]);
    holds_free(&engine->holds);
    reassembly_free(&engine->reassembly);
    flow_table_free(&engine->flows);
    index_free(&engine->stubs);
    store_free(&engine->hops.store);
    store_free(&engine->mappings);
    store_free(&engine->public_ports);
    store_free(&engine->permits);
    store_free(&engine->pairings);
    store_free(&engine->quotas);
    store_free(&engine->retired);
    store_free(&engine->persistence);
    sharing_free(engine->sharing);
    rte_free(engine->rates);
    rte_free(engine->services);
    rte_free(engine->accounts);
    rte_free((void *)engine->ownership);
    rte_free(engine);
}

void crew_free(struct crew *crew)
{
    for (unsigned worker = 0; crew && worker < crew->setup.workers; worker++)
        if (crew->engines[worker])
            free_engine(crew->engines[worker]);
    if (crew)
        rte_free(crew->quarantine.entries);
    free(crew);
}

unsigned crew_size(const struct crew *crew)
{
    return crew->setup.workers;
}

struct engine *crew_engine(const struct crew *crew, unsigned worker)
{
    return crew->engines[worker];
}

const struct accounts *crew_accounts(const struct crew *crew)
{
    return &crew->accounts;
}

int crew_socket(const struct crew *crew, unsigned worker)
{
    return crew->setup.worker[worker].socket;
}
