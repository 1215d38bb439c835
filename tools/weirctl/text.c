/* Finds values in JSON, and formats numbers, sizes and durations. */
#include "text.h"

#include <stdlib.h>
#include <string.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"

const json_t *value_at(const json_t *object, const char *path)
{
    const json_t *value = object;

    for (;;) {
        size_t length = strcspn(path, ".|");

        value = json_object_getn(value, path, length);
        path += length;
        if (*path != '.' && value && !json_is_null(value))
            return value;
        if (!*path)
            return NULL;
        if (*path++ == '|')
            value = object;
    }
}

const char *text_at(const json_t *object, const char *path)
{
    return json_string_value(value_at(object, path));
}

static char *format_bytes(json_int_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double size = (double)bytes / 1024;
    size_t unit = 0;

    if (bytes < 1024)
        return xasprintf("%lld B", bytes);
    for (; size >= 1024 && unit + 1 < ARRAY_SIZE(units); unit++)
        size /= 1024;
    return xasprintf("%.1f %s", size, units[unit]);
}

static char *format_brief(double number)
{
    const char *unit = " kMGTPE";

    for (; number >= 999.5 && unit[1]; unit++)
        number /= 1000;
    if (*unit == ' ')
        return xasprintf("%.*f", number > 0 && number < 0.95, number);
    return xasprintf("%.*f%c", (number < 9.995) + (number < 99.95), number, *unit);
}

/* As the configuration writes it: 2h4m. */
static char *format_duration(json_int_t ms)
{
    static const struct {
        json_int_t ms;
        const char *name;
    } units[] = {{86400000, "d"}, {3600000, "h"}, {60000, "m"}, {1000, "s"}, {1, "ms"}};
    char text[64] = "0s";
    size_t used = 0;

    for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
        if (ms >= units[i].ms)
            used += snprintf(text + used, sizeof(text) - used, "%lld%s", ms / units[i].ms,
                             units[i].name);
        ms %= units[i].ms;
    }
    return xstrdup(text);
}

static char *format_scalar(const json_t *value, enum format format)
{
    json_int_t number = json_integer_value(value);

    if (json_is_string(value)) {
        char *text = xstrdup(json_string_value(value));

        make_printable(text);
        return text;
    }
    if (json_is_boolean(value))
        return xstrdup(json_is_true(value) ? "yes" : "no");
    if (json_is_number(value) && format == AS_BRIEF)
        return format_brief(json_number_value(value));
    if (json_is_real(value))
        return xasprintf("%.1f", json_real_value(value));
    if (!json_is_integer(value))
        return xstrdup("-");
    if (format == AS_BYTES)
        return format_bytes(number);
    if (format == AS_SECONDS && number >= 1000)
        return format_duration(number - number % 1000);
    return format >= AS_DURATION ? format_duration(number) : xasprintf("%lld", number);
}

char *format_value(const json_t *value, enum format format)
{
    char *text = format_scalar(json_is_array(value) ? json_array_get(value, 0) : value, format);

    for (size_t i = 1; i < json_array_size(value); i++) {
        char *item = format_scalar(json_array_get(value, i), format);
        char *joined = xasprintf("%s,%s", text, item);

        free(item);
        free(text);
        text = joined;
    }
    return text;
}

void print_line(FILE *out, const char *prefix, const char *text)
{
    if (!text)
        return;

    char *copy = xstrdup(text);

    make_printable(copy);
    fprintf(out, "%s%s\n", prefix, copy);
    free(copy);
}

void print_lines(FILE *out, const char *prefix, const json_t *texts)
{
    for (size_t i = 0; i < json_array_size(texts); i++)
        print_line(out, prefix, json_string_value(json_array_get(texts, i)));
}

void print_json(const json_t *value)
{
    char *text = json_dumps(value, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));

    puts(text ? text : "null");
    free(text);
}
