/* Makes, searches and frees the nodes of a document. */
#include "node.h"

#include <stdlib.h>
#include <string.h>

static struct node *allocate(struct document *document, enum node_kind kind, size_t text_size)
{
    struct node *node = xcalloc(1, sizeof(*node) + text_size + 1);

    node->kind = kind;
    node->older = document->newest;
    document->newest = node;
    return node;
}

struct node *node_create(struct document *document, enum node_kind kind)
{
    return allocate(document, kind, 0);
}

struct node *node_scalar(struct document *document, const char *text, size_t size)
{
    struct node *node = allocate(document, NODE_SCALAR, size);

    memcpy(node->text, text, size);
    node->count = size;
    return node;
}

struct node *node_text(struct document *document, const char *text)
{
    return node_scalar(document, text, strlen(text));
}

void node_append(struct node *parent, struct node *child)
{
    parent->children = room_for_one_more(parent->children, parent->count, sizeof(struct node *));
    parent->children[parent->count++] = child;
}

const struct node *node_get(const struct node *node, const char *key)
{
    for (size_t i = 0; node && node->kind == NODE_MAPPING && i < node->count; i += 2) {
        if (!strcmp(node->children[i]->text, key))
            return node->children[i + 1]->kind == NODE_NULL ? NULL : node->children[i + 1];
    }
    return NULL;
}

void document_free(struct document *document)
{
    while (document->newest) {
        struct node *node = document->newest;

        document->newest = node->older;
        free(node->children);
        free(node);
    }
    document->root = NULL;
}
