/* A fixed number of small entries, each beginning with its key, that never move. */
#pragma once

#include "weir/flow/tag_index.h"
#include "weir/net/address.h"

/* The usual key: an address, and whatever else tells entries apart. Unused members are zero. */
struct store_key {
    struct addr addr;
    uint64_t scope;
    uint32_t number;
    uint32_t protocol;
};

struct store {
    struct tag_index index;
    struct hash_key secret;
    uint8_t *entries;
    uint32_t *next_free;
    uint32_t entry_size, key_size, count;
    uint32_t capacity; /* set last: the owner may look while the control core creates the store */
    uint32_t extent;   /* no slot from here on has ever been used */
    uint32_t first_free;
};

size_t store_bytes(uint32_t capacity, size_t entry_size);
/* Does nothing if the store exists. Keys are whole 64-bit words, with no padding. */
bool store_create_keyed(struct store *store, uint32_t capacity, size_t entry_size, size_t key_size,
                        int socket, struct random *random);
void store_free(struct store *store);

static inline bool store_create(struct store *store, uint32_t capacity, size_t entry_size,
                                int socket, struct random *random)
{
    return store_create_keyed(store, capacity, entry_size, sizeof(struct store_key), socket,
                              random);
}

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
