/* Reads the stored names as a configuration, from which records pass on as in any change. */
#include "state_records.h"

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"

#include "control/state/dns_records.h"

/* A service's names are stored in a row. */
static struct config_dns_backend *read_name(struct config *stored, struct codec *value)
{
    struct state_dns_name found = {0};
    size_t count = stored->services.count;

    state_dns_name_code(value, &found);
    if (!count || strcmp(stored->services.items[count - 1].name, found.service) != 0)
        APPEND(stored->services)->name = xstrdup(found.service);

    struct config_service *service = &stored->services.items[stored->services.count - 1];
    struct config_dns_backend *name = APPEND(service->dns_backends);

    *name = (struct config_dns_backend){.settings.weight = 1, .dns = xstrdup(found.dns)};
    return name;
}

static void read_records(struct dns_records *records, struct codec *value, uint64_t left_ms)
{
    while (value->at < value->end) {
        struct dns_record *record = APPEND(*records);

        state_dns_record_code(value, record);
        record->left_ms = left_ms;
    }
}

static void read_names(struct config *stored, struct codec options)
{
    struct config_dns_backend *name = NULL;
    struct codec value;

    for (uint8_t kind = 0, is_backup = 0; state_next_option(&options, &kind, &value);) {
        if (kind == OPTION_RECORDS) {
            name = read_name(stored, &value);
            read_records(&name->records, &value, 0);
        } else if (kind == OPTION_LEAVERS && name) {
            codec_u8(&value, &is_backup);
            name->settings.options.backup = is_backup;
            read_records(&name->records, &value, clock_ms());
        }
    }
}

static void free_names(struct config *stored)
{
    for (size_t i = 0; i < stored->services.count; i++) {
        struct config_service *service = &stored->services.items[i];

        for (size_t j = 0; j < service->dns_backends.count; j++) {
            free(service->dns_backends.items[j].dns);
            free(service->dns_backends.items[j].records.items);
        }
        free(service->dns_backends.items);
        free(service->name);
    }
    free(stored->services.items);
}

/* Resuming a command may have left it the file's backends, which are not what had run. */
static void forget_records(struct config *config)
{
    for (size_t i = 0; i < config->services.count; i++) {
        const struct config_service *service = &config->services.items[i];

        for (size_t j = 0; j < service->dns_backends.count; j++) {
            free(service->dns_backends.items[j].records.items);
            service->dns_backends.items[j].records = (struct dns_records){0};
        }
    }
}

void state_resume_records(struct running *running, struct codec options)
{
    struct config stored = {0};
    struct error error;

    read_names(&stored, options);
    if (!stored.services.count)
        return;
    forget_records(running->config);

    struct config *draft = running_draft(running);

    dns_records_carry(running, &stored, draft);
    if (!running_commit(running, draft, TEARDOWN_GRACEFUL, &error))
        log_error("cannot resume the backends from DNS: %s", error.text);
    free_names(&stored);
}
