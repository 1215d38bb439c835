/* The ports on which a flow's ends are believed, and by which its packets may leave. */
#pragma once

#include "engine/forward/forward.h"

/* Traffic with the Internet may go out by one uplink and come back by another. */
bool crosses_uplinks(const struct snapshot *snapshot, const struct addr *remote, unsigned port);

/* For a connection that is routed unchanged, and came in on another port than `back`. */
bool routed_replies_may_leave(const struct snapshot *snapshot, const struct tuple *original,
                              unsigned arrival, const struct route *back);
/* Whether the route to its client leads where the flow has no business. */
bool flow_replies_stray(const struct worker_ctx *ctx, const struct flow *flow);

/* Whether the side's packets have only a default route left, by another port than their far end's.
 */
bool flow_lost_route(const struct worker_ctx *ctx, const struct flow *flow, enum side side);

/*
 * For a new flow under a firewall, with the rule that allows it and the route to its client. Either
 * may be NULL. Has a client behind an inside port believed only there, and refuses a source that a
 * rule trusts on a port that does not lead to it.
 */
enum drop flow_pin_client(const struct worker_ctx *ctx, struct flow *flow,
                          const struct firewall_rule *rule, const struct route *back);
/* Has its replies believed only from where its requests go. */
void flow_pin_replies(const struct worker_ctx *ctx, struct flow *flow);

bool flow_translates_nothing(const struct worker_ctx *ctx, const struct flow *flow);
