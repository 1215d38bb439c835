/* Gives out a store's slots, and finds them by key. */
#include "weir/flow/store.h"

#include <string.h>

#include <rte_malloc.h>

#include "weir/net/wire.h"

#define SLOT_USED UINT32_MAX

size_t store_bytes(uint32_t capacity, size_t entry_size)
{
    return tag_index_bytes(capacity) + capacity * (entry_size + sizeof(uint32_t));
}

bool store_create_keyed(struct store *store, uint32_t capacity, size_t entry_size, size_t key_size,
                        int socket, struct random *random)
{
    if (store->capacity)
        return true;
    store->entry_size = entry_size;
    store->key_size = key_size;
    store->secret.words[0] = random_next(random);
    store->secret.words[1] = random_next(random);
    store->entries = rte_calloc_socket("store", capacity, entry_size, 0, socket);
    store->next_free = rte_calloc_socket("store", capacity, sizeof(uint32_t), 0, socket);
    if (!store->entries || !store->next_free ||
        !tag_index_create(&store->index, capacity, socket)) {
        store_free(store);
        return false;
    }
    __atomic_store_n(&store->capacity, capacity, __ATOMIC_RELEASE);
    return true;
}

void store_free(struct store *store)
{
    tag_index_free(&store->index);
    rte_free(store->entries);
    rte_free(store->next_free);
    store->entries = NULL;
    store->next_free = NULL;
}

void *store_used_at(const struct store *store, uint32_t slot)
{
    return store->next_free[slot] == SLOT_USED ? store_at(store, slot) : NULL;
}

static inline struct tag_place place_of(const struct store *store, const any_u64 *key)
{
    uint64_t hash = 0;

    for (unsigned i = 0; i < store->key_size / sizeof(*key); i++)
        hash = hash_fold(key[i] ^ store->secret.words[0], hash ^ store->secret.words[1]);
    return tag_index_place(&store->index, hash * GOLDEN_RATIO_64);
}

static inline bool keys_equal(const struct store *store, const any_u64 *a, const any_u64 *b)
{
    uint64_t differences = 0;

    for (unsigned i = 0; i < store->key_size / sizeof(*a); i++)
        differences |= a[i] ^ b[i];
    return !differences;
}

void *store_find(const struct store *store, const void *key)
{
    if (!store->count)
        return NULL;

    struct tag_search search = tag_search_begin(&store->index, place_of(store, key));

    for (uint32_t slot; (slot = tag_search_next(&store->index, &search)) != TAG_ABSENT;)
        if (keys_equal(store, key, store_at(store, slot)))
            return store_at(store, slot);
    return NULL;
}

void *store_add(struct store *store, const void *key)
{
    bool fresh = store->count == store->extent;
    uint32_t slot = fresh ? store->extent : store->first_free;

    if (store->count == __atomic_load_n(&store->capacity, __ATOMIC_ACQUIRE))
        return NULL;
    tag_index_add(&store->index, place_of(store, key), slot);
    if (fresh)
        store->extent++;
    else
        store->first_free = store->next_free[slot];
    store->next_free[slot] = SLOT_USED;
    store->count++;
    return memcpy(store_at(store, slot), key, store->key_size);
}

void store_remove(struct store *store, void *entry)
{
    uint32_t slot = store_slot(store, entry);

    tag_index_remove(&store->index, place_of(store, entry), slot);
    store->next_free[slot] = store->first_free;
    store->first_free = slot;
    store->count--;
}
