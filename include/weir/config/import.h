/* From the files of IPVS, DPVS and keepalived to a configuration. */
#pragma once

#include "weir/config/load.h"

/*
 * Reads `ipvsadm-save` output or a keepalived.conf, whichever it is, and gives YAML that loads. The
 * caller frees it. Each warning names a line that was not carried over as it stands. Returns NULL
 * exactly when it has added an error.
 */
char *config_import(const char *path, struct diagnostics *diagnostics);
