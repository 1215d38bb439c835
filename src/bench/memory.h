/* What a scenario needs of the machine, and what weir has in use. */
#pragma once

#include "testbed.h"

/* Before the start. Fails unless the planned testbed fits, with so many bytes more beside it. */
bool memory_suffices(const struct testbed *testbed, size_t more);
/* All that is allocated for the workers, but their packet buffers. */
size_t memory_in_use(const struct testbed *testbed);

/* All that a flow or a packet can take, and must give back. */
struct resource_usage {
    struct {
        const char *what;
        uint64_t count;
    } items[11];
};

struct resource_usage resource_usage_of(const struct testbed *testbed);
/* Fails unless they are as they were. */
bool resource_usage_matches(const struct testbed *testbed, const struct resource_usage *before);
