/* Help, from the table of commands. */
#pragma once

#include <stdio.h>

#include "arguments.h"

/* For the command if there is one, else for those that start with the topic, else for all. */
void print_help(FILE *out, const struct invocation *invocation);
