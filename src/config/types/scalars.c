/* Numbers, words and text. */
#include "scalars.h"

#include <ctype.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistr.h>

#include "config/yaml/unicode.h"

enum { NAME_MAX_BYTES = 128, PORT_NAME_MAX_BYTES = 32, BYTES_MAX = 1024 };

static const struct {
    const char *name;
    uint32_t ms;
} units[] = {{"d", 86400000}, {"h", 3600000}, {"m", 60000}, {"s", 1000}, {"ms", 1}};

static const char hex_prefix[] = "hex:";

bool number_parse(const char *text, uint32_t min, uint32_t max, uint32_t *number)
{
    uint64_t sum = 0;

    if (!isdigit((unsigned char)*text))
        return false;
    for (; *text && sum <= max; text++) {
        if (isdigit((unsigned char)*text))
            sum = sum * 10 + (*text - '0');
        else if (*text != '_')
            return false;
    }
    if (sum < min || sum > max)
        return false;
    *number = sum;
    return true;
}

bool parse_number(const struct scalar *scalar, void *value)
{
    const struct type *type = scalar->type;

    return number_parse(scalar->text, type->min, type->max, value) ||
           fail(scalar->error, "%s is not a whole number from %u to %u", quote(scalar->text).text,
                type->min, type->max);
}

char *format_number(const struct type *type, const struct config *config, const void *value)
{
    return xasprintf("%u", *(const uint32_t *)value);
}

static struct text duration_text(uint32_t ms)
{
    struct text out = {"0s"};
    char *end = out.text;

    for (size_t i = 0; i < ARRAY_SIZE(units); ms %= units[i++].ms) {
        if (ms >= units[i].ms)
            end += sprintf(end, "%u%s", ms / units[i].ms, units[i].name);
    }
    return out;
}

/* Takes one number and its unit off the text. Negative if they are not there. */
static double take_term(const char **text, bool may_be_bare)
{
    size_t digits = strspn(*text, "0123456789.");
    const char *unit = *text + digits + strspn(*text + digits, " ");
    size_t letters = strcspn(unit, "0123456789. ");
    char *end;
    double number = strtod(*text, &end);

    if (!digits || end != *text + digits)
        return -1;
    *text = unit + letters + strspn(unit + letters, " ");
    if (!*unit && may_be_bare)
        return number * 1000;
    for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
        if (strlen(units[i].name) == letters && !strncasecmp(unit, units[i].name, letters))
            return number * units[i].ms;
    }
    return -1;
}

bool parse_duration(const struct scalar *scalar, void *value)
{
    const struct type *type = scalar->type;
    const char *text = scalar->text;
    double ms = 0.5; /* so that truncation rounds */

    do {
        double term = take_term(&text, text == scalar->text);

        if (term < 0)
            return fail(scalar->error, "%s is not a duration such as 500ms, 30s, 15m or 2h4m",
                        quote(scalar->text).text);
        ms += term;
    } while (*text);
    if (ms < type->min || ms >= type->max + 1.0)
        return fail(scalar->error, "%s is not from %s to %s", quote(scalar->text).text,
                    duration_text(type->min).text, duration_text(type->max).text);
    *(uint32_t *)value = (uint32_t)ms;
    return true;
}

char *format_duration(const struct type *type, const struct config *config, const void *value)
{
    return xstrdup(duration_text(*(const uint32_t *)value).text);
}

bool flag_parse(const char *text, bool *flag)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};

    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        if (!strcasecmp(text, words[i])) {
            *flag = i % 2;
            return true;
        }
    }
    return false;
}

static bool parse_flag(const struct scalar *scalar, void *value)
{
    return flag_parse(scalar->text, value);
}

static char *format_flag(const struct type *type, const struct config *config, const void *value)
{
    return xstrdup(*(const bool *)value ? "true" : "false");
}

const struct type flag_type = SCALAR(bool, flag, .expects = "true or false");

/* YAML 1.1 tools rewrite `off` as `false`. */
static bool means_word(const char *text, const char *word)
{
    bool flag;

    return !strcasecmp(text, word) ||
           ((!strcmp(word, "off") || !strcmp(word, "none")) && flag_parse(text, &flag) && !flag);
}

bool parse_choice(const struct scalar *scalar, void *value)
{
    const char *const *words = scalar->type->words;
    struct guess guess = {.typed = scalar->text};
    struct error all = {""};

    for (uint32_t i = 0; words[i]; i++) {
        if (means_word(scalar->text, words[i])) {
            *(uint32_t *)value = i;
            return true;
        }
    }
    for (size_t i = 0; words[i]; i++) {
        fail_more(&all, "%s%s", !i ? "" : words[i + 1] ? ", " : " or ", words[i]);
        guess_consider(&guess, words[i]);
    }
    return fail(scalar->error, "%s is not %s%s", quote(scalar->text).text, all.text,
                guess_text(&guess).text);
}

char *format_choice(const struct type *type, const struct config *config, const void *value)
{
    return xstrdup(type->words[*(const uint32_t *)value]);
}

char *format_string(const struct type *type, const struct config *config, const void *value)
{
    const char *text = *(char *const *)value;

    return xstrdup(text ? text : "");
}

void retain_string(void *value)
{
    char **text = value;

    if (*text)
        *text = xstrdup(*text);
}

void release_string(void *value)
{
    free(*(char **)value);
}

/* Stores even what it refuses, so that a port or pool with a bad name still has one. */
bool parse_text(const struct scalar *scalar, void *value)
{
    *(char **)value = xstrdup(scalar->text);
    if (!scalar->size)
        return fail(scalar->error, "the text is empty");
    if (scalar->size > scalar->type->max)
        return fail(scalar->error, "%s is longer than the limit of %u bytes",
                    quote(scalar->text).text, scalar->type->max);
    for (const char *at = scalar->text; *at;)
        if (!is_visible(utf8_next(&at)))
            return fail(scalar->error, "%s holds a character that cannot be shown",
                        quote(scalar->text).text);
    return true;
}

const struct type name_type = STRING(parse_text, .max = NAME_MAX_BYTES);

static bool is_plain_name(const char *text)
{
    if (!isalnum((unsigned char)*text))
        return false;
    while (isalnum((unsigned char)*text) || (*text && strchr("-_.", *text)))
        text++;
    return !*text;
}

bool is_interface_name(const char *text)
{
    return is_plain_name(text) && strlen(text) < IFNAMSIZ;
}

/* A port's name becomes part of a file's and an interface's. */
static bool parse_port_name(const struct scalar *scalar, void *value)
{
    if (!parse_text(scalar, value))
        return false;
    if (!strcmp(scalar->text, "auto"))
        return fail(scalar->error, "the name \"auto\" is kept for weir replay --in auto=FILE");
    return is_plain_name(scalar->text);
}

const struct type port_name_type =
    STRING(parse_port_name, .max = PORT_NAME_MAX_BYTES,
           .expects = "a port's name: letters and digits, then also - _ and .");

static bool hex_parse(const char *text, struct bytes *bytes)
{
    for (bytes->size = 0; *(text += strspn(text, " ")); text += 2) {
        if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]))
            return false;
        bytes->data[bytes->size++] = (char)strtoul((char[]){text[0], text[1], 0}, NULL, 16);
    }
    bytes->data[bytes->size] = '\0';
    return true;
}

static bool parse_bytes(const struct scalar *scalar, void *value)
{
    struct bytes *bytes = value;

    *bytes = (struct bytes){xmemdup(scalar->text, scalar->size + 1, 1), scalar->size};
    if (!strncasecmp(scalar->text, hex_prefix, strlen(hex_prefix)) &&
        !hex_parse(scalar->text + strlen(hex_prefix), bytes))
        return false;
    return bytes->size <= BYTES_MAX ||
           fail(scalar->error, "longer than the limit of %d bytes", BYTES_MAX);
}

static char *format_bytes(const struct type *type, const struct config *config, const void *value)
{
    const struct bytes *bytes = value;
    bool is_text = !bytes->size || strncasecmp(bytes->data, hex_prefix, strlen(hex_prefix)) != 0;

    for (size_t i = 0; i < bytes->size; i++)
        is_text &=
            !iscntrl((unsigned char)bytes->data[i]) || isspace((unsigned char)bytes->data[i]);
    if (is_text && !u8_check((const uint8_t *)bytes->data, bytes->size))
        return xstrdup(bytes->size ? bytes->data : "");

    char *text = xcalloc(sizeof(hex_prefix) + 2 * bytes->size, 1);
    char *end = stpcpy(text, hex_prefix);

    for (size_t i = 0; i < bytes->size; i++)
        end += sprintf(end, "%02x", (unsigned char)bytes->data[i]);
    return text;
}

static void retain_bytes(void *value)
{
    struct bytes *bytes = value;

    if (bytes->data)
        bytes->data = xmemdup(bytes->data, bytes->size + 1, 1);
}

static void release_bytes(void *value)
{
    free(((struct bytes *)value)->data);
}

const struct type bytes_type =
    SCALAR(struct bytes, bytes, .binary = true, .retain = retain_bytes, .release = release_bytes,
           .expects = "\"hex:\" and pairs of hexadecimal digits");
