/* `weir check`: validates a configuration. */
#include <stdio.h>
#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"
#include "weir/config/health_files.h"
#include "weir/config/key_file.h"
#include "weir/config/load.h"

#include "command.h"

enum { CONFIG };

/* No fault of the configuration, which may be checked on another machine or by another user. */
static void check_key(const struct config *config)
{
    struct error error;

    if (!config_has_cluster(config) ||
        key_file_inspect(config->cluster.key_file, &error) == KEY_FILE_GOOD)
        return;
    make_printable(error.text);
    printf("warning: weir would not start here as this user: %s\n", error.text);
}

static void check_health_files(const struct config *config)
{
    struct lines warnings = {0};

    config_warn_of_health_files(config, &warnings);
    for (size_t i = 0; i < warnings.count; i++)
        puts(warnings.items[i]);
    lines_free(&warnings);
}

static int run(const struct command_line *arguments)
{
    struct config *config = config_load_or_report(option_text(arguments, CONFIG));

    if (!config)
        return EXIT_FAILURE;

    char *path = xstrdup(option_text(arguments, CONFIG));

    make_printable(path);
    printf("%s: ok\n", path);
    free(path);
    check_key(config);
    check_health_files(config);
    config_free(config);
    return EXIT_SUCCESS;
}

const struct subcommand check_command = {
    .name = "check",
    .summary = "Validate a configuration, without privileges or devices",
    .options = {[CONFIG] = CONFIG_OPTION},
    .run = run,
};
