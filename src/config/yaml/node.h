/* A YAML document as a tree, with aliases and merge keys already resolved. */
#pragma once

#include "report.h"

enum node_kind { NODE_NULL, NODE_SCALAR, NODE_SEQUENCE, NODE_MAPPING };

struct node {
    enum node_kind kind;
    struct place place;
    uint32_t count;  /* of children, or of bytes of text */
    uint32_t weight; /* how many values it stands for once every alias is written out */
    bool quoted;
    struct node **children; /* a mapping's are key, value, key, value; keys are scalars */
    struct node *older;     /* the document's list of all that it owns */
    char text[];
};

struct document {
    struct node *root;
    struct node *newest;
};

struct node *node_create(struct document *document, enum node_kind kind);
struct node *node_scalar(struct document *document, const char *text, size_t size);
struct node *node_text(struct document *document, const char *text);
void node_append(struct node *parent, struct node *child);
/* The value of a mapping's key. NULL if it is missing or empty, or if `node` is no mapping. */
const struct node *node_get(const struct node *node, const char *key);
void document_free(struct document *document);

/* False if there is no tree to read. Repeated keys are reported and left out. */
bool document_parse(struct document *document, const char *bytes, size_t size,
                    struct report *report);

/* As a file, or on one line. The caller frees the text. */
char *node_to_yaml(const struct node *node);
char *node_to_line(const struct node *node);
