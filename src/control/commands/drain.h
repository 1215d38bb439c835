/* How far a backend's drain has come, and waiting for its end. */
#pragma once

#include "control/rpc/call.h"
#include "control/state/running.h"

enum { DRAIN_POLL_MS = 20 };

struct drain_wait {
    const char *silent_peer; /* or NULL; its flows cannot be seen to end */
    struct endpoint backend; /* not its id, which a reload may take away or change */
    uint64_t deadline_ms;
    bool waits;
};

struct drain_look {
    bool draining; /* or it has been removed */
    uint64_t open;
    uint64_t clients; /* that it keeps */
};

static inline bool drain_is_over(struct drain_look look)
{
    return !look.open && !look.clients;
}

struct drain_look drain_look(struct running *running, const char *service,
                             const struct endpoint *backend);
json_t *drain_json(struct drain_look look);
/* For `backend.drain` and its like. */
json_t *drain_params(const char *service, const struct endpoint *backend, enum drain drain);
enum drain drain_asked_for(const struct call *call);

/* Reads `wait`, or rejects the call. */
bool drain_read_wait(struct call *call, struct drain_wait *wait);
/* Answers with the call's `partial` and the open flows, or refuses it, or leaves it to wait on. */
void drain_judge(struct call *call, const struct drain_wait *wait, struct drain_look look);
