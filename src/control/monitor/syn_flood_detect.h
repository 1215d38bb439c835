/* When `synproxy: auto` turns on and off. Time is an argument. */
#pragma once

#include "weir/base/error.h"
#include "weir/policy/options.h"

enum {
    ATTACK_SAMPLE_MS = 100, /* how often a service should be looked at */
    ATTACK_WINDOW = 1000 / ATTACK_SAMPLE_MS,
    ATTACK_CALM_MS = 5000,
};

struct attack_sample {
    uint64_t now_ms;
    uint64_t syns; /* since the service began */
    uint64_t half_open;
    uint64_t open_flows, flow_capacity; /* of the whole table */
};

/* Starts zeroed. */
struct attack_watch {
    struct {
        uint64_t at_ms, syns;
    } history[ATTACK_WINDOW];
    uint64_t samples;
    uint64_t busy_at_ms; /* when a measure was last above half its threshold */
};

/* Whether the service is under attack now. If that differs from `was`, says why. */
bool attack_judge(struct attack_watch *watch, const struct synproxy_thresholds *thresholds,
                  const struct attack_sample *sample, bool was, struct error *cause);
