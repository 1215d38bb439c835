/* Starts and stops the whole node that some fuzz targets talk to. */
#include "node.h"

#include <ftw.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <rte_ether.h>

#include "weir/base/alloc.h"
#include "weir/cluster/cluster.h"
#include "weir/config/edit.h"
#include "weir/engine/inspect.h"
#include "weir/net/build.h"

#include "control/events/event_hub.h"
#include "control/monitor/periodic.h"
#include "io/dataplane_private.h"

enum { FLOWS_USED = 12, SEQUENCE = 1000, TURNS_MAX = 10000, HOUR_MS = 3600000 };

#define SERVICE4(port) "{listen: '203.0.113.10:" #port "', scheduler: round-robin, "
#define SERVICE6(port) "{listen: '[2001:db8::10]:" #port "', scheduler: round-robin, "
#define BACKENDS4 "backends: ['10.0.0.11:7', '10.0.0.12:7']}\n"
#define BACKENDS6 "backends: ['[fd00:2::11]:7']}\n"

static const char settings[] =
    "workers: [%1$d, %1$d]\n"
    "control: {cpu: %1$d, state-file: '%2$s/flows'}\n"
    "memory: {hugepages: off, flows: 64, neighbors: 64, fragments: 16}\n"
    "announce: false\n"
    "cluster:\n"
    "  node: c\n"
    "  key-file: '%2$s/key'\n"
    "  nodes:\n"
    "    a: {address: '127.0.0.1:7400', backup: c}\n"
    "    b: {address: '127.0.0.2:7400', backup: a}\n"
    "    c: {address: '%3$s:7400', backup: b}\n"
    "ports:\n"
    "  wan: {device: 'vdev:net_null0,no-rx=1', host-interface: none,\n"
    "        addresses: [198.51.100.1/24, '2001:db8:1::1/64']}\n"
    "  lan: {device: 'vdev:net_null1,no-rx=1', host-interface: none,\n"
    "        addresses: [10.0.0.1/24, 'fd00:2::1/64']}\n"
    "routes: [{to: 0.0.0.0/0, via: 198.51.100.2}, {to: '::/0', via: '2001:db8:1::2'}]\n"
    "neighbors: {198.51.100.2: '02:00:00:00:00:02', '2001:db8:1::2': '02:00:00:00:00:02',\n"
    "            10.0.0.11: '02:00:00:00:00:11', 'fd00:2::11': '02:00:00:00:00:11'}\n"
    "pools:\n"
    "  local: {nodes: {a: [10.1.0.1, 'fd00:1::1'], b: [10.1.0.2, 'fd00:1::2'],\n"
    "                  c: [10.1.0.3, 'fd00:1::3']}}\n"
    "  public: {addresses: [203.0.113.99], ports: 5000-5063}\n"
    "  public64: {addresses: [203.0.113.64]}\n"
    "snat:\n"
    "  office: {from: [10.0.0.0/24], out: wan, pool: public, active: c}\n"
    "nat64:\n"
    "  six: {prefix: '2001:db8:64::/96', out: wan, pool: public64, active: c}\n"
    "services:\n"
    // clang-format off
    "  web: " SERVICE4(1) "pool: local, persistence: 1m, health: tcp, " BACKENDS4
    "  dns: " SERVICE4(2) "pool: local, protocol: udp, " BACKENDS4
    "  proxied: " SERVICE4(3) "pool: local, synproxy: always, client-address: proxy-v2, " BACKENDS4
    "  dnat: " SERVICE4(4) "mode: dnat, active: c, " BACKENDS4
    "  gue: " SERVICE4(5) "mode: gue, backends: [10.0.0.11]}\n"
    "  web6: " SERVICE6(1) "pool: local, client-address: toa, " BACKENDS6
    "  across: " SERVICE6(2) "pool: local, protocol: udp, " BACKENDS4;
// clang-format on

static struct node the_node;

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_directory(void)
{
    nftw(the_node.directory, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
}

static void write_file(const struct node *node, const char *name, const char *text)
{
    char *path = xasprintf("%s/%s", node->directory, name);
    FILE *file = fopen(path, "we");

    REQUIRE(file && fputs(text, file) >= 0 && fclose(file) == 0, "%s: %m", path);
    free(path);
}

static ssize_t keep_log_quiet(void *node, const char *text, size_t size)
{
    if (size < strlen("weir: ") || memcmp(text, "weir: ", strlen("weir: ")) != 0)
        return write(STDERR_FILENO, text, size);
    snprintf(((struct node *)node)->last_log, sizeof(the_node.last_log), "%.*s", (int)size, text);
    return (ssize_t)size;
}

static char *write_configuration(struct node *node)
{
    /* A loopback address of its own, so that targets can run at once. */
    struct addr own = addr_from_ipv4(htonl(0x7f800000 | getpid()));
    char *text = xasprintf(settings, sched_getcpu(), node->directory, addr_text(&own).text);

    write_file(node, "key", "thirty-two bytes that are no secret");
    write_file(node, "weir.yaml", text);
    free(text);
    return xasprintf("%s/weir.yaml", node->directory);
}

struct node *node_start(void)
{
    struct node *node = &the_node;
    struct running *running = &node->running;
    struct error error;
    cpu_set_t cpus;

    /* In memory if it can be, because saves are synced. */
    node->directory =
        xasprintf("%s/weir-fuzz-XXXXXX", access("/dev/shm", W_OK) ? "/tmp" : "/dev/shm");
    REQUIRE(mkdtemp(node->directory), "%m");
    umask(S_IRWXG | S_IRWXO);
    atexit(remove_directory);
    node->events = event_base_new();

    char *path = write_configuration(node);
    struct config *config = config_load_or_report(path);

    REQUIRE(config, "see above");
    sched_getaffinity(0, sizeof(cpus), &cpus);
    REQUIRE(running_start(running, path, config, node->events, &error), "%s", error.text);
    REQUIRE(running_launch(running, &error), "%s", error.text);
    sched_setaffinity(0, sizeof(cpus), &cpus);
    dataplane_stop(running->dataplane);
    running->event_hub = event_hub_create(running->engines);
    /* On a loop that never runs, so that no address in an input is ever connected to. */
    running_check_health(running, event_base_new());
    stderr = fopencookie(node, "w", (cookie_io_functions_t){.write = keep_log_quiet});
    setlinebuf(stderr);
    node_reset(node);
    while (!cluster_is_in_sync(running->cluster))
        node_settle(node, 0);
    return node;
}

void node_claim_socket(const struct node *node, struct socket_file *file)
{
    char *path = xasprintf("%s/socket", node->directory);
    struct error error;

    REQUIRE(socket_file_claim(file, path, &error), "%s", error.text);
    free(path);
}

int node_connect(const struct socket_file *file)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int client = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", file->path);
    REQUIRE(connect(client, (struct sockaddr *)&address, sizeof(address)) == 0, "%m");
    return client;
}

static void take_output(struct engine *engine)
{
    for (uint64_t busy = engine_busy_devices(engine); busy; busy &= busy - 1) {
        unsigned device = rte_bsf64(busy);
        struct rte_mbuf **frames;
        unsigned count = engine_output(engine, device, &frames);

        for (unsigned i = 0; i < count; i++)
            REQUIRE(!frames[i]->next && frames[i]->pkt_len <= RTE_ETHER_MAX_LEN, "%u bytes",
                    frames[i]->pkt_len);
        rte_pktmbuf_free_bulk(frames, count);
        engine_sent(engine, device, count);
    }
}

static bool take_turns(struct running *running)
{
    uint64_t now_ms = dataplane_now_ms(running->dataplane);
    bool busy = false;

    for (unsigned worker = 0; worker < engines_count(running->engines); worker++) {
        struct engine *engine = engines_at(running->engines, worker);

        engine_begin(engine, running->snapshot, now_ms);
        busy |= engine_work(engine);
        take_output(engine);
    }
    return busy;
}

void node_work(struct node *node)
{
    /* A message takes one turn to be sent and the next to be read. */
    for (unsigned idle = 0, turns = 0; idle < 2; turns++) {
        REQUIRE(turns < TURNS_MAX, "the workers never rest");
        idle = take_turns(&node->running) ? 0 : idle + 1;
    }
}

void node_settle(struct node *node, uint64_t pause_ms)
{
    node->running.dataplane->shared.clock_offset_ms += pause_ms;
    node_work(node);
    event_base_loop(node->events, EVLOOP_NONBLOCK | EVLOOP_ONCE);
    node_work(node);
}

static void build(struct packet *packet, struct rte_mbuf *mbuf, const struct tuple *tuple,
                  uint8_t tcp_flags)
{
    if (tuple->protocol == IPPROTO_TCP) {
        packet_build_tcp(packet, mbuf, tuple,
                         &(struct segment){SEQUENCE, SEQUENCE, 512, tcp_flags, .data = "data",
                                           .data_size = tcp_flags & TCP_SYN ? 0 : 4});
        return;
    }
    packet_build(packet, mbuf, tuple, sizeof(struct udp), DEFAULT_TTL);
    *(struct udp *)packet->payload =
        (struct udp){tuple->src_port, tuple->dst_port, htons(sizeof(struct udp)), 0};
    if (tuple->protocol == IPPROTO_ICMP) {
        bool request = tuple->src_port, ipv6 = tuple_family(tuple) == IPV6;
        be16 id = tuple->src_port | tuple->dst_port;

        memset(packet->payload, 0, sizeof(struct udp));
        packet->payload[0] = ipv6 ? 129 - request : 8 * request;
        memcpy(packet->payload + 4, &id, sizeof(id));
    }
    packet_seal(packet);
}

static void send_packet(struct node *node, const struct tuple *tuple, uint8_t tcp_flags)
{
    const struct running *running = &node->running;
    const struct route *route = snapshot_route(running->snapshot, &tuple->src);
    const struct port *port = &running->snapshot->ports[route ? route->port : 0];
    struct rte_mbuf *mbuf = rte_pktmbuf_alloc(running->dataplane->platform.setup.worker[0].mbufs);
    struct engine *engine = engines_at(running->engines, 0);
    struct packet packet;

    REQUIRE(mbuf, "the mbufs have leaked");
    build(&packet, mbuf, tuple, tcp_flags);
    packet_ethernet(&packet)->dst = port->mac;
    packet_ethernet(&packet)->src = (struct mac){{2, 0, 0, 0, 0, 2}};
    engine_receive(engine, port->options.device, &mbuf, 1);
    take_output(engine);
}

static void open_flow(struct node *node, const char *src, const struct addr *dst, uint16_t port,
                      uint32_t protocol)
{
    struct tuple tuple = {.dst = *dst, .src_port = htons(4000), .dst_port = htons(port), protocol};

    addr_parse(src, &tuple.src);
    send_packet(node, &tuple, TCP_SYN);
}

void node_open_flows(struct node *node)
{
    const struct config *config = node->running.config;
    struct addr remote;

    for (size_t i = 0; i < config->services.count; i++) {
        const struct config_service *service = &config->services.items[i];
        const struct listen *listen = &service->listen.items[service->listen.count - 1];

        open_flow(node, addr_family(&listen->addr) == IPV4 ? "198.51.100.2" : "2001:db8:1::2",
                  &listen->addr, listen->ports.first,
                  service->options.protocols & SERVES_TCP ? IPPROTO_TCP : IPPROTO_UDP);
    }
    addr_parse("198.51.100.2", &remote);
    open_flow(node, "10.0.0.11", &remote, 53, IPPROTO_UDP);
    addr_parse("2001:db8:64::198.51.100.2", &remote);
    open_flow(node, "fd00:2::11", &remote, 0, IPPROTO_ICMP);
    node_work(node);
}

void node_use_flows(struct node *node, uint8_t tcp_flags)
{
    static struct flow_page page;

    for (unsigned worker = 0; worker < engines_count(node->running.engines); worker++) {
        page.cursor = 0;
        engine_list_flows(engines_at(node->running.engines, worker), &page);
        for (unsigned i = 0; i < page.count && i < FLOWS_USED; i++)
            for (enum side side = ORIGINAL; side < SIDES; side++)
                if (tuple_family(&page.flows[i].tuples[side]) ==
                    addr_family(&page.flows[i].tuples[side].dst))
                    send_packet(node, &page.flows[i].tuples[side], tcp_flags);
    }
    node_work(node);
}

static void flush_flows(struct node *node)
{
    static struct flow_page page = {.flush = true};

    for (unsigned worker = 0; worker < engines_count(node->running.engines); worker++) {
        struct engine *engine = engines_at(node->running.engines, worker);

        for (page.cursor = 0, page.done = false; !page.done; take_output(engine))
            engine_list_flows(engine, &page);
    }
}

static void require_empty(const struct running *running, uint32_t id)
{
    struct account account = engines_account(running->engines, id);

    REQUIRE(!account.flows && !account.open && !account.half_open, "id %u has %u flows", id,
            account.flows);
}

static void require_nothing_left(const struct running *running)
{
    const struct snapshot *snapshot = running->snapshot;
    struct counters sum;

    engines_counters(running->engines, &sum);
    REQUIRE(!sum.flows_active && !sum.flows_closed && !sum.stubs && !sum.mappings,
            "%" PRIu64 " flows, %" PRIu64 " stubs, %" PRIu64 " mappings", sum.flows_active,
            sum.stubs, sum.mappings);
    REQUIRE(sum.received + sum.generated ==
                sum.sent + sum.consumed + counters_dropped(&sum) + sum.held,
            "the counters do not balance");
    for (uint32_t i = 0; i < snapshot->service_count; i++)
        require_empty(running, snapshot->services[i].id);
    for (uint32_t i = 0; i < snapshot->nat_rule_count; i++)
        require_empty(running, snapshot->nat_rules[i].id);
    for (uint32_t i = 0; i < snapshot->pool_count; i++)
        require_empty(running, snapshot->pools[i].id);
}

static void undo_changes(struct running *running)
{
    static struct config *first;
    struct error error;

    first = first ? first : config_copy(running->config);

    struct lines changes = config_diff(running->config, first);

    REQUIRE(!changes.count || running_commit(running, config_copy(first), TEARDOWN_NOW, &error),
            "%s", error.text);
    if (changes.count)
        running_reclaim(running);
    lines_free(&changes);
}

void node_reset(struct node *node)
{
    /* Timers first, so that retries run and held packets go on. */
    node_settle(node, 1500);
    node_settle(node, 5000);
    flush_flows(node);
    node_settle(node, HOUR_MS);
    flush_flows(node);
    node_settle(node, 0);
    require_nothing_left(&node->running);
    undo_changes(&node->running);
    /* After that hour it waits a moment for its peers. */
    node_settle(node, 1100);
}
