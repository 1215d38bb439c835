/* What tuples that were chosen to collide cost the tables, counted in reads and not in time. */
#include <rte_hash.h>
#include <rte_hash_crc.h>
#include <rte_thash.h>

#include "weir/flow/store.h"
#include "weir/flow/table.h"
#include "weir/policy/ownership.h"

#include "rig/harness.h"

enum { KEY_BITS = 14, KEYS = 1 << KEY_BITS, SOURCE_BITS = 48 };

typedef uint32_t tuple_hash(const struct tuple *tuple);

static uint32_t crc32c(const struct tuple *tuple)
{
    return rte_hash_crc(tuple, sizeof(*tuple), 0);
}

static uint32_t toeplitz(const struct tuple *tuple)
{
    const struct addr addresses[] = {tuple->src, tuple->dst};
    uint32_t input[RSS_INPUT_MAX / sizeof(uint32_t)], count = 0;

    for (size_t i = 0; i < RTE_DIM(addresses); i++)
        for (unsigned word = tuple_family(tuple) == IPV4 ? 3 : 0; word < 4; word++)
            input[count++] = ntohl(addresses[i].words[word]);
    input[count++] = (uint32_t)ntohs(tuple->src_port) << 16 | ntohs(tuple->dst_port);
    return rte_softrss(input, count, rss_key);
}

/* A sender chooses its port and 32 bits of its address. */
static struct tuple from_source(enum family family, uint64_t source)
{
    struct tuple tuple = {addr_of(family == IPV4 ? "0.0.0.0" : "2001:db8:7::"),
                          addr_of(family == IPV4 ? "192.0.2.1" : "2001:db8::1"), source >> 32,
                          htons(53), IPPROTO_UDP};

    tuple.src.words[3] = source;
    return tuple;
}

/* Both hashes are linear, so elimination finds changes of the source that leave them as they are.
 */
static void find_neutral_changes(enum family family, tuple_hash *hash,
                                 uint64_t neutral[SOURCE_BITS])
{
    struct {
        uint64_t change;
        uint32_t effect;
    } pivots[32] = {0};
    struct tuple plain = from_source(family, 0);

    for (unsigned bit = 0; bit < SOURCE_BITS; bit++) {
        uint64_t change = 1ULL << bit;
        uint32_t effect = hash((struct tuple[]){from_source(family, change)}) ^ hash(&plain);

        while (effect && pivots[__builtin_ctz(effect)].effect) {
            change ^= pivots[__builtin_ctz(effect)].change;
            effect ^= pivots[__builtin_ctz(effect)].effect;
        }
        if (effect) {
            pivots[__builtin_ctz(effect)].change = change;
            pivots[__builtin_ctz(effect)].effect = effect;
        } else {
            *neutral++ = change;
        }
    }
}

/* Tuples that all have one hash, or random ones if it is NULL. They last until the next call. */
static const struct tuple *choose_tuples(enum family family, tuple_hash *hash)
{
    static struct tuple tuples[KEYS];
    uint64_t neutral[SOURCE_BITS], source = 0;
    struct random random = {0};

    if (hash)
        find_neutral_changes(family, hash, neutral);
    for (unsigned i = 0; i < KEYS; i++) {
        source ^= hash ? neutral[__builtin_ctz(i + 1)] : random_next(&random);
        tuples[i] = from_source(family, source);
        assert_true(!hash || hash(&tuples[i]) == hash(&tuples[0]));
    }
    return tuples;
}

/* To find each key once: buckets that are read, and records that its tag leads to in its own. */
static double reads_a_lookup(const struct tag_index *index)
{
    uint64_t reads = 0, keys = 0;

    for (const struct tag_bucket *bucket = index->buckets; bucket < index->buckets + index->size;
         bucket++) {
        reads += bucket->passed;
        for (unsigned slot = 0; slot < TAGS_A_BUCKET; slot++) {
            keys += bucket->tags[slot] != 0;
            for (unsigned tried = 0; bucket->tags[slot] && tried <= slot; tried++)
                reads += bucket->tags[tried] == bucket->tags[slot];
        }
    }
    assert_int_equal(keys, KEYS);
    return 1 + (double)reads / KEYS;
}

static double cost_in_full_flow_table(const struct tuple *tuples, struct random *secrets)
{
    struct flow_table table;
    struct flow *flow = NULL;

    assert_true(flow_table_create(&table, KEYS / SIDES, 0, 0, secrets));
    assert_true(flow_table_add_ipv6(&table, 0));
    for (unsigned i = 0; i < KEYS; i++) {
        flow = i % SIDES ? flow : flow_table_take(&table);
        assert_true(flow_index(&table, flow, i % SIDES, &tuples[i]));
    }

    double cost = reads_a_lookup(&table.index);

    flow_table_free(&table);
    return cost;
}

struct entry {
    struct tuple key;
};

static struct store *full_store(struct store_type type, const struct tuple *tuples,
                                struct random *secrets)
{
    static struct store store;

    start_eal();
    store = (struct store){0};
    assert_true(store_create(&store, KEYS, type, SOCKET_ID_ANY, secrets));
    for (unsigned i = 0; i < KEYS; i++)
        assert_non_null(store_add(&store, &tuples[i]));
    return &store;
}

static double cost_in_full_tagged_store(const struct tuple *tuples, struct random *secrets)
{
    struct store *store = full_store(TAGGED_STORE_OF(struct entry), tuples, secrets);
    double cost = reads_a_lookup(&store->tags);

    store_free(store);
    return cost;
}

static uint64_t keys_compared;

static int count_comparison(const void *a, const void *b, size_t size)
{
    keys_compared++;
    return memcmp(a, b, size);
}

/* rte_hash does not show its buckets, but it compares every key whose hash is the same. */
static double cost_in_full_store(const struct tuple *tuples, struct random *secrets)
{
    struct store *store = full_store(STORE_OF(struct entry), tuples, secrets);

    keys_compared = 0;
    rte_hash_set_cmp_func(store->index.hash, count_comparison);
    for (unsigned i = 0; i < KEYS; i++)
        assert_non_null(store_find(store, &tuples[i]));
    store_free(store);
    return 1 + (double)keys_compared / KEYS;
}

/* Two reads are the least: a bucket and a record. */
static void assert_cheap(double (*cost_of)(const struct tuple *tuples, struct random *secrets))
{
    const struct {
        const char *name;
        tuple_hash *hash;
    } kinds[] = {{"random", NULL}, {"one CRC32C", crc32c}, {"one Toeplitz hash", toeplitz}};
    uint64_t rounds = setting("WEIR_SECRETS", 8);

    for (enum family family = IPV4; family < FAMILIES; family++) {
        for (size_t kind = 0; kind < RTE_DIM(kinds); kind++) {
            const struct tuple *tuples = choose_tuples(family, kinds[kind].hash);
            struct random secrets = {0};
            double sum = 0, worst = 0;

            for (unsigned round = 0; round < rounds; round++) {
                double cost = cost_of(tuples, &secrets);

                sum += cost;
                worst = RTE_MAX(worst, cost);
            }
            print_message("IPv%d, %s: %.3f reads a lookup, and %.3f under the worst secret\n",
                          family == IPV4 ? 4 : 6, kinds[kind].name, sum / (double)rounds, worst);
            assert_true(worst < 2.03);
        }
    }
}

TEST(the_flow_table_takes_colliding_tuples_as_it_does_random_ones)
{
    assert_cheap(cost_in_full_flow_table);
}

TEST(a_store_takes_colliding_tuples_as_it_does_random_ones)
{
    assert_cheap(cost_in_full_store);
    assert_cheap(cost_in_full_tagged_store);
}

TEST(the_same_tuples_would_ruin_an_index_by_crc)
{
    const struct tuple *tuples = choose_tuples(IPV4, crc32c);
    struct tag_index index;

    assert_true(tag_index_create(&index, KEYS, 0));
    for (unsigned i = 0; i < KEYS; i++)
        tag_index_add(&index, tag_index_slot(&index, crc32c(&tuples[i]) * GOLDEN_RATIO_64), i);
    print_message("%.0f reads a lookup\n", reads_a_lookup(&index));
    assert_true(reads_a_lookup(&index) > 800);
    tag_index_free(&index);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_flow_table_takes_colliding_tuples_as_it_does_random_ones),
        cmocka_unit_test(a_store_takes_colliding_tuples_as_it_does_random_ones),
        cmocka_unit_test(the_same_tuples_would_ruin_an_index_by_crc),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
