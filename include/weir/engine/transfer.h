/* Taking flows out of engines and putting them into others, whatever their number. */
#pragma once

#include "weir/engine/crew.h"
#include "weir/flow/portable.h"

/* These run on the worker's thread, or while no worker runs, after engine_begin(). */

/* Each fills in up to `room` and moves `*cursor`, which starts at zero. Zero means the end. */
unsigned engine_export_flows(const struct engine *engine, uint32_t *cursor,
                             struct portable_flow *flows, unsigned room);
unsigned engine_export_clients(const struct engine *engine, uint32_t *cursor,
                               struct portable_client *clients, unsigned room);

/*
 * Takes up to BURST_MAX flows whose original tuples this worker owns, with ids and ports of the
 * current snapshot. Some need other workers' answers, which engine_read_mail() or engine_work()
 * brings. One that has expired, or whose tuples are taken, is left out.
 */
void engine_import_flows(struct engine *engine, const struct portable_flow *flows, unsigned count);
/* Does nothing unless this worker owns the client, and has no backend for it yet. */
void engine_import_client(struct engine *engine, const struct portable_client *in);
/* True if there was any. */
bool engine_read_mail(struct engine *engine);

unsigned crew_owner(const struct crew *crew, const struct tuple *tuple);

struct hash_key engine_cookie_secret(const struct engine *engine);
/* Also accepts, for as long as they can be valid, cookies that it has not itself sent. */
void engine_set_cookie_secret(struct engine *engine, const struct hash_key *secret);
