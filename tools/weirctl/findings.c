/* Prints the results of `drops`, `problems`, `flows --count-by` and `explain`. */
#include "findings.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "weir/base/alloc.h"

#include "table.h"

enum { PAGE_WIDTH = 80, LABEL_WIDTH = 10 };

static void print_wrapped(const char *indent, const char *text)
{
    size_t room = PAGE_WIDTH - strlen(indent);

    while (text && *text) {
        size_t length = strlen(text);
        const char *space = length > room ? memrchr(text, ' ', room + 1) : NULL;
        char *line = xasprintf("%.*s", (int)(space ? (size_t)(space - text) : length), text);

        print_line(stdout, indent, line);
        free(line);
        text = space ? space + 1 : NULL;
    }
}

static void print_example(const json_t *example)
{
    const char *port = text_at(example, "port");
    char *age = format_value(value_at(example, "age_ms"), AS_SECONDS);
    char *line = xasprintf("%s ago%s%s: %s", age, port ? " on " : "", port ? port : "",
                           text_at(example, "packet"));

    print_line(stdout, "    ", line);
    print_line(stdout, "    denied by firewall rule ", text_at(example, "firewall_rule"));
    free(line);
    free(age);
}

void print_drops(const json_t *result)
{
    const json_t *drops = value_at(result, "drops");

    if (!json_array_size(drops))
        puts("no packet has been dropped");
    for (size_t i = 0; i < json_array_size(drops); i++) {
        const json_t *drop = json_array_get(drops, i);
        char *rate = format_value(value_at(drop, "rate"), AS_BRIEF);
        char *full = format_value(value_at(drop, "full_addresses"), AS_TEXT);

        printf("%s%s: %lld dropped, now %s/s\n", i ? "\n" : "", text_at(drop, "reason"),
               json_integer_value(value_at(drop, "count")), rate);
        if (value_at(drop, "example"))
            print_example(value_at(drop, "example"));
        if (json_array_size(value_at(drop, "full_addresses")))
            printf("    full: %s\n", full);
        print_wrapped("    ", text_at(drop, "advice"));
        free(rate);
        free(full);
    }
}

void print_problems(const json_t *result)
{
    json_t *problem, *example;
    size_t i, j;

    if (!json_array_size(value_at(result, "problems")))
        puts("no problem has been noticed");
    json_array_foreach(value_at(result, "problems"), i, problem) {
        printf("%s%s: %lld noticed\n", i ? "\n" : "", text_at(problem, "problem"),
               json_integer_value(value_at(problem, "count")));
        json_array_foreach(value_at(problem, "examples"), j, example) {
            char *age = format_value(value_at(example, "age_ms"), AS_SECONDS);

            printf("    %s ago", age);
            print_line(stdout, ": ", text_at(example, "text"));
            free(age);
        }
        print_wrapped("    ", text_at(problem, "advice"));
    }
}

void print_counts(const json_t *result)
{
    const struct column flows = {"FLOWS", "flows", AS_NUMBER};
    const struct column owner = {"OWNER", "service|rule", AS_TEXT};
    const struct {
        const char *by;
        struct column columns[4];
    } tables[] = {
        {"state", {flows, {"STATE", "state", AS_TEXT}}},
        {"source", {flows, {"SOURCE", "source", AS_TEXT}}},
        {"worker", {flows, {"WORKER", "worker", AS_NUMBER}}},
        {"service", {flows, owner}},
        {"backend", {flows, owner, {"BACKEND", "backend", AS_TEXT}}},
    };
    const json_t *counts = value_at(result, "counts");
    json_int_t left_out =
        json_integer_value(value_at(result, "groups")) - (json_int_t)json_array_size(counts);

    for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
        if (strcmp(tables[i].by, text_at(result, "by")) == 0)
            print_table(tables[i].columns, counts);
    printf("\n%lld in all", json_integer_value(value_at(result, "total")));
    if (left_out)
        printf("; %lld more groups are beyond --limit", left_out);
    putchar('\n');
}

__attribute__((format(printf, 2, 3))) static void say(const char *label, const char *format, ...)
{
    char text[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    printf("%-*s", LABEL_WIDTH, label);
    print_line(stdout, "", text);
}

static void say_departure(const json_t *out)
{
    const char *mac = text_at(out, "next_hop.mac"), *from = text_at(out, "route.from");

    say("leaves", "%s > %s, %s %s", text_at(out, "src"), text_at(out, "dst"),
        json_is_true(value_at(out, "to_host")) ? "to the host through" : "on",
        text_at(out, "port"));
    if (value_at(out, "route"))
        say("route", "%s%s%s (%s, metric %lld)", text_at(out, "route.to"), from ? " from " : "",
            from ? from : "", text_at(out, "route.origin"),
            json_integer_value(value_at(out, "route.metric")));
    if (value_at(out, "next_hop"))
        say("next hop", "%s%s%s (%s)", text_at(out, "next_hop.address"), mac ? " at " : "",
            mac ? mac : "", text_at(out, "next_hop.state"));
}

static void say_way_back(const json_t *back)
{
    const char *hop = text_at(back, "next_hop.address");

    if (hop && strcmp(hop, text_at(back, "dst")) != 0)
        say("reply", "to %s on %s, via %s (%s)", text_at(back, "dst"), text_at(back, "port"), hop,
            text_at(back, "next_hop.state"));
    else if (hop)
        say("reply", "to %s on %s", text_at(back, "dst"), text_at(back, "port"));
}

static void say_fate(const json_t *result)
{
    const char *note = text_at(result, "note");

    if (text_at(result, "reason")) {
        const char *lost = text_at(result, "lost"), *cause = text_at(result, "cause");

        say("fate", "%sdropped as %s%s%s", lost && !strcmp(lost, "reply") ? "its reply is " : "",
            text_at(result, "reason"), cause ? ": " : "", cause ? cause : "");
        print_wrapped("          ", text_at(result, "advice"));
    } else if (note && !value_at(result, "flow")) {
        say("fate", "%s: %s", text_at(result, "fate"), note);
    } else {
        say("fate", "%s", text_at(result, "fate"));
    }
}

void print_explanation(const json_t *result)
{
    static const char *const owners[] = {"service", "rule", "backend"};

    say("packet", "%s %s > %s, arriving on %s", text_at(result, "protocol"),
        text_at(result, "packet.src"), text_at(result, "packet.dst"), text_at(result, "port"));
    say("worker", "%lld", json_integer_value(value_at(result, "worker")));
    for (size_t i = 0; i < ARRAY_SIZE(owners); i++)
        if (text_at(result, owners[i]))
            say(owners[i], "%s", text_at(result, owners[i]));
    if (text_at(result, "firewall_rule"))
        say("firewall", "rule %s", text_at(result, "firewall_rule"));
    if (json_is_true(value_at(result, "cookie")))
        say("synproxy", "the SYN gets a cookie; the rest follows once the client answers");
    if (json_is_true(value_at(result, "flow_exists")))
        say("flow", "exists (%s): %s > %s", text_at(result, "flow.state"),
            text_at(result, "flow.original.src"), text_at(result, "flow.original.dst"));
    else if (value_at(result, "flow"))
        say("flow", "would be opened");
    if (value_at(result, "out"))
        say_departure(value_at(result, "out"));
    say_way_back(value_at(result, "back"));
    say_fate(result);
    if (text_at(result, "warning"))
        say("warning", "%s", text_at(result, "warning"));
}
