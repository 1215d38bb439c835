/* Fragments wait at their datagram's owner, in bounded number and time, until it is whole. */
#pragma once

#include "engine/core/context.h"

size_t reassembly_bytes(uint32_t fragments);
bool reassembly_create(struct reassembly *reassembly, uint32_t fragments, int socket,
                       struct random *random);
void reassembly_free(struct reassembly *reassembly);

/* Takes the fragment. If that completes its datagram, returns it as a chain; else NULL. */
struct rte_mbuf *reassembly_add(struct engine *engine, struct packet *fragment);

uint64_t reassembly_next_ms(const struct engine *engine);
bool reassembly_expire(struct engine *engine);
