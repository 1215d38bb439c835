#include "rig.h"

#include <inttypes.h>

#include <rte_cycles.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>

#include "weir/config/load.h"

/* A seed and a clock of its own, so that every run does the same work. */
enum { SEED = 1, START_MS = 1000000, PACKETS_A_MS = 10000 };
enum { RING_SIZE = 4096, WARM_UP_TURNS = 100 };

const struct mac port_macs[SIDES] = {{{2, 0, 0, 0, 0, 1}}, {{2, 0, 0, 0, 0, 2}}};
const struct mac router_macs[SIDES] = {{{2, 0, 0, 0, 1, 1}}, {{2, 0, 0, 0, 1, 2}}};

static bool load(struct rig *rig, const char *yaml)
{
    struct diagnostics diagnostics = {0};

    rig->config = config_load_text("scenario", yaml, strlen(yaml), &diagnostics);
    if (!rig->config)
        fail(rig->error, "%s", diagnostics.errors.items[0]);
    diagnostics_free(&diagnostics);
    return rig->config != NULL;
}

static bool open_port(struct rig *rig, enum side side)
{
    static const char *const names[SIDES][2] = {{"clients", "to-clients"},
                                                {"servers", "to-servers"}};
    struct rig_port *port = &rig->ports[side];
    struct rte_mempool *mbufs = rig->engines.platform.setup.worker[0].mbufs;
    unsigned flags = RING_F_SP_ENQ | RING_F_SC_DEQ;

    port->in = rte_ring_create(names[side][0], RING_SIZE, mbufs->socket_id, flags);
    port->out = rte_ring_create(names[side][1], RING_SIZE, mbufs->socket_id, flags);

    int id = port->in && port->out
                 ? rte_eth_from_rings(names[side][0], &port->in, 1, &port->out, 1, rte_socket_id())
                 : -1;

    if (id < 0 || rte_eth_dev_configure(id, 1, 1, &(struct rte_eth_conf){0}) != 0 ||
        rte_eth_rx_queue_setup(id, 0, 0, SOCKET_ID_ANY, NULL, mbufs) != 0 ||
        rte_eth_tx_queue_setup(id, 0, 0, SOCKET_ID_ANY, NULL) != 0 || rte_eth_dev_start(id) != 0)
        return fail(rig->error, "cannot create an in-memory port");
    port->queue = (struct queue){.tap = -1, .port = id, .mbufs = mbufs};
    rig->worker->inlets[rig->worker->inlet_count++] = (struct inlet){&port->queue, side};
    rig->worker->outlets[side].queue = &port->queue;
    return true;
}

static bool create_worker(struct rig *rig)
{
    rig->bulletin.snapshot = rig->engines.snapshot;
    rig->bulletin.readers = worker_readers_create(1);
    rig->worker = worker_create(0, crew_engine(rig->engines.crew, 0), &rig->bulletin,
                                rig->engines.platform.setup.worker[0].socket);
    return (rig->bulletin.readers && rig->worker) || fail(rig->error, "no memory for a worker");
}

bool rig_start(struct rig *rig, const char *yaml, enum hugepages hugepages, struct error *error)
{
    rig->error = error;
    if (!load(rig, yaml))
        return false;

    struct platform_plan plan = {
        .config = rig->config,
        .hugepages = hugepages,
        .held_mbufs = SIDES * BATCH_OUTPUT_MAX,
    };

    if (!standalone_start(&rig->engines, &plan, false, SEED, error) || !create_worker(rig) ||
        !open_port(rig, ORIGINAL) || !open_port(rig, REPLY))
        return false;
    for (unsigned turn = 0; turn < WARM_UP_TURNS; turn++)
        if (!rig_exchange(rig))
            return false;
    return true;
}

bool rig_put(struct rig *rig, enum side side, const struct bench_packet *packet)
{
    struct rig_port *port = &rig->ports[side];
    struct rte_mbuf *frame = rte_pktmbuf_alloc(port->queue.mbufs);

    if (!frame)
        return fail(rig->error, "the packet buffers ran out");
    bench_packet_write(packet, frame);
    port->frames[port->waiting++] = frame;
    return true;
}

static bool read_output(struct rig *rig, struct rig_port *port)
{
    struct rte_mbuf *frames[BATCH_OUTPUT_MAX];
    unsigned count = rte_ring_sc_dequeue_burst(port->out, (void **)frames, BATCH_OUTPUT_MAX, NULL);
    const char *wrong = NULL;

    port->count = 0;
    for (unsigned i = 0; i < count && !wrong; i++)
        if (!frame_is_announcement(frames[i]))
            wrong = bench_packet_read(frames[i], &port->output[port->count++]);
    rte_pktmbuf_free_bulk(frames, count);
    return !wrong || fail(rig->error, "a packet came out with a wrong %s", wrong);
}

/* As in worker_run(), each turn reads the TSC once. tools/budget counts what happens in here. */
static __rte_noinline uint64_t take_turns(struct rig *rig)
{
    uint64_t start = rte_rdtsc_precise(), now = start;

    do {
        worker_turn(rig->worker, now);
        now = rte_rdtsc();
    } while (!rte_ring_empty(rig->ports[ORIGINAL].in) || !rte_ring_empty(rig->ports[REPLY].in));
    return rte_rdtsc_precise() - start;
}

bool rig_exchange(struct rig *rig)
{
    for (struct rig_port *port = rig->ports; port < rig->ports + SIDES; port++) {
        rig->packets +=
            rte_ring_sp_enqueue_bulk(port->in, (void **)port->frames, port->waiting, NULL);
        rig->all_packets += port->waiting;
        port->waiting = 0;
    }
    rig->worker->now_ms = START_MS + rig->all_packets / PACKETS_A_MS;
    rig->worker->clock_due = UINT64_MAX;
    rig->cycles += take_turns(rig);
    return read_output(rig, &rig->ports[ORIGINAL]) && read_output(rig, &rig->ports[REPLY]);
}

__rte_noinline void rig_reset_stopwatch(struct rig *rig)
{
    rig->cycles = rig->packets = 0;
}

struct counters rig_counters(const struct rig *rig)
{
    struct counters counters;

    crew_counters(rig->engines.crew, &counters);
    return counters;
}

bool rig_expect(struct rig *rig, enum side side, unsigned count)
{
    if (rig->ports[side].count == count)
        return true;

    struct counters counters = rig_counters(rig);
    enum drop worst = 0;

    for (enum drop reason = 0; reason < DROP_COUNT; reason++)
        if (counters.drops[reason] > counters.drops[worst])
            worst = reason;
    return fail(rig->error, "%u packets came out on port %s, not %u; %" PRIu64 " were dropped%s%s",
                rig->ports[side].count, rig->config->ports.items[side].name, count,
                counters_dropped(&counters), counters.drops[worst] ? ", most as " : "",
                counters.drops[worst] ? drop_name(worst) : "");
}
