/* What a client writes to the control socket: framing, requests, and the handlers behind them. */
#include <event2/buffer.h>
#include <pcap/pcap.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include "weir/net/wire.h"

#include "control/commands/handlers.h"
#include "control/rpc/server.h"
#include "node.h"

enum { WAITS_MAX = 4, TURNS_MAX = 1000000 };

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

static struct node *node;
static struct socket_file socket_file;
static struct server *server;
static char *backup;

/* In the library's place, which would look up the names in an input. It takes every packet. */
int pcap_compile(pcap_t *link, struct bpf_program *program, const char *text, int optimize,
                 bpf_u_int32 mask)
{
    const struct bpf_insn take = BPF_STMT(BPF_RET | BPF_K, UINT16_MAX);

    (void)link, (void)text, (void)optimize, (void)mask;
    *program = (struct bpf_program){1, xmemdup(&take, 1, sizeof(take))};
    return 0;
}

/* A call that waits or streams sees some traffic, and is then cut short. */
static void handle_briefly(void *running, struct call *call)
{
    static unsigned waits;

    handle_call(running, call);
    node_work(node);
    if (call_is_done(call) || !call->pause_ms)
        return;
    sched_yield();
    node_open_flows(node);
    node_use_flows(node, TCP_ACK | TCP_FIN);
    if (++waits % WAITS_MAX == 0)
        call_refuse(call, REFUSAL_TIMEOUT, "that is enough");
    call->pause_ms = 0;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    node = node_start();
    node_claim_socket(node, &socket_file);
    server = server_create(node->events, socket_file.listener, handle_briefly, &node->running);
    backup = xasprintf("%s.bak.1", node->running.path);
    return 0;
}

static void converse(const uint8_t *data, size_t size, struct evbuffer *heard)
{
    int client = node_connect(&socket_file);

    for (unsigned turns = 0; evbuffer_read(heard, client, -1) != 0; turns++) {
        ssize_t sent = size ? send(client, data, size, MSG_NOSIGNAL) : 0;

        REQUIRE(turns < TURNS_MAX, "weir never ends the connection");
        if (sent > 0)
            data += sent, size -= sent;
        if (!size)
            shutdown(client, SHUT_WR);
        event_base_loop(node->events, EVLOOP_NONBLOCK | EVLOOP_ONCE);
    }
    close(client);
}

static bool is_message(const json_t *message)
{
    const json_t *error = json_object_get(message, "error");

    return json_is_object(json_object_get(message, "result")) +
               json_is_string(json_object_get(error, "message")) +
               json_is_array(json_object_get(json_object_get(message, "params"), "events")) ==
           1;
}

static void require_messages(struct evbuffer *heard)
{
    size_t size;

    for (char *line; (line = evbuffer_readln(heard, &size, EVBUFFER_EOL_LF)); free(line)) {
        json_t *answer = json_loadb(line, size, 0, NULL);

        REQUIRE(is_message(answer) || json_array_size(answer), "%s", line);
        for (size_t i = 0; i < json_array_size(answer); i++)
            REQUIRE(is_message(json_array_get(answer, i)), "%s", line);
        json_decref(answer);
    }
    REQUIRE(!evbuffer_get_length(heard), "the last line is not whole");
}

/* What commands have built must be a file that weir would start on. */
static void undo_saves(void)
{
    struct change_report report = {0};

    if (access(backup, F_OK) != 0)
        return;

    struct config *saved = reload_read_file(&node->running, &report);

    REQUIRE(saved, "%s", report.diagnostics.errors.items[0]);
    config_free(saved);
    change_report_free(&report);
    rename(backup, node->running.path);
    for (unsigned number = 2, removed = true; removed; number++) {
        char *later = xasprintf("%s.bak.%u", node->running.path, number);

        removed = unlink(later) == 0;
        free(later);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct evbuffer *heard = evbuffer_new();

    node_open_flows(node);
    converse(data, size, heard);
    require_messages(heard);
    evbuffer_free(heard);
    undo_saves();
    node_reset(node);
    return 0;
}

/* clang-format off */
static const char *const words[] = {
    "web", "dns", "gue", "across", "office", "six", "new", "wan", "lan", "tcp", "udp", "icmp",
    "10.0.0.11", "10.0.0.12:7", "10.0.0.13:7", "[fd00:2::11]:7", "10.0.0.0/24", ":7", "::",
    "198.51.100.2:4000", "203.0.113.10:1", "203.0.113.10:3", "203.0.113.10:5", "203.0.113.99:5000",
    "[2001:db8:1::2]:4000", "[2001:db8::10]:2", "[2001:db8:64::c633:6402]:53", "10.0.0.1:22",
    "syn-sent", "unanswered", "state", "source", "service", "backend", "worker", "tcp-established",
    "1ms", "30s", "default", "", "{listen: '203.0.113.10:9', pool: local, backends: [10.0.0.11]}",
    "{dns: app.test}", "{address: 10.0.0.12:7, weight: 3}", "cG9ydHM6",
};
/* clang-format on */

static json_t *any_value(const struct parameter *parameter, unsigned *seed)
{
    const int64_t numbers[] = {0, 1, 2, 1LL << 32, UINT32_MAX, parameter->max};
    unsigned choice = rand_r(seed);

    if (parameter->type == PARAMETER_NUMBER)
        return json_integer(numbers[choice % ARRAY_SIZE(numbers)]);
    if (parameter->type == PARAMETER_FLAG || (parameter->type > PARAMETER_FLAG && choice & 1))
        return json_boolean(choice & 2);
    if (parameter->type == PARAMETER_TEXTS)
        return json_pack("[ss]", words[choice % ARRAY_SIZE(words)],
                         words[rand_r(seed) % ARRAY_SIZE(words)]);
    return json_string(words[choice % ARRAY_SIZE(words)]);
}

static json_t *any_request(unsigned *seed)
{
    const struct command *command = &commands[rand_r(seed) % COMMAND_COUNT];
    json_t *params = json_object();

    for (const struct parameter *const *at = command->parameters; *at; at++)
        if ((*at)->use == USE_ARGUMENT || rand_r(seed) % 4 == 0)
            json_object_set_new(params, (*at)->name, any_value(*at, seed));
    return json_pack("{ss si ss so}", "jsonrpc", "2.0", "id", 1, "method", command->method,
                     "params", params);
}

/* Changed bytes are seldom JSON, so half of the time a well-formed request is added instead. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    if (rand_r(&seed) & 1 || size + 2 >= room)
        return LLVMFuzzerMutate(data, size, room);

    json_t *request = any_request(&seed);
    size_t kept = rand_r(&seed) & 1 ? size : 0;
    size_t added = json_dumpb(request, (char *)data + kept + 1, room - kept - 1, JSON_COMPACT);

    json_decref(request);
    data[kept] = '\n';
    return RTE_MIN(kept + 1 + added, room);
}
