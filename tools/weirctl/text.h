/* JSON values as text that is safe for a terminal. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* The last two take ms; one rounds them. */
enum format { AS_TEXT, AS_NUMBER, AS_BRIEF /* 1.23M */, AS_BYTES, AS_DURATION, AS_SECONDS };

/* NULL if there is none. A path is keys joined by dots; `a|b` takes the first that is not null. */
const json_t *value_at(const json_t *object, const char *path);
const char *text_at(const json_t *object, const char *path);
/* The caller frees it. Null is `-`, and an array is its items with commas between. */
char *format_value(const json_t *value, enum format format);

/* One line with control characters replaced. NULL prints nothing. */
void print_line(FILE *out, const char *prefix, const char *text);
/* An array of strings, one a line. */
void print_lines(FILE *out, const char *prefix, const json_t *texts);
/* One line, as ASCII, so that no name can steer a terminal. */
void print_json(const json_t *value);
