/* Parses a subcommand's options, and prints its help. */
#include "command.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"

/* What getopt returns for an operand, and from where on it returns an option's index. */
enum { GETOPT_OPERAND = 1, GETOPT_INDEXED = 256, HELP_COLUMN = 28 };

struct grammar {
    char letters[4 + 2 * COMMAND_OPTIONS_MAX];
    struct option names[COMMAND_OPTIONS_MAX + 2];
};

static int option_count(const struct subcommand *command)
{
    int count = 0;

    while (count < COMMAND_OPTIONS_MAX && command->options[count].name)
        count++;
    return count;
}

static void print_usage(FILE *out, const struct subcommand *command)
{
    bool optional = false;

    fprintf(out, "Usage: weir %s", command->name);
    for (int i = 0; i < option_count(command); i++) {
        const struct command_option *option = &command->options[i];

        optional |= !option->required;
        if (option->required && option->letter)
            fprintf(out, " -%c %s", option->letter, option->value);
        else if (option->required)
            fprintf(out, " --%s %s", option->name, option->value);
    }
    fprintf(out, "%s%s%s\n", optional ? " [OPTION...]" : "", command->operands ? " " : "",
            command->operands ? command->operands : "");
}

static void print_help(const struct subcommand *command)
{
    print_usage(stdout, command);
    printf("\n%s.\n\n", command->summary);
    for (int i = 0; i < option_count(command); i++) {
        const struct command_option *option = &command->options[i];
        int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");

        width += printf("--%s %s", option->name, option->value ? option->value : "");
        printf("%*s%s\n", HELP_COLUMN - width, "", option->help);
    }
}

static struct grammar grammar_of(const struct subcommand *command)
{
    struct grammar grammar = {.letters = "-:h", .names = {{"help", no_argument, NULL, 'h'}}};
    char *letter = strchr(grammar.letters, '\0');

    for (int i = 0; i < option_count(command); i++) {
        const struct command_option *option = &command->options[i];

        grammar.names[i + 1] =
            (struct option){option->name, option->value ? required_argument : no_argument, NULL,
                            GETOPT_INDEXED + i};
        if (option->letter)
            *letter++ = option->letter;
        if (option->letter && option->value)
            *letter++ = ':';
    }
    return grammar;
}

static int index_of(const struct subcommand *command, int code)
{
    for (int i = 0; i < option_count(command); i++)
        if (code == GETOPT_INDEXED + i || code == command->options[i].letter)
            return i;
    return OPERAND;
}

static bool is_complete(const struct command_line *arguments, struct error *error)
{
    const struct subcommand *command = arguments->command;

    if (!command->operands && option_given(arguments, OPERAND))
        return fail(error, "unexpected argument \"%s\"", option_text(arguments, OPERAND));
    for (int i = 0; i < option_count(command); i++)
        if (command->options[i].required && !option_given(arguments, i))
            return fail(error, "--%s %s is missing", command->options[i].name,
                        command->options[i].value);
    return true;
}

static bool parse(struct command_line *arguments, int argc, char **argv, bool *help,
                  struct error *error)
{
    struct grammar grammar = grammar_of(arguments->command);

    for (int code; (code = getopt_long(argc, argv, grammar.letters, grammar.names, NULL)) != -1;) {
        *help = code == 'h';
        if (*help)
            return true;
        if (code == '?' && optopt > 0 && optopt < GETOPT_INDEXED)
            return fail(error, "unknown option -%c", optopt);
        if (code == '?')
            return fail(error, "unknown option %s", argv[optind - 1]);
        if (code == ':' || (optarg && !*optarg && code != GETOPT_OPERAND))
            return fail(error, "an option lacks its value at \"%s\"", argv[optind - 1]);
        arguments->items[arguments->count++] =
            (struct given){index_of(arguments->command, code), optarg};
    }
    while (optind < argc)
        arguments->items[arguments->count++] = (struct given){OPERAND, argv[optind++]};
    return is_complete(arguments, error);
}

int command_main(const struct subcommand *command, int argc, char **argv)
{
    struct command_line arguments = {command, xcalloc(argc, sizeof(struct given)), 0};
    int status = EXIT_SUCCESS;
    struct error error;
    bool help = false;

    if (!parse(&arguments, argc, argv, &help, &error))
        status = exit_for_usage(command, &error);
    else if (help)
        print_help(command);
    else
        status = command->run(&arguments);
    free(arguments.items);
    return status;
}

static const struct given *last_given(const struct command_line *arguments, int option)
{
    for (unsigned i = arguments->count; i-- > 0;)
        if (arguments->items[i].option == option)
            return &arguments->items[i];
    return NULL;
}

bool option_given(const struct command_line *arguments, int option)
{
    return last_given(arguments, option) != NULL;
}

const char *option_text(const struct command_line *arguments, int option)
{
    const struct given *given = last_given(arguments, option);

    return given ? given->value : NULL;
}

bool option_number(const struct command_line *arguments, int option, uint64_t least, uint64_t most,
                   uint64_t *number, struct error *error)
{
    const char *text = option_text(arguments, option);
    char *end;

    if (!text)
        return true;
    errno = 0;
    *number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno || *number < least || *number > most)
        return fail(error, "--%s takes a number from %" PRIu64 " to %" PRIu64 ", not \"%s\"",
                    arguments->command->options[option].name, least, most, text);
    return true;
}

int exit_for_usage(const struct subcommand *command, const struct error *error)
{
    log_error("%s", error->text);
    print_usage(stderr, command);
    return EXIT_USAGE;
}

int exit_for_failure(const struct error *error)
{
    fflush(stdout);
    log_error("%s", error->text);
    return EXIT_FAILURE;
}
