/* A backend's answer to an HTTP check. The verdict may not depend on how TCP has cut it up. */
#include <string.h>

#include "control/health/probe.h"
#include "fuzz.h"

/* An input begins with the size of the pieces, and the length of the text to expect. */
enum { PRELUDE = 2 };

static struct probe_result judge(const struct config_health *settings, const char *reply,
                                 size_t size, size_t piece)
{
    struct http_reader *reader = http_reader_create(settings);
    struct probe_result result = {0};
    bool over = false;

    for (size_t at = 0; at < size && !over; at += piece)
        over = http_read(reader, reply + at, piece < size - at ? piece : size - at, &result);
    REQUIRE(over || http_read(reader, "", 0, &result), "it reads on after the end");
    REQUIRE(result.outcome == OUTCOME_PASSED || result.outcome == OUTCOME_FAILED, "no verdict");
    http_reader_free(reader);
    return result;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < PRELUDE)
        return 0;

    char expected[] = "re\r\nady";
    const char *reply = (const char *)data + PRELUDE;
    const struct config_health settings = {.status = {&(struct port_range){200, 399}, 1},
                                           .expect = {expected, data[1] % sizeof(expected)}};
    struct probe_result whole = judge(&settings, reply, size - PRELUDE, size);
    struct probe_result cut = judge(&settings, reply, size - PRELUDE, data[0] + 1);

    REQUIRE(strcmp(whole.cause, cut.cause) == 0, "`%s` whole, `%s` cut", whole.cause, cut.cause);
    REQUIRE(whole.outcome == OUTCOME_FAILED || memcmp(reply, "HTTP/", strlen("HTTP/")) == 0,
            "what is not HTTP has passed");
    return 0;
}
