/* Finds a configuration's services, backends and rules in constant time, for whoever seeks many. */
#pragma once

#include "weir/config/model.h"

struct directory;

/* It keeps no pointer into the configuration. */
struct directory *directory_create(const struct config *config);
/* Takes NULL too. */
void directory_free(struct directory *directory);

/* Each gives an index, which holds for the configuration's snapshot too, or INDEX_NONE. */
uint32_t directory_service(const struct directory *directory, const char *name);
/* Within its service, which may be INDEX_NONE. */
uint32_t directory_backend(const struct directory *directory, uint32_t service,
                           const struct endpoint *endpoint);
uint32_t directory_rule(const struct directory *directory, const char *name, bool nat64);
