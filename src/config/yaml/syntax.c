/* Finds the place and the likely cause of libyaml's errors. */
#include "syntax.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <uniconv.h>

#include "unicode.h"

/* The first bytes as libyaml reads them, in UTF-8 and without a byte order mark. */
static char *text_of(const struct yaml_input *input, size_t size)
{
    if (input->yaml.encoding == YAML_UTF8_ENCODING) {
        size_t mark = memmem(input->bytes, MIN(size, 3), UTF8_BOM, 3) ? 3 : 0;

        return xasprintf("%.*s", (int)(size - mark), input->bytes + mark);
    }

    size_t length = 0;
    uint8_t *utf8 = u8_conv_from_encoding("UTF-16", iconveh_question_mark, input->bytes, size, NULL,
                                          NULL, &length);
    char *text = xasprintf("%.*s", (int)length, utf8 ? (char *)utf8 : "");

    free(utf8);
    return text;
}

/* Steps over one character, and counts lines as libyaml does. */
static uint32_t step(const char **text, struct place *place)
{
    uint32_t point = utf8_next(text);
    bool ends_line = point == '\n' || (point == '\r' && **text != '\n') || point == 0x85 ||
                     point == 0x2028 || point == 0x2029;

    *place = ends_line ? (struct place){place->line + 1, 1}
                       : (struct place){place->line, place->column + 1};
    return point;
}

bool refuse_tag_directives(const struct yaml_input *input, struct report *report)
{
    char *text = text_of(input, input->size);
    const char *at = strstr(text, "%TAG") ? text : "";
    struct place place = {1, 1};

    while (*at && (place.column > 1 || strncmp(at, "%TAG", 4) != 0))
        step(&at, &place);

    bool none = !*at || report_error(report, place, "%%TAG directives are not supported");

    free(text);
    return none;
}

/* libyaml gives only the offset of a byte that it refuses. */
static bool report_bad_byte(const struct yaml_input *input, struct report *report)
{
    static const char not_text[] =
        "this is not text in UTF-8 or UTF-16 with a byte order mark; convert it with iconv";
    const yaml_parser_t *yaml = &input->yaml;
    char *before = text_of(input, yaml->problem_offset);
    struct place place = {1, 1};

    utf8_drop_partial_end(before);
    for (const char *at = before; *at;)
        step(&at, &place);
    free(before);
    if (!strstr(yaml->problem, "control"))
        return report_error(report, place, "%s: %s", yaml->problem, not_text);
    return report_error(report, place, "control character 0x%02x: %s", yaml->problem_value,
                        yaml->problem_value ? "remove it" : not_text);
}

/* Outside quotes and comments, one of these upsets the lines after it too. True if there is none.
 */
static bool refuse_hidden(const char *text, uint32_t last_line, struct report *report)
{
    bool is_bare = true;

    for (struct place next = {1, 1}; *text && next.line <= last_line;) {
        struct place place = next;
        uint32_t point = step(&text, &next);

        if (is_hidden(point) && (is_bare || next.column == 1))
            return report_error(report, place, "bad YAML: found <U+%04X>" HIDDEN_ADVICE, point);
        is_bare = next.column == 1 || (is_bare && point != '#' && point != '"' && point != '\'');
    }
    return true;
}

/* Without its comment, where anything may stand. */
static char *copy_line(const char *text, size_t index)
{
    for (struct place place = {1, 1}; *text && place.line <= index;)
        step(&text, &place);
    return xasprintf("%.*s", (int)strcspn(text, "#\r\n"), text);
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

static void report_problem(const yaml_parser_t *yaml, const char *text, struct report *report)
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
}

bool report_syntax(const struct yaml_input *input, struct report *report)
{
    if (input->yaml.error == YAML_READER_ERROR)
        return report_bad_byte(input, report);

    char *text = text_of(input, input->size);

    if (refuse_hidden(text, place_of(input->yaml.problem_mark).line, report))
        report_problem(&input->yaml, text, report);
    free(text);
    return false;
}
