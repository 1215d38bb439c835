/*
 * A flow keeps what was chosen at its first packet: its rule or backend, its source address and
 * port, its way out, and that it was let in. This is where a change of those catches up with it.
 */
#pragma once

#include "engine/core/context.h"

enum validity {
    FLOW_VALID,
    FLOW_OUTDATED, /* TCP runs to its end; other flows end, and their next packet chooses anew */
    FLOW_FORBIDDEN,
    FLOW_STRANDED, /* its packets would leave by a way that its address does not belong to */
};

enum validity flow_validity(const struct engine *engine, const struct flow *flow);

static inline bool validity_ends(enum validity validity, const struct flow *flow)
{
    return validity > (flow->protocol == IPPROTO_TCP ? FLOW_OUTDATED : FLOW_VALID);
}

/* Acts on a running flow's validity. False if that has ended it. */
bool flow_revalidate(struct engine *engine, struct flow *flow);

/* From any thread. */
static inline bool engine_has_reviewed(const struct engine *engine, const struct snapshot *snapshot)
{
    return __atomic_load_n(&engine->reviewed_serial, __ATOMIC_ACQUIRE) == snapshot->routing_serial;
}

static inline void statics_await_review(struct engine *engine, const struct snapshot *snapshot)
{
    engine->statics_wait = engine->workers > 1 && snapshot->static_rule_count;
}

/* Whether no worker has a connection whose packets a newer static rule would take. */
bool older_flows_have_gone(const struct engine *engine);
