/* From the engines to the state file's records. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/engine/transfer.h"

#include "carry_over.h"
#include "replace.h"
#include "state_format.h"

enum { BUFFER_SIZE = 1 << 18, RECORD_SIZE_MAX = CODEC_TEXT_MAX + 64, BATCH = 64 };

struct writer {
    int descriptor;
    int error_number;
    uint32_t crc;
    uint64_t flows;
    struct codec codec;
    uint8_t buffer[BUFFER_SIZE];
};

static void flush(struct writer *writer)
{
    size_t size = writer->codec.at - writer->buffer;

    writer->crc = state_checksum(writer->crc, writer->buffer, size);
    if (!writer->error_number && !write_all(writer->descriptor, writer->buffer, size))
        writer->error_number = errno;
    writer->codec.at = writer->buffer;
}

static struct codec *begin_record(struct writer *writer, uint8_t kind)
{
    if (writer->codec.end - writer->codec.at < RECORD_SIZE_MAX)
        flush(writer);
    codec_u8(&writer->codec, &kind);
    return &writer->codec;
}

static void write_name(struct writer *writer, enum record_kind kind, uint32_t number,
                       const char *name)
{
    struct state_name record = {.number = number};

    snprintf(record.name, sizeof(record.name), "%s", name);
    state_name_code(begin_record(writer, kind), &record);
}

static void write_service(struct writer *writer, const struct running *running, uint32_t index,
                          const struct directory *in_filed)
{
    const struct service *service = &running->snapshot->services[index];
    const struct config_backend *settings = running->config->services.items[index].backends.items;

    write_name(writer, RECORD_SERVICE, service->id, service->name);
    for (uint32_t i = 0; i < service->backend_count; i++) {
        struct state_backend record = {
            service->backends[i].id, settings[i].options.endpoint,
            drained_by_command(service->name, &settings[i], running->filed, in_filed)};

        state_backend_code(begin_record(writer, RECORD_BACKEND), &record);
    }
}

static void write_names(struct writer *writer, const struct running *running)
{
    const struct snapshot *snapshot = running->snapshot;
    struct directory *in_filed = directory_create(running->filed);

    for (uint32_t i = 0; i < snapshot->port_count; i++)
        write_name(writer, RECORD_PORT, i, snapshot->ports[i].name);
    for (uint32_t i = 0; i < snapshot->service_count; i++)
        write_service(writer, running, i, in_filed);
    directory_free(in_filed);
    for (uint32_t i = 0; i < snapshot->nat_rule_count; i++) {
        const struct nat_rule *rule = &snapshot->nat_rules[i];

        write_name(writer, rule->options.nat64 ? RECORD_NAT64 : RECORD_SNAT, rule->id, rule->name);
    }
}

static void write_clients(struct writer *writer, const struct engine *engine)
{
    struct portable_client clients[BATCH];
    uint32_t cursor = 0;

    for (unsigned count; (count = engine_export_clients(engine, &cursor, clients, BATCH));)
        for (unsigned i = 0; i < count; i++)
            portable_client_code(begin_record(writer, RECORD_CLIENT), &clients[i]);
}

static void write_flows(struct writer *writer, const struct engine *engine)
{
    struct portable_flow flows[BATCH];
    uint32_t cursor = 0;

    for (unsigned count; (count = engine_export_flows(engine, &cursor, flows, BATCH));
         writer->flows += count)
        for (unsigned i = 0; i < count; i++)
            portable_flow_code(begin_record(writer, RECORD_FLOW), &flows[i]);
}

static void write_state(struct writer *writer, const struct running *running)
{
    const struct crew *crew = running->crew;
    struct state_header header = {.version = STATE_VERSION,
                                  .saved_ms = wall_clock_ms(),
                                  .cookie_secret = engine_cookie_secret(crew_engine(crew, 0))};

    memcpy(header.magic, STATE_MAGIC, sizeof(header.magic));
    state_header_code(&writer->codec, &header);
    write_names(writer, running);
    for (unsigned worker = 0; worker < crew_size(crew); worker++)
        write_clients(writer, crew_engine(crew, worker));
    for (unsigned worker = 0; worker < crew_size(crew); worker++)
        write_flows(writer, crew_engine(crew, worker));
    begin_record(writer, RECORD_END);
    flush(writer);
    codec_u32(&writer->codec, &(uint32_t){~writer->crc});
    flush(writer);
}

bool state_write(const struct running *running, int descriptor, uint64_t *flows)
{
    struct writer *writer = xcalloc(1, sizeof(*writer));

    writer->descriptor = descriptor;
    writer->crc = UINT32_MAX;
    writer->codec = (struct codec){writer->buffer, writer->buffer + BUFFER_SIZE, .writing = true};
    write_state(writer, running);
    *flows = writer->flows;

    int error_number = writer->error_number;

    free(writer);
    errno = error_number;
    return !error_number;
}
