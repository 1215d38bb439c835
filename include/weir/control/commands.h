/*
 * Every command. The daemon's dispatch and checks, and weirctl's arguments and help, all come from
 * this table. It needs neither DPDK nor the rest of the daemon.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { RPC_MESSAGE_MAX = 1 << 20 };

enum rpc_code {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_REFUSED = -32000,
};

/* What an RPC_REFUSED has as `data.reason`. The last two are also what is said of a node. */
#define REFUSALS(X)                     \
    X(FAILED, "failed")                 \
    X(NOT_FOUND, "not-found")           \
    X(AMBIGUOUS, "ambiguous")           \
    X(EXISTS, "exists")                 \
    X(INVALID, "invalid")               \
    X(NEEDS_RESTART, "needs-restart")   \
    X(FROM_DNS, "from-dns")             \
    X(FILE_CHANGED, "file-changed")     \
    X(NOT_CONFIGURED, "not-configured") \
    X(BUSY, "busy")                     \
    X(TIMEOUT, "timeout")               \
    X(INTERRUPTED, "interrupted")       \
    X(UNREACHABLE, "unreachable")       \
    X(NO_ANSWER, "no-answer")

enum refusal {
#define X(id, name) REFUSAL_##id,
    REFUSALS(X)
#undef X
        REFUSAL_COUNT
};

extern const char *const refusal_names[REFUSAL_COUNT];

/* Sets of parameters that several commands take. */
#define BACKEND_PARAMETERS &parameter_service_name, &parameter_backend_address
#define FILTER_PARAMETERS                                                                 \
    &parameter_protocol, &parameter_state, &parameter_service, &parameter_rule,           \
        &parameter_backend, &parameter_source, &parameter_destination, &parameter_public, \
        &parameter_worker

/*
 * X(id, method, view, kind, help, parameters). The daemon runs handle_ID(), and weirctl shows the
 * result with view_VIEW. A method's dots are spaces on the command line.
 */
#define COMMANDS(X)                                                                               \
    X(stats, "stats", stats, LOOKS, "Show packet and flow counters", NULL)                        \
    X(drops, "drops", drops, LOOKS, "Show why packets were dropped, and what to do",              \
      &parameter_all)                                                                             \
    X(problems, "problems", problems, LOOKS, "Show faults in the network, and their cures", NULL) \
    X(ports, "ports", ports, LOOKS, "Show ports, links and NIC counters", NULL)                   \
    X(workers, "workers", workers, LOOKS, "Show workers, their load and their NUMA nodes", NULL)  \
    X(services, "services", services, LOOKS, "Show services and their backends",                  \
      &parameter_only_service, &parameter_cursor)                                                 \
    X(pools, "pools", pools, LOOKS, "Show pools and their ports in use", NULL)                    \
    X(firewall, "firewall", firewall, LOOKS, "Show firewall rules and their hits",                \
      &parameter_cursor)                                                                          \
    X(protect, "protect", protect, LOOKS, "Show protected prefixes and their floods", NULL)       \
    X(neighbors, "neighbors", neighbors, LOOKS, "Show next hops and their MACs", NULL)            \
    X(routes, "routes", routes, LOOKS, "Show the routes, configured and learned",                 \
      &parameter_only_prefix, &parameter_text_cursor)                                             \
    X(cluster, "cluster", cluster, LOOKS, "Show the other nodes, and how far they lag", NULL)     \
    X(vrrp, "vrrp", vrrp, LOOKS, "Show whether this node is master, and why", NULL)               \
    X(flows, "flows", flows, LOOKS, "List flows", FILTER_PARAMETERS, &parameter_limit,            \
      &parameter_count_by, &parameter_follow, &parameter_cursor)                                  \
    X(explain, "explain", explain, LOOKS, "Show what would become of a packet",                   \
      &parameter_packet_protocol, &parameter_packet_source, &parameter_packet_destination,        \
      &parameter_port)                                                                            \
    X(trace, "trace", stream, LOOKS, "Show what becomes of live packets", &parameter_filter,      \
      &parameter_count)                                                                           \
    X(capture, "capture", stream, LOOKS, "Save live packets as they come and leave",              \
      &parameter_filter, &parameter_write, &parameter_count, &parameter_snap_length)              \
    X(top, "top", stream, LOOKS, "Show rates and fill, live", &parameter_interval,                \
      &parameter_frames)                                                                          \
    X(flows_flush, "flows.flush", flushed, ACTS, "End the flows that match, or all",              \
      FILTER_PARAMETERS)                                                                          \
    X(announcements, "announcements", announcements, LOOKS,                                       \
      "Show the routes that this node announces", &parameter_cursor)                              \
    X(node_drain, "node.drain", changes, ACTS, "Move this node's traffic away, for maintenance",  \
      NULL)                                                                                       \
    X(node_enable, "node.enable", changes, ACTS, "Let it have traffic again", NULL)               \
    X(reload, "reload", changes, ACTS, "Apply the configuration file", NULL)                      \
    X(apply, "apply", changes, ACTS, "Make a file the running configuration",                     \
      &parameter_upload_name, &parameter_text, &parameter_base64, &parameter_more,                \
      &parameter_upload, &parameter_shared)                                                       \
    X(backend_set, "backend.set", changes, ACTS, "Make these a service's backends",               \
      &parameter_service_name, &parameter_addresses, &parameter_wait_for_former)                  \
    X(backend_add, "backend.add", changes, ACTS, "Add a backend", BACKEND_PARAMETERS,             \
      &parameter_first_weight, &parameter_backup, &parameter_max_connections)                     \
    X(backend_remove, "backend.remove", changes, ACTS, "Remove a backend and end its flows",      \
      BACKEND_PARAMETERS)                                                                         \
    X(backend_drain, "backend.drain", drain, ACTS, "Give a backend no new flows",                 \
      BACKEND_PARAMETERS, &parameter_keep_clients, &parameter_wait)                               \
    X(backend_enable, "backend.enable", changes, ACTS, "Undo a drain", BACKEND_PARAMETERS)        \
    X(backend_weight, "backend.weight", changes, ACTS, "Set a backend's weight",                  \
      BACKEND_PARAMETERS, &parameter_weight)                                                      \
    X(service_add, "service.add", changes, ACTS, "Add a service", &parameter_service_name,        \
      &parameter_settings)                                                                        \
    X(service_remove, "service.remove", changes, ACTS, "Remove a service and end its flows",      \
      &parameter_service_name)                                                                    \
    X(timeouts, "timeouts", timeouts, LOOKS, "Show the timeouts in force", NULL)                  \
    X(timeouts_set, "timeouts.set", changes, ACTS, "Set a timeout, for open flows too",           \
      &parameter_timeout, &parameter_duration, &parameter_service, &parameter_rule)               \
    X(config_show, "config.show", text, LOOKS, "Print the running configuration", NULL)           \
    X(config_diff, "config.diff", differences, LOOKS, "Show how what runs differs from the file", \
      NULL)                                                                                       \
    X(config_save, "config.save", saved, ACTS, "Write the running configuration to the file",     \
      &parameter_force)

enum command_id {
#define X(id, ...) COMMAND_##id,
    COMMANDS(X)
#undef X
        COMMAND_COUNT
};

enum parameter_type {
    PARAMETER_TEXT,
    PARAMETER_DOCUMENT, /* text, which weirctl reads from its input when given `-` */
    PARAMETER_WORDS,    /* text, which weirctl joins from all of a command's arguments */
    PARAMETER_FILE,     /* a path, which weirctl keeps to itself */
    PARAMETER_UPLOAD,   /* the name of a file whose bytes weirctl sends; optional on the socket */
    PARAMETER_TEXTS,    /* an array, which weirctl fills with the remaining arguments */
    PARAMETER_NUMBER,
    PARAMETER_FLAG,
    PARAMETER_FLAG_OR_DURATION,
};

/* How weirctl takes a parameter. On the socket all have names, and only the first is required. */
enum parameter_use { USE_ARGUMENT, USE_OPTIONAL_ARGUMENT, USE_OPTION, USE_SOCKET_ONLY };

struct parameter {
    const char *name; /* as an option, it has dashes for underscores */
    enum parameter_use use;
    enum parameter_type type;
    const char *placeholder;
    const char *help;
    int64_t max; /* of a number; the least is 0 */
};

enum { PARAMETERS_MAX = 13 };

enum command_kind { COMMAND_LOOKS, COMMAND_ACTS };

struct command {
    enum command_id id;
    enum command_kind kind;
    const char *method;
    const char *help;
    const struct parameter *parameters[PARAMETERS_MAX + 1]; /* NULL ends them */
};

extern const struct command commands[COMMAND_COUNT];

/* These give NULL when there is none. */
const struct command *command_find(const char *method);
const struct parameter *command_parameter(const struct command *command, const char *name);
