/* Which rules were in force at the time that `weir lookup` asks about, and how surely. */
#pragma once

#include "weir/base/error.h"
#include "weir/natlog/rule_history.h"

struct lookup_rules {
    json_t *fixed;      /* see fixed_rules.h */
    const char *source; /* of those, in words */
    struct config *file;
    struct config *running; /* of the weir on the file's socket, or NULL */
    bool weir_runs;
    struct error doubt; /* why other rules may have been in force, or empty */
};

/* `when` is NULL for the present. False once it has printed the file's errors. */
bool lookup_rules_load(struct lookup_rules *rules, const char *path, const struct period *when);
void lookup_rules_free(struct lookup_rules *rules);
