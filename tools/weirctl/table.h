/* JSON objects as aligned columns. Text goes to the left, and numbers to the right. */
#pragma once

#include <stdbool.h>

#include "text.h"

struct column {
    const char *title; /* NULL ends a list of columns */
    const char *path;  /* for value_at() */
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
