/* Checks that exchange text over TCP: `send` and `expect`, and SMTP's greeting. */
#include <event2/buffer.h>
#include <stdlib.h>
#include <string.h>

#include "weir/base/alloc.h"

#include "probe.h"

enum { REPLY_MAX = 1 << 20, SMTP_LINE_MAX = 4096, SMTP_CODE_SIZE = 3 };

enum smtp_step { SMTP_GREETING, SMTP_HELO, SMTP_QUIT };

void dialogue_say(struct dialogue *dialogue, const void *data, size_t size)
{
    free(dialogue->request.data);
    dialogue->request = (struct bytes){xmemdup(data, size, 1), size};
    dialogue->sent = 0;
}

void dialogue_end(struct dialogue *dialogue)
{
    free(dialogue->request.data);
    if (dialogue->input)
        evbuffer_free(dialogue->input);
}

static void hear(struct dialogue *dialogue, const char *data, size_t size)
{
    if (!dialogue->input)
        dialogue->input = evbuffer_new();
    evbuffer_add(dialogue->input, data, size);
    dialogue->received += size;
}

bool text_read(struct dialogue *dialogue, const char *data, size_t size,
               struct probe_result *result)
{
    const struct bytes *expect = &dialogue->settings->expect;

    hear(dialogue, data, size);
    if (!dialogue->received)
        return probe_conclude(result, OUTCOME_FAILED, "closed before a reply");
    if (!expect->size ||
        evbuffer_search(dialogue->input, expect->data, expect->size, NULL).pos >= 0)
        return probe_conclude(result, OUTCOME_PASSED, "passed");

    size_t kept = evbuffer_get_length(dialogue->input);

    if (kept > expect->size)
        evbuffer_drain(dialogue->input, kept - expect->size);
    return (!size || dialogue->received >= REPLY_MAX) &&
           probe_conclude(result, OUTCOME_FAILED, LACKS_TEXT);
}

static void smtp_say(struct dialogue *dialogue, const char *verb, const char *argument)
{
    char *line = xasprintf("%s%s\r\n", verb, argument);

    dialogue_say(dialogue, line, strlen(line));
    dialogue->step++;
    free(line);
}

/* RFC 5321, 4.2: every line of a reply starts with its code, and all but the last then have `-`. */
static bool smtp_take_line(struct dialogue *dialogue, const char *line, struct probe_result *result)
{
    static const char *const codes[] = {[SMTP_GREETING] = "220", [SMTP_HELO] = "250"};
    const char *host = dialogue->settings->host;

    if (dialogue->step == SMTP_QUIT)
        return true;
    if (strspn(line, "0123456789") != SMTP_CODE_SIZE || !strchr(" -", line[SMTP_CODE_SIZE]))
        return probe_conclude(result, OUTCOME_FAILED, "the reply is not SMTP");
    if (strncmp(line, codes[dialogue->step], SMTP_CODE_SIZE) != 0)
        return probe_conclude(result, OUTCOME_FAILED, "SMTP status %.3s %s", line,
                              dialogue->step == SMTP_HELO ? "after HELO" : "in the greeting");
    if (line[SMTP_CODE_SIZE] == '-')
        return false;
    if (dialogue->step == SMTP_GREETING) {
        smtp_say(dialogue, "HELO ", host ? host : "weir.invalid");
        return false;
    }
    /* The rest only spares the server's log a lost connection. */
    probe_conclude(result, OUTCOME_PASSED, "passed");
    smtp_say(dialogue, "QUIT", "");
    return false;
}

bool smtp_read(struct dialogue *dialogue, const char *data, size_t size,
               struct probe_result *result)
{
    hear(dialogue, data, size);
    for (;;) {
        size_t before = evbuffer_get_length(dialogue->input);
        char *line = evbuffer_readln(dialogue->input, NULL, EVBUFFER_EOL_CRLF);
        size_t length = before - (line ? evbuffer_get_length(dialogue->input) : 0);
        bool over = length > SMTP_LINE_MAX
                        ? probe_conclude(result, OUTCOME_FAILED, "the reply is not SMTP")
                        : line && smtp_take_line(dialogue, line, result);
        bool more = line;

        free(line);
        if (over)
            return true;
        if (!more)
            break;
    }
    if (dialogue->received >= REPLY_MAX)
        return probe_conclude(result, OUTCOME_FAILED, "the reply is over 1 MiB");
    return !size && probe_conclude(result, OUTCOME_FAILED, "closed before a reply");
}
