/* Prints the list of commands, and each command's usage. */
#include "help.h"

#include <string.h>

enum { SUMMARY_COLUMN = 33, PARAMETER_COLUMN = 24 };

static int print_parameter(FILE *out, const struct parameter *parameter)
{
    if (parameter->use != USE_OPTION)
        return fprintf(out, parameter->use == USE_ARGUMENT ? "%s" : "[%s]", parameter->placeholder);
    if (parameter->type == PARAMETER_FLAG)
        return fprintf(out, "--%s", spell(parameter->name).text);
    return fprintf(out, parameter->type == PARAMETER_FLAG_OR_DURATION ? "--%s [%s]" : "--%s %s",
                   spell(parameter->name).text, parameter->placeholder);
}

static int print_synopsis(FILE *out, const struct command *command)
{
    int width = fprintf(out, "%s", spell(command->method).text);

    for (const struct parameter *const *at = command->parameters; *at; at++) {
        if ((*at)->use <= USE_OPTIONAL_ARGUMENT) {
            fputc(' ', out);
            width += 1 + print_parameter(out, *at);
        }
    }
    return width;
}

static void print_beside(FILE *out, int width, int column, const char *text)
{
    fprintf(out, "%*s %s\n", width < column ? column - width : 0, "", text);
}

static void print_command(FILE *out, const struct command *command)
{
    fputs("usage: weirctl ", out);
    print_synopsis(out, command);
    fprintf(out, "\n%s.\n", command->help);
    for (const struct parameter *const *at = command->parameters; *at; at++) {
        if ((*at)->use != USE_SOCKET_ONLY) {
            fputs("  ", out);
            print_beside(out, print_parameter(out, *at), PARAMETER_COLUMN, (*at)->help);
        }
    }
}

/* Returns how many it listed. */
static unsigned list_commands(FILE *out, const char *prefix)
{
    unsigned count = 0;

    for (const struct command *command = commands; command < commands + COMMAND_COUNT; command++) {
        if (strncmp(command->method, prefix, strlen(prefix)) == 0) {
            fputs("  ", out);
            print_beside(out, print_synopsis(out, command), SUMMARY_COLUMN, command->help);
            count++;
        }
    }
    return count;
}

void print_help(FILE *out, const struct invocation *invocation)
{
    if (invocation->command) {
        print_command(out, invocation->command);
        return;
    }
    fputs("usage: weirctl [-s SOCKET] [--json] COMMAND\n\n", out);
    if (!invocation->topic || !list_commands(out, invocation->topic))
        list_commands(out, "");
    fputs("\n`weirctl help COMMAND` lists a command's options.\n"
          "Exit status: 0; 1 when refused; 2 for bad usage or no daemon.\n",
          out);
}
