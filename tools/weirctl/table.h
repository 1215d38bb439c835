/* JSON objects as aligned columns, safe for a terminal. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

/* Text goes to the left, the others to the right. The last two take ms; one rounds them. */
enum format { AS_TEXT, AS_NUMBER, AS_BRIEF /* 1.23M */, AS_BYTES, AS_DURATION, AS_SECONDS };

struct column {
    const char *title; /* NULL ends a list of columns */
    const char *path;  /* keys joined by dots; `a|b` takes the first that is not null */
    enum format format;
};

enum { COLUMNS_MAX = 16 };

/* Rows may come in several parts. Columns widen when a later part needs it. */
struct table {
    const struct column *columns;
    int widths[COLUMNS_MAX];
    bool has_titles;
};

void table_add(struct table *table, const json_t *rows);
void print_table(const struct column *columns, const json_t *rows);

/* The value at a column's path, or NULL. */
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
