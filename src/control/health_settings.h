/* Checks keep their own copy of their settings, since configurations come and go. */
#pragma once

#include "weir/config/model.h"

struct config_health health_settings_copy(const struct config_health *settings);
bool health_settings_equal(const struct config_health *a, const struct config_health *b);
void health_settings_free(struct config_health *settings);
