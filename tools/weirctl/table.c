/* Measures and prints the columns of a table. */
#include "table.h"

#include <stdlib.h>
#include <uniwidth.h>

#include "weir/base/alloc.h"

/* In terminal cells. */
static int text_width(const char *text)
{
    return u8_strwidth((const uint8_t *)text, "UTF-8");
}

static char *cell_text(const struct column *column, const json_t *row)
{
    return row ? format_value(value_at(row, column->path), column->format) : xstrdup(column->title);
}

/* In these two, a NULL row stands for the titles. */
static void measure_row(struct table *table, const json_t *row)
{
    for (size_t i = 0; table->columns[i].title; i++) {
        char *text = cell_text(&table->columns[i], row);
        int width = text_width(text);

        if (width > table->widths[i])
            table->widths[i] = width;
        free(text);
    }
}

static void print_row(const struct table *table, const json_t *row)
{
    int owed = 0; /* spaces, which the end of a line does without */

    for (size_t i = 0; table->columns[i].title; i++) {
        char *text = cell_text(&table->columns[i], row);
        int padding = table->widths[i] - text_width(text);
        bool left = table->columns[i].format == AS_TEXT;

        printf("%*s%s", owed + (left ? 0 : padding), "", text);
        owed = 2 + (left ? padding : 0);
        free(text);
    }
    putchar('\n');
}

void table_add(struct table *table, const json_t *rows)
{
    measure_row(table, NULL);
    for (size_t i = 0; i < json_array_size(rows); i++)
        measure_row(table, json_array_get(rows, i));
    if (!table->has_titles)
        print_row(table, NULL);
    table->has_titles = true;
    for (size_t i = 0; i < json_array_size(rows); i++)
        print_row(table, json_array_get(rows, i));
}

void print_table(const struct column *columns, const json_t *rows)
{
    table_add(&(struct table){.columns = columns}, rows);
}
