/* The file that a command sends to weir. */
#pragma once

#include "arguments.h"

/* Adds its bytes to the parameters, if the command has one. */
bool upload_read(const struct invocation *invocation, struct error *error);
