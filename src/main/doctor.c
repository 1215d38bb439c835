/* `weir doctor`: says what a machine lacks. */
#include <stdlib.h>

#include "weir/base/log.h"
#include "weir/config/load.h"
#include "weir/doctor/sysfs.h"
#include "weir/io/dataplane.h"

#include "command.h"

enum { CONFIG, ROOT };

static int run(const struct command_line *arguments)
{
    const char *root = option_given(arguments, ROOT) ? option_text(arguments, ROOT) : "";

    if (!file_exists(root, "/sys/.")) {
        log_error("cannot read %s/sys: %m", root);
        return EXIT_FAILURE;
    }

    struct config *config = config_load_or_report(option_text(arguments, CONFIG));

    if (!config)
        return EXIT_FAILURE;

    struct findings findings = dataplane_check(config, root);
    size_t errors = findings_count(&findings, FINDING_ERROR);
    size_t warnings = findings_count(&findings, FINDING_WARNING);

    findings_print(&findings, stdout);
    printf("\n%zu error%s, %zu warning%s\n", errors, errors == 1 ? "" : "s", warnings,
           warnings == 1 ? "" : "s");
    findings_free(&findings);
    config_free(config);
    return errors ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct subcommand doctor_command = {
    .name = "doctor",
    .summary = "Say what this machine lacks for a configuration, and how to mend it",
    .options =
        {
            [CONFIG] = CONFIG_OPTION,
            [ROOT] = {"root", 0, "DIR", "read DIR/sys and DIR/proc, not this machine's"},
        },
    .run = run,
};
