/* What the edits share. */
#pragma once

#include "config/schema/schema.h"

/* Fills a zeroed value, which the caller must release even after a failure. */
bool edit_read_text(const struct config *config, const struct type *type, const char *text,
                    void *value, struct error *error);
/* Runs every check that a change to this service can bear on. NULL is for one that has gone. */
bool edit_passes_checks(struct config *config, const struct config_service *service,
                        struct error *error);
