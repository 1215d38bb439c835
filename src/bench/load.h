/* The kinds of load. Each fails if weir loses, adds or spoils a packet. */
#pragma once

#include "traffic.h"

/* Has either `batch`, whose packets are timed, or `disturb`, whose longest turn is sought. */
struct load {
    const char *unit;   /* what one timed packet stands for */
    unsigned turnovers; /* if set, it ends when so many times the scenario's flows have begun */
    bool churns;        /* conversations end too, so only the last batch of them is kept */
    bool (*prepare)(struct traffic *traffic);
    bool (*batch)(struct traffic *traffic);
    bool (*disturb)(struct traffic *traffic);
    bool (*conclude)(struct traffic *traffic);
};

/* Open flows, each packet in a random direction. */
extern const struct load steady_load;
/* The first packets of new flows. */
extern const struct load filling_load;
/* Forged SYNs alone, and with connections that go through the SYN proxy. */
extern const struct load cookie_load, flood_load;
/* Connections that open, talk, close and expire; and that end in every way, under every rule. */
extern const struct load connection_load, soak_load;
/* Work that falls on all flows at once. */
extern const struct load expiry_load, reload_load, listing_load;

/* What the loads share. */

/* Begins a batch of up to `most` conversations, which take so many of their opening steps. */
bool conversations_begin(struct traffic *traffic, uint32_t most, unsigned steps);
bool conversations_open_all(struct traffic *traffic);
/* Data in a random direction. */
void conversation_talk(struct traffic *traffic, struct conversation *conversation);
/* Fails unless the table holds the conversations and nothing else. */
bool conversations_fill_table(struct traffic *traffic);
/* Fails unless every flow has ended with the resets that were due, and left nothing behind. */
bool traffic_left_nothing(struct traffic *traffic);
