/*
 * The state file: a header, then records that each begin with their kind, then RECORD_END and the
 * CRC-32C of all before it. Names come before the flows that use their numbers.
 */
#pragma once

#include <rte_hash_crc.h>

#include "weir/net/codec.h"
#include "weir/net/keyed_hash.h"

#include "running.h"

#define STATE_MAGIC "weirflow"

enum { STATE_VERSION = 1, STATE_MAGIC_SIZE = 8 };

enum record_kind {
    RECORD_END = 0,
    RECORD_PORT = 1,
    RECORD_SERVICE = 2,
    RECORD_BACKEND = 3, /* of the last service */
    RECORD_SNAT = 4,
    RECORD_NAT64 = 5,
    RECORD_CLIENT = 6,
    RECORD_FLOW = 7,
};

struct state_header {
    char magic[STATE_MAGIC_SIZE];
    uint32_t version;
    uint64_t saved_ms;
    struct hash_key cookie_secret;
};

/* A port, a service or a rule. */
struct state_name {
    uint32_t number;
    char name[CODEC_TEXT_MAX + 1];
};

struct state_backend {
    uint32_t id;
    struct endpoint endpoint;
    uint8_t drained; /* by a command, not by the file */
};

static inline void state_header_code(struct codec *codec, struct state_header *header)
{
    codec_bytes(codec, header->magic, sizeof(header->magic));
    codec_u32(codec, &header->version);
    codec_u64(codec, &header->saved_ms);
    codec_u64(codec, &header->cookie_secret.words[0]);
    codec_u64(codec, &header->cookie_secret.words[1]);
}

static inline void state_name_code(struct codec *codec, struct state_name *record)
{
    codec_u32(codec, &record->number);
    codec_text(codec, record->name);
}

static inline void state_backend_code(struct codec *codec, struct state_backend *record)
{
    codec_u32(codec, &record->id);
    codec_endpoint(codec, &record->endpoint);
    codec_u8(codec, &record->drained);
}

/* Start from UINT32_MAX, and invert the result. */
static inline uint32_t state_checksum(uint32_t crc, const uint8_t *data, size_t size)
{
    for (size_t step; size; data += step, size -= step) {
        step = size < 1 << 30 ? size : 1 << 30;
        crc = rte_hash_crc(data, step, crc);
    }
    return crc;
}

/* False, with errno, if it could not all be written. */
bool state_write(const struct running *running, int descriptor, uint64_t *flows);
/* Whether all of it can be read. Changes nothing, so that a bad file is never half used. */
bool state_check(struct codec content, uint64_t *flows, struct error *error);
/* For content that has passed the check. */
void state_read(struct running *running, struct codec content);
