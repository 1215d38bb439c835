/* What a resolver's reply says of addresses and services. */
#pragma once

#include <stddef.h>

#include "weir/base/list.h"
#include "weir/net/address.h"

struct srv_target {
    char *host; /* in lower case, without the final dot */
    uint16_t port, priority, weight;
};

/* An address from the additional section. */
struct glue {
    char *host;
    struct addr addr;
};

struct reply {
    uint32_t ttl; /* the least of all its records, aliases included */
    LIST(struct addr) addresses;
    LIST(struct srv_target) targets;
    LIST(struct glue) glue;
};

/* False if it is malformed. Free the reply either way. */
bool reply_parse(const uint8_t *bytes, size_t size, struct reply *reply);
void reply_free(struct reply *reply);
