/* From the state file's records to the engines. */
#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"
#include "weir/engine/journal.h"
#include "weir/engine/replication.h"

#include "control/state/removed_owners.h"
#include "state_format.h"

struct state_record {
    uint8_t kind;
    union {
        struct state_name name;
        struct state_backend backend;
        struct wire_client client;
        struct wire_flow flow;
    };
};

struct batch {
    struct wire_flow flows[BURST_MAX];
    struct copy_origin origins[BURST_MAX];
    unsigned count;
};

struct state_reader {
    struct running *running;
    const struct state_content *content;
    bool needs_commit; /* for drains, or removed owners */
    bool reads_copies; /* they come after the node's own flows */
    uint32_t downtime_ms;
    /* From the file's numbers to today's. */
    uint32_t ids[IDS_MAX], removed_services[IDS_MAX];
    uint16_t ports[PORTS_MAX];
    struct state_name service; /* the last one named */
    struct batch batches[WORKERS_MAX];
};

static void read_port(struct state_reader *reader, const struct state_name *record)
{
    if (record->number < PORTS_MAX)
        reader->ports[record->number] =
            snapshot_port_named(reader->running->snapshot, record->name);
}

/* An owner that the configuration lacks gets an id as if a reload had just removed it. */
static uint32_t add_removed(struct state_reader *reader, enum entry_kind kind,
                            struct removed_owner owner)
{
    uint32_t id = removed_owner_add(reader->running, kind, owner);

    reader->needs_commit |= id != ID_NONE;
    return id;
}

static void read_rule(struct state_reader *reader, const struct state_name *record, bool nat64)
{
    if (record->number >= IDS_MAX)
        return;

    uint32_t id = snapshot_rule_id(reader->running->snapshot, record->name, nat64);

    if (id == ID_NONE)
        id = add_removed(reader, ENTRY_RULE, (struct removed_owner){.name = record->name});
    if (id != ID_NONE)
        reader->running->registry->entries[id].nat64 = nat64;
    reader->ids[record->number] = id;
}

static uint32_t add_removed_backend(struct state_reader *reader, const struct endpoint *endpoint)
{
    struct removed_owner owner = {.name = reader->service.name};
    const struct service *present = snapshot_service_named(reader->running->snapshot, owner.name);
    uint32_t *removed = &reader->removed_services[reader->service.number % IDS_MAX];

    if (!present && *removed == ID_NONE)
        *removed = add_removed(reader, ENTRY_SERVICE, owner);
    owner.service = present ? present->id : *removed;
    owner.endpoint = *endpoint;
    return owner.service == ID_NONE ? ID_NONE : add_removed(reader, ENTRY_BACKEND, owner);
}

static void read_backend(struct state_reader *reader, const struct state_backend *record)
{
    struct running *running = reader->running;
    uint32_t id = snapshot_backend_id(running->snapshot, reader->service.name, &record->endpoint);

    if (record->id >= IDS_MAX)
        return;
    reader->ids[record->id] = id == ID_NONE ? add_removed_backend(reader, &record->endpoint) : id;
    if (id != ID_NONE && record->drained && !running_is_draining(running, id)) {
        running->runtime->backends[id].drained =
            record->drained == DRAIN_KEEP_CLIENTS ? DRAIN_KEEP_CLIENTS : DRAIN_ALL;
        reader->needs_commit = true;
    }
}

static uint32_t id_today(const struct state_reader *reader, uint32_t id)
{
    return id != ID_NONE && id < IDS_MAX ? reader->ids[id] : ID_NONE;
}

static void read_remains(const struct state_reader *reader, struct codec *value)
{
    struct state_remains stored = {0};

    state_remains_code(value, &stored);

    struct remains *remains =
        compiler_added_remains(reader->running->compiler, id_today(reader, stored.id));
    enum teardown teardown = stored.flags & REMAINS_END_NOW         ? TEARDOWN_NOW
                             : stored.flags & REMAINS_END_IF_SILENT ? TEARDOWN_IF_SILENT
                                                                    : TEARDOWN_GRACEFUL;

    if (remains)
        *remains =
            (struct remains){stored.timeouts, teardown, stored.flags & REMAINS_RESET_ON_TIMEOUT,
                             stored.flags & REMAINS_DNAT};
}

static void read_client(struct state_reader *reader, struct wire_client *client)
{
    const struct engines *engines = reader->running->engines;

    if (client->remaining_ms <= reader->downtime_ms)
        return;
    client->backend = id_today(reader, client->backend);
    client->remaining_ms -= reader->downtime_ms;
    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        engine_import_client(engines_at(engines, worker), client);
}

static void import_batch(struct state_reader *reader, unsigned owner)
{
    const struct engines *engines = reader->running->engines;
    struct batch *batch = &reader->batches[owner];

    if (reader->reads_copies)
        engine_import_copies(engines_at(engines, owner), batch->flows, batch->origins,
                             batch->count);
    else
        engine_import_flows(engines_at(engines, owner), batch->flows, batch->count);
    batch->count = 0;
    for (bool any = engines_count(engines) > 1; any;) {
        any = false;
        for (unsigned worker = 0; worker < engines_count(engines); worker++)
            any |= engine_read_messages(engines_at(engines, worker));
    }
}

/* A service keeps its name when it moves to another address, port, protocol or mode. */
static bool has_moved(const struct snapshot *snapshot, const struct service *service,
                      const struct wire_flow *flow)
{
    static const uint32_t flags_of_mode[] = {[MODE_DSR] = WIRE_ONE_WAY,
                                             [MODE_IPIP] = WIRE_ONE_WAY | WIRE_IPIP,
                                             [MODE_GUE] = WIRE_ONE_WAY | WIRE_GUE};

    return (flow->flags & (WIRE_ONE_WAY | WIRE_IPIP | WIRE_GUE)) !=
               flags_of_mode[service->options.mode] ||
           snapshot_service(snapshot, &flow->tuples[ORIGINAL]) != service;
}

/* As after a reload, a flow whose owner has gone or moved runs to its end only if it is TCP. */
static bool bring_up_to_date(const struct state_reader *reader, struct wire_flow *flow)
{
    bool had_target = flow->id != ID_NONE;
    unsigned port = reader->ports[flow->sender_port];

    flow->id = id_today(reader, flow->id);
    flow->sender_port = port;
    flow->flags &= port == PORT_NONE ? ~WIRE_ARRIVAL : ~0;
    flow->idle_ms = RTE_MIN((uint64_t)flow->idle_ms + reader->downtime_ms, (uint64_t)UINT32_MAX);
    flow->age_ms += reader->downtime_ms;
    if (reader->content->was_used)
        flow->flags |= WIRE_STALE | WIRE_UNPROVEN;
    /* Another node may have given its port to another client meanwhile. */
    if (flow->flags & WIRE_STALE &&
        (config_has_vrrp(reader->running->config) || reader->running->cluster))
        flow->flags |= WIRE_UNPROVEN;
    if (flow->flags & (WIRE_FROM_HOST | WIRE_VIA_SENDER) && port == PORT_NONE)
        return false;
    /* Its handshake with the backend may have gone on. */
    if (flow->flags & WIRE_STALE && flow->flags & WIRE_CONNECTING)
        return false;
    if (!had_target || flow->tuples[ORIGINAL].protocol == IPPROTO_TCP)
        return true;

    const struct target *target = &reader->running->snapshot->targets[flow->id];

    return target->rule ||
           (target->service && !has_moved(reader->running->snapshot, target->service, flow));
}

static void read_flow(struct state_reader *reader, struct wire_flow *flow,
                      struct copy_origin origin)
{
    if (reader->content->is_of_crash && flow->tuples[ORIGINAL].protocol != IPPROTO_TCP)
        engine_quarantine_wire_flow(engines_at(reader->running->engines, 0), flow);
    if (!bring_up_to_date(reader, flow))
        return;

    unsigned owner = engines_owner(reader->running->engines, &flow->tuples[ORIGINAL]);
    struct batch *batch = &reader->batches[owner];

    batch->origins[batch->count] = origin;
    batch->flows[batch->count++] = *flow;
    if (batch->count == BURST_MAX)
        import_batch(reader, owner);
}

static void read_name(struct state_reader *reader, const struct state_record *record)
{
    if (record->kind == RECORD_BACKEND)
        read_backend(reader, &record->backend);
    else if (record->kind == RECORD_SERVICE)
        reader->service = record->name;
    else if (record->kind == RECORD_PORT)
        read_port(reader, &record->name);
    else
        read_rule(reader, &record->name, record->kind == RECORD_NAT64);
}

/* False at the end, and once the codec has failed. */
static bool next_record(struct codec *codec, struct state_record *record)
{
    codec_u8(codec, &record->kind);
    if (record->kind == RECORD_END)
        return false;
    if (record->kind == RECORD_FLOW)
        wire_flow_code(codec, &record->flow);
    else if (record->kind == RECORD_CLIENT)
        wire_client_code(codec, &record->client);
    else if (record->kind == RECORD_BACKEND)
        state_backend_code(codec, &record->backend);
    else if (record->kind <= RECORD_NAT64)
        state_name_code(codec, &record->name);
    else
        codec->failed = true;
    return !codec->failed;
}

bool state_check(struct codec file, struct state_content *content, struct error *error)
{
    const uint8_t *data = file.at;
    const struct state_header *header = &content->header;
    struct state_record record = {0};

    *content = (struct state_content){0};
    state_header_code(&file, &content->header);
    if (memcmp(header->magic, STATE_MAGIC, sizeof(header->magic)) != 0)
        return fail(error, "it is not a state file");
    if (header->version > STATE_VERSION)
        return fail(error, "its format %u is newer than this weir's, %u", header->version,
                    STATE_VERSION);
    if (file.end - file.at < (ptrdiff_t)sizeof(be32) ||
        !state_has_right_checksum(data, file.end - data))
        return fail(error, "it is damaged: the checksum is wrong");
    file.end -= sizeof(be32);
    content->records = file;
    while (next_record(&file, &record))
        content->flows += record.kind == RECORD_FLOW;
    content->options = file;
    return (!file.failed && state_check_options(content)) ||
           fail(error, "it is damaged: a record makes no sense");
}

/*
 * Cookies and weir's own TCP timestamps follow the engines' clock, so it must not step with the
 * wall's. In a cluster it has to agree with the peers' instead.
 */
static void continue_clock(struct running *running, const struct state_content *content)
{
    if (content->has_clocks && !config_has_cluster(running->config))
        dataplane_set_clock(running->dataplane, content->clocks.engine_ms + content->downtime_ms);
}

static void read_quarantine(const struct engines *engines, const struct state_content *content)
{
    struct codec options = content->options, value;
    struct quarantined_port port = {0};

    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        engine_adopt_quarantine_layout(engines_at(engines, worker), &content->quarantine);
    for (uint8_t kind = 0; state_next_option(&options, &kind, &value);) {
        while (kind == OPTION_QUARANTINED_PORTS && value.at < value.end) {
            state_quarantined_code(&value, &port);
            if (port.left_ms <= content->downtime_ms)
                continue;
            port.left_ms -= content->downtime_ms;
            engine_import_quarantine(engines_at(engines, 0), &content->quarantine, &port);
        }
    }
}

/* Leaves a snapshot that has every id that the clients and flows will be given. */
static void read_names(struct state_reader *reader, const struct state_content *content)
{
    struct running *running = reader->running;
    struct codec records = content->records, options = content->options, value;
    struct state_record record = {0};
    struct error error;

    while (next_record(&records, &record) && record.kind <= RECORD_NAT64)
        read_name(reader, &record);
    for (uint8_t kind = 0; state_next_option(&options, &kind, &value);)
        if (kind == OPTION_REMAINS)
            read_remains(reader, &value);
    if (!reader->needs_commit || running_commit(running, NULL, TEARDOWN_GRACEFUL, &error))
        return;
    log_error("cannot restore the drains and the removed owners of flows: %s", error.text);
    for (uint32_t *id = reader->ids; id < reader->ids + IDS_MAX; id++)
        if (*id >= running->snapshot->target_count ||
            !(running->snapshot->targets[*id].backend || running->snapshot->targets[*id].rule))
            *id = ID_NONE;
}

static void import_batches(struct state_reader *reader)
{
    for (unsigned worker = 0; worker < engines_count(reader->running->engines); worker++)
        import_batch(reader, worker);
}

/* A node that has left its cluster since a crash finds its own flows among them. */
static void read_copies(struct state_reader *reader, const struct state_content *content)
{
    struct cluster *cluster = reader->running->cluster;
    struct codec options = content->options, value;
    struct copy_origin origin = {0};
    struct wire_flow flow = {0};

    reader->reads_copies = cluster;
    for (uint8_t kind = 0; state_next_option(&options, &kind, &value);) {
        while (kind == OPTION_COPIES && value.at < value.end) {
            state_copy_code(&value, &origin, &flow);
            if (cluster ? cluster_recall_owner(cluster, &content->memory, &origin.owner)
                        : content->is_of_crash && origin.owner == NODE_SELF)
                read_flow(reader, &flow, origin);
        }
    }
    import_batches(reader);
    if (cluster && !content->may_lack_flows)
        cluster_recall(cluster, &content->memory);
}

void state_read(struct running *running, const struct state_content *content)
{
    struct state_reader *reader = xcalloc(1, sizeof(*reader));
    struct codec records = content->records;
    struct state_record record = {0};

    continue_clock(running, content);
    reader->running = running;
    reader->content = content;
    reader->downtime_ms = content->downtime_ms;
    for (size_t i = 0; i < ARRAY_SIZE(reader->ports); i++)
        reader->ports[i] = PORT_NONE;
    read_names(reader, content);
    for (unsigned worker = 0; worker < engines_count(running->engines); worker++) {
        struct engine *engine = engines_at(running->engines, worker);

        engine_begin(engine, running->snapshot, dataplane_now_ms(running->dataplane));

        struct hash_key secret =
            running->cluster ? engine_cookie_secret(engine) : content->header.cookie_secret;

        /* A crash loses young flows, whose first requests must not be served twice. */
        if (!content->is_of_crash)
            engine_set_cookie_secret(engine, &secret);
    }
    if (content->quarantine.mask)
        read_quarantine(running->engines, content);
    while (next_record(&records, &record)) {
        if (record.kind == RECORD_FLOW)
            read_flow(reader, &record.flow, (struct copy_origin){0});
        else if (record.kind == RECORD_CLIENT)
            read_client(reader, &record.client);
    }
    import_batches(reader);
    read_copies(reader, content);
    free(reader);
}
