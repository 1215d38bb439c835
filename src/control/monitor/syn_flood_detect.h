/* When `synproxy: auto` turns on and off. Time is an argument. */
#pragma once

#include "weir/base/error.h"
#include "weir/policy/options.h"

enum {
    SYN_FLOOD_SAMPLE_MS = 100, /* how often a service should be looked at */
    SYN_FLOOD_WINDOW = 1000 / SYN_FLOOD_SAMPLE_MS,
    SYN_FLOOD_CALM_MS = 5000,
};

struct syn_flood_sample {
    uint64_t now_ms;
    uint64_t syns; /* since the service began */
    uint64_t half_open;
    uint64_t open_flows, flow_capacity; /* of the whole table */
};

/* Starts zeroed. */
struct syn_flood_detector {
    struct {
        uint64_t at_ms, syns;
    } history[SYN_FLOOD_WINDOW];
    uint64_t samples;
    uint64_t busy_at_ms; /* when a measure was last above half its threshold */
};

/* Whether the service is under attack now. If that differs from `was`, says why. */
bool syn_flood_detect(struct syn_flood_detector *detector,
                      const struct synproxy_thresholds *thresholds,
                      const struct syn_flood_sample *sample, bool was, struct error *cause);
