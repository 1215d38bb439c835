/* Where this weir's state file lies, so that no other on the machine uses the same. */
#pragma once

#include "control/util/atomic_file.h"
#include "control/util/lock_file.h"
#include "instance.h"

struct state_place {
    struct instance instance;
    /* Where a run may have left it: the named path, the defaults, then those under former names. */
    LIST(char *) paths;
    size_t first, end; /* those that this run writes: the first that has room */
    const char *path;  /* the first of them, or NULL if this weir keeps no state */
    bool named;
    struct lock_file lock;
};

/* False if another weir holds the file that the configuration names. Release it either way. */
bool state_place_claim(struct state_place *place, const char *config_path,
                       const struct config *config, struct error *error);
void state_place_release(struct state_place *place);

/* The file that the last run left, or NULL. */
const char *state_place_find(const struct state_place *place);
/* As atomic_file_begin(), for `place->path`. */
int state_place_begin(const struct state_place *place, struct error *error);
/* Gives the path that it wrote, or NULL. */
const char *state_place_write(const struct state_place *place, bool sync, file_filler *fill,
                              void *context, struct error *error);
/* Removes this weir's files but for `kept`, which may be NULL. */
void state_place_clear(const struct state_place *place, const char *kept);
