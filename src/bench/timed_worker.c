/* Feeds one worker through in-memory ports, and times its turns. */
#include "timed_worker.h"

#include <sys/resource.h>

#include <rte_cycles.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>

#include "weir/base/thread.h"

enum { RING_SIZE = 4096 };
/* Longer than the generator takes over a batch, so that only a busy machine makes a CPU sleep. */
enum { SPIN_US = 200 };

static bool open_port(struct timed_worker *timed, enum side side, struct rte_mempool *mbufs)
{
    struct ring_port *port = &timed->ports[side];
    struct worker *worker = timed->worker;
    unsigned flags = RING_F_SP_ENQ | RING_F_SC_DEQ;
    char in[16], out[16];

    snprintf(in, sizeof(in), "in%u", worker->index * SIDES + side);
    snprintf(out, sizeof(out), "out%u", worker->index * SIDES + side);
    port->in = rte_ring_create(in, RING_SIZE, mbufs->socket_id, flags);
    port->out = rte_ring_create(out, RING_SIZE, mbufs->socket_id, flags);

    int id = port->in && port->out
                 ? rte_eth_from_rings(in, &port->in, 1, &port->out, 1, rte_socket_id())
                 : -1;

    if (id < 0 || rte_eth_dev_configure(id, 1, 1, &(struct rte_eth_conf){0}) != 0 ||
        rte_eth_rx_queue_setup(id, 0, 0, SOCKET_ID_ANY, NULL, mbufs) != 0 ||
        rte_eth_tx_queue_setup(id, 0, 0, SOCKET_ID_ANY, NULL) != 0 || rte_eth_dev_start(id) != 0)
        return false;
    port->queue = (struct queue){&ethdev_driver, .descriptor = -1, .port = id, .mbufs = mbufs};
    worker->rx_sources[worker->rx_source_count++] = (struct rx_source){&port->queue, side};
    worker->tx_targets[side].queue = &port->queue;
    return true;
}

bool timed_worker_open(struct timed_worker *timed, struct worker *worker, struct rte_mempool *mbufs,
                       struct error *error)
{
    timed->worker = worker;
    /* It never reads the kernel's clock: the testbed tells it the time. */
    worker->clock_due = UINT64_MAX;
    return (open_port(timed, ORIGINAL, mbufs) && open_port(timed, REPLY, mbufs)) ||
           fail(error, "cannot create an in-memory port");
}

/* As a NIC leaves a frame that it has written to memory. The driver has just filled in the mbuf. */
static void evict(const struct rte_mbuf *frame)
{
    for (unsigned at = 0; at < frame->data_len; at += RTE_CACHE_LINE_MIN_SIZE) {
        const void *line = rte_pktmbuf_mtod_offset(frame, const void *, at);

#ifdef RTE_ARCH_X86
        _mm_clflush(line);
#else
        __asm__ volatile("dc civac, %0" ::"r"(line) : "memory");
#endif
    }
}

static bool write_input(struct timed_worker *timed, struct ring_port *port)
{
    struct rte_mbuf *frames[BATCH_MAX];
    unsigned count = port->input_count;

    if (count == 0)
        return true;
    if (rte_pktmbuf_alloc_bulk(port->queue.mbufs, frames, count) != 0)
        return fail(&timed->error, "the packet buffers ran out");
    bench_packets_write(port->input, frames, count);
    for (unsigned i = 0; i < count && timed->cold; i++)
        evict(frames[i]);
    rte_ring_sp_enqueue_bulk(port->in, (void **)frames, count, NULL);
    port->input_count = 0;
    return true;
}

static bool read_output(struct timed_worker *timed, struct ring_port *port)
{
    struct rte_mbuf *frames[BATCH_OUTPUT_MAX];
    unsigned count = rte_ring_sc_dequeue_burst(port->out, (void **)frames, BATCH_OUTPUT_MAX, NULL);
    const char *wrong = NULL;

    port->output_count = 0;
    for (unsigned i = 0; i < count && !wrong; i++)
        if (!bench_is_announcement(frames[i]))
            wrong = bench_packet_read(frames[i], &port->output[port->output_count++]);
    rte_pktmbuf_free_bulk(frames, count);
    timed->busy |= !rte_ring_empty(port->out);
    return !wrong || fail(&timed->error, "a packet came out with a wrong %s", wrong);
}

/* As in worker_run(), each turn reads the TSC once. tools/budget counts what happens in here. */
static __rte_noinline uint64_t take_turns(struct timed_worker *timed)
{
    uint64_t start = rte_rdtsc_precise(), now = start;

    do {
        timed->busy |= worker_turn(timed->worker, now);
        now = rte_rdtsc();
    } while (!rte_ring_empty(timed->ports[ORIGINAL].in) || !rte_ring_empty(timed->ports[REPLY].in));
    return rte_rdtsc_precise() - start;
}

static uint64_t page_faults(void)
{
    struct rusage usage;

    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt + usage.ru_majflt;
}

static void log_turn(struct turn_log *log, uint64_t cycles, uint64_t faults)
{
    uint32_t turn = log->count++;

    if (turn < log->room && (log->least[turn] == 0 || cycles < log->least[turn]))
        log->least[turn] = cycles;
    log->longest = RTE_MAX(log->longest, cycles);
    log->page_faults += faults;
}

static void step(struct timed_worker *timed)
{
    struct ring_port *ports = timed->ports;

    timed->busy = false;
    timed->failed = !write_input(timed, &ports[ORIGINAL]) || !write_input(timed, &ports[REPLY]);
    if (timed->failed)
        return;

    uint64_t faults = timed->log ? page_faults() : 0;
    uint64_t cycles = take_turns(timed);

    if (timed->log)
        log_turn(timed->log, cycles, page_faults() - faults);
    if (timed->busy)
        timed->cycles += cycles;
    timed->failed = !read_output(timed, &ports[ORIGINAL]) || !read_output(timed, &ports[REPLY]);
}

static void await(sem_t *signal)
{
    uint64_t until = rte_rdtsc() + rte_get_tsc_hz() / US_PER_S * SPIN_US;

    while (rte_rdtsc() < until) {
        if (sem_trywait(signal) == 0)
            return;
        rte_pause();
    }
    while (sem_wait(signal) != 0)
        continue; /* a signal came */
}

static void *take_steps(void *argument)
{
    struct timed_worker *timed = argument;

    /* Like any worker, it then has a cache of mbufs. */
    rte_thread_register();
    for (;;) {
        await(&timed->asked);
        step(timed);
        sem_post(&timed->done);
    }
    return NULL;
}

bool timed_worker_start_thread(struct timed_worker *timed, const cpu_set_t *allowed,
                               struct error *error)
{
    int own = sched_getcpu(), cpu = (own + 1) % CPU_SETSIZE;
    pthread_t thread;
    cpu_set_t only;

    while (cpu != own && !CPU_ISSET(cpu, allowed))
        cpu = (cpu + 1) % CPU_SETSIZE;
    if (cpu == own)
        return true;
    timed->threaded = true;
    sem_init(&timed->asked, 0, 0);
    sem_init(&timed->done, 0, 0);
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    if (!thread_start(&thread, "weir-bench", take_steps, timed, error))
        return false;
    return pthread_setaffinity_np(thread, sizeof(only), &only) == 0 ||
           fail(error, "cannot move a thread to CPU %d", cpu);
}

void timed_workers_step(struct timed_worker *workers, unsigned count)
{
    if (workers[1].threaded) {
        sem_post(&workers[1].asked);
        step(&workers[0]);
        await(&workers[1].done);
        return;
    }
    for (unsigned i = 0; i < count; i++)
        step(&workers[i]);
}
