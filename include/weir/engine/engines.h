/* The engines of all workers, and the rings between them. For the control side; needs the EAL. */
#pragma once

#include "weir/base/error.h"
#include "weir/engine/engine.h"
#include "weir/net/keyed_hash.h"
#include "weir/policy/account.h"

struct crew_setup {
    unsigned workers;
    uint32_t flows;         /* over all workers */
    uint32_t neighbors;     /* for each */
    uint32_t fragments;     /* for each */
    unsigned reta_size;     /* of the smallest NIC's table, if that is below RETA_SIZE; else 0 */
    struct hash_key secret; /* every key and random choice derives from it */
    /* Take any destination MAC, make up next hops' MACs, and neither ask nor announce. */
    bool offline;
    struct {
        int socket; /* for rte_malloc_socket(): a NUMA node, or an external heap */
        struct rte_mempool *mbufs;
    } worker[WORKERS_MAX];
};

struct crew;

/* An upper bound on what one worker takes from its socket. Needs no EAL, sockets or mempools. */
size_t crew_worker_bytes(const struct crew_setup *setup, unsigned needs);
/* The most mbufs that one worker holds or has on their way to others. Likewise. */
unsigned crew_worker_mbufs(const struct crew_setup *setup);

struct crew *crew_create(const struct crew_setup *setup, struct error *error);
/* Also frees the mbufs that the engines hold. */
void crew_free(struct crew *crew);

/* Adds the tables that a snapshot needs, before it is published. Workers may be running. */
bool crew_provide(struct crew *crew, unsigned needs, struct error *error);

unsigned crew_size(const struct crew *crew);
struct engine *crew_engine(const struct crew *crew, unsigned worker);
int crew_socket(const struct crew *crew, unsigned worker);
const struct accounts *crew_accounts(const struct crew *crew);
