#include "weir/control/daemon.h"

#include "command.h"

enum { CONFIG };

static int run(const struct invocation *invocation)
{
    return daemon_run(option_text(invocation, CONFIG));
}

const struct command run_command = {
    .name = "run",
    .summary = "Forward traffic, in the foreground, until SIGTERM or SIGINT",
    .options = {[CONFIG] = CONFIG_OPTION},
    .run = run,
};
