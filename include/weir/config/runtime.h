/*
 * What a running weir has found out or been told, and no file says. It is kept by id, so it
 * outlasts reloads. After changing a service's part, publish that with compile_update().
 */
#pragma once

#include "weir/policy/account.h"
#include "weir/policy/direct_checks.h"
#include "weir/policy/snapshot.h"

struct health_verdict {
    bool failed;      /* by its health check */
    bool passed;      /* it has passed a check at some time */
    bool unreachable; /* for a reason that may be weir's own, such as a link that is down */
};

/* What control/monitor/ejection.c has made of a backend's failures to take new flows. */
struct ejection {
    bool active;
    uint8_t doublings; /* of its next time out */
    uint16_t accepted; /* these two are the workers' counts when it last went out or came back */
    uint32_t streak;
    enum connect_failure cause;
    uint32_t count;
    uint64_t until_ms; /* by the engines' clock; once it is back, when that was */
};

struct backend_runtime {
    struct health_verdict verdict; /* counts only while it has a health check */
    enum drain drained;            /* by `backend drain`, where the configuration does not say so */
    struct ejection ejection;
};

struct service_runtime {
    bool under_attack; /* counts only under `synproxy: auto` */
};

/* A new id starts from zeroes, but a backend whose service has moved takes its state along. */
struct runtime {
    struct service_runtime services[SERVICE_IDS_MAX];
    struct backend_runtime backends[IDS_MAX];
    bool node_drained; /* by `node drain` */
    uint64_t now_ms;   /* the engines' clock, for slow starts; 0 while weir itself starts */
    /* Any update publishes these two. The compiler frees `gateways.silent`. */
    struct gateway_states gateways;
    struct fib *learned;
    struct direct_checks direct_checks; /* workers read these as they change */
};

bool gateway_states_equal(const struct gateway_states *a, const struct gateway_states *b);
