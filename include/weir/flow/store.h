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

/*
 * rte_hash finds the keys. A tag_index may find a `struct store_key`, where `weir bench` is at
 * least 15% slower without it.
 */
#define STORE_OF(entry) ((struct store_type){sizeof(entry), sizeof(((entry *)0)->key), false})
#define TAGGED_STORE_OF(entry) ((struct store_type){sizeof(entry), sizeof(struct store_key), true})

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

/* The rest are for tagged stores. They read a key as it was written, since a wider load stalls. */

static inline struct hash_slot tagged_store_slot(const struct store *store,
                                                 const struct store_key *key)
{
    const uint64_t *secret = store->index.secret.words;
    uint64_t address = hash_fold(key->addr.halves[0] ^ secret[0], key->addr.halves[1] ^ secret[1]);
    uint64_t hash = hash_fold(address ^ key->scope ^ secret[1], key->number ^ secret[0]);

    return tag_index_slot(&store->tags, (hash + key->protocol) * GOLDEN_RATIO_64);
}

static inline void *tagged_store_find(const struct store *store, const struct store_key *key)
{
    if (!store->count)
        return NULL;

    struct tag_search search = tag_search_begin(&store->tags, tagged_store_slot(store, key));

    for (uint32_t slot; (slot = tag_search_next(&store->tags, &search)) != TAG_ABSENT;) {
        struct store_key *entry = store_at(store, slot);

        if (addr_equal(&entry->addr, &key->addr) && entry->scope == key->scope &&
            entry->number == key->number && entry->protocol == key->protocol)
            return entry;
    }
    return NULL;
}

/* Reads no entry, and so is wrongly false for about one absent key in 10,000. */
static inline bool tagged_store_lacks(const struct store *store, const struct store_key *key)
{
    return !store->count ||
           tag_index_candidate(&store->tags, tagged_store_slot(store, key)) == TAG_ABSENT;
}
