/* What any thread may read: counters, full addresses and revalidation's progress. */
#include "engine/nat/full_address.h"
#include "engine/pipeline/pipeline.h"
#include "engine/synproxy/protect.h"

#define READ(value) __atomic_load_n(&(value), __ATOMIC_RELAXED)

static void add_counters(struct counters *sum, const struct engine *engine)
{
    for (size_t i = 0; i < sizeof(*sum) / sizeof(uint64_t); i++)
        ((uint64_t *)sum)[i] += READ(((const uint64_t *)&engine->ctx.counters)[i]);
}

void engine_counters(const struct engine *engine, struct counters *counters)
{
    *counters = (struct counters){0};
    add_counters(counters, engine);
}

void engines_counters(const struct engines *engines, struct counters *sum)
{
    *sum = (struct counters){0};
    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        add_counters(sum, engines_at(engines, worker));
}

uint64_t counters_dropped(const struct counters *counters)
{
    uint64_t dropped = 0;

    for (unsigned reason = 0; reason < DROP_COUNT; reason++)
        dropped += counters->drops[reason];
    return dropped;
}

struct account engines_account(const struct engines *engines, uint32_t id)
{
    struct account sum = {0};

    for (unsigned worker = 0; worker < engines_count(engines); worker++) {
        const struct account *account = &engines_at(engines, worker)->ctx.accounts[id];

        for (enum side side = ORIGINAL; side < SIDES; side++) {
            sum.traffic[side].packets += READ(account->traffic[side].packets);
            sum.traffic[side].bytes += READ(account->traffic[side].bytes);
        }
        sum.created += READ(account->created);
        sum.flows += READ(account->flows);
        sum.open += READ(account->open);
        sum.half_open += READ(account->half_open);
        sum.parent |= READ(account->parent);
    }
    return sum;
}

uint64_t engines_service_events(const struct engines *engines, uint32_t id,
                                enum service_event event)
{
    uint64_t sum = 0;

    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        sum += READ(engines_at(engines, worker)->ctx.service_events[id][event]);
    return sum;
}

struct backend_account engines_backend_account(const struct engines *engines, uint32_t id)
{
    struct backend_account sum = {.accepted = accounts_accepted(engines_accounts(engines), id)};

    for (unsigned worker = 0; worker < engines_count(engines); worker++) {
        const struct backend_account *account = &engines_at(engines, worker)->balance.backends[id];

        sum.clients += READ(account->clients);
        sum.failures += READ(account->failures);
        if (__atomic_load_n(&account->streak_since, __ATOMIC_ACQUIRE) == sum.accepted &&
            READ(account->streak)) {
            sum.streak += READ(account->streak);
            sum.cause = READ(account->cause);
        }
    }
    return sum;
}

void engines_forget_service(struct engines *engines, uint32_t id)
{
    for (unsigned worker = 0; worker < engines_count(engines); worker++) {
        struct engine *engine = engines_at(engines, worker);
        struct backend_account *backend = &engine->balance.backends[id];

        /* Its last clients are counted out as they are found. */
        backend->failures = backend->streak = 0;
        if (id >= SERVICE_IDS_MAX)
            continue;
        engine->balance.budgets[id] = (struct retry_budget){0};
        memset(engine->ctx.service_events[id], 0, sizeof(engine->ctx.service_events[id]));
        engine->synproxy.services[id] = (struct synproxy_service){0};
        engine->tcp.backend_cookies_until_ms[id] = 0;
    }
}

/* A note may be half rewritten, or older than a reload. */
static void add_flooded(const struct snapshot *snapshot, const struct flood_note *note,
                        struct flooded_servers *by_rule)
{
    struct addr addr = {.halves = {READ(note->addr.halves[0]), READ(note->addr.halves[1])}};
    const struct protect_rule *rule = snapshot_protector(snapshot, &addr);

    if (!rule || rule->synproxy != SYNPROXY_AUTO)
        return;

    struct flooded_servers *flooded = &by_rule[rule - snapshot->protect_rules];

    if (flooded->count < FLOODED_NAMED_MAX)
        flooded->first[flooded->count] = addr;
    flooded->count++;
}

void engines_flooded_servers(const struct engines *engines, const struct snapshot *snapshot,
                             uint64_t now_ms, struct flooded_servers *by_rule)
{
    const struct flood_note *notes[WORKERS_MAX];
    unsigned count = 0;

    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        if (READ(engines_at(engines, worker)->synproxy.floods_until_ms) > now_ms)
            notes[count++] = engines_at(engines, worker)->synproxy.servers->notes;
    /* An address has the same slot at every worker. */
    for (uint32_t slot = 0; count && slot < SERVER_SLOTS; slot++) {
        unsigned at = 0;

        while (at < count && READ(notes[at][slot].until_ms) <= now_ms)
            at++;
        if (at < count)
            add_flooded(snapshot, &notes[at][slot], by_rule);
    }
}

uint64_t engines_firewall_hits(const struct engines *engines, uint16_t id)
{
    uint64_t sum = 0;

    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        sum += READ(engines_at(engines, worker)->ctx.firewall.hits[id]);
    return sum;
}

void engines_forget_firewall_rules(struct engines *engines, const struct snapshot *before,
                                   const struct snapshot *now)
{
    for (uint32_t i = 0; before && before->firewall && i < before->firewall->rule_count; i++) {
        uint16_t id = before->firewall->rules[i].id;

        for (unsigned worker = 0;
             !firewall_rule_name(now->firewall, id) && worker < engines_count(engines); worker++)
            engines_at(engines, worker)->ctx.firewall.hits[id] = 0;
    }
}

unsigned engines_full_addresses(const struct engines *engines, const struct snapshot *snapshot,
                                const struct pool *pool, uint64_t now_ms,
                                struct addr addresses[FULL_ADDRESSES_MAX])
{
    unsigned count = 0;

    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        count = full_addresses_add(&engines_at(engines, worker)->nat, snapshot, pool, now_ms,
                                   addresses, count);
    return count;
}

bool engines_has_reviewed(const struct engines *engines, const struct snapshot *snapshot)
{
    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        if (!review_is_done(&engines_at(engines, worker)->review, snapshot))
            return false;
    return true;
}

uint64_t engines_retired_changes(const struct engines *engines)
{
    uint64_t sum = 0;

    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        sum += READ(engines_at(engines, worker)->conntrack.retired_changes);
    return sum;
}
