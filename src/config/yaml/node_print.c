/* Writes a tree as YAML in the style that people write it, which libyaml's emitter cannot do. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "weir/base/buffer.h"

#include "node.h"
#include "unicode.h"

enum { LINE_WIDTH = 100, INDENT = 2 };

/* Two colons may be read as a number in base 60, or upset a flow collection. */
static bool can_stand_bare(const char *text)
{
    size_t colons = 0;

    if ((!isalnum((unsigned char)*text) && *text != '/') || !strcasecmp(text, "null"))
        return false;
    for (; *text; text++) {
        if (*text == ':' ? !text[1] || ++colons > 1
                         : !isalnum((unsigned char)*text) && !strchr("-_./", *text))
            return false;
    }
    return true;
}

static void print_character(FILE *out, const char **text)
{
    static const char escaped[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
    const char *start = *text, *found = strchr(escaped, *start);
    uint32_t point = utf8_next(text);

    if (found)
        fprintf(out, "\\%c", letters[found - escaped]);
    else if (is_visible(point))
        fwrite(start, 1, *text - start, out);
    else
        fprintf(out, "\\u%04x", point);
}

static void print_scalar(FILE *out, const char *text)
{
    if (can_stand_bare(text)) {
        fputs(text, out);
        return;
    }
    fputc('"', out);
    while (*text)
        print_character(out, &text);
    fputc('"', out);
}

static void print_flow(FILE *out, const struct node *node)
{
    bool is_mapping = node->kind == NODE_MAPPING;

    if (node->kind <= NODE_SCALAR) {
        print_scalar(out, node->text);
        return;
    }
    fputc(is_mapping ? '{' : '[', out);
    for (size_t i = 0; i < node->count; i++) {
        if (i)
            fputs(is_mapping && i % 2 ? ": " : ", ", out);
        print_flow(out, node->children[i]);
    }
    fputc(is_mapping ? '}' : ']', out);
}

static bool fits_on_line(const struct node *node, size_t column)
{
    for (size_t i = 0; node->kind > NODE_SCALAR && i < node->count; i++) {
        column += node->children[i]->count + strlen(", ");
        if (node->children[i]->kind > NODE_SCALAR || column > LINE_WIDTH)
            return false;
    }
    return true;
}

static void print_block(FILE *out, const struct node *node, int indent)
{
    for (size_t i = 0; i < node->count; i++) {
        const struct node *child = node->children[i];

        fprintf(out, "%*s", indent, "");
        if (node->kind == NODE_SEQUENCE) {
            fputs("- ", out);
        } else {
            size_t column = indent + child->count + strlen(": ");

            print_scalar(out, child->text);
            child = node->children[++i];
            if (!fits_on_line(child, column)) {
                fputs(":\n", out);
                print_block(out, child, indent + INDENT);
                continue;
            }
            fputs(": ", out);
        }
        print_flow(out, child);
        fputc('\n', out);
    }
}

static char *print(const struct node *node, bool as_block)
{
    struct buffer buffer;

    buffer_open(&buffer);
    if (as_block)
        print_block(buffer.out, node, 0);
    else
        print_flow(buffer.out, node);
    return buffer_close(&buffer);
}

char *node_to_yaml(const struct node *node)
{
    return print(node, true);
}

char *node_to_line(const struct node *node)
{
    return print(node, false);
}
