/* What each command does. */
#pragma once

#include "weir/engine/inspect.h"

#include "control/rpc/call.h"
#include "reload.h"

typedef void handler(struct running *running, struct call *call);

#define X(id, ...) handler handle_##id;
COMMANDS(X)
#undef X

/* Runs the handler of its command, on this node alone. */
handler handle_here;
/* Likewise, and on the peers too where it is meant for them. A server gives it `running`. */
void handle_call(void *context, struct call *call);

/* These refuse the call when there is no such thing. */
bool call_find_service(const struct config *config, struct call *call, const char *name,
                       size_t *index);
bool call_find_rule(const struct config *config, struct call *call, const char *name,
                    size_t *index);
/* By the call's `service` and `address`. */
bool call_find_backend(const struct running *running, struct call *call, uint32_t *id);

static inline bool call_is_dry(const struct call *call)
{
    return call_flag(call, "dry_run");
}

/* Answers with the report's changes under `key`, or with its cause if not `done`. Frees it. */
void answer_with_report(struct call *call, bool done, const char *key,
                        struct change_report *report);
/* Takes the draft, and commits it unless the call has an error. What it removes is ended. */
void answer_with_commit(struct running *running, struct call *call, struct config *draft);

/* For a path of the snapshot's, and an address that it leads to. */
json_t *route_json(const struct snapshot *snapshot, const struct route *route,
                   const struct addr *dst);
json_t *neighbor_json(const struct snapshot *snapshot, const struct neighbor_view *neighbor);

/* Whether the backend works, since when, why not, and how often it has not. */
void json_add_backend_state(json_t *object, const struct running *running, uint32_t id);
void json_add_full_addresses(json_t *list, const struct running *running, const struct pool *pool);
