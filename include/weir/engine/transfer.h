/* Taking flows out of engines and putting them into others, whatever their number. */
#pragma once

#include "weir/engine/engines.h"
#include "weir/flow/wire_flow.h"

/* These run on the worker's thread, or while no worker runs, after engine_begin(). */

/* Each fills in up to `room` and moves `*cursor`, which starts at zero. Zero means the end. */
unsigned engine_export_flows(const struct engine *engine, uint32_t *cursor, struct wire_flow *flows,
                             unsigned room);
unsigned engine_export_clients(const struct engine *engine, uint32_t *cursor,
                               struct wire_client *clients, unsigned room);

/*
 * Takes up to BURST_MAX flows whose original tuples this worker owns, with ids and ports of the
 * current snapshot. Some need other workers' answers, which engine_read_messages() or engine_work()
 * brings. One that has expired, or whose tuples are taken, is left out.
 */
void engine_import_flows(struct engine *engine, const struct wire_flow *flows, unsigned count);

/* What a node keeps of another's flow beside the flow. See `struct sync_message`. */
struct copy_origin {
    uint8_t owner, unsynced;
};

/* The same for the copies that a cluster's node holds, which the above leave out. */
unsigned engine_export_copies(const struct engine *engine, uint32_t *cursor,
                              struct wire_flow *flows, struct copy_origin *origins, unsigned room);
void engine_import_copies(struct engine *engine, const struct wire_flow *flows,
                          const struct copy_origin *origins, unsigned count);

/* Does nothing unless this worker owns the client, and has no backend for it yet. */
void engine_import_client(struct engine *engine, const struct wire_client *in);
/* True if there was any. */
bool engine_read_messages(struct engine *engine);

unsigned engines_owner(const struct engines *engines, const struct tuple *tuple);

struct hash_key engine_cookie_secret(const struct engine *engine);
/* Also accepts, for as long as they can be valid, cookies that it has not itself sent. */
void engine_set_cookie_secret(struct engine *engine, const struct hash_key *secret);

/* The quarantine of ports is one table for all workers, and these run only while none runs. */

struct quarantine_layout {
    struct hash_key key;
    uint32_t mask;
};

/* The place and the mark are hashes, and mean something only beside the layout. */
struct quarantined_port {
    uint32_t place, mark, left_ms;
};

/* These may expire while weir is stopped, and no handshake guards their ports' next clients. */
void engine_quarantine_datagram_flows(const struct engine *engine);
struct quarantine_layout engine_quarantine_layout(const struct engine *engine);
unsigned engine_export_quarantine(const struct engine *engine, uint32_t *cursor,
                                  struct quarantined_port *ports, unsigned room);
/* On every worker before any import, because the key also places clients. */
void engine_adopt_quarantine_layout(struct engine *engine, const struct quarantine_layout *layout);
void engine_import_quarantine(struct engine *engine, const struct quarantine_layout *layout,
                              const struct quarantined_port *port);
