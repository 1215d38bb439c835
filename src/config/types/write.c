/* From the model back to a tree, without the defaults. */
#include <stdlib.h>

#include "type.h"

static bool field_is_default(const struct field *field, const struct config *config,
                             const void *record);

static bool has_only_defaults(const struct field *fields, const struct config *config,
                              const void *record)
{
    for (const struct field *field = fields; field->key; field++) {
        if (!field_is_default(field, config, record))
            return false;
    }
    return true;
}

static bool field_is_default(const struct field *field, const struct config *config,
                             const void *record)
{
    const struct type *type = field->type;

    if (field->implied)
        return field->implied(config, record);
    if (type->shape == SHAPE_RECORD && !type->write)
        return has_only_defaults(type->fields, config, field_in(field, record));

    void *blank = xcalloc(1, type->size);

    field_set_default(&(struct field){.type = type, .fallback = field->fallback}, blank);

    bool same = value_equal(type, (struct operand){config, field_in(field, record)},
                            (struct operand){config, blank});

    value_release(type, blank);
    free(blank);
    return same;
}

static struct node *write_field(struct writer *writer, const struct field *field,
                                const void *record)
{
    return value_write(writer, field->type, field_in(field, record));
}

static struct node *write_record(struct writer *writer, const struct type *type, const void *record)
{
    if (type->shorthand && has_only_defaults(type->fields + 1, writer->config, record))
        return write_field(writer, type->shorthand, record);

    struct node *mapping = node_create(&writer->document, NODE_MAPPING), *before = NULL;

    for (const struct field *field = type->fields; field->key; field++) {
        bool wanted = field->required || !field_is_default(field, writer->config, record);
        struct node *value = wanted ? write_field(writer, field, record) : NULL;
        bool joins = field->inlined || (field->continues && before);

        for (uint32_t i = 0; value && joins && i < value->count; i++)
            node_append(field->inlined ? mapping : before, value->children[i]);
        if (value && !joins) {
            node_append(mapping, node_text(&writer->document, field->key));
            node_append(mapping, value);
        }
        before = value;
    }
    return mapping->count ? mapping : NULL;
}

static struct node *write_list(struct writer *writer, const struct type *type,
                               const struct list *list)
{
    bool is_map = type->shape == SHAPE_MAP;
    struct node *node = node_create(&writer->document, is_map ? NODE_MAPPING : NODE_SEQUENCE);

    for (size_t i = 0; i < list->count; i++) {
        const void *item = list_at(type, list, i);

        if (type->includes && !type->includes(item))
            continue;
        if (is_map)
            node_append(node, write_field(writer, type->key, item));
        node_append(node, type->value ? write_field(writer, type->value, item)
                                      : value_write(writer, type->item, item));
    }
    if (type->bare_if_single && node->count == 1)
        return node->children[0];
    return node->count ? node : NULL;
}

struct node *value_write(struct writer *writer, const struct type *type, const void *value)
{
    if (type->write)
        return type->write(writer, value);
    if (type->shape == SHAPE_RECORD)
        return write_record(writer, type, value);
    if (type->shape != SHAPE_SCALAR)
        return write_list(writer, type, value);

    char *text = type->format(type, writer->config, value);
    struct node *node = node_text(&writer->document, text);

    free(text);
    return node;
}

char *value_line(const struct type *type, struct operand operand)
{
    struct writer writer = {.config = operand.config};
    const struct node *node = value_write(&writer, type, operand.value);
    char *line = !node || !node->count                        ? xstrdup("none")
                 : node->kind == NODE_SCALAR && !type->binary ? xstrdup(node->text)
                                                              : node_to_line(node);

    document_free(&writer.document);
    return line;
}
