/* The columns or the printer for each command's result. */
#include "views.h"

#include <stdlib.h>
#include <string.h>

#include "weir/base/alloc.h"

#include "findings.h"

/* The rows that have something at the path. The caller releases them. */
static json_t *rows_with(const json_t *rows, const char *path)
{
    json_t *chosen = json_array();

    for (size_t i = 0; i < json_array_size(rows); i++)
        if (value_at(json_array_get(rows, i), path))
            json_array_append(chosen, json_array_get(rows, i));
    return chosen;
}

/* A further table under the first, unless it is empty. Releases the rows. */
static void print_further(const struct column *columns, json_t *rows)
{
    if (json_array_size(rows)) {
        putchar('\n');
        print_table(columns, rows);
    }
    json_decref(rows);
}

/* Adds a row of `owner`, `name` and `value` for each number in the object. */
static void add_counters(json_t *rows, const char *owner, const json_t *counters, bool zeroes)
{
    const char *name;
    json_t *value;

    json_object_foreach((json_t *)counters, name, value)
        if (json_is_integer(value) && (zeroes || json_integer_value(value)))
            json_array_append_new(
                rows, json_pack("{ss? ss sO}", "owner", owner, "name", name, "value", value));
}

static void print_stats(const json_t *result)
{
    static const struct column counters[] = {{"GROUP", "owner", AS_TEXT},
                                             {"COUNTER", "name", AS_TEXT},
                                             {"VALUE", "value", AS_NUMBER},
                                             {0}};
    static const struct column workers[] = {{"WORKER'S CPU", "cpu", AS_NUMBER},
                                            {"RECEIVED", "received", AS_NUMBER},
                                            {"FLOWS", "flows", AS_NUMBER},
                                            {0}};
    json_t *rows = json_array(), *group;
    const char *name;

    json_object_foreach((json_t *)result, name, group)
        add_counters(rows, name, group, strcmp(name, "drops") != 0);
    print_table(counters, rows);
    json_decref(rows);
    print_further(workers, json_incref(json_object_get(result, "workers")));
}

/* Copies of the rows that the parents list under `key`, with the parent's name as `owner`. */
static json_t *child_rows(const json_t *parents, const char *key)
{
    json_t *rows = json_array(), *parent, *child;
    size_t i, j;

    json_array_foreach(parents, i, parent) {
        json_array_foreach(value_at(parent, key), j, child) {
            json_t *row = json_copy(child);

            json_object_set(row, "owner", json_object_get(parent, "name"));
            json_array_append_new(rows, row);
        }
    }
    return rows;
}

static void print_ports(const json_t *result)
{
    static const struct column ports[] = {
        {"PORT", "name", AS_TEXT},
        {"DEVICE", "device", AS_TEXT},
        {"VLAN", "vlan", AS_NUMBER},
        {"LINK", "link", AS_TEXT},
        {"MAC", "mac", AS_TEXT},
        {"MTU", "mtu", AS_NUMBER},
        {"HOST", "host_interface", AS_TEXT},
        {"HOST-KIND", "host_kind", AS_TEXT},
        {"ADDRESSES", "addresses", AS_TEXT},
        {0},
    };
    static const struct column devices[] = {
        {"PORT", "name", AS_TEXT},
        {"DRIVER", "driver", AS_TEXT},
        {"MBIT/S", "speed_mbps", AS_NUMBER},
        {"NODE", "numa_node", AS_NUMBER},
        {"QUEUES", "queues", AS_NUMBER},
        {"RSS", "rss", AS_TEXT},
        {"HOST-QUEUE", "host_queue", AS_TEXT},
        {0},
    };
    static const struct column counters[] = {
        {"PORT", "name", AS_TEXT},
        {"RX", "counters.rx_packets", AS_NUMBER},
        {"BYTES", "counters.rx_bytes", AS_BYTES},
        {"MISSED", "counters.rx_missed", AS_NUMBER},
        {"NO-BUFFER", "counters.rx_no_buffer", AS_NUMBER},
        {"ERRORS", "counters.rx_errors", AS_NUMBER},
        {"TX", "counters.tx_packets", AS_NUMBER},
        {"BYTES", "counters.tx_bytes", AS_BYTES},
        {"ERRORS", "counters.tx_errors", AS_NUMBER},
        {0},
    };
    static const struct column members[] = {
        {"PORT", "owner", AS_TEXT},
        {"MEMBER", "device", AS_TEXT},
        {"STATE", "state", AS_TEXT},
        {"MBIT/S", "speed_mbps", AS_NUMBER},
        {"NODE", "numa_node", AS_NUMBER},
        {"RX", "counters.rx_packets", AS_NUMBER},
        {"TX", "counters.tx_packets", AS_NUMBER},
        {0},
    };
    const json_t *rows = value_at(result, "ports");

    print_table(ports, rows);
    print_further(devices, rows_with(rows, "counters"));
    print_further(counters, rows_with(rows, "counters"));
    print_further(members, child_rows(rows, "members"));
}

static void print_workers(const json_t *result)
{
    static const struct column columns[] = {
        {"WORKER", "worker", AS_NUMBER},         {"CPU", "cpu", AS_NUMBER},
        {"NODE", "numa_node", AS_NUMBER},        {"FLOWS-NODE", "flows_node", AS_NUMBER},
        {"MBUFS-NODE", "mbufs_node", AS_NUMBER}, {"BUSY%", "busy_percent", AS_NUMBER},
        {"RECEIVED", "received", AS_NUMBER},     {"HANDED-OFF", "handed_off", AS_NUMBER},
        {"FLOWS", "flows", AS_NUMBER},           {0},
    };

    print_table(columns, value_at(result, "workers"));
    printf("\nhugepages: %s\n", json_is_true(value_at(result, "hugepages")) ? "yes" : "no");
}

/* What a service and a backend both count. */
#define USAGE_COLUMNS                                                                             \
    {"OPEN", "open", AS_NUMBER}, {"CREATED", "created", AS_NUMBER}, {"IN", "bytes_in", AS_BYTES}, \
    {                                                                                             \
        "OUT", "bytes_out", AS_BYTES                                                              \
    }

static json_t *backend_rows(const json_t *services)
{
    json_t *rows = child_rows(services, "backends"), *row;
    size_t i;

    json_array_foreach(rows, i, row) {
        bool busy = json_integer_value(value_at(row, "open")) ||
                    json_integer_value(value_at(row, "clients"));
        const json_t *ramp = value_at(row, "slow_start_percent");

        if (json_is_integer(ramp) && !value_at(row, "cause")) {
            json_object_set_new(row, "state",
                                json_sprintf("slow-start:%lld%%", json_integer_value(ramp)));
        }
        if (json_is_true(value_at(row, "drain")))
            json_object_set_new(row, "drain", json_string(busy ? "draining" : "drained"));
    }
    return rows;
}

static json_t *event_rows(const json_t *services)
{
    json_t *rows = json_array();

    for (size_t i = 0; i < json_array_size(services); i++) {
        const json_t *service = json_array_get(services, i);

        add_counters(rows, text_at(service, "name"), value_at(service, "events"), false);
    }
    return rows;
}

/* A long list would widen every row, so it gives way to its length and gets rows of its own. */
static json_t *move_out_long_lists(json_t *services)
{
    enum { IN_A_ROW_MAX = 4 };
    json_t *rows = json_array();

    for (size_t i = 0; i < json_array_size(services); i++) {
        json_t *service = json_array_get(services, i);
        const json_t *addresses = json_object_get(service, "addresses");
        size_t count = json_array_size(addresses);

        if (count <= IN_A_ROW_MAX)
            continue;
        json_object_set_new(service, "listen", json_sprintf("(%zu, below)", count));
        for (size_t j = 0; j < count; j++)
            json_array_append_new(rows,
                                  json_pack("{sO? sO}", "owner", json_object_get(service, "name"),
                                            "listen", json_array_get(addresses, j)));
    }
    return rows;
}

static void print_services(const json_t *result)
{
    static const struct column services[] = {
        {"SERVICE", "name", AS_TEXT},
        {"LISTEN", "listen", AS_TEXT},
        {"PROTO", "protocol", AS_TEXT},
        {"MODE", "mode", AS_TEXT},
        {"SCHEDULER", "scheduler", AS_TEXT},
        {"SYNPROXY", "synproxy.mode", AS_TEXT},
        {"ACTIVE", "synproxy.active", AS_TEXT},
        USAGE_COLUMNS,
        {0},
    };
    static const struct column backends[] = {
        {"SERVICE", "owner", AS_TEXT},
        {"BACKEND", "address", AS_TEXT},
        {"HEALTH", "state", AS_TEXT},
        {"WEIGHT", "weight", AS_NUMBER},
        {"DRAIN", "drain", AS_TEXT},
        {"BACKUP", "backup", AS_TEXT},
        USAGE_COLUMNS,
        {"FAILED", "connect_failures", AS_NUMBER},
        {"DOWNS", "downs", AS_NUMBER},
        {"SINCE", "for_ms", AS_SECONDS},
        {"LAST-FAILURE", "cause|check.cause", AS_TEXT},
        {0},
    };
    static const struct column events[] = {{"SERVICE", "owner", AS_TEXT},
                                           {"EVENT", "name", AS_TEXT},
                                           {"COUNT", "value", AS_NUMBER},
                                           {0}};
    static const struct column names[] = {
        {"SERVICE", "owner", AS_TEXT},
        {"DNS", "name", AS_TEXT},
        {"LOOKUPS", "lookups", AS_NUMBER},
        {"FAILURES", "failures", AS_NUMBER},
        {"ANSWER-AGE", "age_ms", AS_SECONDS},
        {"PROBLEM", "cause", AS_TEXT},
        {0},
    };
    static const struct column addresses[] = {
        {"SERVICE", "owner", AS_TEXT}, {"LISTEN", "listen", AS_TEXT}, {0}};
    json_t *rows = json_object_get(result, "services");
    json_t *long_lists = move_out_long_lists(rows);

    print_table(services, rows);
    print_further(addresses, long_lists);
    print_further(backends, backend_rows(rows));
    print_further(names, child_rows(rows, "dns"));
    print_further(events, event_rows(rows));
}

static void print_pools(const json_t *result)
{
    static const struct column columns[] = {
        {"POOL", "name", AS_TEXT},
        {"PORTS", "ports", AS_TEXT},
        {"IN-USE", "ports_in_use", AS_NUMBER},
        {"SIZE", "size", AS_NUMBER},
        {"ADDRESSES", "addresses", AS_TEXT},
        {"FULL", "full", AS_TEXT},
        {0},
    };
    static const struct column retired[] = {
        {"RETIRED", "address", AS_TEXT},
        {"CONNECTIONS", "connections", AS_NUMBER},
        {0},
    };

    print_table(columns, value_at(result, "pools"));
    print_further(retired, json_incref(json_object_get(result, "retired")));
}

static void print_firewall(const json_t *result)
{
    static const struct column columns[] = {
        {"NUMBER", "number", AS_NUMBER},
        {"HITS", "hits", AS_NUMBER},
        {"RULE", "text", AS_TEXT},
        {0},
    };

    print_table(columns, value_at(result, "rules"));
}

static void print_protect(const json_t *result)
{
    static const struct column columns[] = {
        {"RULE", "name", AS_TEXT},
        {"SYNPROXY", "synproxy", AS_TEXT},
        {"SYNS", "syns", AS_NUMBER},
        {"COOKIES", "cookies_sent", AS_NUMBER},
        {"ACCEPTED", "cookies_accepted", AS_NUMBER},
        {"FLOODED", "flooded", AS_NUMBER},
        {"ADDRESSES", "flooded_addresses", AS_TEXT},
        {0},
    };

    print_table(columns, value_at(result, "rules"));
}

static void print_announcements(const json_t *result)
{
    static const struct column columns[] = {
        {"PREFIX", "prefix", AS_TEXT},
        {"ROLE", "role", AS_TEXT},
        {"METRIC", "metric", AS_NUMBER},
        {0},
    };

    print_line(stdout, "state: ", json_string_value(value_at(result, "state")));
    print_table(columns, value_at(result, "announcements"));
}

static void print_neighbors(const json_t *result)
{
    static const struct column columns[] = {
        {"ADDRESS", "address", AS_TEXT}, {"PORT", "port", AS_TEXT},     {"MAC", "mac", AS_TEXT},
        {"STATE", "state", AS_TEXT},     {"AGE", "age_ms", AS_SECONDS}, {0},
    };

    print_table(columns, value_at(result, "neighbors"));
}

static const struct column route_columns[] = {
    {"TO", "to", AS_TEXT},           {"FROM", "from", AS_TEXT},
    {"TYPE", "type", AS_TEXT},       {"VIA", "via", AS_TEXT},
    {"PORT", "port", AS_TEXT},       {"METRIC", "metric", AS_NUMBER},
    {"WEIGHT", "weight", AS_NUMBER}, {"ORIGIN", "origin", AS_TEXT},
    {"STATE", "state", AS_TEXT},     {0},
};

static const struct column flow_columns[] = {
    {"PROTO", "protocol", AS_TEXT},         {"STATE", "state", AS_TEXT},
    {"SOURCE", "original.src", AS_TEXT},    {"DESTINATION", "original.dst", AS_TEXT},
    {"REPLY-SOURCE", "reply.src", AS_TEXT}, {"REPLY-DESTINATION", "reply.dst", AS_TEXT},
    {"OWNER", "service|rule", AS_TEXT},     {"WORKER", "worker", AS_NUMBER},
    {"EXPIRES", "expires_ms", AS_SECONDS},  {0},
};

static bool is_dry(const json_t *result)
{
    return json_is_true(value_at(result, "dry_run"));
}

static void print_flushed(const json_t *result)
{
    json_int_t count = json_integer_value(value_at(result, "flushed"));

    printf("%s %lld flow%s\n", is_dry(result) ? "would flush" : "flushed", count,
           count == 1 ? "" : "s");
}

static void print_timeouts(const json_t *result)
{
    static const struct column timeouts[] = {
        {"TIMEOUT", "name", AS_TEXT},
        {"SERVICES", "services_ms", AS_DURATION},
        {"NAT-RULES", "rules_ms", AS_DURATION},
        {"FROM", "from", AS_TEXT},
        {0},
    };
    static const struct column overrides[] = {
        {"SERVICE", "service", AS_TEXT},
        {"RULE", "rule", AS_TEXT},
        {"TIMEOUT", "name", AS_TEXT},
        {"VALUE", "ms", AS_DURATION},
        {0},
    };

    print_table(timeouts, value_at(result, "timeouts"));
    print_further(overrides, json_incref(json_object_get(result, "overrides")));
}

static void print_list(const json_t *result, const char *key, const char *if_empty)
{
    print_lines(stderr, "", value_at(result, "warnings"));
    print_lines(stdout, "", value_at(result, key));
    if (if_empty && !json_array_size(value_at(result, key)))
        puts(if_empty);
}

static void print_changes(const json_t *result)
{
    print_list(result, "changes", is_dry(result) ? "nothing would change" : "nothing changed");
}

/* Silent when there are none, as diff is. */
static void print_differences(const json_t *result)
{
    print_list(result, "differences", NULL);
}

static void print_drain(const json_t *result)
{
    json_int_t open = json_integer_value(value_at(result, "open"));
    json_int_t clients = json_integer_value(value_at(result, "clients"));

    print_list(result, "changes", NULL);
    if (is_dry(result))
        printf("%lld flow%s open\n", open, open == 1 ? " is" : "s are");
    else if (open)
        printf("draining: %lld flow%s still open\n", open, open == 1 ? " is" : "s are");
    if (clients)
        printf("draining: it keeps %lld persistent client%s\n", clients, clients == 1 ? "" : "s");
    if (!open && !clients)
        puts("drained: no flow is open");
}

/* The daemon has escaped control characters, as YAML does. */
static void print_text(const json_t *result)
{
    const char *text = text_at(result, "text");

    fputs(text ? text : "", stdout);
}

static void print_saved(const json_t *result)
{
    if (is_dry(result))
        print_changes(result);
    print_line(stdout, "saved to ", text_at(result, "path"));
    print_line(stdout, "the previous file, with its comments, is ", text_at(result, "backup"));
}

static void print_vrrp(const json_t *result)
{
    static const struct column role[] = {
        {"STATE", "state", AS_TEXT},
        {"PRIORITY", "priority", AS_NUMBER},
        {"FAULTS", "faults", AS_TEXT},
        {"LAST-HEARD", "last_heard.address", AS_TEXT},
        {"AGO", "last_heard.age_ms", AS_DURATION},
        {"CHANGES", "transitions", AS_NUMBER},
        {"LAST CHANGE", "cause", AS_TEXT},
        {0},
    };
    static const struct column links[] = {
        {"PORT", "port", AS_TEXT},
        {"ID", "id", AS_NUMBER},
        {"FROM", "source", AS_TEXT},
        {"PEERS", "peers", AS_TEXT},
        {"ADVERTISED", "addresses", AS_TEXT},
        {0},
    };
    json_t *rows = json_pack("[O]", result);

    print_table(role, rows);
    json_decref(rows);
    print_further(links, rows_with(value_at(result, "links"), "port"));
    print_line(stdout, "\nwarning: ", text_at(result, "problem"));
}

/* `in_sync` is true too once a node has given up waiting for its peers. */
static const char *sync_heading(const json_t *result)
{
    const json_t *peers = value_at(result, "peers");
    bool any_up = !json_array_size(peers);

    for (size_t i = 0; i < json_array_size(peers); i++)
        any_up |= !strcmp(text_at(json_array_get(peers, i), "state"), "up");
    if (!json_is_true(value_at(result, "in_sync")))
        return "not yet in sync: node ";
    return any_up ? "in sync: node " : "no peer is up to be in sync with: node ";
}

static void print_cluster(const json_t *result)
{
    static const struct column peers[] = {
        {"PEER", "name", AS_TEXT},
        {"ADDRESS", "address", AS_TEXT},
        {"STATE", "state", AS_TEXT},
        {"BACKUP", "is_backup", AS_TEXT},
        {"LAG-MS", "lag_ms", AS_NUMBER},
        {"QUEUED", "queued_bytes", AS_BYTES},
        {"SENT", "sent", AS_NUMBER},
        {"RECEIVED", "received", AS_NUMBER},
        {"OVERFLOWS", "overflows", AS_NUMBER},
        {0},
    };
    static const struct column problems[] = {
        {"PEER", "name", AS_TEXT}, {"WHY IT IS DOWN", "problem", AS_TEXT}, {0}};
    static const struct column differences[] = {
        {"PEER", "name", AS_TEXT}, {"ITS CONFIGURATION DIFFERS IN", "differs_in", AS_TEXT}, {0}};
    static const struct column counters[] = {
        {"COUNTER", "name", AS_TEXT}, {"VALUE", "value", AS_NUMBER}, {0}};
    json_t *rows = json_array(), *differing = json_array(), *peer;
    size_t i;

    json_array_foreach(value_at(result, "peers"), i, peer)
        if (json_is_true(value_at(peer, "config_differs")))
            json_array_append(differing, peer);
    print_line(stdout, sync_heading(result), text_at(result, "node"));
    print_further(peers, rows_with(value_at(result, "peers"), "name"));
    print_further(problems, rows_with(value_at(result, "peers"), "problem"));
    print_further(differences, differing);
    add_counters(rows, NULL, value_at(result, "counters"), false);
    print_further(counters, rows);
}

static const struct view view_stats = {.print = print_stats};
static const struct view view_drops = {.print = print_drops};
static const struct view view_problems = {.print = print_problems};
static const struct view view_ports = {.print = print_ports};
static const struct view view_workers = {.print = print_workers};
static const struct view view_services = {.listing = "services", .print = print_services};
static const struct view view_pools = {.print = print_pools};
static const struct view view_protect = {.print = print_protect};
static const struct view view_firewall = {.listing = "rules", .print = print_firewall};
static const struct view view_announcements = {.listing = "announcements",
                                               .print = print_announcements};
static const struct view view_neighbors = {.print = print_neighbors};
static const struct view view_routes = {
    .listing = "routes", .streamed = route_columns, .is_one_object = true};
static const struct view view_cluster = {.print = print_cluster};
static const struct view view_vrrp = {.print = print_vrrp};
static const struct view view_flows = {.listing = "flows", .streamed = flow_columns};
static const struct view view_counts = {.print = print_counts};
static const struct view view_explain = {.print = print_explanation};
static const struct view view_stream = {0}; /* see stream.h */
static const struct view view_flushed = {.print = print_flushed};
static const struct view view_timeouts = {.print = print_timeouts};
static const struct view view_changes = {.print = print_changes};
static const struct view view_differences = {.print = print_differences};
static const struct view view_drain = {.print = print_drain};
static const struct view view_text = {.print = print_text};
static const struct view view_saved = {.print = print_saved};

const struct view *view_of(const struct invocation *invocation)
{
    static const struct view *const views[] = {
#define X(id, method, view, ...) &view_##view,
        COMMANDS(X)
#undef X
    };

    return json_object_get(invocation->params, "count_by") ? &view_counts
                                                           : views[invocation->command->id];
}
