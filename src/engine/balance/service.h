/* Admission to a service: who may connect, and to which backend. */
#pragma once

#include "engine/handoff/message.h"

/* Takes a TCP or UDP packet for the service that has no flow. */
void service_admit(struct engine *engine, const struct service *service, struct packet *packet);

/* What the allow and deny lists say. */
static inline enum drop service_screen(const struct service *service, const struct addr *client)
{
    if (service->deny && prefix_table_find(service->deny, client) != PREFIX_NONE)
        return DROP_DENIED;
    if (service->allow && prefix_table_find(service->allow, client) == PREFIX_NONE)
        return DROP_NOT_ALLOWED;
    return DROP_NONE;
}

const struct backend *service_pick(struct engine *engine, const struct service *service,
                                   const struct tuple *client, uint32_t avoid);
bool service_backend_is_full(const struct engine *engine, const struct backend *backend);

/* Steps of opening. */
enum drop service_answered(struct engine *engine, struct flow *flow, const struct message *answer);
enum drop service_use_backend(struct engine *engine, struct flow *flow,
                              const struct service *service, const struct backend *backend);

/* Counts the reason among the events of the id's service, if it has one and the reason is such. */
void service_count_refusal(struct engine *engine, uint32_t id, enum drop reason);

/* Whether the target would answer the client directly, unless the source is translated too. */
bool shares_subnet(const struct engine *engine, const struct addr *client,
                   const struct addr *target);
/* A step of opening: on to the reply's source. A hairpin comes from the address it called. */
enum drop dnat_redirect(struct engine *engine, struct flow *flow, struct tuple reply, bool hairpin);
