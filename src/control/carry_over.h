/* What outlasts a reload. */
#pragma once

#include "weir/config/model.h"

/*
 * Gives `next`, which comes from the file, what no file says: health verdicts, SYN proxies that
 * have turned themselves on, and drains that `filed`, the file before, did not ask for.
 */
void carry_over(struct config *next, const struct config *running, const struct config *filed);

/* These search on from `*at`, the last find, so lists in the same order take linear time. */
struct config_service *service_named(const struct config *config, const char *name, size_t *at);
/* The service may be NULL. */
struct config_backend *backend_at(const struct config_service *service,
                                  const struct endpoint *wanted, size_t *at);
bool drained_by_command(const struct config_backend *backend, const struct config_service *filed,
                        size_t *at);
