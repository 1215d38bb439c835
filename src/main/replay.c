/* `weir replay`: runs captures through the engine. */
#include "weir/io/replay.h"

#include <stdlib.h>
#include <string.h>

#include "weir/base/alloc.h"
#include "weir/config/load.h"
#include "weir/engine/engine.h"

#include "command.h"

enum { CONFIG, IN, OUT, FILTER, TRACE, SEED, BURST, SPRAY };

static bool add_input(struct replay_options *options, char *text, struct error *error)
{
    char *equals = strchr(text, '=');

    if (!equals || equals == text || !equals[1])
        return fail(error, "--in takes PORT=CAPTURE or auto=CAPTURE, not \"%s\"", text);
    for (size_t i = 0; i < options->inputs.count; i++)
        if (strcmp(equals + 1, "-") == 0 && strcmp(options->inputs.items[i].path, "-") == 0)
            return fail(error, "only one capture can come from standard input");
    *equals = '\0';
    options->inputs.items[options->inputs.count++] = (struct replay_input){text, equals + 1};
    return true;
}

/* Further inputs may follow one --in. */
static bool read_options(const struct command_line *arguments, struct replay_options *options,
                         struct error *error)
{
    uint64_t burst = 1;

    for (const struct given *given = arguments->items; given < arguments->items + arguments->count;
         given++)
        if ((given->option == IN || given->option == OPERAND) &&
            !add_input(options, given->value, error))
            return false;
    if (!option_number(arguments, SEED, 0, UINT64_MAX, &options->seed, error) ||
        !option_number(arguments, BURST, 1, BURST_MAX, &burst, error))
        return false;
    options->burst = burst;
    return true;
}

static int run_with(const char *path, const struct replay_options *options)
{
    struct config *config = config_load_or_report(path);
    struct error error;

    if (!config)
        return EXIT_FAILURE;

    bool done = replay(config, options, &error);

    config_free(config);
    return done ? EXIT_SUCCESS : exit_for_failure(&error);
}

static int run(const struct command_line *arguments)
{
    struct replay_options options = {
        .inputs.items = xcalloc(arguments->count, sizeof(struct replay_input)),
        .directory = option_text(arguments, OUT),
        .filter = option_text(arguments, FILTER),
        .trace = option_given(arguments, TRACE),
        .spray = option_given(arguments, SPRAY),
    };
    struct error error;
    int status = read_options(arguments, &options, &error)
                     ? run_with(option_text(arguments, CONFIG), &options)
                     : exit_for_usage(arguments->command, &error);

    free(options.inputs.items);
    return status;
}

const struct subcommand replay_command = {
    .name = "replay",
    .summary = "Run captures through the engine, offline",
    .operands = "[PORT=CAPTURE...]",
    .options =
        {
            [CONFIG] = CONFIG_OPTION,
            [IN] = {"in", 0, "PORT=CAPTURE", "what arrives on a port; `auto` goes by source", true},
            [OUT] = {"out", 0, "DIR", "where to write PORT.pcap and stats.json", true},
            [FILTER] = {"filter", 0, "EXPRESSION", "take only what this tcpdump filter matches"},
            [TRACE] = {"trace", 0, NULL, "print the fate of each packet"},
            [SEED] = {"seed", 0, "N", "for ports, cookies and hashes (default 0)"},
            [BURST] = {"burst", 0, "N", "give the engine up to N packets at once (default 1)"},
            [SPRAY] = {"spray", 0, NULL, "give packets to random workers, not as RSS would"},
        },
    .run = run,
};
