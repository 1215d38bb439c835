/*
 * Makes libFuzzer move whole words and lines of a text, half of the time. Changes to single bytes
 * nearly always end at a syntax error, short of the checks and the compiler.
 */
#pragma once

#include <string.h>

#include "fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

struct span {
    size_t start, size;
};

static struct span span_around(const uint8_t *data, size_t size, size_t at, const char *ends)
{
    size_t start = at, end = at;

    while (start && !strchr(ends, data[start - 1]))
        start--;
    while (end < size && !strchr(ends, data[end]))
        end++;
    return (struct span){start, end - start};
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    static const char *const units[] = {"\n", "\n{}[],", "\n{}[], ", "\n{}[], :./-\""};
    static const char *const edges[] = {
        "",      "0",     "1",          "32",      "64",     "96",  "127",    "128",  "255",
        "65535", "65536", "*",          "''",      "~",      "[]",  "{}",     "none", "true",
        "ffff",  "A",     "4294967295", "0.0.0.0", "\"::\"", "“a”", "\"\\0\""};
    uint8_t piece[256];

    if (!size || rand_r(&seed) % 2)
        return LLVMFuzzerMutate(data, size, room);

    const char *ends = units[rand_r(&seed) % (sizeof(units) / sizeof(*units))];
    const char *edge = edges[rand_r(&seed) % (sizeof(edges) / sizeof(*edges))];
    struct span from = span_around(data, size, rand_r(&seed) % size, ends);
    struct span to = span_around(data, size, rand_r(&seed) % size, ends);
    size_t length = strlen(edge);

    memcpy(piece, edge, length + 1);
    if (rand_r(&seed) % 3 && from.size < sizeof(piece)) {
        length = from.size;
        memcpy(piece, data + from.start, length);
    }
    /* Keeps what stood there, after the new piece. */
    if (rand_r(&seed) % 4 == 0 && to.start) {
        piece[length++] = data[to.start - 1];
        to.size = 0;
    }
    if (size - to.size + length > room)
        return LLVMFuzzerMutate(data, size, room);
    memmove(data + to.start + length, data + to.start + to.size, size - to.start - to.size);
    memcpy(data + to.start, piece, length);
    return size - to.size + length;
}
