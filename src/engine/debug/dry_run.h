/* A small engine that takes any worker's part for one packet, and leaves the worker as it was. */
#pragma once

#include "engine/handoff/message.h"

/* NULL if the socket is out of memory. */
struct engine *understudy_create(int socket);
void understudy_free(struct engine *understudy);

/* The rest run on the thread of `actual`. */

/* Takes on the worker's time, snapshot, keys, next random choices and lack of room. */
void understudy_take_part(struct engine *understudy, struct engine *actual);
/* Takes on the worker's place in the service's schedule and in its pool. */
void understudy_learn_service(struct engine *understudy, const struct service *service);
/* A copy of one of the worker's flows, which holds nothing at other workers. NULL if none fits. */
struct flow *understudy_copy_flow(struct engine *understudy, const struct flow *flow);

/* Answers an understudy's request as a real one would be answered, but grants nothing. */
void understudy_serve(struct engine *actual, unsigned from, struct message *request);
