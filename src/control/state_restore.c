#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/engine/inspect.h"
#include "weir/engine/transfer.h"

#include "carry_over.h"
#include "state_file.h"
#include "state_format.h"

/* By then the ends have given up on most connections, and drains are likely forgotten. */
enum { STALE_MINUTES = 60, MS_PER_MINUTE = 60000 };

struct batch {
    struct portable_flow flows[BURST_MAX];
    unsigned count;
};

struct reader {
    struct running *running;
    struct codec codec;
    struct config *draft; /* takes the drains */
    uint32_t downtime_ms;
    uint64_t flows;
    /* From the file's numbers to today's. */
    uint32_t ids[IDS_MAX];
    uint16_t ports[PORTS_MAX];
    struct config_service *service; /* the last one named, if it still exists */
    size_t service_at, backend_at;
    struct batch batches[WORKERS_MAX];
};

static void read_port(struct reader *reader, const struct state_name *record)
{
    const struct snapshot *snapshot = reader->running->snapshot;

    for (uint32_t i = 0; i < snapshot->port_count && record->number < PORTS_MAX; i++)
        if (strcmp(snapshot->ports[i].name, record->name) == 0)
            reader->ports[record->number] = i;
}

static void read_rule(struct reader *reader, const struct state_name *record, bool nat64)
{
    const struct snapshot *snapshot = reader->running->snapshot;

    for (uint32_t i = 0; i < snapshot->nat_rule_count && record->number < IDS_MAX; i++) {
        const struct nat_rule *rule = &snapshot->nat_rules[i];

        if (rule->options.nat64 == nat64 && strcmp(rule->name, record->name) == 0)
            reader->ids[record->number] = rule->id;
    }
}

static void read_name(struct reader *reader, enum record_kind kind)
{
    struct state_name record = {0};

    state_name_code(&reader->codec, &record);
    if (kind == RECORD_PORT) {
        read_port(reader, &record);
    } else if (kind == RECORD_SERVICE) {
        reader->service = service_named(reader->draft, record.name, &reader->service_at);
        reader->backend_at = 0;
    } else {
        read_rule(reader, &record, kind == RECORD_NAT64);
    }
}

static void read_backend(struct reader *reader)
{
    const struct snapshot *snapshot = reader->running->snapshot;
    struct state_backend record = {0};

    state_backend_code(&reader->codec, &record);

    struct config_backend *backend =
        backend_at(reader->service, &record.endpoint, &reader->backend_at);

    if (!backend || record.id >= IDS_MAX)
        return;
    backend->drain |= record.drained;
    reader->ids[record.id] = snapshot->services[reader->service_at].backends[reader->backend_at].id;
}

static uint32_t id_today(const struct reader *reader, uint32_t id)
{
    return id < IDS_MAX ? reader->ids[id] : ID_NONE;
}

static void read_client(struct reader *reader)
{
    const struct crew *crew = reader->running->crew;
    struct portable_client client = {0};

    portable_client_code(&reader->codec, &client);
    if (reader->codec.failed || client.remaining_ms <= reader->downtime_ms)
        return;
    client.backend = id_today(reader, client.backend);
    client.remaining_ms -= reader->downtime_ms;
    for (unsigned worker = 0; worker < crew_size(crew); worker++)
        engine_import_client(crew_engine(crew, worker), &client);
}

static void import_batch(struct reader *reader, unsigned owner)
{
    const struct crew *crew = reader->running->crew;
    struct batch *batch = &reader->batches[owner];

    engine_import_flows(crew_engine(crew, owner), batch->flows, batch->count);
    batch->count = 0;
    for (bool any = crew_size(crew) > 1; any;) {
        any = false;
        for (unsigned worker = 0; worker < crew_size(crew); worker++)
            any |= engine_read_mail(crew_engine(crew, worker));
    }
}

/* As after a reload, a flow whose backend or rule has gone runs to its end if it is TCP. */
static bool bring_up_to_date(const struct reader *reader, struct portable_flow *flow)
{
    bool had_target = flow->id != ID_NONE;
    unsigned port = reader->ports[flow->sender_port];

    flow->id = id_today(reader, flow->id);
    flow->sender_port = port;
    flow->idle_ms = RTE_MIN((uint64_t)flow->idle_ms + reader->downtime_ms, (uint64_t)UINT32_MAX);
    flow->age_ms += reader->downtime_ms;
    if (flow->traits & (TRAIT_FROM_HOST | TRAIT_VIA_SENDER) && port == PORT_NONE)
        return false;
    return !had_target || flow->id != ID_NONE || flow->tuples[ORIGINAL].protocol == IPPROTO_TCP;
}

static void read_flow(struct reader *reader)
{
    struct portable_flow flow;

    portable_flow_code(&reader->codec, &flow);
    reader->flows++;
    if (reader->codec.failed || !bring_up_to_date(reader, &flow))
        return;

    unsigned owner = crew_owner(reader->running->crew, &flow.tuples[ORIGINAL]);
    struct batch *batch = &reader->batches[owner];

    batch->flows[batch->count++] = flow;
    if (batch->count == BURST_MAX)
        import_batch(reader, owner);
}

static void read_records(struct reader *reader)
{
    for (uint8_t kind = RECORD_END;
         codec_u8(&reader->codec, &kind), kind != RECORD_END && !reader->codec.failed;) {
        if (kind == RECORD_FLOW)
            read_flow(reader);
        else if (kind == RECORD_CLIENT)
            read_client(reader);
        else if (kind == RECORD_BACKEND)
            read_backend(reader);
        else if (kind <= RECORD_NAT64)
            read_name(reader, kind);
        else
            reader->codec.failed = true;
    }
    for (unsigned worker = 0; worker < crew_size(reader->running->crew); worker++)
        import_batch(reader, worker);
}

static bool has_right_checksum(const uint8_t *data, size_t size)
{
    size_t covered = size - sizeof(be32);

    return ~state_checksum(UINT32_MAX, data, covered) == ntohl(*(const any_u32 *)(data + covered));
}

static bool read_header(struct reader *reader, struct state_header *header, struct error *error)
{
    const uint8_t *data = reader->codec.at;
    uint64_t now = wall_clock_ms();

    state_header_code(&reader->codec, header);
    if (memcmp(header->magic, STATE_MAGIC, sizeof(header->magic)) != 0)
        return fail(error, "it is not a state file");
    if (header->version > STATE_VERSION)
        return fail(error, "its format %u is newer than this weir's, %u", header->version,
                    STATE_VERSION);
    if (reader->codec.failed || !has_right_checksum(data, reader->codec.end - data))
        return fail(error, "it is damaged: the checksum is wrong");

    /* A clock that was set back tells nothing, so no time is taken to have passed. */
    uint64_t downtime = now > header->saved_ms ? now - header->saved_ms : 0;

    reader->downtime_ms = downtime;
    return downtime <= (uint64_t)STALE_MINUTES * MS_PER_MINUTE ||
           fail(error, "it is stale: %" PRIu64 " minutes old, and the limit is %d",
                downtime / MS_PER_MINUTE, STALE_MINUTES);
}

static bool read_state(struct reader *reader, struct error *error)
{
    struct running *running = reader->running;
    struct state_header header = {0};

    if (!read_header(reader, &header, error))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(reader->ports); i++)
        reader->ports[i] = PORT_NONE;
    for (unsigned worker = 0; worker < crew_size(running->crew); worker++) {
        struct engine *engine = crew_engine(running->crew, worker);

        engine_begin(engine, running->snapshot, dataplane_now_ms(running->dataplane));
        engine_set_cookie_secret(engine, &header.cookie_secret);
    }
    reader->draft = running_draft(running);
    read_records(reader);
    return running_commit(running, reader->draft, FATE_FINISH, error) &&
           (!reader->codec.failed || fail(error, "it is damaged: a record makes no sense"));
}

static bool read_file(struct reader *reader, int descriptor, struct error *error)
{
    struct stat status;

    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        return fail(error, "it cannot be read: %m");
    if (status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH))
        return fail(error, "others can write to it");
    if (status.st_size == 0)
        return fail(error, "it is empty");

    uint8_t *data =
        mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, descriptor, 0);

    if (data == MAP_FAILED)
        return fail(error, "it cannot be read: %m");
    reader->codec = (struct codec){.at = data, .end = data + status.st_size};

    bool read = read_state(reader, error);

    munmap(data, status.st_size);
    return read;
}

/* Beside any that were set aside before, so that none is lost. */
static void set_aside(const char *path, const char *cause)
{
    for (unsigned number = 1;; number++) {
        char *aside = xasprintf("%s.rejected.%u", path, number);
        bool taken = access(aside, F_OK) == 0;

        if (!taken && rename(path, aside) == 0)
            log_warning("not using the state file %s, because %s; it is now %s", path, cause,
                        aside);
        else if (!taken)
            log_warning("not using the state file %s, because %s; it cannot be moved: %m", path,
                        cause);
        free(aside);
        if (!taken)
            return;
    }
}

/* Better heard now than at the stop, when it is too late. */
static void prepare_directory(const char *path)
{
    char *copy = xstrdup(path);
    const char *directory = dirname(copy);

    if ((mkdir(directory, S_IRWXU) != 0 && errno != EEXIST) || access(directory, W_OK) != 0)
        log_warning("the state file cannot be saved in %s: %m", directory);
    free(copy);
}

static void report(const struct reader *reader, const char *path, uint64_t elapsed_ms)
{
    struct counters counters;

    crew_counters(reader->running->crew, &counters);
    log_info("restored %" PRIu64 " of %" PRIu64 " flows from %s in %" PRIu64 " ms",
             counters.flows_active, reader->flows, path, elapsed_ms);
    if (counters.flows_active < reader->flows &&
        counters.flows_active >= counters.flows_capacity * 0.9)
        log_warning("the flow table is too small for them all: raise memory.flows");
}

void state_file_restore(struct running *running)
{
    /* A copy, because the drains replace the configuration. */
    char *path = xstrdup(running->config->control.state_file);
    struct reader *reader = xcalloc(1, sizeof(*reader));
    uint64_t started = clock_ms();
    struct error error;
    struct stat status;

    reader->running = running;
    prepare_directory(path);
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        log_warning("the state file %s is not a regular file", path);
    } else if (access(path, F_OK) == 0) {
        int descriptor = open(path, O_RDONLY | O_CLOEXEC);

        /* Once used it goes, or a start after a crash would bring back flows that have ended. */
        if (read_file(reader, descriptor, &error) &&
            (unlink(path) == 0 || fail(&error, "it cannot be removed: %m")))
            report(reader, path, clock_ms() - started);
        else
            set_aside(path, error.text);
        if (descriptor >= 0)
            close(descriptor);
    }
    free(reader);
    free(path);
}
