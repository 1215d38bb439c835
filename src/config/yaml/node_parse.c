/* Builds the tree from libyaml's events. Its own loader has no limits and takes quadratic time. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "file.h"
#include "node.h"
#include "syntax.h"
#include "unicode.h"

enum { DEPTH_MAX = 16, VALUES_MAX = 4000000, ANCHORS_MAX = 250000, SCALAR_MAX = 4096 };
/* A long value counts as several, or its aliases could fill the memory. */
enum { BYTES_PER_VALUE = 64 };

struct anchor {
    char *name;
    struct node *node;
};

struct parser {
    struct yaml_input input;
    yaml_event_t event;
    struct document *document;
    struct report *report;
    void *anchors; /* a tsearch() tree */
    size_t values, anchor_count;
};

static bool advance(struct parser *parser)
{
    yaml_event_delete(&parser->event);
    return yaml_parser_parse(&parser->input.yaml, &parser->event) ||
           report_syntax(&parser->input, parser->report);
}

#define refuse_event(parser, ...) \
    report_error((parser)->report, place_of((parser)->event.start_mark), __VA_ARGS__)

static bool count_values(struct parser *parser, size_t count)
{
    parser->values += count;
    return parser->values <= VALUES_MAX ||
           refuse_event(parser, "more than the limit of %d values, counting what aliases repeat",
                        VALUES_MAX);
}

static int compare_anchors(const void *a, const void *b)
{
    return strcmp(((const struct anchor *)a)->name, ((const struct anchor *)b)->name);
}

static void free_anchor(void *anchor)
{
    free(((struct anchor *)anchor)->name);
    free(anchor);
}

static struct anchor *find_anchor(struct parser *parser, yaml_char_t *name)
{
    struct anchor **found =
        tfind(&(struct anchor){.name = (char *)name}, &parser->anchors, compare_anchors);

    return found ? *found : NULL;
}

static bool set_anchor(struct parser *parser, yaml_char_t *name, struct node *node)
{
    if (!name)
        return true;
    if (++parser->anchor_count > ANCHORS_MAX)
        return refuse_event(parser, "more than the limit of %d anchors", ANCHORS_MAX);

    struct anchor *anchor = find_anchor(parser, name);

    if (!anchor) {
        anchor = xcalloc(1, sizeof(*anchor));
        anchor->name = xstrdup((char *)name);
        tsearch(anchor, &parser->anchors, compare_anchors);
    }
    anchor->node = node;
    return true;
}

static struct node *parse_alias(struct parser *parser)
{
    yaml_char_t *name = parser->event.data.alias.anchor;
    const struct anchor *anchor = find_anchor(parser, name);

    if (!anchor)
        refuse_event(parser, "no anchor %s stands before this alias", quote((char *)name).text);
    else if (!anchor->node->weight)
        refuse_event(parser, "alias %s is inside its own anchor", quote((char *)name).text);
    else if (count_values(parser, anchor->node->weight))
        return anchor->node;
    return NULL;
}

/* YAML's own tags change nothing, since each key has one type. Any other would be misread. */
static void check_tag(struct parser *parser, const yaml_char_t *tag)
{
    const char *text = (const char *)tag;

    if (text && (!strstr(text, "tag:yaml.org,2002:") || strstr(text, ":binary")))
        refuse_event(parser, "the tag %s is not supported", quote(text).text);
}

/* YAML takes a no-break space and its kin for a part of the word beside it. */
static bool check_plain(struct parser *parser, const char *text)
{
    for (const char *at = text; *at;)
        if (is_hidden(utf8_next(&at)))
            return refuse_event(parser, "found %s" HIDDEN_ADVICE, quote(text).text);
    return true;
}

static struct node *parse_scalar(struct parser *parser)
{
    const yaml_event_t *event = &parser->event;
    size_t size = event->data.scalar.length;

    if (size > SCALAR_MAX) {
        refuse_event(parser, "this value is longer than the limit of %d bytes", SCALAR_MAX);
        return NULL;
    }

    struct node *node = node_scalar(parser->document, (char *)event->data.scalar.value, size);

    node->place = place_of(event->start_mark);
    node->quoted = event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
    node->weight = 1 + size / BYTES_PER_VALUE;
    if (!node->quoted && (!size || !strcmp(node->text, "~") || !strcasecmp(node->text, "null")))
        node->kind = NODE_NULL;
    check_tag(parser, event->data.scalar.tag);
    if ((!node->quoted && !check_plain(parser, node->text)) ||
        !set_anchor(parser, event->data.scalar.anchor, node) || !count_values(parser, node->weight))
        return NULL;
    return node;
}

static bool is_merge_key(const struct node *key)
{
    return !key->quoted && !strcmp(key->text, "<<");
}

static void merge(struct parser *parser, struct node *mapping, const struct node *source)
{
    if (source->kind != NODE_MAPPING) {
        report_error(parser->report, source->place, "only keys with values can be merged by <<");
        return;
    }
    for (size_t i = 0; i < source->count; i++)
        node_append(mapping, source->children[i]);
}

/* Puts the merged pairs after the mapping's own, which therefore win. */
static void apply_merges(struct parser *parser, struct node *mapping)
{
    for (size_t i = 0, own = mapping->count; i < own; i += 2) {
        const struct node *value = mapping->children[i + 1];

        if (!is_merge_key(mapping->children[i]))
            continue;
        if (value->kind != NODE_SEQUENCE)
            merge(parser, mapping, value);
        for (size_t j = 0; value->kind == NODE_SEQUENCE && j < value->count; j++)
            merge(parser, mapping, value->children[j]);
    }
}

static int compare_keys(const void *left, const void *right, void *children)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    int order = strcmp(((struct node **)children)[a]->text, ((struct node **)children)[b]->text);

    return order ? order : (a > b) - (a < b);
}

/* Clears each key that an earlier one hides. That is an error among the first `own` children. */
static void clear_repeated_keys(struct parser *parser, struct node *mapping, size_t own)
{
    size_t count = mapping->count / 2;
    uint32_t *order = xcalloc(count, sizeof(*order));
    const struct node *first = NULL;

    for (size_t i = 0; i < count; i++)
        order[i] = 2 * i;
    qsort_r(order, count, sizeof(*order), compare_keys, mapping->children);
    for (size_t i = 0; i < count; i++) {
        struct node **key = &mapping->children[order[i]];

        if (!first || strcmp(first->text, (*key)->text) != 0 || is_merge_key(*key)) {
            first = *key;
            continue;
        }
        if (order[i] < own)
            report_error(parser->report, (*key)->place, "duplicate key %s; the first is on line %u",
                         quote(first->text).text, first->place.line);
        *key = NULL;
    }
    free(order);
}

static void finish_mapping(struct parser *parser, struct node *mapping)
{
    size_t own = mapping->count, kept = 0;

    apply_merges(parser, mapping);
    clear_repeated_keys(parser, mapping, own);
    for (size_t i = 0; i < mapping->count; i += 2) {
        if (mapping->children[i] && !is_merge_key(mapping->children[i])) {
            mapping->children[kept++] = mapping->children[i];
            mapping->children[kept++] = mapping->children[i + 1];
        }
    }
    mapping->count = kept;
}

static struct node *parse_node(struct parser *parser, unsigned depth);

static bool parse_children(struct parser *parser, struct node *node, unsigned depth)
{
    while (advance(parser)) {
        if (parser->event.type == YAML_SEQUENCE_END_EVENT ||
            parser->event.type == YAML_MAPPING_END_EVENT)
            return true;

        struct node *child = parse_node(parser, depth + 1);

        if (!child)
            return false;
        if (node->kind == NODE_MAPPING && node->count % 2 == 0 && child->kind > NODE_SCALAR)
            return report_error(parser->report, child->place,
                                "a key must be plain text; put it in quotes if it has brackets");
        node_append(node, child);
    }
    return false;
}

static struct node *parse_collection(struct parser *parser, enum node_kind kind, unsigned depth)
{
    struct node *node = node_create(parser->document, kind);
    size_t values_before = parser->values;

    if (depth >= DEPTH_MAX) {
        refuse_event(parser, "nested deeper than the limit of %d levels", DEPTH_MAX);
        return NULL;
    }
    node->place = place_of(parser->event.start_mark);
    /* The events that start a sequence and a mapping have the same layout. */
    check_tag(parser, parser->event.data.mapping_start.tag);
    if (!set_anchor(parser, parser->event.data.mapping_start.anchor, node) ||
        !count_values(parser, 1) || !parse_children(parser, node, depth))
        return NULL;
    if (kind == NODE_MAPPING)
        finish_mapping(parser, node);
    node->weight = parser->values - values_before;
    return node;
}

static struct node *parse_node(struct parser *parser, unsigned depth)
{
    switch (parser->event.type) {
    case YAML_ALIAS_EVENT:
        return parse_alias(parser);
    case YAML_SEQUENCE_START_EVENT:
        return parse_collection(parser, NODE_SEQUENCE, depth);
    case YAML_MAPPING_START_EVENT:
        return parse_collection(parser, NODE_MAPPING, depth);
    default:
        return parse_scalar(parser);
    }
}

/* An empty document, such as a last line of `---` makes, counts for nothing. */
static bool parse_stream(struct parser *parser)
{
    struct node **root = &parser->document->root;

    *root = node_create(parser->document, NODE_NULL);
    (*root)->place = (struct place){1, 1};
    if (!advance(parser) || !refuse_tag_directives(&parser->input, parser->report))
        return false;
    while (advance(parser)) {
        if (parser->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (parser->event.type != YAML_DOCUMENT_START_EVENT)
            continue;

        struct node *node = advance(parser) ? parse_node(parser, 0) : NULL;

        if (!node)
            return false;
        if (node->kind == NODE_NULL)
            continue;
        if ((*root)->kind != NODE_NULL)
            return report_error(parser->report, node->place,
                                "a second YAML document starts here; remove the --- above it");
        *root = node;
    }
    return false;
}

bool document_parse(struct document *document, const char *bytes, size_t size,
                    struct report *report)
{
    struct parser parser = {
        .input = {.bytes = bytes, .size = size}, .document = document, .report = report};

    yaml_parser_initialize(&parser.input.yaml);
    yaml_parser_set_input_string(&parser.input.yaml, (const unsigned char *)bytes, size);

    bool parsed = file_size_allowed(size, report) && parse_stream(&parser);

    yaml_event_delete(&parser.event);
    yaml_parser_delete(&parser.input.yaml);
    tdestroy(parser.anchors, free_anchor);
    return parsed;
}
