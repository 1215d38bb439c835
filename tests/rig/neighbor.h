/* A host's part in ARP and IPv6 neighbor discovery. */
#pragma once

#include "frame.h"

/* True for a question, and gives whose MAC is sought, and by whom. */
bool neighbor_is_sought(const struct frame *frame, struct addr *sought, struct addr *asker);
/* A host with this address and MAC asks for `other`, or answers it. */
void neighbor_write(struct frame *frame, unsigned device, bool question, const struct addr *host,
                    const struct mac *mac, const struct addr *other);
