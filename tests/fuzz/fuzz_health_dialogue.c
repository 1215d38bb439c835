/* A backend's answer to a text, SMTP or DNS check. A stream's verdict may not depend on its cuts.
 */
#include <string.h>

#include "control/health/probe.h"
#include "fuzz.h"

/* An input begins with the kind of check, and the size of the pieces. */
enum { PRELUDE = 2 };

#define EXPECT(text) .expect = {text, sizeof(text) - 1}
static const struct config_health checks[] = {
    {.type = HEALTH_TCP, EXPECT("+PONG\r\n")},
    {.type = HEALTH_SMTP},
    {.type = HEALTH_DNS},
    {.type = HEALTH_DNS, .name = "a.example", EXPECT("192.0.2.7")},
    {.type = HEALTH_DNS, .name = "a.example", .record = QUERY_AAAA, EXPECT("2001:db8::7")},
    {.type = HEALTH_DNS, .name = "a.example", .record = QUERY_TXT, EXPECT("well")},
};

static struct probe_result judge_stream(const struct config_health *check, const char *reply,
                                        size_t size, size_t piece)
{
    __typeof__(text_read) *read = check->type == HEALTH_SMTP ? smtp_read : text_read;
    struct dialogue dialogue = {.settings = check};
    struct probe_result result = {0};
    bool over = false;

    for (size_t at = 0; at < size && !over; at += piece)
        over = read(&dialogue, reply + at, piece < size - at ? piece : size - at, &result);
    REQUIRE(over || read(&dialogue, "", 0, &result), "it reads on after the end");
    REQUIRE(result.outcome == OUTCOME_PASSED || result.outcome == OUTCOME_FAILED, "no verdict");
    dialogue_end(&dialogue);
    return result;
}

static void judge_datagram(const struct config_health *check, const char *reply, size_t size)
{
    struct dialogue dialogue = {.settings = check};
    struct probe_result result = {0};

    REQUIRE(dns_ask(&dialogue), "no query");
    memcpy(dialogue.request.data, "id", 2);

    bool over = dns_read(&dialogue, reply, size, &result);

    REQUIRE(over == (result.outcome != OUTCOME_PENDING), "it ends without a verdict");
    REQUIRE(!over || memcmp(reply, "id", 2) == 0, "another query's answer has counted");
    dialogue_end(&dialogue);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < PRELUDE)
        return 0;

    const struct config_health *check = &checks[data[0] % (sizeof(checks) / sizeof(*checks))];
    const char *reply = (const char *)data + PRELUDE;

    size -= PRELUDE;
    if (check->type == HEALTH_DNS) {
        judge_datagram(check, reply, size);
        return 0;
    }

    struct probe_result whole = judge_stream(check, reply, size, size);
    struct probe_result cut = judge_stream(check, reply, size, data[1] + 1);

    REQUIRE(strcmp(whole.cause, cut.cause) == 0, "`%s` whole, `%s` cut", whole.cause, cut.cause);
    REQUIRE(check->type != HEALTH_TCP ||
                (whole.outcome == OUTCOME_PASSED) ==
                    !!memmem(reply, size, check->expect.data, check->expect.size),
            "the text is missed, or imagined");
    return 0;
}
