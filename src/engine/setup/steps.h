/* The steps that open a flow. Each returns what flow_setup.h describes. */
#pragma once

#include "flow_setup.h"

/* flow_setup.c */

/* The worker may be this one. The step that follows depends on the request's kind. */
enum drop flow_setup_ask(struct worker_ctx *ctx, struct flow *flow, unsigned worker,
                         struct message *request);

/* service_steps.c */

enum drop service_open(struct worker_ctx *ctx, struct flow *flow, const struct service *service,
                       const struct tuple *client);
enum drop service_answered(struct worker_ctx *ctx, struct flow *flow, const struct message *answer);
enum drop service_use_backend(struct worker_ctx *ctx, struct flow *flow,
                              const struct service *service, const struct backend *backend);
/* On to the reply's source. A hairpin comes from the address that it called. */
enum drop dnat_redirect(struct worker_ctx *ctx, struct flow *flow, struct tuple reply,
                        bool hairpin);

/* snat_steps.c */

enum drop snat_open(struct worker_ctx *ctx, struct flow *flow, const struct nat_rule *rule);
enum drop snat_open_inbound(struct worker_ctx *ctx, struct flow *flow);
/* An imported flow takes up its pairing, mapping and quota again, or goes on without. */
enum drop snat_rejoin(struct worker_ctx *ctx, struct flow *flow);
/* For a flow whose rule has gone by its name: the one that has taken over its host and address. */
const struct nat_rule *snat_succeeding_rule(const struct worker_ctx *ctx,
                                            const struct tuple *inside,
                                            const struct tuple *outside);
enum drop snat_answered(struct worker_ctx *ctx, struct flow *flow, const struct message *answer);
/* For a mapped flow, or one from a forwarded port, whose reply tuple another flow keeps. */
enum drop snat_displace(struct worker_ctx *ctx, struct flow *flow);

/* route_steps.c */

/* The flow leaves as the verdict's `to`, by its `route`. */
enum drop route_open(struct worker_ctx *ctx, struct flow *flow, const struct tuple *original,
                     const struct verdict *verdict);

/* port_alloc.c */

/*
 * The reply's source is settled, and its destination is the source that the flow would like; after
 * a refused claim, the one that came back in the answer.
 */
enum drop source_choose(struct worker_ctx *ctx, struct flow *flow, struct tuple reply);
/* Replaces a refused claim's tuple with a vacant one that this worker owns, if the pool has one. */
void source_suggest(struct worker_ctx *ctx, unsigned asker, struct message *refused);
/* Counts the flow's port as in use, if its service or rule has a pool. */
void source_count_port(struct worker_ctx *ctx, struct flow *flow);

static inline void flow_count_port(struct worker_ctx *ctx, struct flow *flow,
                                   const struct pool *pool)
{
    if (pool && flow->pool == ID_NONE) {
        flow->pool = pool->id;
        ctx->accounts[pool->id].flows += !ctx->dry_run;
    }
}

/* port_cursor.c */

/* The next port to try for a FULLNAT flow with these reply addresses. It may hold any value. */
uint16_t *port_cursor_of(const struct worker_ctx *ctx, const struct flow *flow,
                         const struct tuple *reply);
/*
 * Gives a FULLNAT flow the next port of its client's address in the pool, as the reply's
 * destination. False if that needs a search.
 */
bool port_cursor_take(struct worker_ctx *ctx, struct flow *flow, const struct pool *pool,
                      const struct tuple *client, struct tuple *reply);

/* reply_tuple.c */

/* The last step: makes the tuple the flow's reply, if nobody else has it. */
enum drop reply_take(struct worker_ctx *ctx, struct flow *flow, const struct tuple *reply);
/* Likewise, for a flow that can do with no other. */
enum drop reply_take_only(struct worker_ctx *ctx, struct flow *flow, const struct tuple *reply);
/* Likewise, for a tuple that this worker has just found free. */
enum drop reply_take_free(struct worker_ctx *ctx, struct flow *flow, const struct tuple *reply);
/* Likewise, for the tuple that is in the record already. */
enum drop reply_keep(struct worker_ctx *ctx, struct flow *flow);
enum drop reply_answered(struct worker_ctx *ctx, struct flow *flow, const struct message *answer);
/* Whether a flow that holds the tuple would make way for this one. */
bool reply_may_replace(const struct worker_ctx *ctx, const struct flow *flow,
                       const struct flow *holder);
