/* One connection as its two ends see it: what each sends, and what the other must receive. */
#pragma once

#include "weir/flow/record.h"

#include "layout.h"

/* Small, because millions of them share the cache with weir's table. */
struct conversation {
    uint32_t index;
    uint32_t sent[SIDES];         /* sequence numbers used */
    uint32_t shift[SIDES];        /* what weir adds to them */
    uint32_t source, destination; /* on the servers' side, once the first packet is through */
    uint16_t source_port, destination_port;
};

/* The index of a client's conversation, as far as its low byte. */
uint8_t conversation_index_of(const struct rule_layout *rule, struct end client);

/* The packet that `sender` would send next, as it looks on the side `seen`. */
void conversation_packet(const struct rule_layout *rule, const struct conversation *conversation,
                         enum side sender, enum side seen, uint8_t flags,
                         struct bench_packet *packet);
/* Takes note of the choices that weir made for a side's first packet. False if they are wrong. */
bool conversation_learn(const struct rule_layout *rule, struct conversation *conversation,
                        enum side sender, const struct bench_packet *first);
