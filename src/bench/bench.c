/* Chooses the scenarios, and runs each in turn. */
#include "weir/bench/bench.h"

#include "weir/base/alloc.h"
#include "weir/base/log.h"

#include "summary.h"

enum { PACKETS = 10000000, RUNS = 3 };
enum { QUICK_PACKETS = 50000, QUICK_RUNS = 2, QUICK_FLOWS = 5000 };

static const struct scenario *find_scenario(const char *name)
{
    for (size_t i = 0; i < scenario_count; i++)
        if (strcmp(scenarios[i].name, name) == 0)
            return &scenarios[i];
    return NULL;
}

bool bench_has_scenario(const char *name)
{
    return find_scenario(name) != NULL;
}

void bench_list_scenarios(FILE *out)
{
    for (size_t i = 0; i < scenario_count; i++)
        fprintf(out, "%-24s %s\n", scenarios[i].name, scenarios[i].summary);
}

static struct job job_of(const struct bench_options *options, const struct scenario *scenario)
{
    uint32_t flows =
        options->quick ? RTE_MIN(scenario->flows, (uint32_t)QUICK_FLOWS) : scenario->flows;
    uint64_t packets = options->quick ? QUICK_PACKETS : PACKETS;

    return (struct job){
        .scenario = scenario,
        .flows = options->flows ? options->flows : flows,
        .packets = options->packets ? options->packets : packets,
        .runs = options->quick ? QUICK_RUNS : RUNS,
        .hugepages = options->no_hugepages ? HUGEPAGES_OFF : HUGEPAGES_AUTO,
    };
}

static size_t choose(const struct bench_options *options, const struct scenario **chosen)
{
    size_t count = 0;

    for (; count < options->name_count; count++)
        chosen[count] = find_scenario(options->names[count]);
    for (size_t i = 0; i < scenario_count && !options->name_count; i++)
        if (!scenarios[i].only_by_name)
            chosen[count++] = &scenarios[i];
    return count;
}

bool bench_run(const struct bench_options *options, struct error *error)
{
    const struct scenario **chosen = xcalloc(options->name_count + scenario_count, sizeof(void *));
    size_t count = choose(options, chosen), failures = 0;
    struct summary summary = summary_begin(options->json);

    for (size_t i = 0; i < count; i++) {
        progress_begin(chosen[i]->name, i, count);

        struct bench_result result = bench_measure((struct job[]){job_of(options, chosen[i])});

        progress_end();
        if (result.passed) {
            summary_add(&summary, chosen[i], &result);
        } else if (result.lacked_memory && !options->name_count) {
            log_warning("%s is left out: %s", chosen[i]->name, result.error.text);
            summary_skip(&summary, chosen[i], result.error.text);
        } else {
            log_error("%s: %s", chosen[i]->name, result.error.text);
            failures++;
        }
    }
    summary_end(&summary);
    free(chosen);
    return failures == 0 || fail(error, "%zu of %zu scenarios failed", failures, count);
}
