/* Runs the NAT log's writer on a thread of its own, and tells it of reloads and of this node's
 * role. */
#pragma once

#include <event2/event.h>

#include "weir/natlog/writer.h"

#include "control/state/running.h"

/* After the state is restored, and before the workers start. It idles while there is no `nat-log`.
 */
struct nat_log *nat_log_create(struct event_base *events, struct running *running,
                               struct error *error);
/* Once the workers have stopped. Takes NULL too. False if lines never reached the file. */
bool nat_log_free(struct nat_log *log);

/* Before a commit: whether its file, if that is another, can be written. */
bool nat_log_accepts(const struct running *running, const struct config *next, bool dry_run,
                     struct error *error);

/* From when the deterministic and static rules and the log's file have been as they are. */
uint64_t nat_log_rules_since_ms(const struct nat_log *log);
/* False without a `nat-log`. */
bool nat_log_status(const struct nat_log *log, struct natlog_status *status);
