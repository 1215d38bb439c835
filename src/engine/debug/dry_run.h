/* A small engine that takes any worker's part for one packet, and leaves the worker as it was. */
#pragma once

#include "engine/handoff/message.h"

/* NULL if the socket is out of memory. */
struct engine *dry_run_create(int socket);
void dry_run_free(struct engine *dry_run);

/* The rest run on the thread of `actual`. */

/* Takes on the worker's time, snapshot, keys, next random choices and lack of room. */
void dry_run_take_part(struct engine *dry_run, struct engine *live);
/* Takes on the worker's place in the service's schedule and in its pool. */
void dry_run_learn_service(struct engine *dry_run, const struct service *service);
/* A copy of one of the worker's flows, which holds nothing at other workers. NULL if none fits. */
struct flow *dry_run_copy_flow(struct engine *dry_run, const struct flow *flow);

/* Answers a dry-run engine's request as a real one would be answered, but grants nothing. */
void dry_run_serve(struct engine *live, unsigned from, struct message *request);
