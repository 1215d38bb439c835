/* Rewrites ipvsadm's commands as the statements that keepalived would have for them. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "weir/base/words.h"

#include "import.h"

enum argument { ARGUMENT_NONE, ARGUMENT_REQUIRED, ARGUMENT_OPTIONAL };

struct flag {
    const char *spellings;
    enum argument argument;
    const char *keyword; /* of the statement that it becomes; without one it is only reported */
    const char *value;   /* when it has no argument */
};

/* Alibaba's ipvsadm has no flag to print for FULLNAT, and printf() says so. */
#define UNNAMED_METHOD "(null)"

static const struct flag common_flags[] = {
    {"-t --tcp-service", ARGUMENT_REQUIRED, "tcp", NULL},
    {"-u --udp-service", ARGUMENT_REQUIRED, "udp", NULL},
    {"-f --fwmark-service", ARGUMENT_REQUIRED, "fwmark", NULL},
    {"-s --scheduler", ARGUMENT_REQUIRED, "lb_algo", NULL},
    {"-p --persistent", ARGUMENT_OPTIONAL, "persistence_timeout", NULL},
    {"-M --netmask", ARGUMENT_REQUIRED, "persistence_granularity", NULL},
    {"-o --ops ops", ARGUMENT_NONE, "ops", NULL},
    {"--pe pe", ARGUMENT_REQUIRED, "persistence_engine", NULL},
    {"-j --synproxy", ARGUMENT_OPTIONAL, "syn_proxy", NULL},
    {"-V --vsestablish-timeout --conn-timeout", ARGUMENT_OPTIONAL, "establish_timeout", "0"},
    {"--proxy-protocol", ARGUMENT_REQUIRED, "proxy_protocol", NULL},
    {"-Y --hash-target", ARGUMENT_REQUIRED, "hash_target", NULL},
    {"-r --real-server", ARGUMENT_REQUIRED, "real_server", NULL},
    {"-w --weight", ARGUMENT_REQUIRED, "weight", NULL},
    {"-x --u-threshold", ARGUMENT_REQUIRED, "uthreshold", NULL},
    {"-y --l-threshold", ARGUMENT_REQUIRED, "lthreshold", NULL},
    {"-m --masquerading", ARGUMENT_NONE, "lvs_method", "NAT"},
    {"-g --gatewaying", ARGUMENT_NONE, "lvs_method", "DR"},
    {"-i --ipip", ARGUMENT_NONE, "lvs_method", "TUN"},
    {"-J --snat", ARGUMENT_NONE, "lvs_method", "SNAT"},
    {UNNAMED_METHOD, ARGUMENT_NONE, "lvs_method", "FNAT"},
    {"--tun-type", ARGUMENT_REQUIRED, "type", NULL},
    {"--tun-port", ARGUMENT_REQUIRED, "port", NULL},
    {"--tun-nocsum", ARGUMENT_NONE, "nocsum", NULL},
    {"-z --laddr", ARGUMENT_REQUIRED, "local_address", NULL},
    {"-k --blklst", ARGUMENT_REQUIRED, "deny_address", NULL},
    {"-2 --whtlst", ARGUMENT_REQUIRED, "allow_address", NULL},
    {0},
};

/* Upstream gave -b one meaning, on a service's line, and the forks another, on a server's. */
static const struct flag scheduler_flags = {"-b --sched-flags", ARGUMENT_REQUIRED, "flags", NULL};
static const struct flag fullnat_flag = {"-b --fullnat", ARGUMENT_NONE, "lvs_method", "FNAT"};
static const struct flag unknown_flag = {"", ARGUMENT_OPTIONAL, NULL, NULL};

#define CLEAR "-C --clear"
#define SET_TIMEOUTS "--set"
#define ADD_SERVICE "-A --add-service"
#define ADD_SERVER "-a --add-server"
#define ADD_ADDRESS "-P --add-laddr -U --add-blklst -O --add-whtlst"
#define ADDING ADD_SERVICE " " ADD_SERVER " " ADD_ADDRESS

static const struct flag *find_flag(const char *text, const char *command)
{
    const struct flag *own = has_word(ADD_SERVICE, command) ? &scheduler_flags : &fullnat_flag;

    for (const struct flag *flag = common_flags; flag->spellings; flag++) {
        if (has_word(flag->spellings, text))
            return flag;
    }
    return has_word(own->spellings, text) ? own : &unknown_flag;
}

/* No argument has a space, so the shell's quotes can go. */
static char *without_quotes(const char *line)
{
    char *plain = xcalloc(strlen(line) + 1, 1);

    for (char *end = plain; *line; line++)
        if (*line != '"' && *line != '\'')
            *end++ = *line;
    return plain;
}

/* As getopt does, reads `-At` as `-A -t` and `-w5` as `-w 5`. */
static void split_letters(struct lines *words, const char *letters)
{
    for (; *letters; letters++) {
        const char spelling[] = {'-', *letters, '\0'};
        const struct flag *flag = find_flag(spelling, words->count ? words->items[0] : "");
        bool is_verb = !words->count && has_word(ADDING, spelling);

        if (!is_verb && flag == &unknown_flag) {
            *APPEND(*words) = xasprintf("-%s", letters);
            return;
        }
        *APPEND(*words) = xstrdup(spelling);
        if (!is_verb && flag->argument != ARGUMENT_NONE && letters[1]) {
            *APPEND(*words) = xstrdup(letters + 1);
            return;
        }
    }
}

/* Drops the program's name, which a script has, and gives each flag and argument a word. */
static struct lines split_command(const char *line)
{
    struct lines words = {0};
    char *plain = without_quotes(line);

    line = plain;
    for (char *token; (token = next_token(&line)); free(token)) {
        char *value = token;

        if (!words.count && is_one_of(basename(token), "sudo ipvsadm"))
            continue;
        if (token[0] == '-' && isalpha((unsigned char)token[1])) {
            split_letters(&words, token + 1);
            continue;
        }
        if (!strncmp(token, "--", 2) && strchr(token, '='))
            *APPEND(words) = xstrdup(strsep(&value, "="));
        *APPEND(words) = xstrdup(value);
    }
    free(plain);
    return words;
}

static bool starts_with_verb(const char *command, const char *verbs)
{
    struct lines words = split_command(command);
    bool found = words.count && has_word(verbs, words.items[0]);

    lines_free(&words);
    return found;
}

/*
 * Cuts the first command off a line that a script has joined. NULL at the end. What follows a quote
 * stays whole, and so does what another program's `&&` makes conditional.
 */
static char *next_command(char **line)
{
    char *command = *line, *end = command;

    if (!command)
        return NULL;
    while (*(end += strcspn(end, "#;&\"'")) == '&' && end[1] != '&')
        end++;
    *line = NULL;
    if (*end != ';' && *end != '&')
        return command;

    char joint = *end;

    *end = '\0';
    if (joint == ';' || starts_with_verb(command, ADDING " " CLEAR " " SET_TIMEOUTS))
        *line = end + 1 + strspn(end + 1, ";& \t");
    else
        *end = joint;
    return command;
}

enum import_format import_format_of(const char *text)
{
    enum import_format format = IMPORT_KEEPALIVED;

    for (; text && format == IMPORT_KEEPALIVED; text = strchr(text, '\n')) {
        text += *text == '\n';

        char *line = xasprintf("%.*s", (int)strcspn(text, COMMENT_MARKS "\n"), text), *rest = line;

        if (strstr(line, "Prot LocalAddress:Port"))
            format = IMPORT_IPVSADM_LISTING;
        for (const char *command; (command = next_command(&rest));)
            if (starts_with_verb(command, ADD_SERVICE " " ADD_SERVER))
                format = IMPORT_IPVSADM;
        free(line);
    }
    return format;
}

static void add_flag(struct statement *command, const struct flag *flag, const char *spelling,
                     char *argument)
{
    if (flag == &scheduler_flags && argument) {
        while (argument)
            statement_add(command, command->line, strsep(&argument, ","));
        return;
    }

    struct statement *option =
        statement_add(command, command->line, flag->keyword ? flag->keyword : "unknown-flag");

    option->spelling = xasprintf("%s%s%s", spelling, argument ? " " : "", argument ? argument : "");
    if (argument || flag->value)
        statement_add_word(option, argument ? argument : flag->value);
}

/* Gives each flag of the command a child statement. */
static void parse_flags(struct statement *command, const struct lines *words)
{
    for (size_t i = 1; i < words->count; i++) {
        const char *spelling = words->items[i];
        const struct flag *flag = find_flag(spelling, words->items[0]);
        char *next = i + 1 < words->count ? words->items[i + 1] : NULL;
        bool takes_next = flag->argument == ARGUMENT_REQUIRED ||
                          (flag->argument == ARGUMENT_OPTIONAL && next && *next != '-' &&
                           !has_word("ops pe " UNNAMED_METHOD, next));

        add_flag(command, flag, spelling, takes_next ? next : NULL);
        i += takes_next;
    }
}

static void move_options(struct statement *from, struct statement *to)
{
    for (size_t i = 0; i < from->children.count; i++) {
        struct statement *option = from->children.items[i];
        struct statement *moved = statement_add(to, option->line, "");

        lines_free(&moved->words);
        *moved = *option;
        *option = (struct statement){0};
    }
}

/* keepalived has a tunnel's settings as further words of the method. */
static void fold_method(struct import *import, struct statement *real)
{
    static const char *const settings[] = {"type", "port", "nocsum"};
    struct statement *method = statement_take(real, "lvs_method");

    if (!method) {
        method = statement_add(real, real->line, "lvs_method");
        statement_add_word(method, "DR");
    } else if (!strcmp(method->spelling, UNNAMED_METHOD)) {
        note(import, real->line,
             "\"(null)\" is read as FULLNAT, which Alibaba's ipvsadm saves that way; it does not "
             "save synproxy");
    }
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        const struct statement *setting = statement_take(real, settings[i]);

        for (size_t j = 0; setting && j < setting->words.count; j++)
            statement_add_word(method, statement_word(setting, j));
    }
}

/* One spelling for an address, so that later lines find their service however they write it. */
static struct text service_key(const struct statement *service)
{
    struct endpoint endpoint;
    struct text key;

    if (endpoint_parse(statement_word(service, 1), &endpoint))
        return backend_text(&endpoint);
    snprintf(key.text, sizeof(key.text), "%s", statement_word(service, 1));
    return key;
}

static void add_service(struct import *import, struct statement *command,
                        const struct statement *service)
{
    struct statement *virtual = statement_add(&import->root, command->line, "virtual_server");

    statement_add_word(virtual, statement_word(service, 1));
    statement_add_word(statement_add(virtual, command->line, "protocol"),
                       statement_word(service, 0));
    virtual->spelling = xstrdup(command->spelling);
    named_add(import, statement_word(service, 0), service_key(service).text,
              import->root.children.count - 1);
    move_options(command, virtual);
}

static void add_server(struct import *import, struct statement *command,
                       const struct statement *address, struct statement *virtual)
{
    struct statement *real = statement_add(virtual, command->line, "real_server");

    statement_add_word(real, statement_word(address, 1));
    real->spelling = xstrdup(address->spelling);
    move_options(command, real);
    fold_method(import, real);
}

static const char *apply(struct import *import, struct statement *command)
{
    const char *verb = statement_word(command, 0);
    const struct statement *service = statement_take(command, "tcp udp");

    if (!has_word(ADDING, verb))
        return "only commands that add something are read";
    if (!service && has_child(command, "fwmark"))
        return has_word(ADD_SERVICE, verb)
                   ? "weir has only TCP and UDP services, and no firewall marks; on these lines "
                     "write -t or -u ADDRESS:PORT for -f, import again, and add the rest of what "
                     "your rules mark to the service, as in \"listen: [192.0.2.1:80, "
                     "192.0.2.1:443]\" and \"protocol: [tcp, udp]\""
                   : "its service is a firewall mark's";
    if (!service)
        return "weir has only TCP and UDP services that listen on an address";
    if (has_word(ADD_SERVICE, verb)) {
        add_service(import, command, service);
        return NULL;
    }

    struct statement *virtual = named_statement(import, statement_word(service, 0),
                                                service_key(service).text);
    const struct statement *address = statement_take(command, "real_server");

    if (!virtual)
        return "no -A line before it adds its service";
    if (has_word(ADD_ADDRESS, verb))
        move_options(command, virtual);
    else if (address)
        add_server(import, command, address, virtual);
    else
        return "it has no -r";
    return NULL;
}

/* Makes one line of those that a script continues with a backslash. Says how many they were. */
static uint32_t join_lines(char *text)
{
    uint32_t lines = 1;

    for (char *end;
         *(end = text + strcspn(text, COMMENT_MARKS "\n")) == '\n' && end > text && end[-1] == '\\';
         text = end + 1, lines++)
        end[-1] = end[0] = ' ';
    return lines;
}

static void set_timeouts(struct import *import, const struct statement *command)
{
    static const char *const names[] = {"tcp", "tcpfin", "udp"};
    struct statement *globals = statement_add(&import->root, command->line, "global_defs");
    struct statement *timeouts = statement_add(globals, command->line, "lvs_timeouts");

    timeouts->spelling = xstrdup(command->spelling);
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        statement_add_word(timeouts, names[i]);
        statement_add_word(timeouts, statement_word(command, i + 1));
    }
}

static void clear_services(struct import *import)
{
    for (size_t i = import->root.children.count; i--;) {
        struct statement *statement = import->root.children.items[i];

        if (statement->overridden)
            break; /* by an earlier -C */
        statement->overridden = true;
        if (is_one_of(statement_word(statement, 0), "virtual_server"))
            import_skip(import, statement, "a later -C removes it");
    }
    named_free(import);
}

/* Gives the number of its words. */
static size_t parse_command(struct import *import, const char *typed, uint32_t line)
{
    struct statement command = {.line = line, .words = split_command(typed)};
    size_t words = command.words.count;

    command.spelling = xstrdup(typed);
    if (has_word(CLEAR, statement_word(&command, 0))) {
        clear_services(import);
    } else if (has_word(SET_TIMEOUTS, statement_word(&command, 0))) {
        set_timeouts(import, &command);
    } else if (words) {
        parse_flags(&command, &command.words);

        const char *refusal = apply(import, &command);

        if (refusal)
            import_skip(import, &command, refusal);
    }
    statement_free(&command);
    return words;
}

/* Joining lines and splitting flags go past what was counted, so both limits apply again. */
void parse_ipvsadm(struct import *import, char *text)
{
    size_t words = 0;

    for (uint32_t line = 1, lines; text; line += lines) {
        lines = join_lines(text);

        char *typed = strsep(&text, "\n");

        if (!import_within(import, line, strlen(typed), IMPORT_LINE_MAX, "bytes in a line") ||
            !import_within(import, line, words, IMPORT_WORDS_MAX, "words"))
            return;
        for (const char *command; (command = next_command(&typed));)
            words += parse_command(import, command, line);
    }
}
