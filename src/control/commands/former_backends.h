/* What is left of the backends that a service no longer lists, and waiting for its end. */
#pragma once

#include "drain.h"

enum { FORMER_POLL_MS = 100 };

struct former_backends {
    uint64_t open;
    uint64_t serving; /* those that stand in for a name's addresses */
};

struct former_backends former_backends_of(const struct running *running, const char *service);
json_t *former_backends_json(struct former_backends former);
/* Raises `former` to what a peer has said so. Takes NULL too. */
void former_backends_from_json(const json_t *result, struct former_backends *former);

/* Answers with the call's `partial`, or refuses it, or leaves it to wait on. */
void former_backends_judge(struct call *call, const struct drain_wait *wait,
                           struct former_backends former);
