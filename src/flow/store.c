/* A keyed table of fixed entries, over rte_hash or the index of tags. */
#include "weir/flow/store.h"

#include <string.h>

#include <rte_malloc.h>

#define SLOT_USED UINT32_MAX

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

static inline struct hash_slot place_of(const struct store *store, const void *key)
{
    return tag_index_slot(&store->tags, hash_index_hash(&store->index, key));
}

static inline bool keys_equal(const struct store *store, const any_u64 *a, const any_u64 *b)
{
    uint64_t differences = 0;

    for (unsigned i = 0; i < store->index.key_size / sizeof(*a); i++)
        differences |= a[i] ^ b[i];
    return !differences;
}

void *store_find(const struct store *store, const void *key)
{
    if (!store->count)
        return NULL;
    if (store->index.hash) {
        uint64_t slot = hash_index_find(&store->index, key);

        return slot == HASH_ABSENT ? NULL : store_at(store, slot);
    }

    struct tag_search search = tag_search_begin(&store->tags, place_of(store, key));

    for (uint32_t slot; (slot = tag_search_next(&store->tags, &search)) != TAG_ABSENT;)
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
    if (!store->index.hash)
        tag_index_add(&store->tags, place_of(store, key), slot);
    else if (!hash_index_add(&store->index, key, slot))
        return NULL;
    if (fresh)
        store->extent++;
    else
        store->first_free = store->next_free[slot];
    store->next_free[slot] = SLOT_USED;
    store->count++;
    return memcpy(store_at(store, slot), key, store->index.key_size);
}

void store_remove(struct store *store, void *entry)
{
    uint32_t slot = store_slot(store, entry);

    if (store->index.hash)
        hash_index_remove(&store->index, entry);
    else
        tag_index_remove(&store->tags, place_of(store, entry), slot);
    store->next_free[slot] = store->first_free;
    store->first_free = slot;
    store->count--;
}
