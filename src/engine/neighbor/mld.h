/*
 * Telling switches that snoop on MLD (RFC 4541) which neighbor solicitations weir needs. The first
 * worker does it for all.
 */
#pragma once

#include "weir/net/mld.h"

#include "engine/core/context.h"

/* Consumes the packet. */
void mld_receive(struct engine *engine, const struct packet *packet);
/* Reports the groups of the ports on these devices, which are given as bits. */
void mld_restart(struct engine *engine, uint64_t devices);
/* A bounded share of the reports that are due. */
void mld_work(struct engine *engine);
