/* The control core's part in VRRP: it tells the engines of this node's faults, and logs the role.
 */
#pragma once

#include <event2/event.h>

#include "weir/engine/vrrp.h"

#include "control/state/running.h"

struct pair_status {
    const char *state; /* master, backup or fault */
    bool master;
    const char *cause;    /* of the last change */
    bool stalled, behind; /* the latter: it may lack some of its peer's flows */
    struct vrrp_facts facts;
    struct vrrp_status vrrp;
};

/* Needs running workers. */
struct pair *pair_create(struct event_base *events, struct running *running, struct error *error);
/* Takes NULL too. */
void pair_free(struct pair *pair);

/* Passes on a change of `node_drained` at once. */
void pair_follow(struct pair *pair);
/* Asks for a successor. False if it has done so before. */
bool pair_leave(struct pair *pair);

struct pair_status pair_status(struct pair *pair);
/* What is wrong with another router's recent adverts, in a sentence. False if nothing is. */
bool pair_mismatch(const struct pair *pair, struct error *text);
