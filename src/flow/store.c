#include "weir/flow/store.h"

#include <string.h>

#include <rte_malloc.h>

#define SLOT_USED UINT32_MAX

size_t store_bytes(uint32_t capacity, size_t entry_size)
{
    return hash_bytes(capacity, sizeof(struct store_key)) +
           capacity * (entry_size + sizeof(uint32_t));
}

bool store_create(struct store *store, uint32_t capacity, size_t entry_size, int socket,
                  struct random *random)
{
    if (hash_exists(&store->hash))
        return true;
    store->entry_size = entry_size;
    store->capacity = capacity;
    store->entries = rte_calloc_socket("store", capacity, entry_size, 0, socket);
    store->next_free = rte_calloc_socket("store", capacity, sizeof(uint32_t), 0, socket);
    if (store->entries && store->next_free &&
        hash_create(&store->hash, capacity, sizeof(struct store_key), socket, random))
        return true;
    store_free(store);
    return false;
}

void store_free(struct store *store)
{
    hash_free(&store->hash);
    rte_free(store->entries);
    rte_free(store->next_free);
    store->entries = NULL;
    store->next_free = NULL;
}

void *store_used_at(const struct store *store, uint32_t slot)
{
    return store->next_free[slot] == SLOT_USED ? store_at(store, slot) : NULL;
}

void *store_find(const struct store *store, const struct store_key *key)
{
    uint64_t slot = store->count ? hash_find(&store->hash, key, sizeof(*key)) : HASH_ABSENT;

    return slot == HASH_ABSENT ? NULL : store_at(store, slot);
}

void *store_add(struct store *store, const struct store_key *key)
{
    bool fresh = store->count == store->extent;
    uint32_t slot = fresh ? store->extent : store->first_free;

    if (!hash_exists(&store->hash) || store->count == store->capacity ||
        !hash_add(&store->hash, key, sizeof(*key), slot))
        return NULL;
    if (fresh)
        store->extent++;
    else
        store->first_free = store->next_free[slot];
    store->next_free[slot] = SLOT_USED;
    store->count++;
    return memcpy(store_at(store, slot), key, sizeof(*key));
}

void store_remove(struct store *store, void *entry)
{
    uint32_t slot = store_slot(store, entry);

    hash_remove(&store->hash, entry, sizeof(struct store_key));
    store->next_free[slot] = store->first_free;
    store->first_free = slot;
    store->count--;
}
