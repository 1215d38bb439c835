/* `weir import`: converts from keepalived or ipvsadm. */
#include "weir/config/import.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "weir/base/log.h"

#include "command.h"

static int run(const struct command_line *arguments)
{
    struct diagnostics diagnostics = {0};
    struct error error;

    if (arguments->count != 1) {
        fail(&error, "give one file: the output of ipvsadm-save -n, or a keepalived.conf");
        return exit_for_usage(arguments->command, &error);
    }

    const char *path = arguments->items[0].value;
    char *text = config_import(strcmp(path, "-") ? path : "/dev/stdin", &diagnostics);

    diagnostics_print(&diagnostics);
    diagnostics_free(&diagnostics);

    int status = text ? EXIT_SUCCESS : EXIT_FAILURE;

    if (text && (fputs(text, stdout) == EOF || fflush(stdout) != 0)) {
        log_error("cannot write the configuration: %m");
        status = EXIT_FAILURE;
    }
    free(text);
    return status;
}

const struct subcommand import_command = {
    .name = "import",
    .summary = "Print the configuration for an ipvsadm-save or keepalived.conf file",
    .operands = "FILE",
    .run = run,
};
