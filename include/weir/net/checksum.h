/*
 * The Internet checksum (RFC 1071, 1624). A sum is kept unfolded in 64 bits, over words as they
 * lie in memory, so nothing is ever byte-swapped.
 */
#pragma once

#include <stddef.h>

#include "weir/net/wire.h"

static inline uint64_t sum_bytes(const void *data, size_t size)
{
    const uint8_t *at = data;
    uint64_t sum = 0;

    for (; size >= 4; size -= 4, at += 4)
        sum += *(const any_u32 *)at;
    if (size & 2)
        sum += *(const any_u16 *)at;
    if (size & 1)
        sum += htons(at[size - 1] << 8);
    return sum;
}

static inline uint16_t sum_fold(uint64_t sum)
{
    uint32_t half = (sum + (sum << 32 | sum >> 32)) >> 32;

    return (half + (half << 16 | half >> 16)) >> 16;
}

/* The same for a sum below 2^48. One multiplication adds up its three words and their carries. */
static inline uint16_t sum_fold_short(uint64_t sum)
{
    return sum * 0x0001000100010001 >> 48;
}

/* What to add to a sum when words that summed to `before` come to sum to `after`. */
static inline uint64_t sum_change(uint64_t before, uint64_t after)
{
    /* A multiple of 0xffff is zero here, and this one exceeds the sum of any packet. */
    return (0xffffULL << 32) - before + after;
}

static inline be16 checksum_of(uint64_t sum)
{
    return ~sum_fold(sum);
}

static inline be16 checksum_changed(be16 checksum, uint64_t change)
{
    return checksum_of((uint16_t)~checksum + change);
}

/* Quicker, for the difference that up to 64 words make. */
static inline be16 checksum_nudged(be16 checksum, int64_t difference)
{
    return ~sum_fold_short((0xffffULL << 24) + difference - checksum);
}

/* UDP's zero means "none": it stays, and a computed zero is sent as its other form. */
static inline be16 udp_checksum_kept(be16 before, be16 after)
{
    return !before ? 0 : after ? after : 0xffff;
}

static inline be16 udp_checksum_changed(be16 checksum, uint64_t change)
{
    return udp_checksum_kept(checksum, checksum_changed(checksum, change));
}

/* Copies whole words into a header, and returns the difference to its sum. */
static inline __attribute__((always_inline)) int64_t words_replace(void *field, const void *value,
                                                                   size_t size)
{
    int64_t difference = 0;

    for (size_t i = 0; i < size / sizeof(any_u32); i++)
        difference += (int64_t)((const any_u32 *)value)[i] - ((const any_u32 *)field)[i];
    __builtin_memcpy(field, value, size);
    return difference;
}

/* Copies whole words into a header, and returns the change to its sum. */
static inline uint64_t sum_replace(void *field, const void *value, size_t size)
{
    uint64_t change = sum_change(sum_bytes(field, size), sum_bytes(value, size));

    __builtin_memcpy(field, value, size);
    return change;
}

/* Writes a word, moves on, and returns its sum, which is quicker than reading it back. */
static inline uint64_t put_word(uint8_t **at, uint32_t word)
{
    *(any_u32 *)*at = htonl(word);
    *at += sizeof(word);
    return htonl(word);
}
