/* What outlasts a reload. */
#pragma once

#include "weir/config/directory.h"

/*
 * Gives `next`, which comes from the file, what no file says: health verdicts, SYN proxies that
 * have turned themselves on, and drains that `filed`, the file before, did not ask for.
 */
void carry_over(struct config *next, const struct config *running, const struct config *on_disk);

/* Whether a service's backend drains although the file does not say so. */
bool drained_by_command(const char *service, const struct config_backend *backend,
                        const struct config *on_disk, const struct directory *in_file);
