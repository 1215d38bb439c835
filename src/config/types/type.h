/* Describes the model to the code that reads, copies, compares and writes it. */
#pragma once

#include "config/yaml/node.h"

enum shape {
    SHAPE_SCALAR,
    SHAPE_RECORD, /* fixed keys, each a field */
    SHAPE_LIST,   /* a LIST, written as a sequence */
    SHAPE_MAP,    /* a LIST, written with one of each item's fields as its key */
};

/* Which node each thing with a place came from, so that later checks can point into it. */
struct origin {
    struct place place;
    const struct node *node;
};

struct origins {
    const struct node *root; /* NULL when there is no file */
    LIST(struct origin) records;
};

struct reader {
    const struct config *config;  /* as far as it has been read, for references by name */
    const struct config *running; /* whose ports keep their indexes, or NULL */
    struct report *report;
    struct origins origins;
    const struct type *top; /* the record of a whole file, or NULL */
    uint64_t unsound;       /* a bit for each of its fields in which there was an error */
};

/* One value on its way in. A parser may leave `error` empty if the type's `expects` says it all. */
struct scalar {
    const struct type *type;
    const struct config *config;
    const char *text;
    size_t size;
    struct error *error;
};

struct writer {
    const struct config *config;
    struct document document;
};

struct field {
    const char *key;
    const struct type *type;
    size_t offset;
    const char *fallback; /* the default, as a file would give it; without one, all zeroes */
    bool required;
    bool borrowed;  /* another field owns this memory */
    bool continues; /* it has the key of the field before, and the two lists are written as one */
    /* Stands for all keys with a slash. Its type reads the whole record, and writes a mapping. */
    bool inlined;
    /* For a default that depends on other values: true if the value is that default. */
    bool (*implied)(const struct config *config, const void *record);
};

struct type {
    enum shape shape;
    size_t size;
    const char *noun; /* what messages call one of these */

    /* A scalar. The caller frees what `format` gives. */
    bool (*parse)(const struct scalar *scalar, void *value);
    char *(*format)(const struct type *type, const struct config *config, const void *value);
    const char *expects;
    uint32_t min, max;        /* of a number; `max` also limits a list */
    const char *const *words; /* of an enum, by value, up to a NULL */
    bool may_be_off;          /* `off` and its like leave it zeroed */
    bool binary;              /* may hold a zero byte */
    bool reference;           /* an index, whose meaning depends on the configuration */

    /* A record. */
    const struct field *fields;    /* up to one without a key, in the order they are read */
    const struct field *shorthand; /* takes a bare scalar, in place of the first field */
    bool has_place;
    size_t place_offset;

    /* A list or a map. */
    const struct type *item;
    const struct field *key;            /* what tells items apart; a map needs one */
    const struct field *value;          /* what follows a map's key, if not the whole item */
    bool (*includes)(const void *item); /* false for one that another key or no file has */
    bool sorted;                        /* by the name that each item starts with */
    bool needs_value;                   /* its bare key is an error, and not the same as none */
    bool ordered;                       /* a list whose order is a difference */
    bool bare_if_single;                /* a list of one is written as that one */
    bool keeps_broken;                  /* items with errors stay, as others refer to them */
    /* Where one sequence fills two lists: whether an item is this one's. */
    bool (*selects)(const struct node *item);

    /* In place of what the shape does. */
    bool (*read)(struct reader *reader, const struct node *node, void *value);
    struct node *(*write)(struct writer *writer, const void *value);
    /* After reading, even if that failed. `node` is NULL for a value that the file leaves out. */
    void (*finish)(const struct node *node, void *value);
    /* For memory that the shape does not know of. `retain` follows a bytewise copy. */
    void (*retain)(void *value);
    void (*release)(void *value);
};

/* The layout of every LIST. */
struct list {
    char *items;
    size_t count;
};

static inline void *list_at(const struct type *type, const struct list *list, size_t index)
{
    return list->items + index * type->item->size;
}

static inline void *field_in(const struct field *field, const void *record)
{
    return (char *)record + field->offset;
}

/* Fills a zeroed value. `label` starts each message. False if it reported an error. */
bool value_read(struct reader *reader, const struct type *type, const char *label,
                const struct node *node, void *value);
/* Parses one scalar that is not part of a document. */
bool value_parse(const struct config *config, const struct type *type, const char *text,
                 void *value, struct error *error);
void field_set_default(const struct field *field, void *record);
/* NULL, with a cause that suggests a key, if the record has no such field. */
const struct field *field_find(const struct type *record, const char *key, struct error *error);

void value_retain(const struct type *type, void *value);
void value_release(const struct type *type, void *value);

/* A value, and the configuration that its references point into. */
struct operand {
    const struct config *config;
    const void *value;
};

bool value_equal(const struct type *type, struct operand a, struct operand b);
/* Compares one field of two records. */
bool field_equal(const struct field *field, struct operand a, struct operand b);
/* A line for each difference, which starts with `path`. */
struct lines value_diff(const struct type *record, const char *path, struct operand before,
                        struct operand after);
/* NULL if there is nothing but defaults to write. */
struct node *value_write(struct writer *writer, const struct type *type, const void *value);
/* The same on one line, where nothing reads as `none`. The caller frees it. */
char *value_line(const struct type *type, struct operand operand);
