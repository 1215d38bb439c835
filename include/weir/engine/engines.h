/* The engines of all workers, and the rings between them. For the control side; needs the EAL. */
#pragma once

#include "weir/base/error.h"
#include "weir/engine/engine.h"
#include "weir/net/keyed_hash.h"
#include "weir/policy/account.h"

struct engines_setup {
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

struct engines;

/* An upper bound on what one worker takes from its socket. Needs no EAL, sockets or mempools. */
size_t engines_worker_bytes(const struct engines_setup *setup, unsigned features);
/* The most mbufs that one worker holds or has on their way to others. Likewise. */
unsigned engines_worker_mbufs(const struct engines_setup *setup);

struct engines *engines_create(const struct engines_setup *setup, struct error *error);
/* Also frees the mbufs that the engines hold. */
void engines_free(struct engines *engines);

/* Adds the tables that a snapshot needs, before it is published. Workers may be running. */
bool engines_allocate(struct engines *engines, unsigned features, struct error *error);

unsigned engines_count(const struct engines *engines);
struct engine *engines_at(const struct engines *engines, unsigned worker);
int engines_socket(const struct engines *engines, unsigned worker);
const struct accounts *engines_accounts(const struct engines *engines);
