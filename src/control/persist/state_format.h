/*
 * The state file: a header, records up to RECORD_END, options up to OPTION_END, and the CRC-32C of
 * all before it. Names come before all clients and flows, and include removed owners of flows. A
 * reader skips options that it does not know, so what is new can go there without a new version.
 */
#pragma once

#include <rte_hash_crc.h>

#include "weir/cluster/cluster.h"
#include "weir/engine/transfer.h"
#include "weir/net/codec.h"
#include "weir/net/keyed_hash.h"

#include "control/state/running.h"
#include "control/util/atomic_file.h"
#include "instance.h"

#define STATE_MAGIC "weirflow"

enum { STATE_VERSION = 1, STATE_MAGIC_SIZE = 8, BOOT_ID_SIZE = 36 };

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

/* Each is its kind, the size of its value in four bytes, and the value. */
enum option_kind {
    OPTION_END = 0,
    OPTION_CLOCKS = 1,
    OPTION_OWNER = 2,
    OPTION_CHECKPOINT = 3,     /* written while weir ran, without flows */
    OPTION_ON_DISK_CONFIG = 4, /* as YAML, and only if it differs from the next */
    OPTION_RUNNING_CONFIG = 5, /* likewise */
    OPTION_NODE_DRAINED = 6,
    OPTION_SERVICE = 7,   /* a state_service, then a state_verdict for each checked backend */
    OPTION_BACKED_UP = 8, /* the node's backup had the flows that are older than so many ms */
    OPTION_QUARANTINE_LAYOUT = 9,
    OPTION_QUARANTINED_PORTS = 10, /* a batch of them */
    OPTION_REMAINS = 11, /* of a backend or rule that has flows, in case the next run lacks it */
    OPTION_NODES = 12,   /* a node_memory for each, by number */
    OPTION_COPIES = 13,  /* a batch of the flows that it held for them, or of a journal's */
    OPTION_DRAIN = 14,   /* a state_drain; an empty one says that no drain by command lacks one */
    OPTION_RECORDS = 15, /* a state_dns_name, then its dns_records */
    OPTION_LEAVERS = 16, /* after that: whether the name is a backup, then the records that drain */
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
    uint8_t drained; /* an `enum drain`: by a command, not by the file */
};

struct state_clocks {
    char boot_id[BOOT_ID_SIZE]; /* zeroes if the kernel did not tell */
    uint64_t boot_ms;           /* CLOCK_BOOTTIME, which nobody can set */
    uint64_t engine_ms;
};

struct state_service {
    char name[CODEC_TEXT_MAX + 1];
    uint8_t under_attack;
};

struct state_drain {
    char service[CODEC_TEXT_MAX + 1];
    struct endpoint endpoint;
    uint8_t keeps_clients;
};

struct state_dns_name {
    char service[CODEC_TEXT_MAX + 1], dns[CODEC_TEXT_MAX + 1];
};

enum verdict_flag { VERDICT_FAILED = 1, VERDICT_PASSED = 2, VERDICT_UNREACHABLE = 4 };

struct state_verdict {
    struct endpoint endpoint;
    uint8_t flags;
};

enum remains_flag {
    REMAINS_RESET_ON_TIMEOUT = 1,
    REMAINS_DNAT = 2,
    REMAINS_END_NOW = 4,
    REMAINS_END_IF_SILENT = 8,
};

struct state_remains {
    uint32_t id;
    uint8_t flags;
    struct timeouts timeouts;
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

static inline void state_clocks_code(struct codec *codec, struct state_clocks *clocks)
{
    codec_bytes(codec, clocks->boot_id, sizeof(clocks->boot_id));
    codec_u64(codec, &clocks->boot_ms);
    codec_u64(codec, &clocks->engine_ms);
}

static inline void state_owner_code(struct codec *codec, struct instance *owner)
{
    codec_u32(codec, &owner->netns);
    codec_u32(codec, &owner->socket);
    codec_u32(codec, &owner->file);
    codec_u32(codec, &owner->devices);
}

static inline void state_service_code(struct codec *codec, struct state_service *service)
{
    codec_text(codec, service->name);
    codec_u8(codec, &service->under_attack);
}

static inline void state_verdict_code(struct codec *codec, struct state_verdict *verdict)
{
    codec_endpoint(codec, &verdict->endpoint);
    codec_u8(codec, &verdict->flags);
}

static inline void state_drain_code(struct codec *codec, struct state_drain *drain)
{
    codec_text(codec, drain->service);
    codec_endpoint(codec, &drain->endpoint);
    codec_u8(codec, &drain->keeps_clients);
}

static inline void state_dns_name_code(struct codec *codec, struct state_dns_name *name)
{
    codec_text(codec, name->service);
    codec_text(codec, name->dns);
}

static inline void state_dns_record_code(struct codec *codec, struct dns_record *record)
{
    codec_endpoint(codec, &record->endpoint);
    codec_u16(codec, &record->priority);
    codec_u16(codec, &record->weight);
    codec_u32(codec, &record->host);
}

/* They fill what is left of a value, so one without any reads as it always did. */
static inline void state_port_timeouts_code(struct codec *codec, struct timeouts *timeouts)
{
    for (uint32_t i = 0; i < 2 * PORT_TIMEOUTS_MAX && !codec->failed &&
                         (codec->writing ? i < timeouts->port_count : codec->at < codec->end);
         i++) {
        struct port_timeout *entry = &timeouts->by_port[i];

        codec_u32(codec, &entry->protocol);
        codec_u16(codec, &entry->ports.first);
        codec_u16(codec, &entry->ports.last);
        codec_u32(codec, &entry->ms);
        codec->failed |= !entry->ms || entry->ms > TIMEOUT_MAX_MS;
        timeouts->port_count += !codec->writing;
    }
}

static inline void state_remains_code(struct codec *codec, struct state_remains *remains)
{
    static_assert(TIMEOUT_COUNT == 10, "stored files have these timeouts, in this order");

    codec_u32(codec, &remains->id);
    codec_u8(codec, &remains->flags);
    for (enum timeout timeout = 0; timeout < TIMEOUT_COUNT; timeout++) {
        uint32_t *ms = &remains->timeouts.ms[timeout];

        codec_u32(codec, ms);
        codec->failed |= !*ms || *ms > TIMEOUT_MAX_MS;
    }
    state_port_timeouts_code(codec, &remains->timeouts);
}

static inline void state_layout_code(struct codec *codec, struct quarantine_layout *layout)
{
    codec_u64(codec, &layout->key.words[0]);
    codec_u64(codec, &layout->key.words[1]);
    codec_u32(codec, &layout->mask);
}

static inline void state_quarantined_code(struct codec *codec, struct quarantined_port *port)
{
    codec_u32(codec, &port->place);
    codec_u32(codec, &port->mark);
    codec_u32(codec, &port->left_ms);
}

static inline void state_node_code(struct codec *codec, struct node_memory *node)
{
    codec_text(codec, node->name);
    codec_u8(codec, &node->had_flows);
    codec_u64(codec, &node->witnesses);
}

static inline void state_origin_code(struct codec *codec, struct copy_origin *origin)
{
    codec_u8(codec, &origin->owner);
    codec_u8(codec, &origin->unsynced);
}

static inline void state_copy_code(struct codec *codec, struct copy_origin *origin,
                                   struct wire_flow *flow)
{
    state_origin_code(codec, origin);
    wire_flow_code(codec, flow);
}

/* Start from UINT32_MAX, and invert the result. */
static inline uint32_t state_checksum(uint32_t crc, const uint8_t *data, size_t size)
{
    /* DPDK reads whole words, and takes them to be aligned. */
    for (; size && (uintptr_t)data % sizeof(uint64_t); size--)
        crc = rte_hash_crc_1byte(*data++, crc);
    for (size_t step; size; data += step, size -= step) {
        step = size < 1 << 30 ? size : 1 << 30;
        crc = rte_hash_crc(data, step, crc);
    }
    return crc;
}

/* Whether the last four bytes are the checksum of the others. */
static inline bool state_has_right_checksum(const uint8_t *data, size_t size)
{
    size_t covered = size - sizeof(be32);

    return ~state_checksum(UINT32_MAX, data, covered) == ntohl(*(const any_u32 *)(data + covered));
}

/* state_write.c */

/* What can be written while the workers run. A journal stores these values. */
enum state_part {
    PART_COMMANDS = 0, /* by itself, a checkpoint */
    PART_NAMES = 1,
    PART_FINDINGS = 2,
    PART_NODES = 3,
    STATE_PARTS,
    PART_WHOLE = STATE_PARTS,
};

/* A state file in memory. */
struct state_image {
    uint8_t *data;
    size_t size;
    bool is_blank; /* a start would do the same without it */
};

struct state_order {
    const struct running *running;
    struct instance owner;
    enum state_part part;
    struct config *config; /* what runs, if commands have changed it; else NULL */
    uint64_t flows;        /* that have been written */
};

/* Its context is a state_order. */
file_filler state_write;
struct state_image state_write_image(struct state_order *order);
/* Whether a command has drained any backend. */
bool state_has_drains(const struct running *running);

/* state_read.c */

/* A file that has passed the check. The codecs point into it. */
struct state_content {
    struct state_header header;
    struct codec records, options;
    uint64_t flows, downtime_ms;
    bool has_clocks, has_owner, is_checkpoint, node_drained, lists_drains;
    bool is_of_crash;          /* it was made from a journal, or as below */
    bool was_used;             /* a stop wrote it, but a run has begun from it since */
    bool may_lack_flows;       /* that are over two seconds old, as after a power cut */
    uint32_t backed_up_age_ms; /* or zero */
    struct state_clocks clocks;
    struct instance owner;
    struct cluster_memory memory;
    struct quarantine_layout quarantine;         /* zeroed if it has none */
    struct codec on_disk_config, running_config; /* zeroed if it has none */
};

/* Whether all of it can be read. Changes nothing, so that a bad file is never half used. */
bool state_check(struct codec file, struct state_content *content, struct error *error);
void state_read(struct running *running, const struct state_content *content);

/* state_options.c */

/* As they stand now, but for the engines'. */
struct state_clocks state_clocks_now(void);
/* False at the end, and once `options` has failed. */
bool state_next_option(struct codec *options, uint8_t *kind, struct codec *value);
/* Fills in what follows from `header` and `options`. False if one makes no sense. */
bool state_check_options(struct state_content *content);

/* state_resume.c */

#define DROPPED_CHANGE "dropped what a command had changed: %s"

/* Brings back what commands had changed, and if the file is `fresh`, what weir had found out. */
void state_resume(struct running *running, const struct state_content *content, bool fresh);
