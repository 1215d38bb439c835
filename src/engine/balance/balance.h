/* What services choose by: backends, limits, and a client's rate and backend at its one owner. */
#pragma once

#include "weir/flow/store.h"
#include "weir/flow/wire_flow.h"

#include "engine/handoff/message.h"
#include "failures.h"

enum { CLIENT_CHANGED = 1 };

struct balance {
    struct store persistence;
    uint8_t *persistence_marks; /* by slot, as conntrack/journal_marks.h has them for flows */
    uint32_t persistence_at;
    struct rate_set *rates;
    struct backend_account *backends; /* by id */
    struct retry_budget budgets[SERVICE_IDS_MAX];
    struct attempts attempts[ATTEMPTS_KEPT];
};

/* backend.c */

const struct backend *service_pick(struct worker_ctx *ctx, const struct service *service,
                                   const struct tuple *client);
/* For a flow that these backends have failed. */
const struct backend *service_pick_again(struct worker_ctx *ctx, const struct service *service,
                                         const struct tuple *client, const struct attempts *failed);
/* Counts the reason among the events of the id's service, if it has one and the reason is such. */
void service_count_refusal(struct worker_ctx *ctx, uint32_t id, enum drop reason);

static inline bool at_connection_limit(const struct worker_ctx *ctx, uint32_t id, uint32_t limit)
{
    return limit && accounts_open(ctx->all_accounts, id) >= limit;
}

static inline bool service_backend_is_full(const struct worker_ctx *ctx,
                                           const struct backend *backend)
{
    return at_connection_limit(ctx, backend->id, backend->options.max_connections);
}

/* client.c */

/* Who counts as one client for a MESSAGE_RATE or a MESSAGE_PERSIST, and a keyed hash of that. */
struct store_key client_key(const struct service *service, enum message_kind kind,
                            const struct addr *client);
uint64_t client_tag(const struct worker_ctx *ctx, const struct store_key *key);
/* The worker to send that message to. */
unsigned client_owner(const struct worker_ctx *ctx, const struct service *service,
                      enum message_kind kind, const struct addr *client);

/* rate_limit.c */

size_t client_rates_bytes(unsigned features);
bool client_rates_allocate(struct worker_ctx *ctx, unsigned features, int socket);
enum drop client_rate_serve(struct worker_ctx *ctx, const struct message *request);

/* persistence.c */

size_t persistence_bytes(uint32_t capacity, unsigned features);
bool persistence_allocate(struct worker_ctx *ctx, uint32_t capacity, unsigned features, int socket,
                          struct random *random);
/* Answers with a backend's id in place of the service's. An imported flow names its own. */
enum drop persistence_serve(struct worker_ctx *ctx, struct message *request);
void persistence_release(struct worker_ctx *ctx, const struct message *notice);
/* Gives the flow's client the flow's backend from now on. */
void persistence_follow(struct worker_ctx *ctx, const struct flow *flow);
void persistence_serve_move(struct worker_ctx *ctx, const struct message *notice);
/* Forgets a bounded number of clients whose time is up. */
void persistence_expire(struct worker_ctx *ctx);
/* As engine_export_clients() and engine_import_client(). */
unsigned persistence_export(const struct worker_ctx *ctx, uint32_t *cursor,
                            struct wire_client *clients, unsigned room);
/* A client keeps its backend, unless that was only `restored` from the file and this is not. */
void persistence_import(struct worker_ctx *ctx, const struct wire_client *in, bool restored);
/* For the journal, which also keeps a client whose backend is down. False if there is none. */
bool persistence_export_slot(const struct worker_ctx *ctx, uint32_t slot, struct wire_client *out);
