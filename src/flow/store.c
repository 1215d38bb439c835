/* A keyed table of fixed entries, over rte_hash or the index of tags. */
#include "weir/flow/store.h"

#include <string.h>

#include <rte_malloc.h>

#define SLOT_USED UINT32_MAX

enum { FRESH_PREFETCH_BYTES = 512 };

size_t store_bytes(uint32_t capacity, struct store_type type)
{
    return (type.tagged ? tag_index_bytes(capacity) : hash_index_bytes(capacity, type.key_size)) +
           capacity * (type.entry_size + sizeof(uint32_t));
}

bool store_create(struct store *store, uint32_t capacity, struct store_type type, int socket,
                  struct random *random)
{
    if (store->capacity)
        return true;
    if (type.tagged)
        store->index = (struct hash_index){.secret = random_key(random), .key_size = type.key_size};
    store->entry_size = type.entry_size;
    store->entries = rte_calloc_socket("store", capacity, type.entry_size, 0, socket);
    store->next_free = rte_calloc_socket("store", capacity, sizeof(uint32_t), 0, socket);
    if (!store->entries || !store->next_free ||
        !(type.tagged
              ? tag_index_create(&store->tags, capacity, socket)
              : hash_index_create(&store->index, capacity, type.key_size, socket, random))) {
        store_free(store);
        return false;
    }
    __atomic_store_n(&store->capacity, capacity, __ATOMIC_RELEASE);
    return true;
}

void store_free(struct store *store)
{
    hash_index_free(&store->index);
    tag_index_free(&store->tags);
    rte_free(store->entries);
    rte_free(store->next_free);
    store->entries = NULL;
    store->next_free = NULL;
}

void *store_used_at(const struct store *store, uint32_t slot)
{
    return store->next_free[slot] == SLOT_USED ? store_at(store, slot) : NULL;
}

static void *find_by_rte_hash(const struct store *store, const void *key)
{
    uint64_t slot = hash_index_find(&store->index, key);

    return slot == HASH_ABSENT ? NULL : store_at(store, slot);
}

void *store_find(const struct store *store, const void *key)
{
    if (!store->count)
        return NULL;
    if (store->index.hash)
        return find_by_rte_hash(store, key);

    return tagged_store_find(store, key);
}

void *store_add(struct store *store, const void *key)
{
    bool fresh = store->count == store->extent;
    uint32_t slot = fresh ? store->extent : store->first_free;

    if (store->count == __atomic_load_n(&store->capacity, __ATOMIC_ACQUIRE))
        return NULL;
    if (!store->index.hash)
        tag_index_add(&store->tags, tagged_store_slot(store, key), slot);
    else if (!hash_index_add(&store->index, key, slot))
        return NULL;
    if (fresh)
        store->extent++;
    else
        store->first_free = store->next_free[slot];
    store->next_free[slot] = SLOT_USED;
    store->count++;
    if (store->index.hash)
        return memcpy(store_at(store, slot), key, store->index.key_size);
    /* Fresh entries go in order, and each would miss the cache. */
    __builtin_prefetch((char *)store_at(store, slot) + FRESH_PREFETCH_BYTES, 1);

    struct store_key *entry = store_at(store, slot);
    const struct store_key *given = key;

    *entry = (struct store_key){{.halves = {given->addr.halves[0], given->addr.halves[1]}},
                                given->scope,
                                given->number,
                                given->protocol};
    return entry;
}

void store_remove(struct store *store, void *entry)
{
    uint32_t slot = store_slot(store, entry);

    if (store->index.hash)
        hash_index_remove(&store->index, entry);
    else
        tag_index_remove(&store->tags, tagged_store_slot(store, entry), slot);
    store->next_free[slot] = store->first_free;
    store->first_free = slot;
    store->count--;
}
