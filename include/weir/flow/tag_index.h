/*
 * From hashes to numbers. It keeps 15 bits of each hash and no key: whoever asks compares the key
 * in the record that a number names, which it was going to read anyway. So a lookup misses the
 * cache twice, where rte_hash's misses three times, and either miss can be prefetched.
 */
#pragma once

#include <assert.h>
#include <stdalign.h>
#include <stdbool.h>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "weir/net/keyed_hash.h"

enum { TAGS_A_BUCKET = 10 };

#define TAG_ABSENT UINT32_MAX

/* What finds its bucket full goes to the next one that has room, and nothing ever moves. */
struct tag_bucket {
    alignas(64) uint16_t tags[TAGS_A_BUCKET]; /* zero is free */
    uint32_t passed;                          /* entries that found this bucket full */
    uint32_t values[TAGS_A_BUCKET];
};

static_assert(sizeof(struct tag_bucket) == 64, "a bucket is one cache line");

struct tag_index {
    struct tag_bucket *buckets;
    uint32_t size; /* in buckets */
};

/* Where a hash belongs. */
struct hash_slot {
    uint32_t bucket;
    uint16_t tag;
};

size_t tag_index_bytes(uint32_t capacity);
bool tag_index_create(struct tag_index *index, uint32_t capacity, int socket);
void tag_index_free(struct tag_index *index);

/* Does nothing if the value is not there. */
void tag_index_remove(struct tag_index *index, struct hash_slot place, uint32_t value);

static inline struct hash_slot tag_index_slot(const struct tag_index *index, uint64_t hash)
{
    return (struct hash_slot){hash_scale(hash >> 32, index->size), hash >> 16 | 1};
}

static inline void tag_index_prefetch(const struct tag_index *index, struct hash_slot place)
{
    __builtin_prefetch(&index->buckets[place.bucket]);
}

/* Bit 2n is set if slot n has the tag. */
static inline uint32_t tag_bucket_matches(const struct tag_bucket *bucket, uint16_t tag)
{
#ifdef __AVX2__
    __m256i equal =
        _mm256_cmpeq_epi16(_mm256_set1_epi16((short)tag), *(const __m256i *)bucket->tags);

    return _mm256_movemask_epi8(equal) & 0x55555555u >> (32 - 2 * TAGS_A_BUCKET);
#else
    uint32_t matches = 0;

    for (unsigned slot = 0; slot < TAGS_A_BUCKET; slot++)
        matches |= (uint32_t)(bucket->tags[slot] == tag) << 2 * slot;
    return matches;
#endif
}

static inline unsigned tag_first_slot(uint32_t matches)
{
    return (unsigned)__builtin_ctz(matches) / 2;
}

/* A quick look that settles most misses. */
static inline bool tag_index_lacks(const struct tag_index *index, struct hash_slot place)
{
    const struct tag_bucket *bucket = &index->buckets[place.bucket];

    return !(tag_bucket_matches(bucket, place.tag) | bucket->passed);
}

struct tag_search {
    struct hash_slot at;
    uint32_t home, matches;
};

static inline struct tag_search tag_search_begin(const struct tag_index *index,
                                                 struct hash_slot place)
{
    return (struct tag_search){place, place.bucket,
                               tag_bucket_matches(&index->buckets[place.bucket], place.tag)};
}

static inline uint32_t tag_bucket_after(const struct tag_index *index, uint32_t bucket)
{
    return bucket + 1 < index->size ? bucket + 1 : 0;
}

/* The caller keeps within the capacity, and then there is always room. */
static inline void tag_index_add(struct tag_index *index, struct hash_slot place, uint32_t value)
{
    for (uint32_t at = place.bucket;; at = tag_bucket_after(index, at)) {
        struct tag_bucket *bucket = &index->buckets[at];
        uint32_t vacant = tag_bucket_matches(bucket, 0);

        if (__builtin_expect(vacant, 1)) {
            bucket->tags[tag_first_slot(vacant)] = place.tag;
            bucket->values[tag_first_slot(vacant)] = value;
            return;
        }
        bucket->passed++;
    }
}

/* The next value that may have been added at the place, or TAG_ABSENT. */
static inline uint32_t tag_search_next(const struct tag_index *index, struct tag_search *search)
{
    while (!search->matches) {
        if (!index->buckets[search->at.bucket].passed)
            return TAG_ABSENT;
        search->at.bucket = tag_bucket_after(index, search->at.bucket);
        if (search->at.bucket == search->home)
            return TAG_ABSENT;
        search->matches = tag_bucket_matches(&index->buckets[search->at.bucket], search->at.tag);
    }

    unsigned slot = tag_first_slot(search->matches);

    search->matches &= search->matches - 1;
    return index->buckets[search->at.bucket].values[slot];
}

/* The first such value. About one in 10,000 is another key's. */
static inline uint32_t tag_index_candidate(const struct tag_index *index, struct hash_slot place)
{
    struct tag_search search = tag_search_begin(index, place);

    return tag_search_next(index, &search);
}
