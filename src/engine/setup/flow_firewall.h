/*
 * The firewall's say on a flow. classify() judges a first packet whose destination it knows. A
 * service's or a mapping's is known only after the steps that open the flow.
 */
#pragma once

#include "engine/core/hairpin.h"
#include "revalidate.h"

/* These give NULL if no rule matches, and for what does not cross from a port to a port. */
const struct firewall_rule *firewall_rule_of(const struct worker_ctx *ctx, const struct flow *flow);
/* For a packet that has turned back, and leaves as one side of the flow. */
const struct firewall_rule *firewall_rule_of_hairpin(const struct worker_ctx *ctx,
                                                     const struct flow *flow, enum side side,
                                                     const struct hairpin *hairpin);

/* Counts a packet that the rule has decided, and names the rule for its drop. It may be NULL. */
static inline enum drop firewall_count(struct worker_ctx *ctx, const struct firewall_rule *rule)
{
    if (!rule)
        return DROP_NONE;
    ctx->firewall.hits[rule->id] += !ctx->dry_run;
    ctx->firewall.last = rule->id;
    return rule->allows ? DROP_NONE : DROP_FIREWALL;
}

enum drop firewall_judge_steps(struct worker_ctx *ctx, struct flow *flow, enum drop verdict);

/* Takes what a flow's steps have returned, and gives what holds under the firewall. */
static inline enum drop firewall_after_steps(struct worker_ctx *ctx, struct flow *flow,
                                             enum drop verdict)
{
    return unlikely(ctx->snapshot->firewall) ? firewall_judge_steps(ctx, flow, verdict) : verdict;
}

/* Whether a connection from the tuple's destination would be denied. The route may be NULL. */
bool firewall_denies_reverse(const struct worker_ctx *ctx, struct tuple tuple,
                             const struct route *route);
/* Its part of flow_validity(): whether the rules and NAT still let each direction leave. */
enum validity firewall_validity(const struct worker_ctx *ctx, const struct flow *flow);
/* Holds back a side that would follow a default route against the rules, or to an inside address.
 */
void firewall_bar_lost_routes(const struct worker_ctx *ctx, struct flow *flow);
/* Resets one end of an open connection, unless the RST would leave by a port that is barred. */
void firewall_reset(struct worker_ctx *ctx, struct flow *flow, enum side end);
/* Ends the flow, with such a reset to each end. */
void firewall_abort(struct worker_ctx *ctx, struct flow *flow);
/* Under a firewall, before the slow path passes a packet along its flow. It may end the flow. */
enum drop firewall_screen(struct worker_ctx *ctx, struct flow *flow, enum side side,
                          const struct packet *packet);
