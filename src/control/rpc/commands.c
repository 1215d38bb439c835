/* The commands' parameters, and finding a command or a parameter by name. */
#include "weir/control/commands.h"

#include <string.h>

/* X(id, name, use, type, placeholder, max, help) */
#define PARAMETERS(X)                                                                              \
    X(all, "all", OPTION, FLAG, NULL, 0, "also reasons that have dropped nothing")                 \
    X(only_service, "service", OPTIONAL_ARGUMENT, TEXT, "SERVICE", 0, "only this service")         \
    X(cursor, "cursor", SOCKET_ONLY, NUMBER, "N", INT64_MAX, "from the previous page")             \
    X(text_cursor, "cursor", SOCKET_ONLY, TEXT, "TEXT", 0, "from the previous page")               \
    X(only_prefix, "prefix", OPTIONAL_ARGUMENT, TEXT, "PREFIX", 0, "only routes that overlap it")  \
    X(limit, "limit", OPTION, NUMBER, "N", INT64_MAX, "at most this many")                         \
    X(count_by, "count_by", OPTION, TEXT, "WHAT", 0, "state, source, service, backend or worker")  \
    X(follow, "follow", OPTION, FLAG, NULL, 0, "show flows as they open and close")                \
    X(packet_protocol, "protocol", ARGUMENT, TEXT, "PROTO", 0,                                     \
      "tcp, udp, icmp, gre, esp, ah or sctp")                                                      \
    X(packet_source, "source", ARGUMENT, TEXT, "SRC", 0, "ADDR:PORT, [ADDR]:PORT or ADDR")         \
    X(packet_destination, "destination", ARGUMENT, TEXT, "DST", 0, "likewise")                     \
    X(port, "port", OPTION, TEXT, "NAME", 0,                                                       \
      "that it arrives on (the one that routes back to SRC)")                                      \
    X(filter, "filter", OPTIONAL_ARGUMENT, WORDS, "FILTER", 0, "as for tcpdump")                   \
    X(count, "count", OPTION, NUMBER, "N", 1000000000, "stop after this many packets")             \
    X(write, "write", OPTION, FILE, "FILE", 0, "or -w: the pcapng file; - is standard output")     \
    X(snap_length, "snap_length", OPTION, NUMBER, "N", UINT16_MAX, "bytes kept of a frame (all)")  \
    X(interval, "interval", OPTION, NUMBER, "SECONDS", 3600, "between updates (1)")                \
    X(frames, "count", OPTION, NUMBER, "N", INT32_MAX, "stop after this many updates")             \
    X(protocol, "protocol", OPTION, TEXT, "NAME", 0, "tcp, udp, icmp, gre, esp, ah or sctp")       \
    X(state, "state", OPTION, TEXT, "STATE", 0, "such as established or time-wait")                \
    X(service, "service", OPTION, TEXT, "NAME", 0, "only of this service")                         \
    X(rule, "rule", OPTION, TEXT, "NAME", 0, "only of this snat or nat64 rule")                    \
    X(backend, "backend", OPTION, TEXT, "MATCH", 0, "ADDR, ADDR/LENGTH or ADDR:PORT of a backend") \
    X(source, "source", OPTION, TEXT, "MATCH", 0, "likewise, of the side that opened the flow")    \
    X(destination, "destination", OPTION, TEXT, "MATCH", 0, "likewise, of what it asked for")      \
    X(public, "public", OPTION, TEXT, "MATCH", 0, "likewise, of its translated source")            \
    X(worker, "worker", OPTION, NUMBER, "N", UINT16_MAX, "only of this worker, from 0")            \
    X(service_name, "service", ARGUMENT, TEXT, "SERVICE", 0, "the service's name")                 \
    X(backend_address, "address", ARGUMENT, TEXT, "ADDRESS", 0, "ADDR:PORT, [ADDR]:PORT or ADDR")  \
    X(weight, "weight", ARGUMENT, NUMBER, "N", UINT16_MAX, "its share of new flows; 0 is none")    \
    X(first_weight, "weight", OPTION, NUMBER, "N", UINT16_MAX, "its share of new flows (1)")       \
    X(backup, "backup", OPTION, FLAG, NULL, 0, "use it only while no other is healthy")            \
    X(max_connections, "max_connections", OPTION, NUMBER, "N", INT32_MAX, "limit its open flows")  \
    X(wait, "wait", OPTION, FLAG_OR_DURATION, "TIMEOUT", 0, "return once it has no open flow")     \
    X(wait_for_former, "wait", OPTION, FLAG_OR_DURATION, "TIMEOUT", 0,                             \
      "return once its former backends have no open flow")                                         \
    X(keep_clients, "keep_clients", OPTION, FLAG, NULL, 0, "serve its persistent clients on")      \
    X(settings, "settings", ARGUMENT, DOCUMENT, "SETTINGS", 0,                                     \
      "YAML or JSON, as under its name in the file; - reads standard input")                       \
    X(addresses, "addresses", ARGUMENT, TEXTS, "ADDRESS...", 0,                                    \
      "each an address, or a backend in braces as in the file")                                    \
    X(upload_name, "name", ARGUMENT, UPLOAD, "FILE", 0,                                            \
      "a whole configuration; - is standard input")                                                \
    X(text, "text", SOCKET_ONLY, TEXT, "TEXT", 0, "the file, or a piece of it")                    \
    X(base64, "base64", SOCKET_ONLY, TEXT, "TEXT", 0, "likewise, as bytes")                        \
    X(more, "more", SOCKET_ONLY, FLAG, NULL, 0, "another piece follows")                           \
    X(upload, "upload", SOCKET_ONLY, NUMBER, "N", INT64_MAX, "from the previous piece")            \
    X(shared, "shared", SOCKET_ONLY, FLAG, NULL, 0, "the file may be another node's")              \
    X(dry_run, "dry_run", OPTION, FLAG, NULL, 0, "say what would change, and change nothing")      \
    X(cluster, "cluster", OPTION, FLAG, NULL, 0, "do it on every node of the cluster")             \
    X(force, "force", OPTION, FLAG, NULL, 0, "overwrite edits that have not been reloaded")        \
    X(timeout, "timeout", ARGUMENT, TEXT, "TIMEOUT", 0, "such as tcp-established or udp/53")       \
    X(duration, "duration", ARGUMENT, TEXT, "DURATION", 0, "such as 90s or 2h4m, or `default`")

#define X(id, name, use, type, placeholder, max, help)                                        \
    static const struct parameter parameter_##id = {name,        USE_##use, PARAMETER_##type, \
                                                    placeholder, help,      max};
PARAMETERS(X)
#undef X

/* What every command of a kind takes, before its own. */
#define COMMON_TO_LOOKS
#define COMMON_TO_ACTS &parameter_dry_run, &parameter_cluster,

const struct command commands[COMMAND_COUNT] = {
#define X(id, method, view, kind, help, ...) \
    {COMMAND_##id, COMMAND_##kind, method, help, {COMMON_TO_##kind __VA_ARGS__}},
    COMMANDS(X)
#undef X
};

const char *const refusal_names[REFUSAL_COUNT] = {
#define X(id, name) name,
    REFUSALS(X)
#undef X
};

const struct command *command_find(const char *method)
{
    for (unsigned i = 0; i < COMMAND_COUNT; i++)
        if (strcmp(commands[i].method, method) == 0)
            return &commands[i];
    return NULL;
}

const struct parameter *command_parameter(const struct command *command, const char *name)
{
    for (const struct parameter *const *at = command->parameters; *at; at++)
        if (strcmp((*at)->name, name) == 0)
            return *at;
    return NULL;
}
