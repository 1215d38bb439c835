/* `weir doctor`: says what a machine lacks. */
#include <stdlib.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/config/load.h"
#include "weir/io/dataplane.h"

#include "command.h"

enum { CONFIG, ROOT };

static bool check_root(const char *root, struct error *error)
{
    char *path = xasprintf("%s/sys", root);
    bool found = access(path, X_OK) == 0 || fail(error, "cannot read %s: %m", path);

    free(path);
    return found;
}

static int run(const struct command_line *arguments)
{
    const char *root = option_given(arguments, ROOT) ? option_text(arguments, ROOT) : "";
    struct error error;

    if (!check_root(root, &error))
        return exit_for_failure(&error);

    struct config *config = config_load_or_report(option_text(arguments, CONFIG));

    if (!config)
        return EXIT_FAILURE;

    struct findings findings = dataplane_examine(config, root);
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
