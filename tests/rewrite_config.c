/* Does to a file all that a reload does, without the EAL, and prints it as a save would. */
#include <stdio.h>
#include <stdlib.h>

#include "weir/base/log.h"
#include "weir/config/compile.h"
#include "weir/config/edit.h"

int main(int argc, char **argv)
{
    struct host_facts facts = host_facts_offline();
    struct config *config = argc == 2 ? config_load_or_report(argv[1]) : NULL;
    struct error error;

    if (!config)
        return EXIT_FAILURE;

    struct config *copy = config_copy(config);
    struct lines changes = config_diff(config, copy);
    struct compiler *compiler = compiler_create(&facts);
    struct snapshot *snapshot = compile(compiler, copy, NULL, TEARDOWN_NOW, &error);
    char *text = snapshot ? config_dump_for_saving(copy, &error) : NULL;
    int status = text ? EXIT_SUCCESS : EXIT_FAILURE;

    if (text)
        fputs(text, stdout);
    else
        log_error("%s", error.text);
    free(text);
    snapshot_free(snapshot);
    compiler_free(compiler);
    lines_free(&changes);
    config_free(copy);
    config_free(config);
    return status;
}
