/* Packets for weir's own addresses, and the kernel's traffic. */
#pragma once

#include "destination.h"

/* Takes a packet that nothing else has claimed. `site` is NULL for a link-local address. */
void local_receive(struct engine *engine, struct packet *packet, const struct site *site);
/* Takes a packet of the kernel's that has no flow. */
void local_send(struct engine *engine, struct packet *packet,
                const struct destination *destination);
