/* Finds the command that a command line names, and parses its parameters. */
#include "arguments.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "weir/base/alloc.h"

struct argument_parser {
    char **words;
    int count, next;
    bool options_ended;
    struct invocation *invocation;
    struct error *error;
};

struct spelling spell(const char *name)
{
    struct spelling spelling;

    snprintf(spelling.text, sizeof(spelling.text), "%s", name);
    for (char *at = spelling.text; *at; at++)
        if (*at == '.' || *at == '_')
            *at = *at == '.' ? ' ' : '-';
    return spelling;
}

static const char *peek(const struct argument_parser *parser)
{
    return parser->next < parser->count ? parser->words[parser->next] : NULL;
}

static const char *take(struct argument_parser *parser)
{
    return parser->next < parser->count ? parser->words[parser->next++] : NULL;
}

/* `-` alone stands for standard input, and a negative number gets a better error as a value. */
static bool is_option(const struct argument_parser *parser, const char *word)
{
    return !parser->options_ended && word[0] == '-' && word[1] && !isdigit((unsigned char)word[1]);
}

/* True for `NAME` and for `NAME=VALUE`. The value is NULL for the first. */
static bool names_option(const char *word, const char *name, const char **value)
{
    size_t length = strcspn(word, "=");

    *value = word[length] ? word + length + 1 : NULL;
    return strlen(name) == length && strncmp(word, name, length) == 0;
}

static json_t *read_number(const struct parameter *parameter, const char *text, struct error *error)
{
    char *end;

    errno = 0;

    long long number = strtoll(text, &end, 10);

    if (isdigit((unsigned char)*text) && !*end && !errno && number <= parameter->max)
        return json_integer(number);
    fail(error, "%s must be a whole number from 0 to %lld, not `%s`", spell(parameter->name).text,
         (long long)parameter->max, text);
    return NULL;
}

static json_t *read_text(const struct parameter *parameter, const char *text, size_t size,
                         struct error *error)
{
    json_t *value = memchr(text, '\0', size) ? NULL : json_stringn(text, size);

    if (!value)
        fail(error, "%s must be UTF-8 text", spell(parameter->name).text);
    return value;
}

static json_t *read_input(const struct parameter *parameter, struct error *error)
{
    char *text = xcalloc(RPC_MESSAGE_MAX, 1);
    size_t size = fread(text, 1, RPC_MESSAGE_MAX, stdin);
    json_t *value = NULL;

    if (ferror(stdin))
        fail(error, "cannot read standard input: %m");
    else if (size == RPC_MESSAGE_MAX)
        fail(error, "a command takes less than 1 MiB; put this in the file and reload");
    else
        value = read_text(parameter, text, size, error);
    free(text);
    return value;
}

/* The text is NULL for a flag. */
static bool set_parameter(struct argument_parser *parser, const struct parameter *parameter,
                          const char *text)
{
    json_t *params = parser->invocation->params, *value;

    if (json_object_get(params, parameter->name))
        return fail(parser->error, "--%s is given twice", spell(parameter->name).text);
    if (parameter->type == PARAMETER_UPLOAD)
        parser->invocation->upload = text;
    if (!text || parameter->type == PARAMETER_UPLOAD)
        value = json_true();
    else if (parameter->type == PARAMETER_NUMBER)
        value = read_number(parameter, text, parser->error);
    else if (parameter->type == PARAMETER_DOCUMENT && strcmp(text, "-") == 0)
        value = read_input(parameter, parser->error);
    else
        value = read_text(parameter, text, strlen(text), parser->error);
    return json_object_set_new(params, parameter->name, value) == 0;
}

/* Tells `--wait 1.5s` from `--wait 10.0.0.1:80`. */
static bool looks_like_duration(const char *word)
{
    return word && isdigit((unsigned char)*word) && !strchr(word, ':') &&
           strchr(word, '.') == strrchr(word, '.');
}

static bool read_option_value(struct argument_parser *parser, const struct parameter *parameter,
                              const char *value)
{
    if (parameter->type == PARAMETER_FLAG) {
        if (value)
            return fail(parser->error, "--%s takes no value", spell(parameter->name).text);
    } else if (parameter->type == PARAMETER_FLAG_OR_DURATION) {
        if (!value && looks_like_duration(peek(parser)))
            value = take(parser);
    } else if (!value) {
        value = take(parser);
        if (!value)
            return fail(parser->error, "--%s needs a value", spell(parameter->name).text);
    }
    return set_parameter(parser, parameter, value);
}

static bool read_command_option(struct argument_parser *parser, const char *word)
{
    const struct command *command = parser->invocation->command;
    const char *value;

    for (unsigned i = 0; command && word[1] == '-' && command->parameters[i]; i++) {
        const struct parameter *parameter = command->parameters[i];

        if (parameter->use == USE_OPTION &&
            names_option(word + 2, spell(parameter->name).text, &value))
            return read_option_value(parser, parameter, value);
    }
    return fail(parser->error, "there is no option `%s` here", word);
}

static bool read_option(struct argument_parser *parser, const char *word)
{
    struct invocation *invocation = parser->invocation;
    const char *value;

    if (strcmp(word, "--") == 0) {
        parser->options_ended = true;
    } else if (strcmp(word, "--json") == 0) {
        invocation->json = true;
    } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
        invocation->help = true;
    } else if (strcmp(word, "--version") == 0) {
        invocation->version = true;
    } else if (names_option(word, "--socket", &value) || names_option(word, "-s", &value)) {
        invocation->socket = value ? value : take(parser);
        return invocation->socket || fail(parser->error, "%s needs the socket's path", word);
    } else {
        return read_command_option(parser, strcmp(word, "-w") == 0 ? "--write" : word);
    }
    return true;
}

/* The second word of a command, as in `flows flush`, may follow options. */
static bool extend_command(struct argument_parser *parser, const char *word)
{
    struct invocation *invocation = parser->invocation;
    char *method = xasprintf("%s.%s", invocation->topic, word);
    const struct command *command = command_find(method);

    free(method);
    if (!command || (invocation->command && strchr(invocation->command->method, '.')))
        return false;
    invocation->command = command;
    return true;
}

static const struct parameter *next_argument(const struct invocation *invocation)
{
    for (const struct parameter *const *at = invocation->command->parameters; *at; at++)
        if ((*at)->use <= USE_OPTIONAL_ARGUMENT &&
            ((*at)->type == PARAMETER_TEXTS || !json_object_get(invocation->params, (*at)->name)))
            return *at;
    return NULL;
}

/* Further words go on an only argument that takes them. */
static bool extend_argument(struct argument_parser *parser, const char *word)
{
    const struct parameter *parameter = parser->invocation->command->parameters[0];
    json_t *params = parser->invocation->params;

    if (!parameter || parameter->type != PARAMETER_WORDS)
        return fail(parser->error, "`%s` is one argument too many", word);

    char *text =
        xasprintf("%s %s", json_string_value(json_object_get(params, parameter->name)), word);
    json_t *value = read_text(parameter, text, strlen(text), parser->error);

    free(text);
    return json_object_set_new(params, parameter->name, value) == 0;
}

static bool add_item(struct argument_parser *parser, const struct parameter *parameter,
                     const char *word)
{
    json_t *params = parser->invocation->params;

    if (!json_object_get(params, parameter->name))
        json_object_set_new(params, parameter->name, json_array());
    return json_array_append_new(json_object_get(params, parameter->name),
                                 read_text(parameter, word, strlen(word), parser->error)) == 0;
}

static bool read_word(struct argument_parser *parser, const char *word)
{
    struct invocation *invocation = parser->invocation;

    if (!invocation->topic && strcmp(word, "help") == 0) {
        invocation->help = true;
        return true;
    }
    if (!invocation->topic) {
        invocation->topic = word;
        invocation->command = command_find(word);
        return true;
    }
    if (extend_command(parser, word))
        return true;
    if (!invocation->command)
        return fail(parser->error, "there is no command `%s %s`", invocation->topic, word);

    const struct parameter *parameter = next_argument(invocation);

    if (parameter && parameter->type == PARAMETER_TEXTS)
        return add_item(parser, parameter, word);
    return parameter ? set_parameter(parser, parameter, word) : extend_argument(parser, word);
}

static bool check_complete(const struct invocation *invocation, struct error *error)
{
    if (!invocation->topic)
        return fail(error, "a command is needed");
    if (!invocation->command)
        return fail(error, "`%s` is not a whole command", invocation->topic);

    const struct parameter *missing = next_argument(invocation);

    return !missing || missing->use != USE_ARGUMENT ||
           json_object_get(invocation->params, missing->name) ||
           fail(error, "%s is missing", missing->placeholder);
}

bool parse_arguments(int count, char **words, struct invocation *invocation, struct error *error)
{
    struct argument_parser parser = {words, count, 0, false, invocation, error};

    *invocation = (struct invocation){.params = json_object()};
    for (const char *word = take(&parser); word; word = take(&parser))
        if (!(is_option(&parser, word) ? read_option(&parser, word) : read_word(&parser, word)))
            return false;
    return invocation->help || invocation->version || check_complete(invocation, error);
}
