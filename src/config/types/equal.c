/* Two values are equal if they would be written alike. */
#include <stdlib.h>
#include <string.h>

#include "type.h"

static bool same_text(char *a_text, char *b_text)
{
    bool equal = !strcmp(a_text, b_text);

    free(a_text);
    free(b_text);
    return equal;
}

/* Bytes may differ in padding and pointers, so they can only prove equality. */
static bool scalar_equal(const struct type *type, struct operand a, struct operand b)
{
    return (!type->reference && !memcmp(a.value, b.value, type->size)) ||
           same_text(type->format(type, a.config, a.value), type->format(type, b.config, b.value));
}

bool field_equal(const struct field *field, struct operand a, struct operand b)
{
    return value_equal(field->type, (struct operand){a.config, field_in(field, a.value)},
                       (struct operand){b.config, field_in(field, b.value)});
}

static bool record_equal(const struct type *type, struct operand a, struct operand b)
{
    for (const struct field *field = type->fields; field->key; field++) {
        if (!field_equal(field, a, b))
            return false;
    }
    return !type->shorthand || field_equal(type->shorthand, a, b);
}

static bool list_equal(const struct type *type, struct operand a, struct operand b)
{
    const struct list *a_list = a.value, *b_list = b.value;

    for (size_t i = 0; a_list->count == b_list->count && i < a_list->count; i++) {
        struct operand a_item = {a.config, list_at(type, a_list, i)};
        struct operand b_item = {b.config, list_at(type, b_list, i)};

        if (type->shape == SHAPE_MAP && !field_equal(type->key, a_item, b_item))
            return false;
        if (type->value ? !field_equal(type->value, a_item, b_item)
                        : !value_equal(type->item, a_item, b_item))
            return false;
    }
    return a_list->count == b_list->count;
}

bool value_equal(const struct type *type, struct operand a, struct operand b)
{
    if (type->write)
        return same_text(value_line(type, a), value_line(type, b));
    if (type->shape == SHAPE_SCALAR)
        return scalar_equal(type, a, b);
    return type->shape == SHAPE_RECORD ? record_equal(type, a, b) : list_equal(type, a, b);
}
