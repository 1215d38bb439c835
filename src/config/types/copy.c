/* Who owns which memory follows from the types. */
#include <stdlib.h>
#include <string.h>

#include "type.h"

static bool owns_memory(const struct type *type)
{
    if (type->release || type->shape == SHAPE_LIST || type->shape == SHAPE_MAP)
        return true;
    for (const struct field *field = type->fields; field && field->key; field++) {
        if (owns_memory(field->type))
            return true;
    }
    return false;
}

static void visit_parts(const struct type *type, void *value,
                        void (*visit)(const struct type *type, void *value))
{
    const struct list *list = value;

    for (const struct field *field = type->fields; field && field->key; field++) {
        if (!field->borrowed)
            visit(field->type, field_in(field, value));
    }
    if (!type->item || (type->shape == SHAPE_LIST && !owns_memory(type->item)))
        return;
    for (size_t i = 0; i < list->count; i++) {
        if (type->shape == SHAPE_MAP)
            visit(type->key->type, field_in(type->key, list_at(type, list, i)));
        visit(type->item, list_at(type, list, i));
    }
}

/* Leaves the room that APPEND counts on. */
static void *copy_items(const struct list *list, size_t size)
{
    size_t room = 1;

    if (!list->count)
        return NULL;
    while (room < list->count)
        room *= 2;
    return memcpy(xreallocarray(NULL, room, size), list->items, list->count * size);
}

void value_retain(const struct type *type, void *value)
{
    if (type->item)
        ((struct list *)value)->items = copy_items(value, type->item->size);
    visit_parts(type, value, value_retain);
    if (type->retain)
        type->retain(value);
}

void value_release(const struct type *type, void *value)
{
    visit_parts(type, value, value_release);
    if (type->item)
        free(((struct list *)value)->items);
    if (type->release)
        type->release(value);
}
