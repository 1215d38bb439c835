/* Runs a scenario in a child process, and times its rounds or its turns. */
#include "measure.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "weir/base/alloc.h"

/* A round is short enough that most escape the scheduler's interruptions. */
enum { ROUNDS_MAX = 1024, ROUND_LENGTH_MIN = 16384 };
/* The virtual time that a batch takes: ten million packets a second. */
enum { BATCH_US = BATCH / 10 };
enum { SPARE_TURNS = 4096 };

/* What the scenario's process leaves for its parent. */
struct outcome {
    struct bench_result result;
    struct turn_log log;
};

static int compare_costs(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* tools/budget knows this function by its name. */
static __rte_noinline bool time_rounds(const struct job *job, struct traffic *traffic,
                                       struct cost *cost)
{
    const struct load *load = job->scenario->load;
    struct testbed *testbed = &traffic->testbed;
    const uint64_t *done = load->turnovers ? &traffic->begun : &testbed->packets;
    uint64_t total = load->turnovers ? (uint64_t)load->turnovers * job->flows : job->packets;
    uint64_t round = RTE_MAX(total / ROUNDS_MAX + 1, (uint64_t)ROUND_LENGTH_MIN);
    uint64_t start = rte_rdtsc(), begun = traffic->begun;
    double costs[ROUNDS_MAX];
    unsigned rounds = 0;

    testbed_reset_stopwatch(testbed);
    do {
        uint64_t cycles = testbed_cycles(testbed), packets = testbed->packets;

        progress_show("measuring", *done, total);
        for (uint64_t end = RTE_MIN(*done + round, total); *done < end; testbed->now_us += BATCH_US)
            if (!load->batch(traffic))
                return false;
        costs[rounds++] =
            (double)(testbed_cycles(testbed) - cycles) / (double)(testbed->packets - packets);
    } while (*done < total);

    double packets = (double)testbed->packets;

    qsort(costs, rounds, sizeof(*costs), compare_costs);
    *cost = (struct cost){
        .packets = testbed->packets,
        .connections = load->churns ? traffic->begun - begun : 0,
        .mean = (double)testbed_cycles(testbed) / packets,
        .median = costs[rounds / 2],
        .best = costs[0],
        /* A second thread's turns run beside this one's. */
        .generator = (double)(rte_rdtsc() - start - testbed_cycles(testbed) +
                              (testbed->workers[1].threaded ? testbed->workers[1].cycles : 0)) /
                     packets,
        .frame_size = (double)testbed->bytes / packets,
    };
    return true;
}

static bool log_turns(const struct job *job, struct traffic *traffic, struct outcome *outcome)
{
    struct testbed *testbed = &traffic->testbed;
    struct turn_log *log = &outcome->log;
    struct pause *pause = &outcome->result.pause;
    uint64_t start = rte_rdtsc();

    progress_show("measuring", pause->runs, job->runs);
    testbed_reset_stopwatch(testbed);
    log->count = log->page_faults = 0;
    testbed->workers[0].log = log;
    if (!job->scenario->load->disturb(traffic))
        return false;
    testbed->workers[0].log = NULL;
    if (log->count > log->room || (pause->runs && log->count != pause->turns))
        return fail(testbed->error, "a run took %u turns, which cannot be compared", log->count);
    *pause = (struct pause){
        .runs = pause->runs + 1,
        .turns = log->count,
        .longest_seen = log->longest,
        .page_faults = log->page_faults,
        .generator = rte_rdtsc() - start - testbed_cycles(testbed),
    };
    for (uint32_t turn = 0; turn < log->count; turn++) {
        pause->longest = RTE_MAX(pause->longest, log->least[turn]);
        pause->total += log->least[turn];
    }
    return true;
}

static bool run(const struct job *job, struct traffic *traffic, struct outcome *outcome)
{
    const struct load *load = job->scenario->load;
    struct bench_result *result = &outcome->result;
    struct testbed *testbed = &traffic->testbed;

    traffic->at_start = resource_usage_of(testbed);
    if (load->prepare && !load->prepare(traffic))
        return false;
    if (job->scenario->traced && !testbed_trace(testbed))
        return false;
    result->flows_before = testbed_counters(testbed).flows_active;
    if (!(load->disturb ? log_turns(job, traffic, outcome)
                        : time_rounds(job, traffic, &result->cost)))
        return false;
    result->flows_after = testbed_counters(testbed).flows_active;
    result->capacity = traffic->layout.capacity;
    result->bytes_a_flow = (double)memory_in_use(testbed) / (double)result->capacity;
    result->tsc_hz = rte_get_tsc_hz();
    result->hugepages = testbed->standalone.platform.hugepages;
    result->workers = testbed->worker_count;
    result->cpus = 1 + testbed->workers[1].threaded;
    return load->conclude(traffic);
}

static bool set_up(const struct job *job, struct traffic *traffic, struct bench_result *result)
{
    size_t kept = job->scenario->load->churns ? BATCH : traffic->layout.capacity;

    traffic->testbed.error = &result->error;
    traffic->testbed.plan = (struct platform_plan){
        .config = layout_config(&traffic->layout, &result->error),
        .hugepages = job->hugepages,
        .held_mbufs = SIDES * BATCH_OUTPUT_MAX,
    };
    if (!traffic->testbed.plan.config)
        return false;
    result->lacked_memory = !memory_suffices(&traffic->testbed, kept * sizeof(struct conversation));
    if (result->lacked_memory || !testbed_start(&traffic->testbed))
        return false;
    traffic->testbed.workers[0].cold = job->scenario->cold;
    traffic->conversations = xalloc_for_workers(kept * sizeof(struct conversation));
    return true;
}

static _Noreturn void measure_and_exit(const struct job *job, struct outcome *outcome)
{
    static struct traffic traffic;

    traffic.layout = layout_of(job->scenario, job->flows);
    traffic.rule = &traffic.layout.rules[0];
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    progress_show("starting", 0, 1);
    outcome->result.passed = set_up(job, &traffic, &outcome->result) && run(job, &traffic, outcome);
    _exit(EXIT_SUCCESS);
}

/* The EAL starts once in a process, and each run should find memory and caches unused. */
static bool measure_in_child(const struct job *job, struct outcome *outcome)
{
    struct bench_result *result = &outcome->result;
    int status = 0;

    result->passed = fail(&result->error, "its process ended without a result");
    fflush(stdout);

    pid_t child = fork();

    if (child == 0)
        measure_and_exit(job, outcome);
    if (child < 0 || waitpid(child, &status, 0) < 0)
        result->passed = fail(&result->error, "cannot run a process: %s", strerror(errno));
    else if (WIFSIGNALED(status))
        result->passed = fail(&result->error, "its process died: %s%s", strsignal(WTERMSIG(status)),
                              WTERMSIG(status) == SIGKILL ? ", perhaps for want of memory" : "");
    return result->passed;
}

struct bench_result bench_measure(const struct job *job)
{
    bool pauses = job->scenario->load->disturb != NULL;
    uint32_t turns = pauses ? job->flows + SPARE_TURNS : 0;
    size_t size = sizeof(struct outcome) + turns * sizeof(uint64_t);
    struct outcome *outcome =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct bench_result result = {0};

    if (outcome == MAP_FAILED) {
        fail(&result.error, "cannot map memory: %s", strerror(errno));
        return result;
    }
    outcome->log.room = turns;
    for (unsigned runs = pauses ? job->runs : 1; runs > 0 && measure_in_child(job, outcome);)
        runs--;
    result = outcome->result;
    munmap(outcome, size);
    return result;
}
