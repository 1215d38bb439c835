/* Deterministic and static NAT rules, which say who has a port without any log. */
#pragma once

#include <jansson.h>

#include "weir/config/model.h"

/* All on which their answers depend. The rest take this, and pass over what makes no sense in it.
 */
json_t *fixed_rules_describe(const struct config *config);
bool fixed_rules_exist(const json_t *rules);
/* The `nat-log.file` that went with them, or NULL. */
const char *fixed_rules_log(const json_t *rules);

/* A public endpoint's. Only a static rule needs no port. */
bool fixed_rules_find(const json_t *rules, const struct endpoint *public, struct port_block *block);
/* An inside address's, by a deterministic rule. */
bool fixed_rules_find_range(const json_t *rules, const struct addr *inside,
                            struct port_block *block);

/* A static rule gives all ports, and a pool has no port 0. */
static inline bool block_is_static(const struct port_block *block)
{
    return !block->ports.first;
}
