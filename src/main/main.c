/* weir: chooses the subcommand. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rte_version.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"
#include "weir/control/exec_runner.h"

#include "command.h"

static const struct subcommand *const commands[] = {
    &run_command,   &check_command,  &doctor_command, &replay_command,
    &bench_command, &import_command, &lookup_command,
};

static void print_help(FILE *out)
{
    fputs("Usage: weir COMMAND [OPTION...]\n\n"
          "A layer-4 load balancer, NAT gateway and SYN proxy.\n\n",
          out);
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        fprintf(out, "  %-8s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\n`weir COMMAND --help` lists a command's options, and `weir --version` gives the "
          "version.\n",
          out);
}

static int dispatch(int argc, char **argv)
{
    const char *word = argv[0];

    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        if (strcmp(word, commands[i]->name) == 0)
            return command_main(commands[i], argc, argv);
    if (strcmp(word, "--version") == 0) {
        printf("weir %s (%s)\n", WEIR_VERSION, rte_version());
        return EXIT_SUCCESS;
    }
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    log_error("unknown command \"%s\"", word);
    print_help(stderr);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    if (argc == 1 && strcmp(argv[0], EXEC_RUNNER_NAME) == 0)
        exec_runner_main();
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }

    int status = dispatch(argc - 1, argv + 1);

    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    log_error("cannot write to standard output");
    return EXIT_FAILURE;
}
