/* Building JSON values. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "weir/base/alloc.h"
#include "weir/net/address.h"

/* Bytes that are not UTF-8, as in a file's name or a cut message, become `?`. */
void make_utf8(char *text);
/* Likewise. NULL gives null. */
json_t *json_text(const char *text);
json_t *json_texts(char *const *texts, size_t count);
json_t *json_hex(const uint8_t *bytes, size_t size);
/* As 2024-05-01T12:00:00.000000Z. */
struct text time_text(uint64_t unix_ns);
/* Takes an object over. The caller frees the text. */
char *json_into_text(json_t *value);

static inline json_t *json_count(uint64_t count)
{
    return json_integer((json_int_t)(count & INT64_MAX));
}

struct json_member {
    const char *key;
    json_t *value;
};

/* An object that takes over the values of {{"key", value}, ...}. */
#define OBJECT_OF(...) \
    json_members((struct json_member[])__VA_ARGS__, ARRAY_SIZE(((struct json_member[])__VA_ARGS__)))
json_t *json_members(const struct json_member *members, size_t count);
