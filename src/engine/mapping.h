/*
 * What a NAT rule keeps across flows: endpoint-independent mappings, who may use them from outside,
 * and each inside host's share. All of it lies with the owner of the host's public address.
 */
#pragma once

#include "mail.h"

size_t mappings_bytes(uint32_t capacity, unsigned needs);
bool mappings_provide(struct engine *engine, uint32_t capacity, unsigned needs, int socket,
                      struct random *random);

static inline unsigned mapping_owner(const struct engine *engine, const struct addr *public)
{
    return engine->workers == 1 ? 0 : ntohl(public->words[3]) % engine->workers;
}

/*
 * The reply tuple of a flow that the rule opens, with the inside port still in it. False if the
 * pool has no address of the family.
 */
bool mapping_reply_for(const struct nat_rule *rule, const struct tuple *original,
                       struct tuple *reply);

/* Whether the rule would still give the flow between these tuples the same addresses. */
bool mapping_pairs(const struct nat_rule *rule, const struct tuple *inside,
                   const struct tuple *outside);

/* Each turns the request's original tuple into the reply tuple, and grants a lease. */
enum drop mapping_serve_out(struct engine *engine, struct message *request);
enum drop mapping_serve_in(struct engine *engine, struct message *request);
/* The notice's tuple is the one from the remote end to the public address. */
void mapping_release(struct engine *engine, const struct message *notice);
