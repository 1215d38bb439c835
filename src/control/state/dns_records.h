/* How the records of names pass from one configuration to the next. */
#pragma once

#include "running.h"

/*
 * Gives each name without an array of records those that it had, and to a new name also what it
 * replaces. Then makes backends of them.
 */
void dns_records_carry(const struct running *running, const struct config *before,
                       struct config *draft);
