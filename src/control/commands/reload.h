/* Changes that an operator asks for. Unlike the daemon's own, they are compared and logged. */
#pragma once

#include "weir/config/edit.h"
#include "weir/config/load.h"
#include "weir/control/commands.h"

#include "control/state/running.h"

/* Starts zeroed, but for the first two. */
struct change_report {
    bool dry_run;
    bool drains;      /* see running_commit_draining() */
    bool is_own_file; /* the draft is what weir's file says, so it may name programs */
    struct lines changes;
    struct diagnostics diagnostics; /* of the file, if one was read, and of the state file */
    /* After a failure. The changes are then those that a restart would make, or none. */
    enum refusal refusal;
    struct error error;
    struct lines restart_needs;
};

void change_report_free(struct change_report *report);

/* Like running_commit(), and says what changed. A dry run stops just short of the commit. */
bool change_config(struct running *running, struct config *draft, enum teardown removed,
                   struct change_report *report);

/* Logs the changes that have been made, and if there are any, keeps them for after a crash. */
void change_report_log(struct running *running, struct change_report *report);
/* The second half of that, whatever the changes are. */
void change_report_keep(struct running *running, struct change_report *report);

/* The file as it is now, or NULL. */
struct config *reload_read_file(const struct running *running, struct change_report *report);

bool reload_config(struct running *running, struct change_report *report);
