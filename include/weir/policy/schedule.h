/* The four weighted schedulers. */
#pragma once

#include "weir/net/tuple.h"
#include "weir/policy/account.h"
#include "weir/policy/snapshot.h"

enum { SERVICE_BACKENDS_MAX = UINT16_MAX };

/*
 * Prepares a schedule over the service's eligible backends, or shares `previous` (which may be
 * NULL) if it would come out the same. The hashing schedulers depend on neither the order of the
 * backends nor a secret, so restarts and other nodes agree.
 */
struct schedule *schedule_build(const struct service *service, const struct id_status *statuses,
                                struct schedule *previous);
void schedule_share(struct schedule *schedule);
void schedule_release(struct schedule *schedule);

struct schedule_request {
    const struct schedule *schedule;
    const struct id_status *statuses;
    const struct tuple *client;
    const struct accounts *accounts;
    uint64_t *cursor;      /* this worker's, for this service; any value is a valid start */
    const uint32_t *tried; /* the ids of the backends that have failed this flow */
    unsigned tried_count;
    uint64_t now_ms;
    unsigned worker; /* each starts at its own place in a round-robin cycle */
};

/* An eligible backend that is below its connection limit, or NULL. */
const struct backend *schedule_pick(const struct service *service,
                                    const struct schedule_request *request);
/* The same for a flow that has tried some, which may also get a spare one. */
const struct backend *schedule_pick_again(const struct service *service,
                                          const struct schedule_request *request);

enum { FULL_SHARE = 1000 };

uint64_t slow_start_left_ms(const struct id_status *status, uint64_t now_ms);
/* How much of its weight counts for now, of FULL_SHARE. */
uint32_t slow_start_share(const struct service *service, const struct id_status *status,
                          uint64_t now_ms);
