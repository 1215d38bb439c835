/* `weir bench`: measures the data path. */
#include "weir/bench/bench.h"

#include <stdlib.h>

#include "weir/base/alloc.h"

#include "command.h"

enum { JSON, LIST, QUICK, PACKETS, FLOWS, NO_HUGEPAGES };

static bool read_options(const struct command_line *arguments, struct bench_options *options,
                         const char **names, struct error *error)
{
    for (unsigned i = 0; i < arguments->count; i++) {
        const struct given *given = &arguments->items[i];

        if (given->option != OPERAND)
            continue;
        if (!bench_has_scenario(given->value))
            return fail(error, "there is no scenario \"%s\"; `weir bench --list` names them",
                        given->value);
        names[options->name_count++] = given->value;
    }
    return option_number(arguments, PACKETS, 1, INT64_MAX / 100, &options->packets, error) &&
           option_number(arguments, FLOWS, 1, BENCH_FLOWS_MAX, &options->flows, error);
}

static int run(const struct command_line *arguments)
{
    const char **names = xcalloc(arguments->count, sizeof(*names));
    struct bench_options options = {
        .names = names,
        .quick = option_given(arguments, QUICK),
        .no_hugepages = option_given(arguments, NO_HUGEPAGES),
        .json = option_given(arguments, JSON),
    };
    int status = EXIT_SUCCESS;
    struct error error;

    if (!read_options(arguments, &options, names, &error))
        status = exit_for_usage(arguments->command, &error);
    else if (option_given(arguments, LIST))
        bench_list_scenarios(stdout);
    else if (!bench_run(&options, &error))
        status = exit_for_failure(&error);
    free(names);
    return status;
}

const struct subcommand bench_command = {
    .name = "bench",
    .summary = "Measure the data path on this CPU",
    .operands = "[SCENARIO...]",
    .options =
        {
            [JSON] = {"json", 0, NULL, "print the results as JSON"},
            [LIST] = {"list", 0, NULL, "name the scenarios"},
            [QUICK] = {"quick", 0, NULL, "few flows and packets: enough to check, not to measure"},
            [PACKETS] = {"packets", 0, "N", "time this many packets in each (default 10000000)"},
            [FLOWS] = {"flows", 0, "N", "use this many flows in each"},
            [NO_HUGEPAGES] = {"no-hugepages", 0, NULL, "leave reserved hugepages alone"},
        },
    .run = run,
};
