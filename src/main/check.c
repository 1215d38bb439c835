/* `weir check`: validates a configuration. */
#include <stdio.h>
#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"
#include "weir/config/load.h"

#include "command.h"

enum { CONFIG };

static int run(const struct command_line *arguments)
{
    struct config *config = config_load_or_report(option_text(arguments, CONFIG));

    if (!config)
        return EXIT_FAILURE;

    char *path = xstrdup(option_text(arguments, CONFIG));

    make_printable(path);
    printf("%s: ok\n", path);
    free(path);
    config_free(config);
    return EXIT_SUCCESS;
}

const struct subcommand check_command = {
    .name = "check",
    .summary = "Validate a configuration, without privileges or devices",
    .options = {[CONFIG] = CONFIG_OPTION},
    .run = run,
};
