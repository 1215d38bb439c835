/* The memory that a cluster takes, and the control core's end of the rings. */
#include <rte_malloc.h>

#include "weir/engine/ring.h"

#include "sync.h"

enum { NOTES_IN = 8192, NOTES_OUT = 32768 };

static size_t ring_bytes(unsigned size)
{
    return rte_ring_get_memsize_elem(sizeof(struct note), size);
}

static size_t own_bytes(uint32_t records)
{
    return sizeof(struct session_sync) + records * sizeof(struct share);
}

size_t sync_bytes(uint32_t records, unsigned needs)
{
    if (!(needs & NEED_CLUSTER))
        return 0;
    return own_bytes(records) + ring_bytes(NOTES_IN) + ring_bytes(NOTES_OUT) +
           index_bytes(PEER_LOOKUPS_MAX);
}

bool sync_provide(struct engine *engine, unsigned needs, int socket, struct random *random)
{
    if (!(needs & NEED_CLUSTER) || engine->session_sync)
        return true;

    struct session_sync *session_sync =
        rte_zmalloc_socket("sharing", own_bytes(engine->flows.size), 0, socket);
    bool made = session_sync &&
                (session_sync->in = ring_create(sizeof(struct note), NOTES_IN, socket)) &&
                (session_sync->out = ring_create(sizeof(struct note), NOTES_OUT, socket)) &&
                index_create(&session_sync->peer_lookups.index, PEER_LOOKUPS_MAX, socket, random);

    if (!made) {
        sync_free(session_sync);
        return false;
    }
    /* Replay and the benchmark never join, and act as a node whose peers are all down. */
    session_sync->membership.admitting = true;
    engine->session_sync = session_sync;
    return true;
}

void sync_free(struct session_sync *session_sync)
{
    if (!session_sync)
        return;
    index_free(&session_sync->peer_lookups.index);
    rte_free(session_sync->in);
    rte_free(session_sync->out);
    rte_free(session_sync);
}

bool sync_post(struct engine *engine, struct note *note)
{
    note->at_ms = engine->now_ms;
    return rte_ring_sp_enqueue_elem(engine->session_sync->out, note, sizeof(*note)) == 0;
}

unsigned sync_room(const struct engine *engine)
{
    return rte_ring_free_count(engine->session_sync->out);
}

static struct session_sync *sync_at(const struct engines *engines, unsigned worker)
{
    return engines_at(engines, worker)->session_sync;
}

void engines_join(struct engines *engines, const uint8_t backups[CLUSTER_NODES_MAX])
{
    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        memcpy(sync_at(engines, worker)->backups, backups, CLUSTER_NODES_MAX);
}

void engines_set_membership(struct engines *engines, const struct membership *membership)
{
    for (unsigned worker = 0; worker < engines_count(engines); worker++) {
        struct membership *known = &sync_at(engines, worker)->membership;

        __atomic_store_n(&known->connected, membership->connected, __ATOMIC_RELAXED);
        __atomic_store_n(&known->changed_ms, membership->changed_ms, __ATOMIC_RELAXED);
        __atomic_store_n(&known->complete, membership->complete, __ATOMIC_RELAXED);
        __atomic_store_n(&known->admitting, membership->admitting, __ATOMIC_RELAXED);
    }
}

unsigned engines_note_room(const struct engines *engines)
{
    unsigned room = NOTES_IN;

    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        room = RTE_MIN(room, rte_ring_free_count(sync_at(engines, worker)->in));
    return room;
}

bool engines_has_read_notes(const struct engines *engines)
{
    return engines_note_room(engines) == rte_ring_get_capacity(sync_at(engines, 0)->in);
}

bool engine_put_note(struct engine *engine, const struct note *note)
{
    return rte_ring_sp_enqueue_elem(engine->session_sync->in, (void *)note, sizeof(*note)) == 0;
}

unsigned engine_take_notes(struct engine *engine, struct note *notes, unsigned room)
{
    return rte_ring_sc_dequeue_burst_elem(engine->session_sync->out, notes, sizeof(*notes), room,
                                          NULL);
}

struct replication_counters engines_replication_counters(const struct engines *engines)
{
    struct replication_counters sum = {0};

    for (unsigned worker = 0; worker < engines_count(engines); worker++) {
        const struct replication_counters *counters = &sync_at(engines, worker)->counters;

#define X(member, help) sum.member += __atomic_load_n(&counters->member, __ATOMIC_RELAXED);
        REPLICATION_COUNTERS(X)
#undef X
    }
    return sum;
}
