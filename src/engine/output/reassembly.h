/* Fragments wait at their datagram's owner, in bounded number and time, until it is whole. */
#pragma once

#include "weir/flow/store.h"

#include "engine/core/context.h"

struct reassembly {
    struct store store;
    struct datagram *oldest, *newest;
    uint32_t fragments;
};

size_t reassembly_bytes(uint32_t fragments);
bool reassembly_create(struct reassembly *reassembly, uint32_t fragments, int socket,
                       struct random *random);
void reassembly_free(struct reassembly *reassembly);

/* Takes the fragment. If that completes its datagram, returns it as a chain; else NULL. */
struct rte_mbuf *reassembly_add(struct worker_ctx *ctx, struct packet *fragment);

uint64_t reassembly_next_ms(const struct worker_ctx *ctx);
bool reassembly_expire(struct worker_ctx *ctx);
