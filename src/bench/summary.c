/* Prints the results as tables or as JSON. */
#include "summary.h"

#include <inttypes.h>

#include "weir/io/stats.h"

enum { JSON_DIGITS = 5 };

static const char cost_heading[] =
    "SCENARIO                     FLOWS   CYCLES   MEDIAN     BEST    MPPS  GENERATOR  BYTES";
static const char pause_heading[] =
    "SCENARIO                     FLOWS  LONGEST     MEAN     SEEN  FAULTS      TURNS";

struct summary summary_begin(bool json)
{
    return (struct summary){
        .json = json, .costs = json_array(), .pauses = json_array(), .skipped = json_array()};
}

static double millions_a_second(const struct bench_result *result, double cycles_each)
{
    return (double)result->tsc_hz / cycles_each / 1e6;
}

static double connection_cycles(const struct cost *cost)
{
    return cost->mean * (double)cost->packets / (double)cost->connections;
}

static double microseconds(const struct bench_result *result, uint64_t cycles)
{
    return (double)cycles * 1e6 / (double)result->tsc_hz;
}

static void print_heading(struct summary *summary, const char *heading)
{
    if (summary->heading != heading)
        printf("%s%s\n", summary->heading ? "\n" : "", heading);
    summary->heading = heading;
}

static void print_cost(const struct scenario *scenario, const struct bench_result *result)
{
    const struct cost *cost = &result->cost;

    printf("%-24s %9" PRIu64 " %8.1f %8.1f %8.1f %7.2f %10.1f", scenario->name, result->flows_after,
           cost->mean, cost->median, cost->best, millions_a_second(result, cost->mean),
           cost->generator);
    /* In a table that is nearly empty, the figure would be of the room and not of the flows. */
    if (result->flows_after >= result->capacity / 2)
        printf(" %6.0f", result->bytes_a_flow);
    putchar('\n');
    if (result->workers == 2 && result->cpus == 1)
        puts("  Only one CPU was allowed, so the workers took turns on it.");
    if (cost->connections)
        printf("  %" PRIu64 " connections at %.0f cycles each, or %.2f million a second.\n"
               "  All expired, and memory, ports and mbufs are back where they began.\n",
               cost->connections, connection_cycles(cost),
               millions_a_second(result, connection_cycles(cost)));
}

static void print_pause(const struct scenario *scenario, const struct bench_result *result)
{
    const struct pause *pause = &result->pause;

    printf("%-24s %9" PRIu64 " %8.1f %8.1f %8.1f %7" PRIu64 " %10" PRIu64 "\n", scenario->name,
           result->flows_before, microseconds(result, pause->longest),
           microseconds(result, pause->total / pause->turns),
           microseconds(result, pause->longest_seen), pause->page_faults, pause->turns);
}

static void put_real(json_t *object, const char *name, double value)
{
    json_object_set_new(object, name, json_real(value));
}

static void put_cost(json_t *object, const struct scenario *scenario,
                     const struct bench_result *result)
{
    const struct cost *cost = &result->cost;

    json_object_set_new(object, "unit", json_string(scenario->load->unit));
    stats_put(object, "packets", cost->packets);
    put_real(object, "cycles_per_packet", cost->mean);
    put_real(object, "median_cycles_per_packet", cost->median);
    put_real(object, "best_cycles_per_packet", cost->best);
    put_real(object, "mpps", millions_a_second(result, cost->mean));
    put_real(object, "generator_cycles_per_packet", cost->generator);
    put_real(object, "mean_frame_bytes", cost->frame_size);
    put_real(object, "bytes_per_flow", result->bytes_a_flow);
    if (!cost->connections)
        return;
    stats_put(object, "connections", cost->connections);
    put_real(object, "cycles_per_connection", connection_cycles(cost));
    put_real(object, "connections_per_second",
             1e6 * millions_a_second(result, connection_cycles(cost)));
}

static void put_pause(json_t *object, const struct bench_result *result)
{
    const struct pause *pause = &result->pause;

    stats_put(object, "runs", pause->runs);
    stats_put(object, "turns", pause->turns);
    put_real(object, "longest_us", microseconds(result, pause->longest));
    put_real(object, "mean_us", microseconds(result, pause->total / pause->turns));
    put_real(object, "longest_seen_us", microseconds(result, pause->longest_seen));
    stats_put(object, "page_faults", pause->page_faults);
    put_real(object, "generator_us", microseconds(result, pause->generator));
}

static json_t *result_json(const struct scenario *scenario, const struct bench_result *result)
{
    json_t *object = json_pack("{ss}", "name", scenario->name);

    if (scenario->load->disturb)
        put_pause(object, result);
    else
        put_cost(object, scenario, result);
    stats_put(object, "flows_before", result->flows_before);
    stats_put(object, "flows", result->flows_after);
    stats_put(object, "workers", result->workers);
    stats_put(object, "cpus", result->cpus);
    stats_put(object, "tsc_hz", result->tsc_hz);
    json_object_set_new(object, "hugepages", json_boolean(result->hugepages));
    return object;
}

void summary_add(struct summary *summary, const struct scenario *scenario,
                 const struct bench_result *result)
{
    bool pauses = scenario->load->disturb != NULL;

    json_array_append_new(pauses ? summary->pauses : summary->costs, result_json(scenario, result));
    summary->tsc_hz = result->tsc_hz;
    summary->hugepages = result->hugepages;
    if (summary->json)
        return;
    print_heading(summary, pauses ? pause_heading : cost_heading);
    (pauses ? print_pause : print_cost)(scenario, result);
}

void summary_skip(struct summary *summary, const struct scenario *scenario, const char *reason)
{
    json_array_append_new(summary->skipped,
                          json_pack("{ss ss}", "name", scenario->name, "reason", reason));
}

static void print_legend(const struct summary *summary)
{
    if (json_array_size(summary->costs))
        printf("\nTSC cycles a packet at %.2f GHz, and MPPS a core, with %s. MEDIAN and BEST\n"
               "are among short rounds. GENERATOR made and checked every packet, and is not in\n"
               "CYCLES. BYTES is all the workers' memory but packet buffers, for each flow.\n",
               (double)summary->tsc_hz / 1e9, summary->hugepages ? "hugepages" : "ordinary memory");
    if (json_array_size(summary->pauses))
        puts("\nLONGEST and MEAN are microseconds of work in a turn: its least among equal runs.\n"
             "SEEN is the longest in any run, with preemption. FAULTS are page faults in turns.");
}

void summary_end(struct summary *summary)
{
    if (!summary->json)
        print_legend(summary);

    json_t *whole = json_pack("{ss so so so}", "version", WEIR_VERSION, "scenarios", summary->costs,
                              "pauses", summary->pauses, "skipped", summary->skipped);

    if (summary->json) {
        json_dumpf(whole, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(JSON_DIGITS));
        putchar('\n');
    }
    json_decref(whole);
}
