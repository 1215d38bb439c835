/* Fills the model from the tree, as the types direct. */
#include <stdlib.h>
#include <string.h>

#include "config/yaml/unicode.h"
#include "scalars.h"

static const char *const kind_names[] = {
    [NODE_NULL] = "nothing",
    [NODE_SCALAR] = "a single value",
    [NODE_SEQUENCE] = "a list",
    [NODE_MAPPING] = "keys with values",
};

static bool parse_scalar(const struct scalar *scalar, void *value)
{
    const struct type *type = scalar->type;
    bool on;

    scalar->error->text[0] = '\0';
    if (!type->binary && strlen(scalar->text) != scalar->size)
        return fail(scalar->error, "the value holds a zero byte");
    if ((type->may_be_off && flag_parse(scalar->text, &on) && !on) || type->parse(scalar, value))
        return true;
    if (!scalar->error->text[0])
        fail(scalar->error, "%s is not %s", quote(scalar->text).text, type->expects);
    return fail_more(scalar->error, "%s", punctuation_advice(scalar->text));
}

bool value_parse(const struct config *config, const struct type *type, const char *text,
                 void *value, struct error *error)
{
    return parse_scalar(&(struct scalar){type, config, text, strlen(text), error}, value);
}

static bool refuse_kind(struct reader *reader, const char *label, const struct node *node,
                        enum node_kind wanted)
{
    if (node->kind == NODE_SCALAR)
        return report_error(reader->report, node->place, "%s: expected %s, found %s%s", label,
                            kind_names[wanted], quote(node->text).text,
                            strchr(node->text, ':') ? TIGHT_COLON_ADVICE
                                                    : punctuation_advice(node->text));
    return report_error(reader->report, node->place, "%s: expected %s, found %s", label,
                        kind_names[wanted], kind_names[node->kind]);
}

static bool read_scalar(struct reader *reader, const struct type *type, const char *label,
                        const struct node *node, void *value)
{
    struct error error;

    if (node->kind != NODE_SCALAR)
        return refuse_kind(reader, label, node, NODE_SCALAR);
    /* In a path or an expected reply they would pass for a part of the text. */
    if (!node->quoted && is_curly_quote(utf8_next(&(const char *){node->text})))
        return report_error(reader->report, node->place, "%s: %s starts with a curly quote%s",
                            label, quote(node->text).text, punctuation_advice(node->text));
    return parse_scalar(&(struct scalar){type, reader->config, node->text, node->count, &error},
                        value) ||
           report_error(reader->report, node->place, "%s: %s", label, error.text);
}

static void *list_append(const struct type *type, struct list *list)
{
    list->items = room_for_one_more(list->items, list->count, type->item->size);
    return list_at(type, list, list->count++);
}

void field_set_default(const struct field *field, void *record)
{
    const struct type *type = field->type;
    void *value = field_in(field, record);
    struct error error;

    if (type->shape == SHAPE_RECORD) {
        for (const struct field *inner = type->fields; inner->key; inner++)
            field_set_default(inner, value);
    } else if (field->fallback && type->shape == SHAPE_LIST) {
        value_parse(NULL, type->item, field->fallback, list_append(type, value), &error);
    } else if (field->fallback) {
        value_parse(NULL, type, field->fallback, value, &error);
    }
    if (type->finish)
        type->finish(NULL, value);
}

static const struct field *field_named(const struct type *record, const char *key)
{
    for (const struct field *field = record->fields; field->key; field++) {
        if (field->inlined ? strchr(key, '/') != NULL : !strcmp(field->key, key))
            return field;
    }
    return NULL;
}

static const char *likeliest_key(const struct type *record, const char *typed)
{
    struct guess guess = {.typed = typed};

    for (const struct field *field = record->fields; field->key; field++)
        guess_consider(&guess, field->key);
    return guess.best;
}

/* For a key such as keepalived's `nopreempt`, whose likeliest match means the opposite. */
static const struct field *negated_flag(const struct type *record, const char *key)
{
    if (strncmp(key, "no", 2) != 0)
        return NULL;

    const struct field *field = field_named(record, key + 2 + strspn(key + 2, "-_"));

    return field && field->type == &flag_type ? field : NULL;
}

const struct field *field_find(const struct type *record, const char *key, struct error *error)
{
    const struct field *field = field_named(record, key);

    if (field)
        return field;
    field = negated_flag(record, key);
    if (field) {
        fail(error, "unknown key %s; did you mean \"%s: false\"?", quote(key).text, field->key);
        return NULL;
    }

    struct guess guess = {.best = likeliest_key(record, key)};

    fail(error, "unknown key %s%s%s", quote(key).text, punctuation_advice(key),
         guess.best ? guess_text(&guess).text : "; the keys here are");
    for (field = record->fields; !guess.best && field->key; field++)
        if (!field->continues)
            fail_more(error, "%s %s", field == record->fields ? "" : ",", field->key);
    return NULL;
}

static uint64_t field_bit(const struct type *record, const struct field *field)
{
    return field ? UINT64_C(1) << (field - record->fields) : 0;
}

/* Also notes the fields that mistyped keys were meant for, which are then not called missing. */
static bool check_keys(struct reader *reader, const struct type *type, const struct node *node,
                       uint64_t *mistyped)
{
    bool sound = true;

    for (size_t i = 0; i < node->count && !report_is_full(reader->report, SEVERITY_ERROR); i += 2) {
        const struct node *key = node->children[i], *value = node->children[i + 1];
        struct error error;
        const struct field *field = field_find(type, key->text, &error);

        if (!field) {
            const char *meant = likeliest_key(type, key->text);

            *mistyped |= meant ? field_bit(type, field_named(type, meant)) : 0;
            sound = report_error(reader->report, key->place, "%s", error.text);
        } else if (value->kind == NODE_NULL && !field->required &&
                   (field->type->shape == SHAPE_SCALAR || field->type->needs_value)) {
            sound = report_error(reader->report, key->place, "\"%s\" has no value", field->key);
        }
    }
    return sound;
}

static struct place record_place(const struct type *type, const struct node *node, void *record)
{
    if (!type->has_place)
        return node->place;

    struct place *place = (struct place *)((char *)record + type->place_offset);

    if (!place->line)
        *place = node->place;
    return *place;
}

static bool read_fields(struct reader *reader, const struct type *type, const char *label,
                        const struct node *node, void *record)
{
    uint64_t mistyped = 0, unsound = 0;
    bool keys_sound = node->kind != NODE_MAPPING || check_keys(reader, type, node, &mistyped);

    for (const struct field *field = type->fields; field->key; field++) {
        const struct node *given = field->inlined ? node : node_get(node, field->key);
        uint64_t bit = field_bit(type, field);

        /* A list that is too long has been reported for the field before. */
        if (!given || (field->continues && given->count > field->type->max))
            field_set_default(field, record);
        else if (!value_read(reader, field->type, field->key, given, field_in(field, record)))
            unsound |= bit;
        if (!given && field->required && !(mistyped & bit)) {
            report_error(reader->report, record_place(type, node, record), "%s needs \"%s\"", label,
                         field->key);
            unsound |= bit;
        }
    }
    if (type == reader->top)
        reader->unsound = unsound | mistyped;
    return keys_sound && !unsound;
}

static bool read_record(struct reader *reader, const struct type *type, const char *label,
                        const struct node *node, void *record)
{
    if (type->has_place)
        *APPEND(reader->origins.records) = (struct origin){record_place(type, node, record), node};
    if (node->kind == NODE_MAPPING || node->kind == NODE_NULL)
        return read_fields(reader, type, type->noun ? type->noun : label, node, record);
    if (node->kind != NODE_SCALAR || !type->shorthand)
        return refuse_kind(reader, label, node, NODE_MAPPING);
    for (const struct field *field = type->fields + 1; field->key; field++)
        field_set_default(field, record);
    return value_read(reader, type->shorthand->type, label, node,
                      field_in(type->shorthand, record));
}

/* Later checks skip a broken item, since they would only report echoes of its error. */
static void drop_last(const struct type *type, struct list *list)
{
    if (type->keeps_broken)
        return;

    void *item = list_at(type, list, --list->count);

    if (type->shape == SHAPE_MAP)
        value_release(type->key->type, field_in(type->key, item));
    value_release(type->item, item);
}

static bool check_count(struct reader *reader, const struct type *type, const char *label,
                        const struct node *node, size_t count)
{
    if (count > type->max)
        return report_error(reader->report, node->place, "%s: %zu are more than the limit of %u",
                            label, count, type->max);
    return count >= type->min ||
           report_error(reader->report, node->place, "%s: give at least one", label);
}

/* Anything but a sequence stands for a list of one. */
static bool read_list(struct reader *reader, const struct type *type, const char *label,
                      const struct node *node, void *list)
{
    bool is_sequence = node->kind == NODE_SEQUENCE, sound = true;
    size_t count = is_sequence ? node->count : 1;

    if (!check_count(reader, type, label, node, count))
        return false;
    /* Only text, which owns its memory, can have a comma of its own. */
    if (node->kind == NODE_SCALAR && !type->item->release && strchr(node->text, ','))
        return report_error(reader->report, node->place, "%s: put a list in brackets, as [a, b]",
                            label);
    for (size_t i = 0; i < count && !report_is_full(reader->report, SEVERITY_ERROR); i++) {
        const struct node *child = is_sequence ? node->children[i] : node;

        if (type->selects && !type->selects(child))
            continue;
        if (!value_read(reader, type->item, label, child, list_append(type, list))) {
            drop_last(type, list);
            sound = false;
        }
    }
    return sound;
}

static bool read_entry(struct reader *reader, const struct type *type, const char *label,
                       struct node *const pair[2], void *item)
{
    const struct field whole = {.type = type->item};
    const struct field *value = type->value ? type->value : &whole;
    bool named = value_read(reader, type->key->type, label, pair[0], field_in(type->key, item));

    record_place(type->item, pair[0], item);
    return value_read(reader, value->type, label, pair[1], field_in(value, item)) && named;
}

static int compare_names(const void *left, const void *right)
{
    const char *a = *(char *const *)left, *b = *(char *const *)right;

    return strcmp(a ? a : "", b ? b : "");
}

static bool read_map(struct reader *reader, const struct type *type, const char *label,
                     const struct node *node, void *list)
{
    const struct list *items = list;
    bool sound = true;

    if (node->kind != NODE_MAPPING)
        return refuse_kind(reader, label, node, NODE_MAPPING);
    if (!check_count(reader, type, label, node, node->count / 2))
        return false;
    for (size_t i = 0; i < node->count && !report_is_full(reader->report, SEVERITY_ERROR); i += 2) {
        if (!read_entry(reader, type, label, &node->children[i], list_append(type, list))) {
            drop_last(type, list);
            sound = false;
        }
    }
    if (type->sorted && items->count)
        qsort(items->items, items->count, type->item->size, compare_names);
    return sound;
}

bool value_read(struct reader *reader, const struct type *type, const char *label,
                const struct node *node, void *value)
{
    static __typeof__(value_read) *const readers[] = {[SHAPE_SCALAR] = read_scalar,
                                                      [SHAPE_RECORD] = read_record,
                                                      [SHAPE_LIST] = read_list,
                                                      [SHAPE_MAP] = read_map};
    bool sound = type->read ? type->read(reader, node, value)
                            : readers[type->shape](reader, type, label, node, value);

    if (type->finish)
        type->finish(node, value);
    return sound;
}
