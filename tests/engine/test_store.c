/* A store holds all that it was sized for, in no more memory than it asked for. */
#include <rte_malloc.h>

#include "weir/flow/store.h"

#include "rig/harness.h"

struct entry {
    struct store_key key;
    uint64_t value;
};

static struct store_key *key_of(uint64_t number)
{
    static struct store_key key;

    key.scope = number;
    return &key;
}

static void fill_and_turn_over(struct store_type type, uint32_t capacity)
{
    struct store store = {0};

    assert_true(store_create(&store, capacity, type, SOCKET_ID_ANY, &(struct random){0}));
    for (uint64_t next = 0; next < 4 * (uint64_t)capacity; next++) {
        if (next >= capacity) {
            struct entry *oldest = store_find(&store, key_of(next - capacity));

            assert_null(store_add(&store, key_of(next)));
            assert_non_null(oldest);
            assert_int_equal(oldest->value, next - capacity);
            store_remove(&store, oldest);
            assert_null(store_find(&store, key_of(next - capacity)));
        }

        struct entry *entry = store_add(&store, key_of(next));

        assert_non_null(entry);
        entry->value = next;
    }
    store_free(&store);
}

/* 14,556 fills rte_hash's buckets as far as any capacity does, and 14,558 doubles them. */
static const uint32_t capacities[] = {1, 7, 8, 2048, 14556, 14558, 16384, 100000};

TEST(a_full_store_takes_a_new_key_for_each_that_leaves)
{
    start_eal();
    for (size_t i = 0; i < RTE_DIM(capacities); i++) {
        fill_and_turn_over(STORE_OF(struct entry), capacities[i]);
        fill_and_turn_over(TAGGED_STORE_OF(struct entry), capacities[i]);
    }
}

static size_t eal_bytes_in_use(void)
{
    struct rte_malloc_socket_stats heap = {0};
    size_t bytes = 0;

    for (unsigned i = 0; i < rte_socket_count(); i++)
        if (rte_malloc_get_socket_stats(rte_socket_id_by_idx(i), &heap) == 0)
            bytes += heap.heap_allocsz_bytes;
    return bytes;
}

/* Here only rte_hash takes the EAL's memory: the entries come from the rig's heap. */
TEST(rte_hash_takes_the_memory_that_was_reckoned_for_it)
{
    struct store_type type = STORE_OF(struct entry);

    start_eal();
    for (size_t i = 0; i < RTE_DIM(capacities); i++) {
        size_t reckoned = hash_index_bytes(capacities[i], type.key_size);
        size_t before = eal_bytes_in_use();
        struct store store = {0};

        assert_true(store_create(&store, capacities[i], type, SOCKET_ID_ANY, &(struct random){0}));
        assert_in_range(eal_bytes_in_use() - before, reckoned - 4096, reckoned);
        store_free(&store);
        assert_int_equal(eal_bytes_in_use(), before);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_store_takes_a_new_key_for_each_that_leaves),
        cmocka_unit_test(rte_hash_takes_the_memory_that_was_reckoned_for_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
