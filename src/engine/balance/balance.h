/* What services keep about a client across flows, each at one owner: its rate and backend. */
#pragma once

#include "engine/handoff/message.h"

/* Who counts as one client for a MESSAGE_RATE or a MESSAGE_PERSIST, and a keyed hash of that. */
struct store_key client_key(const struct service *service, enum message_kind kind,
                            const struct addr *client);
uint64_t client_tag(const struct engine *engine, const struct store_key *key);
/* The worker to send that message to. */
unsigned client_owner(const struct engine *engine, const struct service *service,
                      enum message_kind kind, const struct addr *client);

/* rate_limit.c */

size_t client_rates_bytes(unsigned needs);
bool client_rates_provide(struct engine *engine, unsigned needs, int socket);
enum drop client_rate_serve(struct engine *engine, const struct message *request);

/* persistence.c */

size_t persistence_bytes(uint32_t capacity, unsigned needs);
bool persistence_provide(struct engine *engine, uint32_t capacity, unsigned needs, int socket,
                         struct random *random);
/* Answers with a backend's id in place of the service's. An imported flow names its own. */
enum drop persistence_serve(struct engine *engine, struct message *request);
void persistence_release(struct engine *engine, const struct message *notice);
/* Forgets a bounded number of clients whose time is up. */
void persistence_expire(struct engine *engine);
