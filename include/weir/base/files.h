/* What several layers do with the file system. */
#pragma once

#include <sys/types.h>

#include "weir/base/error.h"

/* Makes the directories before the path's last slash that are missing. */
bool make_parents(const char *path, mode_t mode, struct error *error);
void close_keeping_errno(int descriptor);
