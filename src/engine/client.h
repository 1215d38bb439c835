/* What services keep about clients across flows: their rate and their backend. Each has one owner.
 */
#pragma once

#include "mail.h"

size_t clients_bytes(uint32_t capacity, unsigned needs);
bool clients_provide(struct engine *engine, uint32_t capacity, unsigned needs, int socket,
                     struct random *random);

/* The worker to send a MESSAGE_RATE or a MESSAGE_PERSIST to. */
unsigned client_owner(const struct engine *engine, const struct service *service,
                      enum message_kind kind, const struct addr *client);

enum drop client_rate_serve(struct engine *engine, const struct message *request);

/* Answers with a backend's id in place of the service's. An imported flow names its own. */
enum drop persistence_serve(struct engine *engine, struct message *request);
void persistence_release(struct engine *engine, const struct message *notice);
/* Forgets a bounded number of clients whose time is up. */
void persistence_expire(struct engine *engine);
