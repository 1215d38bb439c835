/* How the records of names pass from one configuration to the next. */
#pragma once

#include "running.h"

/* Gives each name without records those that it has now, and makes backends of them. */
void running_carry_records(const struct running *running, struct config *draft);

/* In the running configuration, or in a copy with the same services. NULL if there is none. */
struct config_dns_backend *running_find_name(const struct running *running,
                                             const struct config *config, const char *service,
                                             const char *dns);
