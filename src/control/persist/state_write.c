/* From the engines and the running configuration to the state file. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "weir/base/alloc.h"
#include "weir/base/buffer.h"
#include "weir/base/clock.h"
#include "weir/cluster/cluster.h"
#include "weir/config/edit.h"
#include "weir/config/resolved.h"
#include "weir/engine/inspect.h"

#include "control/util/atomic_file.h"
#include "state_format.h"

enum { BUFFER_SIZE = 1 << 18, RECORD_SIZE_MAX = CODEC_TEXT_MAX + 64, BATCH = 64 };
/* A flow goes to the backup once its handshake is over. */
enum { HANDSHAKE_MS = 1000 };

struct state_writer {
    int descriptor;
    FILE *memory; /* in its place, or NULL */
    int error_number;
    uint32_t crc;
    struct state_order *order;
    struct codec codec;
    uint8_t buffer[BUFFER_SIZE];
};

static void write_out(struct state_writer *writer, const void *data, size_t size)
{
    writer->crc = state_checksum(writer->crc, data, size);
    if (writer->memory)
        fwrite(data, 1, size, writer->memory);
    else if (!writer->error_number && !write_all(writer->descriptor, data, size))
        writer->error_number = errno;
}

static void flush(struct state_writer *writer)
{
    write_out(writer, writer->buffer, writer->codec.at - writer->buffer);
    writer->codec.at = writer->buffer;
}

static struct codec *begin_record(struct state_writer *writer, uint8_t kind)
{
    if (writer->codec.end - writer->codec.at < RECORD_SIZE_MAX)
        flush(writer);
    codec_u8(&writer->codec, &kind);
    return &writer->codec;
}

static void write_name(struct state_writer *writer, enum record_kind kind, uint32_t number,
                       const char *name)
{
    struct state_name record = {.number = number};

    snprintf(record.name, sizeof(record.name), "%s", name);
    state_name_code(begin_record(writer, kind), &record);
}

static void write_service(struct state_writer *writer, const struct runtime *runtime,
                          const struct service *service)
{
    write_name(writer, RECORD_SERVICE, service->id, service->name);
    for (uint32_t i = 0; i < service->backend_count; i++) {
        const struct backend *backend = &service->backends[i];
        /* In a journal, drains are with the commands, which are written at other times. */
        struct state_backend record = {backend->id, backend->options.endpoint,
                                       writer->order->part == PART_WHOLE
                                           ? runtime->backends[backend->id].drained
                                           : DRAIN_NONE};

        state_backend_code(begin_record(writer, RECORD_BACKEND), &record);
    }
}

/*
 * A stop writes the flows of a backend that has come back with its new id. A journal has each flow
 * with its own, and flows that are yet to open.
 */
static bool owns_flows(const struct state_order *order, uint32_t id)
{
    const struct running *running = order->running;
    const struct target *target = &running->snapshot->targets[id];
    enum entry_kind kind = running->registry->entries[id].kind;

    if (kind != ENTRY_BACKEND && kind != ENTRY_RULE)
        return false;
    if (order->part == PART_NAMES)
        return target->backend || target->rule || engines_account(running->engines, id).flows;
    return target->successor_id == ID_NONE &&
           registry_account(running->registry, running->engines, id).flows;
}

static void write_removed(struct state_writer *writer, const struct registry *registry, uint32_t id)
{
    const struct id_entry *entry = &registry->entries[id];

    if (entry->kind == ENTRY_RULE) {
        write_name(writer, entry->nat64 ? RECORD_NAT64 : RECORD_SNAT, id, entry->name);
        return;
    }
    write_name(writer, RECORD_SERVICE, entry->service, registry->entries[entry->service].name);
    state_backend_code(begin_record(writer, RECORD_BACKEND),
                       &(struct state_backend){.id = id, .endpoint = entry->endpoint});
}

static void write_names(struct state_writer *writer, const struct running *running)
{
    const struct snapshot *snapshot = running->snapshot;

    for (uint32_t i = 0; i < snapshot->port_count; i++)
        write_name(writer, RECORD_PORT, i, snapshot->ports[i].name);
    for (uint32_t i = 0; i < snapshot->service_count; i++)
        write_service(writer, running->runtime, &snapshot->services[i]);
    for (uint32_t i = 0; i < snapshot->nat_rule_count; i++) {
        const struct nat_rule *rule = &snapshot->nat_rules[i];

        write_name(writer, rule->options.nat64 ? RECORD_NAT64 : RECORD_SNAT, rule->id, rule->name);
    }
    for (uint32_t id = 0; id < snapshot->target_count; id++)
        if (!snapshot->targets[id].service && !snapshot->targets[id].rule &&
            owns_flows(writer->order, id))
            write_removed(writer, running->registry, id);
}

static void write_clients(struct state_writer *writer, const struct engine *engine)
{
    struct wire_client clients[BATCH];
    uint32_t cursor = 0;

    for (unsigned count; (count = engine_export_clients(engine, &cursor, clients, BATCH));)
        for (unsigned i = 0; i < count; i++)
            wire_client_code(begin_record(writer, RECORD_CLIENT), &clients[i]);
}

static void write_flows(struct state_writer *writer, const struct engine *engine)
{
    struct wire_flow flows[BATCH];
    uint32_t cursor = 0;

    for (unsigned count; (count = engine_export_flows(engine, &cursor, flows, BATCH));
         writer->order->flows += count)
        for (unsigned i = 0; i < count; i++)
            wire_flow_code(begin_record(writer, RECORD_FLOW), &flows[i]);
}

static void write_records(struct state_writer *writer, const struct running *running)
{
    const struct engines *engines = running->engines;

    /* A worker may have stopped before it saw the last snapshot, and the one it knows is freed. */
    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        engine_begin(engines_at(engines, worker), running->snapshot,
                     dataplane_now_ms(running->dataplane));
    write_names(writer, running);
    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        write_clients(writer, engines_at(engines, worker));
    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        write_flows(writer, engines_at(engines, worker));
}

static void write_option(struct state_writer *writer, enum option_kind kind, const void *value,
                         uint32_t size)
{
    codec_u32(begin_record(writer, kind), &(uint32_t){size});
    if (size > writer->codec.end - writer->codec.at) {
        flush(writer);
        write_out(writer, value, size);
    } else if (size) {
        codec_bytes(&writer->codec, (void *)value, size);
    }
}

static void write_origin(struct state_writer *writer, const struct running *running,
                         struct instance owner)
{
    struct state_clocks clocks = state_clocks_now();
    uint8_t value[RECORD_SIZE_MAX];
    struct codec codec = {value, value + sizeof(value), .writing = true};

    clocks.engine_ms = dataplane_now_ms(running->dataplane);
    state_clocks_code(&codec, &clocks);
    write_option(writer, OPTION_CLOCKS, value, codec.at - value);
    codec.at = value;
    state_owner_code(&codec, &owner);
    write_option(writer, OPTION_OWNER, value, codec.at - value);
}

static void write_backup(struct state_writer *writer, const struct cluster *cluster)
{
    uint32_t lag_ms;

    if (cluster_backup_lag(cluster, &lag_ms))
        write_option(writer, OPTION_BACKED_UP, &(be32){htonl(lag_ms + HANDSHAKE_MS)}, sizeof(be32));
}

static void write_nodes(struct state_writer *writer, const struct cluster *cluster)
{
    struct cluster_memory memory;
    uint8_t value[sizeof(memory)];
    struct codec codec = {value, value + sizeof(value), .writing = true};

    cluster_remember(cluster, &memory);
    for (unsigned node = 0; node < memory.count; node++)
        state_node_code(&codec, &memory.nodes[node]);
    write_option(writer, OPTION_NODES, value, codec.at - value);
}

/* As options, because a reader that knows nothing of them must not take them for its own flows. */
static void write_copies(struct state_writer *writer, const struct engine *engine)
{
    struct wire_flow flows[BATCH];
    struct copy_origin origins[BATCH];
    uint8_t value[BATCH * (sizeof(*origins) + WIRE_SIZE_MAX)];
    uint32_t cursor = 0;

    for (unsigned count; (count = engine_export_copies(engine, &cursor, flows, origins, BATCH));
         writer->order->flows += count) {
        struct codec codec = {value, value + sizeof(value), .writing = true};

        for (unsigned i = 0; i < count; i++)
            state_copy_code(&codec, &origins[i], &flows[i]);
        write_option(writer, OPTION_COPIES, value, codec.at - value);
    }
}

static void write_cluster(struct state_writer *writer, const struct running *running)
{
    if (!running->cluster)
        return;
    write_backup(writer, running->cluster);
    for (unsigned worker = 0; worker < engines_count(running->engines); worker++)
        write_copies(writer, engines_at(running->engines, worker));
}

static void write_quarantine(struct state_writer *writer, const struct engines *engines)
{
    const struct engine *engine = engines_at(engines, 0);
    struct quarantine_layout layout = engine_quarantine_layout(engine);
    struct quarantined_port ports[BATCH];
    uint8_t value[sizeof(ports)];
    struct codec codec = {value, value + sizeof(value), .writing = true};
    uint32_t cursor = 0;

    for (unsigned worker = 0; worker < engines_count(engines); worker++)
        engine_quarantine_datagram_flows(engines_at(engines, worker));
    state_layout_code(&codec, &layout);
    write_option(writer, OPTION_QUARANTINE_LAYOUT, value, codec.at - value);
    for (unsigned count; (count = engine_export_quarantine(engine, &cursor, ports, BATCH));) {
        codec.at = value;
        for (unsigned i = 0; i < count; i++)
            state_quarantined_code(&codec, &ports[i]);
        write_option(writer, OPTION_QUARANTINED_PORTS, value, codec.at - value);
    }
}

static void write_remains(struct state_writer *writer, const struct snapshot *snapshot, uint32_t id)
{
    struct remains remains = snapshot_remains(snapshot, id);
    uint8_t flags = (remains.reset_on_timeout ? REMAINS_RESET_ON_TIMEOUT : 0) |
                    (remains.dnat ? REMAINS_DNAT : 0) |
                    (remains.teardown == TEARDOWN_NOW ? REMAINS_END_NOW : 0) |
                    (remains.teardown == TEARDOWN_IF_SILENT ? REMAINS_END_IF_SILENT : 0);
    uint8_t value[sizeof(struct state_remains)];
    struct codec codec = {value, value + sizeof(value), .writing = true};

    state_remains_code(&codec, &(struct state_remains){id, flags, remains.timeouts});
    write_option(writer, OPTION_REMAINS, value, codec.at - value);
}

static void write_config(struct state_writer *writer, enum option_kind kind,
                         const struct config *config)
{
    char *text = config_dump(config);

    write_option(writer, kind, text, strlen(text));
    free(text);
}

static void write_findings(struct state_writer *writer, const struct running *running,
                           uint32_t index)
{
    const struct service *service = &running->snapshot->services[index];
    size_t checked =
        config_has_checks(&running->config->services.items[index]) ? service->backend_count : 0;
    size_t room = RECORD_SIZE_MAX + checked * sizeof(struct state_verdict);
    uint8_t *value = xcalloc(room, 1);
    struct codec codec = {value, value + room, .writing = true};
    struct state_service head = {.under_attack =
                                     running->runtime->services[service->id].under_attack};

    snprintf(head.name, sizeof(head.name), "%s", service->name);
    state_service_code(&codec, &head);
    for (size_t i = 0; i < checked; i++) {
        const struct backend *backend = &service->backends[i];
        const struct health_verdict *found = &running->runtime->backends[backend->id].verdict;
        struct state_verdict verdict = {backend->options.endpoint,
                                        (found->failed ? VERDICT_FAILED : 0) |
                                            (found->passed ? VERDICT_PASSED : 0) |
                                            (found->unreachable ? VERDICT_UNREACHABLE : 0)};

        state_verdict_code(&codec, &verdict);
    }
    if (checked || head.under_attack)
        write_option(writer, OPTION_SERVICE, value, codec.at - value);
    free(value);
}

static bool is_drained(const struct running *running, uint32_t id)
{
    return running->snapshot->targets[id].backend && running->runtime->backends[id].drained;
}

bool state_has_drains(const struct running *running)
{
    for (uint32_t id = 0; id < running->snapshot->target_count; id++)
        if (is_drained(running, id))
            return true;
    return false;
}

/* The stored configuration cannot tell these from its own, and lacks the backends from DNS. */
static void write_drains(struct state_writer *writer, const struct running *running)
{
    write_option(writer, OPTION_DRAIN, NULL, 0);
    for (uint32_t id = 0; id < running->snapshot->target_count; id++) {
        if (!is_drained(running, id))
            continue;

        const struct target *target = &running->snapshot->targets[id];
        struct state_drain drain = {.endpoint = target->backend->options.endpoint,
                                    .keeps_clients = running->runtime->backends[id].drained ==
                                                     DRAIN_KEEP_CLIENTS};
        uint8_t value[sizeof(drain)];
        struct codec codec = {value, value + sizeof(value), .writing = true};

        snprintf(drain.service, sizeof(drain.service), "%s", target->service->name);
        state_drain_code(&codec, &drain);
        write_option(writer, OPTION_DRAIN, value, codec.at - value);
    }
}

static void code_records(struct codec *codec, const struct dns_records *records, bool have_left)
{
    for (size_t i = 0, count = 0; i < records->count && count < DNS_RECORDS_MAX; i++) {
        if (!!records->items[i].left_ms != have_left)
            continue;
        state_dns_record_code(codec, &records->items[i]);
        count++;
    }
}

static void write_dns_records(struct state_writer *writer, const struct config_service *service,
                              const struct config_dns_backend *backend)
{
    struct state_dns_name name;
    size_t room = sizeof(name) + backend->records.count * sizeof(struct dns_record);
    uint8_t *value = xcalloc(room, 1);
    struct codec codec = {value, value + room, .writing = true};

    snprintf(name.service, sizeof(name.service), "%s", service->name);
    snprintf(name.dns, sizeof(name.dns), "%s", backend->dns);
    state_dns_name_code(&codec, &name);
    code_records(&codec, &backend->records, false);
    write_option(writer, OPTION_RECORDS, value, codec.at - value);
    codec.at = value;
    codec_u8(&codec, &(uint8_t){backend->settings.options.backup});
    code_records(&codec, &backend->records, true);
    write_option(writer, OPTION_LEAVERS, value, codec.at - value);
    free(value);
}

static void write_dns(struct state_writer *writer, const struct config *config)
{
    for (size_t i = 0; i < config->services.count; i++)
        for (size_t j = 0; j < config->services.items[i].dns_backends.count; j++)
            write_dns_records(writer, &config->services.items[i],
                              &config->services.items[i].dns_backends.items[j]);
}

static bool has_part(const struct state_order *order, enum state_part part)
{
    return order->part == part || order->part == PART_WHOLE;
}

static void write_options(struct state_writer *writer, const struct running *running,
                          const struct state_order *order)
{
    if (has_part(order, PART_COMMANDS))
        write_origin(writer, running, order->owner);
    if (order->part == PART_WHOLE) {
        write_cluster(writer, running);
        write_quarantine(writer, running->engines);
    } else {
        write_option(writer, OPTION_CHECKPOINT, NULL, 0);
    }
    if (has_part(order, PART_NODES) && running->cluster)
        write_nodes(writer, running->cluster);
    for (uint32_t id = 0; has_part(order, PART_NAMES) && id < running->snapshot->target_count; id++)
        if (owns_flows(order, id))
            write_remains(writer, running->snapshot, id);
    if (has_part(order, PART_NAMES))
        write_dns(writer, running->config);
    if (order->config || (has_part(order, PART_COMMANDS) && state_has_drains(running)))
        write_drains(writer, running);
    if (order->config) {
        write_config(writer, OPTION_ON_DISK_CONFIG, running->on_disk);
        write_config(writer, OPTION_RUNNING_CONFIG, order->config);
    }
    if (has_part(order, PART_COMMANDS) && running->runtime->node_drained)
        write_option(writer, OPTION_NODE_DRAINED, NULL, 0);
    for (size_t i = 0; has_part(order, PART_FINDINGS) && i < running->config->services.count; i++)
        write_findings(writer, running, i);
}

/* Gives the number of the first error, or zero. */
static int write_state(struct state_order *order, int descriptor, FILE *memory)
{
    struct state_writer *writer = xcalloc(1, sizeof(*writer));
    struct state_header header = {STATE_MAGIC, STATE_VERSION, .saved_ms = wall_clock_ms()};

    order->flows = 0;
    writer->order = order;
    writer->descriptor = descriptor;
    writer->memory = memory;
    writer->crc = UINT32_MAX;
    writer->codec = (struct codec){writer->buffer, writer->buffer + BUFFER_SIZE, .writing = true};
    /* With the true key but no flows, a repeated first request would be served twice. */
    if (order->part == PART_WHOLE)
        header.cookie_secret = engine_cookie_secret(engines_at(order->running->engines, 0));
    else if (getrandom(&header.cookie_secret, sizeof(header.cookie_secret), 0) < 0)
        abort(); /* the engines' keys came from the same call */
    state_header_code(&writer->codec, &header);
    if (order->part == PART_WHOLE)
        write_records(writer, order->running);
    else if (order->part == PART_NAMES)
        write_names(writer, order->running);
    begin_record(writer, RECORD_END);
    write_options(writer, order->running, order);
    begin_record(writer, OPTION_END);
    flush(writer);
    codec_u32(&writer->codec, &(uint32_t){~writer->crc});
    flush(writer);

    int error_number = writer->error_number;

    free(writer);
    return error_number;
}

bool state_write(int descriptor, const char *path, void *context, struct error *error)
{
    int number = write_state(context, descriptor, NULL);

    return !number || fail(error, "cannot write %s: %s", path, strerror(number));
}

struct state_image state_write_image(struct state_order *order)
{
    struct buffer buffer;

    buffer_open(&buffer);
    write_state(order, -1, buffer.out);

    uint8_t *data = (uint8_t *)buffer_close(&buffer);

    return (struct state_image){.data = data, .size = buffer.size};
}
