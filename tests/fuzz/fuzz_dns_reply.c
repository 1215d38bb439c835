/* A resolver's reply. The hosts that it names are asked for next, so they must be plain text. */
#include <string.h>

#include "control/dns/reply.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reply reply;
    bool sound = reply_parse(data, size, &reply);

    for (size_t i = 0; sound && i < reply.targets.count; i++) {
        REQUIRE(reply.targets.items[i].port && reply.ttl <= INT32_MAX, "no port, or no TTL");
        for (const char *at = reply.targets.items[i].host; *at; at++)
            REQUIRE(*at > ' ' && *at < 0x7f, "a host has the byte %d", *at);
    }
    reply_free(&reply);
    return 0;
}
