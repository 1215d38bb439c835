/*
 * The firewall's rules as aggregated bit vectors (Baboescu and Varghese, 2001). Each field's values
 * are cut into intervals, and each interval has the set of the rules that take it. The rules that
 * match a connection are those in all five of its sets.
 */
#pragma once

#include "weir/policy/firewall.h"
#include "weir/policy/range_trie.h"

enum firewall_field {
    FIELD_FROM,
    FIELD_TO,
    FIELD_SOURCE,
    FIELD_DESTINATION,
    FIELD_SERVICE,
    FIREWALL_FIELDS,
};

/* A port's index, an address as a number, or what service_value() gives. */
typedef unsigned __int128 field_value;

static inline uint32_t service_value(uint32_t protocol, uint16_t port)
{
    return protocol << 16 | port;
}

enum { WORD_BITS = 64, SET_WORDS = 256, BLOCK_WORDS = 16, SET_BITS = SET_WORDS * WORD_BITS };

_Static_assert((int)FIREWALL_RULES_MAX <= SET_BITS, "a set has a bit for each rule");

struct rule_block {
    uint64_t words[BLOCK_WORDS];
};

/* Neighboring intervals differ in few rules, so sets share their blocks. */
struct rule_set {
    uint64_t summary[SET_WORDS / WORD_BITS];  /* a bit for each word that is not zero */
    uint32_t blocks[SET_WORDS / BLOCK_WORDS]; /* where each begins among the index's words */
};

/* Its trie's results are the byte offsets of sets. */
struct field_roots {
    uint32_t all;
    uint32_t last_word; /* for ports, services and IPv4, whose other words are known */
};

struct firewall_index {
    unsigned references;
    struct field_roots fields[FIREWALL_FIELDS];
    uint32_t *nodes;
    struct rule_set *sets;
    uint64_t *words;
    /* Rules for neighboring values lie together, or no summary would rule a word out. */
    uint16_t rule_at[SET_BITS]; /* rising within a word */
};
