/* A fixed number of small entries, each beginning with its key, that never move. */
#pragma once

#include "weir/flow/hash_index.h"
#include "weir/flow/tag_index.h"
#include "weir/net/address.h"

/* The usual key: an address, and whatever else tells entries apart. Unused members are zero. */
struct store_key {
    struct addr addr;
    uint64_t scope;
    uint32_t number;
    uint32_t protocol;
};

/* An entry begins with its `key`, of whole 64-bit words with no padding. */
struct store_type {
    uint32_t entry_size, key_size;
    bool tagged;
};

/* rte_hash finds the keys. A tag_index may where `weir bench` is at least 15% slower without it. */
#define STORE_OF(entry) ((struct store_type){sizeof(entry), sizeof(((entry *)0)->key), false})
#define TAGGED_STORE_OF(entry) ((struct store_type){sizeof(entry), sizeof(((entry *)0)->key), true})

struct store {
    struct hash_index index; /* gives a slot; a tagged store uses only its secret and key size */
    struct tag_index tags;
    uint8_t *entries;
    uint32_t *next_free;
    uint32_t entry_size, count;
    uint32_t capacity; /* set last: the owner may look while the control core creates the store */
    uint32_t extent;   /* no slot from here on has ever been used */
    uint32_t first_free;
};

size_t store_bytes(uint32_t capacity, struct store_type type);
/* Does nothing if the store exists. */
bool store_create(struct store *store, uint32_t capacity, struct store_type type, int socket,
                  struct random *random);
void store_free(struct store *store);

static inline void *store_at(const struct store *store, uint32_t slot)
{
    return store->entries + (size_t)slot * store->entry_size;
}

static inline uint32_t store_slot(const struct store *store, const void *entry)
{
    return ((const uint8_t *)entry - store->entries) / store->entry_size;
}

/* NULL for a slot below `extent` that is free. */
void *store_used_at(const struct store *store, uint32_t slot);
void *store_find(const struct store *store, const void *key);
/* For a key that is absent. Beyond the key, the entry is as its last user left it. NULL if full. */
void *store_add(struct store *store, const void *key);
void store_remove(struct store *store, void *entry);
