/* Whether each backend works, by all that weir knows: since when, why not, and how often it fell.
 */
#pragma once

#include "control/state/running.h"
#include "verdict.h"

/* X(id, name). From BACKEND_DOWN on it does not work, and the first that applies is its state. */
#define BACKEND_STATES(X)                 \
    X(UP, "up")                           \
    X(UNCHECKED, "unchecked")             \
    X(PENDING, "pending")                 \
    X(DOWN, "down")                       \
    X(UNREACHABLE, "unreachable")         \
    X(NO_RETURN_ROUTE, "no-return-route") \
    X(EJECTED, "ejected")                 \
    X(FAILING, "failing")

enum backend_state {
#define X(id, name) BACKEND_##id,
    BACKEND_STATES(X)
#undef X
};

struct backend_report {
    bool works;
    const char *state;
    const char *cause; /* NULL while it works */
    uint64_t since_ms; /* since 1970, that it has worked or not; zero if it always has */
    uint64_t downs, downs_last_hour;
};

/* These take the id of a backend that the configuration has. */
struct backend_report backend_report(const struct running *running, uint32_t id);
/* What its flows have shown. BACKEND_UP takes that back. */
void history_set_finding(struct running *running, uint32_t id, enum backend_state finding,
                         const char *cause);

/* Needs the health checks. From then on it follows every commit. */
void history_start(struct running *running);
