/* Writes the metrics of the node, and then those of each id. */
#include "prometheus.h"

#include <inttypes.h>
#include <stdlib.h>

#include <rte_cycles.h>

#include "weir/base/alloc.h"
#include "weir/cluster/cluster.h"
#include "weir/engine/addresses.h"
#include "weir/engine/inspect.h"
#include "weir/engine/nat_log.h"
#include "weir/engine/replication.h"
#include "weir/policy/routes.h"

#include "control/dns/dns.h"
#include "control/events/nat_log.h"
#include "control/ha/pair.h"
#include "control/health/history.h"
#include "control/health/paths.h"
#include "control/persist/state_file.h"
#include "control/routes/kernel_routes.h"
#include "control/state/flooded.h"
#include "metric_table.h"

enum { IDS_A_STEP = 256 };

/* A metric's lines must stand together, so each gathers in a buffer of its own. */
struct prometheus {
    struct evbuffer *lines[METRIC_COUNT];
    /* Ids outlive reloads, so a change between two steps repeats and skips nothing that stays. */
    uint32_t next_id;
};

static const struct {
    const char *name, *type, *help;
} metrics[] = {
#define X(id, name, type, help) {"weir_" name, #type, help},
    METRICS(X)
#undef X
};

struct labels {
    char text[1024];
};

/* `outer` may be NULL. Names are far shorter than the room here. */
static struct labels with(const struct labels *outer, const char *name, const char *value)
{
    struct labels labels;
    char *at = outer ? stpcpy(stpcpy(labels.text, outer->text), ",") : labels.text;

    at = stpcpy(stpcpy(at, name), "=\"");
    for (; *value && at < labels.text + sizeof(labels.text) * 3 / 4; value++) {
        if (strchr("\\\"\n", *value))
            *at++ = '\\';
        *at++ = (char)(*value == '\n' ? 'n' : *value);
    }
    stpcpy(at, "\"");
    return labels;
}

static void put(struct prometheus *page, enum metric metric, const struct labels *labels,
                uint64_t value)
{
    evbuffer_add_printf(page->lines[metric], labels ? "%s{%s} %" PRIu64 "\n" : "%s%s %" PRIu64 "\n",
                        metrics[metric].name, labels ? labels->text : "", value);
}

static void put_with(struct prometheus *page, enum metric metric, const struct labels *outer,
                     const char *name, const char *text, uint64_t value)
{
    struct labels labels = with(outer, name, text);

    put(page, metric, &labels, value);
}

static void put_totals(struct prometheus *page, const struct engines *engines)
{
    struct counters sum;

    engines_counters(engines, &sum);
    put_with(page, METRIC_BUILD, NULL, "version", WEIR_VERSION, 1);
    put(page, METRIC_RECEIVED, NULL, sum.received);
    put(page, METRIC_GENERATED, NULL, sum.generated);
    put(page, METRIC_SENT, NULL, sum.sent);
    put(page, METRIC_CONSUMED, NULL, sum.consumed);
    put(page, METRIC_HELD, NULL, sum.held);
    for (enum drop reason = 0; reason < DROP_COUNT; reason++)
        put_with(page, METRIC_DROPS, NULL, "reason", drop_name(reason), sum.drops[reason]);
    put(page, METRIC_FLOWS, NULL, sum.flows_active);
    put(page, METRIC_FLOWS_CLOSED, NULL, sum.flows_closed);
    put(page, METRIC_FLOWS_CAPACITY, NULL, sum.flows_capacity);
    put(page, METRIC_FLOWS_CREATED, NULL, sum.flows_created);
    put(page, METRIC_FLOWS_EXPIRED, NULL, sum.flows_expired);
    put(page, METRIC_FLOWS_EVICTED, NULL, sum.flows_evicted);
    put(page, METRIC_FLOWS_MEMORY, NULL, sum.memory_bytes);
    put(page, METRIC_MAPPINGS, NULL, sum.mappings);
    put(page, METRIC_PORT_BLOCKS, NULL, sum.port_blocks);
    put(page, METRIC_PERSISTENT, NULL, sum.persistent_clients);
}

static void put_state_file(struct prometheus *page, const struct state_file *file)
{
    struct state_file_status status;

    if (!state_file_status(file, &status))
        return;
    put(page, METRIC_STATE_BYTES, NULL, status.bytes);
    evbuffer_add_printf(page->lines[METRIC_STATE_LAG], "%s %.3f\n", metrics[METRIC_STATE_LAG].name,
                        status.lag_ms / 1e3);
    put(page, METRIC_STATE_ERRORS, NULL, status.errors);
    put(page, METRIC_STATE_DELAYS, NULL, status.delays);
}

static void put_nat_log(struct prometheus *page, const struct running *running)
{
    struct natlog_status status;

    if (!nat_log_status(running->nat_log, &status))
        return;
    put(page, METRIC_NAT_LOG_RECORDS, NULL, status.records);
    put(page, METRIC_NAT_LOG_LOST, NULL, engines_nat_records_lost(running->engines));
    put_with(page, METRIC_NAT_LOG_ERRORS, NULL, "to", "file", status.file_errors);
    put_with(page, METRIC_NAT_LOG_ERRORS, NULL, "to", "ipfix", status.ipfix_errors);
    put(page, METRIC_NAT_LOG_BACKLOG, NULL, status.backlog_bytes);
}

static void put_worker(struct prometheus *page, const struct running *running, unsigned worker)
{
    struct worker_status status;
    struct counters counters;
    char number[16];

    snprintf(number, sizeof(number), "%u", worker);
    dataplane_worker_status(running->dataplane, worker, &status);
    engine_counters(engines_at(running->engines, worker), &counters);

    struct labels labels = with(NULL, "worker", number);

    evbuffer_add_printf(page->lines[METRIC_WORKER_BUSY], "%s{%s} %.6f\n",
                        metrics[METRIC_WORKER_BUSY].name, labels.text,
                        (double)status.busy_cycles / (double)rte_get_tsc_hz());
    put(page, METRIC_WORKER_RECEIVED, &labels, counters.received);
    put(page, METRIC_WORKER_HANDED_OFF, &labels, counters.handed_off);
    put(page, METRIC_WORKER_FLOWS, &labels, counters.flows_active);
}

static void put_device(struct prometheus *page, const struct running *running, unsigned device)
{
    const struct snapshot *snapshot = running->snapshot;
    struct labels labels = with(NULL, "port", snapshot->ports[snapshot->devices[device].port].name);
    struct device_status status;

    dataplane_device_status(running->dataplane, device, &status);
    put(page, METRIC_PORT_UP, &labels, status.link_up);
    put(page, METRIC_RX_PACKETS, &labels, status.rx_packets);
    put(page, METRIC_RX_BYTES, &labels, status.rx_bytes);
    put(page, METRIC_RX_MISSED, &labels, status.rx_missed);
    put(page, METRIC_RX_NO_BUFFER, &labels, status.rx_no_buffer);
    put(page, METRIC_RX_ERRORS, &labels, status.rx_errors);
    put(page, METRIC_TX_PACKETS, &labels, status.tx_packets);
    put(page, METRIC_TX_BYTES, &labels, status.tx_bytes);
    put(page, METRIC_TX_ERRORS, &labels, status.tx_errors);
    put(page, METRIC_RSS_CHECKED, &labels, status.rss_checked);
    put(page, METRIC_RSS_MISPLACED, &labels, status.rss_misplaced);
}

static void put_pool(struct prometheus *page, const struct running *running,
                     const struct pool *pool)
{
    const struct engines *engines = running->engines;
    struct labels labels = with(NULL, "pool", pool->name);
    struct addr full[FULL_ADDRESSES_MAX];
    unsigned count = engines_full_addresses(engines, running->snapshot, pool,
                                            dataplane_now_ms(running->dataplane), full);

    for (unsigned i = 0; i < count; i++)
        put_with(page, METRIC_POOL_FULL, &labels, "address", addr_text(&full[i]).text, 1);
    put(page, METRIC_POOL_FULL_COUNT, &labels, count);
    put(page, METRIC_POOL_USED, &labels, engines_account(engines, pool->id).flows);
    put(page, METRIC_POOL_SIZE, &labels, pool->size);
}

/* `open` is the first of one kind's USAGE_METRICS. With no traffic given, it is the account's. */
static void put_usage(struct prometheus *page, enum metric open, const struct labels *labels,
                      const struct account *account, const struct traffic_sum *traffic)
{
    static const char *const directions[SIDES] = {"in", "out"};
    enum metric shift = open - METRIC_RULE_OPEN;
    struct traffic_sum own = {0};

    traffic_add(&own, account);
    traffic = traffic ? traffic : &own;
    put(page, open, labels, account->open);
    put(page, METRIC_RULE_CREATED + shift, labels, account->created);
    for (enum side side = ORIGINAL; side < SIDES; side++) {
        struct labels way = with(labels, "direction", directions[side]);

        put(page, METRIC_RULE_PACKETS + shift, &way, traffic->packets[side]);
        put(page, METRIC_RULE_BYTES + shift, &way, traffic->bytes[side]);
    }
}

static void put_service(struct prometheus *page, const struct running *running,
                        const struct service *service)
{
    struct labels labels = with(NULL, "service", service->name);
    struct account account = engines_account(running->engines, service->id);
    struct traffic_sum traffic = registry_traffic(running->registry, running->engines, service);
    uint64_t eligible = 0, unreachable = 0;

    for (uint32_t i = 0; i < service->backend_count; i++) {
        eligible += running->snapshot->statuses[service->backends[i].id].eligible;
        unreachable += running->runtime->backends[service->backends[i].id].verdict.unreachable;
    }
    put_usage(page, METRIC_SERVICE_OPEN, &labels, &account, &traffic);
    put(page, METRIC_SERVICE_HALF_OPEN, &labels, account.half_open);
    put(page, METRIC_SERVICE_ELIGIBLE, &labels, eligible);
    put(page, METRIC_SERVICE_UNREACHABLE, &labels, unreachable);
    put(page, METRIC_SERVICE_PROXYING, &labels, service_is_proxying(running->snapshot, service));
#define X(event, name)                                            \
    put_with(page, METRIC_SERVICE_EVENTS, &labels, "event", name, \
             engines_service_events(running->engines, service->id, SERVICE_EVENT_##event));
    SERVICE_EVENTS(X)
#undef X
}

static void put_history(struct prometheus *page, const struct labels *labels,
                        struct backend_report report)
{
    put(page, METRIC_BACKEND_DOWNS, labels, report.downs);
    if (report.works)
        return;

    struct labels state = with(labels, "state", report.state);

    put_with(page, METRIC_BACKEND_DOWN_SINCE, &state, "cause", report.cause,
             report.since_ms / 1000);
}

static void put_backend(struct prometheus *page, const struct running *running,
                        const struct service *service, const struct backend *backend)
{
    struct labels outer = with(NULL, "service", service->name);
    struct labels labels = with(&outer, "backend", backend_text(&backend->options.endpoint).text);
    struct account account = registry_account(running->registry, running->engines, backend->id);
    const struct ejection *ejection = &running->runtime->backends[backend->id].ejection;

    put_usage(page, METRIC_BACKEND_OPEN, &labels, &account, NULL);
    put(page, METRIC_BACKEND_UP, &labels, !running_is_down(running, backend->id));
    put(page, METRIC_BACKEND_FAILURES, &labels,
        engines_backend_account(running->engines, backend->id).failures);
    put(page, METRIC_BACKEND_EJECTED, &labels, ejection->active);
    put(page, METRIC_BACKEND_EJECTIONS, &labels, ejection->count);
    put_history(page, &labels, backend_report(running, backend->id));
    put(page, METRIC_BACKEND_ELIGIBLE, &labels, running->snapshot->statuses[backend->id].eligible);
}

static void put_rule(struct prometheus *page, const struct engines *engines,
                     const struct nat_rule *rule)
{
    struct labels labels = with(NULL, "rule", rule->name);
    struct account account = engines_account(engines, rule->id);

    put_usage(page, METRIC_RULE_OPEN, &labels, &account, NULL);
}

static void put_peer(struct prometheus *page, const struct peer_status *peer)
{
    struct labels labels = with(NULL, "peer", peer->name);

    put(page, METRIC_PEER_UP, &labels, peer->state == PEER_UP);
    if (peer->state != PEER_DOWN)
        evbuffer_add_printf(page->lines[METRIC_PEER_LAG], "%s{%s} %.3f\n",
                            metrics[METRIC_PEER_LAG].name, labels.text, peer->lag_ms / 1e3);
    if (peer->has_digest)
        put(page, METRIC_PEER_DIFFERS, &labels, peer->differences != 0);
    put(page, METRIC_PEER_QUEUED, &labels, peer->queued_bytes);
    put(page, METRIC_PEER_SENT, &labels, peer->sent);
    put(page, METRIC_PEER_RECEIVED, &labels, peer->received);
    put(page, METRIC_PEER_OVERFLOWS, &labels, peer->overflows);
}

static void put_cluster(struct prometheus *page, const struct running *running)
{
    const struct cluster *cluster = running->cluster;
    struct replication_counters counters = engines_replication_counters(running->engines);

    put(page, METRIC_CLUSTER_IN_SYNC, NULL, cluster_is_in_sync(cluster));
    put_with(page, METRIC_CLUSTER_EVENTS, NULL, "event", "connections_refused",
             cluster_refusals(cluster));
#define X(member, help) \
    put_with(page, METRIC_CLUSTER_EVENTS, NULL, "event", #member, counters.member);
    REPLICATION_COUNTERS(X)
#undef X
    for (size_t i = 0; i < cluster_peer_count(cluster); i++) {
        struct peer_status peer = cluster_peer(cluster, i);

        put_peer(page, &peer);
    }
}

static void put_vrrp(struct prometheus *page, struct pair *pair)
{
    struct pair_status status = pair_status(pair);

    put(page, METRIC_VRRP_MASTER, NULL, status.master);
    put(page, METRIC_VRRP_TRANSITIONS, NULL, status.vrrp.transitions);
    put_with(page, METRIC_VRRP_ADVERTS, NULL, "event", "sent", status.vrrp.sent);
    put_with(page, METRIC_VRRP_ADVERTS, NULL, "event", "received", status.vrrp.received);
    put_with(page, METRIC_VRRP_ADVERTS, NULL, "event", "refused", status.vrrp.refused);
}

static void put_firewall(struct prometheus *page, const struct engines *engines,
                         const struct firewall *firewall)
{
    for (uint32_t i = 0; firewall && i < firewall->rule_count; i++) {
        const struct firewall_rule *rule = &firewall->rules[i];
        struct labels labels = with(NULL, "rule", rule->name);

        put_with(page, METRIC_FIREWALL_HITS, &labels, "action", rule->allows ? "allow" : "deny",
                 engines_firewall_hits(engines, rule->id));
    }
}

static void put_protect(struct prometheus *page, const struct running *running)
{
    struct flooded_servers *flooded = running_flooded_servers(running);

    for (uint32_t i = 0; i < running->snapshot->protect_rule_count; i++) {
        const struct protect_rule *rule = &running->snapshot->protect_rules[i];
        struct labels labels = with(NULL, "rule", rule->name);

        put_with(page, METRIC_PROTECT_FLOODED, NULL, "rule", rule->name, flooded[i].count);
#define X(event, name)                                            \
    put_with(page, METRIC_PROTECT_EVENTS, &labels, "event", name, \
             engines_service_events(running->engines, rule->id, SERVICE_EVENT_##event));
        SYNPROXY_EVENTS(X)
#undef X
    }
    free(flooded);
}

struct gateway_page {
    struct prometheus *page;
    const struct snapshot *snapshot;
};

static void put_gateway(void *context, struct link_address gateway, bool answers)
{
    const struct gateway_page *at = context;
    struct labels labels = with(NULL, "port", at->snapshot->ports[gateway.port].name);

    put_with(at->page, METRIC_GATEWAY_UP, &labels, "gateway", addr_text(&gateway.addr).text,
             answers);
}

static void put_prefixes(struct prometheus *page, const char *origin, const size_t *counts)
{
    struct labels labels = with(NULL, "origin", origin);

    put_with(page, METRIC_ROUTES, &labels, "family", "ipv4", counts[IPV4]);
    put_with(page, METRIC_ROUTES, &labels, "family", "ipv6", counts[IPV6]);
}

static void put_routes(struct prometheus *page, const struct running *running)
{
    const struct snapshot *snapshot = running->snapshot;
    size_t configured[FAMILIES] = {0};

    for (uint32_t i = 0; i < snapshot->destination_count; i++)
        configured[addr_family(&snapshot->destinations[i].first->to.addr)]++;
    put_prefixes(page, "configured", configured);
    if (running->paths)
        paths_visit_watched(running->paths, put_gateway, &(struct gateway_page){page, snapshot});
    if (!running->config->kernel_routes.table)
        return;
    put_prefixes(page, "kernel",
                 snapshot->learned ? snapshot->learned->trie.counts : (size_t[FAMILIES]){0});
#define X(id, name)                                          \
    put_with(page, METRIC_ROUTE_EVENTS, NULL, "event", name, \
             kernel_routes_events(running->kernel_routes)[ROUTE_EVENT_##id]);
    ROUTE_EVENTS(X)
#undef X
}

static void put_names(struct prometheus *page, const struct running *running,
                      const struct config_service *service)
{
    for (size_t i = 0; i < service->dns_backends.count; i++) {
        const char *name = service->dns_backends.items[i].dns;
        const struct dns_status *status = dns_status(running, service->name, name);
        struct labels outer = with(NULL, "service", service->name),
                      labels = with(&outer, "name", name);

        put(page, METRIC_DNS_UP, &labels, !*status->cause.text);
        put(page, METRIC_DNS_LOOKUPS, &labels, status->lookups);
        put(page, METRIC_DNS_FAILURES, &labels, status->failures);
    }
}

static void put_fixtures(struct prometheus *page, const struct running *running)
{
    put_totals(page, running->engines);
    for (enum problem problem = 0; problem < PROBLEM_COUNT; problem++)
        put_with(page, METRIC_PROBLEMS, NULL, "problem", problem_name(problem),
                 running->problems[problem].count);
    put_state_file(page, running->state_file);
    put_nat_log(page, running);
    put_routes(page, running);
    for (unsigned worker = 0; worker < engines_count(running->engines); worker++)
        put_worker(page, running, worker);
    for (unsigned device = 0; device < running->snapshot->device_count; device++)
        put_device(page, running, device);
    for (uint32_t i = 0; i < running->snapshot->pool_count; i++)
        put_pool(page, running, &running->snapshot->pools[i]);
    put_firewall(page, running->engines, running->snapshot->firewall);
    put_protect(page, running);
    for (size_t i = 0; i < running->config->services.count; i++)
        put_names(page, running, &running->config->services.items[i]);
    if (running->cluster)
        put_cluster(page, running);
    if (running->pair)
        put_vrrp(page, running->pair);
}

static void put_id(struct prometheus *page, const struct running *running, uint32_t id)
{
    const struct target *target = &running->snapshot->targets[id];

    if (id == ID_NONE)
        put_fixtures(page, running);
    else if (target->backend)
        put_backend(page, running, target->service, target->backend);
    else if (target->service && target->service->id == id)
        put_service(page, running, target->service);
    else if (target->rule)
        put_rule(page, running->engines, target->rule);
}

struct evbuffer *prometheus_step(struct prometheus *prometheus, const struct running *running)
{
    uint32_t count = running->snapshot->target_count;

    for (unsigned left = IDS_A_STEP; left && prometheus->next_id < count; left--)
        put_id(prometheus, running, prometheus->next_id++);
    if (prometheus->next_id < count)
        return NULL;

    struct evbuffer *out = evbuffer_new();

    for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
        if (!evbuffer_get_length(prometheus->lines[metric]))
            continue;
        evbuffer_add_printf(out, "# HELP %s %s\n# TYPE %s %s\n", metrics[metric].name,
                            metrics[metric].help, metrics[metric].name, metrics[metric].type);
        evbuffer_add_buffer(out, prometheus->lines[metric]);
    }
    return out;
}

struct prometheus *prometheus_create(void)
{
    struct prometheus *prometheus = xcalloc(1, sizeof(*prometheus));

    for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
        prometheus->lines[metric] = evbuffer_new();
    return prometheus;
}

void prometheus_free(struct prometheus *prometheus)
{
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
        evbuffer_free(prometheus->lines[metric]);
    free(prometheus);
}
