#include "text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "unicode.h"

enum { REPLACEMENT = 0xfffd, END_OF_FILE_MARK = 0x1a };

enum encoding { UTF_8, UTF_16_LE, UTF_16_BE };

struct decoder {
    const char *at, *end;
    enum encoding encoding;
};

/* What has been written so far, and what that says about the next character. */
struct cleaner {
    char *text;
    size_t size, line_start;
    struct place place;
    uint32_t open_quote; /* or 0 */
    uint32_t previous;
};

char *file_read(const char *path, size_t *size, struct report *report)
{
    FILE *file = fopen(path, "re");

    if (!file) {
        report_error(report, (struct place){0}, "cannot open the file: %s", strerror(errno));
        return NULL;
    }

    char *bytes = NULL;
    size_t room = 0;

    /* Reads one byte past the limit, which shows an excess, and leaves a zero after the last. */
    for (*size = 0; *size == room && room <= FILE_SIZE_MAX;) {
        room = MIN(2 * room + BUFSIZ, FILE_SIZE_MAX + 1);
        bytes = xreallocarray(bytes, room + 1, 1);
        *size += fread(bytes + *size, 1, room - *size, file);
        bytes[*size] = '\0';
    }
    if (ferror(file)) {
        report_error(report, (struct place){0}, "cannot read the file: %s", strerror(errno));
        free(bytes);
        bytes = NULL;
    }
    fclose(file);
    return bytes;
}

/* A file starts with a byte order mark or with ASCII, whose high byte in UTF-16 is zero. */
static enum encoding detect_encoding(const char *bytes, size_t size)
{
    if (size < 2)
        return UTF_8;
    if (!memcmp(bytes, "\xff\xfe", 2) || (bytes[0] && !bytes[1]))
        return UTF_16_LE;
    return !memcmp(bytes, "\xfe\xff", 2) || (!bytes[0] && bytes[1]) ? UTF_16_BE : UTF_8;
}

static uint32_t next_unit(struct decoder *decoder)
{
    const uint8_t *bytes = (const uint8_t *)decoder->at;

    decoder->at += 2;
    return decoder->encoding == UTF_16_LE ? bytes[0] | bytes[1] << 8 : bytes[0] << 8 | bytes[1];
}

static uint32_t next_point(struct decoder *decoder)
{
    if (decoder->encoding == UTF_8)
        return utf8_next(&decoder->at);

    uint32_t high = next_unit(decoder);

    if (!is_surrogate(high))
        return high;

    uint32_t low = next_unit(decoder);

    if (high < 0xdc00 && low >= 0xdc00 && is_surrogate(low))
        return 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff));
    decoder->at -= 2;
    return REPLACEMENT;
}

/* A guess that is good enough to tell whether an odd space was meant as part of a value. */
static void track_quotes(struct cleaner *cleaner, uint32_t point)
{
    if (cleaner->open_quote) {
        if (point == cleaner->open_quote && cleaner->previous != '\\')
            cleaner->open_quote = 0;
    } else if (point == '"' || point == '\'') {
        if (cleaner->previous < 0x80 && strchr(" \t\r\n[{,:'", (int)cleaner->previous))
            cleaner->open_quote = point;
    }
}

/* YAML refuses a tab even before a comment or on a blank line, where it can mean nothing. */
static void blank_idle_tabs(struct cleaner *cleaner)
{
    char *line = cleaner->text + cleaner->line_start;

    cleaner->text[cleaner->size] = '\0';

    size_t indent = strspn(line, " \t");

    if (!line[indent] || line[indent] == '#')
        memset(line, ' ', indent);
}

static void end_line(struct cleaner *cleaner)
{
    blank_idle_tabs(cleaner);
    cleaner->text[cleaner->size++] = '\n';
    cleaner->line_start = cleaner->size;
    cleaner->place = (struct place){cleaner->place.line + 1, 1};
    cleaner->open_quote = 0;
}

static bool clean(struct cleaner *cleaner, uint32_t point)
{
    if (!cleaner->open_quote && has_no_width(point))
        return true;
    if (point == '\f' || upsets_yaml(point) || (!cleaner->open_quote && is_odd_space(point)))
        point = ' ';
    if (point == '\r' || point == '\n') {
        if (point == '\r' || cleaner->previous != '\r')
            end_line(cleaner);
    } else if (point < ' ' && point != '\t') {
        return false;
    } else {
        track_quotes(cleaner, point);
        cleaner->size += utf8_put(cleaner->text + cleaner->size, point);
        cleaner->place.column++;
    }
    cleaner->previous = point;
    return true;
}

static bool clean_all(struct decoder *decoder, struct cleaner *cleaner, struct report *report)
{
    while (decoder->at < decoder->end) {
        uint32_t point = next_point(decoder);

        if (point == END_OF_FILE_MARK && decoder->at >= decoder->end)
            break;
        if (!clean(cleaner, point))
            return report_error(report, cleaner->place,
                                "control character 0x%02x: this is not text in UTF-8 or UTF-16",
                                point);
    }
    blank_idle_tabs(cleaner);
    return true;
}

char *text_decode(const char *bytes, size_t size, struct report *report)
{
    if (size > FILE_SIZE_MAX) {
        report_error(report, ((struct place){1, 1}), "the file is larger than the limit of %d MiB",
                     FILE_SIZE_MAX >> 20);
        return NULL;
    }

    /* Zeroes after the end let a character be read without counting what is left. */
    char *padded = memcpy(xcalloc(size + 4, 1), bytes, size);
    struct decoder decoder = {padded, padded + size, detect_encoding(bytes, size)};
    struct cleaner cleaner = {.text = xcalloc(size + 1, 3), .place = {1, 1}};
    bool cleaned = clean_all(&decoder, &cleaner, report);

    free(padded);
    if (cleaned)
        return xreallocarray(cleaner.text, cleaner.size + 1, 1);
    free(cleaner.text);
    return NULL;
}
