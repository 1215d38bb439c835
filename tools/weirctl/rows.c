/* Copies the rows of a JSON listing to standard output without parsing them. */
#include "rows.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "weir/base/alloc.h"

struct copy {
    char *text; /* has room for twice the input */
    size_t size, rows;
};

/* Copies up to the bracket that closes the rows, and gives that. NULL for anything unprintable. */
static char *copy_rows(char *at, struct copy *copy)
{
    bool quoted = false, escaped = false;

    for (unsigned depth = 0; *at >= ' ' && *at <= '~'; at++) {
        if (!depth && *at != '{' && *at != ',')
            return *at == ']' ? at : NULL;
        if (!depth && *at == ',')
            continue;
        copy->text[copy->size++] = *at;
        quoted ^= *at == '"' && !escaped;
        escaped = *at == '\\' && !escaped;
        if (quoted)
            continue;
        depth += (*at == '{') - (*at == '}');
        copy->rows += !depth;
        if (!depth || *at == ',' || *at == ':')
            copy->text[copy->size++] = depth ? ' ' : '\n';
    }
    return NULL;
}

size_t print_and_cut_rows(char *line, const char *listing)
{
    char *opening = xasprintf("\"result\":{\"%s\":[", listing), *found = strstr(line, opening);
    char *first = found ? found + strlen(opening) : NULL;
    struct copy copy = {.text = xcalloc(2, strlen(line))};
    char *end = first ? copy_rows(first, &copy) : NULL;

    if (end) {
        fwrite(copy.text, 1, copy.size, stdout);
        memmove(first, end, strlen(end) + 1);
    }
    free(copy.text);
    free(opening);
    return end ? copy.rows : 0;
}
