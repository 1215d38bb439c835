/* The files that health checks need of this machine. */
#pragma once

#include "weir/config/edit.h"

/* Where the program of an `exec` check is looked for. */
#define EXEC_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* Appends a warning for each service that lacks one. It may yet be installed. */
void config_warn_of_health_files(const struct config *config, struct lines *warnings);
