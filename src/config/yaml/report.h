/* Collects errors and warnings in any order, and gives them back in the file's. */
#pragma once

#include "weir/base/alloc.h"
#include "weir/config/load.h"

/* More than this many of a kind help nobody. */
enum { FINDINGS_MAX = 1000 };

enum severity { SEVERITY_ERROR, SEVERITY_WARNING, SEVERITIES };

struct remark {
    struct place place;
    char *cause;
};

struct report {
    LIST(struct remark) findings[SEVERITIES];
};

/* Takes over `cause`. Returns false, to report and leave in one line. */
bool report_add(struct report *report, enum severity severity, struct place place, char *cause);
#define report_error(report, place, ...) \
    report_add(report, SEVERITY_ERROR, place, xasprintf(__VA_ARGS__))

bool report_is_full(const struct report *report, enum severity severity);
int place_compare(struct place a, struct place b);
int finding_compare(const void *left, const void *right);

/* Each of these empties the report. The second joins the causes, and is true if there were none. */
void report_deliver(struct report *report, const char *file, struct diagnostics *diagnostics);
bool report_to_error(struct report *report, struct error *error);

/* A user's text in quotes, cut short if it is long, with what is invisible spelled out. */
struct quoted {
    char text[160];
};

struct quoted quote(const char *text);
/* All of the text, spelled in the same way. The caller frees it. */
char *spell_out(const char *text);

#define TIGHT_COLON_ADVICE "; a key's colon needs a space after it"
#define HIDDEN_ADVICE "; remove the invisible character, or write a plain space"
/* `; write ...` or the like, if the text has a word processor's stand-in for plain characters. */
const char *punctuation_advice(const char *text);

/* Finds which of the words that it is shown is the likeliest to have been meant. */
struct guess {
    const char *typed;
    const char *best;
    size_t distance;
};

void guess_consider(struct guess *guess, const char *word);
/* `; did you mean "word"?`, or nothing. */
struct quoted guess_text(const struct guess *guess);
