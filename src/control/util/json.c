/* Makes jansson's values from text, bytes and lists of members. */
#include "json.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistr.h>

void make_utf8(char *text)
{
    uint8_t *end = (uint8_t *)strchr(text, '\0');

    for (uint8_t *at = (uint8_t *)text; (at = (uint8_t *)u8_check(at, end - at));)
        *at = '?';
}

json_t *json_text(const char *text)
{
    json_t *string = text ? json_string(text) : json_null();

    if (string)
        return string;

    char *copy = xstrdup(text);

    make_utf8(copy);
    string = json_string(copy);
    free(copy);
    return string;
}

json_t *json_texts(char *const *texts, size_t count)
{
    json_t *array = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, json_text(texts[i]));
    return array;
}

json_t *json_members(const struct json_member *members, size_t count)
{
    json_t *object = json_object();

    for (size_t i = 0; i < count; i++)
        json_object_set_new_nocheck(object, members[i].key, members[i].value);
    return object;
}

json_t *json_hex(const uint8_t *bytes, size_t size)
{
    static const char digits[] = "0123456789abcdef";
    char *text = xcalloc(2 * size + 1, 1);

    for (size_t i = 0; i < size; i++) {
        text[2 * i] = digits[bytes[i] >> 4];
        text[2 * i + 1] = digits[bytes[i] & 0xf];
    }

    json_t *string = json_stringn_nocheck(text, 2 * size);

    free(text);
    return string;
}

struct text time_text(uint64_t unix_ns)
{
    time_t seconds = (time_t)(unix_ns / 1000000000);
    struct tm parts;
    struct text out;
    size_t size = strftime(out.text, sizeof(out.text), "%FT%T", gmtime_r(&seconds, &parts));

    snprintf(out.text + size, sizeof(out.text) - size, ".%06uZ",
             (unsigned)(unix_ns % 1000000000 / 1000));
    return out;
}

char *json_into_text(json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT);

    json_decref(value);
    return text ? text : xstrdup("null");
}
