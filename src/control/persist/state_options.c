/* Checks the state file's options, and works out how old the file is. */
#include <fcntl.h>
#include <unistd.h>

#include "weir/base/clock.h"
#include "weir/config/resolved.h"

#include "state_format.h"

struct state_clocks state_clocks_now(void)
{
    struct state_clocks clocks = {.boot_ms = clock_ns(CLOCK_BOOTTIME) / 1000000};
    int descriptor = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);

    if (descriptor < 0)
        return clocks;
    if (read(descriptor, clocks.boot_id, BOOT_ID_SIZE) != BOOT_ID_SIZE)
        memset(clocks.boot_id, 0, BOOT_ID_SIZE);
    close(descriptor);
    return clocks;
}

/* Only the wall clock spans a reboot. If it was set back, no time is taken to have passed. */
static uint64_t downtime_ms(const struct state_content *content)
{
    const struct state_clocks *then = &content->clocks, now = state_clocks_now();
    uint64_t wall_ms = wall_clock_ms(), saved_ms = content->header.saved_ms;

    if (now.boot_id[0] && memcmp(now.boot_id, then->boot_id, BOOT_ID_SIZE) == 0 &&
        now.boot_ms >= then->boot_ms)
        return now.boot_ms - then->boot_ms;
    return wall_ms > saved_ms ? wall_ms - saved_ms : 0;
}

bool state_next_option(struct codec *options, uint8_t *kind, struct codec *value)
{
    uint32_t size = 0;

    if (options->at == options->end)
        return false;
    codec_u8(options, kind);
    if (*kind == OPTION_END)
        return false;
    codec_u32(options, &size);
    options->failed |= size > options->end - options->at;
    if (options->failed)
        return false;
    *value = (struct codec){.at = options->at, .end = options->at + size};
    options->at += size;
    return true;
}

static void check_service(struct codec *value)
{
    struct state_service service = {0};
    struct state_verdict verdict = {0};

    state_service_code(value, &service);
    while (value->at < value->end)
        state_verdict_code(value, &verdict);
}

static void check_records(struct codec *value)
{
    unsigned count = 0;

    for (; value->at < value->end; count++)
        state_dns_record_code(value, &(struct dns_record){0});
    value->failed |= count > DNS_RECORDS_MAX;
}

static void check_nodes(struct cluster_memory *memory, struct codec *value)
{
    for (memory->count = 0; value->at < value->end && memory->count < CLUSTER_NODES_MAX;)
        state_node_code(value, &memory->nodes[memory->count++]);
    value->failed |= value->at < value->end;
}

static void check_option(struct state_content *content, uint8_t kind, struct codec *value)
{
    switch (kind) {
    case OPTION_CLOCKS:
        content->has_clocks = true;
        state_clocks_code(value, &content->clocks);
        break;
    case OPTION_OWNER:
        content->has_owner = true;
        state_owner_code(value, &content->owner);
        break;
    case OPTION_CHECKPOINT:
        content->is_checkpoint = true;
        break;
    case OPTION_ON_DISK_CONFIG:
        content->on_disk_config = *value;
        break;
    case OPTION_RUNNING_CONFIG:
        content->running_config = *value;
        break;
    case OPTION_NODE_DRAINED:
        content->node_drained = true;
        break;
    case OPTION_SERVICE:
        check_service(value);
        break;
    case OPTION_BACKED_UP:
        codec_u32(value, &content->backed_up_age_ms);
        break;
    case OPTION_QUARANTINE_LAYOUT:
        state_layout_code(value, &content->quarantine);
        /* Each port is copied as many times as the table has grown. */
        value->failed |= content->quarantine.mask < UINT16_MAX;
        break;
    case OPTION_QUARANTINED_PORTS:
        value->failed |= !content->quarantine.mask;
        while (value->at < value->end)
            state_quarantined_code(value, &(struct quarantined_port){0});
        break;
    case OPTION_REMAINS:
        state_remains_code(value, &(struct state_remains){0});
        break;
    case OPTION_NODES:
        check_nodes(&content->memory, value);
        break;
    case OPTION_COPIES:
        for (; value->at < value->end && !value->failed; content->flows++)
            state_copy_code(value, &(struct copy_origin){0}, &(struct wire_flow){0});
        break;
    case OPTION_DRAIN:
        content->lists_drains = true;
        if (value->at < value->end)
            state_drain_code(value, &(struct state_drain){0});
        break;
    case OPTION_RECORDS:
        state_dns_name_code(value, &(struct state_dns_name){0});
        check_records(value);
        break;
    case OPTION_LEAVERS:
        codec_u8(value, &(uint8_t){0});
        check_records(value);
        break;
    default:
        break;
    }
}

bool state_check_options(struct state_content *content)
{
    struct codec options = content->options, value = {0};

    for (uint8_t kind = 0; !value.failed && state_next_option(&options, &kind, &value);)
        check_option(content, kind, &value);
    content->downtime_ms = downtime_ms(content);
    return !options.failed && !value.failed &&
           !content->on_disk_config.at == !content->running_config.at;
}
