/* What a start does with the file that the last run left. */
#pragma once

#include "control/state/running.h"
#include "state_place.h"

struct restored {
    const char *path; /* of the file that was used, or NULL */
    char *tried;      /* where it lies: see probation.h while it is read, and then at `path` */
    bool was_stale, has_flows, has_flows_of_crash;
    uint64_t backed_up_ms; /* for cluster_note_backed_up() */
};

/* As state_file_restore(). */
bool state_restore(struct running *running, const struct state_place *place,
                   struct restored *restored, struct error *error);
/* Once this run has taken over. */
void restored_remove(struct restored *restored, const struct state_place *place);
/* In place of that, if this run's file is to replace it. */
void restored_forget(struct restored *restored);
/* If it has not, and has not crashed either. */
void restored_put_back(struct restored *restored);
