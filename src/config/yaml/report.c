/* Sorts and delivers errors and warnings, and words the parts that many of them share. */
#include "report.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "weir/base/log.h"

#include "unicode.h"

enum { QUOTED_MAX = 100, GUESSED_MAX = 64, SPELLED_MAX = sizeof("<U+0000>") };

bool report_is_full(const struct report *report, enum severity severity)
{
    return report->findings[severity].count >= FINDINGS_MAX;
}

bool report_add(struct report *report, enum severity severity, struct place place, char *cause)
{
    if (report_is_full(report, severity))
        free(cause);
    else
        *APPEND(report->findings[severity]) = (struct remark){place, cause};
    return false;
}

int place_compare(struct place a, struct place b)
{
    if (a.line != b.line)
        return a.line < b.line ? -1 : 1;
    return (a.column > b.column) - (a.column < b.column);
}

int finding_compare(const void *left, const void *right)
{
    const struct remark *a = left, *b = right;
    int order = place_compare(a->place, b->place);

    return order ? order : strcmp(a->cause, b->cause);
}

static void add_line(struct lines *lines, const char *file, struct place place,
                     enum severity severity, const char *cause)
{
    const char *mark = severity == SEVERITY_WARNING ? "warning: " : "";
    char *line = place.line
                     ? xasprintf("%s:%u:%u: %s%s", file, place.line, place.column, mark, cause)
                     : xasprintf("%s: %s%s", file, mark, cause);

    make_printable(line);
    *APPEND(*lines) = line;
}

static void deliver(struct report *report, enum severity severity, const char *file,
                    struct lines *lines)
{
    struct remark *findings = report->findings[severity].items;
    size_t count = report->findings[severity].count;

    if (!count)
        return;
    qsort(findings, count, sizeof(*findings), finding_compare);
    for (size_t i = 0; i < count; i++) {
        /* What an alias repeats is found once for each use. */
        if (i == 0 || finding_compare(&findings[i - 1], &findings[i]) != 0)
            add_line(lines, file, findings[i].place, severity, findings[i].cause);
    }
    if (report_is_full(report, severity))
        add_line(lines, file, findings[count - 1].place, severity,
                 "too many to list; the rest are left out");
}

static void report_clear(struct report *report)
{
    for (enum severity severity = 0; severity < SEVERITIES; severity++) {
        for (size_t i = 0; i < report->findings[severity].count; i++)
            free(report->findings[severity].items[i].cause);
        free(report->findings[severity].items);
    }
    *report = (struct report){0};
}

void report_deliver(struct report *report, const char *file, struct diagnostics *diagnostics)
{
    deliver(report, SEVERITY_ERROR, file, &diagnostics->errors);
    deliver(report, SEVERITY_WARNING, file, &diagnostics->warnings);
    report_clear(report);
}

bool report_to_error(struct report *report, struct error *error)
{
    size_t count = report->findings[SEVERITY_ERROR].count;

    if (count) {
        fail(error, "%s", report->findings[SEVERITY_ERROR].items[0].cause);
        for (size_t i = 1; i < count; i++)
            fail_more(error, "; %s", report->findings[SEVERITY_ERROR].items[i].cause);
        utf8_drop_partial_end(error->text);
        make_printable(error->text);
    }
    report_clear(report);
    return count == 0;
}

void lines_free(struct lines *lines)
{
    for (size_t i = 0; i < lines->count; i++)
        free(lines->items[i]);
    free(lines->items);
    *lines = (struct lines){0};
}

void diagnostics_free(struct diagnostics *diagnostics)
{
    lines_free(&diagnostics->errors);
    lines_free(&diagnostics->warnings);
}

/* Moves one character from `text` to `out`, which has room for SPELLED_MAX bytes. */
static char *spell_next(const char **text, char *out)
{
    const char *start = *text;
    uint32_t point = utf8_next(text);

    if (point == NOT_UTF8)
        return out + sprintf(out, "<0x%02X>", (uint8_t)*start);
    if (!is_visible(point))
        return out + sprintf(out, "<U+%04X>", point);
    return mempcpy(out, start, *text - start);
}

char *spell_out(const char *text)
{
    char *spelled = xcalloc(strlen(text) + 1, SPELLED_MAX);

    for (char *end = spelled; *text;)
        end = spell_next(&text, end);
    return spelled;
}

struct quoted quote(const char *text)
{
    struct quoted out = {"\""};
    char *end = out.text + 1;

    while (*text && end < out.text + QUOTED_MAX)
        end = spell_next(&text, end);
    sprintf(end, "%s\"", *text ? "..." : "");
    return out;
}

const char *punctuation_advice(const char *text)
{
    while (*text) {
        uint32_t point = utf8_next(&text);

        if (is_curly_quote(point))
            return "; write plain quotes in place of the curly ones";
        if ((point >= 0x2010 && point <= 0x2015) || point == 0x2212)
            return "; write a plain - in place of the typographic dash";
        /* What Chinese and Japanese input methods give for ASCII. */
        if ((point >= 0xff01 && point <= 0xff5e) || point == 0x3001 || point == 0x3002 ||
            point == 0x3010 || point == 0x3011)
            return "; write plain ASCII in place of the full-width characters";
        if (is_hidden(point))
            return HIDDEN_ADVICE;
        if (point == NOT_UTF8)
            return "; write it in UTF-8";
    }
    return "";
}

/* Edits between two words, where case is free and swapping neighbors is one. */
static size_t edit_distance(const char *a, size_t a_size, const char *b, size_t b_size)
{
    uint8_t cost[GUESSED_MAX + 1][GUESSED_MAX + 1];

    for (size_t i = 0; i <= a_size; i++) {
        for (size_t j = 0; j <= b_size; j++) {
            if (!i || !j) {
                cost[i][j] = i + j;
                continue;
            }

            bool differ = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
            int best = MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1, cost[i - 1][j - 1] + differ);

            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[a_size][b_size];
}

void guess_consider(struct guess *guess, const char *word)
{
    size_t typed_size = strlen(guess->typed), word_size = strlen(word);

    if (MAX(typed_size, word_size) > GUESSED_MAX)
        return;

    size_t distance = edit_distance(guess->typed, typed_size, word, word_size);
    bool close = distance <= MAX(typed_size, word_size) / 3 ||
                 (typed_size >= 4 && strcasestr(word, guess->typed));

    if (close && (!guess->best || distance < guess->distance)) {
        guess->best = word;
        guess->distance = distance;
    }
}

struct quoted guess_text(const struct guess *guess)
{
    struct quoted out = {""};

    if (guess->best)
        snprintf(out.text, sizeof(out.text), "; did you mean %.130s?", quote(guess->best).text);
    return out;
}
