/* Takes a backend out while it fails new flows that others then serve: a passive health check. */
#pragma once

#include "control/state/running.h"

struct ejection_sample {
    uint64_t now_ms;
    struct backend_account account;
    bool is_down;         /* by its health check, which then decides when it is back */
    bool has_replacement; /* another backend could take its flows */
};

/* True if the backend has gone out, or come back. */
bool ejection_judge(struct ejection *ejection, const struct eject_options *options,
                    const struct ejection_sample *sample);

/*
 * For all of a service's backends, and logs what it decides. `rescues` is the caller's to keep from
 * one look to the next. True if the service must be published anew.
 */
bool ejection_look(struct running *running, const struct service *service, uint64_t *rescues);
