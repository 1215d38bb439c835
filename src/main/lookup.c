/* `weir lookup`: who had a public port, by the NAT log or else by a deterministic or static rule.
 */
#include <glib.h>
#include <stdlib.h>

#include "weir/base/clock.h"
#include "weir/base/log.h"

#include "command.h"
#include "lookup_print.h"
#include "lookup_rules.h"

enum { CONFIG, AT, PROTOCOL, REMOTE, LOG };

/* A server with one socket for both families logs an IPv4 client as [::ffff:192.0.2.1]:5000. */
static bool read_endpoint(const char *text, struct endpoint *endpoint)
{
    GRegex *mapped = g_regex_new("^\\[?[0:]+:ffff:(\\d+\\.[\\d.]+)\\]?(:\\d+)?$",
                                 G_REGEX_CASELESS | G_REGEX_RAW, 0, NULL);
    char *plain = g_regex_replace(mapped, text, -1, 0, "\\1\\2", 0, NULL);
    bool sound = plain && endpoint_parse(plain, endpoint);

    g_free(plain);
    g_regex_unref(mapped);
    return sound;
}

static bool read_query(const struct command_line *arguments, struct lookup_query *query,
                       struct error *error)
{
    const char *public = option_text(arguments, OPERAND), *at = option_text(arguments, AT);
    const char *protocol = option_text(arguments, PROTOCOL),
               *remote = option_text(arguments, REMOTE);
    uint64_t now_ms = wall_clock_ms();
    unsigned operands = 0;

    for (unsigned i = 0; i < arguments->count; i++)
        operands += arguments->items[i].option == OPERAND;
    if (operands != 1)
        return fail(error, "give one ADDR:PORT%s", operands ? ", and put a time in quotes" : "");
    if (!read_endpoint(public, &query->public))
        return fail(error, "\"%s\" is not ADDR:PORT or [ADDR]:PORT", public);
    if (protocol && !(query->protocol = natlog_protocol_named(protocol)))
        return fail(error, "--protocol takes tcp, udp or icmp, not \"%s\"", protocol);
    if (remote && !read_endpoint(remote, &query->remote))
        return fail(error, "--remote takes ADDR or ADDR:PORT, not \"%s\"", remote);
    query->when = (struct period){now_ms, now_ms + 1};
    return !at || when_parse(at, now_ms, &query->when, error);
}

/* Without a log, a rule that is unsure is all that there is. */
static int answer_by_rule(const struct command_line *arguments, const struct lookup_rules *rules,
                          const struct port_block *block, bool lacks_log)
{
    const char *log = fixed_rules_log(rules->fixed);
    struct error doubt = rules->doubt;

    if (lacks_log && !option_given(arguments, AT) && !rules->weir_runs)
        log_warning("there is no log at %s", log);
    else if (lacks_log)
        fail(&doubt,
             "there is no log at %s, and only that tells of a connection that an earlier rule left "
             "in this range; name its place with --log",
             log);
    return print_by_rule(block, rules->source, &doubt);
}

static int answer_without_port(const struct command_line *arguments,
                               const struct lookup_rules *rules, const struct endpoint *asked)
{
    struct port_block block;
    struct error error;

    if (fixed_rules_find(rules->fixed, asked, &block))
        return answer_by_rule(arguments, rules, &block, false);
    if (!fixed_rules_find_range(rules->fixed, &asked->addr, &block))
        fail(&error, "give a port, as in %s: many hosts share a public address",
             endpoint_text(&asked->addr, 40000).text);
    else if (option_given(arguments, PROTOCOL) || option_given(arguments, REMOTE) ||
             option_given(arguments, LOG))
        fail(&error, "an inside address takes no --protocol, --remote or --log");
    else
        return print_range(&block, &rules->doubt);
    return exit_for_usage(&lookup_command, &error);
}

static bool read_logs(const struct command_line *arguments, const struct lookup_rules *rules,
                      struct history *history, size_t *files, struct error *error)
{
    const char *of_file = rules->file->nat_log.file;
    const char *of_weir = rules->running ? rules->running->nat_log.file : NULL;
    const char *of_then = fixed_rules_log(rules->fixed);

    for (const struct given *given = arguments->items; given < arguments->items + arguments->count;
         given++) {
        size_t before = *files;

        if (given->option == LOG &&
            (!history_read_path(history, given->value, files, error) ||
             (*files == before && !fail(error, "there is no log at %s", given->value))))
            return false;
    }
    return (!of_file || history_read_path(history, of_file, files, error)) &&
           (!of_weir || !g_strcmp0(of_weir, of_file) ||
            history_read_path(history, of_weir, files, error)) &&
           (!of_then || !g_strcmp0(of_then, of_file) || !g_strcmp0(of_then, of_weir) ||
            history_read_path(history, of_then, files, error));
}

static int refuse_without_log(const struct lookup_rules *rules)
{
    const char *log = fixed_rules_log(rules->fixed);

    log_error("no deterministic or static rule gives that port to a host, and %s%s",
              log ? "there is no log at " : "the configuration has no nat-log.file",
              log ? log : "");
    if (rules->doubt.text[0])
        log_warning("other rules may have been in force: %s", rules->doubt.text);
    return EXIT_FAILURE;
}

static int conclude(const struct command_line *arguments, const struct lookup_rules *rules,
                    const struct lookup_query *query, const struct lookup_answer *answer,
                    bool has_log)
{
    struct port_block block;

    if (!fixed_rules_find(rules->fixed, &query->public, &block))
        return has_log ? print_by_log(query, answer, NULL) : refuse_without_log(rules);
    /* The log has no lines about static rules. */
    if (block_is_static(&block))
        return answer->holdings.count ? print_by_log(query, answer, &block)
                                      : answer_by_rule(arguments, rules, &block, false);
    if (!has_log)
        return answer_by_rule(arguments, rules, &block, fixed_rules_log(rules->fixed));
    if (answer->holdings.count)
        return print_by_log(query, answer, NULL);
    /* For the present, the file speaks for a weir that is not running. */
    if (!option_given(arguments, AT) && !rules->weir_runs)
        return answer_by_rule(arguments, rules, &block, false);
    return print_by_log(query, answer, answer->doubt.text[0] ? &block : NULL);
}

static int look_up(const struct command_line *arguments, const struct lookup_rules *rules,
                   const struct lookup_query *query)
{
    struct history *history = history_create(query);
    struct error error;
    size_t files = 0;
    bool read = read_logs(arguments, rules, history, &files, &error);
    struct lookup_answer answer = history_answer(history);
    int status =
        read ? conclude(arguments, rules, query, &answer, files) : exit_for_failure(&error);

    free(answer.holdings.items);
    history_free(history);
    return status;
}

static int run(const struct command_line *arguments)
{
    struct lookup_query query = {0};
    struct lookup_rules rules;
    struct error error;

    if (!read_query(arguments, &query, &error))
        return exit_for_usage(arguments->command, &error);

    uint64_t now_ms = wall_clock_ms();

    if (query.when.from > now_ms) {
        log_error("%s is in the future", when_text(query.when.from).text);
        return EXIT_FAILURE;
    }
    query.when.to = MIN(query.when.to, now_ms + 1);
    if (!lookup_rules_load(&rules, option_text(arguments, CONFIG),
                           option_given(arguments, AT) ? &query.when : NULL))
        return EXIT_FAILURE;

    int status = query.public.port ? look_up(arguments, &rules, &query)
                                   : answer_without_port(arguments, &rules, &query.public);

    lookup_rules_free(&rules);
    return status;
}

const struct subcommand lookup_command = {
    .name = "lookup",
    .summary = "Find the inside host that had a public port",
    .operands = "ADDR:PORT",
    .options =
        {
            [CONFIG] = CONFIG_OPTION,
            [AT] = {"at", 0, "TIME", "with its zone, as \"2026-05-01 12:03 UTC\" (default now)"},
            [PROTOCOL] = {"protocol", 0, "NAME", "tcp, udp or icmp (default any)"},
            [REMOTE] = {"remote", 0, "ADDR[:PORT]", "the other end, for per-destination mapping"},
            [LOG] = {"log", 0, "PATH", "also read this file or directory; may be repeated"},
        },
    .run = run,
};
