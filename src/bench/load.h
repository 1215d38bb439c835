/* The kinds of load. Each fails if weir loses, adds or spoils a packet. */
#pragma once

#include "traffic.h"

/* Open flows, each packet in a random direction. */
extern const struct load steady_load;
/* The first packets of new flows. */
extern const struct load filling_load;
/* Forged SYNs alone; with connections that go through the SYN proxy; those connections alone. */
extern const struct load cookie_load, flood_load, proxied_load;

/* Fails unless the table holds the conversations and nothing else. */
bool table_holds_conversations(struct traffic *traffic);
/* One batch of data in random directions. */
bool conversations_talk(struct traffic *traffic);
