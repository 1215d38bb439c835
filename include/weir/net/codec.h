/*
 * Big-endian fields in a buffer. One function describes a record for reading and writing alike, so
 * the two cannot disagree. Running off the end sets `failed`, and reads give zeros from then on.
 */
#pragma once

#include <string.h>

#include "weir/net/wire.h"

struct codec {
    uint8_t *at, *end;
    bool writing, failed;
};

static inline void codec_bytes(struct codec *codec, void *bytes, size_t size)
{
    if (__builtin_expect((size_t)(codec->end - codec->at) < size, 0)) {
        codec->failed = true;
        codec->at = codec->end;
        if (!codec->writing)
            memset(bytes, 0, size);
        return;
    }
    if (codec->writing)
        memcpy(codec->at, bytes, size);
    else
        memcpy(bytes, codec->at, size);
    codec->at += size;
}

static inline void codec_u8(struct codec *codec, uint8_t *value)
{
    codec_bytes(codec, value, sizeof(*value));
}

#define CODEC_NUMBER(bits)                                                       \
    static inline void codec_u##bits(struct codec *codec, uint##bits##_t *value) \
    {                                                                            \
        uint##bits##_t wire = codec->writing ? htobe##bits(*value) : 0;          \
                                                                                 \
        codec_bytes(codec, &wire, sizeof(wire));                                 \
        if (!codec->writing)                                                     \
            *value = be##bits##toh(wire);                                        \
    }

CODEC_NUMBER(16)
CODEC_NUMBER(32)
CODEC_NUMBER(64)

#undef CODEC_NUMBER

/* Only the bytes that the family has. */
static inline void codec_addr(struct codec *codec, struct addr *addr, enum family family)
{
    if (family == IPV6) {
        codec_bytes(codec, addr, sizeof(*addr));
        return;
    }
    codec_bytes(codec, &addr->words[3], sizeof(be32));
    if (!codec->writing)
        *addr = addr_from_ipv4(addr->words[3]);
}

static inline void codec_endpoint(struct codec *codec, struct endpoint *endpoint)
{
    codec_addr(codec, &endpoint->addr, IPV6);
    codec_u16(codec, &endpoint->port);
}

enum { CODEC_TEXT_MAX = 1024 };

static inline void codec_text(struct codec *codec, char text[CODEC_TEXT_MAX + 1])
{
    uint16_t size = codec->writing ? strlen(text) : 0;

    codec_u16(codec, &size);
    codec->failed |= size > CODEC_TEXT_MAX;
    size = codec->failed ? 0 : size;
    codec_bytes(codec, text, size);
    text[size] = '\0';
}
