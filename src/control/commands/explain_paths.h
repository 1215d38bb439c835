/* Whether the paths of an explained packet and of its reply work: routes, links and next hops. */
#pragma once

#include "weir/engine/explain.h"

#include "handlers.h"

/* Null, or the neighbor that the path leads to first. */
json_t *next_hop_json(const struct snapshot *snapshot, const struct explained_path *path);

/* Takes the answer so far, and gives the call the whole one once the next hops have been asked. */
void explain_paths_begin(struct running *running, struct call *call,
                         const struct explanation *explanation, json_t *answer);
/* For each later run of the call. */
void explain_paths_resume(struct running *running, struct call *call);
