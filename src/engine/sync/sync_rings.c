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
    return sizeof(struct sharing) + records * sizeof(struct share);
}

size_t sharing_bytes(uint32_t records, unsigned needs)
{
    if (!(needs & NEED_CLUSTER))
        return 0;
    return own_bytes(records) + ring_bytes(NOTES_IN) + ring_bytes(NOTES_OUT) +
           index_bytes(INQUIRIES_MAX);
}

bool sharing_provide(struct engine *engine, unsigned needs, int socket, struct random *random)
{
    if (!(needs & NEED_CLUSTER) || engine->sharing)
        return true;

    struct sharing *sharing =
        rte_zmalloc_socket("sharing", own_bytes(engine->flows.size), 0, socket);
    bool made = sharing && (sharing->in = ring_create(sizeof(struct note), NOTES_IN, socket)) &&
                (sharing->out = ring_create(sizeof(struct note), NOTES_OUT, socket)) &&
                index_create(&sharing->inquiries.index, INQUIRIES_MAX, socket, random);

    if (!made) {
        sharing_free(sharing);
        return false;
    }
    /* Replay and the benchmark never join, and act as a node whose peers are all down. */
    sharing->membership.admitting = true;
    engine->sharing = sharing;
    return true;
}

void sharing_free(struct sharing *sharing)
{
    if (!sharing)
        return;
    index_free(&sharing->inquiries.index);
    rte_free(sharing->in);
    rte_free(sharing->out);
    rte_free(sharing);
}

bool sharing_post(struct engine *engine, struct note *note)
{
    note->at_ms = engine->now_ms;
    return rte_ring_sp_enqueue_elem(engine->sharing->out, note, sizeof(*note)) == 0;
}

unsigned sharing_room(const struct engine *engine)
{
    return rte_ring_free_count(engine->sharing->out);
}

static struct sharing *sharing_at(const struct crew *crew, unsigned worker)
{
    return crew_engine(crew, worker)->sharing;
}

void crew_join(struct crew *crew, const uint8_t backups[CLUSTER_NODES_MAX])
{
    for (unsigned worker = 0; worker < crew_size(crew); worker++)
        memcpy(sharing_at(crew, worker)->backups, backups, CLUSTER_NODES_MAX);
}

void crew_set_membership(struct crew *crew, const struct membership *membership)
{
    for (unsigned worker = 0; worker < crew_size(crew); worker++) {
        struct membership *known = &sharing_at(crew, worker)->membership;

        __atomic_store_n(&known->connected, membership->connected, __ATOMIC_RELAXED);
        __atomic_store_n(&known->changed_ms, membership->changed_ms, __ATOMIC_RELAXED);
        __atomic_store_n(&known->complete, membership->complete, __ATOMIC_RELAXED);
        __atomic_store_n(&known->admitting, membership->admitting, __ATOMIC_RELAXED);
    }
}

unsigned crew_note_room(const struct crew *crew)
{
    unsigned room = NOTES_IN;

    for (unsigned worker = 0; worker < crew_size(crew); worker++)
        room = RTE_MIN(room, rte_ring_free_count(sharing_at(crew, worker)->in));
    return room;
}

bool crew_has_read_notes(const struct crew *crew)
{
    return crew_note_room(crew) == rte_ring_get_capacity(sharing_at(crew, 0)->in);
}

bool engine_put_note(struct engine *engine, const struct note *note)
{
    return rte_ring_sp_enqueue_elem(engine->sharing->in, (void *)note, sizeof(*note)) == 0;
}

unsigned engine_take_notes(struct engine *engine, struct note *notes, unsigned room)
{
    return rte_ring_sc_dequeue_burst_elem(engine->sharing->out, notes, sizeof(*notes), room, NULL);
}

struct replication_counters crew_replication_counters(const struct crew *crew)
{
    struct replication_counters sum = {0};

    for (unsigned worker = 0; worker < crew_size(crew); worker++) {
        const struct replication_counters *counters = &sharing_at(crew, worker)->counters;

#define X(member, help) sum.member += __atomic_load_n(&counters->member, __ATOMIC_RELAXED);
        REPLICATION_COUNTERS(X)
#undef X
    }
    return sum;
}
