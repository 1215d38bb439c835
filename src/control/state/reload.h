/* Changes that an operator asks for. Unlike the daemon's own, they are compared and logged. */
#pragma once

#include "weir/config/edit.h"
#include "weir/config/load.h"

#include "running.h"

/* Starts zeroed. */
struct report {
    struct lines changes;
    struct diagnostics diagnostics; /* of the file, if one was read */
    struct error error;             /* after a failure */
};

void report_free(struct report *report);

/* Like running_commit(), and says what changed. */
bool commit_and_report(struct running *running, struct config *draft, enum fate removed,
                       struct report *report);

/* The file as it is now, or NULL. */
struct config *read_file(const struct running *running, struct report *report);

bool reload(struct running *running, struct report *report);
