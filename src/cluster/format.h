/*
 * What nodes say to each other. These values are permanent. A reader skips frames of kinds that it
 * does not know, and bytes after the fields that it knows, so either can be added in one version.
 */
#pragma once

#include "weir/config/digest.h"
#include "weir/engine/replication.h"

enum { PROTOCOL_VERSION = 1, PROTOCOL_OLDEST = 1 };

enum frame_kind {
    FRAME_HELLO = 1,
    FRAME_PING = 2,
    FRAME_PONG = 3,
    FRAME_NAME = 4,      /* what one of the sender's numbers stands for, before its first use */
    FRAME_RESENDING = 5, /* every flow that the reader should have follows */
    FRAME_RESENT = 6,
    FRAME_MOVED = 7, /* the sender announces other routes now */
    FRAME_FLOW = 8,
    FRAME_ANSWER = 9,
    FRAME_END = 10,
    FRAME_CLIENT = 11,
    FRAME_QUESTION = 12,
    FRAME_NO = 13,
    FRAME_NOT_YET = 14,
    FRAME_STATUS = 15,
    FRAME_TEXT = 16, /* a byte that says whether more follows, and a piece of a message */
};

/* Sync messages up to SYNC_NOT_YET travel, as the frames from FRAME_FLOW on. */
static_assert(FRAME_FLOW + SYNC_NOT_YET == FRAME_NOT_YET, "notes and frames are in one order");

struct hello {
    uint16_t version, oldest; /* the range that the sender speaks */
    uint8_t has_own;          /* it has had its flows back from the reader since it started */
    char node[CODEC_TEXT_MAX + 1];
    uint8_t heals; /* it stands in, and speaks FRAME_STATUS and FRAME_TEXT; may be absent */
    /* It is in sync, and has kept the reader's flows over a clean stop; may be absent. */
    uint8_t remembers;
    uint8_t has_restored; /* it has kept them, in sync or not; may be absent */
};

/* For each node, a hash of the names of the services and rules that are active on it. */
struct homes {
    uint64_t nodes; /* that have any */
    uint64_t hashes[CLUSTER_NODES_MAX];
};

/* What a node has decided for itself. Nodes are the sender's numbers. */
struct status {
    uint8_t backup;  /* the sender itself if it has none */
    uint8_t settled; /* that backup has confirmed everything */
    uint64_t keeps;  /* the nodes whose flows it keeps as its own */
    struct config_digest digest;
    struct homes homes; /* as its file has them */
    uint64_t wants;     /* the homes whose flows it must be sent, whatever the reader thinks */
    /* The rest is about the reader. */
    uint64_t holds;    /* the nodes whose flows the sender takes it to hold */
    uint64_t sent;     /* of those, the ones whose flows it has been sent in full */
    uint64_t missed;   /* homes of which the sender has opened flows that it has not been sent */
    uint8_t stuck;     /* a worker has stalled, so the rest may never come */
    uint32_t stamp_ms; /* the flows until the next status leave within PING_INTERVAL_MS of it */
};

struct ping {
    uint32_t stamp_ms; /* the sender's, which the pong repeats */
    uint8_t in_sync;
    uint8_t faults; /* see cluster_set_faults(); may be absent */
};

enum name_kind { NAME_NOTHING = 0, NAME_NODE, NAME_PORT, NAME_BACKEND, NAME_SNAT, NAME_NAT64 };

/* Ids, ports and nodes share one range of numbers. */
enum {
    FIRST_NODE = 0,
    FIRST_PORT = 256,
    FIRST_TARGET = 1024,
    NUMBERS_MAX = FIRST_TARGET + IDS_MAX,
};

struct name {
    uint32_t number;
    uint8_t kind;
    struct endpoint endpoint; /* a backend's, whose text is its service's name */
    char text[CODEC_TEXT_MAX + 1];
};

static inline void hello_code(struct codec *codec, struct hello *hello)
{
    codec_u16(codec, &hello->version);
    codec_u16(codec, &hello->oldest);
    codec_text(codec, hello->node);
    codec_u8(codec, &hello->has_own);
    if (codec->writing || codec->at < codec->end)
        codec_u8(codec, &hello->heals);
    if (codec->writing || codec->at < codec->end)
        codec_u8(codec, &hello->remembers);
    if (codec->writing || codec->at < codec->end)
        codec_u8(codec, &hello->has_restored);
}

static inline void homes_code(struct codec *codec, struct homes *homes)
{
    codec_u64(codec, &homes->nodes);
    for (uint64_t left = homes->nodes; left; left &= left - 1)
        codec_u64(codec, &homes->hashes[__builtin_ctzll(left)]);
}

static inline void status_code(struct codec *codec, struct status *status)
{
    codec_u8(codec, &status->backup);
    codec_u8(codec, &status->settled);
    codec_u64(codec, &status->keeps);
    for (unsigned i = 0; i < DIGEST_SECTIONS; i++)
        codec_u64(codec, &status->digest.sections[i]);
    homes_code(codec, &status->homes);
    codec_u64(codec, &status->wants);
    codec_u64(codec, &status->holds);
    codec_u64(codec, &status->sent);
    codec_u64(codec, &status->missed);
    codec_u8(codec, &status->stuck);
    codec_u32(codec, &status->stamp_ms);
}

static inline void ping_code(struct codec *codec, struct ping *ping)
{
    codec_u32(codec, &ping->stamp_ms);
    codec_u8(codec, &ping->in_sync);
    if (codec->writing || codec->at < codec->end)
        codec_u8(codec, &ping->faults);
}

static inline void name_code(struct codec *codec, struct name *name)
{
    codec_u32(codec, &name->number);
    codec_u8(codec, &name->kind);
    codec_endpoint(codec, &name->endpoint);
    codec_text(codec, name->text);
    codec->failed |= name->number >= NUMBERS_MAX;
}

static inline void peer_lookup_code(struct codec *codec, struct tuple *tuple)
{
    uint8_t ipv6 = tuple_family(tuple) == IPV6, protocol = tuple->protocol;

    codec_u8(codec, &ipv6);
    codec_u8(codec, &protocol);
    codec_addr(codec, &tuple->src, ipv6 ? IPV6 : IPV4);
    codec_addr(codec, &tuple->dst, ipv6 ? IPV6 : IPV4);
    codec_bytes(codec, &tuple->src_port, 2 * sizeof(be16));
    tuple->protocol = protocol;
}

static inline bool sync_message_has_flow(const struct sync_message *message)
{
    return message->kind <= SYNC_END;
}

static inline void sync_message_code(struct codec *codec, struct sync_message *message)
{
    uint8_t flags =
        message->unsynced | message->resent << 1 | message->unused << 2 | message->suspect << 3;

    if (sync_message_has_flow(message)) {
        codec_u8(codec, &message->owner);
        codec_u8(codec, &flags);
        message->unsynced = flags & 1;
        message->resent = flags & 2;
        message->unused = flags & 4;
        message->suspect = flags & 8;
        wire_flow_code(codec, &message->flow);
    } else if (message->kind == SYNC_CLIENT) {
        wire_client_code(codec, &message->client);
    } else {
        peer_lookup_code(codec, &message->tuple);
    }
}
