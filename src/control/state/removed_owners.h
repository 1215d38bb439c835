/* Ids for the backends and rules that flows from elsewhere name, and the configuration lacks. */
#pragma once

#include "weir/cluster/cluster.h"

#include "running.h"

/* Gives an id as if a reload had just removed it, from the next commit on. Else ID_NONE. */
uint32_t removed_owner_add(struct running *running, enum entry_kind kind,
                           struct removed_owner owner);

struct cluster_owners removed_owners(struct running *running);
