#include "measure.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rte_cycles.h>

#include "weir/base/alloc.h"

#include "traffic.h"

/* A round is short enough that most escape the scheduler's interruptions. */
enum { ROUNDS_MAX = 1024, ROUND_PACKETS_MIN = 16384, PROGRESS_STEP = 32 };

static void show(const struct job *job, const char *stage, uint64_t done, uint64_t total)
{
    if (job->progress)
        fprintf(stderr, "\r\033[K%s: %s %u%%", job->progress, stage,
                (unsigned)(100 * done / total));
}

static bool run_until(struct traffic *traffic, uint64_t packets)
{
    while (traffic->rig.packets < packets)
        if (!traffic->layout.scenario->load->batch(traffic))
            return false;
    return true;
}

static int compare_costs(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* tools/budget knows this function by its name. */
static __rte_noinline bool time_rounds(const struct job *job, struct traffic *traffic,
                                       struct result *result)
{
    struct rig *rig = &traffic->rig;
    uint64_t total = job->scenario->load->once ? job->flows : job->packets;
    uint64_t round = RTE_MAX(total / ROUNDS_MAX + 1, (uint64_t)ROUND_PACKETS_MIN);
    uint64_t start = rte_rdtsc();
    double costs[ROUNDS_MAX];
    unsigned rounds = 0;

    rig_reset_stopwatch(rig);
    do {
        uint64_t cycles = rig->cycles, packets = rig->packets;

        if (rounds % PROGRESS_STEP == 0)
            show(job, "measuring", packets, total);
        if (!run_until(traffic, RTE_MIN(packets + round, total)))
            return false;
        costs[rounds++] = (double)(rig->cycles - cycles) / (double)(rig->packets - packets);
    } while (rig->packets < total);
    result->generator = (double)(rte_rdtsc() - start - rig->cycles) / (double)rig->packets;
    qsort(costs, rounds, sizeof(*costs), compare_costs);
    result->packets = rig->packets;
    result->mean = (double)rig->cycles / (double)rig->packets;
    result->median = costs[rounds / 2];
    result->best = costs[0];
    return true;
}

static bool run(const struct job *job, struct traffic *traffic, struct result *result)
{
    const struct load *load = job->scenario->load;

    if (load->prepare && !load->prepare(traffic))
        return false;
    result->flows_before = rig_counters(&traffic->rig).flows_active;
    if (!time_rounds(job, traffic, result) || !load->conclude(traffic))
        return false;

    struct counters counters = rig_counters(&traffic->rig);

    result->flows_after = counters.flows_active;
    result->bytes_a_flow = (double)counters.memory_bytes / (double)counters.flows_capacity;
    result->tsc_hz = rte_get_tsc_hz();
    result->hugepages = traffic->rig.engines.platform.hugepages;
    return true;
}

static _Noreturn void measure_and_exit(const struct job *job, struct result *result)
{
    struct traffic traffic = {.layout = {.scenario = job->scenario, .flows = job->flows}};
    char *yaml = scenario_lay_out(&traffic.layout);

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    show(job, "preparing", 0, 1);
    traffic.conversations = xcalloc(traffic.layout.capacity, sizeof(struct conversation));
    result->passed =
        rig_start(&traffic.rig, yaml, job->hugepages, &result->error) && run(job, &traffic, result);
    _exit(EXIT_SUCCESS);
}

/* The EAL starts once in a process, and each scenario should find memory and caches unused. */
static void measure_in_child(const struct job *job, struct result *result)
{
    int status = 0;

    fflush(stdout);

    pid_t child = fork();

    if (child == 0)
        measure_and_exit(job, result);
    if (child < 0 || waitpid(child, &status, 0) < 0)
        result->passed = fail(&result->error, "cannot run a process: %s", strerror(errno));
    else if (WIFSIGNALED(status))
        result->passed = fail(&result->error, "its process died: %s", strsignal(WTERMSIG(status)));
}

struct result measure(const struct job *job)
{
    struct result *shared =
        mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct result result = {.error = {"its process ended without a result"}};

    if (shared == MAP_FAILED) {
        fail(&result.error, "cannot map memory: %s", strerror(errno));
        return result;
    }
    *shared = result;
    measure_in_child(job, shared);
    result = *shared;
    munmap(shared, sizeof(*shared));
    if (job->progress)
        fputs("\r\033[K", stderr);
    return result;
}
