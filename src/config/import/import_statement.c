/* The tree of statements: building it, finding things in it, and taking values from it. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "config/types/scalars.h"
#include "import.h"

struct statement *statement_add(struct statement *parent, uint32_t line, const char *keyword)
{
    struct statement *statement = xcalloc(1, sizeof(*statement));

    statement->line = line;
    statement_add_word(statement, keyword);
    parent->children.items = room_for_one_more(parent->children.items, parent->children.count,
                                               sizeof(struct statement *));
    parent->children.items[parent->children.count++] = statement;
    return statement;
}

void statement_add_word(struct statement *statement, const char *text)
{
    *APPEND(statement->words) = xstrdup(text);
}

void statement_free(struct statement *statement)
{
    for (size_t i = 0; i < statement->children.count; i++) {
        statement_free(statement->children.items[i]);
        free(statement->children.items[i]);
    }
    free(statement->children.items);
    free(statement->spelling);
    lines_free(&statement->words);
}

const char *statement_word(const struct statement *statement, size_t index)
{
    return statement && index < statement->words.count ? statement->words.items[index] : "";
}

bool is_one_of(const char *text, const char *keywords)
{
    while (*keywords) {
        size_t size = strcspn(keywords, " ");

        if (!strncasecmp(text, keywords, size) && !text[size])
            return true;
        keywords += size + (keywords[size] == ' ');
    }
    return false;
}

struct statement *statement_take(const struct statement *parent, const char *keywords)
{
    struct statement *last = NULL;

    for (size_t i = 0; i < parent->children.count; i++) {
        if (!is_one_of(statement_word(parent->children.items[i], 0), keywords))
            continue;
        if (last)
            last->overridden = true;
        last = parent->children.items[i];
    }
    if (last)
        last->used = true;
    return last;
}

bool has_child(const struct statement *parent, const char *keywords)
{
    for (size_t i = 0; i < parent->children.count; i++) {
        if (is_one_of(statement_word(parent->children.items[i], 0), keywords))
            return true;
    }
    return false;
}

struct quoted statement_text(const struct statement *statement)
{
    if (statement->spelling)
        return quote(statement->spelling);

    char *text = xasprintf("%s%s%s%s%s", statement_word(statement, 0),
                           *statement_word(statement, 1) ? " " : "", statement_word(statement, 1),
                           *statement_word(statement, 2) ? " " : "", statement_word(statement, 2));
    struct quoted quoted = quote(text);

    free(text);
    return quoted;
}

struct index_entry {
    const char *keyword, *name;
    uint32_t number;
    char texts[];
};

static int compare_entries(const void *left, const void *right)
{
    const struct index_entry *a = left, *b = right;
    int order = strcasecmp(a->keyword, b->keyword);

    return order ? order : strcmp(a->name, b->name);
}

uint32_t named_find(const struct import *import, const char *keyword, const char *name)
{
    struct index_entry **found = tfind(&(struct index_entry){.keyword = keyword, .name = name},
                                       &import->index, compare_entries);

    return found ? (*found)->number : INDEX_NONE;
}

struct statement *named_statement(const struct import *import, const char *keyword,
                                  const char *name)
{
    uint32_t number = named_find(import, keyword, name);

    return number == INDEX_NONE ? NULL : import->root.children.items[number];
}

void named_add(struct import *import, const char *keyword, const char *name, uint32_t number)
{
    if (named_find(import, keyword, name) != INDEX_NONE)
        return;

    size_t keyword_size = strlen(keyword) + 1, name_size = strlen(name) + 1;
    struct index_entry *entry = xcalloc(1, sizeof(*entry) + keyword_size + name_size);

    entry->keyword = memcpy(entry->texts, keyword, keyword_size);
    entry->name = memcpy(entry->texts + keyword_size, name, name_size);
    entry->number = number;
    tsearch(entry, &import->index, compare_entries);
}

void named_free(struct import *import)
{
    tdestroy(import->index, free);
    import->index = NULL;
}

void record_set_defaults(const struct type *type, void *record)
{
    field_set_default(&(struct field){.type = type}, record);
}

bool import_set(struct import *import, struct statement *statement, const struct type *type,
                void *record, const char *key, const char *text)
{
    struct error error;
    const struct field *field = field_find(type, key, &error);
    void *value = xcalloc(1, field->type->size);
    bool parsed = value_parse(import->config, field->type, text, value, &error);

    value_release(field->type, parsed ? field_in(field, record) : value);
    if (parsed)
        memcpy(field_in(field, record), value, field->type->size);
    free(value);
    return parsed || import_skip(import, statement, error.text);
}

/* A statement whose value is its first argument ends there. */
static void note_rest(struct import *import, const struct statement *statement, const char *value)
{
    if (value == statement_word(statement, 1) && *statement_word(statement, 2))
        note(import, statement->line,
             "the line from %s on is not carried over: each setting takes a line of its own",
             quote(statement_word(statement, 2)).text);
}

void import_carry(struct import *import, struct statement *statement, const struct type *type,
                  void *record, const char *key)
{
    if (statement && import_set(import, statement, type, record, key, statement_word(statement, 1)))
        note_rest(import, statement, statement_word(statement, 1));
}

bool import_duration(struct import *import, struct statement *statement, const char *text,
                     uint32_t max_ms, uint32_t *ms)
{
    struct error error;

    if (!statement)
        return false;
    if (!value_parse(NULL, DURATION(0, UINT32_MAX), text, ms, &error))
        return import_skip(import, statement, error.text);
    if (*ms > max_ms) {
        note(import, statement->line, "%s is lowered to %u seconds, which is the most",
             quote(text).text, max_ms / 1000);
        *ms = max_ms;
    }
    note_rest(import, statement, text);
    return true;
}

bool import_switch(struct import *import, const struct statement *statement)
{
    if (!is_one_of(statement_word(statement, 1), "disable off false no 0"))
        return statement != NULL;
    if (!import->from_ipvsadm)
        note(import, statement->line, "%s turns it on, since keepalived reads no value here",
             statement_text(statement).text);
    return !import->from_ipvsadm;
}
