#include "weir/bench/bench.h"

#include <inttypes.h>
#include <jansson.h>
#include <unistd.h>

#include "weir/base/log.h"

#include "measure.h"

enum { PACKETS = 10000000, QUICK_PACKETS = 50000, QUICK_FLOWS = 5000, JSON_DIGITS = 5 };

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

static double millions_a_second(const struct result *result)
{
    return (double)result->tsc_hz / result->mean / 1e6;
}

static void print_heading(void)
{
    printf("%-24s %9s %8s %8s %8s %7s %10s\n", "SCENARIO", "FLOWS", "CYCLES", "MEDIAN", "BEST",
           "MPPS", "GENERATOR");
}

static void print_row(const struct scenario *scenario, const struct result *result)
{
    printf("%-24s %9" PRIu64 " %8.1f %8.1f %8.1f %7.2f %10.1f\n", scenario->name,
           result->flows_after, result->mean, result->median, result->best,
           millions_a_second(result), result->generator);
}

static void print_legend(const struct result *result)
{
    printf("\nTSC cycles a packet at %.2f GHz, on one core, with %s. MEDIAN and BEST are\n"
           "among short rounds. GENERATOR made and checked every packet, and is not in CYCLES.\n",
           (double)result->tsc_hz / 1e9, result->hugepages ? "hugepages" : "ordinary memory");
}

static json_t *result_json(const struct scenario *scenario, const struct result *result)
{
    return json_pack("{ss ss sI sf sf sf sf sf sI sI sf sI sb}", "name", scenario->name, "unit",
                     scenario->load->unit, "packets", (json_int_t)result->packets,
                     "cycles_per_packet", result->mean, "median_cycles_per_packet", result->median,
                     "best_cycles_per_packet", result->best, "mpps", millions_a_second(result),
                     "generator_cycles_per_packet", result->generator, "flows_before",
                     (json_int_t)result->flows_before, "flows", (json_int_t)result->flows_after,
                     "bytes_per_flow", result->bytes_a_flow, "tsc_hz", (json_int_t)result->tsc_hz,
                     "hugepages", result->hugepages);
}

static struct result run_scenario(const struct bench_options *options,
                                  const struct scenario *scenario, size_t position, size_t count)
{
    uint32_t flows =
        options->quick ? RTE_MIN(scenario->flows, (uint32_t)QUICK_FLOWS) : scenario->flows;
    uint64_t packets = options->quick ? QUICK_PACKETS : PACKETS;
    bool terminal = isatty(STDERR_FILENO);
    char label[64];

    snprintf(label, sizeof(label), "%s (%zu of %zu)", scenario->name, position + 1, count);
    if (!terminal)
        log_info("measuring %s", label);
    return measure(&(struct job){
        .scenario = scenario,
        .flows = options->flows ? options->flows : flows,
        .packets = options->packets ? options->packets : packets,
        .hugepages = options->no_hugepages ? HUGEPAGES_OFF : HUGEPAGES_AUTO,
        .progress = terminal ? label : NULL,
    });
}

static void print_json(json_t *results)
{
    json_t *report = json_pack("{ss sO}", "version", WEIR_VERSION, "scenarios", results);

    json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(JSON_DIGITS));
    putchar('\n');
    json_decref(report);
}

bool bench_run(const struct bench_options *options, struct error *error)
{
    size_t count = options->name_count ? options->name_count : scenario_count, failures = 0;
    json_t *results = json_array();
    struct result last = {0};

    if (!options->json)
        print_heading();
    for (size_t i = 0; i < count; i++) {
        const struct scenario *scenario =
            options->name_count ? find_scenario(options->names[i]) : &scenarios[i];
        struct result result = run_scenario(options, scenario, i, count);

        if (!result.passed) {
            log_error("%s: %s", scenario->name, result.error.text);
            failures++;
            continue;
        }
        json_array_append_new(results, result_json(scenario, &result));
        if (!options->json)
            print_row(scenario, &result);
        last = result;
    }
    if (options->json)
        print_json(results);
    else if (last.passed)
        print_legend(&last);
    json_decref(results);
    return failures == 0 || fail(error, "%zu of %zu scenarios failed", failures, count);
}
