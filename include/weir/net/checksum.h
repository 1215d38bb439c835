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

/* For a sum below 2^48, as any datagram's is. The product adds its words and their carries. */
static inline uint16_t sum_fold(uint64_t sum)
{
    return sum * 0x0001000100010001 >> 48;
}

static inline be16 checksum_of(uint64_t sum)
{
    return ~sum_fold(sum);
}

static inline int64_t sum_change(uint64_t before, uint64_t after)
{
    return (int64_t)after - (int64_t)before;
}

static inline be16 checksum_changed(be16 checksum, int64_t change)
{
    /* A multiple of 0xffff is zero here, and this one keeps the total between 0 and 2^48. */
    return checksum_of((0xffffULL << 31) + change - checksum);
}

/* UDP's zero means "none": it stays, and a computed zero is sent as its other form. */
static inline be16 udp_checksum_kept(be16 before, be16 after)
{
    return !before ? 0 : after ? after : 0xffff;
}

/* Copies 16-bit words into a header, and returns the change to its sum.  */
static inline __attribute__((always_inline)) int64_t sum_replace(void *field, const void *value,
                                                                 size_t size)
{
    int64_t change = 0;

    for (size_t i = 0; i < size / sizeof(any_u32); i++)
        change += sum_change(((const any_u32 *)field)[i], ((const any_u32 *)value)[i]);
    if (size & 2)
        change += sum_change(((const any_u16 *)field)[size / 2 - 1],
                             ((const any_u16 *)value)[size / 2 - 1]);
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
