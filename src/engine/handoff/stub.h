/* A stub reserves a tuple at its owner for a flow that another worker keeps, and names that one. */
#pragma once

#include "message.h"

enum { WORKER_NONE = WORKERS_MAX };

unsigned stub_worker(const struct engine *engine, const struct tuple *tuple);
enum drop stub_claim(struct engine *engine, unsigned from, struct message *request);
/* At the worker that a stub names. DROP_NONE if no flow holds the tuple there any more. */
enum drop stub_evict(struct engine *engine, const struct message *request);
void stub_unclaim(struct engine *engine, unsigned from, const struct message *notice);
