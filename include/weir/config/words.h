/* Single values as a file spells them, for those who show or take them elsewhere. */
#pragma once

#include "weir/base/error.h"
#include "weir/config/load.h"

/* The caller frees what these give. `key` must name a service's scalar, or list of scalars. */
struct lines config_service_setting(const struct config *config, size_t service, const char *key);
/* For a VLAN, the name of its parent. */
char *config_device_text(const struct config_device *device);

bool config_parse_duration(const char *text, uint32_t *ms, struct error *error);
