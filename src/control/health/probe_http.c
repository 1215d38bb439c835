/*
 * Writes an HTTP check's request, and judges the response. libcurl refuses sloppy replies that must
 * pass, and libevent's client opens its own sockets and does not say why one failed.
 */
#include <ctype.h>
#include <event2/buffer.h>
#include <stdlib.h>
#include <string.h>

#include "weir/base/alloc.h"

#include "probe.h"

enum { HTTP_LINE_MAX = 16 << 10, HTTP_RESPONSE_MAX = 1 << 20 };

#define UNTIL_CLOSE UINT64_MAX

enum http_part { PART_STATUS, PART_HEADERS, PART_CHUNK_SIZE, PART_BODY, PART_NONE };

struct http_reader {
    const struct config_health *settings;
    struct evbuffer *input;
    struct evbuffer *body; /* only so much of its end as a match could still start in */
    enum http_part part;
    unsigned status;
    bool chunked;
    uint64_t left; /* of the body or the chunk */
    size_t received;
};

char *http_request(const struct config_health *settings, const struct endpoint *target)
{
    struct text address = endpoint_text(&target->addr, target->port);

    return xasprintf("GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: weir/" WEIR_VERSION "\r\n"
                     "Accept: */*\r\nConnection: close\r\n\r\n",
                     settings->path, settings->host ? settings->host : address.text);
}

struct http_reader *http_reader_create(const struct config_health *settings)
{
    struct http_reader reader = {
        .settings = settings, .input = evbuffer_new(), .body = evbuffer_new()};

    return xmemdup(&reader, 1, sizeof(reader));
}

void http_reader_free(struct http_reader *reader)
{
    if (!reader)
        return;
    evbuffer_free(reader->input);
    evbuffer_free(reader->body);
    free(reader);
}

static void give_up(struct http_reader *reader, struct probe_result *result, const char *cause)
{
    reader->part = PART_NONE;
    probe_conclude(result, OUTCOME_FAILED, "%s", cause);
}

static void end_body(struct http_reader *reader, struct probe_result *result)
{
    give_up(reader, result, "the body lacks the expected text");
}

static bool parse_count(const char *text, int base, uint64_t *count)
{
    char *end;

    text += strspn(text, " \t");
    *count = strtoull(text, &end, base);
    return isxdigit((unsigned char)*text) && end != text && strchr(" \t;,", *end) &&
           *count != UNTIL_CLOSE;
}

static void read_status(struct http_reader *reader, const char *line, struct probe_result *result)
{
    const char *space = strchr(line, ' ');
    uint64_t status;

    if (strncmp(line, "HTTP/", 5) != 0 || !space || !parse_count(space, 10, &status) ||
        status < 100 || status > 999) {
        give_up(reader, result, "the reply is not HTTP");
        return;
    }
    reader->status = status;
    reader->chunked = false;
    reader->left = UNTIL_CLOSE;
    reader->part = PART_HEADERS;
}

static bool status_passes(const struct config_health *settings, unsigned status)
{
    for (size_t i = 0; i < settings->status.count; i++)
        if (status >= settings->status.items[i].first && status <= settings->status.items[i].last)
            return true;
    return false;
}

static void end_headers(struct http_reader *reader, struct probe_result *result)
{
    if (reader->status < 200 && reader->status != 101) {
        reader->part = PART_STATUS;
        return;
    }
    if (!status_passes(reader->settings, reader->status))
        probe_conclude(result, OUTCOME_FAILED, "HTTP status %u", reader->status);
    else if (!reader->settings->expect.size)
        probe_conclude(result, OUTCOME_PASSED, "passed");
    reader->part = reader->chunked ? PART_CHUNK_SIZE : PART_BODY;
    if (reader->status == 204 || reader->status == 304 || (!reader->chunked && !reader->left))
        end_body(reader, result);
}

static const char *header_value(const char *line, const char *name)
{
    return strncasecmp(line, name, strlen(name)) == 0 ? line + strlen(name) : NULL;
}

static void read_header(struct http_reader *reader, const char *line, struct probe_result *result)
{
    const char *length = header_value(line, "Content-Length:");
    const char *encoding = header_value(line, "Transfer-Encoding:");

    if (!*line)
        end_headers(reader, result);
    else if (encoding)
        reader->chunked = strcasestr(encoding, "chunked");
    else if (length && !parse_count(length, 10, &reader->left))
        give_up(reader, result, "malformed Content-Length");
}

static void read_chunk_size(struct http_reader *reader, const char *line,
                            struct probe_result *result)
{
    /* The line end that follows a chunk's data. */
    if (!*line)
        return;
    reader->part = PART_BODY;
    if (!parse_count(line, 16, &reader->left))
        give_up(reader, result, "malformed chunk");
    else if (!reader->left)
        end_body(reader, result);
}

/* These two return false when they need more input. */
static bool read_line(struct http_reader *reader, struct probe_result *result)
{
    static void (*const readers[])(struct http_reader *, const char *, struct probe_result *) = {
        [PART_STATUS] = read_status,
        [PART_HEADERS] = read_header,
        [PART_CHUNK_SIZE] = read_chunk_size,
    };
    size_t before = evbuffer_get_length(reader->input);
    char *line = evbuffer_readln(reader->input, NULL, EVBUFFER_EOL_CRLF);
    bool too_long = before - (line ? evbuffer_get_length(reader->input) : 0) > HTTP_LINE_MAX;

    if (too_long)
        give_up(reader, result, "a line of the response is over 16 KiB");
    if (too_long || !line) {
        free(line);
        return false;
    }
    readers[reader->part](reader, line, result);
    free(line);
    return true;
}

static bool read_body(struct http_reader *reader, struct probe_result *result)
{
    const struct bytes *expect = &reader->settings->expect;
    size_t size = evbuffer_get_length(reader->input);

    if (size > reader->left)
        size = reader->left;
    evbuffer_remove_buffer(reader->input, reader->body, size);
    reader->left -= size;

    size_t kept = evbuffer_get_length(reader->body);

    if (expect->size && evbuffer_search(reader->body, expect->data, expect->size, NULL).pos >= 0)
        probe_conclude(result, OUTCOME_PASSED, "passed");
    if (kept > expect->size)
        evbuffer_drain(reader->body, kept - expect->size);
    if (!reader->left && reader->chunked)
        reader->part = PART_CHUNK_SIZE;
    else if (!reader->left)
        end_body(reader, result);
    return !reader->left;
}

bool http_read(struct http_reader *reader, const char *data, size_t size,
               struct probe_result *result)
{
    evbuffer_add(reader->input, data, size);
    reader->received += size;
    for (bool more = true; more && reader->part != PART_NONE;)
        more = reader->part == PART_BODY ? read_body(reader, result) : read_line(reader, result);
    if (!size && reader->part <= PART_HEADERS)
        give_up(reader, result, "closed before a response");
    else if (!size)
        end_body(reader, result);
    else if (reader->received >= HTTP_RESPONSE_MAX)
        give_up(reader, result, "the first MiB of the response lacks the expected text");
    return reader->part == PART_NONE;
}
