/* Health checks of backends, over the kernel's sockets and on the control core's event loop. */
#pragma once

#include <event2/event.h>

#include "verdict.h"

struct paths;
struct health;

typedef void verdict_callback(void *context, const uint32_t *service_ids, size_t count);

/*
 * Soon after verdicts have changed, they are written to `runtime` and `changed` runs. Without
 * `paths`, every failure counts against its backend. Raises the limit on descriptors and ignores
 * SIGPIPE.
 */
struct health *health_create(struct event_base *base, struct runtime *runtime, struct paths *paths,
                             verdict_callback *changed, void *context);
void health_free(struct health *health);

/*
 * After every publication; the snapshot stays valid until the next call. A backend that remains
 * keeps its status. A new one is checked at once, and goes on from its verdict in `runtime`.
 */
void health_follow(struct health *health, const struct config *config,
                   const struct snapshot *snapshot);
/* After a path has come or gone. */
void health_review_paths(struct health *health);
/* Runs `changed` now, if it is due soon. */
void health_flush(struct health *health);

/* By the backend's id. NULL if it is not checked. */
const struct health_status *health_of(const struct health *health, uint32_t backend);
/* Whether the backend's check makes a TCP connection to that port. */
bool health_connects_to(const struct health *health, uint32_t backend, uint16_t port);
