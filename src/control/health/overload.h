/* When weir itself was too slow or too full to carry a health check. */
#pragma once

#include "weir/io/dataplane.h"

struct period {
    uint64_t from_ms, until_ms;
};

/* Starts as all zero. */
struct overload {
    uint64_t sampled_ms, counted_ms;
    uint64_t turns[WORKERS_MAX], host_turns;
    struct period stall; /* the latest, of any thread that a check passes through */
    struct loss {
        uint64_t passed, lost;
        struct period period;
    } engines, devices[DEVICES_MAX];
};

/* Call it about ten times a second. */
void overload_sample(struct overload *overload, struct dataplane *dataplane, unsigned devices,
                     uint64_t now_ms);
/* Whether it took up much of the time since `since_ms`, for packets through the device. */
bool overload_spoiled(const struct overload *overload, unsigned device, uint64_t since_ms,
                      uint64_t now_ms);
