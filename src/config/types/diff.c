/* Says what differs between two configurations. The order of named things is no difference. */
#include <stdlib.h>
#include <string.h>

#include "scalars.h"

/* Lists up to this long are shown whole, and no more changes than this are shown of longer ones. */
enum { SHOWN_MAX = 8 };

struct comparison {
    struct lines *changes;
    const char *path; /* what each line starts with */
    struct operand before, after;
};

struct diff_entry {
    char *name;
    const void *item;
};

struct diff_entries {
    struct diff_entry *items;
    size_t count;
};

static void diff_record(const struct type *type, struct comparison records);

static struct operand part(const struct field *field, struct operand record)
{
    return (struct operand){record.config, field_in(field, record.value)};
}

/* Zero stands for "not set" wherever a file may not give it, or leaves it by saying nothing. */
static char *describe(const struct field *field, struct operand record)
{
    const struct type *type = field->type;
    struct operand value = part(field, record);
    bool is_optional =
        type->format == format_number && !field->fallback && !field->required && !field->implied;

    if (type->bare_if_single && !((const struct list *)value.value)->count)
        return xstrdup("default");
    if (type->shape == SHAPE_SCALAR && (type->min || is_optional) &&
        !*(const uint32_t *)value.value)
        return xstrdup("default");
    return value_line(type, value);
}

static void note_change(const struct field *field, struct comparison records)
{
    char *before = describe(field, records.before), *after = describe(field, records.after);

    *APPEND(*records.changes) =
        xasprintf("%s%s: %s -> %s", records.path, field->key, before, after);
    free(before);
    free(after);
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct diff_entry *)a)->name, ((const struct diff_entry *)b)->name);
}

static struct diff_entries sorted_entries(const struct type *type, struct operand operand)
{
    const struct list *list = operand.value;
    struct diff_entries entries = {xcalloc(list->count, sizeof(struct diff_entry)), 0};

    for (size_t i = 0; i < list->count; i++) {
        struct operand item = {operand.config, list_at(type, list, i)};

        if (type->includes && !type->includes(item.value))
            continue;
        entries.items[entries.count++] =
            (struct diff_entry){type->key ? value_line(type->key->type, part(type->key, item))
                                          : value_line(type->item, item),
                                item.value};
    }
    qsort(entries.items, entries.count, sizeof(struct diff_entry), compare_entries);
    return entries;
}

static void entries_free(struct diff_entries *entries)
{
    for (size_t i = 0; i < entries->count; i++)
        free(entries->items[i].name);
    free(entries->items);
}

/* One of the entries may be NULL. */
static void diff_entry(const struct field *field, struct comparison lists,
                       const struct diff_entry *before, const struct diff_entry *after)
{
    const struct type *type = field->type;
    char *path = xasprintf("%s%s %s: ", lists.path, type->noun ? type->noun : field->key,
                           (before ? before : after)->name);

    if (!before || !after) {
        *APPEND(*lists.changes) = xasprintf("%s%s", path, before ? "removed" : "added");
    } else {
        struct comparison items = {lists.changes,
                                   path,
                                   {lists.before.config, before->item},
                                   {lists.after.config, after->item}};

        if (type->value && !field_equal(type->value, items.before, items.after))
            note_change(type->value, items);
        else if (type->key && !type->value)
            diff_record(type->item, items);
    }
    free(path);
}

static void diff_entries(const struct field *field, struct comparison records)
{
    struct diff_entries a = sorted_entries(field->type, part(field, records.before));
    struct diff_entries b = sorted_entries(field->type, part(field, records.after));

    for (size_t i = 0, j = 0; i < a.count || j < b.count;) {
        int order = i == a.count   ? 1
                    : j == b.count ? -1
                                   : compare_entries(a.items + i, b.items + j);
        const struct diff_entry *before = order <= 0 ? &a.items[i++] : NULL;
        const struct diff_entry *after = order >= 0 ? &b.items[j++] : NULL;

        diff_entry(field, records, before, after);
    }
    entries_free(&a);
    entries_free(&b);
}

static void diff_long_list(const struct field *field, struct comparison records)
{
    struct lines *changes = records.changes;
    size_t shown = changes->count + SHOWN_MAX, hidden = 0;

    diff_entries(field, records);
    if (field->type->ordered && changes->count + SHOWN_MAX == shown)
        *APPEND(*changes) = xasprintf("%s%s: in another order", records.path, field->key);
    for (; changes->count > shown; hidden++)
        free(changes->items[--changes->count]);
    if (hidden)
        *APPEND(*changes) = xasprintf("%s%s: %zu more changes", records.path, field->key, hidden);
}

static size_t length_of(const struct field *field, struct operand record)
{
    return ((const struct list *)part(field, record).value)->count;
}

/* One whose short form is of another type than its first field only makes sense as a whole. */
static bool is_plain_record(const struct type *type)
{
    return type->shape == SHAPE_RECORD && !type->write &&
           (!type->shorthand || type->shorthand == type->fields);
}

static void diff_field(const struct field *field, struct comparison records)
{
    const struct type *type = field->type;

    if (is_plain_record(type)) {
        char *path = xasprintf("%s%s.", records.path, field->key);

        diff_record(type, (struct comparison){records.changes, path, part(field, records.before),
                                              part(field, records.after)});
        free(path);
    } else if (type->key) {
        diff_entries(field, records);
    } else if (type->item && (type->noun || length_of(field, records.before) > SHOWN_MAX ||
                              length_of(field, records.after) > SHOWN_MAX)) {
        diff_long_list(field, records);
    } else {
        note_change(field, records);
    }
}

static void diff_record(const struct type *type, struct comparison records)
{
    for (const struct field *field = type->fields; field->key; field++) {
        if (!field_equal(field, records.before, records.after))
            diff_field(field, records);
    }
}

struct lines value_diff(const struct type *record, const char *path, struct operand before,
                        struct operand after)
{
    struct lines changes = {0};

    diff_record(record, (struct comparison){&changes, path, before, after});
    return changes;
}
