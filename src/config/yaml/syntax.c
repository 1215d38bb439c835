#include "syntax.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Without its comment, where anything may stand. */
static char *copy_line(const char *text, size_t line)
{
    for (; line && strchr(text, '\n'); line--)
        text = strchr(text, '\n') + 1;
    return xasprintf("%.*s", (int)strcspn(text, "#\n"), text);
}

/* As `pool:local`, which YAML takes for one word. */
static bool has_tight_colon(const char *line)
{
    const char *key = line + strspn(line, " -");
    const char *end = key + strspn(key, "abcdefghijklmnopqrstuvwxyz-");

    return end > key && end[0] == ':' && end[1] && end[1] != ' ' && end[1] != '\t';
}

static const char *key_advice(const char *line)
{
    return has_tight_colon(line) && !strstr(line, "::") ? TIGHT_COLON_ADVICE
                                                        : punctuation_advice(line);
}

/* A key whose colon is not one is noticed only on a later line, so `earlier` is looked at too. */
static const char *syntax_advice(const char *line, const char *earlier)
{
    if (!strncmp(line, "```", 3))
        return "; remove this Markdown fence";
    if (*key_advice(line))
        return key_advice(line);
    if (strstr(line, "]:") || strstr(line, " ::") || strstr(line, "[::"))
        return "; put an IPv6 address in quotes, as in \"[2001:db8::1]:80\" or \"::/0\"";
    return key_advice(earlier);
}

bool report_syntax(const yaml_parser_t *yaml, const char *text, struct report *report)
{
    struct place place = place_of(yaml->problem_mark);
    char *line = copy_line(text, yaml->problem_mark.line);
    const char *tab = memchr(line, '\t', strspn(line, " \t-"));
    const char *problem = yaml->problem ? yaml->problem : "out of memory";
    bool started_earlier = yaml->context && yaml->context_mark.line != yaml->problem_mark.line;
    char *earlier =
        copy_line(text, started_earlier ? yaml->context_mark.line : MAX(place.line, 2) - 2);
    const char *advice = syntax_advice(line, earlier);

    if (tab)
        report_error(report, ((struct place){place.line, tab - line + 1}),
                     "a tab indents this line; YAML takes only spaces there");
    else if (started_earlier)
        report_error(report, place, "bad YAML: %s %s that starts on line %zu%s", problem,
                     yaml->context, yaml->context_mark.line + 1, advice);
    else
        report_error(report, place, "bad YAML: %s%s", problem, advice);
    free(line);
    free(earlier);
    return false;
}
