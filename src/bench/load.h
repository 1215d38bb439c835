/* The kinds of load. Each fails if weir loses, adds or spoils a packet. */
#pragma once

#include "traffic.h"

/* Open flows, each packet in a random direction. */
extern const struct load steady_load;
/* The first packets of new flows. */
extern const struct load filling_load;
/* Forged SYNs alone, and mixed with connections that go through the SYN proxy. */
extern const struct load cookie_load, flood_load;

/* Fails unless the table holds the conversations and nothing else. */
bool table_holds_conversations(struct traffic *traffic);
