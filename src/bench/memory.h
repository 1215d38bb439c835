/* What a scenario needs of the machine, and what weir has in use. */
#pragma once

#include "rig.h"

/* Before the start. Fails unless the planned rig fits, with so many bytes more beside it. */
bool memory_suffices(const struct rig *rig, size_t more);
/* All that is allocated for the workers, but their packet buffers. */
size_t memory_in_use(const struct rig *rig);

/* All that a flow or a packet can take, and must give back. */
struct holdings {
    struct {
        const char *what;
        uint64_t count;
    } items[11];
};

struct holdings holdings_of(const struct rig *rig);
/* Fails unless they are as they were. */
bool holdings_match(const struct rig *rig, const struct holdings *before);
