/* `weir run`: starts the daemon. */
#include "weir/control/daemon.h"

#include "command.h"

enum { CONFIG };

static int run(const struct command_line *arguments)
{
    return daemon_run(option_text(arguments, CONFIG));
}

const struct subcommand run_command = {
    .name = "run",
    .summary = "Forward traffic, in the foreground, until SIGTERM or SIGINT",
    .options = {[CONFIG] = CONFIG_OPTION},
    .run = run,
};
